/* How translated code asks the stub for something: it fills its mailbox, rings the bell and waits.
 *
 * A trap or a signal would be simpler, but when the program has blocked or ignored that signal the
 * kernel resets its handler, even if the tracer swallows it. The stub may stop a thread at any
 * instruction here; native.c knows from the labels where its registers are.
 *
 * If the stub has been killed, no answer comes, and the thread goes on natively by itself. */
#include <asm/errno.h>
#include <asm/prctl.h>
#include <sys/syscall.h>

#include "server/translate/layout.h"

#define FUTEX_WAIT 0
#define FUTEX_WAKE 1
#define SIG_UNBLOCK 1
#define MSG_WAITALL 0x100
#define IOVEC_BYTES 16
#define MSGHDR_IOV 16
#define MSGHDR_IOVLEN 24
#define RED_ZONE 128
#define CODE_SEGMENT_64 0x33
#define TRAP_AND_ALIGNMENT_FLAGS 0x40100
#define DIRECTION_FLAG 0x400
#define LABEL(name) .globl name; .hidden name; name:

.macro	restore_flags_and_rax
	mov	%gs:CONTEXT_FLAGS, %eax
	cmp	$0x81, %al	/* overflows just when al is 1 */
	sahf
	mov	%gs:CONTEXT_RAX, %rax
.endm

/* The label is where rax has been saved, and the flags not yet. */
.macro	save_rax_and_flags label
	mov	%rax, %gs:CONTEXT_RAX
LABEL(\label)
	lahf
	seto	%al
	mov	%eax, %gs:CONTEXT_FLAGS
.endm

.macro	restore_all_but_r11
	restore_flags_and_rax
	mov	%gs:CONTEXT_RCX, %rcx
	mov	%gs:CONTEXT_RDX, %rdx
	mov	%gs:CONTEXT_RSI, %rsi
	mov	%gs:CONTEXT_RDI, %rdi
	mov	%gs:CONTEXT_R10, %r10
.endm

/* Copies a field of the context into the buffered call at rdi, through rax. */
.macro	copy_field from, to
	mov	%gs:\from, %rax
	mov	%rax, \to(%rdi)
.endm

.macro	escape_if_orphaned
	mov	%gs:CONTEXT_CONTROL, %rax
	cmpb	$0, CONTROL_OWNER_DIED(%rax)
	jne	.Lescape
.endm

	.section .rodata

/* An indirect branch found no fragment. Its target is in rax, and rcx and rax are spilled. */
LABEL(runtime_lookup_miss)
.Lstart:
	mov	%rax, %gs:CONTEXT_TARGET
	mov	SPILL_FIRST(%r11), %rcx
	mov	SPILL_SECOND(%r11), %rax
LABEL(runtime_target_saved)
	movl	$REQUEST_LOOKUP, SPILL_FIRST(%r11)

/* The request is in the ring, and all registers but r11 are the program's. */
LABEL(runtime_request)
.Lrequest:
	save_rax_and_flags runtime_rax_saved
	mov	%rcx, %gs:CONTEXT_RCX
	mov	%rdx, %gs:CONTEXT_RDX
	mov	%rsi, %gs:CONTEXT_RSI
	mov	%rdi, %gs:CONTEXT_RDI
	mov	%r10, %gs:CONTEXT_R10
	mov	%r8, %gs:CONTEXT_R8
	mov	%r9, %gs:CONTEXT_R9
	mov	%r11, %gs:CONTEXT_RING_POINTER
	mov	SPILL_FIRST(%r11), %eax
	mov	%eax, %gs:CONTEXT_REQUEST
LABEL(runtime_all_saved)
	cmpl	$0, %gs:CONTEXT_WAIT_WORD
	je	.Lpost
	rdtsc
	shl	$32, %rdx
	or	%rdx, %rax
	mov	%rax, %gs:CONTEXT_ASKED_AT
.Lpost:
	mov	%gs:CONTEXT_RSEQ, %rax	/* waiting counts as a preemption; see rseq.h */
	mov	(%rax), %rdx
	mov	%rdx, %gs:CONTEXT_NO_RSEQ
	movq	$0, (%rax)
	movl	$MAILBOX_POSTED, %gs:CONTEXT_STATE
	mov	%gs:CONTEXT_CONTROL, %rdi
	mov	%gs:CONTEXT_SLOT, %eax
	lock btsl %eax, CONTROL_POSTED(%rdi)
	lock incl CONTROL_BELL(%rdi)
	cmpb	$0, %gs:CONTEXT_NO_FUTEX
	jne	.Lspin_for_ever
	cmpl	$0, CONTROL_ASLEEP(%rdi)
	je	.Lawake
	mov	$FUTEX_WAKE, %esi
	mov	$1, %edx
	mov	$SYS_futex, %eax
	syscall
