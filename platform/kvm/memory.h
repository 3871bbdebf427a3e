/*
 * memory: the virtual machine's physical memory. Private to platform/kvm/.
 *
 * It holds the page pool, at the pool's own offsets, and above that views: windows onto the host files that guests
 * have mapped. Nothing else of the sentry is in it. KVM spends time and memory on each page of a slot, so slots are
 * added only as they are reached.
 *
 * Ownership: a view lives while page tables point into it. It is then kept for a while, since the next process
 *            usually maps the same file, and is closed no earlier than the epoch (flush.h) of its last use has ended.
 * Sleeping:  never.
 */
#pragma once
#include "platform/memory/host_file.h"

#define VIEW_BYTES HUGE_PAGE_BYTES

/* Returns NULL, or why not. */
MUST_CHECK const char *memory_start(int vm, unsigned address_bits);
uint64_t memory_pool_bytes(void);
/* Makes sure that the machine has the pool up to this address. */
MUST_CHECK bool memory_reach_pool(uint64_t end);
/* An address that the machine can never read. */
uint64_t memory_void(void);
bool memory_is_file(uint64_t address);

/* Returns the address of that byte of the file, good to the next multiple of VIEW_BYTES, or 0 without memory. */
MUST_CHECK uint64_t view_open(struct host_file *file, uint64_t offset);
/* Counts the page table entries that point into the view at an address. */
void view_count(uint64_t address, int change);
/* The file and offset behind an address in a view. */
struct host_file *view_file(uint64_t address, uint64_t *offset);
/* Closes the unused views that are not worth keeping, or all of them. Returns whether there were any. */
bool views_trim(uint64_t ended_epoch, bool all);
