/* The events that a crashed kernel knew, from its own lists of them, and the hits that their
 * records make. */
#pragma once

#include "decoder/import/kernel_dump.h"
#include "decoder/kernel/ring_log.h"

struct dump_field {
	char *name;
	struct ring_field place;
	enum field_format format;
	bool is_dynamic;
	struct ring_field witness; /* as in kprobe_names.h; its offset is 0 if there is none */
};

struct dump_event {
	char *name; /* GROUP:NAME */
	uint16_t id;
	address_t call; /* its struct trace_event_call */
	bool has_fields;
	VECTOR(struct dump_field) fields; /* in the order of the record */
	const struct hit_site *site;      /* the user's; NULL until it is needed */
};

/* This is a map from an event's id to its struct dump_event. */
struct map dump_events_read(struct kernel_dump *dump);
void dump_events_deinit(struct map *events);
/* Finds how the kernel writes the events that a ring log knows. */
void dump_events_lay_out(struct kernel_dump *dump, const struct map *events,
			 struct ring_layout layouts[RING_EVENTS]);
/* Describes the hits of an event. Returns false if it is to make none. The caller frees the site's
 * name and its vector of fields. */
bool dump_event_site(struct kernel_dump *dump, struct dump_event *event, struct hit_site *site);
/* Fills in the values of a hit, which has room for HIT_MAX_WORDS. */
void dump_event_values(const struct dump_event *event, const struct ring_record *record,
		       struct raw_hit *hit);
