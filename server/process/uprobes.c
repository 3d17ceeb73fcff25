/* Stepping through the kernel's uprobes, which tools such as bpftrace and perf put in a program.
 *
 * A uprobe is an int3 that the kernel handles by itself: it runs the probe, and then the
 * instruction that the int3 replaced. A return probe also makes the function return through a
 * trampoline, on a page that nobody can read. From Linux 6.18, a probe on a long nop becomes a call
 * to another such trampoline. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

#define RETURN 0xc3

static bool find_mapping(const struct space *space, address_t address, struct mapping_list *maps,
			 struct mapping *found)
{
	error_free(mapping_list_read(maps, space->maps_fd));
	vector_each(mapping, &maps->all) {
		*found = *mapping;
		if (range_contains(mapping->range, address))
			return true;
	}
	return false;
}

/* Returns a descriptor of the mapping's file, or -1. Only root may open map_files. */
static int open_mapped_file(pid_t tid, const struct mapping *mapping)
{
	AUTO_FREE char *by_range = xasprintf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid,
					     mapping->range.begin, mapping->range.end);
	AUTO_FREE char *by_name = xasprintf("/proc/%d/root%s", tid, mapping->name);
	const char *paths[] = {by_range, by_name};
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		struct stat status;
		if (stat(paths[i], &status) == 0 && status.st_ino == mapping->inode &&
		    S_ISREG(status.st_mode))
			return open(paths[i], O_RDONLY | O_CLOEXEC);
	}
	return -1;
}

/* Stores the byte that the file has at an address, or -1 if the file cannot be read. Returns false
 * for memory in which the kernel puts no uprobe. */
static bool read_from_file(const struct thread *thread, address_t address, int *byte)
{
	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	struct mapping mapping;
	if (!find_mapping(thread->process->space, address, &maps, &mapping) || !mapping.inode ||
	    mapping.shared)
		return false;
	AUTO_CLOSE int fd = open_mapped_file(thread->tid, &mapping);
	uint8_t value;
	off_t offset = (off_t)(mapping.offset + address - mapping.range.begin);
	*byte = pread(fd, &value, 1, offset) == 1 ? value : -1;
	return true;
}

/* What is known of an int3 holds for as long as the seven bytes after it stay the same. */
static void look_under_int3(struct thread *thread, struct step *step, address_t pc, size_t *size)
{
	struct map *known = &thread->process->space->under_int3;
	uint64_t now, was = map_get(known, pc);
	memcpy(&now, step->code, sizeof(now));
	int byte = (uint8_t)was;
	if ((!was || was >> 8 != now >> 8) && !read_from_file(thread, pc, &byte))
		return;
	if (byte >= 0) {
		map_put(known, pc, now >> 8 << 8 | byte);
		step->code[0] = byte;
	} else {
		*size = 0;
	}
	step->uprobe = byte == INT3 ? UPROBE_NONE : UPROBE_BREAKPOINT;
}

static bool is_in_trampoline(struct space *space, address_t pc)
{
	if (range_contains(space->return_trampoline, pc) ||
	    range_contains(space->call_trampoline, pc))
		return true;
	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	struct mapping mapping;
	if (!find_mapping(space, pc, &maps, &mapping))
		return false;
	if (strcmp(mapping.name, "[uprobes]") == 0)
		space->return_trampoline = mapping.range;
	else if (strcmp(mapping.name, "[uprobes-trampoline]") == 0)
		space->call_trampoline = mapping.range;
	else
		return false;
	return true;
}

void uprobes_read_step(struct thread *thread, struct step *step, address_t pc, size_t *size)
{
	if (!*size && is_in_trampoline(thread->process->space, pc))
		step->uprobe = UPROBE_TRAMPOLINE;
	else if (*size && step->code[0] == INT3 && pc != thread->own_int3)
		look_under_int3(thread, step, pc, size);
}

bool uprobes_ended_step(const siginfo_t *info)
{
	return info->si_signo == SIGTRAP && info->si_code == SI_USER;
}

void uprobes_note_signal(struct thread *thread)
{
	const struct step *step = &thread->step;
	bool may_jump_to_itself =
		step->uprobe == UPROBE_BREAKPOINT && step->insn.class != INSN_PLAIN;
	if (uprobes_ended_step(&thread->siginfo) &&
	    (thread_registers(thread)->rip != step->insn.address || may_jump_to_itself))
		thread->siginfo.si_code = TRAP_TRACE;
}

bool uprobes_take_back(struct thread *thread, address_t address)
{
	if (thread->step.uprobe != UPROBE_BREAKPOINT || thread->step.insn.address != address)
		return false;
	thread->own_int3 = thread_edit_registers(thread)->rip = address;
	return true;
}

void uprobes_finish_step(struct thread *thread)
{
	const struct space *space = thread->process->space;
	struct step *step = &thread->step;
	address_t from = step->insn.address;
	thread->own_int3 = 0;
	if (step->uprobe != UPROBE_TRAMPOLINE)
		return;
	address_t to = thread_registers(thread)->rip;
	if (range_contains(space->call_trampoline, from) &&
	    !range_contains(space->call_trampoline, to)) {
		/* The history has the call that led here, so it needs the return. */
		*step = (struct step){{.address = space->call_trampoline.begin,
				       .length = 1,
				       .class = INSN_RETURN},
				      ZYDIS_MNEMONIC_RET,
				      {RETURN}};
	} else if (from == space->return_trampoline.begin &&
		   !range_contains(space->return_trampoline, to)) {
		/* Before Linux 6.11 the trampoline is one int3, and the step goes on through an
		 * instruction of the caller's, of which we know nothing. */
		step->uprobe = UPROBE_NONE;
	}
}
