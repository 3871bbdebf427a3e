#include "sentry/task/descriptors.h"

#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/task/task.h"

/* Where Linux's user half ends. A range below it is accepted, and fails only when a copy reaches a bad page. */
#define USER_HALF_END 0x7ffffffff000UL

struct file *fd_file(struct task *t, int fd)
{
	struct file *file = fdtable_peek(t->fds, fd);
	return file && !(file->flags & O_PATH) ? file_get(file) : NULL;
}

struct file *fd_file_or_path(struct task *t, int fd)
{
	return fdtable_file(t->fds, fd);
}

int fd_install(struct task *t, struct file *file, int flags)
{
	return fdtable_install(t->fds, file, 0, task_rlimit(t, RLIMIT_NOFILE), flags & O_CLOEXEC);
}

int fd_install_pair(struct task *t, struct file *first, struct file *second, int flags, gaddr_t result)
{
	int fds[2] = {fd_install(t, first, flags), -1};
	if (fds[0] < 0)
		return fds[0];
	fds[1] = fd_install(t, second, flags);
	int error = fds[1] < 0 ? fds[1] : copy_out(t->mm, result, fds, sizeof fds);
	if (error) {
		fdtable_close(t->fds, fds[0]);
		fdtable_close(t->fds, fds[1]);
	}
	return error;
}

int fd_check_room(struct task *t)
{
	int fd = fdtable_find_free(t->fds, 0, task_rlimit(t, RLIMIT_NOFILE));
	return MIN(fd, 0);
}

static bool in_user_half(uint64_t address, uint64_t size)
{
	return size <= USER_HALF_END && address <= USER_HALF_END - size;
}

int import_buffer(struct task *t, struct iter *it, gaddr_t buffer, size_t size)
{
	*it = iter_guest(t->mm, buffer, MIN(size, MAX_IO_BYTES));
	return in_user_half(buffer.va, size) ? 0 : -EFAULT;
}

void guest_vector_free(struct guest_vector *vector)
{
	heap_free(vector->allocated);
	vector->allocated = NULL;
}

int import_vector(struct task *t, struct guest_vector *vector, gaddr_t address, uint64_t count)
{
	if (count > MAX_IO_VECTORS)
		return -EINVAL;
	struct gvec *buffers = vector->few;
	if (count > ARRAY_SIZE(vector->few)) {
		guest_vector_free(vector);
		buffers = vector->allocated = heap_alloc_raw(count * sizeof *buffers);
		if (!buffers)
			return -ENOMEM;
	}
	if (count && copy_in(t->mm, buffers, address, count * sizeof *buffers))
		return -EFAULT;
	for (size_t i = 0; i < count; i++) {
		if (buffers[i].size > INT64_MAX)
			return -EINVAL;
	}
	size_t total = 0;
	for (size_t i = 0; i < count; i++) {
		size_t size = MIN(buffers[i].size, MAX_IO_BYTES - total);
		/* Linux cuts a lone buffer before it checks it, and several after. */
		if (!in_user_half(buffers[i].base, count == 1 ? size : buffers[i].size))
			return -EFAULT;
		buffers[i].size = size;
		total += size;
	}
	vector->iter = iter_vector(t->mm, buffers, total);
	return 0;
}
