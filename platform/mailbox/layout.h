/*
 * layout: the pages through which trap and kvm pass a syscall, for both C and assembly.
 *
 * Each host thread that runs guest code has a mailbox, to which its GS base points. Each guest thread has a context
 * page. To make a call, our code in the guest saves all registers in the page, copies the number and arguments to the
 * mailbox, and sets STATE_POSTED. The sentry answers with STATE_RETURN or STATE_LOAD. An ordinary call therefore moves
 * one cache line each way, and the sentry never looks at the page.
 *
 * Trust: the guest can write both at any time. Read each word once, then check the copy.
 */
#pragma once
#include "platform/registers.h"

#define MAILBOX_STATE 0
#define MAILBOX_DETAIL 4
#define MAILBOX_RAX 8
#define MAILBOX_ARGS 16
#define MAILBOX_CONTEXT 64

#define STATE_POSTED 0 /* set by the guest's side */
#define STATE_IDLE 1   /* trap: no answer is coming soon */
#define STATE_ASLEEP 2 /* trap: set by a carrier that needs a futex wake */
#define STATE_RETURN 3 /* go on with the same context; only rax has changed */
#define STATE_LOAD 4   /* load MAILBOX_CONTEXT whole */
#define STATE_LEAVE 5  /* kvm: leave the virtual machine */

#define MAX_CONTEXTS 16384 /* in one space */
#define CONTEXT_SIGINFO 216
#define CONTEXT_ERROR 248
#define CONTEXT_TRAP 256
#define CONTEXT_XSTATE 512

/* A yield that takes this long, with no thread of ours in the way, means that another program wants the processor. */
#define LOST_SLICE_TICKS 4000000

#ifndef __ASSEMBLER__
#include <sys/user.h>

#include "kernel/types.h"

struct mailbox {
	uint32_t state;
	uint32_t detail; /* each platform's layout.h says what it holds */
	uint64_t rax, args[6];
	uint64_t context; /* the address of its page */
};

struct saved_context {
	struct user_regs_struct regs;
	struct {
		int32_t signal, error, code, padding;
		uint64_t address;
		int32_t syscall;
		uint32_t arch;
	} siginfo; /* these three come from a host signal, so only trap has them */
	uint64_t error, trap;
	_Alignas(CONTEXT_XSTATE) uint8_t xstate[];
};

_Static_assert(offsetof(struct mailbox, context) == MAILBOX_CONTEXT, "MAILBOX_CONTEXT");
_Static_assert(offsetof(struct saved_context, trap) == CONTEXT_TRAP, "CONTEXT_TRAP");
_Static_assert(offsetof(struct saved_context, xstate) == CONTEXT_XSTATE, "CONTEXT_XSTATE");
#endif
