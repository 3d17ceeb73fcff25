/* Writes lcov's tracefile. Every line, conditional branch and function that the debug information
 * knows is listed, whether or not it ran. A line's count is that of its busiest instruction, summed
 * over the functions that hold a copy of it. */
#include <inttypes.h>

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/export/formats.h"
#include "decoder/symbols/functions.h"
#include "decoder/views/common/gather.h"

enum fact_kind {
	FACT_FUNCTION,
	FACT_BRANCH,
	FACT_LINE
}; /* in the order of the file */

struct lcov_fact {
	const struct label *file;
	enum fact_kind kind;
	int line;
	const struct function *function;
	uint64_t address;
	uint64_t count;
	uint64_t taken;
};

struct lcov_collector {
	const struct view *view;
	struct coverage coverage;
	struct module *module;
	struct label_set files;
	struct map file_by_name; /* libdw's pointer to a name, to a label's id + 1 */
	VECTOR(struct lcov_fact) facts;
};

/* Returns the label of a line's file, or NULL for a file that is left out. */
static const struct label *file_of(struct lcov_collector *self, struct source_line line)
{
	if (!line.file || (source_is_system(line.file) && !self->view->options->nest_libcall))
		return NULL;
	if (!map_get(&self->file_by_name, (uintptr_t)line.file)) {
		AUTO_FREE char *path = source_line_path(line);
		AUTO_FREE char *real = realpath(path, NULL);
		map_put(&self->file_by_name, (uintptr_t)line.file,
			label_set_add(&self->files, real ? real : path)->id + 1);
	}
	return self->files.labels.items[map_get(&self->file_by_name, (uintptr_t)line.file) - 1];
}

static void add_line(void *context, struct range code, struct source_line line, bool is_statement)
{
	struct lcov_collector *self = context;
	const struct function *function = functions_find(self->module, code.begin);
	const struct label *file = file_of(self, line);
	if (!function || !file || (code.begin >= code.end && !is_statement))
		return;
	struct lcov_fact fact = {
		file,       FACT_LINE,
		line.line,  function->parent ? function->parent : function,
		code.begin, coverage_at(&self->coverage, self->module, code.begin)->count};
	struct insn insn;
	for (uint64_t at = code.begin; at < MIN(code.end, function->range.end); at += insn.length) {
		struct bytes bytes = module_bytes(self->module, at);
		if (!bytes.size || !insn_decode(&insn, at, bytes.data, bytes.size))
			break;
		const struct covered_insn *covered = coverage_at(&self->coverage, self->module, at);
		fact.count = MAX(fact.count, covered->count);
		if (insn.class == INSN_CONDITIONAL)
			vector_push(&self->facts,
				    (struct lcov_fact){file, FACT_BRANCH, line.line, fact.function,
						       at, covered->count, covered->taken});
	}
	vector_push(&self->facts, fact);
}

/* A function may jump back to its own start: in a loop, or in Go after growing its stack. */
static uint64_t count_calls(const struct lcov_collector *self, const struct function *function)
{
	uint64_t entry = function->range.begin;
	uint64_t calls = coverage_at(&self->coverage, self->module, entry)->count;
	struct insn insn;
	for (uint64_t at = entry;
	     calls && at < function->range.end && module_decode(self->module, at, &insn);
	     at += insn.length) {
		const struct covered_insn *covered = coverage_at(&self->coverage, self->module, at);
		if (insn.target == entry && insn.class != INSN_CALL)
			calls -= MIN(calls,
				     insn.class == INSN_JUMP ? covered->count : covered->taken);
	}
	return calls;
}

static void add_module(struct lcov_collector *self, struct module *module)
{
	self->module = module;
	functions_load(module);
	debug_info_visit_lines(module, add_line, self);
	vector_each(function, &module->functions) {
		if (!function->symbol || function->parent || function->roles & FUNCTION_STUB)
			continue;
		uint64_t entry = function->range.begin;
		struct source_line line = debug_info_declaration(module, entry);
		const struct label *file = file_of(self, line);
		uint64_t calls = count_calls(self, function);
		if (file)
			vector_push(&self->facts, (struct lcov_fact){file, FACT_FUNCTION, line.line,
								     function, entry, calls});
	}
}

