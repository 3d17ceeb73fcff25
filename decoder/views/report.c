/* trview report: chooses the columns and the order of a table of costs, and writes the table. */
#include <inttypes.h>

#include "base/printable.h"
#include "decoder/views/commands.h"
#include "decoder/views/output/json.h"
#include "decoder/views/report_rows.h"

#define WIDTH 10
#define RULE "===================="
#define SORT_BY_NAME REPORT_COLUMNS

struct report_settings {
	struct view_options view;
	const char *fields;
	const char *sort;
	const char *by;
	const char *diff;
	uint64_t top;
	bool percent;
	bool average_total;
	bool average_self;
};

struct report_layout {
	const struct view *view;
	const struct report_settings *settings;
	enum report_key key;
	uint32_t chosen;
	unsigned order[REPORT_COLUMNS + 1];
	size_t order_count;
	int widths[REPORT_COLUMNS];
};

static const struct column columns[] = {
	[REPORT_TOTAL] = {"total", "Total time", "Total insn"},
	[REPORT_TOTAL_AVERAGE] = {"total-avg", "Total avg", .alias = "avg"},
	[REPORT_TOTAL_LEAST] = {"total-min", "Total min", .alias = "min"},
	[REPORT_TOTAL_MOST] = {"total-max", "Total max", .alias = "max"},
	[REPORT_TOTAL_MEDIAN] = {"total-median", "Total med", .alias = "median"},
	[REPORT_TOTAL_P99] = {"total-p99", "Total p99", .alias = "p99"},
	[REPORT_SELF] = {"self", "Self time", "Self insn"},
	[REPORT_SELF_AVERAGE] = {"self-avg", "Self avg"},
	[REPORT_SELF_LEAST] = {"self-min", "Self min"},
	[REPORT_SELF_MOST] = {"self-max", "Self max"},
	[REPORT_SELF_MEDIAN] = {"self-median", "Self med"},
	[REPORT_SELF_P99] = {"self-p99", "Self p99"},
	[REPORT_INSTRUCTIONS] = {"insns", "Total insn", .alias = "instructions"},
	[REPORT_SELF_INSTRUCTIONS] = {"self-insns", "Self insn", .alias = "self-instructions"},
	[REPORT_SIZE] = {"size", "Size"},
	[REPORT_CALLS] = {"calls", "Calls", .alias = "call"},
	{0},
};

static const struct {
	const char *name;
	const char *heading;
} keys[] = {
	[REPORT_BY_FUNCTION] = {"function", "Function"},
	[REPORT_BY_MODULE] = {"module", "Module"},
	[REPORT_BY_THREAD] = {"thread", "Thread"},
	[REPORT_BY_LINE] = {"line", "Line"},
};

static bool shows(const struct report_layout *layout, unsigned column)
{
	return layout->chosen & COLUMN_BIT(column);
}

static struct error *choose_key(struct report_layout *layout)
{
	const char *by = layout->settings->by ? layout->settings->by : "function";
	for (layout->key = 0; layout->key < ARRAY_SIZE(keys); layout->key++)
		if (!strcmp(by, keys[layout->key].name))
			return NULL;
	return usage_error("--by takes function, line, module or thread, and not '%s'", by);
}

static struct error *choose_order(struct report_layout *layout)
{
	AUTO_FREE char *copy = layout->settings->sort ? xstrdup(layout->settings->sort) : NULL;
	for (char *rest = copy, *name;
	     layout->order_count < REPORT_COLUMNS && (name = strsep(&rest, ","));) {
		unsigned *column = &layout->order[layout->order_count++];
		*column = SORT_BY_NAME;
		if (!strcmp(name, "func") || !strcmp(name, "name"))
			continue;
		TRY(columns_find(columns, name, column));
		if (layout->settings->average_self && *column > REPORT_TOTAL &&
		    *column < REPORT_SELF)
			*column += REPORT_SELF;
		layout->chosen |= COLUMN_BIT(*column);
	}
	if (!layout->order_count && layout->chosen)
		layout->order[layout->order_count++] = __builtin_ctz(layout->chosen);
	return NULL;
}

