#include "server/translate/rseq.h"

#include <sys/ptrace.h>

#include "server/translate/rewrite.h"

#define GET_RSEQ_CONFIGURATION 0x420f
#define RSEQ_CS_OFFSET 8
#define DESCRIPTOR_ALIGNMENT 32
#define LONGEST_SECTION 4096
#define USUAL_SIGNATURE 0x53053053
#define LEAST_ADDRESS 0x400000

/* The kernel's struct rseq_cs. */
struct rseq_descriptor {
	uint32_t version;
	uint32_t flags;
	address_t start;
	uint64_t length;
	address_t abort;
};

static const struct rseq_section *section_at(const struct cache *cache, address_t pc)
{
	vector_each(section, &cache->sections)
		if (range_contains(section->range, pc))
			return section;
	return NULL;
}

/* The address that an instruction loads, by a rip-relative lea or as the 32-bit constant of a mov.
 */
static address_t address_taken(const struct operation *operation)
{
	const struct insn_info *info = &operation->info;
	uint32_t constant = 0;
	if (info->loads_address)
		return operation->operand;
	if ((info->opcode == 0xc7 || (info->opcode & 0xf8) == 0xb8) &&
	    info->length - info->head >= (int)sizeof(constant))
		memcpy(&constant, operation->code + info->length - sizeof(constant),
		       sizeof(constant));
	return operation->insn.address >> 31 ? 0 : constant;
}

/* A thread that has registered no struct rseq writes to a field of its context instead. */
static uint64_t stand_in(const struct cache *cache, const struct thread_context *context)
{
	return region_address(&cache->region,
			      (const uint8_t *)&context->no_rseq - cache->region.data)
		.value;
}

static bool is_known(const struct cache *cache, const struct rseq_section *section)
{
	const struct rseq_section *known = section_at(cache, section->range.begin);
	return known && known->range.end == section->range.end && known->abort == section->abort &&
	       known->descriptor == section->descriptor;
}

/* Notes the section whose descriptor may be at an address. Unless `pc` is 0, the address is only a
 * guess, made from an instruction there. */
static void discover(struct cache *cache, address_t address, address_t pc)
{
	struct rseq_descriptor found;
	int fd = cache->program.memory_fd;
	if (address < (pc ? LEAST_ADDRESS : 1) || address % DESCRIPTOR_ALIGNMENT ||
	    pread(fd, &found, sizeof(found), (off_t)address) != sizeof(found))
		return;
	struct rseq_section section = {range_sized(found.start, found.length), found.abort, address,
				       0};
	if (found.version || found.flags > 7 || !found.length || found.length > LONGEST_SECTION ||
	    (pc && (found.start - pc + INT32_MAX > UINT32_MAX ||
		    found.abort - pc + INT32_MAX > UINT32_MAX || section_at(cache, found.start))) ||
	    range_contains(section.range, found.abort) || is_known(cache, &section) ||
	    pread(fd, &section.signature, sizeof(section.signature),
		  (off_t)(found.abort - sizeof(section.signature))) != sizeof(section.signature))
		return;
	/* Tables of functions and sizes look much the same, but have no signature in code. */
	struct code_area area;
	if (pc && (!program_code_find(&cache->program, found.start, false, &area) ||
		   !range_contains(area.range, found.abort)))
		return;
	rseq_forget(cache, section.range);
	vector_push(&cache->sections, section);
	cache_invalidate(cache, section.range);
}

void rseq_discover(struct cache *cache, const struct operation *operation)
{
	discover(cache, address_taken(operation), operation->insn.address);
}

void rseq_discover_in_use(struct cache *cache, struct thread_context *context)
{
	/* One of our own descriptors names a section in the cache. */
	if (context->no_rseq && context->rseq != stand_in(cache, context) &&
	    !region_overlaps(&cache->region, range_sized(context->no_rseq, 1)))
		discover(cache, context->no_rseq, 0);
	context->no_rseq = 0;
}

/* The C library has the signature too, as the constant of a mov to r10d. */
bool rseq_may_be_in_page(const uint8_t *page)
{
	const uint8_t signature[] = {USUAL_SIGNATURE & 0xff, USUAL_SIGNATURE >> 8 & 0xff,
				     USUAL_SIGNATURE >> 16 & 0xff, USUAL_SIGNATURE >> 24};
	uint8_t found = 0;
	/* The count is a multiple of 16, so that the compiler uses vectors. */
	for (size_t i = 0; i < PAGE_BYTES - 16; i++)
		found |= (page[i] != 0xba) & (page[i + 1] == signature[0]) &
			 (page[i + 2] == signature[1]) & (page[i + 3] == signature[2]) &
			 (page[i + 4] == signature[3]);
	return found;
}

