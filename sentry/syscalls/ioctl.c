/* ioctl: the requests that every file answers. The rest go to the file's own operations. */
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "fs/vfs/vfs.h"
#include "kernel/caller.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/file_owner.h"
#include "sentry/task/task.h"

#define TERMINAL_REQUESTS 'T'

static int store_int(struct task *t, gaddr_t to, int value)
{
	return copy_out(t->mm, to, &value, sizeof value);
}

static int set_switch(struct task *t, struct file *file, int fd, unsigned request, gaddr_t argument)
{
	int on;
	if (copy_in(t->mm, &on, argument, sizeof on))
		return -EFAULT;
	if (request == FIONBIO) {
		file->flags = on ? file->flags | O_NONBLOCK : file->flags & ~O_NONBLOCK;
		return 0;
	}
	if (!on == !(file->flags & O_ASYNC))
		return 0;
	return file->ops->signals_io ? file_set_async(file, fd, on) : -ENOTTY;
}

static int report_size(struct task *t, struct file *file, unsigned request, gaddr_t argument)
{
	struct stat status;
	int error = vfs_stat(&file->path, &status);
	if (error)
		return error;
	if (request == FIONREAD)
		return store_int(t, argument, (int)(status.st_size - file->position));
	int64_t bytes = status.st_blocks * 512;
	return copy_out(t->mm, argument, &bytes, sizeof bytes);
}

static int control_socket_owner(struct task *t, struct file *file, unsigned request, gaddr_t argument)
{
	int number;
	if (request == FIOGETOWN || request == SIOCGPGRP)
		return store_int(t, argument, file_owner_number(file));
	return copy_in(t->mm, &number, argument, sizeof number) ? -EFAULT : file_owner_set_number(t, file, number);
}

/* No filesystem here shares blocks between files. */
static int refuse_clone(struct task *t, const struct file *file, int source_fd)
{
	AUTO_FILE struct file *source = fd_file(t, source_fd);
	if (!source)
		return -EBADF;
	if (source->inode->sb != file->inode->sb)
		return -EXDEV;
	if (S_ISDIR(source->inode->mode) || S_ISDIR(file->inode->mode))
		return -EISDIR;
	if (!S_ISREG(source->inode->mode) || !S_ISREG(file->inode->mode))
		return -EINVAL;
	return file_is_readable(source) && file_is_writable(file) && !(file->flags & O_APPEND) ? -EOPNOTSUPP : -EBADF;
}

/* Programs find out what a descriptor is by asking it things that only a terminal or a socket answers. */
static bool is_probe(const struct file *file, unsigned request)
{
	return _IOC_TYPE(request) == TERMINAL_REQUESTS ||
	       (_IOC_TYPE(request) == SOCK_IOC_TYPE && !S_ISSOCK(file->inode->mode));
}

static long pass_to_file(struct file *file, unsigned request, gaddr_t argument)
{
	long result = file->ops->ioctl ? file->ops->ioctl(file, request, argument) : -ENOTTY;
	if (result == -ENOTTY && !is_probe(file, request))
		note_unsupported("ioctl %#x", request);
	return result;
}

SYSCALL(ioctl, int, fd, unsigned, request, gaddr_t, argument)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	uint32_t mode = file->inode->mode;
	switch (request) {
	case FIOCLEX:
	case FIONCLEX:
		fdtable_set_cloexec(t->fds, fd, request == FIOCLEX);
		return 0;
	case FIONBIO:
	case FIOASYNC:
		return set_switch(t, file, fd, request, argument);
	case FIOQSIZE:
		return S_ISREG(mode) || S_ISDIR(mode) ? report_size(t, file, request, argument) : -ENOTTY;
	case FIONREAD:
		return S_ISREG(mode) ? report_size(t, file, request, argument) : pass_to_file(file, request, argument);
	case FIGETBSZ:
		return store_int(t, argument, PAGE_BYTES);
	case FIOGETOWN:
	case FIOSETOWN:
	case SIOCGPGRP:
	case SIOCSPGRP:
		return S_ISSOCK(mode) ? control_socket_owner(t, file, request, argument) : -ENOTTY;
	case FICLONE:
		return refuse_clone(t, file, (int)argument.va);
	case FS_IOC_FIEMAP:
		return -EOPNOTSUPP; /* as for Linux's in-memory files, which lie on no device */
	default:
		return pass_to_file(file, request, argument);
	}
}
