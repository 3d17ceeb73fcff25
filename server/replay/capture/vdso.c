/* The vDSO's functions read the clock from pages that the kernel changes at any time. While values
 * are captured, each function is replaced by the system call that it stands for, which is logged
 * like any other. The replacement is ordinary code, and so works even if the process outlives us.
 */
#include <gelf.h>
#include <sys/syscall.h>

#include "server/process/driver.h"
#include "server/process/modules.h"
#include "server/replay/capture/internal.h"

#define JUMP_BYTES 5

static const struct {
	const char *name;
	uint32_t number;
} functions[] = {
	{"__vdso_clock_gettime", SYS_clock_gettime},
	{"__vdso_clock_getres", SYS_clock_getres},
	{"__vdso_gettimeofday", SYS_gettimeofday},
	{"__vdso_time", SYS_time},
	{"__vdso_getcpu", SYS_getcpu},
	{"__vdso_getrandom", SYS_getrandom},
};

/* A C library calls getrandom with r8 = -1 to ask whether it may use the function, and makes the
 * system call by itself if the answer is no.
 *	cmp r8, -1 ; jne 1f ; push -ENOSYS ; pop rax ; ret
 * 1:	mov eax, NUMBER ; syscall ; ret */
static size_t make_code(uint32_t number, uint8_t *code)
{
	static const uint8_t query[] = {0x49, 0x83, 0xf8, 0xff, 0x75, 4, 0x6a, 0xda, 0x58, 0xc3};
	const uint8_t call[] = {0xb8, number & 0xff, number >> 8, 0, 0, 0x0f, 0x05, 0xc3};
	size_t size = number == SYS_getrandom ? sizeof(query) : 0;
	memcpy(code, query, size);
	memcpy(code + size, call, sizeof(call));
	return size + sizeof(call);
}

static bool runs_original(const struct capture *capture, address_t pc)
{
	vector_each(patch, &capture->patches)
		if (pc - patch->address < patch->size)
			return false;
	return range_contains(capture->vdso, pc) && !range_contains(capture->vdso_padding, pc);
}

/* Code may be replaced unless a thread has begun to run it. */
static bool is_in_use(const struct process *process, const struct vdso_patch *patch)
{
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		if (thread_registers(thread)->rip - (patch->address + 1) < patch->size - 1)
			return true;
	return false;
}

/* The function's unwind table does not fit our code. So that goes where no table covers it, and a
 * debugger takes it for a function with no frame, which it is. */
static void patch_function(struct capture *capture, struct process *process, address_t address,
			   size_t index)
{
	uint8_t code[sizeof(((struct vdso_patch *)NULL)->original)], jump[JUMP_BYTES] = {0xe9};
	size_t size = make_code(functions[index].number, code);
	bool jumps = capture->vdso_padding.end;
	address_t place = jumps ? capture->vdso_padding.begin + index * sizeof(code) : address;
	memcpy(jump + 1, &(uint32_t){place - (address + sizeof(jump))}, sizeof(uint32_t));
	struct vdso_patch patch = {address, jumps ? sizeof(jump) : size};
	process_read(process, address, patch.original, patch.size);
	if (!runs_original(capture, address) || is_in_use(process, &patch))
		return;
	struct error *error = process_write(process, place, code, size);
	if (!error && jumps)
		error = process_write(process, address, jump, sizeof(jump));
	if (error)
		capture_give_up(capture, false, "cannot change its vDSO: %s", error->message);
	else
		vector_push(&capture->patches, patch);
	error_free(error);
}

static void patch_symbols(struct capture *capture, struct process *process, Elf *elf)
{
	GElf_Shdr header;
	GElf_Sym symbol;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header) || header.sh_type != SHT_DYNSYM)
			continue;
		for (int i = 0; gelf_getsym(elf_getdata(section, NULL), i, &symbol); i++) {
			const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
			for (size_t j = 0; name && j < ARRAY_SIZE(functions); j++)
				if (!strcmp(name, functions[j].name))
					patch_function(capture, process,
						       capture->vdso.begin + symbol.st_value, j);
		}
	}
}

bool vdso_patch(struct capture *capture, struct process *process)
{
	const code_maps *modules = process_modules(process);
	vector_each(map, modules)
		if (!strcmp(map->path, "[vdso]"))
			capture->vdso = map->range;
	if (!capture->vdso_padding.end)
		capture->vdso_padding = space_claim_vdso_padding(capture->space);
	size_t size = capture->vdso.end - capture->vdso.begin;
	AUTO_FREE char *image = xmalloc(size + 1);
	elf_version(EV_CURRENT);
	Elf *elf = elf_memory(image, process_read(process, capture->vdso.begin, image, size));
	patch_symbols(capture, process, elf);
	elf_end(elf);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		if (runs_original(capture, thread_registers(thread)->rip))
			return false;
	return true;
}

/* The kernel does not write five bytes at once, so neither the CPU nor the translator may read a
 * jump meanwhile. No thread can be in the middle of one, so those in the cache are left to run, and
 * blocked ones are not woken. */
void vdso_restore(struct capture *capture, struct process *process)
{
	bool jumps = capture->vdso_padding.end;
	struct space *space = process_space(process);
	if (!capture->patches.count)
		return;
	if (jumps)
		space_pause_native(space);
	else
		process_pause(process);
	vector_each(patch, &capture->patches)
		if (jumps || !is_in_use(process, patch))
			error_free(process_write_code(process, translator_lock(space),
						      patch->address, patch->original,
						      patch->size));
	if (process_space(process) == capture->space)
		capture->patches.count = 0;
}
