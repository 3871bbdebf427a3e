/*
 * x86: what the kernel shows a guest of the processor and its registers. A task that is named here must be stopped, or
 * be the caller. The signal frame is in this directory too, and sentry/signal/ declares it.
 *
 * Trust: any option, offset, set or register value may arrive. These return 0 or a negative errno, as Linux does.
 */
#pragma once
#include <sys/procfs.h>

#include "lib/text.h"
#include "sentry/task/task.h"

/* registers.c */

/* PTRACE_PEEKUSER and PTRACE_POKEUSER. */
MUST_CHECK int x86_access_user_area(struct task *target, uint64_t offset, uint64_t *word, bool write);
/* Copies an NT_* register set of the target to or from t's memory. *size is cut down to that of the set. */
MUST_CHECK int x86_access_register_set(struct task *t, struct task *target, unsigned set, gaddr_t buffer,
				       uint64_t *size, bool write);
/* What a core file holds of a thread's registers. */
void x86_dump_registers(struct task *t, elf_gregset_t general, elf_fpregset_t *floating);
long x86_arch_prctl(struct task *t, int option, uint64_t argument);

/* cpuinfo.c: the lines of /proc/cpuinfo that come before and after a processor's place in the topology. */

void x86_print_model(struct text *out);
void x86_print_abilities(struct text *out);
