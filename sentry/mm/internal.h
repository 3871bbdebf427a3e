/*
 * internal: what the parts of the memory manager share.
 *
 * The host maps a page only if the page table has it, or if it lies in a mapping of a host file. It maps a
 * page writable only if the mapping is shared, or the page is private and this address space alone holds it.
 * Sleeping: only where a comment says so. A mapping may be gone afterwards, so look it up again.
 */
#pragma once
#include <sys/mman.h>

#include "platform/memory/mappable.h"
#include "runtime/refcount.h"
#include "sentry/mm/mm.h"
#include "sentry/mm/page_table.h"

#define PROT_ALL (PROT_READ | PROT_WRITE | PROT_EXEC)
#define STACK_GUARD_GAP (256 * PAGE_BYTES)
/* Room above the mmap area for the vDSO and trampolines, where the guest has never had anything. */
#define OWN_AREA_BYTES (32 * PAGE_BYTES)

enum vma_flags {
	VMA_SHARED = 1 << 0,
	VMA_MAY_WRITE = 1 << 1, /* these two: mprotect may allow it */
	VMA_MAY_EXEC = 1 << 2,
	VMA_GROWS_DOWN = 1 << 3,
	VMA_LOCKED = 1 << 4,
	VMA_DONT_FORK = 1 << 5,
	VMA_WIPE_ON_FORK = 1 << 6,
	VMA_WAS_WRITABLE = 1 << 7, /* of a file: its private pages may be the guest's work */
	VMA_OURS = 1 << 8,	   /* the vDSO or a trampoline: its pages cannot be made again */
	VMA_SEALED = 1 << 9,
	VMA_DONT_DUMP = 1 << 10,
};

/* A run of pages with the same origin and rights. */
struct vma {
	struct tree_node node;
	uint64_t start, end;
	int prot;
	unsigned flags;
	struct file *file; /* these two are NULL for anonymous memory */
	struct mappable *contents;
	uint64_t offset;
	const char *label;
	struct mm *mm;
	struct mapping_link mapping; /* in contents; once removed, in a list of the dead */
	size_t host_charge;
	uint64_t lowest, highest, widest_gap; /* of its subtree */
};

enum { HOT_SITE_SLOTS = 256, TRAMPOLINE_PAGES = 8 };

struct rewriting {
	bool stopped;
	struct hot_site {
		uint32_t traps;
		uint32_t refused; /* the low half of an address that cannot be rewritten */
	} sites[HOT_SITE_SLOTS];
	struct trampoline_page {
		uint64_t address;
		uint32_t used;
	} pages[TRAMPOLINE_PAGES];
};

struct mm {
	refcount_t refs;
	struct space *space;
	struct tree vmas;
	struct vma *recent;
	struct page_table table;
	uint64_t mmap_top;  /* searches for room go down from here */
	unsigned new_flags; /* VMA_LOCKED after mlockall(MCL_FUTURE) */
	bool locks_on_fault;
	uint64_t virtual_bytes, peak_virtual_bytes, data_bytes, stack_bytes, locked_bytes, faults;
	uint64_t mapping_bytes; /* what its mappings cost while they are empty */
	uint32_t freezes;	/* a fork or a long unmapping is under way: see await_forks */
	struct mm_image image;
	struct rewriting rewriting;
};

static inline bool range_is_valid(uint64_t start, uint64_t size)
{
	return start <= GUEST_CEILING && size <= GUEST_CEILING - start;
}

static inline uint64_t vma_offset_at(const struct vma *vma, uint64_t address)
{
	return vma->offset + (address - vma->start);
}

static inline struct host_file *vma_host_file(const struct vma *vma)
{
	return vma->contents ? vma->contents->host : NULL;
}

/* mm.c */

/*
 * Sleeps while another thread forks, which must see the mappings and private pages of one moment, or unmaps a large
 * range, which it may mean to map again. Faults and changes to mappings call this first, and after each sleep.
 */
void await_forks(struct mm *mm);

/* vma.c: the tree of mappings. None of it touches pages, and only vmas_free sleeps. */

