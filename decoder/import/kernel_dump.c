#include "decoder/import/kernel_dump.h"

#ifdef HAVE_VMCORE

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libkdumpfile/kdumpfile.h>

/* A dump that goes past one of these limits is damaged. */
#define MAX_SYMBOLS (4 << 20)
#define MAX_BTF_BYTES (64 << 20)
#define MAX_LIST (4 << 20)
#define MAX_TEXT_BYTES 512
#define MAX_NESTING 16
#define TOKENS 256

static PRINTF_LIKE(2, 3) void fail(struct kernel_dump *dump, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	if (!dump->error)
		dump->error = error_vnew(0, format, arguments);
	va_end(arguments);
}

struct error *kernel_dump_check(struct kernel_dump *dump)
{
	struct error *error = dump->error;
	dump->error = NULL;
	return error;
}

void kernel_dump_read(struct kernel_dump *dump, address_t address, void *bytes, size_t size)
{
	size_t done = size;
	if (!dump->error &&
	    kdump_read(dump->context, KDUMP_KVADDR, address, bytes, &done) != KDUMP_OK)
		fail(dump, "cannot read the kernel's memory at %#" PRIx64 ": %s", address,
		     kdump_get_err(dump->context));
	if (dump->error)
		memset(bytes, 0, size);
}

uint64_t kernel_dump_number(struct kernel_dump *dump, address_t address, size_t size)
{
	uint64_t number = 0;
	kernel_dump_read(dump, address, &number, MIN(size, sizeof(number)));
	return number;
}

char *kernel_dump_text(struct kernel_dump *dump, address_t address)
{
	char text[MAX_TEXT_BYTES + 1] = "";
	/* No read crosses into a page that the string may not reach. */
	for (size_t done = 0, size; address && done < MAX_TEXT_BYTES && strlen(text) == done;
	     done += size) {
		size = MIN(MAX_TEXT_BYTES - done, 64 - (address + done) % 64);
		kernel_dump_read(dump, address + done, text + done, size);
	}
	return xstrdup(text);
}

address_t kernel_dump_symbol(struct kernel_dump *dump, const char *name)
{
	const struct kernel_symbol *symbol = kallsyms_named(&dump->symbols, name);
	if (!symbol)
		fail(dump,
		     "its kernel has no symbol %s; it needs CONFIG_KALLSYMS_ALL, CONFIG_TRACING "
		     "and "
		     "CONFIG_DEBUG_INFO_BTF",
		     name);
	return symbol ? symbol->range.begin : 0;
}

uint64_t kernel_dump_enumerator(struct kernel_dump *dump, const char *name)
{
	for (uint32_t id = 1; id < btf__type_cnt(dump->types); id++) {
		const struct btf_type *type = btf__type_by_id(dump->types, id);
		for (unsigned i = 0; btf_is_enum(type) && i < btf_vlen(type); i++)
			if (!strcmp(name,
				    btf__name_by_offset(dump->types, btf_enum(type)[i].name_off)
					    ?: ""))
				return (uint32_t)btf_enum(type)[i].val;
	}
	fail(dump, "its kernel has no %s, and so is not one that trview knows", name);
	return 0;
}

struct dump_member {
	uint32_t offset;
	uint32_t size;
};

/* Looks in unnamed members too. */
static bool find_member(const struct btf *btf, int id, const char *name, unsigned depth,
			struct dump_member *found)
{
	const struct btf_type *type = id > 0 ? btf__type_by_id(btf, id) : NULL;
	for (unsigned i = 0; type && depth && btf_is_composite(type) && i < btf_vlen(type); i++) {
		const struct btf_member *member = btf_members(type) + i;
		const char *own = btf__name_by_offset(btf, member->name_off) ?: "";
		if (!strcmp(own, name))
			*found = (struct dump_member){0, btf__resolve_size(btf, member->type)};
		else if (*own || !find_member(btf, btf__resolve_type(btf, member->type), name,
					      depth - 1, found))
			continue;
		found->offset += btf_member_bit_offset(type, i) / 8;
		return true;
	}
	return false;
}

