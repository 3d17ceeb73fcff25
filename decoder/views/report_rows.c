#include "decoder/views/report_rows.h"

#include "decoder/text/describe.h"
#include "decoder/views/common/gather.h"

static void fill_distribution(const struct view *view, int64_t *values, struct cost sum,
			      const struct distribution *distribution, uint64_t calls)
{
	const uint64_t measures[] = {view_measure(view, sum),
				     distribution->sum / MAX(calls, 1),
				     calls ? distribution->least : 0,
				     distribution->most,
				     distribution_quantile(distribution, calls, 50),
				     distribution_quantile(distribution, calls, 99)};
	for (size_t i = 0; i < ARRAY_SIZE(measures); i++)
		values[i] = (int64_t)view_amount(view, measures[i]);
}

static struct report_row row_of_total(const struct view *view, const struct total *total,
				      enum report_key key)
{
	const struct function *function = total->call.function;
	struct report_row row = {0};
	struct buffer name = {0};
	if (key == REPORT_BY_THREAD) {
		describe_thread(&name, total->thread);
	} else if (key == REPORT_BY_MODULE) {
		buffer_append_text(&name, function->module->name);
	} else {
		buffer_append_text(&name, total->call.label->text);
		row.module = function->module->name;
		struct buffer line = {0};
		if (view->options->srcline)
			source_line_append(&line, call_declaration(&total->call));
		row.source = line.size ? buffer_text(&line) : NULL;
		if (!(function->roles & FUNCTION_WITHHELD))
			row.values[REPORT_SIZE] =
				(int64_t)(function->range.end - function->range.begin);
	}
	row.name = buffer_text(&name);
	fill_distribution(view, row.values + REPORT_TOTAL, total->total, &total->totals,
			  total->calls);
	fill_distribution(view, row.values + REPORT_SELF, total->self, &total->selves,
			  total->calls);
	row.values[REPORT_INSTRUCTIONS] = (int64_t)total->total.instructions;
	row.values[REPORT_SELF_INSTRUCTIONS] = (int64_t)total->self.instructions;
	row.values[REPORT_CALLS] = (int64_t)total->calls;
	return row;
}

/* Finds or adds the row with a name, and takes ownership of `name`. `index` numbers the names of
 * the rows. */
static struct report_row *row_named(report_rows *rows, struct label_set *index, char *name)
{
	uint32_t id = label_set_add(index, name)->id;
	if (id < rows->count)
		free(name);
	else
		vector_push(rows, (struct report_row){name});
	return &rows->items[id];
}

static void add_line(report_rows *rows, struct label_set *index, const struct view *view,
		     const struct covered_insn *insn)
{
	struct module *module = insn->at.module;
	if (module->system && !view->options->nest_libcall)
		return;
	struct source_line line = debug_info_line(module, insn->at.address);
	if (!line.file)
		return;
	AUTO_FREE char *path = source_line_path(line);
	struct report_row *row = row_named(rows, index, xasprintf("%s:%d", path, line.line));
	if (!row->source && insn->function)
		row->source = xstrdup(symbols_label(view->symbols, insn->function)->text);
	row->module = module->name;
	row->values[REPORT_INSTRUCTIONS] += (int64_t)insn->count;
	row->values[REPORT_CALLS] = MAX(row->values[REPORT_CALLS], (int64_t)insn->count);
}

static void read_lines(report_rows *rows, const struct view *view)
{
	CLEANUP(coverage_deinit) struct coverage coverage;
	CLEANUP(label_set_deinit) struct label_set index = {0};
	gather_coverage(view, &coverage);
	vector_each(insn, &coverage.insns)
		add_line(rows, &index, view, insn);
	if (!rows->count && view_goes_on(view))
		notice("no code that ran has source lines; build it with -g");
}

void report_rows_read(report_rows *rows, const struct view *view, enum report_key key,
		      uint32_t wanted)
{
	if (key == REPORT_BY_LINE) {
		read_lines(rows, view);
		return;
	}
	CLEANUP(totals_deinit)
	struct totals totals = {(enum totals_key)key, view->timed, wanted & REPORT_QUANTILES,
				wanted & REPORT_EXTREMES};
	gather_totals(view, &totals);
	vector_each(total, &totals.rows)
		if (total->thread)
			vector_push(rows, row_of_total(view, total, key));
}

static void add_side(report_rows *changes, struct label_set *index, report_rows *side,
		     bool is_before)
{
	vector_each(row, side) {
		struct report_row *change = row_named(changes, index, row->name);
		change->module = row->module;
		free(change->source);
		change->source = row->source;
		for (size_t i = 0; i < REPORT_COLUMNS; i++) {
			change->values[i] += is_before ? -row->values[i] : row->values[i];
			change->before[i] += is_before ? row->values[i] : 0;
		}
	}
	vector_deinit(side);
}

void report_rows_diff(report_rows *rows, report_rows *later)
{
	CLEANUP(label_set_deinit) struct label_set index = {0};
	report_rows changes = {0};
	add_side(&changes, &index, rows, true);
	add_side(&changes, &index, later, false);
	*rows = changes;
}

void report_rows_deinit(report_rows *rows)
{
	vector_each(row, rows) {
		free(row->name);
		free(row->source);
	}
	vector_deinit(rows);
}
