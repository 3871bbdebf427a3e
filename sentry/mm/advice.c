/* madvise, mseal, mlock, msync and mincore: calls that visit each mapping in a range. */
#include <sys/resource.h>

#include "fs/vfs/file.h"
#include "kernel/caller.h"
#include "sentry/mm/internal.h"

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif

/* Acts on [start, end) of one mapping. It may sleep, or split the mapping. */
typedef int visitor(struct vma *vma, uint64_t start, uint64_t end, int argument);

/* Like Linux, it goes on past a hole, and reports it at the end. */
static int visit(struct mm *mm, uint64_t start, uint64_t end, visitor *act, int argument)
{
	int hole = 0;
	while (start < end) {
		await_forks(mm);
		struct vma *vma = vma_from(mm, start);
		if (!vma || vma->start >= end)
			return -ENOMEM;
		if (vma->start > start)
			hole = -ENOMEM;
		start = MAX(start, vma->start);
		uint64_t stop = page_table_step(&mm->table, start, MIN(end, vma->end));
		int error = act(vma, start, stop, argument);
		if (error)
			return error;
		start = stop;
		fiber_yield_if_due();
	}
	return hole;
}

static int change_flags(struct vma *vma, uint64_t start, uint64_t end, unsigned flag, bool set)
{
	struct mm *mm = vma->mm;
	if (!!(vma->flags & flag) == set)
		return 0;
	if (vmas_split(mm, start, end) < 0)
		return -EAGAIN;
	vma = vma_at(mm, start);
	vma_set_rights(vma, vma->prot, set ? vma->flags | flag : vma->flags & ~flag);
	vmas_merge(mm, start, end);
	return 0;
}

static int punch_file(struct vma *vma, uint64_t start, uint64_t end)
{
	if (vma->flags & VMA_LOCKED || !vma->file)
		return -EINVAL;
	if (!(vma->flags & VMA_SHARED) || !(vma->flags & VMA_MAY_WRITE))
		return -EACCES;
	AUTO_FILE struct file *file = file_get(vma->file);
	if (!file->ops->allocate)
		return -EOPNOTSUPP;
	return file->ops->allocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (int64_t)vma_offset_at(vma, start),
				   (int64_t)(end - start));
}

/* Discarding would change what a sealed, read-only mapping holds. */
static bool seal_forbids(const struct vma *vma, int advice)
{
	bool discards = advice == MADV_FREE || advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED ||
			advice == MADV_REMOVE || advice == MADV_DONTFORK || advice == MADV_WIPEONFORK;
	return discards && vma->flags & VMA_SEALED && !vma->file && !(vma->prot & PROT_WRITE);
}

static int advise(struct vma *vma, uint64_t start, uint64_t end, int advice)
{
	if (seal_forbids(vma, advice))
		return -EPERM;
	switch (advice) {
	case MADV_FREE:
	case MADV_DONTNEED:
	case MADV_DONTNEED_LOCKED:
		if ((vma->flags & VMA_LOCKED && advice != MADV_DONTNEED_LOCKED) || (vma->file && advice == MADV_FREE))
			return -EINVAL;
		if (!(vma->flags & VMA_OURS))
			drop_pages(vma, start, end, false);
		return 0;
	case MADV_REMOVE:
		return punch_file(vma, start, end);
	case MADV_DONTFORK:
	case MADV_DOFORK:
		return change_flags(vma, start, end, VMA_DONT_FORK, advice == MADV_DONTFORK);
	case MADV_WIPEONFORK:
	case MADV_KEEPONFORK:
		if (advice == MADV_WIPEONFORK && (vma->file || vma->flags & VMA_OURS))
			return -EINVAL;
		return change_flags(vma, start, end, VMA_WIPE_ON_FORK, advice == MADV_WIPEONFORK);
	case MADV_DONTDUMP:
	case MADV_DODUMP:
		return change_flags(vma, start, end, VMA_DONT_DUMP, advice == MADV_DONTDUMP);
	case MADV_COLD:
	case MADV_PAGEOUT: /* There is no swap. */
		return vma->flags & VMA_LOCKED ? -EINVAL : 0;
	case MADV_POPULATE_READ:
	case MADV_POPULATE_WRITE: {
		if (!(vma->prot & (advice == MADV_POPULATE_WRITE ? PROT_WRITE : PROT_READ)))
			return -EINVAL;
		int error = populate_mapped(vma->mm, start, end, advice == MADV_POPULATE_WRITE);
		return error == -ENXIO ? -EFAULT : error;
	}
	default: /* a hint, which Linux too is free to ignore */
		return 0;
	}
}

static bool is_known_advice(int advice)
{
	return (advice >= MADV_NORMAL && advice <= MADV_DONTNEED) || (advice >= MADV_FREE && advice <= MADV_DOFORK) ||
	       (advice >= MADV_HUGEPAGE && advice <= MADV_DONTNEED_LOCKED);
}