.Lawake:
	mov	CONTROL_SPINS(%rdi), %edx
.Lspin:
	cmpl	$MAILBOX_ANSWERED, %gs:CONTEXT_STATE
	je	.Lanswered
	pause
	dec	%edx
	jg	.Lspin

	mov	%gs:CONTEXT_SLOT, %eax
	imul	$CONTEXT_BYTES, %eax, %eax
	lea	REGION_CONTEXTS - REGION_CONTROL + CONTEXT_STATE(%rdi, %rax), %rdi
	mov	$MAILBOX_POSTED, %eax
	mov	$MAILBOX_SLEEPING, %edx
	lock cmpxchgl %edx, (%rdi)
.Lsleep:
	cmpl	$MAILBOX_ANSWERED, (%rdi)
	je	.Lanswered
	escape_if_orphaned
	mov	$FUTEX_WAIT, %esi
	xor	%r10d, %r10d
	cmpb	$0, %gs:CONTEXT_WAITS_WITH_TIMEOUT
	je	1f
	lea	.Ltimeout(%rip), %r10
1:	mov	$SYS_futex, %eax
	syscall
	jmp	.Lsleep

.Lspin_for_ever:
	pause
	escape_if_orphaned
	cmpl	$MAILBOX_ANSWERED, %gs:CONTEXT_STATE
	jne	.Lspin_for_ever

.Lanswered:
	cmpl	$0, %gs:CONTEXT_WAIT_WORD
	je	.Lrestore
	rdtsc
	shl	$32, %rdx
	or	%rdx, %rax
	sub	%gs:CONTEXT_ASKED_AT, %rax
	movq	$0, %gs:CONTEXT_ASKED_AT
	shr	$WAIT_SHIFT, %rax
	mov	$WAIT_MOST, %edx
	cmp	%rdx, %rax
	cmova	%edx, %eax
	or	%gs:CONTEXT_WAIT_WORD, %eax
	mov	%gs:CONTEXT_RING_POINTER, %rdx
	mov	%eax, (%rdx)
	addq	$4, %gs:CONTEXT_RING_POINTER
.Lrestore:
	restore_all_but_r11
	mov	%gs:CONTEXT_RING_POINTER, %r11
	jmp	*%gs:CONTEXT_ANSWER

/* The stub is gone. rax is the control block, which starts the region. */
.Lescape:
	mov	%gs:CONTEXT_REQUEST, %ecx
	cmp	$REQUEST_CALL, %ecx
	jae	.Ltarget_known
	mov	%ecx, %edx
	shr	$STUB_BLOCK_SHIFT, %edx
	and	$STUBS_PER_BLOCK - 1, %ecx
	imul	$STUB_BYTES, %ecx, %ecx
	add	CONTROL_STUB_BLOCKS(%rax, %rdx, 4), %ecx
	mov	STUB_TARGET - REGION_CONTROL(%rax, %rcx), %rcx
	mov	%rcx, %gs:CONTEXT_TARGET
.Ltarget_known:
	cmpq	$0, %gs:CONTEXT_HELD_SIGNALS
	je	.Lmask_is_own
	mov	%gs:CONTEXT_SLOT, %esi
	imul	$CONTEXT_BYTES, %esi, %esi
	lea	REGION_CONTEXTS - REGION_CONTROL + CONTEXT_HELD_SIGNALS(%rax, %rsi), %rsi
	mov	$SIG_UNBLOCK, %edi
	xor	%edx, %edx
	mov	$8, %r10d
	mov	$SYS_rt_sigprocmask, %eax
	syscall
.Lmask_is_own:
	cmpq	$0, %gs:CONTEXT_GS
	jne	.Lgive_gs_back
	restore_all_but_r11	/* gs stays ours: this thread has no use for it */
	mov	%gs:CONTEXT_R11, %r11
	jmp	*%gs:CONTEXT_TARGET

