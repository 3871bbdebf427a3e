/* An address space as a whole: made, forked, emptied, described. */
#include <string.h>

#include "fs/file.h"
#include "lib/charge.h"
#include "sentry/mm/internal.h"

/* Up to this much private memory, copying all of it at fork beats the faults that would follow. */
#define MOST_COPIED_AT_FORK (3UL << 20)
/* A process this large is not gone until its memory is back, or its parent might run out. */
#define WORTH_WAITING_FOR (16UL << 20)

int mm_create(struct mm **created)
{
	struct mm *mm = heap_alloc(sizeof *mm);
	if (!mm)
		return -ENOMEM;
	int error = space_create(&mm->space);
	if (error) {
		heap_free(mm);
		return error;
	}
	mm->refs = 1;
	mm->mmap_top = GUEST_CEILING;
	vmas_init(mm);
	*created = mm;
	return 0;
}

static void empty(struct mm *mm, struct list *dead)
{
	release_pages(mm, 0, GUEST_CEILING, false);
	for (struct vma *vma; (vma = vma_from(mm, 0));)
		vma_remove(vma, dead);
}

void mm_reset(struct mm *mm)
{
	struct list dead = LIST_INIT(dead);
	struct file *executable = mm->image.executable;
	space_unmap(mm->space, 0, GUEST_CEILING);
	empty(mm, &dead);
	*mm = (struct mm){.refs = mm->refs, .space = mm->space, .mmap_top = GUEST_CEILING};
	vmas_init(mm);
	vmas_free(&dead);
	file_put(executable);
}

struct mm *mm_get(struct mm *mm)
{
	refcount_get(&mm->refs);
	return mm;
}

void mm_put(struct mm *mm)
{
	if (!mm || !refcount_put(&mm->refs))
		return;
	struct list dead = LIST_INIT(dead);
	uint64_t private_bytes = mm->table.private_pages << PAGE_SHIFT;
	empty(mm, &dead);
	space_destroy(mm->space);
	vmas_free(&dead);
	file_put(mm->image.executable);
	heap_free(mm);
	if (private_bytes > WORTH_WAITING_FOR && private_bytes > charge_room() / 8 && fiber_current())
		platform_reclaim();
}

