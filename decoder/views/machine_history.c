#include "decoder/views/machine_history.h"

#include <inttypes.h>

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/kernel/ring_log.h"
#include "decoder/text/describe.h"
#include "decoder/views/common/turns.h"
#include "decoder/views/hit_walk.h"

#define MAX_INDENT 40
#define TEXT_COLUMN 44

struct machine_line {
	uint64_t time;
	uint64_t order;
	const struct trace_thread *thread;
	uint32_t depth;
	bool open;
	uint64_t count;   /* how many like lines in a row it stands for */
	const char *name; /* of a call */
	char *text;       /* of any other line */
	char *stack;      /* lines to go under it, or NULL */
};

typedef VECTOR(struct machine_line) machine_lines;

struct cpu_history {
	machine_lines lines;
	const struct trace_thread *last; /* which had the CPU at the end */
	uint64_t last_time;
	machine_lines open; /* that thread's open calls, outermost first */
};

struct machine_reader {
	struct view *view;
	size_t limit;
	VECTOR(struct cpu_history) cpus;
	uint64_t order;
	turn_list turns;     /* of the thread being read */
	machine_lines stack; /* its open calls */
};

static struct cpu_history *cpu_numbered(struct machine_reader *self, size_t number)
{
	while (self->cpus.count <= number)
		vector_push(&self->cpus, (struct cpu_history){0});
	return &self->cpus.items[number];
}

/* The idle thread of a CPU has no turns, and is known by its id. */
static struct cpu_history *cpu_at(struct machine_reader *self, const struct trace_thread *thread,
				  uint64_t time)
{
	if (thread->tid < 0)
		return cpu_numbered(self, (uint16_t)(-1 - thread->tid));
	size_t after = COUNT_UP_TO(&self->turns, time);
	return self->turns.count ? cpu_numbered(self, self->turns.items[after - !!after].cpu)
				 : NULL;
}

static int compare_lines(const void *left, const void *right)
{
	const struct machine_line *a = left, *b = right;
	return sorted_compare(a, b) ?: (a->order > b->order) - (a->order < b->order);
}

static void keep_latest(machine_lines *lines, size_t count)
{
	if (!lines->items)
		return;
	SORT_VECTOR(lines, compare_lines);
	size_t dropped = lines->count - MIN(count, lines->count);
	for (size_t i = 0; i < dropped; i++) {
		free(lines->items[i].text);
		free(lines->items[i].stack);
	}
	lines->count -= dropped;
	if (dropped)
		memmove(lines->items, lines->items + dropped, lines->count * sizeof(*lines->items));
}

static void add_line(struct machine_reader *self, struct cpu_history *cpu, struct machine_line line)
{
	struct machine_line *before =
		cpu && cpu->lines.count ? &cpu->lines.items[cpu->lines.count - 1] : NULL;
	if (before && line.name && before->name == line.name && before->order + 1 == line.order &&
	    before->depth == line.depth && before->thread == line.thread) {
		line.count += before->count;
		*before = line;
	} else if (cpu) {
		if (cpu->lines.count / 4 > self->limit)
			keep_latest(&cpu->lines, self->limit);
		vector_push(&cpu->lines, line);
	} else {
		free(line.text);
		free(line.stack);
	}
}

static void describe_hit(struct symbols *symbols, const struct hit *hit, struct machine_line *line)
{
	struct buffer text = {0}, stack = {0};
	hit_append(&text, symbols, hit);
	hit_append_stack(&stack, symbols, hit, NULL, 0);
	line->text = buffer_text(&text);
	line->stack = buffer_text(&stack);
}

static void take(void *context, struct call_event *event)
{
	struct machine_reader *self = context;
	struct cpu_history *cpu = cpu_at(self, event->thread, event->at.time);
	struct machine_line line = {event->at.time, self->order, event->thread, event->depth,
				    .count = 1};
	if (event->kind == CALL_ENTER) {
		line.name = event->call->label->text;
		vector_push(&self->stack, line);
	} else if (event->kind == CALL_HIT) {
		describe_hit(self->view->symbols, event->hit, &line);
	} else if (event->kind == CALL_GAP) {
		line.text = xasprintf("[gap: %s]", describe_gap(event->item->gap));
	} else {
		self->stack.count -= event->kind == CALL_LEAVE && event->end != CALL_UNFINISHED;
		return;
	}
	self->order++;
	add_line(self, cpu, line);
}

