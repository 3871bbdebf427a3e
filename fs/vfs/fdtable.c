#include "fs/vfs/fdtable.h"

#include <string.h>

#include "fs/vfs/locks.h"
#include "runtime/charge.h"
#include "runtime/fiber.h"
#include "runtime/refcount.h"

#define WORD_BITS 64

struct fdtable {
	refcount_t refs;
	int capacity;	     /* a power of two, at least WORD_BITS */
	int first_maybe;     /* no descriptor below it is free */
	struct file **files; /* one block, which holds the bitmaps too */
	uint64_t *open, *cloexec;
	uint64_t *full; /* a bit for each word of `open` that has no free descriptor */
};

static size_t words_for(size_t bits)
{
	return (bits + WORD_BITS - 1) / WORD_BITS;
}

static void assign_bit(uint64_t *bitmap, unsigned index, bool value)
{
	uint64_t bit = 1UL << index % WORD_BITS, *word = &bitmap[index / WORD_BITS];
	*word = value ? *word | bit : *word & ~bit;
}

/* The first bit in [from, end) with this value; at least end if there is none. */
static unsigned find_bit(const uint64_t *bitmap, unsigned from, unsigned end, bool value)
{
	for (; from < end; from = align_down(from, WORD_BITS) + WORD_BITS) {
		uint64_t word = bitmap[from / WORD_BITS];
		uint64_t matches = (value ? word : ~word) >> from % WORD_BITS;
		if (matches)
			return from + __builtin_ctzl(matches);
	}
	return end;
}

/* Gives table a new block with the slots of source, which may be table itself. The old block is the caller's. */
static bool take_slots(struct fdtable *table, const struct fdtable *source, int capacity)
{
	size_t words = words_for(capacity);
	uint64_t *block = heap_array(capacity + 2 * words + words_for(words), sizeof *block);
	if (!block)
		return false;
	uint64_t *open = block + capacity, *cloexec = open + words, *full = cloexec + words;
	size_t kept = words_for(MIN(capacity, source->capacity));
	if (kept) {
		memcpy(block, (void *)source->files, kept * WORD_BITS * sizeof *block);
		memcpy(open, source->open, kept * sizeof *block);
		memcpy(cloexec, source->cloexec, kept * sizeof *block);
	}
	for (size_t word = 0; word < kept; word++)
		assign_bit(full, word, open[word] == UINT64_MAX);
	*table = (struct fdtable){table->refs, capacity, source->first_maybe, (struct file **)block, open,
				  cloexec,     full};
	return true;
}

static int capacity_for(int fd)
{
	return fd < WORD_BITS ? WORD_BITS : 1 << (32 - __builtin_clz(fd));
}

static bool make_room(struct fdtable *table, int fd)
{
	if (likely(fd < table->capacity))
		return true;
	void *old = (void *)table->files;
	if (!take_slots(table, table, capacity_for(fd)))
		return false;
	heap_free(old);
	return true;
}

struct fdtable *fdtable_copy(const struct fdtable *table)
{
	struct fdtable *copy = heap_alloc(sizeof *copy);
	if (!copy)
		return NULL;
	int words = table->capacity / WORD_BITS;
	while (words > 1 && !table->open[words - 1])
		words--;
	copy->refs = 1;
	if (!take_slots(copy, table, capacity_for(words * WORD_BITS - 1))) {
		heap_free(copy);
		return NULL;
	}
	for (int fd = fdtable_next(copy, 0); fd >= 0; fd = fdtable_next(copy, fd + 1))
		file_get(copy->files[fd]);
	return copy;
}

struct fdtable *fdtable_create(void)
{
	return fdtable_copy(&(struct fdtable){0});
}

struct fdtable *fdtable_get(struct fdtable *table)
{
	refcount_get(&table->refs);
	return table;
}

void fdtable_put(struct fdtable *table)
{
	if (!table || !refcount_put(&table->refs))
		return;
	for (int fd = fdtable_next(table, 0); fd >= 0; fd = fdtable_next(table, fd + 1))
		fdtable_close(table, fd);
	heap_free((void *)table->files);
	heap_free(table);
}

