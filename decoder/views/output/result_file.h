/* Writes the file that -o names. A regular file appears only when it is whole. */
#pragma once

#include <stdio.h>

#include "base/staged_file.h"

struct result_file {
	FILE *out;
	const char *path;
	struct staged_file staged;
};

/* Call result_file_close after a failure too. */
struct error *result_file_open(struct result_file *file, const char *path) MUST_CHECK;
/* Finishes the file and gives it its name. Without this call, a regular file is discarded. */
struct error *result_file_keep(struct result_file *file) MUST_CHECK;
void result_file_close(struct result_file *file);
