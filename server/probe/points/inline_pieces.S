/* The pieces that inline_emit.c copies to make a point's code. See inline_layout.h.
 *
 *	rbx  the workspace		rax  the top of the expression's stack; the rest is at rsp
 *	rdi  the end of the hits	rsi  the start of the hit being made
 *	r8   the top frame		rcx, rdx, r9 and r10 are free
 */
#include "server/translate/layout.h"
#include "server/probe/points/inline_layout.h"

#define SAVED(number) (WORK_REGISTERS + 8 * (number))(%rbx)

/* A piece is a byte with its size, and then its code. */
.macro PIECE name
9999:
	.globl piece_\name
	.hidden piece_\name
piece_\name:
	.byte 9999f - . - 1
.endm

.macro DOUBT_IF condition
	jn\condition 9998f
	jmp	*WORK_ON_DOUBT(%rbx)
9998:
.endm

	.section .rodata

/* Saves the registers in the workspace. rcx and rax are spilled already, and the flags are in ax. */
PIECE save
	mov	%gs:CONTEXT_WORKSPACE, %rcx
	mov	%eax, WORK_FLAGS(%rcx)
	.set	number, 0
	.irp	register, none, rdx, none, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, none, r12, r13, r14, r15
	.ifnc	\register, none
	mov	%\register, (WORK_REGISTERS + 8 * number)(%rcx)
	.endif
	.set	number, number + 1
	.endr
PIECE start
	mov	%rcx, %rbx
	mov	SPILL_SECOND(%r11), %rax
	mov	%rax, SAVED(0)
	mov	SPILL_FIRST(%r11), %rax
	mov	%rax, SAVED(2)
	mov	%gs:CONTEXT_R11, %rax
	mov	%rax, SAVED(11)
	mov	WORK_COMMITTED(%rbx), %edi
	mov	WORK_COMMITTED + 4(%rbx), %r8d
	add	%rbx, %rdi
	add	%rbx, %r8
PIECE commit
	sub	%rbx, %rdi
	sub	%rbx, %r8
	shl	$32, %r8
	or	%r8, %rdi
	mov	%rdi, WORK_COMMITTED(%rbx)
PIECE ask
	movb	$1, WORK_ASKS(%rbx)
PIECE restore
	mov	WORK_FLAGS(%rbx), %eax
	mov	SAVED(1), %rdx
	mov	SAVED(4), %rsi
	mov	SAVED(5), %rdi
	mov	SAVED(7), %rsp
	mov	SAVED(8), %r8
	mov	SAVED(9), %r9
	mov	SAVED(10), %r10
	mov	SAVED(3), %rbx

PIECE on_doubt
	mov	%rcx, WORK_ON_DOUBT(%rbx)
/* This piece starts an expression, with rcx as where to go if that faults. */
PIECE on_fault
	mov	%rcx, WORK_ON_FAULT(%rbx)
	lea	WORK_STACK(%rbx), %rsp
PIECE doubt
	jmp	*WORK_ON_DOUBT(%rbx)

/* A subroutine: returns only if the rdx bytes at rax can be read, with rcx at their range. */
PIECE check
	lea	-4096(%rax), %rcx
	shr	$56, %rcx
	jz	1f
	jmp	*WORK_ON_FAULT(%rbx)
1:	add	%rax, %rdx
	lea	WORK_READABLE(%rbx), %rcx
2:	cmp	(%rcx), %rax
	jb	3f
	cmp	8(%rcx), %rdx
	ja	3f
	ret
3:	add	$16, %rcx
	cmp	$WORK_READABLE_END, %cx
	jb	2b
	jmp	*WORK_ON_DOUBT(%rbx)

PIECE begin_hit
	lea	WORK_HITS_LIMIT(%rbx), %rcx
	cmp	%rcx, %rdi
	DOUBT_IF a
	mov	%rdi, %rsi
	rdtsc
	movl	$0, 4(%rsi)
	mov	%eax, 8(%rsi)
	mov	%edx, 12(%rsi)
	add	$16, %rdi
/* edx is the site. */
PIECE end_hit
	lea	-16(%rdi), %rcx
	sub	%rsi, %rcx
	shl	$17, %ecx
	or	%edx, %ecx
	mov	%ecx, (%rsi)
PIECE keep
	mov	%rax, (%rdi)
	add	$8, %rdi
PIECE keep_pair
	movq	$16, (%rdi)
	popq	8(%rdi)
	mov	%rax, 16(%rdi)
	add	$24, %rdi
/* edx is the field's bit. */
PIECE keep_fault
	or	%edx, 4(%rsi)
PIECE keep_null
	movabs	$1 << 33, %rax
	mov	%rax, (%rdi)
	add	$8, %rdi
/* copy_string and copy_bytes copy up to edx bytes from rax, just after a check, and leave their head in r9. */
PIECE copy_string
	mov	8(%rcx), %r10
	sub	%rax, %r10
	xor	%r9d, %r9d
1:	cmp	%r10, %r9
	DOUBT_IF e
	movzbl	(%rax, %r9), %ecx
	test	%ecx, %ecx
	jz	2f
	mov	%cl, 8(%rdi, %r9)
	inc	%r9d
	cmp	%edx, %r9d
	jb	1b
	bts	$32, %r9
2:
PIECE copy_bytes
	xor	%r9d, %r9d
1:	movzbl	(%rax, %r9), %ecx
	mov	%cl, 8(%rdi, %r9)
	inc	%r9d
	cmp	%edx, %r9d
	jb	1b
/* Takes a span in rax and a limit in edx. Leaves the span's address in rax, its head in r9, and the
 * size to copy in edx and r10, with the flags set by that size. */
