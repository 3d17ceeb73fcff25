#include "decoder/calls/syscall_waits.h"

#include <string.h>
#include <sys/syscall.h>

#define OPCODE_MOVE_TO_EAX 0xb8

/* These calls can keep the CPU busy for long, and seldom sleep. */
static const uint32_t working[] = {
	SYS_mmap,     SYS_munmap, SYS_mprotect, SYS_mremap,    SYS_brk,        SYS_madvise,
	SYS_mlock,    SYS_fork,   SYS_execve,   SYS_getrandom, SYS_getdents64, SYS_pread64,
	SYS_pwrite64, SYS_preadv, SYS_pwritev,  SYS_ftruncate, SYS_unlink,     SYS_copy_file_range,
};

bool syscall_may_wait(const struct flow_item *block)
{
	uint32_t number = UINT32_MAX;
	struct insn insn;
	for (address_t at = block->begin; at < block->last; at = insn_end(&insn)) {
		const uint8_t *code = block->code + (at - block->begin);
		if (!insn_decode(&insn, at, code, block->end - at))
			return true;
		if (*code == OPCODE_MOVE_TO_EAX)
			memcpy(&number, code + 1, sizeof(number));
	}
	for (size_t i = 0; i < ARRAY_SIZE(working); i++)
		if (number == working[i])
			return false;
	return true;
}
