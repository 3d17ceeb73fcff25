#include "server/translate/program_code.h"

#include <elf.h>
#include <sys/uio.h>
#include <time.h>
#include <xxhash.h>

#include "server/translate/open_files.h"
#include "server/translate/protection_keys.h"
#include "server/translate/rseq.h"

void program_code_init(struct program_code *program, int memory_fd, int maps_fd)
{
	*program = (struct program_code){
		.memory_fd = memory_fd, .maps_fd = maps_fd, .began = time(NULL), .epoch = 1};
}

void program_code_deinit(struct program_code *program)
{
	for (size_t i = 0; i < CODE_PAGES; i++)
		free(program->pages[i].bytes);
	vector_deinit(&program->areas);
	vector_deinit(&program->unsettled);
	map_deinit(&program->written_files);
	map_deinit(&program->hashes);
	mapping_list_deinit(&program->maps);
}

void program_code_begin(struct program_code *program)
{
	program->epoch++;
}

static bool starts_elf_file(const struct program_code *program, const struct mapping *mapping)
{
	char magic[SELFMAG];
	return !mapping->offset &&
	       pread(program->memory_fd, magic, SELFMAG, (off_t)mapping->range.begin) == SELFMAG &&
	       memcmp(magic, ELFMAG, SELFMAG) == 0;
}

/* A private mapping shows what is written to its file, until the page is copied. Programs and
 * libraries are taken to change seldom, unless the process has them open for writing. Any other
 * file is taken to be a JIT's. */
static bool file_may_be_written(const struct program_code *program, const struct mapping *code)
{
	if (!code->inode)
		return false;
	if (strncmp(code->name, "/memfd:", strlen("/memfd:")) == 0 ||
	    open_files_can_write(program, code->inode))
		return true;
	bool elf = false;
	vector_each(other, &program->maps.all) {
		if (other->inode != code->inode)
			continue;
		if (other->shared && other->writable)
			return true;
		elf = elf || starts_elf_file(program, other);
	}
	return !elf;
}

static bool describe(const struct program_code *program, address_t address, struct code_area *area)
{
	vector_each(mapping, &program->maps.all) {
		if (!mapping->executable || !range_contains(mapping->range, address))
			continue;
		*area = (struct code_area){.range = mapping->range, .inode = mapping->inode};
		area->plain = !mapping->shared && !file_may_be_written(program, mapping);
		/* We do not see the calls to brk by which the heap shrinks. */
		area->checked = mapping->writable || !area->plain || program->all_changing ||
				strcmp(mapping->name, "[heap]") == 0;
		area->key = mapping->readable ? 0 : KEY_UNREADABLE;
		area->fixed = !area->checked && (mapping->inode || program->all_fixed ||
						 strcmp(mapping->name, "[vdso]") == 0);
		return true;
	}
	return false;
}

void program_code_inherit(struct program_code *program, const struct program_code *parent,
			  void (*lost)(void *context, struct range range), void *context)
{
	error_free(mapping_list_read(&program->maps, program->maps_fd));
	vector_append(&program->areas, parent->areas.items, parent->areas.count);
	program->hashes = map_copy(&parent->hashes);
	program->keys = parent->keys;
	program->has_guards = parent->has_guards;
	program->began = parent->began;
	vector_each(old, &parent->areas) {
		struct code_area now;
		/* After MADV_WIPEONFORK, the child has zeros in anonymous memory. */
		if ((!old->checked && !old->fixed) || !describe(program, old->range.begin, &now) ||
		    now.range.end < old->range.end || now.inode != old->inode ||
		    now.checked != old->checked)
			lost(context, old->range);
	}
}

static void doubt_mappings(struct program_code *program, struct range range)
{
	if (range.begin < range.end)
		vector_each(mapping, &program->maps.all)
			mapping->executable &= !range_overlaps(mapping->range, range);
}

void program_code_unsettle(struct program_code *program, size_t slot, struct unsettled_range range)
{
	while (program->unsettled.count <= slot)
		vector_push(&program->unsettled, (struct unsettled_range){0});
	doubt_mappings(program, program->unsettled.items[slot].range);
	doubt_mappings(program, range.range);
	program->unsettled.items[slot] = range;
}

static void keep_to_settled(const struct program_code *program, address_t address,
			    struct code_area *area)
{
	vector_each(unsettled, &program->unsettled) {
		const struct range *range = &unsettled->range;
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
			area->key = unsettled->may_hide ? KEY_UNREADABLE : area->key;
		}
	}
}

bool program_code_find(struct program_code *program, address_t address, bool discover,
		       struct code_area *area)
{
	for (size_t i = 0; i < program->areas.count; i++) {
		size_t index = (program->last_area + i) % program->areas.count;
		if (range_contains(program->areas.items[index].range, address)) {
			program->last_area = index;
			*area = program->areas.items[index];
			return true;
		}
	}
	if (!discover)
		return false;
	/* We hear of each call that can change a mapping of a file, so the list still holds for the
	 * libraries that were loaded together with the last one that was asked for. But it may lack
	 * a new, writable mapping of a file that was opened for writing. */
	bool found = describe(program, address, area) && area->fixed && area->inode &&
		     !open_files_may_have_opened(program, area->inode);
	if (!found) {
		error_free(mapping_list_read(&program->maps, program->maps_fd));
		found = describe(program, address, area);
	}
	if (found) {
		keep_to_settled(program, address, area);
		if (area->checked && !area->key)
			area->key = protection_key_at(program, address);
		area->plain &= !area->key;
		/* The kernel merges neighbours, so the mapping may hold areas that we know. */
		program_code_drop_areas(program, area->range);
		vector_push(&program->areas, *area);
	}
	return found;
}

