#include "server/probe/kernel/flight.h"

#include <glob.h>
#include <stdio.h>

#include "base/clock.h"
#include "server/probe/kernel/ring_reader.h"
#include "server/probe/kernel/rings.h"
#include "server/save/output.h"

/* A trace is named by its time in UTC, so that the names sort by age. */
#define NAME_PREFIX "trstub.system."
#define NAME_SUFFIX ".trace"

struct flight {
	struct kernel *kernel;
	struct flight_options options;
	struct output output;
	uint64_t start_time;
	/* Reading a ring empties it, so each CPU's pages are kept for the next trace too. */
	VECTOR(struct buffer) pages;
	struct ring_reader *watcher;  /* NULL unless a probe has an action */
	bool tracing;                 /* as `traceon` and `traceoff` want it */
	bool paused;                  /* as the rings are */
	const struct routine *asking; /* whose `snapshot` has fired since the last tick */
	uint64_t snapshots;
	bool failed;
};

struct error *flight_create(struct kernel *kernel, const struct flight_options *options,
			    struct flight **result)
{
	struct flight *flight = *result = xmalloc(sizeof(*flight));
	*flight = (struct flight){kernel, *options,
				  .tracing = probe_list_starts_tracing(&kernel->probes, true)};
	return output_init(&flight->output, options->output);
}

void flight_destroy(struct flight **pointer)
{
	AUTO_FREE struct flight *flight = *pointer;
	if (!flight)
		return;
	if (flight->watcher)
		probe_list_report_counts(&flight->kernel->probes);
	ring_reader_discard(&flight->watcher);
	vector_each(pages, &flight->pages)
		buffer_deinit(pages);
	vector_deinit(&flight->pages);
	output_deinit(&flight->output);
	*pointer = NULL;
}

static void ask_for_snapshot(void *context, pid_t tid, const struct routine *routine)
{
	(void)tid;
	((struct flight *)context)->asking = routine;
}

struct error *flight_start(struct flight *flight)
{
	flight->start_time = trace_now();
	if (flight->kernel->watch.prefix)
		flight->watcher = ring_reader_create(&(struct ring_reader_options){
			flight->kernel, .tracing = &flight->tracing, .context = flight,
			.snapshot = ask_for_snapshot});
	return rings_start(flight->kernel, NULL);
}

uint64_t flight_tick(struct flight *flight)
{
	uint64_t next = ring_reader_tick(flight->watcher, &flight->kernel->watch);
	if (flight->tracing == flight->paused)
		rings_switch(flight->kernel, flight->tracing);
	flight->paused = !flight->tracing;
	if (flight->asking && flight->snapshots++ < flight->options.max_snapshots) {
		AUTO_FREE char *reason =
			xasprintf("snapshot at a hit of %s", flight->asking->site.about.name);
		flight_save(flight, reason);
		if (flight->snapshots == flight->options.max_snapshots)
			notice("probes will take no more snapshots; --max-snapshots allows more");
	}
	flight->asking = NULL;
	return next;
}

void flight_finish_watching(struct flight *flight)
{
	ring_reader_drain(flight->watcher, &flight->kernel->watch);
	flight_tick(flight);
}

const char *flight_folder(const struct flight *flight)
{
	return *flight->output.folder ? flight->output.folder : NULL;
}

static void keep_page(void *context, unsigned cpu, const uint8_t page[RING_PAGE_BYTES])
{
	struct flight *flight = context;
	while (flight->pages.count <= cpu)
		vector_push(&flight->pages, (struct buffer){0});
	buffer_append(&flight->pages.items[cpu], page, RING_PAGE_BYTES);
}

/* Keeps about as much as the ring itself holds. */
static void drop_oldest(struct buffer *pages, size_t ring_bytes)
{
	size_t room = align_up(ring_bytes + ring_bytes / 64, RING_PAGE_BYTES) + 2 * RING_PAGE_BYTES;
	if (pages->size <= room)
		return;
	memmove(pages->data, pages->data + pages->size - room, room);
	pages->size = room;
	ring_page_mark_loss(pages->data);
}

static struct error *write_trace(struct flight *flight, int fd, const char *reason, uint64_t end)
{
	struct trace_writer *writer = trace_writer_to_fd(fd);
	trace_writer_use_counter(writer, end, 0); /* The time that saving takes is no part of it. */
	struct chunk_sink sink = chunk_sink_to_writer(writer);
	size_t routines = flight->kernel->routines->count;
	ring_reader_describe_machine(sink, reason);
	struct ring_reader *reader = ring_reader_create(&(struct ring_reader_options){
		flight->kernel, sink, flight->start_time, true, &(bool){true}});
	vector_each(pages, &flight->pages) {
		drop_oldest(pages, flight->kernel->folder.ring_bytes);
		for (size_t at = 0; at < pages->size; at += RING_PAGE_BYTES)
			ring_reader_add_page(reader, pages - flight->pages.items, pages->data + at);
	}
	ring_reader_finish(&reader, end);
	routines_truncate(flight->kernel->routines, routines);
	return trace_writer_finish(writer);
}

static void remove_old_traces(const struct flight *flight)
{
	CLEANUP(buffer_deinit) struct buffer pattern = {0};
	for (const char *at = flight->output.folder; *at; at++)
		buffer_printf(&pattern, "%s%c", *at == '/' ? "" : "\\", *at);
	buffer_append_text(&pattern, NAME_PREFIX "[0-9]*" NAME_SUFFIX);
	glob_t found;
	if (glob(buffer_text(&pattern), 0, NULL, &found) != 0)
		return;
	for (size_t i = 0; i + flight->options.keep < found.gl_pathc; i++)
		unlink(found.gl_pathv[i]);
	globfree(&found);
}

static char *dated_name(const char *folder)
{
	uint64_t now = clock_read(CLOCK_REALTIME);
	time_t seconds = (time_t)(now / NANOSECONDS_PER_SECOND);
	char date[32];
	strftime(date, sizeof(date), "%Y%m%d-%H%M%S", gmtime_r(&seconds, &(struct tm){0}));
	return xasprintf("%s" NAME_PREFIX "%s.%06u" NAME_SUFFIX, folder, date,
			 (unsigned)(now % NANOSECONDS_PER_SECOND / 1000));
}

static struct error *save(struct flight *flight, const char *reason, uint64_t end)
{
	CLEANUP(output_deinit) struct output dated = {0};
	CLEANUP(staged_file_close) struct staged_file file = {-1};
	AUTO_FREE char *name = flight->output.name ? NULL : dated_name(flight->output.folder);
	AUTO_FREE char *path = NULL;
	struct output *output = name ? &dated : &flight->output;
	if (name)
		TRY(output_init(&dated, name));
	TRY(output_begin(output, &file));
	TRY(write_trace(flight, file.fd, reason, end));
	TRY(output_name(output, &file, 0, &path));
	if (name && flight->options.keep)
		remove_old_traces(flight);
	notice("saved %s: %s", path, reason);
	return NULL;
}

void flight_save(struct flight *flight, const char *reason)
{
	uint64_t now = trace_now();
	ftrace_folder_read(&flight->kernel->folder, now, keep_page, flight);
	flight->failed |= error_report(save(flight, reason, now));
}

bool flight_has_failed(const struct flight *flight)
{
	return flight->failed;
}
