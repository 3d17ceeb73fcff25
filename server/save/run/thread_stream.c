#include "server/save/run/thread_stream.h"

#include "decoder/flow/block_log_record.h"

/* A storm of signals makes records and no path. */
#define MAX_HELD_WORDS 4096

static struct shared_paths *find_paths(const struct loom *loom, const struct path_table *table)
{
	vector_each(paths, &loom->tables)
		if (paths->table == table)
			return paths;
	return NULL;
}

void loom_forget_ids(struct loom *loom, const struct path_table *table)
{
	struct shared_paths *paths = find_paths(loom, table);
	if (paths)
		path_writer_forget_ids(paths->writer);
}

static void open_blocks(struct strand *strand, const struct path_table *table)
{
	struct loom *loom = strand->loom;
	if (!find_paths(loom, table))
		vector_push(&loom->tables,
			    (struct shared_paths){table, path_writer_create(loom->writer)});
	struct shared_paths *paths = find_paths(loom, table);
	paths->users++;
	strand->table = table;
	strand->blocks = block_writer_create(paths->writer, strand->tid);
}

static void give(struct strand *strand, const struct path_table *table, const uint32_t *words,
		 size_t count)
{
	if (!count)
		return;
	if (!strand->blocks)
		open_blocks(strand, table);
	block_writer_append(strand->blocks, table, words, count);
	strand->pending = true;
}

static void give_held(struct strand *strand, const struct path_table *table, address_t pc)
{
	give(strand, table, strand->held.items, strand->held.count);
	strand->held.count = 0;
	strand->pc = pc;
}

void strand_let_go(struct strand *strand, const struct path_table *table)
{
	if (strand->held.count)
		give_held(strand, table, 0);
}

/* The pc of the seal with which the held words end, or 0. */
static address_t sealed_at(const struct strand *strand)
{
	size_t count = strand->held.count;
	const struct block_log log = {.words = strand->held.items,
				      .allocated = power_of_two_ceiling(count),
				      .position = count};
	struct record last;
	return count >= RECORD_WORDS && record_decode(&log, count - RECORD_WORDS, &last) &&
			       last.type == RECORD_SEAL
		       ? last.value
		       : 0;
}

void strand_append(struct strand *strand, const struct path_table *table, const uint32_t *words,
		   size_t count)
{
	size_t last = count;
	while (last && !block_log_entered(words[last - 1]))
		last--;
	if (last--) {
		struct path path;
		bool known = path_table_get(table, block_log_entered(words[last]), &path);
		give_held(strand, table, known ? path.start : 0);
		give(strand, table, words, last);
		vector_append(&strand->held, words + last, count - last);
		if (strand->after_call)
			give_held(strand, table, strand->after_call);
		strand->after_call = 0;
	} else {
		vector_append(&strand->held, words, count);
	}
	address_t seal = sealed_at(strand);
	if (seal || strand->held.count > MAX_HELD_WORDS)
		give_held(strand, table, seal);
}

static void end_piece(struct strand *strand)
{
	/* What the held word says of the path before it has to stay in that path's piece. */
	uint32_t whole = block_log_leave_word(BLOCK_LOG_WHOLE);
	if (strand->held.count && block_log_entered(strand->held.items[0]) &&
	    strand->held.items[0] & 1)
		block_writer_append(strand->blocks, NULL, &whole, 1);
	block_writer_flush(strand->blocks, strand->pc);
	strand->pending = false;
}

void strand_flush(struct strand *strand)
{
	if (strand->pending && strand->pc)
		end_piece(strand);
}

void strand_close(struct strand *strand)
{
	if (!strand->blocks)
		return;
	if (strand->pending)
		end_piece(strand);
	block_writer_close(strand->blocks, 0);
	strand->blocks = NULL;
	struct loom *loom = strand->loom;
	struct shared_paths *paths = find_paths(loom, strand->table);
	if (--paths->users)
		return;
	path_writer_destroy(paths->writer);
	*paths = loom->tables.items[--loom->tables.count];
}

static void hold_event(struct strand *strand, enum record_type type, uint32_t detail)
{
	uint32_t words[RECORD_WORDS];
	record_encode((struct record){type, detail, strand->pc}, words);
	vector_append(&strand->held, words, RECORD_WORDS);
	strand->after_call = 0;
}

void strand_exec(struct strand *strand)
{
	strand_close(strand);
	strand->held.count = 0;
	hold_event(strand, RECORD_EXEC, 0);
}

void strand_gap(struct strand *strand)
{
	if (strand->pc)
		hold_event(strand, RECORD_GAP, FLOW_GAP_UNRECORDED);
}

void strand_deinit(struct strand *strand)
{
	strand_close(strand);
	vector_deinit(&strand->held);
}
