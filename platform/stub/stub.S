/*
 * All the code of ours that runs in a stub. It is copied to STUB_BASE; layout.h has the map.
 *
 * The mapper, and a new carrier until its filter is on, may make host calls that guest code may not. They have
 * no stack, take no signals, and choose calls and arguments only from read-only pages.
 */
#include <asm/unistd.h>

#include "platform/mailbox/guest_side.inc"
#include "platform/stub/layout.h"

#define AT(offset) (base + (offset))(%rip)
#define FUTEX_WAIT 0
#define FUTEX_WAKE 1
#define EVERYONE 0x7fffffff

	.section .rodata
	.globl stub_code, stub_code_end, stub_bootstrap, stub_mapper
	.globl stub_signal_handler, stub_fast_entry, stub_slow_entry
	.balign 64
stub_code:
base:
	.set xstate_features, base + CONSTANT_XSTATE_FEATURES

.macro host_call number
	mov $\number, %eax
	syscall
.endm

.macro required_call number
	host_call \number
	test %rax, %rax
	js die
.endm

/* Makes the struct host_call at rbx. */
.macro call_entry
	mov 0(%rbx), %rax
	mov 8(%rbx), %rdi
	mov 16(%rbx), %rsi
	mov 24(%rbx), %rdx
	mov 32(%rbx), %r10
	mov 40(%rbx), %r8
	mov 48(%rbx), %r9
	syscall
.endm

/* The word is at rdi, the value in edx. */
.macro futex operation
	mov $\operation, %esi
	xor %r10d, %r10d
	host_call __NR_futex
.endm

/* Notes the time in the carrier's mailbox, and leaves its low half in eax. */
.macro note_time place
	rdtsc
	mov %eax, \place(%r15)
	mov %edx, \place + 4(%r15)
.endm

/* With signals blocked, the host kills the process for this. */
die:
	ud2

/*
 * Runs from a temporary copy: loads the vector state at rcx, makes the calls from rdi up to rsi, then jumps to rdx.
 * Every thread of every stub inherits these registers, so none may keep an address of the sentry's.
 */
stub_bootstrap:
	mov %rdi, %rbx
	mov %rsi, %rbp
	mov %rdx, %r12
	xstate xrstor64, (%rcx)
.irp register, esp, r13d, r14d, r15d
	xor %\register, %\register
.endr
1:	call_entry
	test %rax, %rax
	js die
	add $RING_ENTRY_BYTES, %rbx
	cmp %rbp, %rbx
	jb 1b
	jmp *%r12

/* ---- The mapper. r12d: the last ticket done. rbx: the next entry. ---- */

stub_mapper:
	xor %r12d, %r12d
	lea AT(STUB_RING), %rbx
next_entry:
	cmp AT(STUB_RING + RING_HEAD), %r12d
	je ring_is_empty
	mov ENTRY_CHILD(%rbx), %r13d
	mov (%rbx), %r14
	call_entry
	cmp $__NR_write, %r14 /* a guest can fill the doorbell, which then has rung already */
	je 2f
	test %r13d, %r13d
	jz 1f
	test %rax, %rax
	jz cloned
	cmp $CHILD_STUB, %r13d /* the spawner outlives a failed fork */
	je 2f
1:	test %rax, %rax
	js die
2:	inc %r12d
	add $RING_ENTRY_BYTES, %rbx
	lea AT(STUB_RING + RING_HEAD), %rax
	cmp %rax, %rbx
	jb next_entry
	lea AT(STUB_RING), %rbx
	jmp next_entry

ring_is_empty:
	lea AT(STUB_PROGRESS + PROGRESS_DONE), %rdi
	mov %r12d, %eax
	xchg %eax, (%rdi)
	cmpl $0, AT(STUB_PROGRESS + PROGRESS_SLEEPERS)
	je 1f
	mov $EVERYONE, %edx
	futex FUTEX_WAKE
1:	lea AT(STUB_RING + RING_HEAD), %rdi
	mov %r12d, %edx
	futex FUTEX_WAIT
	jmp next_entry

/* clone ignores r10, r8 and r9 here, so they carry the child's arguments. */
cloned:
	cmp $CHILD_CARRIER, %r13d
	je new_carrier
	ja new_tracee
	/* A new stub swaps the spawner's ring for its own: descriptor r8, offset r9. */
	lea AT(STUB_RING), %rdi
	mov $0x1000, %esi
	mov $1, %edx        /* PROT_READ */
	mov $0x8011, %r10d  /* MAP_SHARED | MAP_FIXED | MAP_POPULATE */
	required_call __NR_mmap
	jmp stub_mapper

/* Sleeps until the sentry attaches and gives it other registers. */
new_tracee:
	lea AT(CONSTANT_ONE), %rdi
	mov $1, %edx
	futex (FUTEX_WAIT | 128)
	jmp new_tracee

