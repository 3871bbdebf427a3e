#include "sentry/syscalls/paths.h"

#include "fs/vfs/fdtable.h"
#include "sentry/mm/mm.h"
#include "sentry/task/task.h"

int import_path(struct task *t, struct path_argument *argument, int dir_fd, gaddr_t name, unsigned lookup_flags)
{
	ssize_t length = copy_string_in(t->mm, argument->name, name, sizeof argument->name);
	if (length < 0)
		return (int)length;
	if (!length && !(lookup_flags & LOOKUP_EMPTY))
		return -ENOENT;
	argument->start = NULL;
	if (dir_fd == AT_FDCWD || (argument->name[0] == '/' && !(lookup_flags & LOOKUP_IN_ROOT)))
		return 0;
	const struct file *directory = fdtable_peek(t->fds, dir_fd);
	if (!directory)
		return -EBADF;
	argument->start = &directory->path;
	return 0;
}

int lookup_at(struct task *t, int dir_fd, gaddr_t name, unsigned lookup_flags, struct path *found)
{
	UNINITIALIZED struct path_argument argument;
	int error = import_path(t, &argument, dir_fd, name, lookup_flags);
	if (error)
		return error;
	if (argument.name[0])
		return vfs_lookup_as(t->cred, argument.start, argument.name, lookup_flags, found);
	*found = path_get(argument.start ?: &t->fs->cwd);
	return 0;
}

int path_of_fd(struct task *t, int fd, struct path *found)
{
	const struct file *file = fdtable_peek(t->fds, fd);
	if (!file || (file->flags & O_PATH))
		return -EBADF;
	*found = path_get(&file->path);
	return 0;
}

int lookup_or_open_file(struct task *t, int fd, gaddr_t name, int at_flags, struct path *found)
{
	if (at_flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
		return -EINVAL;
	char first = '\0';
	bool is_empty = (at_flags & AT_EMPTY_PATH) && (!name.va || (!copy_in(t->mm, &first, name, 1) && !first));
	if (!is_empty)
		return lookup_at(t, fd, name, lookup_flags_for(at_flags & AT_SYMLINK_NOFOLLOW), found);
	return fd == AT_FDCWD ? vfs_lookup(NULL, "", LOOKUP_EMPTY, found) : path_of_fd(t, fd, found);
}
