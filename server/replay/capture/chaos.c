#include "server/replay/capture/chaos.h"

#include <stdlib.h>
#include <sys/random.h>

#include "base/clock.h"
#include "server/replay/accesses.h"

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)

/* Each of these spans is the least value and how often it may be doubled. */
#define TURN_SPAN (50 * MICROSECOND), 10
#define SHORT_HOLD_SPAN (100 * MICROSECOND), 4
#define STARVING_SPAN (10 * MILLISECOND), 3
#define MOST_HANDICAP (20 * MILLISECOND)

/* Threads are held for this long at a stretch, and then for one part in CREDIT_SHARE of the time,
 * so that the program gets on and its own timeouts seldom expire. */
#define MOST_CREDIT ((int64_t)(150 * MILLISECOND))
#define CREDIT_SHARE 3
/* A point costs time even if no thread is held there: this much to translate, and at each visit
 * about as long as this many single steps, which are far slower on a busy machine. */
#define POINT_COST ((int64_t)(100 * MICROSECOND))
#define STEPS_PER_VISIT 4
#define MOST_VISIT (20 * MILLISECOND) /* A debugger may have kept the thread for longer. */

/* The kernel maps libraries above this address, and the program below it. */
#define LIBRARIES_BEGIN UINT64_C(0x700000000000)

enum site {
	SITE_UNSEEN,
	SITE_RESTING,
	SITE_POINT,
};

static uint64_t below(struct chaos *chaos, uint64_t limit)
{
	return (uint64_t)(erand48(chaos->random) * (double)limit);
}

static bool one_in(struct chaos *chaos, uint32_t odds)
{
	return !below(chaos, odds);
}

/* Each order of magnitude is as likely as any other. */
static uint64_t any_size(struct chaos *chaos, uint64_t least, unsigned doublings)
{
	uint64_t floor = least << below(chaos, doublings);
	return floor + below(chaos, floor);
}

struct chaos *chaos_create(void)
{
	struct chaos *chaos = xmalloc(sizeof(*chaos));
	*chaos = (struct chaos){.credit = MOST_CREDIT, .credited = clock_nanoseconds()};
	if (getrandom(chaos->random, sizeof(chaos->random), GRND_NONBLOCK) < 0)
		memcpy(chaos->random, &chaos->credited, sizeof(chaos->random));
	chaos->point_odds[CHAOS_PROGRAM] = any_size(chaos, 1, 5);
	chaos->point_odds[CHAOS_LIBRARIES] = any_size(chaos, 4, 8);
	chaos->starving_odds = any_size(chaos, 2, 4);
	return chaos;
}

void chaos_destroy(struct chaos *chaos)
{
	if (!chaos)
		return;
	map_deinit(&chaos->sites);
	vector_deinit(&chaos->resting);
	free(chaos);
}

/* A process with one thread gets no points in libraries, or the loader would use up its credit. */
bool chaos_note_company(struct chaos *chaos, bool threads, bool processes)
{
	bool changes = (threads && !chaos->has_points[CHAOS_LIBRARIES]) ||
		       (processes && !chaos->has_points[CHAOS_PROGRAM]);
	chaos->has_points[CHAOS_LIBRARIES] |= threads;
	chaos->has_points[CHAOS_PROGRAM] |= threads || processes;
	return changes;
}

static enum chaos_code code_at(address_t address)
{
	return address < LIBRARIES_BEGIN ? CHAOS_PROGRAM : CHAOS_LIBRARIES;
}

bool chaos_covers(const struct chaos *chaos, address_t address)
{
	return chaos->has_points[code_at(address)];
}

/* A step runs only one round of a rep instruction, so none is a point. */
static bool may_race(const struct operation *operation)
{
	struct accesses accesses;
	accesses_decode(&accesses, &operation->insn, operation->code);
	for (size_t i = 0; i < accesses.count && !accesses.repeats; i++)
		if (accesses.items[i].place.base != ZYDIS_REGISTER_RSP &&
		    accesses.items[i].place.segment != ZYDIS_REGISTER_FS)
			return true;
	return false;
}

static void rest(struct chaos *chaos, address_t address)
{
	map_put(&chaos->sites, address, SITE_RESTING);
	vector_push(&chaos->resting, address);
}

static bool affords_point(const struct chaos *chaos)
{
	return chaos->credit > MOST_CREDIT / 4;
}

static void make_point(struct chaos *chaos, address_t address)
{
	map_put(&chaos->sites, address, SITE_POINT);
	chaos->credit -= POINT_COST;
}

bool chaos_stops_before(struct chaos *chaos, const struct operation *operation)
{
	address_t address = operation->insn.address;
	if (!chaos_covers(chaos, address) || !may_race(operation))
		return false;
	if (map_get(&chaos->sites, address) == SITE_UNSEEN) {
		if (affords_point(chaos) && one_in(chaos, chaos->point_odds[code_at(address)]))
			make_point(chaos, address);
		else
			rest(chaos, address);
	}
	return map_get(&chaos->sites, address) == SITE_POINT;
}

uint64_t chaos_turn_length(struct chaos *chaos)
{
	return any_size(chaos, TURN_SPAN);
}

uint64_t chaos_handicap(struct chaos *chaos)
{
	return below(chaos, MOST_HANDICAP);
}

/* Points wear out, so a program that runs for long is given new ones. */
static address_t wake_a_site(struct chaos *chaos)
{
	address_t *chosen = &chaos->resting.items[below(chaos, chaos->resting.count)];
	address_t address = *chosen;
	*chosen = chaos->resting.items[--chaos->resting.count];
	make_point(chaos, address);
	return address;
}

uint64_t chaos_hold(struct chaos *chaos, struct chaos_thread *thread, address_t pc,
		    bool between_turns, uint64_t now, address_t *changed)
{
	chaos->credit =
		MIN(chaos->credit + (int64_t)(now - chaos->credited) / CREDIT_SHARE, MOST_CREDIT);
	chaos->credited = now;
	if (thread->at_point)
		chaos->credit -= (int64_t)MIN(STEPS_PER_VISIT * (now - thread->moved), MOST_VISIT);
	bool at_point = map_get(&chaos->sites, pc) == SITE_POINT, has_credit = chaos->credit > 0;
	thread->at_point = at_point;
	if (at_point && (!has_credit || one_in(chaos, 2)))
		rest(chaos, *changed = pc);
	else if (!at_point && between_turns && affords_point(chaos) && chaos->resting.count)
		*changed = wake_a_site(chaos);
	if (!has_credit || (!at_point && !between_turns))
		return 0;
	/* Starving leaves some credit for short holds, which find more for their time. */
	uint64_t hold = chaos->credit > MOST_CREDIT / 2 && one_in(chaos, chaos->starving_odds)
				? any_size(chaos, STARVING_SPAN)
			: at_point ? any_size(chaos, SHORT_HOLD_SPAN)
				   : 0;
	chaos->credit -= (int64_t)hold;
	return hold;
}
