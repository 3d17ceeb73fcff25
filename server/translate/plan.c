#include "server/translate/plan.h"

#include <assert.h>

#include "server/translate/client.h"
#include "server/translate/rseq.h"

#define COLD_EXITS 8
#define COLD_OPERATIONS 96
_Static_assert(COLD_OPERATIONS *(STACK_STEP + INSN_MAX_BYTES) <= PLAN_STACK_REACH, "reach");
#define TRACE_EXITS 48
#define TRACE_CALL_DEPTH 16
/* A trace ends once fewer than this share of its entries would get so far. An entry costs several
 * times as much where the ring is drained, since all that it logs is then stored. */
#define LEAST_REACH 0.2
#define LEAST_DRAINED_REACH 0.05
/* Samples cannot tell which way a nearly even branch leans, and a trace is kept for good. So it
 * keeps to the compiler's layout unless more than this share is taken. */
#define LEAST_TAKEN 0.6
/* A loop is unrolled until it is this long, so that one entry's code serves several laps. */
#define UNROLL_OPERATIONS 48

struct planner {
	struct plan *plan;
	struct cache *cache;
	const struct branch_profile *profile;
	struct code_area area;
	unsigned exits;
	bool rsp_moved_far;
	address_t searched_page; /* for the signature of a restartable sequence */
	double reach;            /* the share of the trace's entries that would get this far */
	address_t returns[TRACE_CALL_DEPTH]; /* of the calls that the trace has gone into */
	unsigned depth;
	size_t call_starts[1 +
			   TRACE_CALL_DEPTH]; /* the first operation of the call at each depth */
};

static bool enter_area(struct planner *planner, address_t pc)
{
	if (range_contains(planner->area.range, pc))
		return true;
	/* A path keeps to one area, so that its fragment belongs to one module. */
	bool needed = planner->plan->kind == PLAN_NEEDED;
	return !planner->plan->count &&
	       program_code_find(&planner->cache->program, pc, needed, &planner->area) &&
	       (needed || planner->area.fixed);
}

static int64_t signed_number(const uint8_t *bytes, size_t size)
{
	int32_t wide;
	if (size == 1)
		return *bytes - (*bytes & 0x80 ? 0x100 : 0);
	memcpy(&wide, bytes, sizeof(wide));
	return wide;
}

/* Decodes an instruction, and puts its bytes just after the path's, where `append` expects them.
 * Returns false if it cannot be part of the path. */
static bool read_operation(struct planner *planner, address_t pc, struct operation *operation)
{
	struct cache *cache = planner->cache;
	struct plan *plan = planner->plan;
	if (!enter_area(planner, pc) || (cache->breaks->count && map_get(cache->breaks, pc)))
		return false;
	size_t size;
	const uint8_t *code = program_code_fetch(&cache->program, &planner->area, pc, &size);
	struct insn_info info;
	if (!decode_cache_get(plan->decoded, &info, code, size, planner->area.checked) ||
	    info.native || (info.uses_gs && !cache->options.gs_instructions))
		return false;

	*operation = (struct operation){
		.insn = {.address = pc, .length = info.length, .class = info.class},
		.info = info,
		.code = memcpy(plan->code + plan->path.size, code, INSN_MAX_BYTES),
		.offset = plan->path.size,
	};
	address_t end = pc + info.length;
	if (info.rip_relative)
		operation->operand = end + signed_number(code + info.modrm_at + 1, 4);
	if (info.class == INSN_CONDITIONAL || info.class == INSN_JUMP || info.class == INSN_CALL)
		operation->insn.target =
			end + signed_number(code + info.head, info.length - info.head);
	return true;
}

static void append(struct plan *plan, const struct operation *operation)
{
	if (!plan->count || plan->operations[plan->count - 1].followed)
		plan->segments[plan->path.segment_count++] =
			(struct path_segment){operation->insn.address, 0};
	plan->segments[plan->path.segment_count - 1].size += operation->insn.length;
	plan->path.size += operation->insn.length;
	plan->count++;
}

static bool follow(struct operation *operation, address_t target)
{
	operation->followed = true;
	operation->next = target;
	return true;
}

/* Whether a trace should go on through a direct jump or a taken branch. Another loop's head is
 * better left to a trace of its own. Code that an outer call has run is no such loop. */