uint64_t program_code_hash(const uint8_t page[PAGE_BYTES])
{
	return (XXH3_64bits(page, PAGE_BYTES) & ~(uint64_t)HASH_PRIVATE) | HASH_KNOWN;
}

/* If code has been translated from two versions of a page, no version matches what is kept. */
void program_code_note_hash(struct program_code *program, const struct code_area *area,
			    address_t page, uint64_t hash)
{
	uint64_t old = map_get(&program->hashes, page);
	program->pages_added += !old;
	if (!old)
		map_put(&program->hashes, page, hash | (area->inode ? 0 : HASH_PRIVATE));
	else if ((old & ~(uint64_t)HASH_PRIVATE) != hash)
		map_put(&program->hashes, page, HASH_KNOWN | HASH_PRIVATE);
}

static struct program_code_page *place_of(struct program_code *program, address_t address)
{
	return &program->pages[address / PAGE_BYTES % CODE_PAGES];
}

static const uint8_t *page_at(struct program_code *program, const struct code_area *area,
			      address_t address)
{
	struct program_code_page *page = place_of(program, address);
	if (page->address == address && page->epoch &&
	    (area->fixed || page->epoch == program->epoch))
		return page->bytes;
	if (!page->bytes)
		page->bytes = xmalloc(PAGE_BYTES);
	bool good =
		pread(program->memory_fd, page->bytes, PAGE_BYTES, (off_t)address) == PAGE_BYTES;
	page->address = address;
	page->searched = false;
	if (good && !area->checked)
		program_code_note_hash(program, area, address, program_code_hash(page->bytes));
	page->epoch = good ? program->epoch : 0;
	return good ? page->bytes : NULL;
}

const uint8_t *program_code_fetch(struct program_code *program, const struct code_area *area,
				  address_t address, size_t *size)
{
	size_t offset = address % PAGE_BYTES;
	const uint8_t *page = page_at(program, area, address - offset);
	*size = page ? MIN(PAGE_BYTES - offset, INSN_MAX_BYTES) : 0;
	if (!page || *size == INSN_MAX_BYTES)
		return page ? page + offset : program->straddling;

	memcpy(program->straddling, page + offset, *size);
	page = address + *size < area->range.end ? page_at(program, area, address + *size) : NULL;
	if (page) {
		memcpy(program->straddling + *size, page, INSN_MAX_BYTES - *size);
		*size = INSN_MAX_BYTES;
	}
	return program->straddling;
}

bool program_code_may_have_rseq(struct program_code *program, const struct code_area *area,
				address_t page)
{
	const uint8_t *bytes = page_at(program, area, page);
	struct program_code_page *kept = place_of(program, page);
	if (bytes && !kept->searched)
		kept->may_have_rseq = rseq_may_be_in_page(bytes);
	kept->searched = bytes;
	return bytes && kept->may_have_rseq;
}

/* process_vm_readv is the faster, but is refused where the program has changed its user. */
address_t program_code_read(struct program_code *program, const struct code_area *area,
			    struct range pages, uint8_t *bytes)
{
	size_t size = pages.end - pages.begin;
	const struct iovec here = {bytes, size}, there = {(void *)(uintptr_t)pages.begin, size};
	ssize_t got = process_vm_readv(program->tid, &here, 1, &there, 1, 0);
	if (got != (ssize_t)size)
		got = pread(program->memory_fd, bytes, size, (off_t)pages.begin);
	size = align_down(MAX(got, 0), PAGE_BYTES);
	for (size_t done = 0; !area->checked && done < size; done += PAGE_BYTES)
		program_code_note_hash(program, area, pages.begin + done,
				       program_code_hash(bytes + done));
	return pages.begin + size;
}

bool program_code_matches(struct program_code *program, const struct code_area *area,
			  address_t address, struct bytes bytes)
{
	if (!range_contains(area->range, address) || bytes.size > area->range.end - address)
		return false;
	for (size_t done = 0, size; done < bytes.size; done += size) {
		size_t offset = (address + done) % PAGE_BYTES;
		const uint8_t *page = page_at(program, area, address + done - offset);
		size = MIN(bytes.size - done, PAGE_BYTES - offset);
		if (!page || memcmp(page + offset, bytes.data + done, size) != 0)
			return false;
	}
	return true;
}

bool program_code_overlaps(const struct program_code *program, struct range range)
{
	vector_each(area, &program->areas)
		if (range_overlaps(area->range, range))
			return true;
	return false;
}

void program_code_drop_bytes(struct program_code *program, struct range range)
{
	size_t count = MIN((range.end - range.begin) / PAGE_BYTES + 2, CODE_PAGES);
	for (size_t i = 0; i < count; i++) {
		struct program_code_page *page = place_of(program, range.begin + i * PAGE_BYTES);
		if (range_overlaps(range_sized(page->address, PAGE_BYTES), range))
			page->epoch = 0;
	}
}

/* What is left of an area stays known, because translations of it remain. */
void program_code_drop_areas(struct program_code *program, struct range range)
{
	program_code_drop_bytes(program, range);
	doubt_mappings(program, range);
	for (size_t i = program->areas.count; i-- > 0;) {
		struct code_area below = program->areas.items[i], above = below;
		if (!range_overlaps(below.range, range))
			continue;
		vector_remove(&program->areas, i);
		struct range gone = range_intersection(below.range, range);
		for (address_t page = align_up(gone.begin, PAGE_BYTES);
		     !below.checked && page < gone.end; page += PAGE_BYTES)
			map_remove(&program->hashes, page);
		below.range.end = range.begin;
		above.range.begin = range.end;
		if (below.range.begin < below.range.end)
			vector_push(&program->areas, below);
		if (above.range.begin < above.range.end)
			vector_push(&program->areas, above);
	}
}
