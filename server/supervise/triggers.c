#include "server/supervise/triggers.h"

#include "base/clock.h"
#include "base/command.h"
#include "base/map.h"
#include "base/units.h"
#include "server/supervise/sites.h"

struct trigger {
	const char *text;  /* as typed */
	const char *limit; /* the time as typed; NULL for --snapshot-on */
	uint64_t nanoseconds;
	bool matched;
	bool only_inlined; /* it matched nothing but inlined copies, which cannot be timed */
};

struct armed_site {
	address_t address;
	const struct site *site;
};

struct armed_process {
	pid_t pid;
	VECTOR(struct armed_site) entries;
	struct map breakpoints; /* those, and the places that timed calls return to */
};

/* A call that --slower-than watches. */
struct open_call {
	pid_t pid;
	pid_t tid;
	address_t sp; /* where its return address is */
	address_t return_address;
	uint64_t deadline;
	const struct site *site;
};

struct triggers {
	VECTOR(struct trigger) all; /* in the order of the finder's patterns */
	struct site_finder finder;
	VECTOR(struct armed_process *) processes;
	VECTOR(struct open_call) calls;
	bool disarmed;
};

static struct error *add_trigger(struct triggers *triggers, struct trigger trigger,
				 const char *name)
{
	if (!*name)
		return usage_error("'%s' names no function", trigger.text);
	vector_push(&triggers->all, trigger);
	vector_push(&triggers->finder.patterns, (pattern_list){0});
	return pattern_list_add(&triggers->finder.patterns.items[triggers->all.count - 1], name);
}

static struct error *add_timed(struct triggers *triggers, const char *text)
{
	const char *equals = strrchr(text, '='); /* the name may be operator= */
	if (!equals)
		return usage_error("--slower-than takes a function and a time, as in parse=50ms");
	struct trigger trigger = {text, equals + 1};
	struct error *error = units_parse_time(trigger.limit, &trigger.nanoseconds);
	if (error) {
		error->number = ERROR_USAGE;
		return error_wrap(error, "--slower-than");
	}
	AUTO_FREE char *name = xasprintf("%.*s", (int)(equals - text), text);
	return add_trigger(triggers, trigger, name);
}

struct error *triggers_create(const word_list *snapshot_on, const word_list *slower_than,
			      struct triggers **result)
{
	struct triggers *triggers = *result = xcalloc(1, sizeof(*triggers));
	vector_each(text, snapshot_on)
		TRY(add_trigger(triggers, (struct trigger){*text}, *text));
	vector_each(text, slower_than)
		TRY(add_timed(triggers, *text));
	return NULL;
}

void triggers_forget(struct triggers *triggers, pid_t pid, pid_t tid)
{
	for (size_t i = triggers->calls.count; i-- > 0;)
		if (triggers->calls.items[i].pid == pid &&
		    (!tid || triggers->calls.items[i].tid == tid))
			vector_remove(&triggers->calls, i);
	for (size_t i = triggers->processes.count; !tid && i-- > 0;) {
		struct armed_process *armed = triggers->processes.items[i];
		if (armed->pid != pid)
			continue;
		vector_deinit(&armed->entries);
		map_deinit(&armed->breakpoints);
		free(armed);
		vector_remove(&triggers->processes, i);
	}
}

void triggers_destroy(struct triggers *triggers)
{
	if (!triggers)
		return;
	while (triggers->processes.count)
		triggers_forget(triggers, triggers->processes.items[0]->pid, 0);
	vector_deinit(&triggers->processes);
	vector_deinit(&triggers->calls);
	vector_deinit(&triggers->all);
	site_finder_deinit(&triggers->finder);
	free(triggers);
}

static struct armed_process *find_armed(const struct triggers *triggers, pid_t pid)
{
	vector_each(armed, &triggers->processes)
		if ((*armed)->pid == pid)
			return *armed;
	return NULL;
}

static bool insert(struct armed_process *armed, struct process *process, address_t address)
{
	if (map_get(&armed->breakpoints, address))
		return true;
	if (error_report(process_insert_breakpoint(process, OWNER_TRIGGERS, BREAKPOINT_SOFTWARE,
						   address, 1)))
		return false;
	map_put(&armed->breakpoints, address, 1);
	return true;
}

static bool is_in_code(const code_maps *code, address_t address)
{
	vector_each(map, code)
		if (range_contains(map->range, address))
			return true;
	return false;
}

static void remove_unloaded(struct armed_process *armed, struct process *process,
			    const code_maps *code)
{
	CLEANUP(map_deinit) struct map before = map_copy(&armed->breakpoints);
	for (const struct map_slot *slot = before.slots; slot < before.slots + before.capacity;
	     slot++) {
		if (!slot->value || is_in_code(code, slot->key))
			continue;
		error_free(process_remove_breakpoint(process, OWNER_TRIGGERS, BREAKPOINT_SOFTWARE,
						     slot->key, 1));
		map_remove(&armed->breakpoints, slot->key);
	}
}

static bool is_usable(struct triggers *triggers, const struct site *site)
{
	if (site->pattern == SITE_LOADER)
		return true;
	struct trigger *trigger = &triggers->all.items[site->pattern];
	bool usable = !site->inlined || !trigger->limit;
	trigger->matched |= usable;
	trigger->only_inlined = !trigger->matched;
	return usable;
}

