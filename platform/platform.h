/*
 * platform: runs guest code and reports why it stopped. It hides host processes and threads.
 *
 * A space is an address space; its host mappings are only a cache of the memory manager's tables, and the
 * platform may drop any of them. A context is one guest thread's processor state in a space.
 *
 * Trust:    events and registers are the guest's own word, copied once into sentry memory.
 * Sleeping: only where a comment says so.
 */
#pragma once
#include <sys/user.h>

#include "platform/memory/host_file.h"
#include "platform/memory/pool.h"

struct space;
struct context;

/*
 * Starts the platform of that name, after loop_init and pool_init and before the sentry's seccomp filter.
 * Returns NULL, or a line that says why it cannot run here. rewrite allows call sites to be rewritten.
 * It takes over device, which is the host device that the platform needs, or -1.
 */
MUST_CHECK const char *platform_start(const char *name, bool rewrite, int device);
/* Where a rewritten call site jumps, with its return address in rcx. 0: do not rewrite. */
uint64_t platform_fast_entry(void);
/* Processor time of all guest code so far, ended spaces included. These two cost a host call for each space. */
ktime_t platform_cpu_time(void);
/* All that the host has counted for the sandbox: that, the sentry, and what both spend on waiting for each other. */
ktime_t platform_total_cpu_time(void);

/* Sleeps. Returns 0, -ENOMEM or -EAGAIN. */
MUST_CHECK int space_create(struct space **space);
/* Its contexts must be gone. Pages given to space_release are put once the host has let go of them. */
void space_destroy(struct space *space);

/* The space will run nothing more. Makes its contexts stop even if they hide from interrupts; registers may be lost. */
void space_halt(struct space *space);

/* With prot: the pages are about to be touched, so spare them the host's faults. */
#define PROT_SOON_USED 0x100

/* Changes take effect in order, before any context of the space next runs. prot is PROT_* bits. */
void space_map_pool(struct space *space, uint64_t address, uint64_t size, int prot, pfn_t first);
void space_map_file(struct space *space, uint64_t address, uint64_t size, int prot, struct host_file *file,
		    uint64_t offset);
void space_unmap(struct space *space, uint64_t address, uint64_t size);
/* Puts these pages once the changes made so far have taken effect. */
void space_release(struct space *space, pfn_t first, uint32_t count);
/* Sleeps until the changes made so far bind running contexts too. */
void space_sync(struct space *space);
/* Whether any context of the space may be executing guest code. */
bool space_is_running(const struct space *space);
/* Processor time that the space has used since the last call while none of its contexts accounted for it. */
ktime_t space_take_surplus_time(struct space *space);
/*
 * Guest code can fake a stop and go on computing. Call this every so often while no context of the space may run.
 * It stops such code, or else ends the space and returns false.
 */
MUST_CHECK bool space_enforce_idle(struct space *space);
/* Sleeps until released pages are back in the pool. Returns false if none were on their way. */
bool platform_reclaim(void);

enum stop_kind {
	STOP_SYSCALL,
	STOP_FAULT,	  /* a processor exception */
	STOP_INTERRUPTED, /* context_interrupt, or for no reason */
	STOP_STARVED,	  /* there is no memory to map the page that it last faulted on */
	STOP_LOST,	  /* the host process died: the space can run nothing more */
};

struct stop {
	enum stop_kind kind;
	union {
		struct {
			uint64_t number, args[6];
			bool foreign; /* by a 32-bit entry path, so number means something else */
			bool trapped; /* by the slow path: rewriting its site would help */
		} syscall;
		struct {
			int signal, code; /* as Linux reports the exception */
			uint64_t address;
			uint32_t trap, error; /* the vector and its error code */
		} fault;
	};
};

#define TRAP_PAGE_FAULT 14
#define PAGE_FAULT_WRITE 0x2
#define PAGE_FAULT_FETCH 0x10
#define PAGE_FAULT_UNKNOWN 0x10000 /* of unknown kind; with PAGE_FAULT_FETCH, it may have been that */

/*
 * The registers start as zero, but for valid segments and flags; vector state is the initial one. NULL without
 * memory.
 */
MUST_CHECK struct context *context_create(struct space *space);
/* Not while context_run is in progress. */
void context_destroy(struct context *context);
/* Runs the guest thread while the fiber sleeps, deaf to fiber interrupts, until it stops. */
void context_run(struct context *context, struct stop *stop);
/* Makes a context_run in progress return soon, with a stop of any kind. Otherwise does nothing. */
void context_interrupt(struct context *context);

/* Sets rax. Much cheaper than context_regs, which an ordinary syscall should not need. */
void context_set_result(struct context *context, uint64_t result);
/*
 * The registers of a stopped context, to read or change until it next runs. After STOP_SYSCALL rip is past
 * the instruction. orig_rax is the caller's to use. Bad flags, segments and bases are made harmless.
 */
struct user_regs_struct *context_regs(struct context *context);
/* Processor time used by its guest code. It may cost a host call. */
ktime_t context_cpu_time(struct context *context);

/* Vector state, as an XSAVE area in the standard format. */
#define XSTATE_MAX_BYTES 2816
size_t xstate_size(void);
uint64_t xstate_features(void);
void context_get_xstate(struct context *context, void *area);
/* Returns 0, or -EINVAL if the processor would refuse the area. NULL sets the initial state. */
int context_set_xstate(struct context *context, const void *area);
