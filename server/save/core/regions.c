#include "server/save/core/regions.h"

#include <ctype.h>
#include <elf.h>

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
			details.written |= strtoull(strchr(line, ':') + 1, NULL, 10) != 0;
		} else if (starts_with(line, "VmFlags:")) {
			details.excluded = strstr(line, " dd") || strstr(line, " io");
			details.huge = strstr(line, " ht");
		}
	}
	return details;
}

static bool holds_elf_header(struct process *process, const struct mapping *mapping)
{
	char magic[SELFMAG];
	return mapping->inode && mapping->offset == 0 && mapping->readable &&
	       process_read(process, mapping->range.begin, magic, SELFMAG) == SELFMAG &&
	       !memcmp(magic, ELFMAG, SELFMAG);
}

/* Shared memory counts as anonymous if no name leads to it. */
static bool is_nameless(const struct mapping *mapping)
{
	return mapping->name[0] != '/' || strstr(mapping->name, " (deleted)");
}

static uint64_t dumped_size(struct process *process, const struct mapping *mapping,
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
	return filter & ELF_HEADERS && holds_elf_header(process, mapping) ? PAGE_BYTES : 0;
}

static unsigned read_filter(pid_t tid)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	error_free(proc_read(tid, "coredump_filter", &text));
	return text.size ? strtoul(buffer_text(&text), NULL, 16) : DEFAULT_FILTER;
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
	struct mapping mapping;
	for (char *line = buffer_text(&regions->text); proc_next_mapping(&line, &mapping);) {
		struct smaps_details details = read_details(&line);
		if (!owned_by_recorder(process, &mapping))
			vector_push(&regions->all,
				    (struct core_region){mapping, dumped_size(process, &mapping,
									      details, filter)});
	}
	return NULL;
}

void regions_deinit(struct core_regions *regions)
{
	vector_deinit(&regions->all);
	buffer_deinit(&regions->text);
}
