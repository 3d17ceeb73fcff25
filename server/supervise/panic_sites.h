/* Finds the functions through which a Rust or Go program panics, and puts breakpoints on them. */
#pragma once

#include "server/process/tracer.h"

/* Inserts the breakpoints in a halted process. The owner of each says what it marks:
 * OWNER_RUST_PANICS, OWNER_GO_PANICS or OWNER_GO_RECOVERIES. Does nothing for a program in any
 * other language, or for a Rust program without a symbol table. */
void panic_sites_place(struct process *process);
