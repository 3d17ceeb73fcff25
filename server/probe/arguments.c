/* Translates uftrace's argument specs, which -A and -R take, into the probe language. */
#include <ctype.h>

#include "base/command.h"
#include "server/probe/request.h"

#define STACK_PREFIX "stack+"

struct argument_spec {
	char *name;  /* argN, fpargN or retval */
	char letter; /* the format's letter, or 0 */
	unsigned long bits;
	char *home; /* a register or a slot of the stack, or NULL */
};

/* Parses `item`, and cuts it into the strings that `spec` points to. */
static struct error *read_spec(char *item, struct argument_spec *spec)
{
	*spec = (struct argument_spec){item, .home = strchr(item, '%')};
	if (spec->home)
		*spec->home++ = 0;
	char *format = strchr(item, '/');
	if (format)
		*format++ = 0;
	bool real = name_number(item, "fparg");
	if (!real && !name_number(item, "arg") && strcmp(item, "retval") != 0)
		return error_new("'%s' is not argN, fpargN or retval", item);
	if (format && isalpha((uint8_t)*format))
		spec->letter = *format++;
	if (real)
		spec->letter = 'f';
	if (spec->letter && !strchr("diuxoscfpSet", spec->letter))
		return error_new("'%c' is no format; choose one of d, i, u, x, o, s, c, f, p and S",
				 spec->letter);
	if (!format || spec->letter == 'e' || spec->letter == 't')
		return NULL;
	char *end;
	spec->bits = strtoul(format, &end, 10);
	bool small = spec->bits == 8 || spec->bits == 16;
	if (spec->bits == 80 && real && !*end)
		return NULL;
	if (*end ||
	    (*format && spec->bits != 32 && spec->bits != 64 && (!small || spec->letter == 'f')))
		return error_new("'%s' is no size here; choose %s32 or 64", format,
				 spec->letter == 'f' ? "" : "8, 16, ");
	return NULL;
}

static void append_source(struct buffer *text, const struct argument_spec *spec)
{
	if (spec->home && !strncasecmp(spec->home, STACK_PREFIX, strlen(STACK_PREFIX))) {
		buffer_printf(text, "$stack%s", spec->home + strlen(STACK_PREFIX));
	} else if (spec->home) {
		buffer_append_byte(text, '%');
		for (const char *at = spec->home; *at; at++)
			buffer_append_byte(text, tolower((uint8_t)*at));
	} else if (spec->letter == 'f' && spec->name[0] != 'f') {
		buffer_printf(text, spec->name[0] == 'r' ? "%%xmm0" : "$fp%s", spec->name);
	} else {
		buffer_printf(text, spec->name[0] == 'r' && spec->letter ? "%%rax" : "$%s",
			      spec->name);
	}
}

static void append_spec(struct buffer *text, const struct argument_spec *spec)
{
	static const char *const formats[] = {['s'] = "string", ['S'] = "string", ['c'] = "char",
					      ['p'] = "symbol", ['e'] = "s32",    ['t'] = "x64"};
	uint8_t letter = spec->letter ? spec->letter : 'd';
	bool on_stack = spec->home && !strncasecmp(spec->home, STACK_PREFIX, strlen(STACK_PREFIX));
	if (spec->bits == 80) { /* A long double is never in a register. */
		buffer_printf(
			text, " %s=+%lu(%%rsp):f80", spec->name,
			8 * (on_stack ? strtoul(spec->home + strlen(STACK_PREFIX), NULL, 10) : 1));
		return;
	}
	buffer_printf(text, " %s=%s", spec->name, letter == 'S' ? "+0(+0(" : "");
	append_source(text, spec);
	if (letter == 'S') /* A std::string starts with a pointer to its text. */
		buffer_append_text(text, "))");
	if (letter < ARRAY_SIZE(formats) && formats[letter])
		buffer_printf(text, ":%s", formats[letter]);
	else if (letter != 'd' || spec->bits)
		buffer_printf(text, ":%c%lu", letter == 'i' ? 's' : letter,
			      spec->bits ? spec->bits : 64);
}

static struct error *add(probe_list *list, const char *option, const char *typed, const char *name,
			 enum site_kind kind, struct buffer *fields)
{
	TRY(probe_list_add(list, kind, option, typed,
			   xasprintf("\"%s%s\"%s", name, kind == SITE_RESULT ? "%return" : "",
				     buffer_text(fields))));
	probe_list_last(list)->automatic = !fields->size;
	return NULL;
}

/* Returns whether the first item names a module, as in `open@libc,arg1/s`. A mistyped spec must not
 * pass for a module. */
static bool names_module(const char *item, const char *rest)
{
	return !strpbrk(item, "/%") && !strstr(item, "arg") && strncmp(item, "ret", 3) != 0 &&
	       (*rest || !strncmp(item, "lib", 3));
}

static struct error *add_one(probe_list *list, char letter, char *name)
{
	const char *option = letter == 'A' ? "-A" : "-R";
	AUTO_FREE char *typed = xstrdup(name);
	CLEANUP(buffer_deinit) struct buffer arguments = {0}, result = {0};
	char *items = strchr(name, '@'), *rest, *module = NULL;
	if (items)
		*items++ = 0;
	for (char *item = items ? strtok_r(items, ",", &rest) : NULL; item;
	     item = strtok_r(NULL, ",", &rest)) {
		if (item == items && names_module(item, rest)) {
			module = strcasecmp(item, "plt") ? item : NULL;
			continue;
		}
		if (!strcmp(item, "auto-args"))
			continue;
		struct argument_spec spec;
		struct error *error = read_spec(item, &spec);
		if (error) {
			struct error *placed = probe_text_error(&(struct probe_text){option, typed},
								item - name, "%s", error->message);
			error_free(error);
			return placed;
		}
		append_spec(spec.name[0] == 'r' ? &result : &arguments, &spec);
	}
	if (!*name)
		return usage_error("%s %s: name a function before the @", option, typed);
	AUTO_FREE char *place = module ? xasprintf("%s*:%s", module, name) : xstrdup(name);
	if (arguments.size || (letter == 'A' && !result.size))
		TRY(add(list, option, typed, place, SITE_ARGUMENTS, &arguments));
	if (result.size || (letter == 'R' && !arguments.size))
		TRY(add(list, option, typed, place, SITE_RESULT, &result));
	return NULL;
}

struct error *arguments_add(probe_list *list, char letter, const char *typed)
{
	AUTO_FREE char *copy = xstrdup(typed);
	if (!*typed)
		return usage_error("-%c takes a function", letter);
	for (char *rest, *one = strtok_r(copy, ";", &rest); one; one = strtok_r(NULL, ";", &rest))
		TRY(add_one(list, letter, one));
	return NULL;
}
