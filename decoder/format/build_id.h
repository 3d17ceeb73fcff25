/* The build id of a module, from the image of it that is in a process's memory. That image is the
 * one that ran, whatever has happened to the file since. */
#pragma once

#include "decoder/flow/gdb_trace.h"
#include "decoder/format/source.h"

#define BUILD_ID_MAX_BYTES 64

struct build_id {
	uint8_t bytes[BUILD_ID_MAX_BYTES];
	size_t size; /* 0 if there is none */
};

/* Reads the build id through `read`. `header` is the address at which the start of the file is
 * mapped. */
struct build_id build_id_read(flow_memory_fn *read, void *context, address_t header);
struct build_id build_id_of_file(struct source *file);
