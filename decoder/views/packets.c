/* trview packets: a recorder's raw stream, with a line for each word, packet or record. */
#include <inttypes.h>

#include "decoder/flow/block_log_record.h"
#include "decoder/flow/pt_packets.h"
#include "decoder/format/block_reader.h"
#include "decoder/format/path_store.h"
#include "decoder/text/describe.h"
#include "decoder/views/commands.h"

static void list_enter(FILE *out, const struct path_table *table, uint32_t word)
{
	struct path path;
	fprintf(out, "enter    path %" PRIu32, block_log_entered(word));
	if (path_table_get(table, block_log_entered(word), &path))
		fprintf(out, " at 0x%" PRIx64 ", %" PRIu32 " bytes", path.start, path.size);
	fputs(word & 1 ? ", after a whole path\n" : "\n", out);
}

/* Lists the record at a word of a block log, and returns how many words the record takes. */
static size_t list_record(FILE *out, const struct block_log *log, size_t index)
{
	static const char *const names[] = {
		[RECORD_SEAL] = "seal", [RECORD_SIGNAL] = "signal", [RECORD_ABORT] = "abort",
		[RECORD_JUMP] = "jump", [RECORD_GAP] = "gap",       [RECORD_EXEC] = "exec"};
	const uint32_t *words = log->words + index;
	uint32_t offset;
	struct record record;
	bool whole = record_decode(log, index, &record);
	if (block_log_left(words[0], &offset)) {
		if (offset == BLOCK_LOG_WHOLE)
			fputs("leave    at the end\n", out);
		else
			fprintf(out, "leave    after %" PRIu32 " bytes\n", offset);
		return 1;
	}
	if (whole && record.type == RECORD_TIME) {
		fprintf(out, "time     %" PRIu64 "\n",
			(words[0] & 0xffffff) | (uint64_t)(words[1] & 0xffffff) << 24 |
				(uint64_t)words[2] << 48);
	} else if (whole && record.type < ARRAY_SIZE(names) && names[record.type]) {
		fprintf(out, "%-8s at 0x%" PRIx64, names[record.type], record.value);
		if (record.type == RECORD_SIGNAL || record.type == RECORD_GAP)
			fprintf(out, ", number %" PRIu32, record.detail);
		fputc('\n', out);
	} else {
		fprintf(out, "%-8s 0x%08" PRIx32 "\n",
			record_is(words[0], RECORD_NOTHING) ? "nothing" : "unknown", words[0]);
		return 1;
	}
	return RECORD_WORDS;
}

static struct error *list_blocks(struct view *view, const struct trace_piece *piece,
				 uint64_t *count)
{
	CLEANUP(stored_blocks_deinit) struct stored_blocks blocks = {0};
	TRY(stored_blocks_read(&blocks, view->trace, piece));
	const struct path_table *table = path_store_take(view->trace->paths, piece->history.table);
	const struct block_log log = block_log_over(blocks.words.items, blocks.words.count, 0);
	for (size_t i = 0; i < blocks.words.count && !ferror(view->out); ++*count) {
		fprintf(view->out, "%08zx  ", i * sizeof(uint32_t));
		if (log.words[i] < RECORD_HEAD)
			list_enter(view->out, table, log.words[i++]);
		else
			i += list_record(view->out, &log, i);
	}
	path_store_release(table);
	return NULL;
}

static struct error *list_hardware(struct view *view, const struct trace_piece *piece,
				   uint64_t *count)
{
	CLEANUP(buffer_deinit) struct buffer body = {0};
	TRY(trace_read_body(view->trace, &piece->body, &body));
	if (piece->type == CHUNK_PT) {
		const struct chunk_recording *recording = &view->trace->recording;
		struct pt_origin origin = {recording->cpu_family, recording->cpu_model,
					   recording->cpu_stepping};
		*count += pt_list_packets(body.data, body.size, &origin, view->out);
		return NULL;
	}
	struct bts_record record;
	for (size_t at = 0; at + sizeof(record) <= body.size; at += sizeof(record), ++*count) {
		memcpy(&record, body.data + at, sizeof(record));
		fprintf(view->out, "%08zx  %-8s 0x%" PRIx64 " 0x%" PRIx64 "\n", at,
			record.from >= BTS_MARK ? "mark" : "branch", record.from, record.to);
	}
	return NULL;
}

static struct error *show(struct view *view, const void *settings)
{
	(void)settings;
	CLEANUP(buffer_deinit) struct buffer text = {0};
	uint64_t count = 0;
	vector_each(thread, &view->threads) {
		if (view->threads.count > 1) {
			describe_thread(&text, *thread);
			buffer_append_byte(&text, '\n');
			view_flush(view, &text);
		}
		vector_each(piece, &(*thread)->pieces)
			if (view_goes_on(view))
				error_report((piece->type == CHUNK_BLOCKS
						      ? list_blocks
						      : list_hardware)(view, piece, &count));
	}
	fprintf(view->out, "%" PRIu64 " packets\n", count);
	return NULL;
}

VIEW_DEFINE_RUN(run, VIEW_HISTORY | VIEW_BLOCKS, show)

const struct command packets_command = {
	.name = "packets",
	.usage = "[OPTION...] [FILE]",
	.summary = "the recorder's raw stream: a line for each packet, then a count",
	.groups = (const struct option_group[]){VIEW_FILE_GROUP, {0}},
	.settings_size = sizeof(struct view_options),
	.run = run,
};
