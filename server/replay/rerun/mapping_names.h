/* The names that a replayed program's mappings had, as its log gives them. */
#pragma once

#include "server/replay/value_log.h"

struct named_range {
	struct range range;
	uint64_t offset; /* in the file */
	char *name;
};

/* The ranges are in order of address. A zeroed list is empty. */
typedef VECTOR(struct named_range) mapping_names;

void mapping_names_deinit(mapping_names *names);
/* Takes note of the log's next record, whatever its kind. */
void mapping_names_take(mapping_names *names, const struct value_record *record);
/* Puts the names into the text of the replay process's maps file. */
void mapping_names_apply(const mapping_names *names, struct buffer *text);
