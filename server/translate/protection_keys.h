/* Protection keys, by which a thread can lose the right to read memory that its mapping allows. */
#pragma once

#include "server/process/syscall_outputs.h"
#include "server/process/tracer.h"
#include "server/translate/program_code.h"

/* The key of the mapping at an address, or KEY_UNREADABLE if it may have one and we cannot tell.
 * This needs the space's lock. */
uint8_t protection_key_at(struct program_code *program, address_t address);
/* Appends the readable mappings that have a key other than 0. This needs the space's lock. */
void protection_keys_list(struct program_code *program, range_list *ranges);
/* Whether a stopped thread may not read or write memory with key 0, such as ours. */
bool protection_keys_deny_ours(struct thread *thread);
