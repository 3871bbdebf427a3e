/*
 * All the code of ours that runs in the virtual machine. It is copied to OWN_CODE; layout.h has the map.
 *
 * Ring 0 runs only the vectors and the start of vm_syscall_entry. The rest has the guest's own rights.
 */
#include "platform/kvm/layout.h"

#define AT(place) (base - OWN_CODE + (place))(%rip)
#define KEPT_BY_SYSCALL rdi, rsi, rdx, r10, r8, r9, rbx, rbp, r12, r13, r14, r15
#define FLAGS_ALWAYS 0x202
#define FLAGS_USER 0x240cd5

/* Offsets in struct user_regs_struct. */
	.set R_r15, 0;  .set R_r14, 8;  .set R_r13, 16; .set R_r12, 24;  .set R_rbp, 32;  .set R_rbx, 40
	.set R_r11, 48; .set R_r10, 56; .set R_r9, 64;  .set R_r8, 72;   .set R_rax, 80;  .set R_rcx, 88
	.set R_rdx, 96; .set R_rsi, 104; .set R_rdi, 112; .set R_rip, 128; .set R_cs, 136; .set R_flags, 144
	.set R_rsp, 152; .set R_fs_base, 168; .set R_gs_base, 176

	.section .rodata
	.globl vm_code, vm_vectors, vm_toucher, vm_toucher_done, vm_compat_entry
	.globl vm_syscall_entry, vm_fast_entry, vm_slow_syscall_exit, vm_slow_exit, vm_waiting, vm_gave_up, vm_code_end
	.balign 64
vm_code:
base:

/* The host tells the vector by the address, whether it finds the vCPU before or after the first `hlt`. */
vm_vectors:
	.fill EXCEPTION_VECTORS * VECTOR_BYTES, 1, 0xf4

.macro leave_machine
	mov AT(OWN_WAY_OUT), %ecx
	ud2
.endm

/* Stores to each word of the ranges listed from rsi up to rdx, changing none. flush.c says why. */
vm_toucher:
	mov (%rsi), %rdi
1:	lock orq $0, (%rdi)
	add $8, %rdi
	cmp 8(%rsi), %rdi
	jb 1b
	add $16, %rsi
	cmp %rdx, %rsi
	jb vm_toucher
vm_toucher_done:
	leave_machine

/* `syscall` in 32-bit code. */
vm_compat_entry:
	ud2

/* Goes on only if GS points among the mailboxes. Changes rcx, but no flag. */
.macro check_gs otherwise
	rdgsbase %rcx
	bswap %rcx
	lea 0x810000(%rcx), %ecx
	jrcxz 1f
	jmp \otherwise
1:	rdgsbase %ecx
	bswap %ecx
	lea -0x1e0(%rcx), %ecx
	movzwl %cx, %ecx
	jrcxz 2f
	jmp \otherwise
2:
.endm

.macro xstate instruction, area
	mov AT(OWN_STATUS + STATUS_XSTATE_FEATURES), %eax
	xor %edx, %edx
	\instruction \area
.endm

/* Puts the guest's flags in r11 and its stack pointer in rcx. Another thread can write the stack used here. */
.macro unpack_flags
	mov %r11, %gs:MAILBOX_RETURN_ADDRESS
	movw $0, %gs:MAILBOX_RETURN_ADDRESS + PACKED_FLAGS_SHIFT / 8
	shr $PACKED_FLAGS_SHIFT, %r11
	mov %rsp, %rcx
	rdgsbase %rsp
	lea MAILBOX_BYTES(%rsp), %rsp
	pushfq
	mov %r11w, (%rsp)
	pop %r11
	and $FLAGS_USER, %r11d
	or $FLAGS_ALWAYS, %r11d
.endm

/*
 * `syscall` comes here: in ring 0 on VMX and SVM, and still in ring 3 on PVM. To free rcx, the low flags and the
 * return address are packed into r11. The other flags are still the guest's.
 */
	.balign 16
vm_syscall_entry:
	nopl (%rax)
	shl $PACKED_FLAGS_SHIFT, %r11
	or %rcx, %r11
	check_gs vm_slow_syscall_exit
	mov %cs, %ecx
	cmp $KERNEL_CS, %ecx
	jne in_ring_3
	unpack_flags
	mov %rcx, %rsp
	lea trapped(%rip), %rcx
	sysretq