void vmas_init(struct mm *mm);
struct vma *vma_from(struct mm *mm, uint64_t address); /* the first that ends above address */
struct vma *vma_at(struct mm *mm, uint64_t address);
struct vma *vma_next(struct vma *vma);
struct vma *vma_prev(struct vma *vma);
/* Allocates a copy of the model's range, rights and origin, in no tree. NULL without memory. */
struct vma *vma_create(const struct vma *model);
void vma_insert(struct mm *mm, struct vma *vma);
void vma_remove(struct vma *vma, struct list *dead);
void vma_discard(struct vma *vma); /* one that was never inserted; the caller still holds its file */
void vmas_free(struct list *dead);
void vma_set_range(struct vma *vma, uint64_t start, uint64_t end);
/* The host is given a mapping of its own file only as far as its page tables are charged. The file may grow. */
uint64_t vma_paid_until(const struct vma *vma);
MUST_CHECK bool vma_pay_until(struct vma *vma, uint64_t end);
void vma_set_rights(struct vma *vma, int prot, unsigned flags);
/* Makes both addresses boundaries between mappings. Returns 0 or -ENOMEM. */
MUST_CHECK int vmas_split(struct mm *mm, uint64_t start, uint64_t end);
/* Joins the neighbours in and next to the range that differ in nothing. */
void vmas_merge(struct mm *mm, uint64_t start, uint64_t end);
/* How much of the range lies in mappings that have all of these flags. */
uint64_t range_bytes_with(struct mm *mm, uint64_t start, uint64_t end, unsigned flags);
bool range_is_sealed(struct mm *mm, uint64_t start, uint64_t end); /* in any part */
bool range_is_free(struct mm *mm, uint64_t start, uint64_t end);
/* The end of the unbroken run of mappings from start, up to end. */
uint64_t range_mapped_until(struct mm *mm, uint64_t start, uint64_t end);
/* The highest aligned free range within [low, high), or 0. */
uint64_t find_room(struct mm *mm, uint64_t size, uint64_t alignment, uint64_t low, uint64_t high);

// NOLINTBEGIN(bugprone-macro-parentheses): the argument forms a declaration.
#define for_each_vma(vma, mm, from, until) \
	for (struct vma *vma = vma_from(mm, from); (vma) && (vma)->start < (until); (vma) = vma_next(vma))
// NOLINTEND(bugprone-macro-parentheses)

/* mirror.c: keeps the host's mappings in step with the tables. */

bool page_is_writable(const struct vma *vma, pte_t entry);
/* Replaces whatever the host has in the range. With soon_used, it also fills in its own page tables. */
void mirror_range(struct vma *vma, uint64_t start, uint64_t end, bool soon_used);
/* Maps the page at address again, with whatever near it the host lacks. */
void mirror_around(struct vma *vma, uint64_t address);
/* Unmaps and drops the pages in a range. With keep_private, only a file's own pages. */
void drop_pages(struct vma *vma, uint64_t start, uint64_t end, bool keep_private);
/* The second half of that, for a range that the host was already told to unmap. */
void release_pages(struct mm *mm, uint64_t start, uint64_t end, bool keep_private);

/* fault.c: brings pages in. */

/* The mapping at address, after growing a stack down to it if need be. */
struct vma *vma_for_access(struct mm *mm, uint64_t address);
/*
 * Makes the page at address present, and private if for_writing, along with others that are likely to follow.
 * Rights are not checked. Returns 0, -ENOMEM, or -ENXIO past the end of a file.
 */
MUST_CHECK int fault_in(struct vma *vma, uint64_t address, bool for_writing);
/* The same for exactly a range, with no guessing. */
int populate(struct vma *vma, uint64_t start, uint64_t end, bool for_writing);
/* The same for whatever is mapped in a range, as its rights allow, until a hole or a kill. Sleeps. */
int populate_mapped(struct mm *mm, uint64_t start, uint64_t end, bool for_writing);
/* Gives a new mapping the pages that are cheaper made now than faulted, and tells the host. */
void prepare_new_range(struct vma *vma, uint64_t start, uint64_t end);
/* Swaps in a fresh copy of a page, with some bytes changed: running threads see all of the change or none. */
MUST_CHECK int replace_bytes(struct vma *vma, uint64_t address, const void *bytes, size_t size);

/* fetch.c: waits for the pages of files that are on a disk. */

/* Whether the file's page at address can be had without holding up the kernel, as far as is known. */
bool page_is_ready(const struct vma *vma, uint64_t address);
/* Sleeps if need be, so vma may be gone afterwards. A failure shows when the page is used. */
void fetch_pages(struct vma *vma, uint64_t start, uint64_t end);

/* map.c */

/* Where a step of long work on [start, end) ends: after a few leaves or mappings, or at end. */
uint64_t mm_step(struct mm *mm, uint64_t start, uint64_t end);
/* Takes all but the last step of a range away, with yields. */
void unmap_in_steps(struct mm *mm, uint64_t start, uint64_t end, struct list *dead);
/* Sleeps if the range is large. */
MUST_CHECK int unmap_range(struct mm *mm, uint64_t start, uint64_t end, struct list *dead);
/* Whether RLIMIT_AS, RLIMIT_DATA and RLIMIT_MEMLOCK allow so much more of such memory. */
bool may_grow(struct mm *mm, uint64_t size, int prot, unsigned flags);
bool may_lock(struct mm *mm, uint64_t size);
/* Where a mapping of this size goes when the guest does not say, or 0. */
uint64_t choose_address(struct mm *mm, uint64_t hint, uint64_t size, int map_flags);
