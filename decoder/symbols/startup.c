#include "decoder/symbols/startup.h"

#define MOST_INSTRUCTIONS 20
#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define LOAD_RELATIVE "\x48\x8d\x3d" /* lea rdi, [rip+N] */
#define LOAD_ABSOLUTE "\x48\xc7\xc7" /* mov rdi, N */
#define LOAD_BYTES 7
#define TEST_FLAG "\x80\x3d" /* cmp byte [rip+N], N */

struct startup_finder {
	const struct module *module;
	void (*take)(void *context, uint64_t address, const char *name);
	void *context;
};

static bool starts_with(const struct startup_finder *self, uint64_t address, const char *bytes)
{
	struct bytes code = module_bytes(self->module, address);
	return code.size >= strlen(bytes) && !memcmp(code.data, bytes, strlen(bytes));
}

/* _start passes main as the first argument of its only call, and then halts. */
static void find_main(const struct startup_finder *self, uint64_t at)
{
	uint64_t argument = 0;
	struct insn insn;
	for (int i = 0; i < MOST_INSTRUCTIONS && module_decode(self->module, at, &insn);
	     i++, at += insn.length) {
		bool relative = starts_with(self, at, LOAD_RELATIVE);
		int32_t number;
		if (insn.length == LOAD_BYTES &&
		    (relative || starts_with(self, at, LOAD_ABSOLUTE))) {
			memcpy(&number, module_bytes(self->module, at).data + 3, sizeof(number));
			argument = (relative ? insn_end(&insn) : 0) + number;
		}
		if (insn.class != INSN_CALL && insn.class != INSN_INDIRECT_CALL)
			continue;
		if (argument && starts_with(self, insn_end(&insn), "\xf4"))
			self->take(self->context, argument, "main");
		return;
	}
}

/* Recognises the code that the first entry of .init_array or .fini_array leads to. */
static void find_first_entry(const struct startup_finder *self, uint64_t array)
{
	struct bytes bytes = module_bytes(self->module, array);
	uint64_t entry = 0;
	if (bytes.size >= sizeof(entry))
		memcpy(&entry, bytes.data, sizeof(entry));
	uint64_t at = entry + (starts_with(self, entry, ENDBR64) ? strlen(ENDBR64) : 0);
	struct insn insn;
	if (!entry || !module_decode(self->module, at, &insn))
		return;
	/* GCC puts the four functions that are named below within a few bytes of each other. */
	if (insn.class == INSN_JUMP && entry - insn.target <= 0x100) {
		self->take(self->context, entry, "frame_dummy");
		self->take(self->context, insn.target, "register_tm_clones");
	}
	bool tests_flag = starts_with(self, at, TEST_FLAG);
	for (int i = 0; tests_flag && i < MOST_INSTRUCTIONS &&
			module_decode(self->module, at, &insn) && insn.class != INSN_RETURN;
	     i++, at += insn.length) {
		if (insn.class == INSN_CALL && entry - insn.target <= 0x100 &&
		    starts_with(self, insn_end(&insn), "\xc6\x05")) { /* a mov that sets the flag */
			self->take(self->context, entry, "__do_global_dtors_aux");
			self->take(self->context, insn.target, "deregister_tm_clones");
		}
	}
}

void startup_find(const struct module *module,
		  void (*take)(void *context, uint64_t address, const char *name), void *context)
{
	const struct startup_finder self = {module, take, context};
	GElf_Ehdr header;
	if (gelf_getehdr(module->elf, &header) && header.e_entry) {
		take(context, header.e_entry, "_start");
		find_main(&self, header.e_entry);
	}
	for (struct module_section section = {0}; module_next_section(module, &section);) {
		const GElf_Shdr *about = &section.header;
		if (!strcmp(section.name, ".init") || !strcmp(section.name, ".fini"))
			take(context, about->sh_addr, section.name[1] == 'i' ? "_init" : "_fini");
		else if (about->sh_type == SHT_INIT_ARRAY || about->sh_type == SHT_FINI_ARRAY)
			find_first_entry(&self, about->sh_addr);
	}
}
