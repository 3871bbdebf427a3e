/* The contents of a shared host file. */
#include <unistd.h>

#include "fs/hostfs/hostfs.h"
#include "fs/hostfs/syscall.h"
#include "fs/hostfs/watch.h"
#include "fs/vfs/regular.h"
#include "runtime/clock.h"

#define LEASE_RETRY (10 * NS_PER_MS)

uint64_t hostfs_resizes;

void hostfs_set_size(struct hostfs_inode *self, int64_t size)
{
	bool shrinks = (uint64_t)size < self->contents.size;
	self->contents.size = self->inode.size = self->node->size = size;
	if (shrinks)
		mappable_changed(&self->contents, align_up(size, PAGE_BYTES) >> PAGE_SHIFT, UINT64_MAX, true);
}

static void resize(struct hostfs_inode *self, int64_t size)
{
	self->resized_at = ++hostfs_resizes;
	hostfs_set_size(self, size);
}

/* A descriptor that is opened anew for writing also takes the old one's place in mappings. */
static int open_node(struct hostfs_inode *self, bool writable)
{
	int fd = host_node_open(self->node, writable);
	if (self->contents.host && self->contents.host != self->node->file) {
		self->contents.host = self->node->file;
		mappable_changed(&self->contents, 0, UINT64_MAX, false);
	}
	return fd;
}

/* Returns the descriptor. */
static int begin_change(struct hostfs_inode *self)
{
	int fd = open_node(self, true);
	return fd < 0 ? fd : hostfs_drop_privilege(self) ?: fd;
}

int hostfs_open(struct file *file)
{
	struct hostfs_inode *self = hostfs_inode(file->inode);
	int fd;
	/* The host has begun to break a lease, such as a file server's, and ends it in time by itself. */
	while ((fd = open_node(self, file_is_writable(file))) == -EAGAIN && !(file->flags & O_NONBLOCK))
		if (fiber_sleep(deadline_after(LEASE_RETRY)) == -ERESTARTSYS)
			return -ERESTARTSYS;
	if (fd < 0)
		return fd == -ENOENT ? -ESTALE : fd; /* The VFS then looks the name up again. */
	self->open_files++;
	self->open_writers += file_is_writable(file);
	return 0;
}

int hostfs_hold(struct hostfs_inode *self)
{
	int fd = open_node(self, self->inode.writers > 0);
	if (fd >= 0 && !self->is_held) {
		fd = host_node_hold(self->node);
		self->is_held = fd >= 0;
	}
	return MIN(fd, 0);
}

/* A replacement of -1 leaves the node closed. */
static void replace_descriptor(struct host_node *node, int replacement)
{
	bool takes_long = node->size >= LARGE_FILE_BYTES || host_device_is_slow(node->device);
	struct own_close closing;
	own_close_begin(&closing, node);
	struct host_file *last = node->file && takes_long ? host_file_get(node->file) : NULL;
	if (replacement < 0)
		host_node_close(node);
	else
		(void)!host_node_supply(node, replacement, false);
	if (last)
		host_file_put_slowly(last);
	own_close_end(&closing);
}

/* A descriptor left open would keep the host from running the file, or from freeing its space. */
void hostfs_close_if_unused(struct hostfs_inode *self)
{
	if (self->open_files)
		return;
	if (self->is_held)
		host_node_unhold(self->node);
	self->is_held = false;
	self->contents.host = NULL;
	replace_descriptor(self->node, -1);
}

static bool has_only_readers(struct hostfs_inode *self)
{
	struct host_file *file = self->node->file;
	return self->open_files && !self->open_writers && !self->node->holds && !self->inode.writing.held && file &&
	       host_file_is_writable(file) && !host_file_has_other_users(file);
}

static void hostfs_release(struct file *file)
{
	struct hostfs_inode *self = hostfs_inode(file->inode);
	self->open_files -= file->opened_by_vfs;
	self->open_writers -= file->opened_by_vfs && file_is_writable(file);
	/* When the last writer goes, the host's watchers must hear of it, and the host may want to run the file. */
	int reading = file_is_writable(file) && has_only_readers(self) ? host_node_open_again(self->node) : -1;
	if (reading >= 0 && has_only_readers(self))
		replace_descriptor(self->node, reading);
	else if (reading >= 0)
		close(reading);
	hostfs_close_if_unused(self);
}

bool hostfs_forbids_exec(struct inode *inode)
{
	bool forbids = host_node_forbids_exec(hostfs_inode(inode)->node);
	hostfs_close_if_unused(hostfs_inode(inode));
	return forbids;
}

