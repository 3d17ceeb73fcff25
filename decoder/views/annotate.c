/* trview annotate: each instruction of a function, with its count and its source line. */
#include <inttypes.h>

#include "base/printable.h"
#include "decoder/symbols/functions.h"
#include "decoder/views/commands.h"
#include "decoder/views/common/gather.h"
#include "decoder/views/disassembly.h"
#include "decoder/views/output/json.h"

#define NOTE_COLUMN 40

struct annotate_settings {
	struct view_options view;
	bool intel;
};

struct annotator {
	const struct view *view;
	bool as_json;
	struct disassembler disassembler;
	struct coverage coverage;
	struct json json; /* json.text also holds the output when that is plain text. */
	struct source_line line;
	const char *source_file; /* whose text is in `source` */
	struct buffer source;
};

typedef VECTOR(struct function *) function_list;

/* Appends the text of a source line, if its file is at hand. */
static void append_source(struct annotator *self, struct source_line line)
{
	if (self->source_file != line.file) {
		AUTO_FREE char *path = source_line_path(line);
		AUTO_CLOSE int fd = -1;
		self->source_file = line.file;
		self->source.size = 0;
		error_free(open_regular_file(path, &fd));
		if (fd >= 0)
			error_free(buffer_read_fd(&self->source, fd));
	}
	const char *start = buffer_text(&self->source);
	for (int i = 1; i < line.line && *start; i++) {
		start = strchrnul(start, '\n');
		start += *start != 0;
	}
	start += strspn(start, " \t");
	AUTO_FREE char *words = xasprintf("  %.*s", (int)strcspn(start, "\r\n"), start);
	for (char *tab = words; (tab = strchr(tab, '\t'));)
		*tab = ' ';
	printable_append(&self->json.text, words[2] ? words : "");
}

static void write_note(struct annotator *self, const struct function *function,
		       const struct insn *insn, const struct covered_insn *covered)
{
	struct buffer *text = &self->json.text;
	struct function *target = insn->class == INSN_CALL || insn->class == INSN_JUMP
					  ? functions_find(function->module, insn->target)
					  : NULL;
	if (insn->class == INSN_CONDITIONAL && covered->count)
		buffer_printf(text, " taken %" PRIu64 " (%.1f%%)", covered->taken,
			      100.0 * (double)covered->taken / (double)covered->count);
	else if (target && target != function)
		buffer_printf(text, " <%s>", symbols_label(self->view->symbols, target)->text);
}

static void write_insn(struct annotator *self, const struct function *function,
		       const struct insn *insn, const char *assembly,
		       const struct covered_insn *covered)
{
	const struct terminal *terminal = self->view->terminal;
	struct source_line line = debug_info_line(function->module, insn->address);
	struct buffer *text = &self->json.text;
	if (line.file && (line.file != self->line.file || line.line != self->line.line)) {
		terminal_color(terminal, text, COLOR_GREEN);
		source_line_append(text, line);
		append_source(self, line);
		terminal_color(terminal, text, COLOR_NONE);
		buffer_append_byte(text, '\n');
	}
	self->line = line;
	if (!covered->count)
		terminal_color(terminal, text, COLOR_DIM);
	buffer_printf(text, "%12" PRIu64 " %8" PRIx64 ":  %-*s", covered->count, insn->address,
		      NOTE_COLUMN, assembly);
	write_note(self, function, insn, covered);
	while (text->data[text->size - 1] == ' ')
		text->size--;
	if (!covered->count)
		terminal_color(terminal, text, COLOR_NONE);
	buffer_append_byte(text, '\n');
}

static void put_insn(struct annotator *self, const struct function *function,
		     const struct insn *insn, const char *assembly,
		     const struct covered_insn *covered)
{
	struct source_line line = debug_info_line(function->module, insn->address);
	struct json *json = &self->json;
	json_open(json, NULL, '{');
	json_number(json, "address", insn->address);
	json_text(json, "text", assembly);
	json_number(json, "count", covered->count);
	if (insn->class == INSN_CONDITIONAL)
		json_number(json, "taken", covered->taken);
	if (line.file) {
		AUTO_FREE char *path = source_line_path(line);
		json_text(json, "file", path);
		json_number(json, "line", line.line);
	}
	json_close(json, '}');
}

