#include "server/probe/points/interpret.h"

#include <errno.h>
#include <sys/uio.h>

#include "decoder/format/trace_writer.h"
#include "server/probe/points/goroutine.h"
#include "server/process/modules.h"

/* These are offsets in the XSAVE area. */
#define ST0_OFFSET 32
#define XMM_OFFSET 160
#define MAX_FRAMES (1 << 22)
#define MAX_READABLE 64
/* A glob goes through a string byte by byte, so single bytes are read this many at a time. */
#define LINE_BYTES 512
/* A thread's own stack is taken to reach this far on either side of where it was first seen. */
#define STACK_REACH (UINT64_C(8) << 20)

struct interpreter {
	struct agent_host host;
	struct probe_thread *probed;
	struct user_regs_struct registers;
	struct buffer xstate;
	uint64_t bias;
	struct frame *frame;    /* the frame that OP_GETV reads, or NULL */
	address_t line_address; /* of what `line` holds, or 0 */
	uint8_t line[LINE_BYTES];
};

void hit_begin(struct buffer *hit, uint32_t site, uint64_t time)
{
	hit->size = 0;
	buffer_append(hit, &(struct raw_hit){site, .time = time}, sizeof(struct raw_hit));
}

void hit_append_word(struct buffer *hit, uint64_t word)
{
	buffer_append(hit, &word, sizeof(word));
	hit_in(hit)->word_count++;
}

void hit_append_counted(struct buffer *hit, const void *bytes, size_t size, uint64_t flags)
{
	hit_append_word(hit, size | flags);
	for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
		uint64_t word = 0;
		memcpy(&word, (const uint8_t *)bytes + done, MIN(size - done, sizeof(word)));
		hit_append_word(hit, word);
	}
}

void hit_mark_fault(struct buffer *hit, size_t field)
{
	hit_in(hit)->faults |= UINT32_C(1) << field;
}

static bool evaluate(const struct buffer *code, const struct agent_host *host, uint64_t *value)
{
	struct agent_host own = *host;
	own.trusted = true; /* Its only loops are over the characters of a string. */
	struct error *error = agent_run(code, &own, value);
	error_free(error);
	return !error;
}

static bool fetch_counted(const struct fetch *fetch, const struct agent_host *host,
			  address_t address, struct buffer *hit)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	size_t whole = fetch->is_span ? address >> SPAN_SHIFT : fetch->limit;
	size_t size = MIN(whole, fetch->limit);
	uint64_t flags = size < whole ? COUNTED_CUT : 0;
	if (fetch->is_span)
		address &= (UINT64_C(1) << SPAN_SHIFT) - 1;
	if (!fetch->is_span && !address)
		flags = COUNTED_NULL;
	else if (!fetch->is_span && fetch->until_nul)
		flags = agent_read_string(host, address, size, &bytes) ? 0 : COUNTED_CUT;
	else if (size && host->read_memory(host->context, address, buffer_reserve(&bytes, size),
					   size) != size)
		return false;
	else
		bytes.size = size;
	if (flags == COUNTED_CUT && !bytes.size)
		return false;
	hit_append_counted(hit, bytes.data, bytes.size, flags);
	return true;
}

/* An expression gives only the top of its stack, so it is run again for the word beneath. */
static bool fetch_pair(const struct fetch *fetch, const struct agent_host *host, uint64_t second,
		       struct buffer *hit)
{
	CLEANUP(buffer_deinit) struct buffer code = {0};
	uint64_t words[] = {0, second};
	buffer_append(&code, fetch->code.data, fetch->code.size - 1);
	CODE(&code, OP_POP, OP_END);
	if (!evaluate(&code, host, &words[0]))
		return false;
	hit_append_counted(hit, words, sizeof(words), 0);
	return true;
}

bool interpret_routine(const struct routine *routine, const struct agent_host *host,
		       struct buffer *hit)
{
	uint64_t value;
	if (routine->condition.size && (!evaluate(&routine->condition, host, &value) || !value))
		return false;
	hit_begin(hit, routine->site.about.id, trace_now());
	for (size_t i = 0; i < routine->fetches.count; i++) {
		const struct fetch *fetch = &routine->fetches.items[i];
		if (!fetch->code.size)
			continue;
		if (!evaluate(&fetch->code, host, &value) ||
		    (fetch->is_pair && !fetch_pair(fetch, host, value, hit)) ||
		    (fetch->limit && !fetch_counted(fetch, host, value, hit)))
			hit_mark_fault(hit, i);
		else if (!fetch->limit && !fetch->is_pair)
			hit_append_word(hit, value);
	}
	return true;
}

