#include "fs/vfs/file.h"

#include "fs/vfs/epoll.h"
#include "fs/vfs/locks.h"
#include "fs/vfs/notify.h"
#include "fs/vfs/vfs.h"
#include "kernel/caller.h"
#include "runtime/charge.h"

/* Waiting for a position is rare, so one queue serves all files. */
static struct waitq position_waiters = WAITQ_INIT(position_waiters);

struct file *file_create(const struct path *path, int flags, const struct file_ops *ops)
{
	struct file *file = heap_alloc_raw(sizeof *file);
	if (!file)
		return NULL;
	*file = (struct file){
		.refs = 1,
		.flags = flags,
		.ops = ops,
		.path = path_get(path),
		.inode = path_inode(path),
		.opener = cred_get(caller_cred()),
		.epoll_items = LIST_INIT(file->epoll_items),
	};
	return file;
}

void file_destroy(struct file *file)
{
	if (!list_empty(&file->epoll_items))
		epoll_forget_file(file);
	locks_file_closed(file);
	if (file->owner)
		file->owner->destroy(file->owner);
	file->owner = NULL;
	if (file->ops && file->ops->release)
		file->ops->release(file);
	if (file->opened_by_vfs)
		vfs_file_closed(file);
	if (file->opened_by_vfs && file_is_writable(file))
		path_changed_mode(&file->path);
	cred_put(file->opener);
	path_put(&file->path);
	heap_free(file);
}

/* Calls that share a regular file's position take turns, even where the file's operations sleep. */
static int take_position(struct file *file)
{
	while (unlikely(file->position_busy)) {
		int error = waitq_sleep(&position_waiters, WAKE_ANY, NO_DEADLINE);
		if (error)
			return error == -ERESTARTSYS ? -ERESTARTNOINTR : error;
	}
	file->position_busy = S_ISREG(file->inode->mode);
	return 0;
}

static void release_position(struct file *file)
{
	file->position_busy = false;
	if (unlikely(!list_empty(&position_waiters.waiters)))
		waitq_wake(&position_waiters, WAKE_ANY);
}

typedef ssize_t transfer_op(struct file *file, struct iter *it, int64_t *position, unsigned io_flags);

static ssize_t transfer_at(struct file *file, transfer_op *op, struct iter *it, int64_t *position, unsigned io_flags)
{
	if (*position < 0 || it->left > (uint64_t)(INT64_MAX - *position))
		return -EINVAL;
	iter_fetch(it);
	return op(file, it, position, io_flags | (file->flags & O_NONBLOCK ? IO_NONBLOCK : 0));
}

static ssize_t transfer(struct file *file, transfer_op *op, struct iter *it, int64_t *position, unsigned io_flags)
{
	if (position)
		return transfer_at(file, op, it, position, io_flags);
	int error = take_position(file);
	if (error)
		return error;
	ssize_t done = transfer_at(file, op, it, &file->position, io_flags);
	release_position(file);
	return done;
}

ssize_t file_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	if (!file_is_readable(file))
		return -EBADF;
	if (!file->ops->read)
		return S_ISDIR(file->inode->mode) ? -EISDIR : -EINVAL;
	ssize_t done = transfer(file, file->ops->read, to, position, io_flags);
	if (done > 0)
		notify_file(file, IN_ACCESS);
	return done;
}

ssize_t file_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	if (!file_is_writable(file))
		return -EBADF;
	if (!file->ops->write)
		return -EINVAL;
	if ((file->flags & O_APPEND) && !(io_flags & IO_NOAPPEND))
		io_flags |= IO_APPEND;
	ssize_t done = transfer(file, file->ops->write, from, position, io_flags);
	if (done <= 0)
		return done;
	notify_file(file, IN_MODIFY);
	if (!((file->flags & O_DSYNC) || (io_flags & IO_SYNC)) || !file->ops->sync)
		return done;
	int error = S_ISREG(file->inode->mode) ? file->ops->sync(file, false) : 0;
	return error ? error : done;
}

static ssize_t transfer_all(struct file *file, transfer_op *op, struct iter it, int64_t offset)
{
	if (!op)
		return -EINVAL;
	/* A write may take bytes from the iterator and then refuse them, so only its result counts. */
	ssize_t total = 0;
	while (it.left) {
		ssize_t done = transfer_at(file, op, &it, &offset, 0);
		if (done <= 0)
			return total ?: done;
		total += done;
	}
	return total;
}

ssize_t file_read_at(struct file *file, void *to, size_t size, int64_t offset)
{
	return transfer_all(file, file->ops->read, iter_sentry(to, size), offset);
}

ssize_t file_write_at(struct file *file, const void *from, size_t size, int64_t offset)
{
	return transfer_all(file, file->ops->write, iter_sentry((void *)from, size), offset);
}

bool file_has_offsets(const struct file *file)
{
	return file->ops->seek && file->ops->seek != file_seek_nowhere;
}

int64_t file_seek(struct file *file, int64_t offset, int whence)
{
	if ((unsigned)whence > SEEK_HOLE)
		return -EINVAL;
	if (!file->ops->seek)
		return -ESPIPE;
	int error = take_position(file);
	if (error)
		return error;
	int64_t position = file->ops->seek(file, offset, whence);
	release_position(file);
	return position;
}

int64_t file_seek_within(struct file *file, int64_t offset, int whence, int64_t size)
{
	if ((whence == SEEK_DATA || whence == SEEK_HOLE) && (uint64_t)offset >= (uint64_t)size)
		return -ENXIO;
	if (whence == SEEK_HOLE)
		return file->position = size;
	int64_t base = whence == SEEK_CUR ? file->position : whence == SEEK_END ? size : 0;
	if (__builtin_add_overflow(base, offset, &offset) || offset < 0)
		return -EINVAL;
	return file->position = offset;
}

int64_t file_seek_nowhere(struct file *file, int64_t offset, int whence)
{
	return file->position;
}

int file_sync(struct file *file, bool data_only)
{
	return file->ops->sync ? file->ops->sync(file, data_only) : -EINVAL;
}

int file_wait(struct file *file, uint32_t events, ktime_t deadline)
{
	events |= POLLERR | POLLHUP;
	while (!(file_poll(file) & events)) {
		int error = file->readiness ? waitq_sleep(file->readiness, events, deadline) : fiber_sleep(deadline);
		if (error)
			return file_poll(file) & events ? 0 : error;
	}
	return 0;
}
