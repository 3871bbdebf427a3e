#include "fs/vfs/file.h"
#include "runtime/charge.h"
#include "sentry/mm/internal.h"

#define HOST_MAPPING_BYTES 256

static struct vma *vma_of(struct tree_node *node)
{
	return tree_entry(node, struct vma, node);
}

/* Nothing is placed in the gap below a stack. */
static uint64_t start_with_gap(const struct vma *vma)
{
	return vma->flags & VMA_GROWS_DOWN ? vma->start - MIN(vma->start, STACK_GUARD_GAP) : vma->start;
}

static uint64_t distance(uint64_t low, uint64_t high)
{
	return high > low ? high - low : 0;
}

static void summarise(struct tree_node *node)
{
	struct vma *vma = vma_of(node), *below = vma_of(node->child[0]), *above = vma_of(node->child[1]);
	vma->lowest = below ? below->lowest : start_with_gap(vma);
	vma->highest = above ? above->highest : vma->end;
	uint64_t gap_below = below ? MAX(below->widest_gap, distance(below->highest, start_with_gap(vma))) : 0;
	uint64_t gap_above = above ? MAX(above->widest_gap, distance(vma->end, above->lowest)) : 0;
	vma->widest_gap = MAX(gap_below, gap_above);
}

void vmas_init(struct mm *mm)
{
	mm->vmas = (struct tree){.summarise = summarise};
}

struct vma *vma_from(struct mm *mm, uint64_t address)
{
	struct vma *vma = mm->recent;
	if (vma && vma->start <= address && address < vma->end)
		return vma;
	vma = vma_of(tree_at_or_before(&mm->vmas, address));
	if (!vma || vma->end <= address)
		vma = vma ? vma_next(vma) : vma_of(tree_first(&mm->vmas));
	return mm->recent = vma;
}

struct vma *vma_at(struct mm *mm, uint64_t address)
{
	struct vma *vma = vma_from(mm, address);
	return vma && vma->start <= address ? vma : NULL;
}

struct vma *vma_next(struct vma *vma)
{
	return vma_of(tree_next(&vma->node));
}

struct vma *vma_prev(struct vma *vma)
{
	return vma_of(tree_prev(&vma->node));
}

/* sign is 1 or -1. */
static void account(struct vma *vma, int sign)
{
	struct mm *mm = vma->mm;
	uint64_t bytes = sign * (vma->end - vma->start);
	mm->virtual_bytes += bytes;
	mm->peak_virtual_bytes = MAX(mm->peak_virtual_bytes, mm->virtual_bytes);
	if (vma->flags & VMA_GROWS_DOWN)
		mm->stack_bytes += bytes;
	else if (vma->prot & PROT_WRITE && !(vma->flags & VMA_SHARED))
		mm->data_bytes += bytes;
	if (vma->flags & VMA_LOCKED)
		mm->locked_bytes += bytes;
	if (vma->contents && vma->flags & VMA_SHARED && vma->flags & VMA_MAY_WRITE)
		vma->contents->shared_writers += sign;
}

static void invalidate(struct mapping_link *link, uint64_t first_page, uint64_t end_page, bool copies_too)
{
	struct vma *vma = container_of(link, struct vma, mapping);
	uint64_t first = vma->offset >> PAGE_SHIFT, end = first + ((vma->end - vma->start) >> PAGE_SHIFT);
	if (first_page >= end || end_page <= first || first_page >= end_page)
		return;
	uint64_t start = vma->start + ((MAX(first, first_page) - first) << PAGE_SHIFT);
	drop_pages(vma, start, vma->start + ((MIN(end, end_page) - first) << PAGE_SHIFT), !copies_too);
}

/* The host faults its own files in without us, so their page tables are charged ahead. */
static size_t host_cost_until(const struct vma *vma, uint64_t end)
{
	uint64_t span = align_up(end, HUGE_PAGE_BYTES) - align_down(vma->start, HUGE_PAGE_BYTES);
	return HOST_MAPPING_BYTES + span / LEAF_ENTRIES;
}

