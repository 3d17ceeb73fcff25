#include "server/probe/locate/usdt.h"

#include "base/reader.h"

#define NOTE_TYPE 3

void usdt_read(const struct binary *binary, marker_list *markers)
{
	uint64_t base = module_find_section(&binary->module, ".stapsdt.base").header.sh_addr;
	Elf_Scn *section = module_find_section(&binary->module, ".note.stapsdt").handle;
	Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
	GElf_Nhdr note;
	for (size_t at = 0, name, body;
	     data && (at = gelf_getnote(data, at, &note, &name, &body));) {
		struct reader reader = reader_over((const char *)data->d_buf + body, note.n_descsz);
		struct marker marker = {reader_number(&reader, 8)};
		/* A tool may have moved the file's addresses since the note was made. */
		uint64_t base_then = reader_number(&reader, 8), moved = base ? base - base_then : 0;
		marker.semaphore = reader_number(&reader, 8);
		marker.provider = reader_text(&reader);
		marker.name = reader_text(&reader);
		marker.arguments = reader_text(&reader);
		marker.address += moved;
		marker.semaphore += marker.semaphore ? moved : 0;
		if (note.n_type == NOTE_TYPE && !reader.failure)
			vector_push(markers, marker);
	}
}

static bool push_register(struct buffer *code, const char **text)
{
	size_t length = strcspn(++*text, ",) ");
	AUTO_FREE char *name = xasprintf("%.*s", (int)length, *text);
	*text += length;
	bool high = length == 2 && name[1] == 'h';
	if (high)
		name[1] = 'l';
	unsigned size;
	int number = register_named(name, &size);
	/* A symbol before (%rip) stands for its whole address. */
	if (number == DWARF_RIP)
		code_constant(code, 0);
	else
		code_register(code, number);
	if (high)
		CODE(code, OP_CONST8, 8, OP_RSH_UNSIGNED);
	return number >= 0;
}

/* Pushes a displacement, which is a sum of numbers and symbols. */
static bool push_displacement(struct buffer *code, const struct binary *binary, const char **text)
{
	code_constant(code, 0);
	while (**text && **text != '(') {
		char *end;
		int64_t number = (int64_t)strtoull(*text, &end, 0);
		if (end != *text) {
			code_add(code, number);
			*text = end;
			continue;
		}
		*text += **text == '+';
		size_t length = strcspn(*text, "+-(");
		AUTO_FREE char *name =
			xasprintf("%.*s", (int)MIN(length, strcspn(*text, ".")), *text);
		const struct binary_symbol *symbol = binary_symbol_named(binary, name);
		if (!symbol || !length)
			return false;
		code_file_address(code, symbol->range.begin);
		CODE(code, OP_ADD);
		*text += length;
	}
	return true;
}

/* Pushes the address DISPLACEMENT(%BASE,%INDEX,SCALE), in which any part may be missing. */
static bool push_address(struct buffer *code, const struct binary *binary, const char *text)
{
	if (!push_displacement(code, binary, &text))
		return false;
	text += *text == '(';
	if (*text == '%') {
		if (!push_register(code, &text))
			return false;
		CODE(code, OP_ADD);
	}
	if (text[0] != ',' || text[1] != '%')
		return true;
	text++;
	if (!push_register(code, &text))
		return false;
	code_constant(code, *text == ',' ? strtoul(text + 1, NULL, 0) : 1);
	CODE(code, OP_MUL, OP_ADD);
	return true;
}

static void read_argument(const struct binary *binary, const char *text, struct event_arg *arg)
{
	const char *at = strchr(text, '@');
	long size = at ? strtol(text, NULL, 10) : 8;
	struct type *type = &arg->value.type;
	*type = type_integer(size >= -8 && size <= 8 && size ? labs(size) : 8, size < 0);
	if (at && at > text && at[-1] == 'f')
		*type = (struct type){TYPE_FLOAT, type->size, true, FORMAT_FLOAT};
	else if (size == 8) /* The note does not say whether this is a pointer. */
		type->format = FORMAT_AUTO;
	text = at ? at + 1 : text;
	bool known;
	if (*text == '%') {
		known = push_register(&arg->code, &text);
	} else if (*text == '$') {
		text++;
		known = push_displacement(&arg->code, binary, &text);
	} else {
		known = push_address(&arg->code, binary, text);
		arg->value.place = VALUE_IN_MEMORY;
	}
	if (!known)
		arg->code.size = 0;
}

void usdt_arguments(const struct binary *binary, const struct marker *marker,
		    event_arg_list *event_args)
{
	AUTO_FREE char *copy = xstrdup(marker->arguments);
	for (char *rest, *word = strtok_r(copy, " ", &rest); word;
	     word = strtok_r(NULL, " ", &rest)) {
		struct event_arg arg = {xasprintf("arg%zu", event_args->count + 1)};
		read_argument(binary, word, &arg);
		vector_push(event_args, arg);
	}
}
