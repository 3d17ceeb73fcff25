/* Makes the translator emit each of its sequences, with every register and flag live across them.
 * It stops at an int3, runs r15 laps, and stops there again. It uses nothing that differs between
 * two runs. */
	.intel_syntax noprefix
	.text
	.globl _start
_start:
	.irp reg, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
	mov	\reg, 0x1234567
	.endr
	.irp name, leaf, usual, rare, section, aborted
	lea	rax, [rip + \name]
	mov	[rip + \name\()_pointer], rax
	.endr
	sub	rsp, 0x4000		/* below what the loader has used */
	cmp	eax, ebx
top:
	int3
lap:
	mov	[rsp - 8], r15		/* the red zone */
	add	r11, r15
	jo	1f			/* a way out while r11 is the program's */
	lea	r11, [r11 + rax * 2]
1:	mov	r11d, r11d
	test	r15b, 7
	jz	2f
	rol	rbx, 3
	test	r15b, 1
	jz	2f			/* a second way to the same place */
	adc	rbx, [rsp - 8]
2:	mov	r11, rbx		/* written without being read */
	jmp	3f
	ud2
3:	add	[rip + total], r11	/* rip-relative, with r11 and without */
	mov	esi, [rip + total]
	.irp reg, eax, rax, ax, r12, r13d, rbp, r11
	mov	\reg, [rip + total]
	lea	r10, [r10 + rax]
	.endr
	lea	rdi, [rip + total]
	cmp	byte ptr [rip + total], 0x80
	movd	xmm11, esi		/* not r11 */
	add	r14, gs:[rsp - 8]	/* with the program's own base, which is 0 */

	mov	ecx, 2
4:	rcl	rdx, 1
	loop	4b
	jrcxz	5f
	ud2
5:	mov	ecx, 3
	lea	rdi, [rip + bytes]
	rep stosb

	mov	r8d, 0x7fffffff
	add	r8d, r15d		/* sets the overflow flag */
	call	leaf
	push	rax
	call	pops_argument
	lea	rax, [rip + leaf]
	call	rax
	call	[rip + leaf_pointer]
	lea	r11, [rip + leaf_pointer]
	call	[r11]
	lea	rcx, [rip + leaf]	/* targets that need the register which the lookup spills */
	call	rcx
	lea	rdx, [rip + leaf_pointer - 8]
	mov	ecx, 1
	call	[rdx + rcx * 8]
	call	changing

retry:	lea	rdx, [rip + descriptor]	/* a restartable sequence */
section:
	mov	rsi, [rip + total]
	mov	[rip + total], r11
section_end:

	xor	eax, eax		/* one target in eight differs, so that a guess fails */
	test	r15b, 7
	setz	al
	lea	rcx, [rip + usual_pointer]
	jmp	[rcx + rax * 8]
usual:	inc	r9
rare:	test	r15b, 15
	jnz	6f
	mov	eax, 102		/* getuid, which runs from the cache */
	syscall
	mov	r11d, eax
	test	r15b, 31
	jnz	6f
	mov	eax, 11			/* munmap of nothing, which the translator looks at */
	xor	edi, edi
	xor	esi, esi
	syscall
	mov	r11d, eax
#ifdef FRAMES
	call	leave_frame
	call	leave_odd_frame
#endif
6:	dec	r15
	jnz	lap
	jmp	top

	.long	0x53053053
aborted:
	jmp	retry

/* Returns by rt_sigreturn. The kernel adds the privilege level to a code segment that lacks it, and
 * the translator leaves such a frame to the stub. */
	.macro	return_by_frame segment
	lea	rsp, [rsp - 304]
	.set	place, 40
	.irp reg, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx
	mov	[rsp + place], \reg
	.set	place, place + 8
	.endr
	.irp place, 0, 8, 16, 32, 224, 296	/* no alternate stack, vector registers or mask */
	mov	qword ptr [rsp + \place], 0
	.endr
	mov	qword ptr [rsp + 24], 2		/* SS_DISABLE */
	lea	rax, [rsp + 304]
	mov	[rsp + 160], rax
	lea	rax, [rip + 1f]
	mov	[rsp + 168], rax
	mov	qword ptr [rsp + 176], 0xa83
	mov	qword ptr [rsp + 184], \segment
	mov	eax, 15
	syscall
	hlt
1:	ret
	.endm

leave_frame:
	return_by_frame 0x33
leave_odd_frame:
	return_by_frame 0x30

leaf:
	adc	r10, [rsp]
	ret

pops_argument:
	seto	r12b
	ret	8

	.section .changing, "awx"
changing:
	cmp	dword ptr [rip + changes_left], 0
	je	1f
	dec	dword ptr [rip + changes_left]
	inc	byte ptr [rip + 1f + 3]
1:	add	r13, 1
	ret

	.data
	.balign	32
descriptor:	.long 0, 0
section_pointer: .quad 0, section_end - section
aborted_pointer: .quad 0
total:		.quad 0
leaf_pointer:	.quad 0
usual_pointer:	.quad 0
rare_pointer:	.quad 0
changes_left:	.long 40
bytes:		.zero 8

	.section .note.GNU-stack, "", @progbits
