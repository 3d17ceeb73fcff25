/* trview insns: the instructions that each thread ran, with their source lines. */
#include <inttypes.h>

#include "decoder/text/describe.h"
#include "decoder/views/commands.h"
#include "decoder/views/disassembly.h"

#define TEXT_COLUMN 58

struct insns_settings {
	struct view_options view;
	uint64_t last;
	bool intel;
	bool no_source;
};

struct insn_lister {
	struct view *view;
	const struct insns_settings *settings;
	struct disassembler disassembler;
	struct buffer text;
	uint64_t skip;   /* instructions before the first to show; UINT64_MAX while counting */
	uint64_t number; /* of the next instruction that passes the filters */
	struct source_line line;
	const struct module *withheld; /* the module whose gap was shown last */
};

static void list_source(struct insn_lister *self, const struct place *place, address_t address)
{
	struct source_line line = debug_info_line(place->module, address - place->bias);
	if (line.file && (line.file != self->line.file || line.line != self->line.line)) {
		terminal_color(self->view->terminal, &self->text, COLOR_GREEN);
		source_line_append(&self->text, line);
		terminal_color(self->view->terminal, &self->text, COLOR_NONE);
		buffer_append_byte(&self->text, '\n');
	}
	self->line = line;
}

static void list_location(struct insn_lister *self, const struct place *place, address_t address)
{
	buffer_printf(&self->text, "0x%012" PRIx64 " ", address);
	struct function *function = place->function;
	if (function)
		buffer_printf(&self->text, "<%s%s%+" PRId64 ">",
			      symbols_label(self->view->symbols, function)->text,
			      function->roles & FUNCTION_STUB ? "@plt" : "",
			      (int64_t)(address - place->bias - function->range.begin));
	else if (place->module->index)
		buffer_printf(&self->text, "<%s+0x%" PRIx64 ">", place->module->name,
			      address - place->bias);
}

static void list_block(struct insn_lister *self, const struct call_event *event)
{
	const struct flow_item *block = event->item;
	const struct module *module = event->place->module;
	if (module->state == MODULE_DIFFERS) {
		if (self->withheld != module)
			buffer_printf(&self->text, "[gap: %s differs]\n", module->name);
		self->withheld = module;
		self->number += block->count;
		return;
	}
	self->withheld = NULL;
	uint64_t position = event->at.spent.instructions;
	for (address_t address = block->begin; address < block->end;) {
		size_t before = self->text.size;
		if (!self->settings->no_source && self->number >= self->skip)
			list_source(self, event->place, address);
		size_t start = self->text.size;
		buffer_printf(&self->text, "%10" PRIu64 "  ", ++position);
		list_location(self, event->place, address);
		buffer_printf(&self->text, "%*s ",
			      (int)(TEXT_COLUMN - MIN(TEXT_COLUMN, self->text.size - start)), "");
		struct bytes code = {block->code + (address - block->begin), block->end - address};
		address += disassembler_append(&self->disassembler, &self->text, address, code);
		buffer_append_byte(&self->text, '\n');
		if (self->number++ < self->skip)
			self->text.size = before;
	}
}

static void take(void *context, struct call_event *event)
{
	struct insn_lister *self = context;
	if (event->kind == CALL_BLOCK && self->number + event->item->count <= self->skip) {
		self->number += event->item->count;
		return;
	}
	if (event->kind != CALL_BLOCK && self->number < self->skip)
		return;
	if (event->kind == CALL_BLOCK) {
		list_block(self, event);
	} else if (event->kind == CALL_GAP) {
		buffer_printf(&self->text, "[gap: %s]\n", describe_gap(event->item->gap));
	} else if (event->kind == CALL_EXEC) {
		buffer_append_text(&self->text, "[exec]\n");
	} else if (event->kind == CALL_ENTER && event->call->start == CALL_HANDLER) {
		buffer_append_byte(&self->text, '[');
		describe_signal_name(&self->text, event->call->signal);
		buffer_append_text(&self->text, "]\n");
	} else if (event->kind == CALL_STOP && event->place->module) { /* not for hits alone */
		if (!self->settings->no_source)
			list_source(self, event->place, event->item->begin);
		buffer_printf(&self->text, "%10s  ", "=>");
		list_location(self, event->place, event->item->begin);
		buffer_append_byte(&self->text, '\n');
	}
	view_flush(self->view, &self->text);
}

/* Lists all but the first `skip` instructions of a thread, and returns how many there are. */
static uint64_t read_thread(struct insn_lister *self, const struct trace_thread *thread,
			    uint64_t skip)
{
	struct view *view = self->view;
	struct call_source source = {view->symbols, thread, &view->rules, .blocks = true};
	CLEANUP(call_reader_close)
	struct call_reader *reader = call_reader_open(&source, (struct call_sink){take, self});
	self->number = 0;
	self->skip = skip;
	while (call_reader_advance(reader, 256) && view_goes_on(view))
		;
	return self->number;
}

static struct error *show(struct view *view, const void *settings)
{
	struct insn_lister self = {view, settings};
	disassembler_init(&self.disassembler, self.settings->intel);
	for (size_t i = 0; i < view->threads.count && view_goes_on(view); i++) {
		const struct trace_thread *thread = view->threads.items[i];
		buffer_append_text(&self.text, i ? "\n" : "");
		describe_thread(&self.text, thread);
		buffer_append_byte(&self.text, '\n');
		uint64_t count = self.settings->last ? read_thread(&self, thread, UINT64_MAX) : 0;
		self.line = (struct source_line){0};
		read_thread(&self, thread, count - MIN(count, self.settings->last));
	}
	buffer_deinit(&self.text);
	return NULL;
}

VIEW_DEFINE_RUN(run, VIEW_HISTORY | VIEW_SOME_CALLS | VIEW_BLOCKS, show)

static const struct option_spec specs[] = {
	{"last", 'n', "N", option_count, offsetof(struct insns_settings, last),
	 "only the last N instructions of each thread"},
	{"intel", 0, NULL, option_set, offsetof(struct insns_settings, intel),
	 "Intel syntax, and not AT&T"},
	{"no-source", 0, NULL, option_set, offsetof(struct insns_settings, no_source),
	 "no source lines"},
	{0},
};

const struct command insns_command = {
	.name = "insns",
	.usage = "[OPTION...] [FILE]",
	.summary = "the instructions that each thread ran, with source lines",
	.details = "Of the filters, -F, -N and -r choose among instructions.",
	.groups = VIEW_GROUPS(specs),
	.settings_size = sizeof(struct insns_settings),
	.run = run,
};
