/* Numbers, sizes and times as people type and read them. */
#pragma once

#include "base/error.h"

/* Parses a decimal number, or a hexadecimal one after 0x. */
struct error *units_parse_count(const char *text, uint64_t *count) MUST_CHECK;
/* Parses a size such as 4096, 64k, 8M, 8mb or 1.5GiB. Every spelling of a unit is a power of
 * 1024. */
struct error *units_parse_size(const char *text, uint64_t *bytes) MUST_CHECK;
/* Parses a time such as 100ns, 20us, 500ms, 1.5s, 2min or 1h. Only zero may leave out the unit,
 * since a bare number means seconds to some tools and nanoseconds to others. */
struct error *units_parse_time(const char *text, uint64_t *nanoseconds) MUST_CHECK;

struct size_text {
	char text[24];
};

/* Formats a size as "512 bytes", "64 KiB" or "1.5 MiB". */
struct size_text units_format_size(uint64_t bytes);