int fdtable_unshare(struct fdtable **table)
{
	if ((*table)->refs == 1)
		return 0;
	struct fdtable *copy = fdtable_copy(*table);
	if (!copy)
		return -ENOMEM;
	refcount_put(&(*table)->refs);
	*table = copy;
	return 0;
}

struct file *fdtable_peek(const struct fdtable *table, int fd)
{
	return (unsigned)fd < (unsigned)table->capacity ? table->files[fd] : NULL;
}

struct file *fdtable_file(const struct fdtable *table, int fd)
{
	struct file *file = fdtable_peek(table, fd);
	return file ? file_get(file) : NULL;
}

int fdtable_next(const struct fdtable *table, int from)
{
	int fd = find_bit(table->open, MAX(from, 0), table->capacity, true);
	return fd < table->capacity ? fd : -1;
}

int fdtable_capacity(const struct fdtable *table)
{
	return table->capacity;
}

/* May lie beyond the table. */
static unsigned lowest_free(const struct fdtable *table, unsigned from)
{
	if (from >= (unsigned)table->capacity)
		return from;
	uint64_t free_here = ~table->open[from / WORD_BITS] >> from % WORD_BITS;
	if (free_here)
		return from + __builtin_ctzl(free_here);
	unsigned words = table->capacity / WORD_BITS;
	unsigned word = find_bit(table->full, from / WORD_BITS + 1, words, false);
	return word < words ? word * WORD_BITS + __builtin_ctzl(~table->open[word]) : (unsigned)table->capacity;
}

int fdtable_find_free(struct fdtable *table, int lowest, uint64_t limit)
{
	unsigned fd = lowest_free(table, MAX(lowest, table->first_maybe));
	if (fd >= MIN(limit, FD_CEILING))
		return -EMFILE;
	if (!make_room(table, fd))
		return -ENOMEM;
	if (lowest <= table->first_maybe)
		table->first_maybe = fd;
	return fd;
}

/* Returns what the slot held, with its reference. */
static struct file *exchange(struct fdtable *table, int fd, struct file *file, bool cloexec)
{
	struct file *old = table->files[fd];
	table->files[fd] = file;
	assign_bit(table->open, fd, file);
	assign_bit(table->cloexec, fd, cloexec);
	assign_bit(table->full, fd / WORD_BITS, table->open[fd / WORD_BITS] == UINT64_MAX);
	return old;
}

static void finish_close(struct fdtable *table, struct file *file)
{
	bool scanned_locks = file_may_have_locks(file);
	locks_descriptor_closed(file, table);
	file_put(file);
	if (scanned_locks) /* callers close up to a million descriptors in a row */
		fiber_yield_if_due();
}

int fdtable_install(struct fdtable *table, struct file *file, int lowest, uint64_t limit, bool cloexec)
{
	int fd = fdtable_find_free(table, lowest, limit);
	if (fd >= 0)
		exchange(table, fd, file_get(file), cloexec);
	return fd;
}

int fdtable_install_at(struct fdtable *table, struct file *file, int fd, bool cloexec)
{
	if ((unsigned)fd >= FD_CEILING)
		return -EBADF;
	if (!make_room(table, fd))
		return -ENOMEM;
	struct file *old = exchange(table, fd, file_get(file), cloexec);
	if (old)
		finish_close(table, old);
	return fd;
}

int fdtable_close(struct fdtable *table, int fd)
{
	if (!fdtable_peek(table, fd))
		return -EBADF;
	table->first_maybe = MIN(table->first_maybe, fd);
	finish_close(table, exchange(table, fd, NULL, false));
	return 0;
}

void fdtable_close_on_exec(struct fdtable *table)
{
	for (int fd = 0; (fd = find_bit(table->cloexec, fd, table->capacity, true)) < table->capacity; fd++)
		fdtable_close(table, fd);
}

bool fdtable_is_cloexec(const struct fdtable *table, int fd)
{
	return table->cloexec[fd / WORD_BITS] >> fd % WORD_BITS & 1;
}

void fdtable_set_cloexec(struct fdtable *table, int fd, bool cloexec)
{
	assign_bit(table->cloexec, fd, cloexec);
}
