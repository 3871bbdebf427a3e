/*
 * layout: what lies above the guest's ceiling in each space of the virtual machine, for both C and assembly.
 *
 *	descriptors  ring 0, read-only   the GDT and the IDT
 *	cores        ring 0              for each vCPU, its TSS and the stack that takes an exception's frame
 *	way out      read-only           a page with no memory behind it: reading it ends KVM_RUN
 *	mailboxes    writable            for each vCPU, its last syscall and the answer
 *	code         read-only           entry.S
 *	status       read-only           what the sentry is doing
 *	contexts     writable            for each guest thread, a page with its saved registers
 *
 * The writable pages belong to one space. The guest harms only itself by writing them.
 */
#pragma once
#include "platform/mailbox/layout.h"

#define OWN_DESCRIPTORS 0x0
#define OWN_CORES 0x1000
#define OWN_WAY_OUT 0x8000
/* Ring 0 writes through a GS base that lies in these 64 KiB, so nothing in or just past them is ring 0's alone. */
#define OWN_MAILBOXES 0x10000
#define OWN_CODE 0x14000
#define OWN_STATUS 0x15000
#define OWN_CONTEXTS 0x16000

#define MAX_VCPUS 64

#define KERNEL_CS 0x10
#define EXCEPTION_VECTORS 32
#define VECTOR_BYTES 2
#define PACKED_FLAGS_SHIFT 48

#define STATUS_ASLEEP 0
#define STATUS_SPIN_TICKS 4
#define STATUS_XSTATE_FEATURES 8

/* The detail of a call is 1 if it came by the `syscall` instruction. That of an answer is 0. */
#define MAILBOX_RETURN_ADDRESS 72
#define MAILBOX_BYTES 256 /* the rest is a stack */

#ifndef __ASSEMBLER__
struct vm_status {
	uint32_t asleep;     /* nobody is watching the mailboxes */
	uint32_t spin_ticks; /* how long a vCPU waits for an answer before it leaves the virtual machine */
	uint64_t xstate_features;
};

struct vm_mailbox {
	struct mailbox common;
	uint8_t scratch[MAILBOX_BYTES - MAILBOX_RETURN_ADDRESS];
};

_Static_assert(GUEST_CEILING + OWN_MAILBOXES == 0x7fffe0010000, "entry.S knows a mailbox's address by these digits");
_Static_assert(sizeof(struct vm_mailbox) == MAILBOX_BYTES, "MAILBOX_BYTES");
_Static_assert(OWN_MAILBOXES + MAX_VCPUS * MAILBOX_BYTES <= OWN_CODE, "the mailboxes fit");

/* Labels in entry.S, in their order there. */
extern const char vm_code[], vm_vectors[], vm_toucher[], vm_toucher_done[], vm_compat_entry[];
extern const char vm_syscall_entry[], vm_fast_entry[], vm_slow_syscall_exit[], vm_slow_exit[];
extern const char vm_waiting[], vm_gave_up[], vm_code_end[];

static inline uint64_t own_address(uint64_t place)
{
	return GUEST_CEILING + place;
}

static inline uint64_t code_address(const char *label)
{
	return own_address(OWN_CODE + (label - vm_code));
}
#endif
