/* Declares what the libFuzzer targets share. They run in the folder that seeds.py prepares. Any
 * file that an input names is looked for in modules/ there, by its last component, and nowhere
 * else. */
#pragma once

#include "decoder/format/chunk.h"
#include "server/target/target.h"

#define FUZZ_PROGRAM "modules/subject"
#define FUZZ_CORE "subject.core"
#define FUZZ_TRACE "subject.trace"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Aborts unless a condition holds that no input should be able to break. */
#define REQUIRE(condition) ((condition) ? (void)0 : abort())

/* Runs trview with the words of `command`, in which FILE stands for `file` and TEXT for `text`.
 * Returns its exit status. */
int fuzz_trview(const char *command, const char *file, const char *text);
/* Serves the packets in `stream`, whatever their checksums. */
void fuzz_serve(struct target *target, struct bytes stream);
/* Reads a core or a trace with one of trview's views or as `trstub --core`, as `choice` says. */
void fuzz_read(uint8_t choice, struct bytes file);