static bool worth_following(const struct planner *planner, const struct insn *insn)
{
	const struct plan *plan = planner->plan;
	if (insn->target == plan->path.start && !planner->depth)
		return 2 * plan->count <= UNROLL_OPERATIONS;
	if (insn->target > insn->address)
		return true;
	for (size_t i = planner->call_starts[planner->depth]; i < plan->count; i++)
		if (plan->operations[i].insn.address == insn->target)
			return false;
	return true;
}

static bool is_reached(const struct planner *planner)
{
	return planner->reach >=
	       (planner->cache->options.drains_ring ? LEAST_DRAINED_REACH : LEAST_REACH);
}

static bool pass_conditional(struct planner *planner, struct operation *operation)
{
	const struct insn *insn = &operation->insn;
	double taken;
	if (!profile_bias(planner->profile, insn_end(insn), &taken))
		return false;
	bool invertible = operation->info.opcode < 0xe0; /* not loop or jrcxz */
	bool falls = taken <= LEAST_TAKEN;
	planner->reach *= falls ? 1 - taken : taken;
	if (!is_reached(planner) || ++planner->exits >= TRACE_EXITS)
		return false;
	if (falls || insn->target == insn_end(insn))
		return true;
	return invertible && worth_following(planner, insn) && follow(operation, insn->target);
}

static bool push_return(struct planner *planner, const struct insn *insn)
{
	if (planner->depth == TRACE_CALL_DEPTH)
		return false;
	planner->returns[planner->depth++] = insn_end(insn);
	planner->call_starts[planner->depth] = planner->plan->count;
	return true;
}

static bool pass_indirect(struct planner *planner, struct operation *operation)
{
	const struct insn *insn = &operation->insn;
	address_t target;
	double share = 1;
	if (insn->class == INSN_RETURN && planner->depth)
		target = planner->returns[--planner->depth];
	else if (!profile_target(planner->profile, insn_end(insn), &target, &share))
		return false;
	planner->reach *= share;
	return planner->cache->options.bmi2 && is_reached(planner) &&
	       ++planner->exits < TRACE_EXITS &&
	       (insn->class != INSN_INDIRECT_CALL || push_return(planner, insn)) &&
	       follow(operation, target);
}

/* Returns whether a trace goes on past a branch. */
static bool pass_hot(struct planner *planner, struct operation *operation)
{
	const struct insn *insn = &operation->insn;
	switch (insn->class) {
	case INSN_CONDITIONAL:
		return pass_conditional(planner, operation);
	case INSN_JUMP:
		return worth_following(planner, insn) && follow(operation, insn->target);
	case INSN_CALL:
		return push_return(planner, insn) && follow(operation, insn->target);
	default:
		return pass_indirect(planner, operation);
	}
}

/* Returns whether a path that is not a trace goes on past a branch. */
static bool pass_cold(struct planner *planner, struct operation *operation)
{
	const struct insn *insn = &operation->insn;
	/* A jump to itself is unrolled, or each lap would pay for an entry. */
	if (insn->class == INSN_JUMP && insn->target == insn->address && !planner->plan->checked)
		return planner->plan->count < 4 && follow(operation, insn->target);
	/* A loop may be waiting for another thread to change what follows it. */
	if (planner->plan->checked && insn->target <= insn->address)
		return false;
	/* What has a fragment already is not translated twice. */
	return insn->class == INSN_CONDITIONAL && ++planner->exits < COLD_EXITS &&
	       !cache_has(planner->cache, insn_end(insn), false);
}

/* Shortens the path as far as any client asks. */
static void apply_limits(struct plan *plan, const struct cache *cache)
{
	clients_each(i, client, cache->clients, limit_path) {
		size_t count = plan->count ? client->limit_path(cache, plan) : 0;
		assert(count <= plan->count);
		if (count == plan->count)
			continue;
		plan->count = plan->path.size = plan->path.segment_count = 0;
		while (plan->count < count)
			append(plan, &plan->operations[plan->count]);
	}
	if (plan->count)
		plan->operations[plan->count - 1].followed = false;
}

/* Returns whether a path in changing code goes on past an instruction that may use the stack. It
 * goes past a store only if a test on entry can tell that the store misses the path. */