static bool read_register(void *context, unsigned number, uint64_t *value)
{
	struct interpreter *self = context;
	const struct user_regs_struct *r = &self->registers;
	const uint64_t in_dwarf_order[] = {r->rax, r->rdx, r->rcx, r->rbx, r->rsi, r->rdi,
					   r->rbp, r->rsp, r->r8,  r->r9,  r->r10, r->r11,
					   r->r12, r->r13, r->r14, r->r15, r->rip};
	if (number < DWARF_XMM0 || (number >= DWARF_XMM_END && number < REGISTER_ST0_LOW)) {
		*value = number < DWARF_XMM0       ? in_dwarf_order[number]
			 : number == REGISTER_BIAS ? self->bias
			 : number == REGISTER_TIME ? trace_now()
						   : r->fs_base;
		return true;
	}
	if (!self->xstate.size)
		error_free(thread_read_xstate(self->probed->thread, &self->xstate));
	size_t offset = number >= REGISTER_XMM0_HIGH
				? XMM_OFFSET + 8 + 16 * (number - REGISTER_XMM0_HIGH)
			: number >= REGISTER_ST0_LOW ? ST0_OFFSET + 8 * (number - REGISTER_ST0_LOW)
						     : XMM_OFFSET + 16 * (number - DWARF_XMM0);
	if (self->xstate.size)
		memcpy(value, self->xstate.data + offset, sizeof(*value));
	return self->xstate.size;
}

/* process_vm_readv obeys the pages' protection, whereas /proc/PID/mem would read a guard page
 * too. */
size_t read_as_program(struct thread *thread, address_t address, void *bytes, size_t size)
{
	struct iovec ours = {bytes, size}, theirs = {(void *)(uintptr_t)address, size};
	if (address < NULL_REACH)
		return 0;
	ssize_t count = process_vm_readv(thread_tid(thread), &ours, 1, &theirs, 1, 0);
	if (count < 0 && errno != EFAULT)
		return process_read(thread_process(thread), address, bytes, size);
	return MAX(count, 0);
}

static size_t read_byte(struct interpreter *self, address_t address, uint8_t *byte)
{
	address_t line = align_down(address, LINE_BYTES);
	if (!line || line != self->line_address) {
		self->line_address = 0;
		if (read_as_program(self->probed->thread, line, self->line, LINE_BYTES) !=
		    LINE_BYTES)
			return 0;
		self->line_address = line;
	}
	*byte = self->line[address - line];
	return 1;
}

static size_t read_memory(void *context, address_t address, void *bytes, size_t size)
{
	struct probe_thread *probed = ((struct interpreter *)context)->probed;
	size_t count = size == 1 ? read_byte(context, address, bytes)
				 : read_as_program(probed->thread, address, bytes, size);
	size_t noted = probed->readable.count;
	if (count && probed->points->inlined && noted < MAX_READABLE &&
	    (!noted || (probed->readable.items[noted - 1] ^ address) >= PAGE_BYTES))
		vector_push(&probed->readable, address);
	return count;
}

static uint64_t *find_slot(void *context, unsigned number)
{
	struct frame *frame = ((struct interpreter *)context)->frame;
	return frame && number < FRAME_SLOTS ? &frame->slots[number] : NULL;
}

static bool is_on_own_stack(const struct probe_thread *probed, address_t sp)
{
	return sp - (probed->stack - STACK_REACH) < 2 * STACK_REACH;
}

/* Drops the frames below `sp` whose calls have been left by a jump or an exception, and keeps those
 * that may be waiting on the stack of another coroutine. Returns how many frames are at or above
 * `sp`. */
static size_t drop_below(struct probe_thread *probed, address_t sp)
{
	size_t index = probed->frames.count;
	for (; index && probed->frames.items[index - 1].sp < sp; index--) {
		const struct frame *frame = &probed->frames.items[index - 1];
		address_t held = 0;
		if (!is_on_own_stack(probed, sp) || !is_on_own_stack(probed, frame->sp))
			read_as_program(probed->thread, frame->sp, &held, sizeof(held));
		if (held != frame_return_address(frame))
			vector_remove(&probed->frames, index - 1);
	}
	return index;
}

static void run_body(struct interpreter *self, const struct routine *routine, hit_fn *take)
{
	CLEANUP(buffer_deinit) struct buffer hit = {0};
	if (interpret_routine(routine, &self->host, &hit))
		take(self->probed, routine, &hit);
}

static void close_frames(struct interpreter *self, const binding_list *bindings, hit_fn *take)
{
	struct probe_thread *probed = self->probed;
	address_t sp = self->registers.rsp - sizeof(address_t);
	for (size_t index = drop_below(probed, sp);
	     index && probed->frames.items[index - 1].sp == sp; index--) {
		struct frame frame = probed->frames.items[index - 1];
		vector_remove(&probed->frames, index - 1);
		vector_each(binding, bindings) {
			const struct routine *opener = binding->routine;
			if (!binding->returning || !opener->at_return ||
			    frame.key != frame_key(opener, self->registers.rip))
				continue;
			self->bias = binding->bias;
			self->frame = &frame;
			run_body(self, opener->at_return, take);
			self->frame = NULL;
		}
	}
}

static struct frame *find_entry_frame(const struct interpreter *self, const struct routine *entry)
{
	const struct probe_thread *probed = self->probed;
	for (size_t i = probed->frames.count; entry && i-- > 0;)
		if (probed->frames.items[i].key >> FRAME_ID_SHIFT == entry->site.about.id &&
		    probed->frames.items[i].sp >= self->registers.rsp)
			return &probed->frames.items[i];
	return NULL;
}

