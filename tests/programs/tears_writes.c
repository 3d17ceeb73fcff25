/* A library to preload into trstub. The kernel does not write five bytes at once, so a jump that
 * trstub writes over is for a moment neither the old code nor the new. Here that moment is long,
 * and the code meanwhile is ud2. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define JUMP 0xe9
#define JUMP_BYTES 5

__attribute__((constructor)) static void start(void)
{
	unsetenv("LD_PRELOAD"); /* The traced program runs without this library. */
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
	uint8_t old;
	if (size == JUMP_BYTES && pread(fd, &old, 1, offset) == 1 && old == JUMP &&
	    *(const uint8_t *)bytes != JUMP &&
	    syscall(SYS_pwrite64, fd, "\x0f\x0b", 2, offset) == 2) {
		dprintf(2, "tore a jump\n");
		usleep(100000);
	}
	return syscall(SYS_pwrite64, fd, bytes, size, offset);
}
