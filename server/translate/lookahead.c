#include "server/translate/lookahead.h"

/* Of new code, about this share gets past a conditional branch, and back from a call. */
#define FALLS_THROUGH 0.85F
#define RETURNS 0.95F
#define LEAST_CHANCE 0.3F
/* A large program sooner or later takes most conditional branches that it reaches. These shares are
 * a fifth below those of gcc's cc1, since a wrong guess stays in the store. */
#define TAKEN_BACKWARD 0.6F
#define TAKEN_NEAR 0.5F
#define TAKEN_FORWARD 0.35F
#define NEAR_BYTES 128
/* A branch that goes further than this leads to code that the compiler has set aside as cold. */
#define FAR_BYTES (64 << 10)
#define MOST_FOR_SMALL 16

static void add(struct lookahead *ahead, address_t pc, bool indirect, float chance)
{
	if (chance >= LEAST_CHANCE &&
	    ahead->count < (ahead->large ? LOOKAHEAD_MOST : MOST_FOR_SMALL))
		ahead->targets[ahead->count++] = (struct likely_target){pc, indirect, chance};
}

static float chance_taken(const struct plan *plan, const struct insn *branch)
{
	int64_t distance = (int64_t)(branch->target - insn_end(branch));
	if (distance < -FAR_BYTES || distance > FAR_BYTES)
		return 0;
	if (distance < 0)
		return TAKEN_BACKWARD;
	bool near = distance < NEAR_BYTES || branch->target <= plan->path.start + plan->path.size;
	return near ? TAKEN_NEAR : TAKEN_FORWARD;
}

void lookahead_add(struct lookahead *ahead, const struct plan *plan, float chance)
{
	if (!plan->fixed || plan->near_rseq)
		return;
	for (size_t i = 0; i < plan->count; i++) {
		const struct insn *insn = &plan->operations[i].insn;
		if (insn->class != INSN_CONDITIONAL)
			continue;
		if (ahead->large)
			add(ahead, insn->target, false, chance * chance_taken(plan, insn));
		chance *= FALLS_THROUGH;
	}
	const struct insn *last = &plan->operations[plan->count - 1].insn;
	if (last->class == INSN_JUMP || last->class == INSN_CALL)
		add(ahead, last->target, false, chance);
	if (last->class == INSN_CALL || last->class == INSN_INDIRECT_CALL)
		add(ahead, insn_end(last), true, chance * RETURNS);
	if (last->class == INSN_PLAIN || last->class == INSN_CONDITIONAL ||
	    last->class == INSN_SYSCALL)
		add(ahead, insn_end(last), false, chance);
}

bool lookahead_take(struct lookahead *ahead, struct cache *cache, struct likely_target *target)
{
	while (ahead->taken < ahead->count) {
		struct code_area area;
		*target = ahead->targets[ahead->taken++];
		if (program_code_find(&cache->program, target->pc, false, &area) && area.fixed &&
		    !cache_has(cache, target->pc, target->indirect))
			return true;
	}
	return false;
}
