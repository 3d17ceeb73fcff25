#include "server/translate/lookahead.h"

/* Of new code, about this share gets past a conditional branch, and back from a call. */
#define FALLS_THROUGH 0.85F
#define RETURNS 0.95F
#define LEAST_CHANCE 0.3F

static void add(struct lookahead *ahead, address_t pc, bool indirect, float chance)
{
	if (chance >= LEAST_CHANCE && ahead->count < LOOKAHEAD_MOST)
		ahead->targets[ahead->count++] = (struct likely_target){pc, indirect, chance};
}

void lookahead_add(struct lookahead *ahead, const struct plan *plan, float chance)
{
	if (!plan->fixed || plan->near_rseq)
		return;
	for (size_t i = 0; i < plan->count; i++)
		if (plan->operations[i].insn.class == INSN_CONDITIONAL)
			chance *= FALLS_THROUGH;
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
