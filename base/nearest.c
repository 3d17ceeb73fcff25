#include "base/nearest.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/printable.h"

#define LONGEST 96

void nearest_deinit(struct nearest *nearest)
{
	for (size_t i = 0; i < NEAREST_NAMES; i++)
		free(nearest->names[i]);
	buffer_deinit(&nearest->text);
}

/* Counts the edits that turn `a` into `b`. Swapping two neighbours is one edit, and a change of
 * case is none. */
static size_t distance(const char *a, const char *b)
{
	uint8_t cost[LONGEST + 1][LONGEST + 1];
	size_t rows = strnlen(a, LONGEST), columns = strnlen(b, LONGEST);
	for (size_t i = 0; i <= rows; i++) {
		for (size_t j = 0; j <= columns; j++) {
			if (!i || !j) {
				cost[i][j] = i + j;
				continue;
			}
			int best = cost[i - 1][j - 1] + (tolower(a[i - 1]) != tolower(b[j - 1]));
			best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				best = MIN(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	}
	return cost[rows][columns];
}

void nearest_offer(struct nearest *nearest, const char *name)
{
	if (!name || !*name)
		return;
	size_t far = distance(nearest->typed, name), place = 0;
	for (; place < NEAREST_NAMES && nearest->names[place] && nearest->distances[place] <= far;
	     place++)
		if (!strcmp(nearest->names[place], name))
			return;
	if (place == NEAREST_NAMES)
		return;
	free(nearest->names[NEAREST_NAMES - 1]);
	for (size_t i = NEAREST_NAMES - 1; i > place; i--) {
		nearest->names[i] = nearest->names[i - 1];
		nearest->distances[i] = nearest->distances[i - 1];
	}
	nearest->names[place] = xstrdup(name);
	nearest->distances[place] = far;
}

bool nearest_is_close(const struct nearest *nearest)
{
	return nearest->names[0] && nearest->distances[0] <= (strlen(nearest->typed) > 5 ? 2 : 1);
}

const char *nearest_advice(struct nearest *nearest, bool always)
{
	struct buffer *text = &nearest->text;
	size_t reach = strlen(nearest->typed) <= 3 ? 1 : MAX(strlen(nearest->typed) / 3, 2),
	       count = 0;
	bool near = nearest->names[0] && nearest->distances[0] <= reach;
	if (near)
		reach = MIN(reach, nearest->distances[0] + 1);
	while (count < NEAREST_NAMES && nearest->names[count] &&
	       (near ? nearest->distances[count] <= reach : always))
		count++;
	text->size = 0;
	for (size_t i = 0; i < count; i++) {
		const char *first = near ? "; did you mean " : "; the nearest: ";
		buffer_append_text(text, !i ? first : near && i + 1 == count ? " or " : ", ");
		printable_append(text, nearest->names[i]);
	}
	if (near)
		buffer_append_byte(text, '?');
	return buffer_text(text);
}
