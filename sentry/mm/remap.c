/* mremap and remap_file_pages. */
#include "fs/vfs/file.h"
#include "sentry/mm/internal.h"

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

struct move {
	uint64_t from, to;
	uint64_t old_size, new_size; /* the first is no larger */
	bool keep_source;
};

static struct vma model_for(const struct vma *vma, uint64_t from, uint64_t to, uint64_t size)
{
	struct vma model = *vma;
	model.offset = vma_offset_at(vma, from);
	model.start = to;
	model.end = to + size;
	return model;
}

/* The target range is free. */
static long move_mapping(struct mm *mm, const struct move *move, struct list *dead)
{
	uint64_t source_end = move->from + move->old_size;
	if (vmas_split(mm, move->from, source_end) < 0)
		return -ENOMEM;
	struct vma *source = vma_at(mm, move->from), model = model_for(source, move->from, move->to, move->new_size);
	/* The private pages of untouched text are rewritten call sites, which work only where they are. */
	if (source->file && !(source->flags & (VMA_SHARED | VMA_WAS_WRITABLE)))
		drop_pages(source, move->from, source_end, false);
	struct vma *target = vma_create(&model);
	if (!target)
		return -ENOMEM;
	if (!page_table_move(&mm->table, move->from, move->to, move->old_size)) {
		vma_discard(target);
		return -ENOMEM;
	}
	vma_insert(mm, target);
	if (move->old_size)
		space_unmap(mm->space, move->from, move->old_size);
	if (move->old_size && !move->keep_source)
		vma_remove(source, dead);
	mirror_range(target, move->to, move->to + move->old_size, false);
	if (move->new_size > move->old_size)
		prepare_new_range(target, move->to + move->old_size, target->end);
	vmas_merge(mm, move->to, move->to + move->new_size);
	return (long)move->to;
}

static long grow_in_place(struct vma *vma, uint64_t address, uint64_t added)
{
	struct mm *mm = vma->mm;
	struct vma model = model_for(vma, vma->end, vma->end, added), *growth = vma_create(&model);
	if (!growth)
		return -ENOMEM;
	vma_insert(mm, growth);
	prepare_new_range(growth, model.start, model.end);
	vmas_merge(mm, model.start, model.end);
	return (long)address;
}

static int check_source(struct mm *mm, const struct move *move)
{
	struct vma *vma = vma_at(mm, move->from);
	if (!vma || move->old_size > vma->end - move->from)
		return -EFAULT;
	if (!move->old_size && !(vma->flags & VMA_SHARED))
		return -EINVAL;
	uint64_t added = move->new_size - (move->keep_source ? 0 : move->old_size);
	if (added && vma->flags & VMA_OURS)
		return -EFAULT;
	if (vma->file && vma_offset_at(vma, move->from) > INT64_MAX - move->new_size)
		return -EINVAL;
	if (added && vma->flags & VMA_LOCKED && !may_lock(mm, added))
		return -EAGAIN;
	return !added || may_grow(mm, added, vma->prot, vma->flags) ? 0 : -ENOMEM;
}

static long remap(struct mm *mm, struct move *move, int flags, struct list *dead)
{
	bool must_move = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);
	int error = !vma_at(mm, move->from) ? -EFAULT : range_is_sealed(mm, move->from, move->from + 1) ? -EPERM : 0;
	if (!error && flags & MREMAP_FIXED)
		error = unmap_range(mm, move->to, move->to + move->new_size, dead);
	if (!error && move->new_size < move->old_size) {
		error = unmap_range(mm, move->from + move->new_size, move->from + move->old_size, dead);
		move->old_size = move->new_size;
	}
	if (error || (move->new_size == move->old_size && !must_move))
		return error ? error : (long)move->from;
	error = check_source(mm, move);
	if (error)
		return error;
	struct vma *vma = vma_at(mm, move->from);
	uint64_t added = move->new_size - move->old_size;
	if (!must_move && move->from + move->old_size == vma->end && range_is_valid(vma->end, added) &&
	    range_is_free(mm, vma->end, vma->end + added))
		return grow_in_place(vma, move->from, added);
	if (!(flags & MREMAP_FIXED))
		move->to = flags & MREMAP_MAYMOVE ? choose_address(mm, must_move ? move->to : 0, move->new_size, 0) : 0;
	else if (!range_is_free(mm, move->to, move->to + move->new_size))
		return -ENOMEM; /* A stack grew into it while the source was being shortened. */
	return move->to ? move_mapping(mm, move, dead) : -ENOMEM;
}

long mm_remap(struct mm *mm, uint64_t address, uint64_t old_size, uint64_t new_size, int flags, uint64_t target)
{
	struct move move = {address, target, align_up(old_size, PAGE_BYTES), align_up(new_size, PAGE_BYTES),
			    flags & MREMAP_DONTUNMAP};
	bool must_move = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);
	if (flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) || address % PAGE_BYTES || !move.new_size ||
	    move.new_size > GUEST_CEILING || (must_move && !(flags & MREMAP_MAYMOVE)) ||
	    (move.keep_source && move.old_size != move.new_size))
		return -EINVAL;
	if (!range_is_valid(address, move.old_size))
		return vma_at(mm, address) ? -EINVAL : -EFAULT;
	if (must_move && (target % PAGE_BYTES || !range_is_valid(target, move.new_size) ||
			  (target < address + move.old_size && address < target + move.new_size)))
		return -EINVAL;
	if (flags & MREMAP_FIXED && target < GUEST_FLOOR)
		return -EPERM;
	struct list dead = LIST_INIT(dead);
	await_forks(mm);
	long result = remap(mm, &move, flags, &dead);
	struct vma *grown = result >= 0 && move.new_size > move.old_size ? vma_at(mm, result) : NULL;
	if (grown && grown->flags & VMA_LOCKED)
		populate_mapped(mm, result + move.old_size, result + move.new_size, true);
	vmas_free(&dead);
	return result;
}

/* As in today's Linux, this is a new fixed mapping of the same file. */
long mm_remap_file_pages(struct mm *mm, uint64_t address, uint64_t size, uint64_t first_page)
{
	uint64_t start = align_down(address, PAGE_BYTES), end = start + align_down(size, PAGE_BYTES);
	struct vma *first = vma_at(mm, start);
	if (end <= start || first_page > INT64_MAX >> PAGE_SHIFT || !first || !(first->flags & VMA_SHARED) ||
	    range_mapped_until(mm, start, end) < end)
		return -EINVAL;
	for_each_vma (vma, mm, start, end)
		if (vma->file != first->file || vma->prot != first->prot || vma->flags != first->flags)
			return -EINVAL;
	AUTO_FILE struct file *file = file_get(first->file);
	int flags = MAP_SHARED | MAP_FIXED | (first->flags & VMA_LOCKED ? MAP_LOCKED : 0);
	long result = mm_map(
		mm, &(struct map_request){start, end - start, first->prot, flags, file, first_page << PAGE_SHIFT});
	return MIN(result, 0);
}
