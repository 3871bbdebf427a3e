/*
 * tables: the x86 page tables of one space. Private to platform/kvm/.
 *
 * They are pages of the pool, charged like any other, that no space of a guest maps. Each change that a processor
 * or KVM could have missed is noted for the next flush (flush.h), and gives the tables a new generation.
 *
 * Ownership: entries hold no reference to pool pages. They do count as uses of a view (memory.h).
 * Sleeping:  never.
 */
#pragma once
#include "platform/memory/changes.h"

/* These go with PROT_* bits. */
#define PROT_RING_0 0x200	  /* ring 3 may not use the pages */
#define PROT_AHEAD_OF_SLOTS 0x400 /* whoever uses a page calls memory_reach_pool first */

struct tables {
	pfn_t root;
	uint64_t generation;	  /* a vCPU that entered under another one may hold stale translations */
	uint64_t file_bytes;	  /* mapped from views */
	struct changes *releases; /* where tables that are no longer needed wait for the flush */
};

MUST_CHECK bool tables_create(struct tables *tables, struct changes *releases);
/* No vCPU may be using them. */
void tables_destroy(struct tables *tables);

/* A range of files must lie in one view. Without memory, returns false and leaves the range unmapped. */
MUST_CHECK bool tables_map(struct tables *tables, uint64_t address, uint64_t size, uint64_t physical, int prot);
/* May unmap more, if memory is short. */
void tables_unmap(struct tables *tables, uint64_t address, uint64_t size);

/* The physical address, or 0 if ring 3 cannot read there. */
uint64_t tables_translate(const struct tables *tables, uint64_t address);
bool tables_is_huge(const struct tables *tables, uint64_t address);
/* The first address from start at which the huge page around it has anything mapped, or end. */
uint64_t tables_next(const struct tables *tables, uint64_t start, uint64_t end);

/* Says that an epoch has ended, so its spare tables may be used again. */
void tables_note_epoch(uint64_t ended_epoch);
/* Gives those back to the pool. Returns whether there were any. */
bool tables_drop_spares(void);