const struct rseq_section *rseq_guards(const struct cache *cache, const struct operation *operation)
{
	const struct insn *insn = &operation->insn;
	bool loops = (insn->class == INSN_JUMP || insn->class == INSN_CONDITIONAL) &&
		     insn->target <= insn->address;
	if ((insn->class != INSN_PLAIN && !loops) || operation->info.loads_address ||
	    operation->info.uses_gs)
		return NULL;
	return section_at(cache, operation->insn.address);
}

bool rseq_overlaps(const struct cache *cache, const struct path *path)
{
	vector_each(section, &cache->sections)
		for (size_t i = 0; i < path->segment_count; i++)
			if (range_overlaps(section->range, range_sized(path->segments[i].address,
								       path->segments[i].size)))
				return true;
	return false;
}

bool rseq_is_named_by(const struct cache *cache, const struct operation *operation)
{
	vector_each(section, &cache->sections)
		if (section->descriptor == address_taken(operation))
			return true;
	return false;
}

address_t rseq_after_preemption(const struct cache *cache, address_t pc)
{
	const struct rseq_section *section = section_at(cache, pc);
	return section ? section->abort : pc;
}

void rseq_forget(struct cache *cache, struct range range)
{
	for (size_t i = cache->sections.count; i-- > 0;)
		if (range_overlaps(cache->sections.items[i].range, range))
			vector_remove(&cache->sections, i);
}

/* The kernel may leave for the abort handler at any point, so the registers that the guard uses
 * are kept in the context, where the handler finds them. */
static void move_registers(struct emitter *emitter, uint8_t opcode,
			   const struct operation *operation)
{
	emit_context_move(emitter, opcode, REGISTER_RAX, CONTEXT_RAX);
	emit_context_move(emitter, opcode, REGISTER_RCX, CONTEXT_RCX);
	emit_context_move(emitter, opcode, operation->info.spare, CONTEXT_RDX);
	emit_context_move(emitter, opcode, REGISTER_R11, CONTEXT_RING_POINTER);
}

static void mark_in_context(struct emitter *emitter, const struct operation *operation,
			    bool in_context)
{
	emitter->now.state = in_context ? STATE_IN_CONTEXT : 0;
	emitter->now.spilled = in_context ? operation->info.spare : NO_REGISTER;
	emit_mark(emitter, MARK_AT, 0);
}

/* Puts the program's descriptor back in rseq_cs, unless the kernel has just cleared that.
 *	mov rcx, DESCRIPTOR ; mov rax, gs:[RSEQ] ; xchg [rax], rcx
 *	jrcxz 1f ; jmp 2f ; 1: mov [rax], rcx ; 2: */
static void emit_handing_back(struct emitter *emitter, const struct rseq_section *section,
			      uint16_t offset)
{
	emit_mark(emitter, MARK_AT, offset);
	emit_use_ring_pointer(emitter);
	emit_spill(emitter, REGISTER_RCX);
	emit_spill_rax(emitter);
	emit_constant(emitter, REGISTER_RCX, section->descriptor);
	emit_context_move(emitter, LOAD, REGISTER_RAX, CONTEXT_RSEQ);
	EMIT(emitter, 0x48, 0x87, 0x08, JRCXZ, 2, JMP_SHORT, 3, 0x48, STORE, 0x08);
	emit_restore_rax(emitter);
	emit_restore(emitter);
}

