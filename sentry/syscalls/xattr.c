/* Extended attributes. Each call comes in four forms: by name, by a link's name, by descriptor, and *at. */
#include "fs/vfs/xattr.h"

#include <sys/xattr.h>

#include "abi/fs.h"
#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/structures.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/task.h"

/* The file that a call is about. With AT_EMPTY_PATH and no name, it is the open file fd. */
struct target {
	int fd;
	gaddr_t name;
	int flags;
};

static struct target by_name(gaddr_t name, int flags)
{
	return (struct target){AT_FDCWD, name, flags};
}

static struct target by_fd(int fd)
{
	return (struct target){fd == AT_FDCWD ? -1 : fd, .flags = AT_EMPTY_PATH};
}

static int find_target(struct task *t, struct target target, struct path *found)
{
	return lookup_or_open_file(t, target.fd, target.name, target.flags, found);
}

static int import_name(struct task *t, char name[XATTR_NAME_MAX + 1], gaddr_t address)
{
	ssize_t length = copy_string_in(t->mm, name, address, XATTR_NAME_MAX + 1);
	return length > 0 ? 0 : length == -EFAULT ? -EFAULT : -ERANGE;
}

/* A buffer of size 0 asks only how much there is. */
static long give_bytes(struct task *t, const void *bytes, size_t size, gaddr_t buffer, size_t capacity)
{
	if (!capacity)
		return (long)size;
	if (size > MIN(capacity, XATTR_SIZE_MAX))
		return capacity >= XATTR_SIZE_MAX ? -E2BIG : -ERANGE;
	return copy_out(t->mm, buffer, bytes, size) ?: (long)size;
}

static long set_attribute(struct task *t, struct target target, gaddr_t name_address, gaddr_t value_address,
			  size_t size, int flags)
{
	if (flags & ~(XATTR_CREATE | XATTR_REPLACE))
		return -EINVAL;
	char name[XATTR_NAME_MAX + 1];
	int error = import_name(t, name, name_address);
	if (error || size > XATTR_SIZE_MAX)
		return error ?: -E2BIG;
	AUTO_FREE void *value = heap_alloc_raw(size);
	if (!value)
		return -ENOMEM;
	AUTO_PATH struct path path = {0};
	error = copy_in(t->mm, value, value_address, size) ?: find_target(t, target, &path);
	return error ?: xattr_set(&path, name, value, size, flags);
}

static long get_attribute(struct task *t, struct target target, gaddr_t name_address, gaddr_t buffer, size_t capacity)
{
	char name[XATTR_NAME_MAX + 1];
	AUTO_PATH struct path path = {0};
	const void *value = NULL;
	size_t size = 0;
	int error = import_name(t, name, name_address) ?: find_target(t, target, &path);
	error = error ?: xattr_get(&path, name, &value, &size);
	return error ?: give_bytes(t, value, size, buffer, capacity);
}

static long list_attributes(struct task *t, struct target target, gaddr_t buffer, size_t capacity)
{
	AUTO_PATH struct path path = {0};
	AUTO_TEXT struct text names = {0};
	int error = find_target(t, target, &path) ?: xattr_list(&path, &names);
	return error ?: give_bytes(t, names.bytes, names.size, buffer, capacity);
}

static long remove_attribute(struct task *t, struct target target, gaddr_t name_address)
{
	char name[XATTR_NAME_MAX + 1];
	AUTO_PATH struct path path = {0};
	int error = import_name(t, name, name_address) ?: find_target(t, target, &path);
	return error ?: xattr_remove(&path, name);
}

SYSCALL(setxattr, gaddr_t, path, gaddr_t, name, gaddr_t, value, size_t, size, int, flags)
{
	return set_attribute(t, by_name(path, 0), name, value, size, flags);
}

SYSCALL(lsetxattr, gaddr_t, path, gaddr_t, name, gaddr_t, value, size_t, size, int, flags)
{
	return set_attribute(t, by_name(path, AT_SYMLINK_NOFOLLOW), name, value, size, flags);
}

SYSCALL(fsetxattr, int, fd, gaddr_t, name, gaddr_t, value, size_t, size, int, flags)
{
	return set_attribute(t, by_fd(fd), name, value, size, flags);
}

SYSCALL(getxattr, gaddr_t, path, gaddr_t, name, gaddr_t, buffer, size_t, size)
{
	return get_attribute(t, by_name(path, 0), name, buffer, size);
}

SYSCALL(lgetxattr, gaddr_t, path, gaddr_t, name, gaddr_t, buffer, size_t, size)
{
	return get_attribute(t, by_name(path, AT_SYMLINK_NOFOLLOW), name, buffer, size);
}

SYSCALL(fgetxattr, int, fd, gaddr_t, name, gaddr_t, buffer, size_t, size)
{
	return get_attribute(t, by_fd(fd), name, buffer, size);
}

SYSCALL(listxattr, gaddr_t, path, gaddr_t, buffer, size_t, size)
{
	return list_attributes(t, by_name(path, 0), buffer, size);
}

SYSCALL(llistxattr, gaddr_t, path, gaddr_t, buffer, size_t, size)
{
	return list_attributes(t, by_name(path, AT_SYMLINK_NOFOLLOW), buffer, size);
}

SYSCALL(flistxattr, int, fd, gaddr_t, buffer, size_t, size)
{
	return list_attributes(t, by_fd(fd), buffer, size);
}

SYSCALL(removexattr, gaddr_t, path, gaddr_t, name)
{
	return remove_attribute(t, by_name(path, 0), name);
}

SYSCALL(lremovexattr, gaddr_t, path, gaddr_t, name)
{
	return remove_attribute(t, by_name(path, AT_SYMLINK_NOFOLLOW), name);
}

SYSCALL(fremovexattr, int, fd, gaddr_t, name)
{
	return remove_attribute(t, by_fd(fd), name);
}

SYSCALL(setxattrat, int, fd, gaddr_t, path, int, flags, gaddr_t, name, gaddr_t, address, size_t, size)
{
	struct linux_xattr_args given;
	int error = size < sizeof given ? -EINVAL : extensible_in(t, &given, sizeof given, address, size);
	return error
		       ?: set_attribute(t, (struct target){fd, path, flags}, name, gaddr(given.value), given.size,
					(int)given.flags);
}

SYSCALL(getxattrat, int, fd, gaddr_t, path, int, flags, gaddr_t, name, gaddr_t, address, size_t, size)
{
	struct linux_xattr_args given;
	int error = size < sizeof given ? -EINVAL : extensible_in(t, &given, sizeof given, address, size);
	if (error || given.flags)
		return error ?: -EINVAL;
	return get_attribute(t, (struct target){fd, path, flags}, name, gaddr(given.value), given.size);
}

SYSCALL(listxattrat, int, fd, gaddr_t, path, int, flags, gaddr_t, buffer, size_t, size)
{
	return list_attributes(t, (struct target){fd, path, flags}, buffer, size);
}

SYSCALL(removexattrat, int, fd, gaddr_t, path, int, flags, gaddr_t, name)
{
	return remove_attribute(t, (struct target){fd, path, flags}, name);
}
