/* Turns the options that ask for probes into a list of probes. */
#pragma once

#include "base/options.h"
#include "server/probe/kernel/kernel.h"

struct probe_options {
	word_list probes;
	word_list arguments;
	word_list results;
	word_list leaks;
	word_list events;
	word_list snapshot_on; /* FUNC */
	word_list slower_than; /* FUNC=T */
	struct kernel_options kernel;
	bool automatic;
	bool events_only;
};

static inline bool probe_options_ask(const struct probe_options *options)
{
	return options->probes.count || options->arguments.count || options->results.count ||
	       options->leaks.count || options->events.count || options->automatic;
}

/* Both option tables fill a struct probe_options. The first is for every command that has probes,
 * and the second only for those that record a whole run. */
extern const struct option_spec probe_option_specs[];
extern const struct option_spec probe_record_option_specs[];
/* This table has -E, -K, --system and the like. It fills a struct probe_options too. */
extern const struct option_spec probe_kernel_option_specs[];

/* Returns whether the options ask anything of the kernel. */
bool probe_options_need_kernel(const struct probe_options *options);

/* Makes the probes in the program that the options ask for. Those in the kernel and triggers are
 * not among them. */
struct error *probe_list_read(probe_list *list, const struct probe_options *options) MUST_CHECK;
/* Makes the probes for --snapshot-on and --slower-than. */
struct error *probe_list_read_triggers(probe_list *list, const struct probe_options *options)
	MUST_CHECK;

/* Adds the probes for a value of -A or -R, which are written as in uftrace. See arguments.c. */
struct error *arguments_add(probe_list *list, char letter, const char *typed) MUST_CHECK;

/* Adds the probes for a value of --leaks. See allocators.c. */
struct error *allocators_add(probe_list *list, const char *typed) MUST_CHECK;
/* Returns the text of the probe for the user's own ALLOC or FREE function, chosen by its debug
 * information or else by its signature, which may be NULL. The caller frees the text. */
char *allocators_describe(enum site_kind kind, const struct scope *scope, const char *signature);
/* Returns the text of a probe that adds the field `own` to the hits of a function of the malloc
 * family, if its allocator may call it. The caller frees the text. */
char *allocators_describe_own_calls(const struct binary *binary, const struct probe *probe,
				    uint64_t function);
