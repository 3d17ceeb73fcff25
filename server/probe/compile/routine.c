#include "server/probe/compile/routine.h"

struct routine *routine_create(routine_list *all, uint64_t address)
{
	struct routine *routine = xcalloc(1, sizeof(*routine));
	routine->address = address;
	routine->site.about.id = all->count;
	vector_push(all, routine);
	return routine;
}

static void destroy(struct routine *routine)
{
	vector_each(fetch, &routine->fetches)
		buffer_deinit(&fetch->code);
	vector_each(text, &routine->texts)
		free(*text);
	for (size_t i = 0; i < FRAME_SLOTS; i++)
		buffer_deinit(&routine->slots[i]);
	vector_deinit(&routine->fetches);
	vector_deinit(&routine->texts);
	vector_deinit(&routine->site.fields);
	buffer_deinit(&routine->condition);
	buffer_deinit(&routine->opens);
	free(routine);
}

void routines_truncate(routine_list *all, size_t count)
{
	while (all->count > count)
		destroy(all->items[--all->count]);
}

char *routine_keep(struct routine *routine, char *text)
{
	vector_push(&routine->texts, text);
	return text;
}

void routine_add_field(struct routine *routine, struct site_field field, struct fetch fetch)
{
	field.name = routine_keep(routine, xstrdup(field.name));
	vector_push(&routine->site.fields, field);
	code_end(&fetch.code);
	vector_push(&routine->fetches, fetch);
}
