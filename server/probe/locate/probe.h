/* A probe as the user gave it: its parsed text, where it goes, and what it has matched so far. */
#pragma once

#include "server/probe/locate/where.h"

/* A probe belongs to no file. Each location that it matches gets a routine of its own. */
struct probe {
	char *label;  /* the option as it was typed */
	char *source; /* the probe's text in the probe language */
	struct probe_text text;
	struct where where;
	enum site_kind kind;
	unsigned flags;  /* a set of enum site_flag */
	bool automatic;  /* the values come from the function's type */
	bool everywhere; /* the probe comes from -a */
	bool optional;   /* the probe need not match anything */
	bool silent;     /* the probe makes no hits */
	bool of_heap;    /* the probe comes from --leaks malloc:free */
	bool watches_loader;
	bool is_trigger;   /* triggers.c acts on the probe, which has no `text` */
	const char *limit; /* the time of --slower-than as typed, or NULL */
	uint64_t limit_nanoseconds;

	bool matched;
	bool met_too_many; /* some values did not fit in a hit */
	bool met_merged; /* the probe is in code that the linker has made several functions share */
	bool met_stubs; /* the probe is on an indirect function, and could be placed only in PLTs */
	bool met_inlined; /* a return probe found an inlined copy, which has no return */
	uint64_t counted;
};

typedef VECTOR(struct probe *) probe_list;

void probe_list_deinit(probe_list *list);
/* Appends a probe that has only its label. The list owns its probes. */
struct probe *probe_list_append(probe_list *list, const char *option, const char *typed);
/* Parses `source`, which the probe takes over, and appends the probe even on failure. `typed` is
 * the option's value. */
struct error *probe_list_add(probe_list *list, enum site_kind kind, const char *option,
			     const char *typed, char *source) MUST_CHECK;
/* Takes over an error about the probe's WHERE, or NULL, and makes it quote the probe's text. */
struct error *probe_place_error(const struct probe *probe, struct error *error) MUST_CHECK;

static inline struct probe *probe_list_last(const probe_list *list)
{
	return list->items[list->count - 1];
}

/* Of `traceon` and `traceoff`, whichever is named first is taken to be the first to fire. Returns
 * `otherwise` if the list has neither. */
bool probe_list_starts_tracing(const probe_list *list, bool otherwise);
/* Prints how many hits each `count` has counted. */
void probe_list_report_counts(const probe_list *list);
/* Returns whether an action may still fire, and if so uses up one of its turns. */
bool probe_fires(struct probe *probe, enum action_kind kind);

/* Adds the fields that a probe's actions need to a routine, and notes there whether a hit must stop
 * the thread. */
void build_actions(struct routine *routine, struct probe *probe);
/* Returns whether a hit must stop the thread, as it must while an action other than `count` can
 * still fire. */
bool probe_needs_stub(const struct probe *probe);
