/* Writes Callgrind's profile, with one event: instructions. Code that no shown call stands for
 * counts, with no line, towards the shown call around it, so the sum is every instruction that
 * ran. */
#include <inttypes.h>

#include "decoder/calls/coverage.h"
#include "decoder/export/formats.h"

#define OUTSIDE "[outside any call]"

struct callgrind_function {
	struct call call; /* one of the function's calls */
	uint64_t without_line;
};

struct callgrind_arc {
	uint32_t caller;
	uint32_t callee;
	struct call call;
	uint64_t calls;
	uint64_t inclusive;
};

struct callgrind_profile {
	const struct view *view;
	struct coverage coverage;
	VECTOR(struct callgrind_function) functions; /* the first is OUTSIDE */
	struct map function_index;
	VECTOR(struct callgrind_arc) arcs;
	struct map arc_index;
	VECTOR(uint32_t) stack;
	struct label_set names;
};

static void take_enter(struct callgrind_profile *self, const struct call *call)
{
	/* One function of a library can be called by several names. */
	uint64_t key =
		call->function->module->system ? (uintptr_t)call->label : (uintptr_t)call->function;
	uint32_t index = map_get(&self->function_index, key);
	if (!index) {
		index = self->functions.count;
		vector_push(&self->functions, (struct callgrind_function){*call});
		map_put(&self->function_index, key, index);
	}
	vector_push(&self->stack, index);
}

static void take_leave(struct callgrind_profile *self, const struct call_event *event)
{
	uint32_t callee = self->stack.items[--self->stack.count];
	uint32_t caller = self->stack.items[self->stack.count - 1];
	const uint64_t parts[] = {(uint64_t)caller << 32 | callee, event->call->site.address};
	uint64_t key = map_hash_bytes(parts, sizeof(parts));
	uint64_t index = map_get(&self->arc_index, key);
	/* The site of an inherited call is not known exactly, so any arc of the pair will do. */
	if (!index && event->call->continued)
		index = map_get(&self->arc_index, parts[0]);
	if (!index) {
		vector_push(&self->arcs, (struct callgrind_arc){caller, callee, *event->call});
		map_put(&self->arc_index, key, index = self->arcs.count);
		map_put(&self->arc_index, parts[0], index);
	}
	self->arcs.items[index - 1].calls += !event->call->continued;
	self->arcs.items[index - 1].inclusive += event->total.instructions;
}

static void take(void *context, struct call_event *event)
{
	struct callgrind_profile *self = context;
	if (event->kind == CALL_ENTER) {
		take_enter(self, event->call);
	} else if (event->kind == CALL_LEAVE) {
		take_leave(self, event);
	} else if (event->kind == CALL_BLOCK) {
		struct callgrind_function *around =
			&self->functions.items[self->stack.items[self->stack.count - 1]];
		const struct function *function = event->place->function;
		if (function && function == around->call.function && !function->module->system)
			coverage_take(&self->coverage, event);
		else
			around->without_line += event->item->count;
	}
}

/* Each name gets a number in brackets, which also keeps a name that starts with a bracket from
 * being read as such a number. */
static void put_name(struct callgrind_profile *self, const char *key, const char *name)
{
	fprintf(self->view->out, "%s=(%" PRIu32 ") %s\n", key,
		label_set_add(&self->names, name)->id + 1, name);
}

static void put_file(struct callgrind_profile *self, const char *key, struct source_line line)
{
	AUTO_FREE char *path = line.file ? source_line_path(line) : xstrdup("???");
	put_name(self, key, path);
}

/* Names the function that the next costs are in, or that the next call is to. */
static struct source_line put_function(struct callgrind_profile *self, uint32_t index, bool called)
{
	const struct call *call = &self->functions.items[index].call;
	struct source_line line = call_declaration(call);
	put_name(self, called ? "cob" : "ob", index ? call->function->module->name : "???");
	put_file(self, called ? "cfi" : "fl", line);
	put_name(self, called ? "cfn" : "fn", index ? call->label->text : OUTSIDE);
	return line;
}

static void write_lines(struct callgrind_profile *self)
{
	const struct function *function = NULL;
	const char *file = NULL;
	vector_each(insn, &self->coverage.insns) {
		if (insn->function != function) {
			function = insn->function;
			uint32_t index = map_get(&self->function_index, (uintptr_t)function);
			file = put_function(self, index, false).file;
		}
		struct source_line line = debug_info_line(insn->at.module, insn->at.address);
		if (line.file && line.file != file) {
			put_file(self, "fi", line);
			file = line.file;
		}
		fprintf(self->view->out, "%d %" PRIu64 "\n", line.file ? line.line : 0,
			insn->count);
	}
}

static void write_arc(struct callgrind_profile *self, const struct callgrind_arc *arc)
{
	const struct function *caller = self->functions.items[arc->caller].call.function;
	struct source_line from = put_function(self, arc->caller, false);
	struct source_line site = {0};
	if (caller && from.file && arc->call.site.module == caller->module)
		site = call_line(&arc->call);
	int line = site.file && !strcmp(site.file, from.file) ? site.line : 0;
	struct source_line to = put_function(self, arc->callee, true);
	fprintf(self->view->out, "calls=%" PRIu64 " %d\n%d %" PRIu64 "\n", arc->calls, to.line,
		line, arc->inclusive);
}

static void write_profile(struct callgrind_profile *self)
{
	FILE *out = self->view->out;
	uint64_t total = 0;
	vector_each(insn, &self->coverage.insns)
		total += insn->count;
	vector_each(function, &self->functions)
		total += function->without_line;
	AUTO_FREE char *program = view_program_name(self->view);
	fprintf(out,
		"# callgrind format\nversion: 1\ncreator: trview " PACKAGE_VERSION
		"\ncmd: %s\npositions: line\nevents: Ir\nsummary: %" PRIu64 "\n\n",
		program, total);
	write_lines(self);
	vector_each(function, &self->functions) {
		struct source_line line =
			put_function(self, function - self->functions.items, false);
		fprintf(out, "%d %" PRIu64 "\n", line.line, function->without_line);
	}
	/* Readers take the cost of an arc with no calls for the caller's own. */
	vector_each(arc, &self->arcs)
		if (arc->calls)
			write_arc(self, arc);
}

struct error *export_callgrind(struct view *view)
{
	struct callgrind_profile self = {view};
	/* The format has its own way with inlined code, which keeps it in the real function. */
	view->rules.inlines = false;
	vector_push(&self.functions, (struct callgrind_function){0});
	vector_push(&self.stack, 0);
	view_read_calls(view, (struct call_sink){take, &self}, READ_BLOCKS);
	coverage_finish(&self.coverage, 1);
	if (view_goes_on(view))
		write_profile(&self);
	coverage_deinit(&self.coverage);
	vector_deinit(&self.functions);
	vector_deinit(&self.arcs);
	vector_deinit(&self.stack);
	map_deinit(&self.function_index);
	map_deinit(&self.arc_index);
	label_set_deinit(&self.names);
	return NULL;
}
