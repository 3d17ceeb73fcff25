#include "server/translate/trail.h"

/* Each indirect branch names itself in the free words at the ring pointer. The first is its
 * fragment's tag shifted left by one. The low bit says that the branch is not the path's last
 * instruction, and the second word is then its end in the path. */
#define BRANCH_IS_INSIDE 1

_Static_assert(sizeof(struct trail_step) == 8 && offsetof(struct trail_step, target) == 4, "step");

uint32_t trail_tag_path(struct cache *cache, const struct path *path)
{
	(void)path;
	return cache->fragments.count;
}

/* An image's fragments have their indexes already. */
uint32_t trail_tag_paths(struct cache *cache, const struct path_table *paths, address_t base)
{
	(void)base;
	return cache->fragments.count - paths->entries.count;
}

void trail_emit_entry(struct emitter *emitter)
{
	if (emitter->draft.fragment.final)
		return;
	emit_store_tag(emitter, emitter->draft.fragment.tag << 1);
	emit_advance(emitter, sizeof(struct trail_step));
}

/* Follows a conditional branch that was not taken. So far, the fragment has an exit for each.
 *	mov byte [r11-5], PASSED */
static void emit_passed(struct emitter *emitter)
{
	uint8_t passed = 0;
	for (size_t i = 0; i < emitter->draft.fragment.exit_count; i++)
		passed += emitter->draft.exits[i].conditional;
	EMIT(emitter, 0x41, 0xc6, 0x43, (uint8_t)-5, passed);
}

void trail_emit_instruction(struct emitter *emitter, const struct operation *operation)
{
	if (emitter->draft.fragment.final || !operation->offset ||
	    operation[-1].insn.class != INSN_CONDITIONAL)
		return;
	emit_before_operation(emitter, operation);
	emit_passed(emitter);
}

void trail_emit_exit(struct emitter *emitter, struct way_out *way)
{
	const struct plan *plan = emitter->plan;
	if (!emitter->draft.fragment.final && way->kind == WAY_BRANCH && !way->exit->conditional &&
	    plan->operations[plan->count - 1].insn.class == INSN_CONDITIONAL)
		emit_passed(emitter);
}

void trail_emit_lookup(struct emitter *emitter, const struct operation *operation)
{
	bool inside = operation_end(operation) < emitter->plan->path.size;
	if (!emitter->draft.fragment.final)
		EMIT(emitter, 0x41, STORE, 0x43, (uint8_t)-4); /* mov [r11-4], eax */
	emit_store_tag(emitter, emitter->draft.fragment.tag << 1 | (inside ? BRANCH_IS_INSIDE : 0));
	if (inside) {
		EMIT(emitter, 0x41, 0xc7, 0x43, 4); /* mov dword [r11+4], END */
		emit_number(emitter, operation_end(operation), sizeof(uint32_t));
	}
}

/* Finds the fragment that a thread has just left by an indirect branch, and that branch's end. */
static const struct fragment *find_branch(const struct cache *cache, const struct native_stop *stop,
					  uint32_t *end)
{
	uint32_t words[2];
	*end = stop->offset;
	if (stop->path_end == PATH_END_AT)
		return stop->fragment;
	if (stop->path_end != PATH_END_WHOLE ||
	    pread(cache->program.memory_fd, words, sizeof(words),
		  (off_t)stop->ring_pointer.value) != sizeof(words) ||
	    words[0] >> 1 >= cache->fragments.count)
		return NULL;
	*end = words[0] & BRANCH_IS_INSIDE ? words[1] : UINT32_MAX;
	return cache_fragment(cache, words[0] >> 1);
}

void trail_left(struct cache *cache, struct thread_slot *slot, struct native_stop *stop)
{
	(void)slot;
	uint32_t end;
	const struct fragment *fragment =
		native_branch_is_wild(stop) ? find_branch(cache, stop, &end) : NULL;
	if (!fragment)
		return;
	uint8_t code[PATH_MAX_BYTES];
	struct path path = {&cache->segments.items[fragment->first_segment], code,
			    fragment->segment_count, 0, fragment->start};
	for (size_t i = 0; i < path.segment_count; path.size += path.segments[i++].size)
		if (pread(cache->program.memory_fd, code + path.size, path.segments[i].size,
			  (off_t)path.segments[i].address) != path.segments[i].size)
			return;
	native_undo_branch(stop, &path, end);
}