static void annotate_part(struct annotator *self, const struct function *part)
{
	CLEANUP(buffer_deinit) struct buffer assembly = {0};
	struct insn insn;
	for (uint64_t address = part->range.begin; address < part->range.end;
	     address += insn.length) {
		struct bytes code = module_bytes(part->module, address);
		if (!code.size)
			return;
		if (!insn_decode(&insn, address, code.data, code.size))
			insn = (struct insn){address, .length = 1};
		assembly.size = 0;
		disassembler_append(&self->disassembler, &assembly, address, code);
		(self->as_json ? put_insn
			       : write_insn)(self, part, &insn, buffer_text(&assembly),
					     coverage_at(&self->coverage, part->module, address));
	}
}

static uint64_t instructions_in(const struct coverage *coverage, const struct function *function)
{
	uint64_t count = 0;
	vector_each(insn, &coverage->insns)
		count += insn->function == function ? insn->count : 0;
	return count;
}

static void annotate(struct annotator *self, struct function *function)
{
	const char *name = symbols_label(self->view->symbols, function)->text;
	uint64_t count = instructions_in(&self->coverage, function);
	struct json *json = &self->json;
	self->line = (struct source_line){0};
	if (self->as_json) {
		json_open(json, NULL, '{');
		json_text(json, "name", name);
		json_text(json, "module", function->module->name);
		json_number(json, "count", count);
		json_open(json, "instructions", '[');
	} else {
		buffer_printf(&json->text,
			      "# %s in %s: %" PRIu64 " instructions ran\n#%11s %9s  INSTRUCTION\n",
			      name, function->module->name, count, "COUNT", "ADDRESS");
	}
	annotate_part(self, function);
	vector_each(part, &function->module->functions)
		if (part->parent == function)
			annotate_part(self, part);
	if (self->as_json) {
		json_close(json, ']');
		json_close(json, '}');
	}
	view_flush(self->view, &json->text);
}

/* The system's libraries are searched only if the program has no such function. */
static void find_functions(const struct view *view, function_list *found)
{
	module_list modules = gather_modules(view->symbols);
	for (int system = 0; system <= 1 && !found->count; system++) {
		vector_each(module, &modules) {
			if ((*module)->system != system)
				continue;
			functions_load(*module);
			vector_each(function, &(*module)->functions)
				if (!function->parent && !(function->roles & FUNCTION_STUB) &&
				    pattern_list_names(
					    &view->named, function,
					    symbols_label(view->symbols, function)->text))
					vector_push(found, function);
		}
	}
	vector_deinit(&modules);
}

static struct error *show(struct view *view, const void *context)
{
	const struct annotate_settings *settings = context;
	function_list found = {0};
	find_functions(view, &found);
	if (!found.count)
		return view_check_patterns(view)
			       ?: error_new("no module in %s has a function '%s'; it may have been "
					    "inlined, and `trview report` lists those that ran",
					    view->trace->name, view->operand);
	struct annotator self = {view, settings->view.json};
	disassembler_init(&self.disassembler, settings->intel);
	gather_coverage(view, &self.coverage);
	if (self.as_json) {
		json_open(&self.json, NULL, '{');
		json_open(&self.json, "functions", '[');
	}
	for (size_t i = 0; i < found.count && view_goes_on(view); i++) {
		buffer_append_text(&self.json.text, i && !self.as_json ? "\n" : "");
		annotate(&self, found.items[i]);
	}
	if (self.as_json) {
		json_close(&self.json, ']');
		json_close(&self.json, '}');
	}
	view_flush(view, &self.json.text);
	vector_deinit(&found);
	coverage_deinit(&self.coverage);
	buffer_deinit(&self.source);
	json_deinit(&self.json);
	return NULL;
}

VIEW_DEFINE_RUN(run, VIEW_HISTORY | VIEW_BLOCKS | VIEW_NEEDS_OPERAND, show)

static const struct option_spec specs[] = {
	{"intel", 0, NULL, option_set, offsetof(struct annotate_settings, intel),
	 "Intel syntax, and not AT&T"},
	VIEW_JSON_OPTION,
	{0},
};

const struct command annotate_command = {
	.name = "annotate",
	.usage = "[OPTION...] [FILE] FUNC",
	.summary = "each instruction of a function, with its count and source line",
	.details = "Of the filters, -F, -N and -r choose what is counted.",
	.groups = VIEW_GROUPS(specs),
	.settings_size = sizeof(struct annotate_settings),
	.run = run,
};
