/* The loop of call_batch.h. It is data to trstub, and is copied to the program. rbp points to the
 * next call, r12 to the end of the table, and rbx holds the descriptor. */
#include "server/process/call_batch.h"

#define LABEL(name) .globl name; .hidden name; name:

	.section .rodata

LABEL(call_batch_start)
.Lnext:
	mov	BATCHED_NUMBER(%rbp), %rax
	mov	BATCHED_ARGUMENTS(%rbp), %rdi
	mov	BATCHED_ARGUMENTS + 8(%rbp), %rsi
	mov	BATCHED_ARGUMENTS + 16(%rbp), %rdx
	mov	BATCHED_ARGUMENTS + 24(%rbp), %r10
	mov	BATCHED_ARGUMENTS + 32(%rbp), %r8
	mov	BATCHED_ARGUMENTS + 40(%rbp), %r9
	cmp	$BATCH_DESCRIPTOR, %r8
	cmove	%rbx, %r8
	cmp	$BATCH_DESCRIPTOR, %rdi
	cmove	%rbx, %rdi
	syscall
	test	%rax, %rax
	js	.Ltrap
	cmp	BATCHED_EXPECTED(%rbp), %rax
	je	1f
	cmpq	$BATCH_DESCRIPTOR, BATCHED_EXPECTED(%rbp)
	jne	.Ltrap
	mov	%rax, %rbx
1:	add	$BATCHED_BYTES, %rbp
	cmp	%r12, %rbp
	jne	.Lnext
.Ltrap:
	int3
LABEL(call_batch_trapped)
LABEL(call_batch_end)

	.section .note.GNU-stack, "", @progbits