/* Marks the lines of the calls that the thread never left, and notes them where it was last. */
static void end_thread(struct machine_reader *self, const struct trace_thread *thread)
{
	vector_each(call, &self->stack) {
		struct cpu_history *cpu = cpu_at(self, thread, call->time);
		call->open = true;
		for (size_t i = 0; cpu && i < cpu->lines.count; i++)
			cpu->lines.items[i].open |= cpu->lines.items[i].order == call->order;
	}
	struct cpu_history *cpu = cpu_at(self, thread, UINT64_MAX);
	if (cpu && cpu->last == thread)
		vector_append(&cpu->open, self->stack.items, self->stack.count);
	self->stack.count = 0;
}

static void read_thread(struct machine_reader *self, const struct trace_thread *const *thread)
{
	self->turns = turns_read(self->view, thread, 1);
	vector_each(turn, &self->turns) {
		struct cpu_history *cpu = cpu_numbered(self, turn->cpu);
		add_line(self, cpu,
			 (struct machine_line){turn->times.begin, self->order++, *thread,
					       .count = 1, .text = xstrdup("[gets the CPU]")});
		if (turn->times.end >= cpu->last_time) {
			cpu->last = *thread;
			cpu->last_time = turn->times.end;
			cpu->open.count = 0;
		}
	}
	struct view one = *self->view;
	one.threads.items = (const struct trace_thread **)thread;
	one.threads.count = 1;
	view_read_calls(&one, (struct call_sink){take, self}, 0);
	end_thread(self, *thread);
	vector_deinit(&self->turns);
}

static void append_line(const struct view *view, struct buffer *text,
			const struct machine_line *line)
{
	CLEANUP(buffer_deinit) struct buffer age = {0};
	uint64_t end = view->trace->end_time;
	AUTO_FREE char *name = printable(trace_thread_name(line->thread));
	int indent = 2 * (int)MIN(line->depth, MAX_INDENT);
	describe_duration(&age, trace_nanoseconds(view->trace, end - MIN(end, line->time)));
	buffer_printf(text, "%12s [%7d] %-16s %c %*s%s", buffer_text(&age),
		      MAX(line->thread->tid, 0), name, line->open ? '>' : ' ', indent, "",
		      line->name ?: line->text);
	if (line->count > 1)
		buffer_printf(text, " x%" PRIu64, line->count);
	buffer_append_byte(text, '\n');
	AUTO_FREE char *margin = xasprintf("%*sat ", TEXT_COLUMN + indent, "");
	lines_indent(text, line->stack ?: "", margin);
}

static void write_cpu(struct machine_reader *self, size_t number, bool panicked)
{
	struct cpu_history *cpu = &self->cpus.items[number];
	CLEANUP(buffer_deinit) struct buffer text = {0};
	keep_latest(&cpu->lines, self->limit);
	buffer_printf(&text, "CPU %zu%s\n  BEFORE END      TID  THREAD\n", number,
		      panicked ? ", on which the kernel panicked" : "");
	bool elided = false;
	vector_each(call, &cpu->open) {
		if (cpu->lines.count && call->time < cpu->lines.items[0].time) {
			append_line(self->view, &text, call);
			elided = true;
		}
	}
	if (elided)
		buffer_printf(&text, "%*s\n", TEXT_COLUMN + 1, "...");
	vector_each(line, &cpu->lines)
		append_line(self->view, &text, line);
	if (cpu->last) {
		buffer_append_text(&text, "=> last in ");
		describe_thread(&text, cpu->last);
		buffer_printf(&text, " of process %d", cpu->last->pid);
		if (cpu->open.count)
			buffer_printf(&text, ", in %s", cpu->open.items[cpu->open.count - 1].name);
		buffer_append_byte(&text, '\n');
	}
	view_flush(self->view, &text);
}

void machine_history_write(struct view *view, size_t lines)
{
	struct machine_reader self = {view, lines};
	for (size_t i = 0; i < view->threads.count && view_goes_on(view); i++)
		read_thread(&self, &view->threads.items[i]);
	const char *reason = view->trace->recording.reason;
	bool panicked = !strncmp(reason, RING_PANIC_REASON, strlen(RING_PANIC_REASON));
	size_t first = panicked ? strtoul(reason + strlen(RING_PANIC_REASON), NULL, 10) : SIZE_MAX;
	bool any = first < self.cpus.count;
	if (any)
		write_cpu(&self, first, true);
	for (size_t i = 0; i < self.cpus.count; i++) {
		struct cpu_history *cpu = &self.cpus.items[i];
		if (i != first && cpu->lines.count) {
			fputs(any ? "\n" : "", view->out);
			write_cpu(&self, i, false);
			any = true;
		}
		keep_latest(&cpu->lines, 0);
		vector_deinit(&cpu->lines);
		vector_deinit(&cpu->open);
	}
	vector_deinit(&self.cpus);
	vector_deinit(&self.stack);
}
