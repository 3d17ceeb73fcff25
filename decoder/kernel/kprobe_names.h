/* The names that trstub gives to what it sets up in the kernel, by which a crash dump is read.
 *
 * The instance that has the rings and the group of the probes are both trstub_PID. A probe's event
 * is named by a letter for its kind, a number, an underscore and its function: p0_vfs_read. */
#pragma once

#define KPROBE_GROUP_PREFIX "trstub_"
/* The flight recorder also has an instance with this suffix, which keeps nothing. */
#define KPROBE_WATCH_SUFFIX "_watch"
/* A field with this suffix is a string whose size is 0 if the field before could not be read. */
#define KPROBE_WITNESS_SUFFIX "__read"

enum kprobe_letter {
	KPROBE_AT_PLACE = 'p',
	KPROBE_AT_RETURN = 'r',
	KPROBE_FOR_RETURN = 'e', /* fetches the parameters for a probe at the return */
};
