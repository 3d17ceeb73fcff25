#include "server/process/modules.h"

#include <elf.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "decoder/format/source.h"
#include "decoder/symbols/module.h"
#include "server/process/internal.h"

#define RECORDER_FILE "/memfd:trstub"
#define MAX_SEGMENTS 32
#define COMPARED_BYTES 4096

static const code_maps no_modules;

bool owned_by_recorder(struct process *process, const struct mapping *mapping)
{
	return process_maps_ours(process, mapping->range) ||
	       !strncmp(mapping->name, RECORDER_FILE, strlen(RECORDER_FILE));
}

static size_t read_process_memory(void *process, address_t address, void *bytes, size_t size)
{
	return process_read(process, address, bytes, size);
}

pid_t process_live_tid(const struct process *process)
{
	const struct thread *thread = process_next_thread(process, NULL);
	return thread ? thread_tid(thread) : process_pid(process);
}

/* The entry of `known` for the very same mapping, or NULL. Both lists are sorted, so `*next` only
 * moves forward. */
static const struct code_map *find_same(const code_maps *known, size_t *next,
					const struct code_map *map)
{
	while (*next < known->count && known->items[*next].range.begin < map->range.begin)
		++*next;
	const struct code_map *old = *next < known->count ? &known->items[*next] : NULL;
	bool same = old && old->serial && old->range.begin == map->range.begin &&
		    old->range.end == map->range.end && old->offset == map->offset &&
		    old->inode == map->inode && old->protection == map->protection &&
		    !strcmp(old->path, map->path);
	return same ? old : NULL;
}

/* Returns the offset in an ELF file of the code that belongs at `address`, given another mapping of
 * the file, or -1. */
static off_t code_offset(int fd, const struct mapping *other, address_t address)
{
	Elf64_Ehdr header;
	Elf64_Phdr segments[MAX_SEGMENTS];
	ssize_t size =
		pread(fd, &header, sizeof(header), 0) == sizeof(header) &&
				!memcmp(header.e_ident, ELFMAG, SELFMAG)
			? pread(fd, segments, MIN(header.e_phnum, MAX_SEGMENTS) * sizeof(*segments),
				(off_t)header.e_phoff)
			: 0;
	const Elf64_Phdr *end = segments + MAX(size, 0) / sizeof(*segments);
	/* Segments can share a page of the file, so each that fits `other` is tried. */
	for (const Elf64_Phdr *known = segments; known < end; known++) {
		if (known->p_type != PT_LOAD ||
		    !range_overlaps(range_sized(other->offset, 1),
				    (struct range){align_down(known->p_offset, getpagesize()),
						   known->p_offset + known->p_filesz}))
			continue;
		uint64_t own = address - other->range.begin + other->offset + known->p_vaddr -
			       known->p_offset;
		for (const Elf64_Phdr *code = segments; code < end; code++)
			if (code->p_type == PT_LOAD && code->p_flags & PF_X &&
			    range_overlaps(range_sized(own, getpagesize()),
					   range_sized(code->p_vaddr, code->p_filesz)))
				return (off_t)(own - code->p_vaddr + code->p_offset);
	}
	return -1;
}

/* A program may copy its code onto huge pages, at the same address. Such a copy lies where the file
 * of the next mapping has its code, and starts with the same bytes. It is given the file's name. */
static bool name_copied_code(struct process *process, struct mapping *copy,
			     const struct mapping *next)
{
	if (!next->offset && next->range.begin != copy->range.end)
		return false;
	AUTO_FREE char *path = xasprintf("/proc/%d/root%s", process_live_tid(process), next->name);
	AUTO_CLOSE int fd = -1;
	error_free(open_regular_file(path, &fd));
	off_t offset = code_offset(fd, next, copy->range.begin);
	uint8_t in_file[COMPARED_BYTES], in_memory[COMPARED_BYTES];
	ssize_t size = offset < 0 ? 0 : pread(fd, in_file, sizeof(in_file), offset);
	if (size <= 0 ||
	    process_read(process, copy->range.begin, in_memory, size) != (size_t)size ||
	    memcmp(in_file, in_memory, size) != 0)
		return false;
	copy->name = next->name;
	copy->inode = next->inode;
	copy->offset = offset;
	return true;
}

/* Whether a mapping is of a file that still has its name. Huge pages show as a deleted file. */
static bool is_of_named_file(const struct mapping *mapping)
{
	return mapping->inode && !mapping->name[path_length_undeleted(mapping->name)];
}