static bool copy_pages(struct mm *parent, struct vma *to)
{
	struct page_table *table = &parent->table;
	for (uint64_t start = to->start; (start = page_table_next(table, start, to->end)) < to->end;) {
		uint64_t limit = MIN(to->end, align_down(start, HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES);
		uint32_t count = 1;
		while (start + count * PAGE_BYTES < limit && page_table_get(table, start + count * PAGE_BYTES))
			count++;
		pfn_t first = page_table_reserve(&to->mm->table, start) ? pool_alloc_run(&count, POOL_STALE) : 0;
		if (!first)
			return false;
		for (pfn_t page = first; page < first + count; page++, start += PAGE_BYTES) {
			memcpy(pool_bytes(page), pool_bytes(pte_page(page_table_get(table, start))), PAGE_BYTES);
			page_table_set(&to->mm->table, start, page);
		}
	}
	return true;
}

static bool share_pages(struct mm *parent, struct vma *to)
{
	for_each_present (address, &parent->table, to->start, to->end) {
		pte_t entry = page_table_get(&parent->table, address) & ~PTE_MAPPED;
		if (!page_table_reserve(&to->mm->table, address))
			return false;
		pool_get(pte_page(entry));
		page_table_set(&to->mm->table, address, entry);
	}
	return true;
}

static bool is_private_data(const struct vma *vma)
{
	return vma->prot & PROT_WRITE && !(vma->flags & VMA_SHARED);
}

/* Sleeps until the host has taken away every write access to private memory. */
static void freeze(struct mm *mm)
{
	mm->freezes++;
	for_each_vma (vma, mm, 0, GUEST_CEILING)
		if (is_private_data(vma))
			mirror_range(vma, vma->start, vma->end, false);
	space_sync(mm->space);
	mm->freezes--;
}

static bool inherit(struct mm *child, struct vma *from, bool copy_now)
{
	struct vma model = *from;
	model.flags &= ~VMA_LOCKED;
	struct vma *vma = vma_create(&model);
	if (!vma)
		return false;
	vma_insert(child, vma);
	if (vma->flags & VMA_WIPE_ON_FORK)
		return true;
	bool copies = copy_now && is_private_data(vma);
	/* Shared memory comes back from its file, by faults. */
	bool done = copies ? copy_pages(from->mm, vma) : vma->flags & VMA_SHARED || share_pages(from->mm, vma);
	if (done && vma->prot)
		mirror_range(vma, vma->start, vma->end, copies);
	return done;
}

int mm_fork(struct mm *parent, struct mm **forked)
{
	struct mm *child;
	int error = mm_create(&child);
	if (error)
		return error;
	/* A copy made under a running sibling would be of no one moment. */
	uint64_t private_bytes = (parent->table.private_pages + parent->table.file_pages) << PAGE_SHIFT;
	bool copy_now =
		private_bytes <= MIN(MOST_COPIED_AT_FORK, charge_room() / 16) && !space_is_running(parent->space);
	if (!copy_now)
		freeze(parent);
	child->mmap_top = parent->mmap_top;
	child->rewriting = parent->rewriting;
	child->image = parent->image;
	if (child->image.executable)
		file_get(child->image.executable);
	for_each_vma (vma, parent, 0, GUEST_CEILING) {
		if (!(vma->flags & VMA_DONT_FORK) && !inherit(child, vma, copy_now)) {
			mm_put(child);
			return -ENOMEM;
		}
	}
	/* The child must not run while the parent can still write to a page that both hold. */
	space_sync(parent->space);
	*forked = child;
	return 0;
}

bool mm_is_shared(const struct mm *mm)
{
	return mm->refs > 1;
}

uint32_t mm_holders(const struct mm *mm)
{
	return mm->refs;
}

struct space *mm_space(struct mm *mm)
{
	return mm->space;
}

struct mm_image *mm_image(struct mm *mm)
{
	return &mm->image;
}

void mm_usage(struct mm *mm, struct mm_usage *usage)
{
	*usage = (struct mm_usage){
		.virtual_bytes = mm->virtual_bytes,
		.peak_virtual_bytes = mm->peak_virtual_bytes,
		.data_bytes = mm->data_bytes,
		.stack_bytes = mm->stack_bytes,
		.locked_bytes = mm->locked_bytes,
		.table_bytes = (mm->table.leaf_count << PAGE_SHIFT) + mm->mapping_bytes,
		.anonymous_bytes = mm->table.private_pages << PAGE_SHIFT,
		.shared_bytes = mm->table.file_pages << PAGE_SHIFT,
		.peak_resident_bytes = mm->table.peak_pages << PAGE_SHIFT,
		.faults = mm->faults,
	};
}

bool mm_next_mapping(struct mm *mm, uint64_t address, struct mapping_info *info)
{
	struct vma *vma = vma_from(mm, address);
	if (!vma)
		return false;
	*info = (struct mapping_info){
		.start = vma->start,
		.end = vma->end,
		.offset = vma->file ? vma->offset : 0,
		.prot = vma->prot,
		.shared = vma->flags & VMA_SHARED,
		.grows_down = vma->flags & VMA_GROWS_DOWN,
		.locked = vma->flags & VMA_LOCKED,
		.file = vma->file,
		.label = vma->label,
	};
	return true;
}

void mm_residency(struct mm *mm, uint64_t start, uint64_t end, struct residency *residency)
{
	*residency = (struct residency){0};
	for_each_present (address, &mm->table, start, end) {
		pte_t entry = page_table_get(&mm->table, address);
		uint32_t references = pool_references(pte_page(entry));
		uint32_t holders =
			entry & PTE_FILE && references > 1 ? references - 1 : references; /* not the file itself */
		residency->resident += PAGE_BYTES;
		residency->anonymous += entry & PTE_FILE ? 0 : PAGE_BYTES;
		residency->proportional += PAGE_BYTES / holders;
		residency->exclusive += holders == 1 ? PAGE_BYTES : 0;
	}
}