int hostfs_truncate(struct hostfs_inode *self, int64_t size)
{
	AUTO_UNLOCK struct mutex *writing = mutex_lock(&self->inode.writing);
	int fd = begin_change(self);
	int error =
		fd < 0 ? fd : (int)HOST_SYSCALL_AS(host_wait_for_contents(self->node), self->node, ftruncate, fd, size);
	if (!error)
		resize(self, size);
	hostfs_close_if_unused(self);
	return error;
}

static ssize_t hostfs_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	ssize_t size = host_node_read(hostfs_inode(file->inode)->node, to, *position);
	*position += MAX(size, 0);
	return size;
}

static ssize_t hostfs_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	struct hostfs_inode *self = hostfs_inode(file->inode);
	bool append = io_flags & IO_APPEND;
	if (!from->left)
		return 0;
	AUTO_UNLOCK struct mutex *writing = mutex_lock(&self->inode.writing);
	int error = append ? hostfs_refresh(file->inode) : 0;
	int64_t start = append ? self->inode.size : *position;
	int fd = error ?: regular_limit_write(from, start) ?: begin_change(self);
	if (fd < 0)
		return fd;
	ssize_t size = host_node_write(self->node, from, start, append);
	if (size <= 0)
		return size;
	*position = start + size;
	resize(self, MAX(self->inode.size, *position));
	return size;
}

static int64_t hostfs_seek(struct file *file, int64_t offset, int whence)
{
	if (whence == SEEK_DATA || whence == SEEK_HOLE) {
		/* This moves the host's position, which nothing else uses. */
		struct host_node *node = hostfs_inode(file->inode)->node;
		int fd = host_node_open(node, false);
		int64_t found = fd < 0 ? fd : HOST_SYSCALL(node, lseek, fd, offset, whence);
		return found < 0 ? found : (file->position = found);
	}
	int error = whence == SEEK_SET || whence == SEEK_CUR ? 0 : hostfs_refresh(file->inode);
	return error ?: file_seek_within(file, offset, whence, file->inode->size);
}

static void notice_growth(struct mappable *contents)
{
	struct hostfs_inode *self = container_of(contents, struct hostfs_inode, contents);
	struct stat status;
	if (!HOST_SYSCALL_AS(HOST_WAIT_NEVER, self->node, newfstatat, host_file_fd(contents->host), "", &status,
			     AT_EMPTY_PATH) &&
	    status.st_size > self->inode.size)
		resize(self, status.st_size);
}

static int hostfs_mappable(struct file *file, bool shared_write, struct mappable **contents)
{
	struct hostfs_inode *self = hostfs_inode(file->inode);
	int error = hostfs_hold(self) ?: hostfs_refresh(file->inode);
	int fd = error ?: shared_write ? begin_change(self) : 0;
	if (fd < 0)
		return fd;
	/* The host drops a program's file capabilities at a call that changes it, but not at a store to a mapping. */
	bool is_program = self->host_mode & (S_IXUSR | S_IXGRP | S_IXOTH);
	if (shared_write && is_program && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 1) && errno != EOPNOTSUPP)
		return -errno;
	self->contents.host = self->node->file;
	self->contents.notice_growth = notice_growth;
	*contents = &self->contents;
	return 0;
}

static int hostfs_allocate(struct file *file, int mode, int64_t offset, int64_t size)
{
	struct hostfs_inode *self = hostfs_inode(file->inode);
	bool grows = !(mode & FALLOC_FL_KEEP_SIZE) && offset + size > self->inode.size;
	int error = grows ? regular_may_grow(offset + size) : 0;
	AUTO_UNLOCK struct mutex *writing = mutex_lock(&self->inode.writing);
	int fd = error ?: begin_change(self);
	if (fd < 0)
		return fd;
	enum host_wait wait = size > HUGE_PAGE_BYTES ? HOST_WAIT_ALWAYS : HOST_WAIT_IF_SLOW;
	error = (int)HOST_SYSCALL_AS(wait, self->node, fallocate, fd, mode, offset, size);
	if (!error && grows)
		resize(self, MAX(self->inode.size, offset + size));
	return error ?: hostfs_refresh(file->inode);
}

const struct file_ops hostfs_file_ops = {
	.read = hostfs_read,
	.write = hostfs_write,
	.seek = hostfs_seek,
	.mappable = hostfs_mappable,
	.sync = hostfs_sync,
	.allocate = hostfs_allocate,
	.release = hostfs_release,
	.locks = &hostfs_lock_ops,
};
