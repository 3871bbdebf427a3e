/* Listing directories, and a task's working directory, root and umask. */
#include <string.h>

#include "abi/fs.h"
#include "fs/vfs/notify.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"

/* Gathers records, so that the guest's memory is written a few times and not once for each. */
struct dirent_writer {
	struct dir_sink sink;
	bool is_old_format;
	bool is_full;
	size_t room, used;
	char *batch;
};

static bool add_dirent(struct dir_sink *sink, const char *name, size_t length, uint64_t ino, uint8_t type,
		       int64_t next_position)
{
	struct dirent_writer *writer = container_of(sink, struct dirent_writer, sink);
	/* Both formats take the same room: they differ in which side of the name the type is. */
	size_t size = align_up(offsetof(struct linux_dirent64, name) + length + 1, sizeof(uint64_t));
	writer->is_full = size > writer->room - writer->used;
	if (writer->is_full)
		return false;
	char *bytes = writer->batch + writer->used;
	struct linux_dirent64 *record = (struct linux_dirent64 *)bytes;
	memset(bytes + size - sizeof(uint64_t), 0, sizeof(uint64_t));
	record->ino = ino;
	record->next_position = next_position;
	record->size = size;
	if (writer->is_old_format) {
		*(char *)mempcpy(bytes + offsetof(struct linux_dirent, name), name, length) = '\0';
		bytes[size - 1] = (char)type;
	} else {
		record->type = type;
		memcpy(record->name, name, length);
	}
	writer->used += size;
	return true;
}

static long list_into(struct task *t, struct file *file, gaddr_t buffer, unsigned size, bool is_old_format)
{
	UNINITIALIZED _Alignas(struct linux_dirent64) char batch[8192];
	FIBER_LOCAL(struct dirent_writer, writer);
	*writer = (struct dirent_writer){.sink.add = add_dirent, .is_old_format = is_old_format, .batch = batch};
	long total = 0;
	do {
		writer->room = MIN(size - total, sizeof batch);
		writer->used = 0;
		writer->is_full = false;
		int64_t position = file->position;
		int error = file->ops->list(file, &writer->sink);
		if (!writer->used)
			return total ?: error ?: writer->is_full ? -EINVAL : 0;
		if (copy_out(t->mm, gaddr_add(buffer, total), writer->batch, writer->used)) {
			file->position = position;
			return total ?: -EFAULT;
		}
		total += (long)writer->used;
		fiber_yield_if_due();
	} while (writer->is_full);
	return total;
}

static long get_entries(struct task *t, int fd, gaddr_t buffer, unsigned size, bool is_old_format)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	if (!file->ops->list)
		return -ENOTDIR;
	if (!file->inode->nlink)
		return -ENOENT;
	notify_file(file, IN_ACCESS);
	return list_into(t, file, buffer, size, is_old_format);
}

SYSCALL(getdents, int, fd, gaddr_t, buffer, unsigned, size)
{
	return get_entries(t, fd, buffer, size, true);
}

SYSCALL(getdents64, int, fd, gaddr_t, buffer, unsigned, size)
{
	return get_entries(t, fd, buffer, size, false);
}

SYSCALL(getcwd, gaddr_t, buffer, size_t, size)
{
	if (!t->fs->cwd.dentry->linked)
		return -ENOENT;
	AUTO_TEXT struct text name = {0};
	if (!path_print_from(&t->fs->root, &t->fs->cwd, &name)) {
		text_free(&name);
		text_printf(&name, "(unreachable)");
		path_print_from(&t->fs->root, &t->fs->cwd, &name);
	}
	if (name.failed)
		return -ENOMEM;
	if (name.size >= PATH_MAX)
		return -ENAMETOOLONG;
	if (name.size >= size)
		return -ERANGE;
	return copy_out(t->mm, buffer, name.bytes, name.size + 1) ?: (long)name.size + 1;
}

SYSCALL(chdir, gaddr_t, name)
{
	AUTO_PATH struct path path = {0};
	return lookup_at(t, AT_FDCWD, name, LOOKUP_FOLLOW, &path) ?: fs_context_chdir(t->fs, &path);
}

SYSCALL(fchdir, int, fd)
{
	const struct file *file = fdtable_peek(t->fds, fd);
	return file ? fs_context_chdir(t->fs, &file->path) : -EBADF;
}

SYSCALL(chroot, gaddr_t, name)
{
	AUTO_PATH struct path path = {0};
	return lookup_at(t, AT_FDCWD, name, LOOKUP_FOLLOW, &path) ?: fs_context_chroot(t->fs, &path);
}

SYSCALL(umask, uint32_t, mask)
{
	uint32_t old_mask = t->fs->umask;
	t->fs->umask = mask & ACCESSPERMS;
	return old_mask;
}