/* Computes the checksums of a mapped file, once for each version of it. Memory would not do, since
 * it lacks the symbols and may have been patched. */
static struct file_checksums checksums_of_mapped(struct process *process,
						 const struct mapping *mapping)
{
	pid_t tid = process_live_tid(process);
	AUTO_FREE char *path = is_of_named_file(mapping)
				       ? xasprintf("/proc/%d/root%s", tid, mapping->name)
				       : xasprintf("/proc/%d/exe", tid);
	AUTO_CLOSE int fd = -1;
	error_free(open_regular_file(path, &fd));
	struct stat file;
	if (fstat(fd, &file) < 0 || (!is_of_named_file(mapping) && file.st_ino != mapping->inode))
		return (struct file_checksums){0};
	struct summed_file summed = {{file.st_dev, file.st_ino, file.st_size, file.st_ctim.tv_sec,
				      file.st_ctim.tv_nsec}};
	vector_each(known, &process->tracer->summed_files)
		if (memcmp(known->version, summed.version, sizeof(summed.version)) == 0)
			return known->checksums;
	summed.checksums = checksums_of_file(fd);
	vector_push(&process->tracer->summed_files, summed);
	return summed.checksums;
}

/* Build ids and serials are taken from `known` where it has them. If it is NULL, no build id is
 * read. */
static void read_code(code_maps *maps, struct process *process, struct range within,
		      const code_maps *known)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	error_free(process_read_maps(process, &text));
	struct mapping header = {0}; /* the latest mapping that holds the start of a file */
	struct mapping mapping;
	VECTOR(struct mapping) all = {0};
	for (char *line = buffer_text(&text); proc_next_mapping(&line, &mapping);)
		vector_push(&all, mapping);
	for (size_t i = 0, next = 0, file = 0; i < all.count; i++) {
		mapping = all.items[i];
		while (file < all.count && (file < i || !is_of_named_file(&all.items[file])))
			file++;
		bool copied = mapping.executable && file > i && file < all.count &&
			      range_overlaps(mapping.range, within) &&
			      name_copied_code(process, &mapping, &all.items[file]);
		bool vdso = !strcmp(mapping.name, "[vdso]");
		if (mapping.offset == 0 && (mapping.inode || vdso))
			header = mapping;
		if (!mapping.executable || !range_overlaps(mapping.range, within) ||
		    owned_by_recorder(process, &mapping))
			continue;
		struct code_map map = {.range = mapping.range,
				       .offset = mapping.offset,
				       .inode = mapping.inode,
				       .protection = PROT_EXEC |
						     (mapping.readable ? PROT_READ : 0) |
						     (mapping.writable ? PROT_WRITE : 0),
				       .path = xstrdup(mapping.name),
				       .copied = copied};
		const struct code_map *old = known ? find_same(known, &next, &map) : NULL;
		if (old) {
			map.build_id = old->build_id;
			map.checksums = old->checksums;
			map.serial = old->serial;
		} else if (known && (vdso || (mapping.inode && mapping.inode == header.inode))) {
			map.build_id =
				build_id_read(read_process_memory, process, header.range.begin);
			if (!map.build_id.size && !vdso)
				map.checksums = checksums_of_mapped(process, &header);
		}
		vector_push(maps, map);
	}
	vector_deinit(&all);
}

struct error *process_list_mappings(struct process *process, struct mapping_list *list)
{
	struct mapping mapping;
	list->all.count = 0;
	TRY(process_read_maps(process, &list->text));
	for (char *line = buffer_text(&list->text); proc_next_mapping(&line, &mapping);)
		vector_push(&list->all, mapping);
	return NULL;
}

void code_maps_read(code_maps *maps, struct process *process, struct range within, bool identify)
{
	read_code(maps, process, within, identify ? &no_modules : NULL);
}

const code_maps *process_modules(struct process *process)
{
	if (!process->space)
		return &no_modules;
	code_maps now = {0}, *modules = &process->space->modules;
	read_code(&now, process, ALL_ADDRESSES, modules);
	vector_each(map, &now)
		if (!map->serial)
			map->serial = ++process->tracer->module_serials;
	code_maps_deinit(modules);
	*modules = now;
	return modules;
}

void process_forget_modules(struct process *process, struct range range)
{
	if (!process->space)
		return;
	vector_each(map, &process->space->modules)
		if (range_overlaps(map->range, range))
			map->serial = 0;
}

void code_maps_deinit(code_maps *maps)
{
	vector_each(map, maps)
		free(map->path);
	vector_deinit(maps);
}