static size_t host_cost(const struct vma *vma)
{
	if (!vma_host_file(vma))
		return HOST_MAPPING_BYTES;
	return host_cost_until(vma,
			       vma->start + MIN(vma->end - vma->start, distance(vma->offset, vma->contents->size)));
}

uint64_t vma_paid_until(const struct vma *vma)
{
	return align_down(vma->start, HUGE_PAGE_BYTES) + (vma->host_charge - HOST_MAPPING_BYTES) * LEAF_ENTRIES;
}

bool vma_pay_until(struct vma *vma, uint64_t end)
{
	size_t more = distance(vma->host_charge, host_cost_until(vma, end));
	if (!charge(more))
		return false;
	vma->host_charge += more;
	return true;
}

static size_t directory_bytes(struct vma *vma)
{
	struct vma *below = vma_prev(vma), *above = vma_next(vma);
	return host_directory_bytes(below ? below->end - 1 : NO_NEIGHBOUR, vma->start, vma->end - 1,
				    above ? above->start : NO_NEIGHBOUR);
}

static void pay_for_place(struct vma *vma)
{
	size_t directories = directory_bytes(vma);
	charge_overdrawn(directories);
	vma->mm->mapping_bytes += directories + sizeof *vma + HOST_MAPPING_BYTES;
}

static void give_up_place(struct vma *vma)
{
	size_t directories = directory_bytes(vma);
	uncharge(directories);
	vma->mm->mapping_bytes -= directories + sizeof *vma + HOST_MAPPING_BYTES;
}

struct vma *vma_create(const struct vma *model)
{
	struct vma *vma = heap_alloc_raw(sizeof *vma);
	if (!vma || !charge(host_cost(model))) {
		heap_free(vma);
		return NULL;
	}
	*vma = *model;
	vma->host_charge = host_cost(model);
	list_init(&vma->mapping.link);
	if (vma->file)
		file_get(vma->file);
	return vma;
}

void vma_discard(struct vma *vma)
{
	struct file *file = vma->file;
	uncharge(vma->host_charge);
	heap_free(vma);
	file_put(file);
}

void vma_insert(struct mm *mm, struct vma *vma)
{
	vma->mm = mm;
	tree_insert(&mm->vmas, &vma->node, vma->start);
	if (vma->contents) {
		vma->contents->invalidate = invalidate;
		list_append(&vma->contents->mappings, &vma->mapping.link);
	}
	account(vma, 1);
	pay_for_place(vma);
}

static void unlink_vma(struct vma *vma)
{
	give_up_place(vma);
	account(vma, -1);
	tree_remove(&vma->mm->vmas, &vma->node);
	list_remove(&vma->mapping.link);
	vma->mm->recent = NULL;
}

void vma_remove(struct vma *vma, struct list *dead)
{
	unlink_vma(vma);
	list_append(dead, &vma->mapping.link);
}

void vmas_free(struct list *dead)
{
	enum { FREED_PER_STEP = 512 };
	size_t count = 0;
	list_for_each (vma, dead, struct vma, mapping.link) {
		vma_discard(vma);
		if (++count % FREED_PER_STEP == 0)
			fiber_yield_if_due();
	}
	list_init(dead);
}

void vma_set_range(struct vma *vma, uint64_t start, uint64_t end)
{
	account(vma, -1);
	give_up_place(vma);
	vma->offset += start - vma->start;
	vma->node.key = vma->start = start;
	vma->end = end;
	account(vma, 1);
	pay_for_place(vma);
	tree_refresh(&vma->mm->vmas, &vma->node);
}

void vma_set_rights(struct vma *vma, int prot, unsigned flags)
{
	account(vma, -1);
	vma->prot = prot;
	vma->flags = flags | (vma->file && prot & PROT_WRITE ? VMA_WAS_WRITABLE : 0);
	account(vma, 1);
}

