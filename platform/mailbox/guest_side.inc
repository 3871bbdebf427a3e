/*
 * The guest's side of the mailbox protocol, as macros for stub.S and entry.S. Throughout, r15 is the mailbox and r14
 * the context's page. The including file sets xstate_features to the address of a read-only copy of that mask.
 */
#include "platform/mailbox/layout.h"

#define KEPT_BY_SYSCALL rdi, rsi, rdx, r10, r8, r9, rbx, rbp, r12, r13, r14, r15

/* Offsets in struct user_regs_struct. */
	.set R_r15, 0;  .set R_r14, 8;  .set R_r13, 16; .set R_r12, 24;  .set R_rbp, 32;  .set R_rbx, 40
	.set R_r11, 48; .set R_r10, 56; .set R_r9, 64;  .set R_r8, 72;   .set R_rax, 80;  .set R_rcx, 88
	.set R_rdx, 96; .set R_rsi, 104; .set R_rdi, 112; .set R_rip, 128; .set R_cs, 136; .set R_flags, 144
	.set R_rsp, 152; .set R_fs_base, 168; .set R_gs_base, 176

.macro xstate instruction, area
	mov xstate_features(%rip), %eax
	xor %edx, %edx
	\instruction \area
.endm

.macro plain_flags
	pushq $FLAGS_ALWAYS
	popfq
.endm

/* As `syscall` does, this leaves the flags in r11 too. */
.macro save_flags_and_fs
	pushfq
	pop %r11
	mov %r11, R_flags(%r14)
	mov %r11, R_r11(%r14)
	rdfsbase %rax
	mov %rax, R_fs_base(%r14)
.endm

/* Takes rax and rdx from the page, and the other arguments from their registers. */
.macro post_call
	mov R_rax(%r14), %rax
	mov R_rdx(%r14), %rdx
	mov %rax, MAILBOX_RAX(%r15)
	mov %rdi, MAILBOX_ARGS(%r15)
	mov %rsi, MAILBOX_ARGS + 8(%r15)
	mov %rdx, MAILBOX_ARGS + 16(%r15)
	mov %r10, MAILBOX_ARGS + 24(%r15)
	mov %r8, MAILBOX_ARGS + 32(%r15)
	mov %r9, MAILBOX_ARGS + 40(%r15)
	mov $STATE_POSTED, %eax
	xchg %eax, MAILBOX_STATE(%r15)
.endm

/* For STATE_RETURN after a syscall, which is free to change rcx and r11. */
.macro return_from_call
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
.endm

/* For STATE_LOAD. resume_context comes next. */
.macro switch_context
	mov MAILBOX_CONTEXT(%r15), %r14
	xstate xrstor64, CONTEXT_XSTATE(%r14)
	mov R_fs_base(%r14), %rax
	wrfsbase %rax
.endm

/* Restores every general register. GS points to the mailbox unless the guest has set it. */
.macro resume_context
	mov R_gs_base(%r14), %rax
	test %rax, %rax
	cmovz %r15, %rax
	wrgsbase %rax
	plain_flags
	pushq $USER_SS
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
.endm
