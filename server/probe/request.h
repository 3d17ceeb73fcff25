/* What the user has asked to be probed, whichever option said it. */
#pragma once

#include "base/options.h"
#include "server/probe/locate/where.h"

/* A probe, before it has met any file. */
struct probe {
	char *label;  /* the option as it was typed */
	char *source; /* its text in the probe language */
	struct probe_text text;
	struct where where;
	enum site_kind kind;
	unsigned flags;  /* enum site_flag */
	bool automatic;  /* its values come from the function's type */
	bool everywhere; /* from -a */
	bool optional;   /* it need not match anything */
	bool silent;     /* it makes no hits */
	bool watches_loader;

	bool matched;
	bool met_inlined; /* a return probe found a copy that has no return */
	uint64_t counted;
};

typedef VECTOR(struct probe *) probe_list;

struct probe_options {
	word_list probes;
	word_list arguments;
	word_list results;
	word_list leaks;
	word_list events;
	bool automatic;
	bool events_only;
};

/* Tables over a struct probe_options: for `run` and `record`, and for `record` alone. */
extern const struct option_spec probe_option_specs[];
extern const struct option_spec probe_record_option_specs[];

/* Makes the probes in the program that the options ask for. Kernel events are not among them. */
struct error *probe_list_read(probe_list *list, const struct probe_options *options) MUST_CHECK;
void probe_list_deinit(probe_list *list);
/* Takes `source`. `typed` is the option's value. */
struct error *probe_list_add(probe_list *list, enum site_kind kind, const char *option,
			     const char *typed, char *source) MUST_CHECK;

static inline struct probe *probe_list_last(const probe_list *list)
{
	return list->items[list->count - 1];
}

/* In arguments.c: -A and -R, as uftrace has them. */
struct error *arguments_add(probe_list *list, char letter, const char *typed) MUST_CHECK;

/* In allocators.c: --leaks. */
struct error *allocators_add(probe_list *list, const char *typed) MUST_CHECK;
/* The text of the probe for the user's own ALLOC or FREE, given its debug information. The caller
 * frees it. */
char *allocators_describe(enum site_kind kind, const struct scope *scope);
