/* Whether the translator and the threads that wait for it should spin.
 *
 * With a core to spare, spinning answers a request in well under a microsecond, and sleeping takes
 * tens. Without one, whoever spins keeps the other from running, and a program can take twenty
 * times as long. Two signs tell the cases apart: how many tasks the machine has running, and
 * whether a thread gives up spinning before the translator has even seen its request. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

struct spin_policy {
	uint64_t requests;
	bool spinning;
	unsigned cores; /* 0 if we may use only one */
	int load_fd;
	unsigned crowding; /* rises with each bad sign, and falls with each good one */
	unsigned lateness;
	uint64_t next_look; /* times are CLOCK_MONOTONIC ns */
	uint64_t penalty; /* how long to go without spinning after the next run of late requests */
};

void spin_policy_init(struct spin_policy *policy);
void spin_policy_deinit(struct spin_policy *policy);
/* Takes note of a request. It is `late` if its thread had gone to sleep. */
void spin_policy_note(struct spin_policy *policy, pid_t tid, bool late, uint64_t now);
