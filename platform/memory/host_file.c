/* The sentry sees host files through a few windows, so that no guest can use up its mappings. */
#include "platform/memory/host_file.h"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "lib/list.h"
#include "lib/log.h"
#include "runtime/charge.h"
#include "runtime/refcount.h"
#include "runtime/worker.h"

#define WINDOW_BYTES (4UL << 20)
enum { WINDOWS = 128 };

struct host_file {
	refcount_t refs;
	int fd, map_type; /* map_type is 0 until it is known */
	bool writable, lacks_nowait, is_slow;
	struct list windows;
};

static struct window {
	struct list link; /* in its file's list, if bytes is set */
	char *bytes;
	uint64_t offset, last_used;
	volatile bool damaged; /* zeros stand in for a page that the host took away */
} windows[WINDOWS];
static volatile unsigned bus_errors;

static bool survive_truncation(void *address)
{
	for (struct window *window = windows; window < windows + WINDOWS; window++) {
		if (window->bytes && (uintptr_t)address - (uintptr_t)window->bytes < WINDOW_BYTES) {
			window->damaged = true;
			bus_errors++;
			return mmap((void *)align_down((uintptr_t)address, PAGE_BYTES), PAGE_BYTES,
				    PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
				    0) != MAP_FAILED;
		}
	}
	return false;
}

static void close_window(struct window *window)
{
	if (!window->bytes)
		return;
	munmap(window->bytes, WINDOW_BYTES);
	list_remove(&window->link);
	*window = (struct window){0};
}

static struct window *open_window(struct host_file *file, uint64_t offset)
{
	struct window *window = windows;
	for (struct window *other = windows; other < windows + WINDOWS; other++)
		if (other->last_used < window->last_used)
			window = other;
	close_window(window);
	crash_on_bus_error(survive_truncation);
	int prot = PROT_READ | (file->writable ? PROT_WRITE : 0);
	char *bytes = mmap(NULL, WINDOW_BYTES, prot, host_file_map_type(file), file->fd, (off_t)offset);
	if (bytes == MAP_FAILED)
		return NULL;
	*window = (struct window){.bytes = bytes, .offset = offset};
	list_prepend(&file->windows, &window->link);
	return window;
}

struct host_file *host_file_adopt(int fd, bool writable)
{
	struct host_file *file = heap_alloc(sizeof *file);
	if (file)
		*file = (struct host_file){
			.refs = 1, .fd = fd, .writable = writable, .windows = LIST_INIT(file->windows)};
	return file;
}

struct host_file *host_file_get(struct host_file *file)
{
	refcount_get(&file->refs);
	return file;
}

void host_file_put(struct host_file *file)
{
	if (!file || !refcount_put(&file->refs))
		return;
	list_for_each (window, &file->windows, struct window, link)
		close_window(window);
	if (file->fd >= 0)
		close(file->fd);
	heap_free(file);
}

static void run_close(void *fd)
{
	close(*(int *)fd);
}

void host_file_put_slowly(struct host_file *file)
{
	int fd = file->refs == 1 ? file->fd : -1;
	if (fd >= 0)
		file->fd = -1;
	host_file_put(file);
	if (fd >= 0)
		worker_run(run_close, &fd);
}

ssize_t host_file_read_cached(struct host_file *file, void *to, size_t size, int64_t offset)
{
	if (file->lacks_nowait)
		return -EOPNOTSUPP;
	ssize_t done = preadv2(file->fd, &(struct iovec){to, size}, 1, offset, RWF_NOWAIT);
	file->lacks_nowait = done < 0 && errno == EOPNOTSUPP;
	return done < 0 ? -errno : done;
}

struct fetch_job {
	int fd;
	uint64_t offset, end;
};

static void run_fetch(void *argument)
{
	const struct fetch_job *job = argument;
	char dropped[32 << 10];
	for (uint64_t at = job->offset; at < job->end; at += sizeof dropped) {
		if (pread(job->fd, dropped, sizeof dropped, (off_t)at) <= 0)
			break;
	}
}

void host_file_mark_slow(struct host_file *file)
{
	file->is_slow = true;
}

/* Remote filesystems do not say what they have in memory. */
static bool read_would_wait(struct host_file *file, uint64_t offset)
{
	char byte;
	ssize_t result = host_file_read_cached(file, &byte, 1, (int64_t)offset);
	return result == -EAGAIN || (result == -EOPNOTSUPP && file->is_slow);
}

void host_file_fetch(struct host_file *file, uint64_t offset, uint64_t size)
{
	if (!read_would_wait(file, offset) && (size <= PAGE_BYTES || !read_would_wait(file, offset + size - 1)))
		return;
	host_file_get(file);
	worker_run(run_fetch, &(struct fetch_job){file->fd, offset, offset + size});
	host_file_put(file);
}

int host_file_fd(const struct host_file *file)
{
	return file->fd;
}

int host_file_map_type(struct host_file *file)
{
	if (!file->is_slow) /* FUSE always counts as slow */
		return MAP_SHARED;
	if (!file->map_type) {
		void *page = mmap(NULL, PAGE_BYTES, PROT_READ, MAP_SHARED, file->fd, 0);
		if (page != MAP_FAILED)
			munmap(page, PAGE_BYTES);
		else if (errno != ENODEV)
			return MAP_SHARED;
		file->map_type = page == MAP_FAILED ? MAP_PRIVATE : MAP_SHARED;
	}
	return file->map_type;
}

bool host_file_has_other_users(const struct host_file *file)
{
	return file->refs > 1;
}

bool host_file_is_writable(const struct host_file *file)
{
	return file->writable;
}

void *host_file_page(struct host_file *file, uint64_t offset)
{
	uint64_t start = align_down(offset, WINDOW_BYTES), within = align_down(offset, PAGE_BYTES) - start;
	static uint64_t uses;
	struct window *found = NULL;
	list_for_each (window, &file->windows, struct window, link)
		if (window->offset == start && !window->damaged)
			found = window;
	if (!found && !(found = open_window(file, start)))
		return NULL;
	found->last_used = ++uses;
	return found->bytes + within;
}

void *host_file_touch_page(struct host_file *file, uint64_t offset, bool for_writing)
{
	volatile char *page = host_file_page(file, offset);
	unsigned before = bus_errors;
	if (page && for_writing)
		__asm__ volatile("lock orb $0, %0" : "+m"(*page)); /* Others may be writing to it. */
	else if (page)
		(void)*page;
	return bus_errors == before ? (void *)page : NULL;
}