static int split_at(struct mm *mm, uint64_t address)
{
	struct vma *vma = vma_at(mm, address);
	if (!vma || vma->start == address)
		return 0;
	struct vma model = *vma;
	model.offset = vma_offset_at(vma, address);
	model.start = address;
	struct vma *upper = vma_create(&model);
	if (!upper)
		return -ENOMEM;
	vma_set_range(vma, vma->start, address);
	size_t excess = vma->host_charge - MIN(vma->host_charge, host_cost(vma));
	vma->host_charge -= excess;
	uncharge(excess);
	vma_insert(mm, upper);
	return 0;
}

int vmas_split(struct mm *mm, uint64_t start, uint64_t end)
{
	int error = split_at(mm, start);
	return error ? error : split_at(mm, end);
}

static bool can_merge(const struct vma *lower, const struct vma *upper)
{
	return lower->end == upper->start && lower->prot == upper->prot && lower->flags == upper->flags &&
	       lower->file == upper->file && lower->label == upper->label && !(lower->flags & VMA_OURS) &&
	       (!lower->file || vma_offset_at(lower, lower->end) == upper->offset);
}

void vmas_merge(struct mm *mm, uint64_t start, uint64_t end)
{
	for (struct vma *vma = vma_from(mm, start - MIN(start, 1)), *next;
	     vma && vma->end <= end && (next = vma_next(vma));) {
		if (!can_merge(vma, next)) {
			vma = next;
			continue;
		}
		unlink_vma(next);
		vma_set_range(vma, vma->start, next->end);
		size_t kept = MIN(next->host_charge, distance(vma->host_charge, host_cost(vma)));
		vma->host_charge += kept;
		next->host_charge -= kept;
		vma_discard(next);
	}
}

uint64_t range_bytes_with(struct mm *mm, uint64_t start, uint64_t end, unsigned flags)
{
	uint64_t bytes = 0;
	for_each_vma (vma, mm, start, end)
		bytes += (vma->flags & flags) == flags ? MIN(end, vma->end) - MAX(start, vma->start) : 0;
	return bytes;
}

bool range_is_sealed(struct mm *mm, uint64_t start, uint64_t end)
{
	for_each_vma (vma, mm, start, end)
		if (vma->flags & VMA_SEALED)
			return true;
	return false;
}

bool range_is_free(struct mm *mm, uint64_t start, uint64_t end)
{
	struct vma *vma = vma_from(mm, start);
	return !vma || vma->start >= end;
}

uint64_t range_mapped_until(struct mm *mm, uint64_t start, uint64_t end)
{
	for (struct vma *vma = vma_from(mm, start); vma && vma->start <= start && start < end; vma = vma_next(vma))
		start = vma->end;
	return MIN(start, end);
}

struct search {
	uint64_t size, alignment, low, high;
};

/* Looks in the part of the address space, from low to high, that holds just this subtree. Depth is the tree's. */
static uint64_t search_subtree(const struct vma *vma, uint64_t low, uint64_t high,
			       const struct search *search) // NOLINT(misc-no-recursion)
{
	uint64_t floor = MAX(low, search->low), ceiling = MIN(high, search->high);
	if (distance(floor, ceiling) < search->size)
		return 0;
	if (!vma) {
		uint64_t address = align_down(ceiling - search->size, search->alignment);
		return address >= floor ? address : 0;
	}
	uint64_t outer_gap = MAX(distance(floor, vma->lowest), distance(vma->highest, ceiling));
	if (MAX(vma->widest_gap, outer_gap) < search->size + search->alignment - PAGE_BYTES)
		return 0;
	uint64_t address = search_subtree(vma_of(vma->node.child[1]), vma->end, high, search);
	return address ? address : search_subtree(vma_of(vma->node.child[0]), low, start_with_gap(vma), search);
}

uint64_t find_room(struct mm *mm, uint64_t size, uint64_t alignment, uint64_t low, uint64_t high)
{
	struct search search = {size, alignment, MAX(low, GUEST_FLOOR), high};
	return search_subtree(vma_of(mm->vmas.root), 0, GUEST_CEILING, &search);
}