/* libbpf searches all types for a name, so each answer is kept. */
static struct dump_member member_named(struct kernel_dump *dump, const char *member)
{
	uint64_t key = map_hash_bytes(member, strlen(member)), known = map_get(&dump->members, key);
	struct dump_member found = {(uint32_t)known, known >> 32};
	if (known)
		return found;
	const char *dot = strchr(member, '.');
	AUTO_FREE char *structure = xasprintf("%.*s", (int)(dot - member), member);
	if (!find_member(dump->types,
			 btf__find_by_name_kind(dump->types, structure, BTF_KIND_STRUCT), dot + 1,
			 MAX_NESTING, &found))
		fail(dump, "its kernel has no %s, and so is not one that trview knows", member);
	else if (found.size)
		map_put(&dump->members, key, (uint64_t)found.size << 32 | found.offset);
	return found;
}

uint64_t kernel_dump_size_of(struct kernel_dump *dump, const char *structure)
{
	int id = btf__find_by_name_kind(dump->types, structure, BTF_KIND_STRUCT);
	return id > 0 ? btf__type_by_id(dump->types, id)->size : 0;
}

uint64_t kernel_dump_offset(struct kernel_dump *dump, const char *member)
{
	return member_named(dump, member).offset;
}

uint64_t kernel_dump_member(struct kernel_dump *dump, address_t address, const char *member)
{
	struct dump_member found = member_named(dump, member);
	return kernel_dump_number(dump, address + found.offset, found.size);
}

dump_objects kernel_dump_list(struct kernel_dump *dump, address_t head, const char *link)
{
	dump_objects objects = {0};
	uint64_t offset = kernel_dump_offset(dump, link);
	for (address_t at = head;
	     (at = kernel_dump_number(dump, at, sizeof(at))) != head && !dump->error;) {
		vector_push(&objects, at - offset);
		if (objects.count == MAX_LIST)
			fail(dump, "the kernel's list at %#" PRIx64 " has no end", head);
	}
	return objects;
}

static address_t noted_symbol(struct kernel_dump *dump, const char *name)
{
	kdump_addr_t address = 0;
	if (kdump_vmcoreinfo_symbol(dump->context, name, &address) != KDUMP_OK)
		fail(dump, "its VMCOREINFO does not say where the kernel's symbols are, as that of "
			   "Linux 6.0 and later does");
	return address;
}

/* Reads one name at `*at`. It is a count, in one byte or two, and then that many tokens. Its first
 * letter is the symbol's type. */
static void read_name(struct kernel_dump *dump, address_t *at, char *const tokens[TOKENS],
		      struct buffer *name)
{
	size_t count = kernel_dump_number(dump, (*at)++, 1);
	if (count & 0x80)
		count = (count & 0x7f) | kernel_dump_number(dump, (*at)++, 1) << 7;
	uint8_t indexes[MAX_TEXT_BYTES];
	if (count > sizeof(indexes))
		fail(dump, "the kernel's table of symbols is damaged");
	count = MIN(count, sizeof(indexes));
	kernel_dump_read(dump, *at, indexes, count);
	*at += count;
	name->size = 0;
	for (size_t i = 0; i < count; i++)
		buffer_append_text(name, tokens[indexes[i]]);
}

static void read_kernel_symbols(struct kernel_dump *dump)
{
	size_t count = kernel_dump_number(dump, noted_symbol(dump, "kallsyms_num_syms"), 4);
	address_t base = kernel_dump_number(dump, noted_symbol(dump, "kallsyms_relative_base"), 8);
	address_t names = noted_symbol(dump, "kallsyms_names");
	address_t table = noted_symbol(dump, "kallsyms_token_table");
	address_t index = noted_symbol(dump, "kallsyms_token_index");
	count = MIN(count, MAX_SYMBOLS);
	AUTO_FREE int32_t *offsets = xcalloc(count + 1, sizeof(*offsets));
	kernel_dump_read(dump, noted_symbol(dump, "kallsyms_offsets"), offsets,
			 count * sizeof(*offsets));
	char *tokens[TOKENS];
	for (size_t i = 0; i < TOKENS; i++)
		tokens[i] =
			kernel_dump_text(dump, table + kernel_dump_number(dump, index + 2 * i, 2));
	/* Before Linux 6.15, offsets count down from -1, and those above are of per-CPU data. */
	bool counts_down = count && offsets[count - 1] < 0;
	CLEANUP(buffer_deinit) struct buffer name = {0};
	for (size_t i = 0; i < count && !dump->error; i++) {
		read_name(dump, &names, tokens, &name);
		if (name.size && (!counts_down || offsets[i] < 0))
			kallsyms_add(&dump->symbols,
				     counts_down ? base - 1 - offsets[i]
						 : base + (uint32_t)offsets[i],
				     (char)name.data[0], buffer_text(&name) + 1, NULL);
	}
	for (size_t i = 0; i < TOKENS; i++)
		free(tokens[i]);
}