static struct error *choose_layout(struct report_layout *layout)
{
	const struct report_settings *settings = layout->settings;
	const uint32_t spread = COLUMN_BIT(1) | COLUMN_BIT(2) | COLUMN_BIT(3);
	const uint32_t of_lines = COLUMN_BIT(REPORT_INSTRUCTIONS) | COLUMN_BIT(REPORT_CALLS);
	TRY(choose_key(layout));
	layout->chosen = (settings->average_total ? spread << REPORT_TOTAL : 0) |
			 (settings->average_self ? spread << REPORT_SELF : 0);
	if (!layout->chosen)
		layout->chosen = COLUMN_BIT(REPORT_TOTAL) | COLUMN_BIT(REPORT_SELF) |
				 COLUMN_BIT(REPORT_CALLS);
	if (layout->key == REPORT_BY_LINE)
		layout->chosen = of_lines;
	TRY(columns_choose(columns, settings->fields, &layout->chosen));
	TRY(choose_order(layout));
	if (layout->key == REPORT_BY_LINE && layout->chosen & ~of_lines)
		return usage_error(
			"a line has only the columns insns and calls, which is how often it ran");
	if (layout->key == REPORT_BY_LINE)
		TRY(view_need_blocks(layout->view));
	if (settings->percent && !settings->diff)
		return usage_error("--percent needs --diff");
	return NULL;
}

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct report_layout *layout = context;
	const struct report_row *a = left;
	const struct report_row *b = right;
	for (size_t i = 0; i < layout->order_count && layout->order[i] != SORT_BY_NAME; i++) {
		int64_t first = llabs(a->values[layout->order[i]]);
		int64_t second = llabs(b->values[layout->order[i]]);
		if (first != second)
			return first > second ? -1 : 1;
	}
	return strcmp(a->name, b->name);
}

static void append_cell(const struct report_layout *layout, struct buffer *text,
			const struct report_row *row, unsigned column)
{
	int64_t value = row->values[column];
	if (layout->settings->percent) {
		if (row->before[column] || !value)
			buffer_printf(text, "%+.2f%%",
				      100.0 * (double)value / (double)MAX(row->before[column], 1));
		else
			buffer_append_text(text, "new");
		return;
	}
	if (layout->settings->diff)
		buffer_append_byte(text, value < 0 ? '-' : '+');
	if (column < REPORT_INSTRUCTIONS)
		view_append_amount(layout->view, text, llabs(value));
	else
		buffer_printf(text, "%lld", llabs(value));
}

static void measure_columns(struct report_layout *layout, const report_rows *rows)
{
	CLEANUP(buffer_deinit) struct buffer cell = {0};
	for (unsigned column = 0; column < REPORT_COLUMNS; column++) {
		layout->widths[column] = WIDTH;
		for (size_t i = 0; i < rows->count && shows(layout, column); i++, cell.size = 0) {
			append_cell(layout, &cell, &rows->items[i], column);
			layout->widths[column] = MAX(layout->widths[column], (int)cell.size);
		}
	}
}

static void write_heading(const struct report_layout *layout, struct buffer *text)
{
	for (unsigned column = 0; column < REPORT_COLUMNS; column++) {
		const char *heading = column_heading(&columns[column], layout->view->timed);
		if (layout->key == REPORT_BY_LINE && column == REPORT_CALLS)
			heading = "Runs";
		if (shows(layout, column))
			buffer_printf(text, "  %*s", layout->widths[column], heading);
	}
	buffer_printf(text, "  %s\n", keys[layout->key].heading);
	for (unsigned column = 0; column < REPORT_COLUMNS; column++)
		if (shows(layout, column))
			buffer_printf(text, "  %.*s", layout->widths[column], RULE);
	buffer_append_text(text, "  " RULE "\n");
}

static void write_row(const struct report_layout *layout, struct buffer *text,
		      const struct report_row *row)
{
	CLEANUP(buffer_deinit) struct buffer cell = {0};
	for (unsigned column = 0; column < REPORT_COLUMNS; column++, cell.size = 0) {
		if (!shows(layout, column))
			continue;
		append_cell(layout, &cell, row, column);
		int64_t change = layout->settings->diff ? row->values[column] : 0;
		if (change)
			terminal_color(layout->view->terminal, text,
				       change > 0 ? COLOR_RED : COLOR_GREEN);
		buffer_printf(text, "  %*s", layout->widths[column], buffer_text(&cell));
		if (change)
			terminal_color(layout->view->terminal, text, COLOR_NONE);
	}
	buffer_printf(text, "  %s",
		      layout->key == REPORT_BY_LINE ? basename(row->name) : row->name);
	if (row->source)
		buffer_printf(text, " [%s]", row->source);
	buffer_append_byte(text, '\n');
}