static int compare_facts(const void *left, const void *right)
{
	const struct lcov_fact *a = left;
	const struct lcov_fact *b = right;
	if (a->file != b->file)
		return strcmp(a->file->text, b->file->text);
	if (a->kind != b->kind || a->line != b->line)
		return a->kind != b->kind ? (int)a->kind - (int)b->kind : a->line - b->line;
	const struct function *first = a->function;
	const struct function *second = b->function;
	if (first->module != second->module)
		return first->module->index < second->module->index ? -1 : 1;
	return first != second ? sorted_compare(first, second)
			       : sorted_compare(&a->address, &b->address);
}

struct lcov_summary {
	size_t found;
	size_t hit;
};

static void count_in(struct lcov_summary *summary, uint64_t count)
{
	summary->found++;
	summary->hit += count > 0;
}

/* Writes the facts of one kind about one line. */
static void write_line(FILE *out, const struct lcov_fact *first, const struct lcov_fact *end,
		       struct lcov_summary *summary)
{
	uint64_t sum = 0;
	uint64_t busiest = 0;
	for (const struct lcov_fact *fact = first; fact < end; fact++) {
		if (fact->kind == FACT_FUNCTION) {
			AUTO_FREE char *name = printable(fact->function->symbol);
			fprintf(out, "FN:%d,%s\nFNDA:%" PRIu64 ",%s\n", fact->line, name,
				fact->count, name);
			count_in(summary, fact->count);
		}
		for (int way = 0; fact->kind == FACT_BRANCH && way < 2; way++) {
			uint64_t count = way ? fact->taken : fact->count - fact->taken;
			fprintf(out, "BRDA:%d,0,%td,", fact->line, 2 * (fact - first) + way);
			fprintf(out, fact->count ? "%" PRIu64 "\n" : "-\n", count);
			count_in(summary, count);
		}
		busiest = MAX(busiest, fact->count);
		if (fact + 1 == end || fact[1].function != fact->function) {
			sum += busiest;
			busiest = 0;
		}
	}
	if (first->kind == FACT_LINE) {
		fprintf(out, "DA:%d,%" PRIu64 "\n", first->line, sum);
		count_in(summary, sum);
	}
}

/* Writes the record of one source file, and returns the first fact about the next. */
static const struct lcov_fact *write_file(FILE *out, const struct lcov_fact *fact,
					  const struct lcov_fact *end)
{
	static const char *const totals[] = {
		[FACT_FUNCTION] = "FN", [FACT_BRANCH] = "BR", [FACT_LINE] = "L"};
	const struct label *file = fact->file;
	fprintf(out, "TN:\nSF:%s\n", file->text);
	for (enum fact_kind kind = FACT_FUNCTION; kind <= FACT_LINE; kind++) {
		struct lcov_summary summary = {0};
		while (fact < end && fact->file == file && fact->kind == kind) {
			const struct lcov_fact *first = fact;
			while (fact < end && fact->file == file && fact->kind == kind &&
			       fact->line == first->line)
				fact++;
			write_line(out, first, fact, &summary);
		}
		fprintf(out, "%sF:%zu\n%sH:%zu\n", totals[kind], summary.found, totals[kind],
			summary.hit);
	}
	fputs("end_of_record\n", out);
	return fact;
}

struct error *export_lcov(struct view *view)
{
	struct lcov_collector self = {view};
	gather_coverage(view, &self.coverage);
	module_list modules = gather_modules(view->symbols);
	vector_each(module, &modules)
		if ((!(*module)->system || view->options->nest_libcall) && view_goes_on(view))
			add_module(&self, *module);
	SORT_VECTOR(&self.facts, compare_facts);
	size_t count = self.facts.count;
	for (const struct lcov_fact *fact = self.facts.items;
	     count && fact < self.facts.items + count;)
		fact = write_file(view->out, fact, self.facts.items + count);
	vector_deinit(&modules);
	vector_deinit(&self.facts);
	map_deinit(&self.file_by_name);
	label_set_deinit(&self.files);
	coverage_deinit(&self.coverage);
	return count || !view_goes_on(view)
		       ? NULL
		       : error_new("the program in %s has no source lines; build it with -g",
				   view->trace->name);
}
