#include "server/save/core/regions.h"

#include <ctype.h>
#include <elf.h>
#include <fcntl.h>

/* These are the bits of /proc/PID/coredump_filter. */
enum {
	ANONYMOUS_PRIVATE = 1 << 0,
	ANONYMOUS_SHARED = 1 << 1,
	FILE_PRIVATE = 1 << 2,
	FILE_SHARED = 1 << 3,
	ELF_HEADERS = 1 << 4,
	HUGE_PRIVATE = 1 << 5,
	HUGE_SHARED = 1 << 6,
	DEFAULT_FILTER = ANONYMOUS_PRIVATE | ANONYMOUS_SHARED | ELF_HEADERS | HUGE_PRIVATE,
};

/* The details are what /proc/PID/smaps says of a mapping beyond its line in maps. */
struct smaps_details {
	bool written; /* the mapping has pages of its own */
	bool excluded;
	bool huge;
	bool swapped;
	bool intercepts_faults;
};

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* The lines about a mapping start with a capital, and the next mapping with a digit or a to f. */
static struct smaps_details read_details(char **cursor)
{
	struct smaps_details details = {0};
	for (char *line, *end; isupper((unsigned char)**cursor) && (end = strchr(*cursor, '\n'));) {
		line = *cursor;
		*end = '\0';
		*cursor = end + 1;
		if (starts_with(line, "Anonymous:") || starts_with(line, "Swap:")) {
			bool any = strtoull(strchr(line, ':') + 1, NULL, 10) != 0;
			details.written |= any;
			details.swapped |= any && starts_with(line, "Swap:");
		} else if (starts_with(line, "VmFlags:")) {
			details.excluded = strstr(line, " dd") || strstr(line, " io");
			details.huge = strstr(line, " ht");
			details.intercepts_faults = strstr(line, " um") || strstr(line, " ui");
		}
	}
	return details;
}

static bool holds_elf_header(struct backings *backings, const struct mapping *mapping)
{
	char magic[SELFMAG];
	return mapping->inode && mapping->offset == 0 && mapping->readable &&
	       !(backings->serves_files &&
		 backing_of(backings, mapping, false) == BACKING_SERVED) &&
	       process_read(backings->process, mapping->range.begin, magic, SELFMAG) == SELFMAG &&
	       !memcmp(magic, ELFMAG, SELFMAG);
}

/* Shared memory counts as anonymous if no name leads to it. */
static bool is_nameless(const struct mapping *mapping)
{
	return mapping->name[0] != '/' || strstr(mapping->name, " (deleted)");
}

static uint64_t dumped_size(struct backings *backings, const struct mapping *mapping,
			    struct smaps_details details, unsigned filter)
{
	uint64_t whole = mapping->range.end - mapping->range.begin;
	if (!strcmp(mapping->name, "[vdso]"))
		return whole;
	if (details.excluded)
		return 0;
	if (details.huge)
		return filter & (mapping->shared ? HUGE_SHARED : HUGE_PRIVATE) ? whole : 0;
	if (mapping->shared)
		return filter & (is_nameless(mapping) ? ANONYMOUS_SHARED : FILE_SHARED) ? whole : 0;
	if ((details.written && filter & ANONYMOUS_PRIVATE) ||
	    (mapping->inode && filter & FILE_PRIVATE))
		return whole;
	return filter & ELF_HEADERS && holds_elf_header(backings, mapping) ? PAGE_BYTES : 0;
}

static unsigned read_filter(pid_t tid)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	error_free(proc_read(tid, "coredump_filter", &text));
	return text.size ? strtoul(buffer_text(&text), NULL, 16) : DEFAULT_FILTER;
}

/* Adds a region for each of the `parts` of a mapping. The rest is not in the core at all, so a
 * debugger says that it cannot be read, and does not show zeros. */
static void add_parts(struct core_regions *regions, struct core_region whole,
		      const range_set *parts)
{
	regions->left_out += whole.dumped;
	vector_each(range, parts) {
		struct core_region part = {whole.mapping, range->end - range->begin, BACKING_DISK,
					   .intercepts_faults = whole.intercepts_faults};
		part.mapping.range = *range;
		part.mapping.offset += range->begin - whole.mapping.range.begin;
		regions->left_out -= part.dumped;
		vector_push(&regions->all, part);
	}
}

static void add_mapping(struct core_regions *regions, struct backings *backings,
			const struct mapping *mapping, struct smaps_details details,
			unsigned filter)
{
	struct core_region region = {*mapping, dumped_size(backings, mapping, details, filter),
				     BACKING_DISK, .intercepts_faults = details.intercepts_faults};
	/* A lone page is an ELF header that has been read already. */
	if (region.dumped == mapping->range.end - mapping->range.begin)
		region.backing = backing_of(backings, mapping, details.huge);
	if (region.backing != BACKING_RESIDENT && region.backing != BACKING_SERVED) {
		vector_push(&regions->all, region);
		return;
	}
	AUTO_CLOSE int pagemap =
		proc_open(process_live_tid(backings->process), "pagemap", O_RDONLY);
	AUTO_VECTOR range_set mapped = {0};
	pagemap_find_mapped(pagemap, mapping->range, &mapped);
	bool all_mapped =
		mapped.count == 1 && mapped.items[0].end - mapped.items[0].begin == region.dumped;
	/* mincore sees neither pages in swap, nor huge pages that only others have mapped. */
	if (!all_mapped && region.backing == BACKING_RESIDENT && !details.swapped &&
	    !details.huge &&
	    backing_find_resident(backings->process, mapping->range, &region.resident)) {
		vector_push(&regions->all, region);
		return;
	}
	vector_deinit(&region.resident);
	add_parts(regions, region, &mapped);
}

struct error *regions_read(struct core_regions *regions, struct process *process,
			   bool without_memory)
{
	*regions = (struct core_regions){0};
	pid_t tid = process_live_tid(process);
	unsigned filter = read_filter(tid);
	struct error *denied = without_memory ? NULL : proc_read(tid, "smaps", &regions->text);
	if (denied)
		notice("%s; saving process %d without its memory", denied->message,
		       process_pid(process));
	error_free(denied);
	if (without_memory || denied) {
		filter &= ELF_HEADERS;
		TRY(process_read_maps(process, &regions->text));
	}
	CLEANUP(backings_deinit) struct backings backings;
	backings_init(&backings, process);
	struct mapping mapping;
	for (char *line = buffer_text(&regions->text); proc_next_mapping(&line, &mapping);) {
		struct smaps_details details = read_details(&line);
		if (!owned_by_recorder(process, &mapping))
			add_mapping(regions, &backings, &mapping, details, filter);
	}
	return NULL;
}

void regions_deinit(struct core_regions *regions)
{
	vector_each(region, &regions->all)
		vector_deinit(&region->resident);
	vector_deinit(&regions->all);
	buffer_deinit(&regions->text);
}