/* ---- A carrier. r15: its mailbox. r14: the context it last ran. ---- */

new_carrier:
	mov %r9, %r15
	mov $(DOORBELL_FD + 1), %edi
	mov $-1, %esi
	mov $2, %edx /* CLOSE_RANGE_UNSHARE */
	required_call __NR_close_range
	xor %edi, %edi /* the mapper may be tied to one processor */
	mov $CPU_SET_BYTES, %esi
	lea AT(STUB_STATUS + STATUS_HOST_CPUS), %rdx
	host_call __NR_sched_setaffinity
	lea MAILBOX_SIGNAL_STACK(%r15), %rdi
	xor %esi, %esi
	required_call __NR_sigaltstack
	mov $59, %edi /* PR_SET_SYSCALL_USER_DISPATCH, on, for all code but this page */
	mov $1, %esi
	lea AT(0), %rdx
	mov $0x1000, %r10d
	xor %r8d, %r8d
	required_call __NR_prctl
	mov $1, %edi /* SECCOMP_SET_MODE_FILTER */
	xor %esi, %esi
	lea AT(CONSTANT_FILTER), %rdx
	required_call __NR_seccomp
	/* From here on the thread has only the guest's rights. */
	lea MAILBOX_STACK_TOP(%r15), %rsp
	mov $1, %edi /* SIG_UNBLOCK */
	lea AT(CONSTANT_HANDLED_SIGNALS), %rsi
	xor %edx, %edx
	mov $8, %r10d
	required_call __NR_rt_sigprocmask
	jmp sleep_for_answer

/* Offsets in a signal's ucontext. */
	.set U_r8, 40;  .set U_r9, 48;  .set U_r10, 56; .set U_r11, 64;  .set U_r12, 72;  .set U_r13, 80
	.set U_r14, 88; .set U_r15, 96; .set U_rdi, 104; .set U_rsi, 112; .set U_rbp, 120; .set U_rbx, 128
	.set U_rdx, 136; .set U_rax, 144; .set U_rcx, 152; .set U_rsp, 160; .set U_rip, 168; .set U_flags, 176
	.set U_cs, 184; .set U_error, 192; .set U_trap, 200; .set U_xstate, 224

/* The sentry takes this fault for the syscall that it stands for. */
stub_slow_entry:
	ud2

/* Rewritten call sites come here, with the return address in rcx. As after `syscall`, r11 is free. */
	.balign 16
stub_fast_entry:
	mov %rcx, %r11
	movzbl AT(STUB_PROGRESS + PROGRESS_GS_TAKEN), %ecx
	jrcxz 1f /* a comparison would change the guest's flags */
	mov %r11, %rcx
	jmp stub_slow_entry
1:	mov %r11, %rcx
	mov %gs:MAILBOX_CONTEXT, %r11
.irp register, KEPT_BY_SYSCALL, rax, rcx, rsp
	mov %\register, R_\register(%r11)
.endr
	mov %r11, %r14
	mov %gs:MAILBOX_SELF, %r15
	lea MAILBOX_STACK_TOP(%r15), %rsp
	mov %rcx, R_rip(%r14)
	save_flags_and_fs
	xor %r13d, %r13d

/* r13d: the host signal, or 0. The vector registers still hold the guest's values, and keep them. */
post:
	xstate xsave64, CONTEXT_XSTATE(%r14)
	mov $CPU_SEGMENT, %eax
	lsl %eax, %ebp
	mov %ebp, %ecx
	shl $1, %ecx
	or MAILBOX_LOST_SLICE(%r15), %cl
	movb $0, MAILBOX_LOST_SLICE(%r15)
	shl $7, %ecx
	or %r13d, %ecx
	mov MAILBOX_WOKE_AT(%r15), %rax
	mov %rax, MAILBOX_LAST_WOKE_AT(%r15)
	mov %ecx, MAILBOX_DETAIL(%r15)
	post_call
	note_time MAILBOX_POSTED_AT
	cmpl $0, AT(STUB_STATUS + STATUS_ASLEEP)
	je wait_for_answer
	mov $DOORBELL_FD, %edi
	lea AT(CONSTANT_ONE), %rsi
	mov $1, %edx
	host_call __NR_write
	note_time MAILBOX_WOKE_AT

/* Spins while the sentry works on another processor, then yields, then sleeps. ebp: ours. ebx: when we began. */
wait_for_answer:
	mov %eax, %ebx
1:	pause
	mov MAILBOX_STATE(%r15), %r12d
	cmp $STATE_ASLEEP, %r12d
	ja answered
	je sleep_for_answer
	rdtsc
	sub %ebx, %eax
	cmp AT(STUB_STATUS + STATUS_YIELD_TICKS), %eax
	jae 3f
	cmp AT(STUB_STATUS + STATUS_SPIN_TICKS), %eax
	jae 2f
	cmp AT(STUB_STATUS + STATUS_CPU), %ebp
	je 2f
	cmpl $0, AT(STUB_STATUS + STATUS_ASLEEP) /* it may be about to wake up here */
	jne 2f
	cmp $STATE_POSTED, %r12d
	je 1b
