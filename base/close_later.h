/* Closing a descriptor without waiting for the kernel to free what it names. That takes several
 * milliseconds for an inotify instance, and longer for the last reference to a large file. */
#pragma once

/* Does nothing if `fd` is negative. */
void close_later(int fd);
