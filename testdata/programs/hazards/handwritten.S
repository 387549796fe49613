/* What only assembly does: falling through, entering a function's middle, returning to jump. */
#define FUNCTION(name) .globl name; .type name, @function; name:
#define END(name) .size name, . - name
	.text
FUNCTION(falls)
	addl	$1, %edi
END(falls)
	.p2align 4
FUNCTION(fallen_into)
	addl	$2, %edi
.Lmiddle:
	jmp	sink
END(fallen_into)

FUNCTION(enters_middle)
	addl	$3, %edi
	jmp	.Lmiddle
END(enters_middle)

FUNCTION(returns_to_jump)
	testl	%edi, %edi
	jz	fallen_into
	leaq	sink(%rip), %rax
	pushq	%rax
	ret
END(returns_to_jump)

/* The table in the middle hides the second jump from a decoder. */
FUNCTION(hides_jump)
	testl	%edi, %edi
	jz	fallen_into
	jmp	1f
	.byte	0x06, 0x06
1:	jmp	sink
END(hides_jump)

FUNCTION(main)
	subq	$8, %rsp
	movl	$1, %edi
	call	falls
	call	enters_middle
	movl	$1, %edi
	call	returns_to_jump
	movl	$1, %edi
	call	hides_jump
	addq	$8, %rsp
	ret
END(main)
	.section .note.GNU-stack, "", @progbits