static void write_text(struct report_layout *layout, const report_rows *rows)
{
	const struct view *view = layout->view;
	CLEANUP(buffer_deinit) struct buffer text = {0};
	if (layout->settings->diff) {
		AUTO_FREE char *base = printable(view->trace->name);
		AUTO_FREE char *later = printable(layout->settings->diff);
		buffer_printf(&text, "#\n# changes from %s to %s\n#\n", base, later);
	}
	measure_columns(layout, rows);
	terminal_color(view->terminal, &text, COLOR_BOLD);
	write_heading(layout, &text);
	terminal_color(view->terminal, &text, COLOR_NONE);
	vector_each(row, rows)
		write_row(layout, &text, row);
	view_flush(view, &text);
}

static void write_json_values(const struct report_layout *layout, struct json *json,
			      const int64_t *values)
{
	for (unsigned column = 0; column < REPORT_COLUMNS; column++)
		if (shows(layout, column))
			json_format(json, columns[column].name, "%" PRId64, values[column]);
}

static void write_json(const struct report_layout *layout, const report_rows *rows)
{
	CLEANUP(json_deinit) struct json json = {0};
	json_open(&json, NULL, '{');
	json_text(&json, "unit", layout->view->timed ? "ns" : "instructions");
	json_open(&json, "rows", '[');
	vector_each(row, rows) {
		json_open(&json, NULL, '{');
		json_text(&json, "name", row->name);
		if (row->module)
			json_text(&json, "module", row->module);
		if (row->source)
			json_text(&json, layout->key == REPORT_BY_LINE ? "function" : "source",
				  row->source);
		write_json_values(layout, &json, row->values);
		if (layout->settings->diff) {
			json_open(&json, "before", '{');
			write_json_values(layout, &json, row->before);
			json_close(&json, '}');
		}
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_close(&json, '}');
	view_flush(layout->view, &json.text);
}

static struct error *show(struct view *view, const void *context)
{
	const struct report_settings *settings = context;
	struct report_layout layout = {view, settings};
	TRY(choose_layout(&layout));
	CLEANUP(view_file_close) struct view_file file = {0};
	CLEANUP(view_deinit) struct view later = {0};
	if (settings->diff) {
		TRY(view_file_open(&file, settings->diff, settings->view.sysroot));
		TRY(view_init_like(&later, view, &file));
		/* Instructions are what any two traces have in common. */
		view->timed = later.timed = view->timed && later.timed;
	}
	CLEANUP(report_rows_deinit) report_rows rows = {0};
	report_rows_read(&rows, view, layout.key, layout.chosen);
	if (settings->diff) {
		report_rows later_rows = {0};
		report_rows_read(&later_rows, &later, layout.key, layout.chosen);
		report_rows_diff(&rows, &later_rows);
	}
	if (!view_goes_on(view))
		return NULL;
	if (rows.count)
		qsort_r(rows.items, rows.count, sizeof(*rows.items), compare_rows, &layout);
	report_rows shown = {rows.items,
			     settings->top ? MIN(settings->top, rows.count) : rows.count};
	if (settings->view.json)
		write_json(&layout, &shown);
	else
		write_text(&layout, &shown);
	return NULL;
}

VIEW_DEFINE_RUN(run, VIEW_HISTORY, show)

#define AT(field) offsetof(struct report_settings, field)

static const struct option_spec specs[] = {
	{"output-fields", 'f', "COLUMN,...", option_text, AT(fields),
	 "the columns, or with + more of them, or all: total and self, each also with -avg, -min, "
	 "-max, -median or -p99; insns, self-insns, size and calls"},
	{"sort", 's', "COLUMN,...", option_text, AT(sort), "sort by these, or by func"},
	{"by", 0, "WHAT", option_text, AT(by), "a row for each function, line, module or thread"},
	{"top", 'n', "N", option_count, AT(top), "only the first N rows"},
	{"diff", 0, "OTHER", option_text, AT(diff), "show what has changed in the trace OTHER"},
	{"percent", 0, NULL, option_set, AT(percent), "give those changes in percent"},
	{"avg-total", 0, NULL, option_set, AT(average_total),
	 "average, least and most of the total"},
	{"avg-self", 0, NULL, option_set, AT(average_self), "the same for the self time"},
	VIEW_ON_CPU_OPTION,
	VIEW_JSON_OPTION,
	{0},
};

const struct command report_command = {
	.name = "report",
	.usage = "[OPTION...] [FILE]",
	.summary = "total time, self time and calls of each function",
	.details =
		"A recursive call's time counts once in the total. Where calls have no times, the\n"
		"numbers are instructions.",
	.groups = VIEW_GROUPS(specs),
	.settings_size = sizeof(struct report_settings),
	.run = run,
};
