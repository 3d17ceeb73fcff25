/* Telling whether a file that has no build id is the one that ran. */
#pragma once

#include "decoder/format/chunk.h"

/* Computes the checksums of an open ELF file. All are 0 for a file of any other kind. */
struct file_checksums checksums_of_file(int fd);
/* Whether the checksums that both have are equal. A file and its stripped copy agree. */
bool checksums_agree(struct file_checksums a, struct file_checksums b);
