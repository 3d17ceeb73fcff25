#include "base/units.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

struct unit_suffix {
	const char *spellings; /* each between spaces */
	uint64_t factor;
};

static const struct unit_suffix size_units[] = {
	{"  b byte bytes ", 1},
	{" k kb ki kib kilobyte kilobytes ", UINT64_C(1) << 10},
	{" m mb mi mib megabyte megabytes ", UINT64_C(1) << 20},
	{" g gb gi gib gigabyte gigabytes ", UINT64_C(1) << 30},
	{" t tb ti tib terabyte terabytes ", UINT64_C(1) << 40},
	{0},
};

static const struct unit_suffix time_units[] = {
	{" ns nsec nsecs nanosecond nanoseconds ", 1},
	{" us usec usecs µs μs microsecond microseconds ", 1000}, /* micro sign, Greek mu */
	{" ms msec msecs millisecond milliseconds ", 1000000},
	{" s sec secs second seconds ", 1000000000},
	{" m min mins minute minutes ", UINT64_C(60000000000)},
	{" h hr hrs hour hours ", UINT64_C(3600000000000)},
	{0},
};

static uint64_t find_factor(const struct unit_suffix *units, const char *name)
{
	char word[16];
	if (strchr(name, ' ') || snprintf(word, sizeof(word), " %s ", name) >= (int)sizeof(word))
		return 0;
	for (; units->spellings; units++)
		if (strcasestr(units->spellings, word))
			return units->factor;
	return 0;
}

/* Parses a decimal number and its unit. The arithmetic is in integers, so that 0.1s is exact and
 * the locale has no effect. */
static bool parse_scaled(const char *text, const struct unit_suffix *units, uint64_t *result)
{
	unsigned __int128 digits = 0;
	unsigned __int128 divisor = 1;
	bool fraction = false;
	int count = 0;
	for (; isdigit((unsigned char)*text) || (*text == '.' && !fraction); text++) {
		if (*text == '.') {
			fraction = true;
			continue;
		}
		if (++count > 24)
			return false;
		digits = digits * 10 + (*text - '0');
		divisor *= fraction ? 10 : 1;
	}
	uint64_t factor = find_factor(units, text + (*text == ' '));
	if (!count || !factor)
		return false;
	unsigned __int128 value = digits * factor / divisor;
	*result = (uint64_t)value;
	return value <= UINT64_MAX && (value || !digits);
}

struct error *units_parse_count(const char *text, uint64_t *count)
{
	char *end = NULL;
	errno = 0;
	*count = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	if (!isdigit((unsigned char)*text) || *end)
		return error_new("'%s' is not a whole number", text);
	return errno ? error_new("%s is too large", text) : NULL;
}

struct error *units_parse_size(const char *text, uint64_t *bytes)
{
	if (!strncasecmp(text, "0x", 2))
		return units_parse_count(text, bytes);
	if (!parse_scaled(text, size_units, bytes))
		return error_new("'%s' is not a size; write one like 64k, 8M or 1GiB", text);
	return NULL;
}

struct error *units_parse_time(const char *text, uint64_t *nanoseconds)
{
	*nanoseconds = 0;
	if (strcmp(text, "0") != 0 && !parse_scaled(text, time_units, nanoseconds))
		return error_new("'%s' is not a time; give a unit, as in 20us, 500ms or 1.5s",
				 text);
	return NULL;
}

struct size_text units_format_size(uint64_t bytes)
{
	static const char *const names[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
	size_t index = 0;
	while (index + 1 < ARRAY_SIZE(names) && bytes >> (10 * (index + 1)))
		index++;
	uint64_t unit = UINT64_C(1) << (10 * index);
	struct size_text size;
	snprintf(size.text, sizeof(size.text), "%.*f %s", bytes % unit ? 1 : 0,
		 (double)bytes / (double)unit, names[index]);
	return size;
}