static void read_module_symbols(struct kernel_dump *dump)
{
	AUTO_VECTOR dump_objects modules =
		kernel_dump_list(dump, kernel_dump_symbol(dump, "modules"), "module.list");
	vector_each(module, &modules) {
		address_t table = kernel_dump_member(dump, *module, "module.kallsyms");
		address_t entries = kernel_dump_member(dump, table, "mod_kallsyms.symtab");
		address_t names = kernel_dump_member(dump, table, "mod_kallsyms.strtab");
		size_t count = kernel_dump_member(dump, table, "mod_kallsyms.num_symtab");
		for (size_t i = 0; i < count && dump->symbols.count < MAX_SYMBOLS && !dump->error;
		     i++) {
			Elf64_Sym entry;
			kernel_dump_read(dump, entries + i * sizeof(entry), &entry, sizeof(entry));
			AUTO_FREE char *name = kernel_dump_text(dump, names + entry.st_name);
			if (*name)
				kallsyms_add(&dump->symbols, entry.st_value,
					     ELF64_ST_TYPE(entry.st_info) == STT_FUNC ? 't' : 'd',
					     name, NULL);
		}
	}
}

static void read_types(struct kernel_dump *dump)
{
	address_t start = kernel_dump_symbol(dump, "__start_BTF");
	size_t size = kernel_dump_symbol(dump, "__stop_BTF") - start;
	size = MIN(size, MAX_BTF_BYTES);
	AUTO_FREE void *bytes = xmalloc(size + 1);
	kernel_dump_read(dump, start, bytes, size);
	libbpf_set_print(NULL);
	dump->types = dump->error ? NULL : btf__new(bytes, size);
	if (!dump->types)
		fail(dump, "the kernel's BTF is damaged");
}

struct error *kernel_dump_open(struct kernel_dump *dump, const char *path)
{
	*dump = (struct kernel_dump){.fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
	if (dump->fd < 0)
		return error_errno(errno, "cannot open it");
	dump->context = kdump_new();
	if (!dump->context)
		return error_errno(ENOMEM, "cannot read it");
	if (kdump_open_fd(dump->context, dump->fd) != KDUMP_OK)
		return error_new("it is not a kernel's crash dump: %s",
				 kdump_get_err(dump->context));
	if (kdump_set_string_attr(dump->context, KDUMP_ATTR_OSTYPE, "linux") != KDUMP_OK)
		return error_new("cannot find the kernel in it: %s", kdump_get_err(dump->context));
	AUTO_FREE char *notes = NULL;
	if (kdump_vmcoreinfo_raw(dump->context, &notes) != KDUMP_OK)
		return error_new(
			"it has no VMCOREINFO, and so is no dump of a kernel, or was made by "
			"QEMU without -device vmcoreinfo");
	read_kernel_symbols(dump);
	read_types(dump);
	TRY(kernel_dump_check(dump));
	/* Without these, the functions of modules show as addresses. */
	read_module_symbols(dump);
	error_free(kernel_dump_check(dump));
	kallsyms_sort(&dump->symbols);
	return NULL;
}

void kernel_dump_close(struct kernel_dump *dump)
{
	if (dump->context)
		kdump_free(dump->context);
	cleanup_close(&dump->fd);
	kallsyms_deinit(&dump->symbols);
	btf__free(dump->types);
	map_deinit(&dump->members);
	error_free(dump->error);
}

#endif
