/* Functions that stop where their unwind tables are wrong, or use a rare instruction. */
	.text
	.globl stops
	.type stops, %function
stops:
	.cfi_startproc
#ifdef __aarch64__
	stp x29, x30, [sp, -16]!
	.cfi_def_cfa_offset 16
	.cfi_escape 0x2b, 0, 0 /* DW_CFA_AARCH64_set_ra_state: not signed */
	.cfi_offset x29, -16
	.cfi_offset x30, -8
	mov x30, 0
	udf 0
#else
	push %rbp
	.cfi_def_cfa_offset 16
	.cfi_offset rbp, -16
	mov %rsp, %rbp
	.cfi_def_cfa_register rbp
	/* The table does not describe the epilogue. */
	pop %rbp
#ifdef BY_JUMP
	jmp *(%rdi)
#else
	int3 /* The trap is taken with the pc after it. */
	ret
#endif
#endif
	.cfi_endproc
	.size stops, . - stops
	.section .note.GNU-stack, "", %progbits