int mm_advise(struct mm *mm, uint64_t address, uint64_t size, int advice)
{
	uint64_t end = address + align_up(size, PAGE_BYTES);
	if (!is_known_advice(advice)) {
		note_unsupported("madvise %d", advice);
		return -EINVAL;
	}
	if (address % PAGE_BYTES || (size && end <= address))
		return -EINVAL;
	return visit(mm, address, end, advise, advice);
}

static int seal(struct vma *vma, uint64_t start, uint64_t end, int unused)
{
	return change_flags(vma, start, end, VMA_SEALED, true) ? -ENOMEM : 0;
}

int mm_seal(struct mm *mm, uint64_t address, uint64_t size)
{
	uint64_t end = address + align_up(size, PAGE_BYTES);
	if (address % PAGE_BYTES || (size && end <= address))
		return -EINVAL;
	return range_mapped_until(mm, address, end) < end ? -ENOMEM : visit(mm, address, end, seal, 0);
}

static int set_locked(struct vma *vma, uint64_t start, uint64_t end, int locked)
{
	return vma->flags & VMA_OURS ? 0 : change_flags(vma, start, end, VMA_LOCKED, locked);
}

static int bring_in(struct vma *vma, uint64_t start, uint64_t end, int unused)
{
	return populate_mapped(vma->mm, start, end, true) == -ENOMEM ? -EAGAIN : 0;
}

static bool may_lock_at_all(struct mm *mm)
{
	return caller_rlimit(RLIMIT_MEMLOCK) || may_lock(mm, 1);
}

/* Locked pages are made and kept, but the host may still swap them. */
int mm_lock(struct mm *mm, uint64_t address, uint64_t size, bool lock, bool on_fault)
{
	uint64_t start = align_down(address, PAGE_BYTES), end = align_up(address + size, PAGE_BYTES);
	if (lock && !may_lock_at_all(mm))
		return -EPERM;
	if (end < start)
		return -EINVAL;
	if (lock && !may_lock(mm, end - start - range_bytes_with(mm, start, end, VMA_LOCKED)))
		return -ENOMEM;
	uint64_t mapped = range_mapped_until(mm, start, end);
	int error = visit(mm, start, mapped, set_locked, lock);
	if (!error && mapped < end)
		return -ENOMEM;
	return error || !lock || on_fault ? error : visit(mm, start, end, bring_in, 0);
}

int mm_lock_all(struct mm *mm, int flags)
{
	if (flags && !may_lock_at_all(mm))
		return -EPERM;
	if (flags & MCL_CURRENT && !may_lock(mm, mm->virtual_bytes - mm->locked_bytes))
		return -ENOMEM;
	mm->new_flags = flags & MCL_FUTURE ? VMA_LOCKED : 0;
	mm->locks_on_fault = flags & MCL_ONFAULT;
	if (!flags || flags & MCL_CURRENT)
		visit(mm, 0, GUEST_CEILING, set_locked, flags != 0);
	if (flags & MCL_CURRENT && !(flags & MCL_ONFAULT))
		visit(mm, 0, GUEST_CEILING, bring_in, 0);
	return 0;
}

static int write_back(struct vma *vma, uint64_t start, uint64_t end, int flags)
{
	if (flags & MS_INVALIDATE && vma->flags & VMA_LOCKED)
		return -EBUSY;
	if (!(flags & MS_SYNC) || !(vma->flags & VMA_SHARED) || !vma->file->ops->sync)
		return 0;
	AUTO_FILE struct file *file = file_get(vma->file);
	return file->ops->sync(file, true);
}

int mm_sync(struct mm *mm, uint64_t address, uint64_t size, int flags)
{
	uint64_t end = address + align_up(size, PAGE_BYTES);
	if (flags & ~(MS_ASYNC | MS_SYNC | MS_INVALIDATE) || (flags & MS_ASYNC && flags & MS_SYNC) ||
	    address % PAGE_BYTES)
		return -EINVAL;
	return end < address ? -ENOMEM : visit(mm, address, end, write_back, flags);
}

/* Host files count as resident throughout: what the host has cached is not the guest's to know. */
static bool is_resident(struct vma *vma, uint64_t address)
{
	if (page_table_get(&vma->mm->table, address) || vma_host_file(vma))
		return true;
	uint64_t offset = vma_offset_at(vma, address);
	return vma->contents && offset < vma->contents->size && page_is_ready(vma, address) &&
	       vma->contents->page(vma->contents, offset >> PAGE_SHIFT, false);
}

int mm_incore(struct mm *mm, uint64_t address, uint64_t size, gaddr_t vector)
{
	if (address % PAGE_BYTES)
		return -EINVAL;
	if (!range_is_valid(address, size))
		return -ENOMEM;
	for (uint64_t end = address + size; address < end; fiber_yield_if_due()) {
		uint8_t flags[LEAF_ENTRIES];
		size_t count = 0;
		struct vma *vma = vma_at(mm, address);
		if (!vma)
			return -ENOMEM;
		for (; count < sizeof flags && address < MIN(end, vma->end); address += PAGE_BYTES)
			flags[count++] = is_resident(vma, address);
		if (copy_out(mm, vector, flags, count) < 0)
			return -EFAULT;
		vector = gaddr_add(vector, count);
	}
	return 0;
}
