#include "server/translate/program_code.h"

#include <elf.h>

void source_init(struct source *source, int memory_fd, int maps_fd)
{
	*source = (struct source){.memory_fd = memory_fd, .maps_fd = maps_fd, .epoch = 1};
}

void source_deinit(struct source *source)
{
	for (size_t i = 0; i < SOURCE_PAGES; i++)
		free(source->pages[i].bytes);
	vector_deinit(&source->areas);
	vector_deinit(&source->unsettled);
	buffer_deinit(&source->maps);
}

void source_begin(struct source *source)
{
	source->epoch++;
}

typedef VECTOR(struct mapping) mapping_list;

static void read_mappings(struct source *source, mapping_list *mappings)
{
	error_free(proc_read_maps(source->maps_fd, &source->maps));
	struct mapping mapping;
	for (char *line = buffer_text(&source->maps); proc_next_mapping(&line, &mapping);)
		if (mapping.executable || mapping.shared || (mapping.inode && !mapping.offset))
			vector_push(mappings, mapping);
}

static bool starts_elf_file(const struct source *source, const struct mapping *mapping)
{
	char magic[SELFMAG];
	return !mapping->offset &&
	       pread(source->memory_fd, magic, SELFMAG, (off_t)mapping->range.begin) == SELFMAG &&
	       memcmp(magic, ELFMAG, SELFMAG) == 0;
}

/* A private mapping shows what is written to its file, until the page is copied. Programs and
 * libraries are taken to stay as they are, and any other file to be a JIT's. */
static bool file_may_be_written(const struct source *source, const mapping_list *mappings,
				const struct mapping *code)
{
	if (!code->inode)
		return false;
	if (strncmp(code->name, "/memfd:", strlen("/memfd:")) == 0)
		return true;
	bool elf = false;
	vector_each(other, mappings) {
		if (other->inode != code->inode)
			continue;
		if (other->shared && other->writable)
			return true;
		elf = elf || starts_elf_file(source, other);
	}
	return !elf;
}

static bool describe(const struct source *source, const mapping_list *mappings, address_t address,
		     struct area *area)
{
	vector_each(mapping, mappings) {
		if (!mapping->executable || !range_contains(mapping->range, address))
			continue;
		*area = (struct area){.range = mapping->range, .inode = mapping->inode};
		area->checked = mapping->writable || mapping->shared || source->all_changing ||
				file_may_be_written(source, mappings, mapping);
		area->fixed =
			!area->checked && (mapping->inode || strcmp(mapping->name, "[vdso]") == 0);
		return true;
	}
	return false;
}

void source_inherit(struct source *source, const struct source *parent,
		    void (*lost)(void *context, struct range range), void *context)
{
	mapping_list mappings = {0};
	read_mappings(source, &mappings);
	vector_append(&source->areas, parent->areas.items, parent->areas.count);
	vector_each(old, &parent->areas) {
		struct area now;
		if (!describe(source, &mappings, old->range.begin, &now) ||
		    now.range.end < old->range.end || now.inode != old->inode ||
		    now.checked != old->checked)
			lost(context, old->range);
	}
	vector_deinit(&mappings);
}

void source_unsettle(struct source *source, size_t slot, struct range range)
{
	while (source->unsettled.count <= slot)
		vector_push(&source->unsettled, (struct range){0});
	source->unsettled.items[slot] = range;
}

static void keep_to_settled(const struct source *source, address_t address, struct area *area)
{
	vector_each(range, &source->unsettled) {
		if (!range_overlaps(*range, area->range))
			continue;
		if (range->end <= address) {
			area->range.begin = range->end;
		} else if (range->begin > address) {
			area->range.end = range->begin;
		} else {
			area->range.begin = MAX(area->range.begin, range->begin);
			area->range.end = MIN(area->range.end, range->end);
			area->checked = true;
			area->fixed = false;
		}
	}
}

bool source_find(struct source *source, address_t address, bool discover, struct area *area)
{
	for (size_t i = 0; i < source->areas.count; i++) {
		size_t index = (source->last_area + i) % source->areas.count;
		if (range_contains(source->areas.items[index].range, address)) {
			source->last_area = index;
			*area = source->areas.items[index];
			return true;
		}
	}
	if (!discover)
		return false;
	mapping_list mappings = {0};
	read_mappings(source, &mappings);
	bool found = describe(source, &mappings, address, area);
	vector_deinit(&mappings);
	if (found) {
		keep_to_settled(source, address, area);
		/* The kernel merges neighbours, so the mapping may hold areas that we know. */
		source_drop_areas(source, area->range);
		vector_push(&source->areas, *area);
	}
	return found;
}

static const uint8_t *page_at(struct source *source, const struct area *area, address_t address)
{
	struct source_page *page = &source->pages[address / PAGE_BYTES % SOURCE_PAGES];
	if (page->address == address && page->epoch &&
	    (area->fixed || page->epoch == source->epoch))
		return page->bytes;
	if (!page->bytes)
		page->bytes = xmalloc(PAGE_BYTES);
	bool good = pread(source->memory_fd, page->bytes, PAGE_BYTES, (off_t)address) == PAGE_BYTES;
	page->address = address;
	page->epoch = good ? source->epoch : 0;
	return good ? page->bytes : NULL;
}

const uint8_t *source_fetch(struct source *source, const struct area *area, address_t address,
			    size_t *size)
{
	size_t offset = address % PAGE_BYTES;
	const uint8_t *page = page_at(source, area, address - offset);
	*size = page ? MIN(PAGE_BYTES - offset, INSN_MAX_BYTES) : 0;
	if (!page || *size == INSN_MAX_BYTES)
		return page ? page + offset : source->straddling;

	memcpy(source->straddling, page + offset, *size);
	page = address + *size < area->range.end ? page_at(source, area, address + *size) : NULL;
	if (page) {
		memcpy(source->straddling + *size, page, INSN_MAX_BYTES - *size);
		*size = INSN_MAX_BYTES;
	}
	return source->straddling;
}

bool source_overlaps(const struct source *source, struct range range)
{
	vector_each(area, &source->areas)
		if (range_overlaps(area->range, range))
			return true;
	return false;
}

void source_drop_bytes(struct source *source, struct range range)
{
	for (size_t i = 0; i < SOURCE_PAGES; i++)
		if (range_overlaps(range_sized(source->pages[i].address, PAGE_BYTES), range))
			source->pages[i].epoch = 0;
}

/* What is left of an area stays known, because translations of it remain. */
void source_drop_areas(struct source *source, struct range range)
{
	source_drop_bytes(source, range);
	for (size_t i = source->areas.count; i-- > 0;) {
		struct area below = source->areas.items[i], above = below;
		if (!range_overlaps(below.range, range))
			continue;
		vector_remove(&source->areas, i);
		below.range.end = range.begin;
		above.range.begin = range.end;
		if (below.range.begin < below.range.end)
			vector_push(&source->areas, below);
		if (above.range.begin < above.range.end)
			vector_push(&source->areas, above);
	}
}
