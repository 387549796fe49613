#define FUNCTION(name, ...) .globl name; .type name, @function; name: __VA_ARGS__; .size name, . - name

	.text
FUNCTION(__fentry__, ret)
FUNCTION(__x86_return_thunk, ret)
FUNCTION(__x86_indirect_thunk_rax, call 1f; int3; 1: mov %rax, (%rsp); jmp __x86_return_thunk)
FUNCTION(__SCT__idle, jmp default_idle)
FUNCTION(copy_by_alternative, .Lsite: jmp copy_slowly)
FUNCTION(copy_by_key, .Lkey: .byte 0x0f, 0x1f, 0x44, 0, 0; jmp copy_slowly)

	.section .altinstr_replacement, "ax"
.Lreplacement:
	jmp copy_quickly

	.section .altinstructions, "a"
	.long .Lsite - ., .Lreplacement - ., 0
	.byte 5, 5

	.section __jump_table, "a"
	.long .Lkey - ., copy_quickly - .
	.quad 0

	.section __ksymtab, "a"
	.long exported_wrapper - ., .Lname - ., 0
	.section __ksymtab_strings, "a"
.Lname:
	.asciz "exported_wrapper"

	.section .note.GNU-stack, "", @progbits