/* A function may be entered with anything on the stack, and a breakpoint in data would harm the
 * program. */
bool watch_return(struct points *points, struct process *process, struct probe_binding binding,
		  address_t address)
{
	binding.returning = true;
	if (address >> FRAME_ID_SHIFT || address < NULL_REACH)
		return false;
	if (points_have(points, address, binding))
		return true;
	CLEANUP(code_maps_deinit) code_maps code = {0};
	if (!points->inlined)
		code_maps_read(&code, process, range_sized(address, 1), false);
	if (!points->inlined && !code.count)
		return false;
	points_add(points, process, address, binding);
	return true;
}

static void fill_slots(struct interpreter *self, const struct routine *routine, struct frame *frame)
{
	for (size_t i = 0; i < routine->slot_count; i++)
		if (!evaluate(&routine->slots[i], &self->host, &frame->slots[i]))
			frame->slots[i] = 0;
}

/* Outside a goroutine, as in C code that is linked in, the stack pointer tells calls apart. */
static uint64_t go_frame_key(struct interpreter *self, const struct routine *opener, address_t sp)
{
	struct goroutine_call call = goroutine_call_at(self->probed->thread, sp);
	const uint64_t words[] = {call.g, call.g ? call.depth : sp, opener->site.about.id};
	return map_hash_bytes(words, sizeof(words));
}

static void open_go_frame(struct interpreter *self, const struct routine *routine)
{
	struct map *frames = &self->probed->points->go_frames;
	address_t sp;
	if (!evaluate(&routine->opens, &self->host, &sp))
		return;
	uint64_t key = go_frame_key(self, routine, sp);
	struct frame *frame = map_pointer(frames, key);
	if (frame && routine->once)
		return;
	frame = frame ?: xcalloc(1, sizeof(*frame));
	fill_slots(self, routine, frame);
	map_put(frames, key, (uintptr_t)frame);
}

/* A call that began before the probe was placed has no frame, and its arguments show as faults. */
static void close_go_frame(struct interpreter *self, const struct routine *opener, hit_fn *take)
{
	struct map *frames = &self->probed->points->go_frames;
	uint64_t key = go_frame_key(self, opener, self->registers.rsp);
	AUTO_FREE struct frame *frame = map_pointer(frames, key);
	map_remove(frames, key);
	self->frame = frame;
	run_body(self, opener->at_return, take);
	self->frame = NULL;
}

/* Notes a call in a new frame. Returns false if the routine is to run only once for each call, and
 * has already run for this one. */
static bool open_frame(struct interpreter *self, struct probe_binding binding)
{
	struct probe_thread *probed = self->probed;
	const struct routine *routine = binding.routine;
	struct frame frame = {0};
	address_t back;
	if (!evaluate(&routine->opens, &self->host, &frame.sp) ||
	    read_memory(self, frame.sp, &back, sizeof(back)) != sizeof(back) ||
	    !watch_return(probed->points, thread_process(probed->thread), binding, back))
		return true;
	frame.key = frame_key(routine, back);
	if (probed->points->inlined)
		vector_push(&probed->keys, frame.key);
	fill_slots(self, routine, &frame);

	/* Frames at the same stack address are those of tail calls, if they have the same return
	 * address. */
	size_t place = drop_below(probed, frame.sp);
	for (size_t i = place; i-- > 0 && probed->frames.items[i].sp == frame.sp;) {
		if (frame_return_address(&probed->frames.items[i]) != back) {
			vector_remove(&probed->frames, i);
			place--;
		} else if (!routine->once) {
			break;
		} else if (probed->frames.items[i].key == frame.key) {
			return false;
		}
	}
	if (probed->frames.count < MAX_FRAMES)
		vector_insert(&probed->frames, place, frame);
	return true;
}

void interpret_point(struct probe_thread *probed, hit_fn *take)
{
	struct interpreter self = {{&self, read_register, read_memory, find_slot},
				   probed,
				   *thread_registers(probed->thread)};
	/* The list is copied, because running a routine may add bindings to it. */
	const binding_list *current = points_at(probed->points, self.registers.rip);
	binding_list bindings = {0};
	vector_append(&bindings, current->items, current->count);
	bool returns = false;
	vector_each(binding, &bindings)
		returns |= binding->returning;
	if (returns)
		close_frames(&self, &bindings, take);
	vector_each(binding, &bindings) {
		if (binding->returning)
			continue;
		self.bias = binding->bias;
		if (binding->routine->closes)
			close_go_frame(&self, binding->routine->closes, take);
		if (binding->routine->in_go)
			open_go_frame(&self, binding->routine);
		if (binding->routine->closes || binding->routine->in_go)
			continue;
		self.frame = find_entry_frame(&self, binding->routine->entry);
		if (binding->routine->opens.size && !open_frame(&self, *binding))
			continue;
		self.frame = find_entry_frame(&self, binding->routine->entry);
		run_body(&self, binding->routine, take);
	}
	vector_deinit(&bindings);
	buffer_deinit(&self.xstate);
}
