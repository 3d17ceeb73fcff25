#include "server/translate/spin_policy.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "server/process/proc.h"

#define LOOK_INTERVAL UINT64_C(500000)
/* A look costs as much as a miss, and a machine that has stayed crowded is likely to remain so. */
#define CROWDED_LOOK_INTERVAL (4 * LOOK_INTERVAL)
#define LONGEST_PENALTY (256 * LOOK_INTERVAL)
#define STAT_PROCESSOR 39
/* A short process that finds its code in the store makes fewer requests than this, far apart. It is
 * served best from its own core, with no spinning. */
#define FEW_REQUESTS 100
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
	*policy = (struct spin_policy){.load_fd = -1, .penalty = LOOK_INTERVAL};
}

static void count_cores(struct spin_policy *policy)
{
	cpu_set_t allowed;
	if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0 && CPU_COUNT(&allowed) == 1)
		return;
	policy->cores = (unsigned)sysconf(_SC_NPROCESSORS_ONLN);
	policy->load_fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
	policy->crowding = 1;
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
	if (policy->spinning && !policy->lateness)
		policy->penalty = MAX(policy->penalty / 2, LOOK_INTERVAL);
	bool crowded = running_tasks(policy) + late > policy->cores;
	policy->crowding = crowded ? MIN(policy->crowding + 1, CROWDED)
				   : policy->crowding - !!policy->crowding;
	if (policy->crowding == 0 || policy->crowding == CROWDED)
		policy->spinning = !policy->crowding;
	policy->next_look =
		now + (policy->crowding == CROWDED ? CROWDED_LOOK_INTERVAL : LOOK_INTERVAL);
}

void spin_policy_note(struct spin_policy *policy, pid_t tid, bool late, uint64_t now)
{
	if (++policy->requests == FEW_REQUESTS)
		count_cores(policy);
	if (policy->spinning)
		note_lateness(policy, late, now);
	look_at_load(policy, late, now);
	if (policy->spinning && late)
		move_away_from(tid);
}