static bool pass_stack_use(struct planner *planner, const struct operation *operation)
{
	bool stores = operation->info.stores_near_rsp;
	planner->rsp_moved_far |= operation->info.moves_rsp_far;
	if (stores && (planner->rsp_moved_far || !planner->area.plain ||
		       planner->cache->program.code_on_stack))
		return false;
	planner->plan->trusts_stack |= stores;
	return true;
}

/* The fragment's prologue tests what these instructions are about to do. A thread may also sleep in
 * a system call while the code around it changes. */
static bool starts_path(const struct operation *operation)
{
	return operation->insn.class == INSN_SYSCALL || operation->info.care == CARE_SETS_FLAGS ||
	       operation->info.care == CARE_SETS_KEY_RIGHTS;
}

/* Near a restartable sequence that may be unknown, a path ends at each store, and is not shared. So
 * the first thread that stores a descriptor in its rseq_cs asks for the stub straight away. */
static bool may_start_section(struct planner *planner, const struct operation *operation)
{
	address_t page = align_down(operation->insn.address, PAGE_BYTES);
	if (planner->plan->kind == PLAN_TRACE)
		return false;
	if (page != planner->searched_page) {
		planner->plan->near_rseq |=
			program_code_may_have_rseq(&planner->cache->program, &planner->area, page);
		planner->searched_page = page;
	}
	const struct insn_info *info = &operation->info;
	return planner->plan->near_rseq && (info->opcode == 0x89 || info->opcode == 0xc7) &&
	       info->modrm_at && operation->code[info->modrm_at] >> 6 != 3;
}

static bool pass(struct planner *planner, struct operation *operation)
{
	if (operation->info.ends_path || operation->insn.class == INSN_SYSCALL)
		return false;
	if (operation->insn.class == INSN_PLAIN)
		return pass_stack_use(planner, operation);
	return planner->plan->kind == PLAN_TRACE ? pass_hot(planner, operation)
						 : pass_cold(planner, operation);
}

bool plan_path(struct plan *plan, struct cache *cache, const struct branch_profile *profile,
	       address_t pc, enum plan_kind kind)
{
	struct planner planner = {.plan = plan, .cache = cache, .profile = profile, .reach = 1};
	size_t limit = kind == PLAN_TRACE ? PLAN_MAX_OPERATIONS : COLD_OPERATIONS;
	if (!plan->decoded)
		plan->decoded = xcalloc(1, sizeof(*plan->decoded));
	plan->kind = kind;
	plan->count = 0;
	plan->trusts_stack = plan->near_rseq = false;
	plan->path = (struct path){.segments = plan->segments, .code = plan->code, .start = pc};
	program_code_begin(&cache->program);
	while (plan->count < limit) {
		struct operation *operation = &plan->operations[plan->count];
		if (!read_operation(&planner, pc, operation) ||
		    (plan->count && starts_path(operation)))
			break;
		if (kind != PLAN_TRACE)
			rseq_discover(cache, operation);
		bool guarded = cache->sections.count && rseq_guards(cache, operation);
		if (guarded && plan->count)
			break;
		plan->checked = planner.area.checked;
		plan->fixed = planner.area.fixed;
		plan->key = planner.area.key;
		append(plan, operation);
		if (may_start_section(&planner, operation) || guarded || !pass(&planner, operation))
			break;
		pc = operation->followed ? operation->next : insn_end(&operation->insn);
	}
	apply_limits(plan, cache);
	return plan->count;
}

/* Goes through the map or through the range, whichever is shorter. */
static bool range_has_key(struct range range, const struct map *addresses)
{
	if (addresses->capacity <= 4 * (range.end - range.begin)) {
		for (size_t i = 0; i < addresses->capacity; i++)
			if (addresses->slots[i].value &&
			    range_contains(range, addresses->slots[i].key))
				return true;
		return false;
	}
	for (address_t address = range.begin; address < range.end; address++)
		if (map_get(addresses, address))
			return true;
	return false;
}

bool path_covers_key(const struct path *path, const struct map *addresses)
{
	for (size_t i = 0; addresses->count && i < path->segment_count; i++)
		if (range_has_key(range_sized(path->segments[i].address, path->segments[i].size),
				  addresses))
			return true;
	return false;
}
