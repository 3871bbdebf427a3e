/*
 * All the code of ours that runs in the virtual machine. It is copied to OWN_CODE; layout.h has the map.
 *
 * Ring 0 runs only the vectors and the start of vm_syscall_entry. The rest has the guest's own rights.
 */
#include "platform/kvm/layout.h"
#include "platform/mailbox/guest_side.inc"

#define AT(place) (base - OWN_CODE + (place))(%rip)
#define FLAGS_USER 0x240cd5

	.section .rodata
	.globl vm_code, vm_vectors, vm_toucher, vm_toucher_done, vm_compat_entry
	.globl vm_syscall_entry, vm_fast_entry, vm_slow_syscall_exit, vm_slow_exit, vm_waiting, vm_gave_up, vm_code_end
	.balign 64
vm_code:
base:
	.set xstate_features, base - OWN_CODE + OWN_STATUS + STATUS_XSTATE_FEATURES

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
	movl $1, %gs:MAILBOX_DETAIL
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
	save_flags_and_fs
	movq $USER_CS, R_cs(%r14)
	movq $0, R_gs_base(%r14)
	xstate xsave64, CONTEXT_XSTATE(%r14)
	post_call

/* From here to the end the context is wholly in its page, and the host may discard the vCPU's registers. */
vm_waiting:
	rdtsc
	mov %eax, %ebx
1:	mov MAILBOX_STATE(%r15), %eax
	cmp $STATE_RETURN, %eax
	je return
	cmp $STATE_LOAD, %eax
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
	return_from_call
load:
	switch_context
	resume_context
vm_code_end:

	.section .note.GNU-stack, "", @progbits
