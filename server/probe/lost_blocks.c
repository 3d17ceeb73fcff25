/* Tells the lost blocks of an ending process from the reachable ones, as a conservative garbage
 * collector would: any aligned word that points into a block keeps it. The search starts from the
 * registers and from all memory that has been written, apart from the heap and the unused parts of
 * stacks. */
#include <fcntl.h>
#include <sys/syscall.h>

#include "base/sorted.h"
#include "server/probe/leak_check.h"
#include "server/process/modules.h"
#include "server/process/observer.h"
#include "server/process/pagemap.h"

#define BATCH_PAGES 64
/* These are bits of an entry of /proc/PID/pagemap. */
/* Even finding the used pages of a larger mapping, such as a sanitizer's shadow, takes too long. */
#define MOST_MAPPING_BYTES (UINT64_C(1) << 38)

struct searched_block {
	struct range range;
	bool reached;
};

typedef VECTOR(struct range) range_vector;

struct block_search {
	const struct probe_space *space;
	struct process *process;
	int pagemap;
	struct mapping_list maps;
	VECTOR(struct searched_block) blocks; /* the live blocks, by address */
	range_vector unread;                  /* the blocks that are reached and not yet read */
	range_vector skipped;                 /* the memory that holds no roots, by address */
	range_vector allocator_data;          /* the variables of the files that define malloc */
};

/* The header of one of glibc's chunks overlaps the last 8 bytes of the block before it, and
 * glibc's variables point to headers. */
static bool is_next_header(const struct block_search *self, struct range block, address_t word,
			   address_t home)
{
	if (word == block.begin || word % 16 || block.end - word > 8)
		return false;
	vector_each(data, &self->allocator_data)
		if (range_contains(*data, home))
			return true;
	return false;
}

/* `home` is the address of the word, or 0 for a register. */
static void reach(struct block_search *self, address_t word, address_t home)
{
	size_t count = COUNT_UP_TO(&self->blocks, word);
	struct searched_block *block = count ? &self->blocks.items[count - 1] : NULL;
	if (!block || block->reached || word >= block->range.end ||
	    is_next_header(self, block->range, word, home))
		return;
	block->reached = true;
	vector_push(&self->unread, block->range);
}

static void read_within_page(struct block_search *self, struct range range)
{
	uint64_t words[PAGE_BYTES / sizeof(uint64_t)];
	size_t size = process_read(self->process, range.begin, words, range.end - range.begin);
	for (size_t i = 0; i < size / sizeof(*words); i++)
		if (words[i])
			reach(self, words[i], range.begin + i * sizeof(*words));
}

/* Pages that were never touched are not read: a program may have reserved far more than it uses.
 * Nor are those whose entries have a bit of `unwanted`. */
static void read_range(struct block_search *self, struct range range, uint64_t unwanted)
{
	uint64_t entries[BATCH_PAGES];
	size_t next = 0, count = 0;
	for (address_t at = align_up(range.begin, sizeof(uint64_t)); at < range.end;) {
		if (next >= count && range.end - at > PAGE_BYTES) {
			ssize_t size = pread(self->pagemap, entries, sizeof(entries),
					     (off_t)(at / PAGE_BYTES * sizeof(*entries)));
			next = 0;
			count = MAX(size, 0) / sizeof(*entries);
		}
		address_t end = MIN(align_down(at, PAGE_BYTES) + PAGE_BYTES, range.end);
		uint64_t entry = next < count ? entries[next++] : PAGE_IN_USE;
		if (entry & PAGE_IN_USE && !(entry & unwanted))
			read_within_page(self, (struct range){at, end});
		at = end;
	}
}

static const struct mapping *mapping_at(const struct block_search *self, address_t address)
{
	size_t count = COUNT_UP_TO(&self->maps.all, address);
	const struct mapping *mapping = count ? &self->maps.all.items[count - 1] : NULL;
	return mapping && range_contains(mapping->range, address) ? mapping : NULL;
}

