/* A retpoline in assembly, as the kernel has them, and a marker at which a C function starts. */
	.text
	.globl __x86_indirect_thunk_rax
	.type __x86_indirect_thunk_rax, @function
__x86_indirect_thunk_rax:
	.cfi_startproc
	call 2f
1:	pause
	jmp 1b
2:	mov %rax, (%rsp)
	ret
	.cfi_endproc
	.size __x86_indirect_thunk_rax, . - __x86_indirect_thunk_rax

	.globl runtime.etext
	.type runtime.etext, @function
	.type zeta, @function
runtime.etext:
zeta:
	.cfi_startproc
	jmp sink
	.cfi_endproc
	.size zeta, . - zeta

	.globl main
	.type main, @function
main:
	.cfi_startproc
	push %rax
	.cfi_adjust_cfa_offset 8
	call zeta
	mov pointer(%rip), %rax
	call __x86_indirect_thunk_rax
	xor %eax, %eax
	pop %rcx
	.cfi_adjust_cfa_offset -8
	ret
	.cfi_endproc
	.size main, . - main

	.data
pointer: .quad sink
	.section .note.GNU-stack, "", @progbits