/* Without gs, only the stack can hold the target. The code uses the stack below the red zone,
 * as a signal handler would. */
.Lgive_gs_back:
	restore_all_but_r11
	lea	-RED_ZONE(%rsp), %rsp
	pushq	%gs:CONTEXT_TARGET
	pushq	%gs:CONTEXT_R11
	push	%rax
	push	%rcx
	push	%rsi
	push	%rdi
	mov	$ARCH_SET_GS, %edi
	mov	%gs:CONTEXT_GS, %rsi
	mov	$SYS_arch_prctl, %eax
	syscall
	pop	%rdi
	pop	%rsi
	pop	%rcx
	pop	%rax
	pop	%r11
	ret	$RED_ZONE

/* Every system call of the program's is made here, in code that no flush replaces, so that the
 * stub need not wake a thread that is blocked; see blocked_threads.h. rcx is spilled. */
LABEL(runtime_call)
	mov	%r11, %gs:CONTEXT_RING_POINTER
	mov	%eax, %gs:CONTEXT_CALL_NUMBER
	lea	-SYS_rt_sigreturn(%rax), %ecx
	jrcxz	1f
	jmp	2f
1:	jmp	.Lsigreturn
2:	movzwl	%gs:CONTEXT_CALLS_ARE_WATCHED, %ecx
	jrcxz	3f
	mov	%rdi, %gs:CONTEXT_RDI
	mov	%rsi, %gs:CONTEXT_RSI
	mov	%rdx, %gs:CONTEXT_RDX
	mov	%r10, %gs:CONTEXT_R10
	mov	%r8, %gs:CONTEXT_R8
	mov	%r9, %gs:CONTEXT_R9
3:	mov	%gs:CONTEXT_REPORTS_RETURN, %ecx
	lea	CALL_MADE(%rcx), %ecx
	xchg	%ecx, %gs:CONTEXT_CALL_STATE
	jrcxz	.Lcall
.Lheld:
	pause
	mov	%gs:CONTEXT_CONTROL, %rcx
	movzbl	CONTROL_OWNER_DIED(%rcx), %ecx
	jrcxz	.Lheld
.Lcall:
	mov	SPILL_FIRST(%r11), %rcx
	mov	%gs:CONTEXT_R11, %r11
LABEL(runtime_syscall)
	syscall

/* The kernel has overwritten r11 with the flags, and rcx with where it returns to. A call can give
 * EINTR with no stop, when a signal wakes this thread and another thread takes it. It can give
 * ENOMEM because of the stub's own mappings. */
LABEL(runtime_returned)
.Lreturned:
	mov	%r11, %gs:CONTEXT_R11
	mov	%gs:CONTEXT_RING_POINTER, %r11
LABEL(runtime_r11_saved)
	mov	$CALL_NONE, %ecx
	xchg	%ecx, %gs:CONTEXT_CALL_STATE
	lea	-CALL_RECALLED(%rcx), %ecx
	jrcxz	.Lreport_return
	lea	EINTR(%rax), %rcx
	jrcxz	.Lreport_return
	lea	ENOMEM(%rax), %rcx
	jrcxz	.Lreport_return
	movzwl	%gs:CONTEXT_CALLS_ARE_WATCHED, %ecx
	jrcxz	.Lgo_on
	jmp	.Lexamine
.Lgo_on:
	mov	%gs:CONTEXT_CALL_NEXT, %rcx
	jmp	*%gs:CONTEXT_CALL_BACK
.Lreport_return:
	mov	%gs:CONTEXT_CALL_NEXT, %rcx
	mov	%rcx, %gs:CONTEXT_TARGET
	movl	$REQUEST_RETURN, SPILL_FIRST(%r11)
	jmp	.Lrequest

/* A signal that another thread takes can also cut a transfer short; see process/transfer.c. */
.Lexamine:
	save_rax_and_flags runtime_result_saved
LABEL(runtime_flags_saved)
	cmpb	$0, %gs:CONTEXT_HAS_COMPANY
	je	.Lnot_short
	mov	%gs:CONTEXT_RAX, %rax
	test	%rax, %rax
	jle	.Lnot_short
	mov	%gs:CONTEXT_CALL_NUMBER, %ecx
	cmp	$SYS_write, %ecx
	je	.Lcount_in_rdx
	cmp	$SYS_sendto, %ecx
	je	.Lcount_in_rdx
	cmp	$SYS_writev, %ecx
	je	.Lpieces
	cmp	$SYS_sendmsg, %ecx
	je	.Lmessage
	cmp	$SYS_recvfrom, %ecx
	je	.Lrecvfrom
	cmp	$SYS_recvmsg, %ecx
	je	.Lrecvmsg
	cmp	$SYS_getrandom, %ecx
	je	.Lcount_in_rsi
	cmp	$SYS_sendfile, %ecx
	jne	.Lnot_short
	cmp	%r10, %rax
	jmp	.Lcompared