PIECE open_span
	mov	%rax, %r10
	shr	$48, %r10
	shl	$16, %rax
	shr	$16, %rax
	xor	%r9d, %r9d
	cmp	%edx, %r10d
	jbe	1f
	mov	%edx, %r10d
	bts	$32, %r9
1:	or	%r10, %r9
	mov	%r10d, %edx
	test	%edx, %edx
PIECE copy_span
1:	movzbl	-1(%rax, %r10), %ecx
	mov	%cl, 7(%rdi, %r10)
	dec	%r10d
	jnz	1b
PIECE keep_counted
	mov	%r9, (%rdi)
	mov	%r9d, %ecx
	movq	$0, 8(%rdi, %rcx)
	add	$15, %ecx
	and	$-8, %ecx
	add	%rcx, %rdi

/* Sets `above` if no frame closes here. */
PIECE test_closing
	mov	SAVED(7), %rax
	sub	$8, %rax
	cmp	%rax, (%r8)
	DOUBT_IF b
PIECE test_key
	cmp	%rax, FRAME_KEY(%r8)
PIECE pop_frame
	sub	$FRAME_BYTES, %r8
PIECE push_frame
	add	$FRAME_BYTES, %r8
/* rax is where the return address is, and rdx the routine's part of the key. This starts the next
 * frame, and leaves its key in rdx. */
PIECE begin_frame
	lea	WORK_FRAMES_END - 2 * FRAME_BYTES(%rbx), %rcx
	cmp	%rcx, %r8
	DOUBT_IF a
	xor	(%rax), %rdx
	mov	%rax, FRAME_BYTES(%r8)
	mov	%rdx, FRAME_BYTES + FRAME_KEY(%r8)
	movabs	$KEY_MULTIPLIER, %rcx
	imul	%rdx, %rcx
	shr	$64 - KEY_BITS, %rcx
	mov	%gs:CONTEXT_CONTROL, %r9
1:	mov	REGION_CLIENT - REGION_CONTROL(%r9, %rcx, 8), %r10
	test	%r10, %r10
	DOUBT_IF z
	inc	%ecx
	and	$(1 << KEY_BITS) - 1, %ecx
	cmp	%rdx, %r10
	jne	1b
/* test_opening and test_opening_once follow begin_frame. A frame may lie below the top one, or with it after a tail call. */
PIECE test_opening
	cmp	%rax, (%r8)
	ja	1f
	DOUBT_IF b
	xor	FRAME_KEY(%r8), %rdx
	shl	$17, %rdx
	jz	1f
	jmp	*WORK_ON_DOUBT(%rbx)
1:
/* Sets `equal` if the frame is there already. */
PIECE test_opening_once
	mov	%r8, %rcx
1:	cmp	%rax, (%rcx)
	ja	2f
	DOUBT_IF b
	mov	FRAME_KEY(%rcx), %r9
	sub	$FRAME_BYTES, %rcx
	xor	%rdx, %r9
	jz	2f
	shl	$17, %r9
	jz	1b
	jmp	*WORK_ON_DOUBT(%rbx)
2:
/* Leaves in rcx the frame of routine edx, which must be one of the innermost call's. */
PIECE find_frame
	mov	%r8, %rcx
	mov	(%r8), %r9
	cmp	SAVED(7), %r9
	DOUBT_IF b
1:	mov	FRAME_KEY(%rcx), %r10
	shr	$47, %r10
	cmp	%edx, %r10d
	je	2f
	sub	$FRAME_BYTES, %rcx
	cmp	%r9, (%rcx)
	je	1b
	jmp	*WORK_ON_DOUBT(%rbx)
2:

/* The operations of agent expressions. */
PIECE push
	push	%rax
PIECE pop
	pop	%rax
PIECE pop_and_test
	test	%rax, %rax
	pop	%rax
PIECE test
	test	%rax, %rax
PIECE swap
	pop	%rcx
	push	%rax
	mov	%rcx, %rax
PIECE rotate
	pop	%rcx
	pop	%rdx
	push	%rax
	push	%rdx
	mov	%rcx, %rax
PIECE thread_base
	mov	%fs:0, %rax
PIECE time
	rdtsc
	shl	$32, %rdx
	or	%rdx, %rax
PIECE load8
	movzbl	(%rax), %eax
PIECE load16
	movzwl	(%rax), %eax
PIECE load32
	mov	(%rax), %eax
PIECE load64
	mov	(%rax), %rax
PIECE log_not
	test	%rax, %rax
	sete	%al
	movzbl	%al, %eax
PIECE bit_not
	not	%rax
PIECE subtract
	pop	%rcx
	neg	%rax
	add	%rcx, %rax
.irp operation, add, imul, and, or, xor
PIECE \operation
	pop	%rcx
	\operation %rcx, %rax
.endr
.irp condition, e, l, b
PIECE compare_\condition
	pop	%rcx
	cmp	%rax, %rcx
	set\condition %al
	movzbl	%al, %eax
.endr
.irp shift, shl, shr, sar
PIECE \shift
	mov	%rax, %rcx
	pop	%rax
	cmp	$63, %rcx
	DOUBT_IF a
	\shift	%cl, %rax
.endr
/* Dividing by 0 traps, and so can dividing by -1. */
PIECE take_divisor
	mov	%rax, %rcx
	inc	%rax
	cmp	$2, %rax
	DOUBT_IF b
	pop	%rax
PIECE divide_signed
	cqo
	idiv	%rcx
PIECE divide_unsigned
	xor	%edx, %edx
	div	%rcx
PIECE remainder
	mov	%rdx, %rax
9999:

	.section .note.GNU-stack, "", @progbits
