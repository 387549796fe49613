/* Each function below is entered through a kind of reference that is easy to miss. `decoy` jumps to
   all of them and is plainly taken, so a search that misses a reference proves a frame of it. */
#define FUNCTION(name) .type name, %function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
#ifdef __x86_64__
#define JUMP jmp
#define WORK add $1, %edi
#define IF_ZERO(to) test %edi, %edi; jz to
#else
#define JUMP b
#define WORK add w0, w0, 1
#define IF_ZERO(to) cbz w0, to
#endif
#define TARGET(name) FUNCTION(name); WORK; JUMP sink; END(name)

	.text
	TARGET(by_unaligned)
	TARGET(first_in_table)
	TARGET(second_in_table)
	TARGET(after_empty_slot)
	TARGET(by_split_address)
FUNCTION(with_two_entries)
	WORK
.Lsecond_entry:
	WORK
	JUMP sink
END(with_two_entries)
FUNCTION(decoy)
	IF_ZERO(by_unaligned)
	IF_ZERO(second_in_table)
	IF_ZERO(after_empty_slot)
	IF_ZERO(by_split_address)
	JUMP with_two_entries
END(decoy)

	.globl split_address
#ifdef __x86_64__
FUNCTION(split_address)
	lea by_split_address(%rip), %rax
	ret
END(split_address)
#else
FUNCTION(split_address)
	adrp x0, by_split_address
	b outlined_half
END(split_address)
FUNCTION(outlined_half)
	add x0, x0, :lo12:by_split_address
	ret
END(outlined_half)
#endif

	.section .rodata
	.globl unaligned, table, table_with_hole
	.balign 4
	.byte 1
unaligned:
	.long by_unaligned - .
	.balign 4
table:
	.long first_in_table - table, second_in_table - table, -1
table_with_hole:
	.long 0, after_empty_slot - table_with_hole

	.data
	.globl second_entry
	.balign 8
second_entry:
	.quad .Lsecond_entry, decoy
	.section .note.GNU-stack, "", %progbits
