#include "server/replay/rerun/mapping_names.h"

#include <inttypes.h>

#include "base/sorted.h"
#include "server/process/stand_in.h"
#include "server/replay/play/machine.h"

void mapping_names_deinit(mapping_names *names)
{
	vector_each(named, names)
		free(named->name);
	vector_deinit(names);
}

static void add(mapping_names *names, struct range range, uint64_t offset, const char *name)
{
	size_t place = COUNT_UP_TO(names, range.begin);
	struct named_range *before = place ? &names->items[place - 1] : NULL;
	if (range.begin >= range.end)
		return;
	if (before && before->range.end == range.begin && *name == '[' &&
	    !strcmp(before->name, name))
		before->range.end = range.end; /* The heap grows in pieces. */
	else
		vector_insert(names, place, (struct named_range){range, offset, xstrdup(name)});
}

static void forget(mapping_names *names, struct range range)
{
	for (size_t after; range.begin < range.end && (after = COUNT_UP_TO(names, range.end - 1)) &&
			   range_overlaps(names->items[after - 1].range, range);) {
		struct named_range old = names->items[after - 1];
		vector_remove(names, after - 1);
		add(names, (struct range){old.range.begin, range.begin}, old.offset, old.name);
		add(names, (struct range){range.end, old.range.end},
		    old.offset + range.end - old.range.begin, old.name);
		free(old.name);
	}
}

void mapping_names_take(mapping_names *names, const struct value_record *record)
{
	const struct value_pages *pages = (const void *)(record + 1);
	const struct value_name *name = (const void *)(record + 1);
	if (record->kind == VALUE_MAP || record->kind == VALUE_UNMAP)
		forget(names, range_sized(record->address, pages->bytes));
	if (record->kind != VALUE_NAME)
		return;
	forget(names, range_sized(record->address, name->bytes));
	add(names, range_sized(record->address, name->bytes), name->offset, name->text);
}

static void append_line(struct buffer *text, const struct mapping *mapping, struct range range,
			uint64_t offset, const char *name)
{
	if (range.begin < range.end)
		buffer_printf(text,
			      "%" PRIx64 "-%" PRIx64 " %c%c%cp %" PRIx64 " 00:%02d %" PRIu64
			      " %s\n",
			      range.begin, range.end, mapping->readable ? 'r' : '-',
			      mapping->writable ? 'w' : '-', mapping->executable ? 'x' : '-',
			      offset, *name == '/', stand_in_inode(name), name);
}

void mapping_names_apply(const mapping_names *names, struct buffer *text)
{
	CLEANUP(buffer_deinit) struct buffer own = *text;
	*text = (struct buffer){0};
	struct mapping mapping;
	for (char *line = buffer_text(&own); proc_next_mapping(&line, &mapping);) {
		address_t at = mapping.range.begin;
		if (at == MACHINE_OWN_PAGE)
			continue;
		for (size_t i = MAX(COUNT_UP_TO(names, at), 1) - 1;
		     i < names->count && names->items[i].range.begin < mapping.range.end; i++) {
			const struct named_range *named = &names->items[i];
			if (!range_overlaps(named->range, mapping.range))
				continue;
			struct range part = range_intersection(named->range, mapping.range);
			append_line(text, &mapping, (struct range){at, part.begin}, 0, "");
			append_line(text, &mapping, part,
				    *named->name == '/'
					    ? named->offset + part.begin - named->range.begin
					    : 0,
				    named->name);
			at = part.end;
		}
		append_line(text, &mapping, (struct range){at, mapping.range.end}, 0, mapping.name);
	}
}
