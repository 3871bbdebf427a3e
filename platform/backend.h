/*
 * backend: what each platform supplies, and the parts of spaces and contexts that all of them share.
 *
 * Private to platform/. A backend embeds these structs in its own.
 */
#pragma once
#include "platform/memory/changes.h"
#include "platform/platform.h"
#include "runtime/cpu_time.h"

struct space {
	struct changes changes;
	uint32_t running; /* contexts inside context_run */
	bool lost;
	bool has_run;	 /* a context has started since the backend last cleared this */
	ktime_t surplus; /* for space_take_surplus_time */
};

struct context {
	struct space *space;
	/* rax is always current. The rest is only while regs_loaded, and then it is all written back. */
	struct user_regs_struct regs;
	bool regs_loaded;
	ktime_t running_since; /* 0 while stopped */
	struct cpu_account account;
};

struct backend {
	const char *name;
	const char *(*start)(void);
	const char *(*start_on)(int device); /* instead, for one that needs a device */
	uint64_t (*fast_entry)(void);	     /* optional */

	int (*create_space)(struct space **space);
	void (*destroy_space)(struct space *space);
	void (*halt)(struct space *space); /* optional, where nothing can hide from an interrupt */
	/* The space's queue of changes has grown. */
	void (*changed)(struct space *space);
	void (*sync)(struct space *space);
	bool (*reclaim)(void);

	/* Updates the space's meters, and moves their surplus to it. */
	void (*measure)(struct space *space);
	/* Updates every meter. Returns the processor time of the host processes that the backend has made. */
	ktime_t (*measure_all)(void);
	bool (*enforce_idle)(struct space *space); /* optional, where a stopped context cannot run */

	struct context *(*create_context)(struct space *space);
	void (*destroy_context)(struct context *context);
	void (*run)(struct context *context, struct stop *stop);
	void (*interrupt)(struct context *context);
	void (*load_regs)(struct context *context, struct user_regs_struct *regs);
	void (*get_xstate)(struct context *context, void *area);
	void (*set_xstate)(struct context *context, const void *area); /* already checked */
};

extern const struct backend trap_backend, ptrace_backend, kvm_backend;

/* For a host thread or process that runs guest code. The backend sets its clock. */
void guest_meter_init(struct cpu_meter *meter);
/* Backends bracket guest execution with these, which keep its processor time. */
void context_started(struct context *context, struct cpu_meter *meter, ktime_t now);
void context_stopped(struct context *context, ktime_t now);
/* Fills in a syscall stop from registers. */
void stop_set_syscall(struct stop *stop, const struct user_regs_struct *regs, uint64_t number, bool foreign);
