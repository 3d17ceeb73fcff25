#include "decoder/views/output/columns.h"

#include "base/command.h"

struct error *columns_find(const struct column *table, const char *name, unsigned *index)
{
	CLEANUP(buffer_deinit) struct buffer names = {0};
	for (*index = 0; table[*index].name; ++*index) {
		const struct column *column = &table[*index];
		if (!strcmp(column->name, name) || (column->alias && !strcmp(column->alias, name)))
			return NULL;
		buffer_printf(&names, "%s%s", *index ? ", " : "", column->name);
	}
	return usage_error("there is no column '%s'; there are %s", name, buffer_text(&names));
}

struct error *columns_choose(const struct column *table, const char *list, uint32_t *chosen)
{
	if (!list)
		return NULL;
	if (*list != '+')
		*chosen = 0;
	AUTO_FREE char *copy = xstrdup(list + (*list == '+'));
	for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
		unsigned index = 0;
		if (!strcmp(name, "all")) {
			for (; table[index].name; index++)
				*chosen |= COLUMN_BIT(index);
		} else if (strcmp(name, "none") != 0) {
			TRY(columns_find(table, name, &index));
			*chosen |= COLUMN_BIT(index);
		}
	}
	return NULL;
}