void triggers_arm(struct triggers *triggers, struct process *process)
{
	if (triggers->disarmed)
		return;
	struct armed_process *armed = find_armed(triggers, process_pid(process));
	if (!armed) {
		armed = xcalloc(1, sizeof(*armed));
		armed->pid = process_pid(process);
		vector_push(&triggers->processes, armed);
	}
	CLEANUP(code_maps_deinit) code_maps code = {0};
	code_maps_read(&code, process, ALL_ADDRESSES, true);
	remove_unloaded(armed, process, &code);
	armed->entries.count = 0;
	vector_each(map, &code) {
		if (!code_map_is_file(map))
			continue;
		const struct file_sites *file =
			site_finder_read(&triggers->finder, process_live_tid(process), map);
		vector_each(site, &file->sites) {
			address_t address = map->range.begin + (site->offset - map->offset);
			if (range_contains(map->range, address) && is_usable(triggers, site) &&
			    insert(armed, process, address))
				vector_push(&armed->entries, (struct armed_site){address, site});
		}
	}
}

void triggers_disarm(struct triggers *triggers, struct tracer *tracer)
{
	triggers->disarmed = true;
	triggers->calls.count = 0;
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));)
		process_clear_breakpoints(process, OWNER_TRIGGERS);
}

/* Those that have returned, and those that a longjmp or an exception has left. */
static void close_calls_below(struct triggers *triggers, pid_t tid, address_t sp)
{
	for (size_t i = triggers->calls.count; i-- > 0;)
		if (triggers->calls.items[i].tid == tid && triggers->calls.items[i].sp < sp)
			vector_remove(&triggers->calls, i);
}

static bool keeps_return_address(const struct open_call *call, struct process *process)
{
	address_t found;
	return process_read(process, call->sp, &found, sizeof(found)) == sizeof(found) &&
	       found == call->return_address;
}

/* A recursive call cannot be slower than the one around it, so only the outermost is timed. */
static void open_call(struct triggers *triggers, struct armed_process *armed, struct thread *thread,
		      const struct site *site)
{
	struct process *process = thread_process(thread);
	uint64_t now = clock_nanoseconds();
	uint64_t limit = triggers->all.items[site->pattern].nanoseconds;
	struct open_call call = {armed->pid, thread_tid(thread), thread_registers(thread)->rsp,
				 .deadline = now + MIN(limit, UINT64_MAX - now), .site = site};
	for (size_t i = triggers->calls.count; i-- > 0;) {
		const struct open_call *outer = &triggers->calls.items[i];
		if (outer->tid != call.tid || outer->site != site)
			continue;
		if (outer->sp > call.sp && keeps_return_address(outer, process))
			return;
		vector_remove(&triggers->calls, i);
	}
	if (process_read(process, call.sp, &call.return_address, sizeof(address_t)) ==
		    sizeof(address_t) &&
	    insert(armed, process, call.return_address))
		vector_push(&triggers->calls, call);
}

bool triggers_hit(struct triggers *triggers, struct thread *thread, struct firing *firing)
{
	struct process *process = thread_process(thread);
	const struct user_regs_struct *registers = thread_registers(thread);
	if (triggers->disarmed)
		return false;
	/* A forked child has its parent's breakpoints, and is first heard of here. */
	if (!find_armed(triggers, process_pid(process)))
		triggers_arm(triggers, process);
	struct armed_process *armed = find_armed(triggers, process_pid(process));
	map_put(&armed->breakpoints, registers->rip, 1);
	close_calls_below(triggers, thread_tid(thread), registers->rsp);
	bool libraries_changed = false;
	*firing = (struct firing){thread};
	vector_each(entry, &armed->entries) {
		if (entry->address != registers->rip)
			continue;
		if (entry->site->pattern == SITE_LOADER)
			libraries_changed = true;
		else if (triggers->all.items[entry->site->pattern].limit)
			open_call(triggers, armed, thread, entry->site);
		else if (!firing->reason)
			firing->reason = xasprintf("snapshot at a call to %s", entry->site->name);
	}
	if (libraries_changed)
		triggers_arm(triggers, process);
	return firing->reason;
}

uint64_t triggers_next_deadline(const struct triggers *triggers)
{
	uint64_t deadline = UINT64_MAX;
	vector_each(call, &triggers->calls)
		deadline = MIN(deadline, call->deadline);
	return deadline;
}

bool triggers_find_overdue(struct triggers *triggers, struct tracer *tracer, struct firing *firing)
{
	vector_each(call, &triggers->calls) {
		if (call->deadline > clock_nanoseconds())
			continue;
		call->deadline = UINT64_MAX;
		struct thread *thread = tracer_find_thread(tracer, call->tid);
		if (thread)
			process_pause(thread_process(thread));
		if (!tracer_find_thread(tracer, call->tid) ||
		    thread_registers(thread)->rsp > call->sp ||
		    !keeps_return_address(call, thread_process(thread)))
			continue;
		*firing = (struct firing){
			thread, xasprintf("snapshot of a call to %s that has taken over %s",
					  call->site->name,
					  triggers->all.items[call->site->pattern].limit)};
		return true;
	}
	return false;
}

void triggers_report_unmatched(const struct triggers *triggers)
{
	vector_each(trigger, &triggers->all) {
		const char *option = trigger->limit ? "--slower-than" : "--snapshot-on";
		if (trigger->only_inlined)
			notice("%s %s: the function is inlined everywhere, and so has no calls to "
			       "time; name its caller",
			       option, trigger->text);
		else if (!trigger->matched && !triggers->disarmed)
			notice("%s %s: no program or library had such a function; check the name "
			       "with nm -C",
			       option, trigger->text);
	}
}
