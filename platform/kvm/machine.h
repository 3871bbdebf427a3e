/*
 * machine: the virtual machine and its cores, which are vCPUs as KVM sees them. Private to platform/kvm/.
 *
 * There is no guest kernel. The host enters ring 3 by setting registers, and each exception halts in ring 0.
 *
 * Sleeping: never. core_run may be called on any thread, always the same one for a core; the rest is the kernel's.
 */
#pragma once
#include <linux/kvm.h>

#include "platform/kvm/layout.h"
#include "platform/kvm/tables.h"

struct core {
	int fd;
	unsigned index;
	struct kvm_run *run;
	uint64_t cr3, generation; /* of the tables it last entered */
};

/* What the processor pushed for an exception. */
struct exception_frame {
	uint64_t error, rip, cs, flags, rsp, ss;
};

/* Takes over a descriptor of /dev/kvm. Returns NULL, or why not. */
MUST_CHECK const char *machine_start(int device, unsigned max_cores);
extern struct vm_status *vm_status;
uint64_t machine_xstate_features(void);
/* Maps the pages that every space has in common. Returns false without memory. */
MUST_CHECK bool machine_map_shared_pages(struct tables *tables);

/* A core is never destroyed. */
MUST_CHECK bool core_create(struct core *core);
/* Whether rip is an address for that cs. core_load needs it to be. */
bool core_can_start_at(const struct user_regs_struct *regs);
/* Replaces all its state but the vector registers, for the next core_run. */
void core_load(struct core *core, const struct tables *tables, const struct user_regs_struct *regs);
/* Makes the next core_run drop any translations that are older than the tables. */
void core_refresh(struct core *core, const struct tables *tables);
/* Returns 0 for an exit that core->run describes, or a positive errno. */
int core_run(struct core *core);
/* The registers as of the last exit. */
void core_get_regs(const struct core *core, struct user_regs_struct *regs);
/* The vector of the exception that it stopped in, or -1. */
int core_exception(const struct core *core, struct exception_frame *frame);
