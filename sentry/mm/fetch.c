/*
 * Waiting for mapped pages that are on a disk.
 *
 * Making a page present never sleeps, since a syscall may copy to or from the guest at any point. So those that may
 * sleep come here first: a fault, mlock, and each step of a read or write. They wait for the pages while other fibers
 * run, and then look the mapping up again. A small copy that meets a page which nobody fetched waits for that page
 * alone.
 */
#include "fs/vfs/file.h"
#include "kernel/caller.h"
#include "sentry/mm/internal.h"
#include "sentry/task/task.h"

bool page_is_ready(const struct vma *vma, uint64_t address)
{
	struct mappable *contents = vma->contents;
	return !contents->is_ready || contents->is_ready(contents, vma_offset_at(vma, address) >> PAGE_SHIFT);
}

void fetch_pages(struct vma *vma, uint64_t start, uint64_t end)
{
	struct mappable *contents = vma->contents;
	if (!contents || (!contents->host && !contents->load))
		return;
	/* A buffer in a program's own data begins in a mapping of its file, but in pages that are private by now. */
	start = MAX(start, vma->start);
	while (start < MIN(end, vma->end) && page_table_get(&vma->mm->table, align_down(start, PAGE_BYTES)))
		start = align_down(start, PAGE_BYTES) + PAGE_BYTES;
	uint64_t offset = vma_offset_at(vma, start);
	uint64_t end_offset = MIN(vma_offset_at(vma, MIN(end, vma->end)), contents->size);
	if (offset >= end_offset)
		return;
	AUTO_FILE struct file *keeps_contents = file_get(vma->file);
	if (contents->host) {
		host_file_fetch(contents->host, offset, end_offset - offset);
		return;
	}
	for (uint64_t index = offset >> PAGE_SHIFT; index << PAGE_SHIFT < end_offset; index++) {
		if (!contents->is_ready(contents, index) && contents->load(contents, index) < 0)
			return;
	}
}

/* Asking the host about a file that it maps costs a host call, which only a long copy is worth. */
static void fetch_buffer(struct mm *mm, uint64_t start, uint64_t size)
{
	enum { MIN_HOST_FETCH_BYTES = 64 << 10 };
	uint64_t end = start + size;
	for (struct vma *vma; start < end && start < GUEST_CEILING && (vma = vma_at(mm, start));) {
		uint64_t from = start;
		start = vma->end;
		if (unlikely(vma->contents) && (!vma_host_file(vma) || size >= MIN_HOST_FETCH_BYTES))
			fetch_pages(vma, from, end);
	}
}

void iter_fetch(const struct iter *it)
{
	struct gvec buffer = it->current;
	const struct gvec *next = it->next;
	for (size_t left = it->mm ? MIN(it->left, ITER_STEP_BYTES) : 0; left; buffer = *next++) {
		size_t size = MIN(left, buffer.size);
		fetch_buffer(it->mm, buffer.base, size);
		if (!(left -= size))
			break;
	}
}

bool iter_next_step(const struct iter *it)
{
	refill_memory_reserve();
	fiber_yield_if_due();
	iter_fetch(it);
	return !caller_is_killed();
}
