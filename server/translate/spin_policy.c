#include "server/translate/spin_policy.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "server/process/proc.h"

#define LOOK_INTERVAL UINT64_C(500000)
#define LONGEST_PENALTY (256 * LOOK_INTERVAL)
#define STAT_PROCESSOR 39
#define CROWDED 3
#define LATE_WEIGHT 8
#define TOO_LATE (4 * LATE_WEIGHT)

/* The fourth field of /proc/loadavg is RUNNING/TOTAL. */
static unsigned running_tasks(const struct spin_policy *policy)
{
	char text[128] = {0};
	if (pread(policy->load_fd, text, sizeof(text) - 1, 0) <= 0)
		return 0;
	char *slash = strchr(text, '/');
	const char *field = slash ? memrchr(text, ' ', slash - text) : NULL;
	return field ? (unsigned)strtoul(field, NULL, 10) : 0;
}

void spin_policy_init(struct spin_policy *policy)
{
	cpu_set_t allowed;
	bool alone =
		sched_getaffinity(0, sizeof(allowed), &allowed) == 0 && CPU_COUNT(&allowed) == 1;
	*policy = (struct spin_policy){
		.cores = alone ? 0 : (unsigned)sysconf(_SC_NPROCESSORS_ONLN),
		.load_fd = alone ? -1 : open("/proc/loadavg", O_RDONLY | O_CLOEXEC),
		.penalty = LOOK_INTERVAL,
	};
	/* The caller is counted, and stands in for the program, which is stopped. */
	policy->spinning = running_tasks(policy) < policy->cores;
	policy->crowding = policy->spinning ? 0 : CROWDED - 1;
}

void spin_policy_deinit(struct spin_policy *policy)
{
	cleanup_close(&policy->load_fd);
}

/* The core that a thread last ran on, or -1. Its name, the second field, may hold anything. */
static int core_of(pid_t tid)
{
	CLEANUP(buffer_deinit) struct buffer stat = {0};
	error_free(proc_read(tid, "stat", &stat));
	const char *field = strrchr(buffer_text(&stat), ')');
	for (int number = 2; field && number < STAT_PROCESSOR; number++)
		field = strchr(field + 1, ' ');
	return field ? (int)strtol(field, NULL, 10) : -1;
}

/* The kernel keeps two threads that wake each other on one core, where neither can spin. This moves
 * the calling thread to another. */
static void move_away_from(pid_t tid)
{
	cpu_set_t allowed, others;
	int core = sched_getcpu();
	if (core != core_of(tid) || sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return;
	others = allowed;
	CPU_CLR(core, &others);
	sched_setaffinity(0, sizeof(others), &others);
	sched_setaffinity(0, sizeof(allowed), &allowed);
}

/* Stops spinning for a while if many requests were late. That catches a CPU quota or a set of
 * allowed cores, neither of which shows in the count of running tasks. */
static void note_lateness(struct spin_policy *policy, bool late, uint64_t now)
{
	policy->lateness =
		late ? policy->lateness + LATE_WEIGHT : policy->lateness - !!policy->lateness;
	if (policy->lateness < TOO_LATE)
		return;
	policy->spinning = false;
	policy->lateness = 0;
	policy->next_look = now + policy->penalty;
	policy->penalty = MIN(2 * policy->penalty, LONGEST_PENALTY);
}

static void look_at_load(struct spin_policy *policy, bool late, uint64_t now)
{
	if (!policy->cores || now < policy->next_look)
		return;
	policy->next_look = now + LOOK_INTERVAL;
	if (policy->spinning && !policy->lateness)
		policy->penalty = MAX(policy->penalty / 2, LOOK_INTERVAL);
	bool crowded = running_tasks(policy) + late > policy->cores;
	policy->crowding = crowded ? MIN(policy->crowding + 1, CROWDED)
				   : policy->crowding - !!policy->crowding;
	if (policy->crowding == 0 || policy->crowding == CROWDED)
		policy->spinning = !policy->crowding;
}

void spin_policy_note(struct spin_policy *policy, pid_t tid, bool late, uint64_t now)
{
	if (policy->spinning)
		note_lateness(policy, late, now);
	look_at_load(policy, late, now);
	if (policy->spinning && late)
		move_away_from(tid);
}