in_ring_3:
	unpack_flags
	push %r11
	popfq
	mov %rcx, %rsp
trapped:
	mov %gs:MAILBOX_RETURN_ADDRESS, %r11
	movl $1, %gs:MAILBOX_TRAPPED
	jmp save

/* Rewritten call sites come here, with the return address in rcx. */
	.balign 16
vm_fast_entry:
	mov %rcx, %r11
	check_gs vm_slow_exit
	jmp save

/* A guest that owns GS leaves the machine for each call. */
vm_slow_syscall_exit:
	leave_machine
vm_slow_exit:
	leave_machine

/* r11: the return address. Then r15: the mailbox, and r14: the context's page. */
save:
	mov %gs:MAILBOX_CONTEXT, %rcx
.irp register, KEPT_BY_SYSCALL, rax, rsp
	mov %\register, R_\register(%rcx)
.endr
	mov %rcx, %r14
	mov %r11, R_rcx(%r14)
	mov %r11, R_rip(%r14)
	rdgsbase %r15
	lea MAILBOX_BYTES(%r15), %rsp
	pushfq
	pop %r11
	mov %r11, R_flags(%r14)
	mov %r11, R_r11(%r14)
	movq $GUEST_CS, R_cs(%r14)
	movq $0, R_gs_base(%r14)
	rdfsbase %rax
	mov %rax, R_fs_base(%r14)
	xstate xsave64, CONTEXT_PAGE_XSTATE(%r14)
	mov R_rax(%r14), %rax
	mov R_rdx(%r14), %rdx
	mov %rax, MAILBOX_RAX(%r15)
	mov %rdi, MAILBOX_ARGS(%r15)
	mov %rsi, MAILBOX_ARGS + 8(%r15)
	mov %rdx, MAILBOX_ARGS + 16(%r15)
	mov %r10, MAILBOX_ARGS + 24(%r15)
	mov %r8, MAILBOX_ARGS + 32(%r15)
	mov %r9, MAILBOX_ARGS + 40(%r15)
	mov $MAIL_POSTED, %eax
	xchg %eax, MAILBOX_STATE(%r15)

/* From here to the end the context is wholly in its page, and the host may discard the vCPU's registers. */
vm_waiting:
	rdtsc
	mov %eax, %ebx
1:	mov MAILBOX_STATE(%r15), %eax
	cmp $MAIL_RETURN, %eax
	je return
	cmp $MAIL_LOAD, %eax
	je load
	ja vm_gave_up
	cmpl $0, AT(OWN_STATUS + STATUS_ASLEEP)
	jne vm_gave_up
	pause
	rdtsc
	sub %ebx, %eax
	cmp AT(OWN_STATUS + STATUS_SPIN_TICKS), %eax
	jb 1b
vm_gave_up:
	leave_machine

return:
	mov MAILBOX_RAX(%r15), %rax
	mov %r14, %r11
.irp register, KEPT_BY_SYSCALL, rcx
	mov R_\register(%r11), %\register
.endr
	pushq R_flags(%r11)
	popfq
	mov R_rsp(%r11), %rsp
	mov R_flags(%r11), %r11
	jmp *%rcx

load:
	mov MAILBOX_CONTEXT(%r15), %r14
	xstate xrstor64, CONTEXT_PAGE_XSTATE(%r14)
	mov R_fs_base(%r14), %rax
	wrfsbase %rax
	mov R_gs_base(%r14), %rax
	test %rax, %rax
	cmovz %r15, %rax
	wrgsbase %rax
	pushq $FLAGS_ALWAYS
	popfq
	pushq $GUEST_SS
	pushq R_rsp(%r14)
	pushq R_flags(%r14)
	pushq R_cs(%r14)
	pushq R_rip(%r14)
	pushq MAILBOX_RAX(%r15)
	mov %r14, %rax
.irp register, KEPT_BY_SYSCALL, rcx, r11
	mov R_\register(%rax), %\register
.endr
	pop %rax
	iretq
vm_code_end:

	.section .note.GNU-stack, "", @progbits
