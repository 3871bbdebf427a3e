/* The sentry's reads and writes of guest memory: a table look-up and a memcpy. */
#include <string.h>

#include "sentry/mm/internal.h"
#include "sentry/task/task.h"

/* The writes come last. */
enum access { ACCESS_READ, FORCED_READ, ACCESS_WRITE, RESULT_WRITE, FORCED_WRITE };

static bool is_allowed(struct vma *vma, enum access access)
{
	if (access == FORCED_WRITE && !(vma->flags & VMA_SHARED) && vma->flags & VMA_MAY_WRITE) {
		vma->flags |= vma->file ? VMA_WAS_WRITABLE : 0;
		return true;
	}
	if (access >= ACCESS_WRITE)
		return vma->prot & PROT_WRITE;
	return vma->prot || access == FORCED_READ;
}

static size_t host_file_span(struct vma *vma, uint64_t address, size_t size, bool write, void **span)
{
	uint64_t offset = vma_offset_at(vma, address), within = address % PAGE_BYTES;
	char *page = mappable_reaches(vma->contents, offset - within)
			     ? host_file_touch_page(vma_host_file(vma), offset, write)
			     : NULL;
	if (!page)
		return 0;
	*span = page + within;
	return MIN(size, PAGE_BYTES - within);
}

/* Points *span at the guest's bytes from address, and returns how many lie together, up to size. 0 is a fault. */
static size_t find_span(struct mm *mm, uint64_t address, size_t size, enum access access, void **span)
{
	bool write = access >= ACCESS_WRITE;
	struct vma *vma = address < GUEST_CEILING ? vma_for_access(mm, address) : NULL;
	if (unlikely(!vma || !is_allowed(vma, access)))
		return 0;
	size = MIN(size, vma->end - address);
	pte_t *slot = page_table_slot(&mm->table, address);
	if (unlikely(!slot || !*slot || (write && !page_is_writable(vma, *slot)))) {
		if (vma_host_file(vma) && (!write || vma->flags & VMA_SHARED))
			return host_file_span(vma, address, size, write, span);
		struct task *t = current_task();
		if (t)
			t->copying = access == RESULT_WRITE ? COPYING_RESULT : COPYING_DATA;
		int error = fault_in(vma, address, write);
		if (t)
			t->copying = NOT_COPYING;
		if (error < 0)
			return 0;
		slot = page_table_slot(&mm->table, address);
	}
	*span = (char *)pool_bytes(pte_page(*slot)) + address % PAGE_BYTES;
	size_t length = PAGE_BYTES - address % PAGE_BYTES;
	for (; length < size && (address + length) % HUGE_PAGE_BYTES; length += PAGE_BYTES, slot++)
		if (pte_page(slot[1]) != pte_page(slot[0]) + 1 || (write && !page_is_writable(vma, slot[1])))
			break;
	return MIN(size, length);
}

/* Returns the bytes moved. */
static size_t transfer(struct mm *mm, uint64_t address, void *bytes, size_t size, enum access access)
{
	size_t done = 0;
	void *span;
	for (size_t length; done < size && (length = find_span(mm, address + done, size - done, access, &span));
	     done += length) {
		if (access >= ACCESS_WRITE)
			memcpy(span, (char *)bytes + done, length);
		else
			memcpy((char *)bytes + done, span, length);
	}
	return done;
}

int copy_in(struct mm *mm, void *to, gaddr_t from, size_t size)
{
	return transfer(mm, from.va, to, size, ACCESS_READ) == size ? 0 : -EFAULT;
}

int copy_out(struct mm *mm, gaddr_t to, const void *from, size_t size)
{
	return transfer(mm, to.va, (void *)from, size, RESULT_WRITE) == size ? 0 : -EFAULT;
}

size_t mm_force_access(struct mm *mm, gaddr_t address, void *bytes, size_t size, bool write)
{
	return transfer(mm, address.va, bytes, size, write ? FORCED_WRITE : FORCED_READ);
}

ssize_t copy_string_in(struct mm *mm, char *to, gaddr_t from, size_t capacity)
{
	enum { STRIDE = 256 };
	for (size_t done = 0, length; done < capacity; done += length) {
		void *span;
		length = find_span(mm, from.va + done, MIN(capacity - done, STRIDE), ACCESS_READ, &span);
		if (!length)
			return -EFAULT;
		/* The guest can change the string meanwhile, so the end is sought in the copy. */
		memcpy(to + done, span, length);
		const char *end = memchr(to + done, '\0', length);
		if (end)
			return end - to;
	}
	return -ENAMETOOLONG;
}

uint32_t *mm_word(struct mm *mm, gaddr_t address, bool write)
{
	void *span;
	if (address.va % sizeof(uint32_t))
		return NULL;
	return find_span(mm, address.va, sizeof(uint32_t), write ? RESULT_WRITE : ACCESS_READ, &span) ? span : NULL;
}

int mm_memory_key(struct mm *mm, gaddr_t address, bool private_only, struct memory_key *key)
{
	*key = (struct memory_key){mm, address.va};
	if (private_only)
		return address.va < 1UL << 47 ? 0 : -EFAULT;
	struct vma *vma = vma_for_access(mm, address.va);
	if (!vma || !vma->prot)
		return -EFAULT;
	if (vma->flags & VMA_SHARED)
		*key = (struct memory_key){vma->contents, vma_offset_at(vma, address.va), vma_host_file(vma)};
	return 0;
}

static inline ssize_t next_span(struct iter *it, size_t size, enum access access, void **span)
{
	if (!it->left || !size)
		return 0;
	while (!it->current.size)
		it->current = *it->next++;
	size = MIN(size, MIN(it->left, it->current.size));
	if (!it->mm) {
		*span = (void *)it->current.base;
		return (ssize_t)size;
	}
	size = find_span(it->mm, it->current.base, size, access, span);
	return size ? (ssize_t)size : -EFAULT;
}

ssize_t iter_span(struct iter *it, size_t size, bool for_writing, void **span)
{
	return next_span(it, size, for_writing ? ACCESS_WRITE : ACCESS_READ, span);
}

void iter_advance(struct iter *it, size_t size)
{
	size = MIN(size, it->left);
	it->left -= size;
	while (size > it->current.size) {
		size -= it->current.size;
		it->current = *it->next++;
	}
	it->current.base += size;
	it->current.size -= size;
}

/* bytes is NULL for zeros. */
static ssize_t iter_transfer(struct iter *it, char *bytes, size_t size, enum access access)
{
	size_t done = 0;
	void *span;
	ssize_t length;
	for (; (length = next_span(it, size - done, access, &span)) > 0; done += length) {
		/* A file's page may be read into a mapping of itself. */
		if (!bytes)
			memset(span, 0, length);
		else if (access != ACCESS_READ)
			memmove(span, bytes + done, length);
		else
			memmove(bytes + done, span, length);
		iter_advance(it, length);
	}
	return done ? (ssize_t)done : length;
}

ssize_t iter_put(struct iter *to, const void *from, size_t size)
{
	return iter_transfer(to, (char *)from, size, ACCESS_WRITE);
}

int iter_put_record(struct iter *to, const void *from, size_t size)
{
	return iter_transfer(to, (char *)from, size, RESULT_WRITE) == (ssize_t)size ? 0 : -EFAULT;
}

ssize_t iter_get(struct iter *from, void *to, size_t size)
{
	return iter_transfer(from, to, size, ACCESS_READ);
}

ssize_t iter_zero(struct iter *to, size_t size)
{
	return iter_transfer(to, NULL, size, ACCESS_WRITE);
}
