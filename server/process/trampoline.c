#include <elf.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

#define SLOT_BYTES 256
#define MAX_SLOTS 32

extern const uint8_t trampoline_end[];

struct trampoline_data {
	uint64_t rip, rax;
	uint64_t others[9];
	uint64_t signal_mask;
	uint64_t piece[2];
};

_Static_assert(offsetof(struct trampoline_data, rax) == TRAMPOLINE_RAX, "rax");
_Static_assert(offsetof(struct trampoline_data, others) == TRAMPOLINE_OTHERS, "others");
_Static_assert(offsetof(struct trampoline_data, signal_mask) == TRAMPOLINE_MASK, "signal_mask");
_Static_assert(sizeof(struct trampoline_data) == TRAMPOLINE_DATA_BYTES, "the size");

struct trampoline {
	unsigned slot;
	address_t address;
	uint8_t covered[SLOT_BYTES];
};

static size_t offset_of(const uint8_t *label)
{
	return (uintptr_t)label - (uintptr_t)trampoline_open;
}

/* How many slots fit after the loaded part of the vDSO, where there are only section headers and
 * padding. The answer is 0 if the vDSO is no longer at that place. */
static unsigned count_slots(const struct space *space)
{
	struct {
		Elf64_Ehdr file;
		Elf64_Phdr segment;
	} head;
	uint64_t size = space->vdso.end - space->vdso.begin;
	if (!size ||
	    pread(space->memory_fd, &head, sizeof(head), (off_t)space->vdso.begin) !=
		    sizeof(head) ||
	    memcmp(head.file.e_ident, ELFMAG, SELFMAG) != 0 ||
	    head.file.e_phoff != sizeof(head.file) || head.segment.p_type != PT_LOAD ||
	    head.segment.p_filesz > size)
		return 0;
	return MIN((size - head.segment.p_filesz) / SLOT_BYTES, MAX_SLOTS);
}

static unsigned find_slots(struct space *space)
{
	unsigned count = count_slots(space);
	if (count)
		return count;
	CLEANUP(mapping_list_deinit) struct mapping_list maps = {0};
	error_free(mapping_list_read(&maps, space->maps_fd));
	space->vdso = (struct range){0};
	vector_each(mapping, &maps.all)
		if (mapping->executable && strcmp(mapping->name, "[vdso]") == 0)
			space->vdso = mapping->range;
	return count_slots(space);
}

static address_t slot_address(const struct space *space, unsigned slot)
{
	return space->vdso.end - (address_t)(slot + 1) * SLOT_BYTES;
}

struct range space_claim_vdso_padding(struct space *space)
{
	Elf64_Ehdr file;
	if (find_slots(space) < 2 ||
	    pread(space->memory_fd, &file, sizeof(file), (off_t)space->vdso.begin) !=
		    sizeof(file) ||
	    space->vdso.begin + file.e_shoff + (uint64_t)file.e_shnum * file.e_shentsize >
		    slot_address(space, 0) ||
	    space->trampoline_slots & 1)
		return (struct range){0};
	space->trampoline_slots |= 1;
	return range_sized(slot_address(space, 0), SLOT_BYTES);
}

struct range trampoline_find_room(struct space *space)
{
	unsigned count = find_slots(space), first_free = count;
	while (first_free && !(space->trampoline_slots >> (first_free - 1) & 1))
		first_free--;
	return count ? range_sized(slot_address(space, count - 1),
				   (address_t)(count - first_free) * SLOT_BYTES)
		     : (struct range){0};
}

static bool take_slot(struct thread *thread)
{
	struct space *space = thread->process->space;
	unsigned count = find_slots(space), slot = 0;
	while (slot < count && space->trampoline_slots >> slot & 1)
		slot++;
	struct trampoline taken = {slot, slot_address(space, slot)};
	if (slot == count ||
	    pread(space->memory_fd, taken.covered, SLOT_BYTES, (off_t)taken.address) != SLOT_BYTES)
		return false;
	space->trampoline_slots |= UINT32_C(1) << slot;
	thread->trampoline = xmemdup(&taken, sizeof(taken));
	return true;
}

bool trampoline_place(struct thread *thread, const struct user_regs_struct *registers,
		      uint64_t signal_mask, struct range piece)
{
	const struct user_regs_struct *r = registers;
	if (thread->process->dies_with_tracer || (!thread->trampoline && !take_slot(thread)))
		return false;
	const struct trampoline_data data = {
		r->rip,
		r->rax,
		{r->rbx, r->rcx, r->rdx, r->rsi, r->rdi, r->r8, r->r9, r->r10, r->r11},
		signal_mask,
		{piece.begin, piece.end - piece.begin},
	};
	uint8_t bytes[SLOT_BYTES] = {0};
	size_t code = offset_of(trampoline_end);
	assert(code + sizeof(data) <= sizeof(bytes));
	memcpy(bytes, trampoline_open, code);
	memcpy(bytes + code, &data, sizeof(data));
	if (pwrite(thread->process->space->memory_fd, bytes, sizeof(bytes),
		   (off_t)thread->trampoline->address) == sizeof(bytes))
		return true;
	trampoline_remove(thread);
	return false;
}

void trampoline_remove(struct thread *thread)
{
	AUTO_FREE struct trampoline *trampoline = thread->trampoline;
	struct space *space = thread->process->space;
	thread->trampoline = NULL;
	thread->injected_descriptor = -1;
	/* The write fails only if the memory is gone. */
	if (trampoline && pwrite(space->memory_fd, trampoline->covered, SLOT_BYTES,
				 (off_t)trampoline->address) == SLOT_BYTES)
		space->trampoline_slots &= ~(UINT32_C(1) << trampoline->slot);
}

address_t trampoline_address(const struct thread *thread, const uint8_t *label)
{
	return thread->trampoline->address + offset_of(label);
}

address_t trampoline_piece(const struct thread *thread)
{
	return trampoline_address(thread, trampoline_end) + offsetof(struct trampoline_data, piece);
}

void trampoline_spare_old(struct process *process)
{
	struct space *space = process->space;
	unsigned count = find_slots(space);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		for (unsigned slot = 0; slot < count; slot++)
			if (range_contains(range_sized(slot_address(space, slot), SLOT_BYTES),
					   thread_last_registers(thread)->rip))
				space->trampoline_slots |= UINT32_C(1) << slot;
}
