/*
 * flush: makes changes to page tables reach KVM. Private to platform/kvm/.
 *
 * Time passes in epochs. A change made in one binds the machine after two steps: flush_run, which closes the epoch,
 * and then each vCPU that is in those tables leaving the machine, since it drops its translations as it enters
 * again. The epoch has then ended, and what it unmapped may be used again. space.c keeps track of that.
 *
 * Sleeping: never.
 */
#pragma once
#include "kernel/types.h"

/* After machine_start. Returns NULL, or why not. */
MUST_CHECK const char *flush_start(void);
uint64_t flush_epoch(void);
/* An entry that may be cached has been changed. */
void flush_note(const uint64_t *slot);
void flush_run(void);
