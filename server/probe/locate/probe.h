/* A probe as the user gave it: its parsed text, its target, and how it has fared so far. */
#pragma once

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
	bool is_trigger;   /* triggers.c acts on it, and it has no `text` */
	const char *limit; /* the time of --slower-than as typed, or NULL */
	uint64_t limit_nanoseconds;

	bool matched;
	bool met_inlined; /* a return probe found a copy that has no return */
	uint64_t counted;
};

typedef VECTOR(struct probe *) probe_list;

void probe_list_deinit(probe_list *list);
/* Appends a probe that has only its label. */
struct probe *probe_list_append(probe_list *list, const char *option, const char *typed);
/* Takes `source`. `typed` is the option's value. */
struct error *probe_list_add(probe_list *list, enum site_kind kind, const char *option,
			     const char *typed, char *source) MUST_CHECK;

static inline struct probe *probe_list_last(const probe_list *list)
{
	return list->items[list->count - 1];
}

/* Adds the fields that a probe's actions need, and says whether they need the stub. */
void build_actions(struct routine *routine, struct probe *probe);
bool probe_needs_stub(const struct probe *probe);
