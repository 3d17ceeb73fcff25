/* The code of a trampoline; see trampoline.h. It is data to trstub, and is copied to the program. */
#include <sys/syscall.h>

#include "server/process/trampoline.h"

#define SIG_SETMASK 2
#define LABEL(name) .globl name; .hidden name; name:

	.section .rodata

/* An injected call can come between any two instructions, so this part changes no flag. */
LABEL(trampoline_open)
	syscall
	mov	%eax, %ebx
	jmp	.Lclose
LABEL(trampoline_call)
	syscall
.Lclose:
	lea	1(%rbx), %ecx
	jrcxz	.Lunblock
	mov	%ebx, %edi
	mov	$SYS_close, %eax
	syscall
.Lunblock:
	mov	$SIG_SETMASK, %edi
	lea	.Ldata + TRAMPOLINE_MASK(%rip), %rsi
	mov	$0, %edx
	mov	$8, %r10d
	mov	$SYS_rt_sigprocmask, %eax
	syscall
.Lrestore_rax:
	mov	.Ldata + TRAMPOLINE_RAX(%rip), %rax
.Lrestore:
	lea	.Ldata + TRAMPOLINE_OTHERS(%rip), %r11
	mov	(%r11), %rbx
	mov	8(%r11), %rcx
	mov	16(%r11), %rdx
	mov	24(%r11), %rsi
	mov	32(%r11), %rdi
	mov	40(%r11), %r8
	mov	48(%r11), %r9
	mov	56(%r11), %r10
	mov	64(%r11), %r11
	jmp	*.Ldata + TRAMPOLINE_RIP(%rip)

LABEL(trampoline_wait)
	syscall
	jmp	.Lrestore_rax

/* An error counts as no bytes. A count is below 2^31, so bits 32 to 63 are 0 unless the call failed. */
LABEL(trampoline_transfer)
	syscall
	mov	%rax, %rcx
	bswap	%rcx
	mov	%ecx, %ecx
	jrcxz	1f
	mov	$0, %eax
1:	mov	.Ldata + TRAMPOLINE_RAX(%rip), %rcx
	lea	(%rax, %rcx), %rax
	jmp	.Lrestore

/* struct trampoline_data follows the code. */
LABEL(trampoline_end)
.Ldata:

	.section .note.GNU-stack, "", @progbits
