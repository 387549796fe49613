/* Stands in for the C library, so that the demo's core needs no file but the program. */
    .globl _start
    .type _start, @function
_start:
    .cfi_startproc
    .cfi_undefined rip
    mov (%rsp), %edi
    lea 8(%rsp), %rsi
    call main
    hlt
    .cfi_endproc
    .size _start, . - _start
    .section .note.GNU-stack, "", @progbits
