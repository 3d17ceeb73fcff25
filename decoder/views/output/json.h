/* Writes JSON, and keeps track of the commas. A key is NULL for an element of an array. */
#pragma once

#include "base/buffer.h"

/* A zeroed writer is at the start. The caller takes `text` as it grows, and frees it. */
struct json {
	struct buffer text;
	unsigned depth;
	bool needs_comma;
};

/* `bracket` is { or [ for json_open, and } or ] for json_close. */
void json_open(struct json *json, const char *key, char bracket);
void json_close(struct json *json, char bracket);
/* A NULL `text` is written as null. */
void json_text(struct json *json, const char *key, const char *text);
void json_number(struct json *json, const char *key, uint64_t number);
void json_flag(struct json *json, const char *key, bool flag);
/* Writes a value that is JSON already. */
void json_format(struct json *json, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);
void json_deinit(struct json *json);
