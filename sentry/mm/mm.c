/* An address space as a whole: made, forked, emptied, described. */
#include <string.h>

#include "fs/vfs/file.h"
#include "runtime/charge.h"
#include "sentry/mm/internal.h"

/* Up to this much private memory, copying all of it at fork beats the faults that would follow. */
#define MAX_COPIED_AT_FORK (3UL << 20)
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
	unmap_in_steps(mm, 0, GUEST_CEILING, &dead);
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
	unmap_in_steps(mm, 0, GUEST_CEILING, &dead);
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

static bool share_pages(struct mm *parent, struct vma *to, uint64_t start, uint64_t end)
{
	for_each_present (address, &parent->table, start, end) {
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

/* Sleeps until the host has taken away every write access to private memory. It lasts until freezes is lowered. */
static void freeze(struct mm *mm)
{
	mm->freezes++;
	for (uint64_t start = 0, stop; start < GUEST_CEILING; start = stop, fiber_yield_if_due()) {
		stop = mm_step(mm, start, GUEST_CEILING);
		for_each_vma (vma, mm, start, stop)
			if (is_private_data(vma))
				mirror_range(vma, MAX(start, vma->start), MIN(stop, vma->end), false);
	}
	space_sync(mm->space);
}

void await_forks(struct mm *mm)
{
	while (unlikely(mm->freezes))
		fiber_pause(50 * NS_PER_US);
}

/* Unless it copies at once, the parent is frozen, and this yields. */
static bool inherit(struct mm *child, struct mm *parent, const struct vma *model, bool copy_now)
{
	struct vma *vma = vma_create(model);
	if (!vma)
		return false;
	vma_insert(child, vma);
	bool copies = copy_now && is_private_data(vma), has_pages = !(vma->flags & VMA_WIPE_ON_FORK);
	for (uint64_t start = vma->start, stop; has_pages && start < vma->end; start = stop) {
		stop = copy_now ? vma->end : page_table_step(&parent->table, start, vma->end);
		/* Shared memory comes back from its file, by faults. */
		if (copies ? !copy_pages(parent, vma)
			   : !(vma->flags & VMA_SHARED) && !share_pages(parent, vma, start, stop))
			return false;
		if (vma->prot)
			mirror_range(vma, start, stop, copies);
		if (!copy_now)
			fiber_yield_if_due();
	}
	return true;
}

static bool inherit_all(struct mm *child, struct mm *parent, bool copy_now)
{
	for (struct vma model = {0}, *next; (next = vma_from(parent, model.end));) {
		uint64_t start = MAX(model.end, next->start);
		model = *next;
		model.offset = vma_offset_at(next, start);
		model.start = start;
		model.flags &= ~VMA_LOCKED;
		if (!(model.flags & VMA_DONT_FORK) && !inherit(child, parent, &model, copy_now))
			return false;
	}
	return true;
}

int mm_fork(struct mm *parent, struct mm **forked)
{
	struct mm *child;
	int error = mm_create(&child);
	if (error)
		return error;
	await_forks(parent);
	/* A copy made under a running sibling would be of no one moment. */
	uint64_t private_bytes =
		((parent->table.private_pages + parent->table.file_pages) << PAGE_SHIFT) + parent->mapping_bytes;
	bool copy_now =
		private_bytes <= MIN(MAX_COPIED_AT_FORK, charge_room() / 16) && !space_is_running(parent->space);
	if (!copy_now)
		freeze(parent);
	child->mmap_top = parent->mmap_top;
	child->rewriting = parent->rewriting;
	child->image = parent->image;
	if (child->image.executable)
		file_get(child->image.executable);
	bool inherited = inherit_all(child, parent, copy_now);
	parent->freezes -= !copy_now;
	if (!inherited) {
		mm_put(child);
		return -ENOMEM;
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
		.dont_fork = vma->flags & VMA_DONT_FORK,
		.wipe_on_fork = vma->flags & VMA_WIPE_ON_FORK,
		.dont_dump = vma->flags & VMA_DONT_DUMP,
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
