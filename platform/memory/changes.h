/*
 * changes: the queue of mapping changes that the host has yet to make in one space.
 *
 * A change is added, then submitted to the host, then retired once the host is known to have made it. Retiring
 * drops what the change held, so a page is reused only after its last mapping is gone.
 * Adding never fails and never sleeps. A zeroed queue is empty.
 */
#pragma once
#include "platform/memory/host_file.h"
#include "platform/memory/pool.h"

struct change {
	enum { CHANGE_MAP_POOL, CHANGE_MAP_FILE, CHANGE_UNMAP, CHANGE_RELEASE } kind;
	int prot;
	uint64_t address, size; /* a release's size is its number of runs */
	uint64_t offset;	/* in the pool or the file. For unmapping everything: the charge that this frees */
	struct host_file *file; /* a reference */
	uint32_t ticket;	/* the backend's mark for when it is done */
	struct change *next;
	struct page_run {
		pfn_t first;
		uint32_t count;
	} runs[];
};

struct changes {
	struct change *submitted, *last_submitted, *unsubmitted, *newest;
	uint32_t backlog;	/* mapping changes added since all were last submitted */
	uint32_t host_mappings; /* at least as many as the host holds */
	size_t mapping_bytes;	/* charged for those */
	size_t stale_bytes;	/* charged for mappings that an unsubmitted change removes */
	size_t held_pages;	/* that wait to be released */
};

/* A long queue, or too many mappings for the host or the limit, is cut short by unmapping everything. */
void changes_add(struct changes *queue, const struct change *change);
void changes_release(struct changes *queue, pfn_t first, uint32_t count);
/* Marks queue->unsubmitted as submitted, and moves on. */
void changes_submit(struct changes *queue, uint32_t ticket);
/* Retires the submitted changes whose tickets are no later than this one. */
void changes_retire(struct changes *queue, uint32_t ticket);
/* For a space that the host has forgotten. */
void changes_retire_all(struct changes *queue);
