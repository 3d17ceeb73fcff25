/* System calls that do not work in a traced process. With no debugger attached, the program matters
 * more than its history, so the process concerned is detached just before such a call. */
#pragma once

#include "server/process/driver.h"

/* Looks at the call that a stopped thread is about to make. Returns true if its process has been
 * detached. */
bool untraceable_call(struct thread *thread);
