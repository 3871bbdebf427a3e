/* signal: the kernel's own layouts of a disposition and of a handler's stack frame, where libc's differ. */
#pragma once
#include <signal.h>
#include <stdint.h>

#ifndef SA_RESTORER
#define SA_RESTORER 0x04000000
#endif
#ifndef SA_EXPOSE_TAGBITS
#define SA_EXPOSE_TAGBITS 0x00000800
#endif
#ifndef SS_AUTODISARM
#define SS_AUTODISARM (1U << 31)
#endif

#define HANDLER_DEFAULT 0
#define HANDLER_IGNORE 1
#define ABI_MINSIGSTKSZ 2048
/* The part of a siginfo_t that the kernel carries. */
#define SIGINFO_CARRIED_BYTES 48

struct abi_sigaction {
	uint64_t handler, flags, restorer, mask;
};

struct abi_stack {
	uint64_t base;
	uint32_t flags, padding;
	uint64_t size;
};

struct abi_sigcontext {
	uint64_t r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, eflags;
	uint16_t cs, gs, fs, ss;
	uint64_t error, trap, old_mask, fault_address;
	uint64_t xstate;
	uint64_t reserved[8];
};

/* The frame holds an XSAVE area, saves ss, and wants it restored. */
#define ABI_UCONTEXT_FLAGS 7

struct abi_ucontext {
	uint64_t flags, link;
	struct abi_stack stack;
	struct abi_sigcontext machine;
	uint64_t mask;
};

struct abi_signal_frame {
	uint64_t return_address;
	struct abi_ucontext context;
	siginfo_t info;
};

/* The start of an XSAVE area in a frame. FP_XSTATE_MAGIC2 follows the area. */
struct abi_xstate_head {
	uint8_t legacy[464];
	struct {
		uint32_t magic, extended_size;
		uint64_t features;
		uint32_t size, padding[7];
	} note;
	uint64_t features_present;
	uint64_t reserved[7];
};

struct abi_sigevent {
	uint64_t value;
	int32_t signal, notify, tid;
	int32_t padding[11];
};
