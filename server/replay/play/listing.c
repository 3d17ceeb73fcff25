#include "server/replay/play/listing.h"

/* The first word has the low bits of the pc. The second has its high bits, and then these. */
#define LOW_BITS 31
#define CLASS_SHIFT 26
#define TICKS_BIT (UINT32_C(1) << 30)

void listing_emit(struct emitter *emitter, const struct operation *operation)
{
	const struct insn *insn = &operation->insn;
	if (insn->class == INSN_SYSCALL) /* An event stands for it. */
		return;
	emit_before_operation(emitter, operation);
	emit_append(emitter, LISTING_WORD | (uint32_t)insn->address);
	emit_append(emitter, LISTING_WORD | (uint32_t)(insn->address >> LOW_BITS) |
				     insn->class << CLASS_SHIFT |
				     (insn_ticks(insn) ? TICKS_BIT : 0));
}

void listing_take(struct listing *listing, const struct cache *cache, const struct ring_span *span,
		  uint64_t ticks)
{
	listing->overflowed |= span->wrapped || span->to - span->from > RING_OVERRUN;
	size_t count = listing->overflowed ? 0 : (span->to - span->from) / sizeof(uint32_t);
	AUTO_FREE uint32_t *words = xcalloc(count + 1, sizeof(*words));
	ring_read(cache, span, span->from, words, count);
	for (size_t i = 0; i + 1 < count; i += 2) {
		uint32_t high = words[i + 1] & ~(LISTING_WORD | TICKS_BIT);
		address_t pc = (address_t)(high % (1 << CLASS_SHIFT)) << LOW_BITS |
			       (words[i] & ~LISTING_WORD);
		listing_add(listing, (struct listed){{ticks, pc}, high >> CLASS_SHIFT});
		ticks += !!(words[i + 1] & TICKS_BIT);
	}
}

void listing_add(struct listing *listing, struct listed listed)
{
	listing_take_back(listing, listed.position);
	vector_push(&listing->all, listed);
}

void listing_take_back(struct listing *listing, struct position position)
{
	if (listing->all.count &&
	    !position_before(listing->all.items[listing->all.count - 1].position, position))
		listing->all.count--;
}