/* Skips a stack below `sp`. Its end is known only if it is the first thread's stack or has a guard
 * page. Any other stack may be one of many in its mapping. */
static void skip_stack_below(struct block_search *self, address_t sp)
{
	const struct mapping *stack = mapping_at(self, sp);
	const struct mapping *guard = stack ? mapping_at(self, stack->range.begin - 1) : NULL;
	if (stack &&
	    (!strcmp(stack->name, "[stack]") || (guard && !guard->readable && !stack->inode)))
		vector_push(&self->skipped, (struct range){stack->range.begin, sp});
}

/* The frames of exit lie over those of the calls that have returned, and their unused slots still
 * hold what those calls pointed to. So the thread that exits counts as it was when it called exit.
 */
static void read_thread(struct block_search *self, struct thread *thread)
{
	const struct leak_check *check = self->space->leak_check;
	const struct user_regs_struct *r = thread_registers(thread);
	const uint64_t live[] = {r->rsp, r->rbx, r->rbp, r->r12, r->r13, r->r14, r->r15, r->rax,
				 r->rcx, r->rdx, r->rsi, r->rdi, r->r8,  r->r9,  r->r10, r->r11};
	bool exits = r->orig_rax == SYS_exit_group || r->orig_rax == SYS_exit;
	const uint64_t *words =
		exits && thread_tid(thread) == check->exit_tid ? check->exit_words : live;
	for (size_t i = 0; i < (exits ? EXIT_WORDS : ARRAY_SIZE(live)); i++)
		reach(self, words[i], 0);
	const struct probe_thread *probed = probe_thread_of(thread);
	if (probed && mapping_at(self, words[0]) == mapping_at(self, probed->stack))
		skip_stack_below(self, words[0] - (exits ? 0 : RED_ZONE_BYTES));
}

/* glibc gives a new thread the stack of one that has ended. */
static void skip_ended_stack(struct block_search *self, const struct ended_stack *stack)
{
	const struct mapping *mapping = mapping_at(self, stack->top);
	for (struct thread *thread = NULL; (thread = process_next_thread(self->process, thread));)
		if (probe_thread_of(thread) &&
		    mapping_at(self, probe_thread_of(thread)->stack) == mapping)
			return;
	bool has_variables = mapping_at(self, stack->thread_pointer) == mapping;
	skip_stack_below(self, has_variables ? stack->thread_pointer : stack->top);
}

/* A library such as jemalloc is nothing but an allocator. Its variables and all that it maps are
 * its own records, which keep pointers to blocks that it has long since given out. */
static void skip_allocator(struct block_search *self, const struct loaded_file *loaded)
{
	const struct module *module = &loaded->file->binary->module;
	bool only_allocates = module->system && !loaded->file->has_exit;
	vector_each(segment, &module->segments) {
		range_vector *list = only_allocates ? &self->skipped : &self->allocator_data;
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_W)
			vector_push(list,
				    range_sized(segment->p_vaddr + loaded->bias, segment->p_memsz));
	}
	vector_each(mapped, &self->space->leak_check->mapped)
		if (only_allocates && range_contains(loaded->code, mapped->caller))
			vector_push(&self->skipped, mapped->range);
}

/* Lists the live blocks, and skips the heap: the break, and each mapping that a block has come
 * from. Freed blocks there still hold pointers. */