struct rseq_guard rseq_emit_guarded(struct emitter *emitter, const struct operation *operation,
				    const struct rseq_section *section)
{
	struct rseq_guard guard;
	move_registers(emitter, STORE, operation);
	mark_in_context(emitter, operation, true);
	EMIT(emitter, 0x48, 0x8d, 0x0d, 0, 0, 0, 0); /* lea rcx, [rip+descriptor] */
	guard.descriptor_site = emitter->at - 4;
	emit_context_move(emitter, LOAD, REGISTER_RAX, CONTEXT_RSEQ);
	EMIT(emitter, 0x48, 0x87, 0x08); /* xchg [rax], rcx */
	guard.begin = emit_position(emitter);
	EMIT(emitter, 0xe3, 2, 0xeb, 5); /* jrcxz abort */
	guard.abort_site = emit_jump(emitter, CONDITION_ALWAYS, false);
	emit_context_move(emitter, LOAD, REGISTER_RAX, CONTEXT_RAX);
	emit_context_move(emitter, LOAD, REGISTER_RCX, CONTEXT_RCX);
	mark_in_context(emitter, operation, false);
	bool plain = operation->insn.class == INSN_PLAIN;
	guard.end = plain ? rewrite_plain(emitter, operation) : emit_position(emitter);
	emit_handing_back(emitter, section, plain ? operation_end(operation) : 0);
	return guard;
}

void rseq_emit_abort(struct emitter *emitter, const struct operation *operation,
		     const struct rseq_section *section, struct rseq_guard guard,
		     uint8_t unfinished)
{
	uint64_t code = region_address(&emitter->cache->region, emitter->draft.fragment.code).value;
	while ((code + emit_position(emitter)) % DESCRIPTOR_ALIGNMENT)
		EMIT(emitter, 0xcc);
	emit_point_here(emitter, guard.descriptor_site);
	struct rseq_descriptor ours = {
		.start = code + guard.begin,
		.length = guard.end - guard.begin,
		.abort = code + emit_position(emitter) + sizeof(ours) + sizeof(section->signature),
	};
	emit_bytes(emitter, &ours, sizeof(ours));
	emit_number(emitter, section->signature, sizeof(section->signature));

	emit_point_here(emitter, guard.abort_site);
	emit_mark(emitter, MARK_AT, 0);
	emitter->now.unfinished = unfinished;
	mark_in_context(emitter, operation, true);
	emit_context_move(emitter, LOAD, REGISTER_RAX, CONTEXT_RSEQ);
	EMIT(emitter, 0x48, 0xc7, 0x00, 0, 0, 0, 0); /* mov qword [rax], 0 */
	/* A thread with no struct rseq never stores to the stand-in, and would abort for ever.
	 *	mov qword gs:[NO_RSEQ], 1 */
	EMIT(emitter, 0x65, 0x48, 0xc7, 0x04, 0x25, CONTEXT_NO_RSEQ, 0, 0, 0, 1, 0, 0, 0);
	move_registers(emitter, LOAD, operation);
	mark_in_context(emitter, operation, false);
}

void rseq_note_call(const struct cache *cache, struct thread_context *context, address_t area,
		    int flags)
{
	if (flags && context->rseq == area + RSEQ_CS_OFFSET)
		context->rseq = stand_in(cache, context);
	else if (!flags && area && context->rseq == stand_in(cache, context))
		context->rseq = area + RSEQ_CS_OFFSET;
}

static void set_rseq_cs(const struct cache *cache, const struct thread_context *context,
			address_t value)
{
	if (pwrite(cache->program.memory_fd, &value, sizeof(value), (off_t)context->rseq) < 0)
		return; /* The process has just been killed. */
}

struct range rseq_area(pid_t tid)
{
	struct {
		address_t area;
		uint32_t size;
		uint32_t rest[3];
	} registered = {0};
	ptrace(GET_RSEQ_CONFIGURATION, tid, sizeof(registered), &registered);
	return range_sized(registered.area, registered.size);
}

/* A stop counts as a preemption, so a section that the thread was in is aborted. */
void rseq_find_area(const struct cache *cache, struct thread_context *context, pid_t tid)
{
	address_t area = rseq_area(tid).begin;
	context->rseq = area ? area + RSEQ_CS_OFFSET : stand_in(cache, context);
}

void rseq_enter(const struct cache *cache, struct thread_context *context, address_t pc)
{
	if (section_at(cache, pc))
		set_rseq_cs(cache, context, 0);
}

/* The program's own descriptor goes back, since ours may be gone by the time that the kernel looks.
 */
void rseq_leave(struct cache *cache, struct thread_context *context, address_t pc)
{
	rseq_discover_in_use(cache, context);
	if (pread(cache->program.memory_fd, &context->no_rseq, sizeof(context->no_rseq),
		  (off_t)context->rseq) > 0)
		rseq_discover_in_use(cache, context);
	const struct rseq_section *section = section_at(cache, pc);
	if (cache->sections.count)
		set_rseq_cs(cache, context, section ? section->descriptor : 0);
}