.Lcount_in_rsi:
	cmp	%rsi, %rax
	jmp	.Lcompared
.Lrecvmsg:
	test	$MSG_WAITALL, %edx
	jz	.Lnot_short
.Lmessage:
	mov	MSGHDR_IOVLEN(%rsi), %edx
	mov	MSGHDR_IOV(%rsi), %rsi
.Lpieces:
	imul	$IOVEC_BYTES, %edx, %ecx
	jrcxz	1f
.Lnext_piece:
	sub	-8(%rsi, %rcx), %rax
	jb	.Lreport_instead
	sub	$IOVEC_BYTES, %ecx
	ja	.Lnext_piece
1:	mov	%gs:CONTEXT_RSI, %rsi
	mov	%gs:CONTEXT_RDX, %rdx
	jmp	.Lnot_short
.Lrecvfrom:
	test	$MSG_WAITALL, %r10d
	jz	.Lnot_short
.Lcount_in_rdx:
	cmp	%rdx, %rax
.Lcompared:
	jb	.Lreport_instead
.Lnot_short:
	cmpb	$0, %gs:CONTEXT_CALLS_ARE_WATCHED
	jne	.Lbuffer_call
	restore_flags_and_rax
	jmp	.Lgo_on

/* Appends the call to the buffer of call_buffer.h. It counts as appended once `used` covers it. */
.Lbuffer_call:
	mov	%gs:CONTEXT_CONTROL, %rcx
	mov	REGION_CALLS - REGION_CONTROL + CALLS_USED(%rcx), %edi
	cmp	$CALLS_FULL, %edi
	ja	.Lreport_instead
	lea	REGION_CALLS - REGION_CONTROL + CALLS_START(%rcx, %rdi), %rdi
	mov	%rsi, BUFFERED_ARGUMENTS + 8(%rdi)
	mov	%rdx, BUFFERED_ARGUMENTS + 16(%rdi)
	mov	%r10, BUFFERED_ARGUMENTS + 24(%rdi)
	mov	%r8, BUFFERED_ARGUMENTS + 32(%rdi)
	mov	%r9, BUFFERED_ARGUMENTS + 40(%rdi)
	copy_field CONTEXT_RDI, BUFFERED_ARGUMENTS
	copy_field CONTEXT_CALL_NEXT, BUFFERED_NEXT
	copy_field CONTEXT_RAX, BUFFERED_RAX
	copy_field CONTEXT_R11, BUFFERED_R11
	test	$DIRECTION_FLAG, %eax
	jnz	.Lreport_instead
	movzbl	REGION_CALLS - REGION_CONTROL + CALLS_WORD_AT(%rcx), %eax
	mov	%gs:(%rax), %rax
	mov	%rax, BUFFERED_WORD(%rdi)
	rdtsc
	mov	%eax, BUFFERED_TIME(%rdi)
	mov	%edx, BUFFERED_TIME + 4(%rdi)
	mov	%gs:CONTEXT_CALL_NUMBER, %eax
	mov	%rax, BUFFERED_NUMBER(%rdi)	/* and a size of 0 */
	cmp	$CALL_RULES, %eax
	jae	.Lreport_instead

	/* r10 is the call's rule, rdx its result, rsi where it wrote, and rcx how much. */
	lea	REGION_CALL_RULES - REGION_CONTROL(%rcx, %rax, 8), %r10
	mov	BUFFERED_RAX(%rdi), %rdx
	xor	%ecx, %ecx
	movzbl	RULE_OTHER_AT(%r10), %eax
	test	%eax, %eax
	jz	1f
	cmpq	$0, (%rdi, %rax)
	jne	.Lreport_instead
