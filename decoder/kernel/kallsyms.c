#include "decoder/kernel/kallsyms.h"

#include "base/sorted.h"

/* The table has no sizes. This limit keeps a module's last function from covering what follows. */
#define MAX_FUNCTION_BYTES (128 << 10)

void kallsyms_deinit(kallsyms *symbols)
{
	vector_each(symbol, symbols) {
		free(symbol->name);
		free(symbol->module);
	}
	vector_deinit(symbols);
}

void kallsyms_add(kallsyms *symbols, address_t address, char type, const char *name,
		  const char *module)
{
	vector_push(symbols, (struct kernel_symbol){{address, address},
						    xstrdup(name),
						    module ? xstrdup(module) : NULL,
						    type && strchr("tTwW", type)});
}

/* Of the names for one address, the one to show sorts last. A system call with no parameters is one
 * function under the names for all its ABIs, and the linker marks where sections start. */
static int rank(const char *name)
{
	if (!strncmp(name, "__x64_sys_", strlen("__x64_sys_")))
		return 2;
	return !strstr(name, "text_start") && !strstr(name, "text_end") &&
	       strcmp(name, "_stext") != 0 && strcmp(name, "_text") != 0;
}

static int compare_symbols(const void *left, const void *right)
{
	const struct kernel_symbol *a = left, *b = right;
	return sorted_compare(a, b) ?: (rank(a->name) - rank(b->name)) ?: strcmp(b->name, a->name);
}

void kallsyms_sort(kallsyms *symbols)
{
	SORT_VECTOR(symbols, compare_symbols);
	for (size_t i = 0; i < symbols->count; i++) {
		struct range *range = &symbols->items[i].range;
		address_t next =
			i + 1 < symbols->count ? symbols->items[i + 1].range.begin : UINT64_MAX;
		range->end = range->begin + MIN(next - range->begin, MAX_FUNCTION_BYTES);
	}
}

/* A line is "ADDRESS TYPE NAME", and then a tab and "[MODULE]" unless it is the kernel's own. */
struct error *kallsyms_read(kallsyms *symbols)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	TRY(error_wrap(buffer_read_file(&text, "/proc/kallsyms"),
		       "the kernel's names need CONFIG_KALLSYMS"));
	for (char *rest, *line = strtok_r(buffer_text(&text), "\n", &rest); line;
	     line = strtok_r(NULL, "\n", &rest)) {
		address_t address = strtoull(line, &line, 16);
		if (!address || strlen(line) < 4)
			continue;
		char *module = line + 3, *name = strsep(&module, "\t");
		if (module) {
			module += *module == '[';
			module[strcspn(module, "]")] = '\0';
		}
		kallsyms_add(symbols, address, line[1], name, module);
	}
	kallsyms_sort(symbols);
	return symbols->count ? NULL
			      : error_new("/proc/kallsyms hides the kernel's addresses; that needs "
					  "CAP_SYSLOG, and kernel.kptr_restrict at 1 or less");
}

const struct kernel_symbol *kallsyms_function_at(const kallsyms *symbols, address_t address)
{
	size_t after = COUNT_UP_TO(symbols, address);
	const struct kernel_symbol *symbol = after ? &symbols->items[after - 1] : NULL;
	return symbol && symbol->is_code && range_contains(symbol->range, address) ? symbol : NULL;
}

const struct kernel_symbol *kallsyms_named(const kallsyms *symbols, const char *name)
{
	vector_each(symbol, symbols)
		if (!strcmp(symbol->name, name))
			return symbol;
	return NULL;
}