2:	mov %eax, %r8d
	host_call __NR_sched_yield
	note_time MAILBOX_WOKE_AT
	sub %ebx, %eax
	sub %r8d, %eax
	cmp $LOST_SLICE_TICKS, %eax
	jb 1b
	cmp $STATE_POSTED, %r12d
	jne 1b
	movb $1, MAILBOX_LOST_SLICE(%r15)
	jmp 1b
3:	mov %r12d, %eax
	mov $STATE_ASLEEP, %edx
	lock cmpxchg %edx, MAILBOX_STATE(%r15)
	jne 1b
sleep_for_answer:
	mov %r15, %rdi
	mov $STATE_ASLEEP, %edx
	futex FUTEX_WAIT
	note_time MAILBOX_WOKE_AT
	jmp 1b

answered:
	mov MAILBOX_DETAIL(%r15), %ebx
	cmp AT(STUB_PROGRESS + PROGRESS_DONE), %ebx
	js mapped
	je mapped
	/* Waking the mapper from here lets it use our processor, which has nothing else to do. */
	lea AT(STUB_RING + RING_HEAD), %rdi
	mov $EVERYONE, %edx
	futex FUTEX_WAKE
	mov AT(STUB_STATUS + STATUS_MAPPER_YIELDS), %ebp
1:	note_time MAILBOX_WOKE_AT
	cmp AT(STUB_PROGRESS + PROGRESS_DONE), %ebx
	js mapped
	je mapped
	dec %ebp
	js 2f
	host_call __NR_sched_yield
	jmp 1b
2:	lock incl AT(STUB_PROGRESS + PROGRESS_SLEEPERS)
	lea AT(STUB_PROGRESS + PROGRESS_DONE), %rdi
	mov (%rdi), %edx
	cmp %edx, %ebx
	js 3f
	je 3f
	futex FUTEX_WAIT
3:	lock decl AT(STUB_PROGRESS + PROGRESS_SLEEPERS)
	jmp 1b

mapped:
	cmp $STATE_RETURN, %r12d
	jne load_context
	test %r13d, %r13d
	jnz restore_gs
	return_from_call
load_context:
	switch_context
restore_gs:
	resume_context

/*
 * Syscalls, faults and interrupts all arrive here. It never returns through the host: nothing is blocked while
 * it runs, so there is no mask to restore, and guest code is left with no way to block a signal.
 */
stub_signal_handler:
	mov %rdx, %rbx
	mov %edi, %r13d
	mov U_xstate(%rbx), %rcx
	xstate xrstor64, (%rcx)
	cmp $INTERRUPT_SIGNAL, %r13d
	jne 1f
	lea AT(0), %rax
	sub U_rip(%rbx), %rax
	neg %rax
	cmp $0x1000, %rax
	jb ignore_interrupt
1:	mov %rsp, %r15
	and $-STUB_CARRIER_BYTES, %r15
	mov MAILBOX_CONTEXT(%r15), %r14
.irp register, KEPT_BY_SYSCALL, rax, rcx, r11, rsp, rip, flags
	mov U_\register(%rbx), %rax
	mov %rax, R_\register(%r14)
.endr
	movzwl U_cs(%rbx), %eax
	mov %rax, R_cs(%r14)
	rdfsbase %rax
	mov %rax, R_fs_base(%r14)
	rdgsbase %rax
	xor %ecx, %ecx
	cmp %rax, %r15
	cmove %rcx, %rax
	mov %rax, R_gs_base(%r14)
.irp offset, 0, 8, 16, 24
	mov \offset(%rsi), %rax
	mov %rax, CONTEXT_SIGINFO + \offset(%r14)
.endr
	mov U_error(%rbx), %rax
	mov %rax, CONTEXT_ERROR(%r14)
	mov U_trap(%rbx), %rax
	mov %rax, CONTEXT_TRAP(%r14)
.irp register, rdi, rsi, r10, r8, r9
	mov R_\register(%r14), %\register
.endr
	lea MAILBOX_STACK_TOP(%r15), %rsp
	jmp post

/* The carrier is about to post, or has not left yet. The sentry repeats an interrupt until it is answered. */
ignore_interrupt:
	plain_flags
	pushq $USER_SS
	pushq U_rsp(%rbx)
	pushq U_flags(%rbx)
	pushq $USER_CS
	pushq U_rip(%rbx)
	mov %rbx, %rax
.irp register, KEPT_BY_SYSCALL, rcx, r11, rax
	mov U_\register(%rax), %\register
.endr
	iretq

stub_code_end:
	.org base + STUB_CONSTANTS /* fails to assemble if the code outgrows its room */

	.section .note.GNU-stack, "", @progbits