1:	movzbl	RULE_POINTER_AT(%r10), %eax
	test	%eax, %eax
	jz	.Lappend
	mov	(%rdi, %rax), %rsi
	cmp	$-EFAULT, %rdx		/* it may have written a part */
	je	.Lreport_instead
	test	%rdx, %rdx
	js	.Lappend
	test	%rsi, %rsi
	jz	.Lappend
	movzwl	RULE_SIZE(%r10), %ecx
	movzbl	RULE_COUNT_AT(%r10), %eax
	test	%eax, %eax
	jz	2f
	mov	(%rdi, %rax), %eax
	cmp	%rax, %rdx
	ja	.Lreport_instead
	movzwl	RULE_ITEM_SIZE(%r10), %ecx
	imul	%rdx, %rcx
2:	cmp	$CALL_MOST_BYTES, %rcx
	ja	.Lreport_instead
	mov	%ecx, BUFFERED_SIZE(%rdi)
.Lappend:
	lea	BUFFERED_BYTES + 7(%rcx), %edx
	and	$-8, %edx
	add	$BUFFERED_BYTES, %rdi
	jrcxz	3f
	rep movsb
3:	mov	%gs:CONTEXT_CONTROL, %rcx
	add	REGION_CALLS - REGION_CONTROL + CALLS_USED(%rcx), %edx
	mov	%edx, REGION_CALLS - REGION_CONTROL + CALLS_USED(%rcx)
	cmp	$CALLS_FULL, %edx
	ja	.Lreport_instead
	restore_all_but_r11
	jmp	.Lgo_on
.Lreport_instead:
	restore_all_but_r11
	jmp	.Lreport_return

/* A return from a signal handler. For the length of the call, the frame has runtime_landing in place
 * of the program's pc. A frame with which that code could not run is left to the stub. */
LABEL(runtime_sigreturn)
.Lsigreturn:
	save_rax_and_flags runtime_sigreturn_rax_saved
LABEL(runtime_sigreturn_flags_saved)
	cmpb	$0, %gs:CONTEXT_STEPS_SIGRETURN
	jne	1f
	cmpw	$CODE_SEGMENT_64, FRAME_CS(%rsp)
	jne	1f
	testl	$TRAP_AND_ALIGNMENT_FLAGS, FRAME_FLAGS(%rsp)
	jz	2f
1:	mov	%gs:CONTEXT_CALL_NEXT, %rcx
	sub	$2, %rcx
	mov	%rcx, %gs:CONTEXT_TARGET
	restore_flags_and_rax
	mov	SPILL_FIRST(%r11), %rcx
LABEL(runtime_sigreturn_refused)
	movl	$REQUEST_CALL, SPILL_FIRST(%r11)
	jmp	.Lrequest
LABEL(runtime_sigreturn_accepted)
2:	mov	FRAME_RIP(%rsp), %rcx
	mov	%rcx, %gs:CONTEXT_TARGET
	mov	%rsp, SPILL_FRAME(%r11)
	lea	.Llanding(%rip), %rcx
	mov	%rcx, FRAME_RIP(%rsp)
LABEL(runtime_frame_changed)
	restore_flags_and_rax
	syscall
LABEL(runtime_sigreturn_failed)
	mov	%gs:CONTEXT_TARGET, %rcx
	mov	%rcx, FRAME_RIP(%rsp)
	jmp	.Lreturned

/* Every register is the program's. The thread goes on as after an indirect branch. */
LABEL(runtime_landing)
.Llanding:
	mov	%r11, %gs:CONTEXT_R11
	mov	%gs:CONTEXT_RING_POINTER, %r11
LABEL(runtime_landing_r11_saved)
	mov	%rcx, SPILL_FIRST(%r11)
	mov	%rax, SPILL_SECOND(%r11)
LABEL(runtime_landing_spilled)
	movq	$0, %gs:CONTEXT_X87_PC
	mov	%gs:CONTEXT_TARGET, %rax
	mov	SPILL_FRAME(%r11), %rcx
	mov	%rax, FRAME_RIP(%rcx)
	movzwl	%ax, %eax
	lea	.Lstart + REGION_LOOKUP - REGION_RUNTIME(%rip), %rcx
	mov	(%rcx, %rax, 8), %rcx
	mov	%gs:CONTEXT_TARGET, %rax
	jmp	*%rcx

/* A struct timespec: how long a thread sleeps before it looks whether the stub is still there. */
.Ltimeout:
	.quad	0, 100000000
LABEL(runtime_end)

	.section .note.GNU-stack, "", @progbits
