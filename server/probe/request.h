/* What the user has asked to be probed, whichever option said it. */
#pragma once

#include "base/options.h"
#include "server/probe/locate/probe.h"

struct probe_options {
	word_list probes;
	word_list arguments;
	word_list results;
	word_list leaks;
	word_list events;
	word_list snapshot_on; /* FUNC */
	word_list slower_than; /* FUNC=T */
	bool automatic;
	bool events_only;
};

/* Tables over a struct probe_options: for `run` and `record`, and for `record` alone. */
extern const struct option_spec probe_option_specs[];
extern const struct option_spec probe_record_option_specs[];

/* Makes the probes in the program that the options ask for. Kernel events are not among them. */
struct error *probe_list_read(probe_list *list, const struct probe_options *options) MUST_CHECK;
/* Makes the probes for --snapshot-on and --slower-than. */
struct error *probe_list_read_triggers(probe_list *list, const struct probe_options *options)
	MUST_CHECK;

/* In arguments.c: -A and -R, as uftrace has them. */
struct error *arguments_add(probe_list *list, char letter, const char *typed) MUST_CHECK;

/* In allocators.c: --leaks. */
struct error *allocators_add(probe_list *list, const char *typed) MUST_CHECK;
/* The text of the probe for the user's own ALLOC or FREE, given its debug information. The caller
 * frees it. */
char *allocators_describe(enum site_kind kind, const struct scope *scope);
