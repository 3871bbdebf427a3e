	.text

/* void fiber_switch(void **save_stack, void *load_stack) */
	.globl fiber_switch
	.type fiber_switch, @function
fiber_switch:
	push %rbp
	push %rbx
	push %r12
	push %r13
	push %r14
	push %r15
	mov %rsp, (%rdi)
	mov %rsi, %rsp
	pop %r15
	pop %r14
	pop %r13
	pop %r12
	pop %rbx
	pop %rbp
	ret
	.size fiber_switch, . - fiber_switch

/* Where a new fiber's first switch returns to. Stack traces end here. */
	.globl fiber_entry
	.type fiber_entry, @function
fiber_entry:
	.cfi_startproc
	.cfi_undefined %rip
	call *%rbx
	ud2
	.cfi_endproc
	.size fiber_entry, . - fiber_entry

	.section .note.GNU-stack, "", @progbits