static void list_blocks(struct block_search *self)
{
	struct leak_check *check = self->space->leak_check;
	CLEANUP(map_deinit) struct map seen = {0};
	/* A static program takes its first thread's variables from the break, below the heap. */
	bool is_static = false;
	address_t lowest = UINT64_MAX;
	vector_each(loaded, &self->space->loaded_files)
		is_static |= loaded->file->has_malloc && loaded->file->has_exit &&
			     loaded->file->binary->is_program;
	SORT_BY_ADDRESS(&check->mapped);
	vector_each(block, &check->allocations.blocks) {
		if (!heap_block_is_malloced(block))
			continue;
		struct range range = range_sized(block->address, MAX(block->size, 1)), heap = {0};
		size_t count = COUNT_UP_TO(&check->mapped, block->address);
		const struct mapped_range *mapped = count ? &check->mapped.items[count - 1] : NULL;
		const struct mapping *mapping = mapping_at(self, block->address);
		if (mapping && !strcmp(mapping->name, "[heap]")) {
			lowest = MIN(lowest, is_static ? block->address : mapping->range.begin);
			heap = (struct range){MAX(lowest, mapping->range.begin),
					      mapping->range.end};
		} else if (mapped && range_contains(mapped->range, block->address) &&
			   mapped->time < block->allocation.time) {
			heap = mapped->range;
		}
		if (heap.end && !map_get(&seen, heap.begin)) {
			map_put(&seen, heap.begin, true);
			vector_push(&self->skipped, heap);
		}
		if (!heap_block_is_live(block) || block->internal)
			continue;
		vector_push(&self->blocks, (struct searched_block){range});
		if (!heap.end)
			vector_push(&self->skipped, range);
	}
	SORT_BY_ADDRESS(&self->blocks);
}

/* The loader makes some variables read-only once they are set. Reading a device's memory may have
 * effects. */
static bool holds_roots(const struct block_search *self, const struct mapping *mapping)
{
	bool is_device = !strncmp(mapping->name, "/dev/", strlen("/dev/")) &&
			 !strstr(mapping->name, "/zero") && !strstr(mapping->name, "/shm/");
	return (mapping->writable ||
		(mapping->readable && !mapping->executable && mapping->inode &&
		 mapping->range.end - mapping->range.begin <= MOST_MAPPING_BYTES)) &&
	       !is_device && !owned_by_recorder(self->process, mapping);
}

static bool read_roots(struct block_search *self)
{
	vector_each(mapping, &self->maps.all)
		if (mapping->writable &&
		    mapping->range.end - mapping->range.begin > MOST_MAPPING_BYTES)
			return false;
	SORT_BY_ADDRESS(&self->skipped);
	size_t next = 0;
	address_t done = 0; /* All memory below this address has been read or skipped. */
	vector_each(mapping, &self->maps.all) {
		if (!holds_roots(self, mapping))
			continue;
		uint64_t unwanted = mapping->writable ? 0 : PAGE_OF_FILE;
		done = MAX(done, mapping->range.begin);
		for (; next < self->skipped.count &&
		       self->skipped.items[next].begin < mapping->range.end;
		     next++) {
			read_range(self, (struct range){done, self->skipped.items[next].begin},
				   unwanted);
			done = MAX(done, self->skipped.items[next].end);
		}
		read_range(self, (struct range){done, mapping->range.end}, unwanted);
	}
	return true;
}

bool lost_blocks_find(const struct probe_space *space, struct process *process,
		      address_vector *lost)
{
	AUTO_CLOSE int pagemap = proc_open(process_live_tid(process), "pagemap", O_RDONLY);
	struct block_search self = {space, process, pagemap};
	error_free(process_list_mappings(process, &self.maps));
	list_blocks(&self);
	vector_each(loaded, &space->loaded_files)
		if (loaded->file->has_malloc)
			skip_allocator(&self, loaded);
	vector_each(stack, &space->leak_check->ended_stacks)
		skip_ended_stack(&self, stack);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		read_thread(&self, thread);
	bool searched = self.maps.all.count && read_roots(&self);
	while (searched && self.unread.count)
		read_range(&self, self.unread.items[--self.unread.count], 0);
	vector_each(block, &self.blocks)
		if (searched && !block->reached)
			vector_push(lost, block->range.begin);
	mapping_list_deinit(&self.maps);
	vector_deinit(&self.blocks);
	vector_deinit(&self.unread);
	vector_deinit(&self.skipped);
	vector_deinit(&self.allocator_data);
	return searched;
}
