#include "decoder/symbols/core_stack.h"

#include "decoder/symbols/stack_walk.h"

#define MAX_FRAMES (UINT32_C(1) << 20)

struct core_walk {
	struct symbols *symbols;
	const struct trace_image *image;
	struct stack_walker walker;
	bool interrupted; /* The last frame was a signal's trampoline, so the next made no call. */
	core_frames frames;
};

static size_t read_core(void *symbols, address_t address, void *bytes, size_t size)
{
	return elf_core_read(symbols_trace(symbols)->core, address, bytes, size);
}

static int find_elf(Dwfl_Module *handle, void **context, const char *name, Dwarf_Addr base,
		    char **file, Elf **elf)
{
	(void)handle, (void)name, (void)base, (void)file;
	const struct module *module = *context;
	*elf = elf_memory((char *)module->image.data, module->image.size);
	return -1;
}

/* Tells libdw of the module at an address, so that only modules on the stack are ever opened.
 * Returns whether .eh_frame covers the address: if not, libdw would guess from the frame pointer.
 */
static bool prepare_frame(struct core_walk *self, address_t address)
{
	struct place place = symbols_place(self->symbols, self->image, self->image->epoch, address);
	struct module *module = place.module;
	if (module->state != MODULE_FOUND)
		return false;
	uint64_t end = 0;
	vector_each(segment, &module->segments)
		end = MAX(end, segment->p_vaddr + segment->p_memsz);
	dwfl_report_begin_add(self->walker.dwfl);
	Dwfl_Module *handle = dwfl_report_module(self->walker.dwfl, module->name,
						 place.bias - module->elf_bias, place.bias + end);
	if (dwfl_report_end(self->walker.dwfl, NULL, NULL) != 0 || !handle)
		return false;
	void **context;
	dwfl_module_info(handle, &context, NULL, NULL, NULL, NULL, NULL, NULL);
	*context = module;
	Dwarf_Addr bias;
	Dwarf_CFI *table = dwfl_module_eh_cfi(handle, &bias);
	AUTO_FREE Dwarf_Frame *frame = NULL;
	return table && dwarf_cfi_addrframe(table, address - bias, &frame) == 0 &&
	       dwfl_addrmodule(self->walker.dwfl, address) == handle &&
	       dwarf_frame_info(frame, NULL, NULL, &self->interrupted) >= 0;
}

static bool take_frame(void *context, address_t pc)
{
	struct core_walk *self = context;
	core_frames *frames = &self->frames;
	bool interrupted = self->interrupted;
	if (!interrupted && !trace_image_mapping(self->image, self->image->epoch, pc - 1))
		return false;
	if (interrupted && frames->count && !frames->items[frames->count - 1].interrupted)
		frames->count--;
	vector_push(frames, (struct core_frame){pc, interrupted});
	return frames->count < MAX_FRAMES && prepare_frame(self, pc - !interrupted);
}

core_frames core_stack_unwind(struct symbols *symbols, const struct trace_thread *thread)
{
	static const Dwfl_Callbacks files = {find_elf, stack_walk_no_debuginfo};
	struct core_walk self = {symbols, thread->image, {dwfl_begin(&files), read_core, symbols}};
	if (!self.walker.dwfl)
		return self.frames;
	struct user_regs_struct registers = thread->state->registers;
	bool ready = prepare_frame(&self, registers.rip);
	address_t caller;
	/* A call through a bad pointer has pushed its return address and no more. */
	if (!trace_image_mapping(self.image, self.image->epoch, registers.rip) &&
	    read_core(symbols, registers.rsp, &caller, sizeof(caller)) == sizeof(caller)) {
		ready = take_frame(&self, caller);
		registers.rip = caller - 1;
		registers.rsp += sizeof(caller);
	}
	if (ready)
		stack_walk(&self.walker, &registers, take_frame, &self);
	dwfl_end(self.walker.dwfl);
	return self.frames;
}
