/* What the process does in place of dying, when memory has run out and the reserve of shortage.h
 * was not enough. A tracer uses this to let its programs go, since they would be killed with it. */
#pragma once

#include <stdbool.h>

typedef void last_resort_fn(void *context);

/* Sets the function, or with NULL takes it away. The function runs on the calling thread, either
 * inside an allocation that has failed or inside a blocking system call, while other threads may
 * hold their locks for good. It must not return, and should not allocate.
 *
 * It also runs if a library exits or crashes because malloc has failed, as libdw does. */
void last_resort_set(last_resort_fn *function, void *context);
/* Says that memory has run out, and then runs the function or else exits. Any thread may call it.
 */
_Noreturn void last_resort_take(void);
