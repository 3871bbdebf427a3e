/* Extended attributes. Each call comes in three forms: by name, by name without following a link, by descriptor. */
#include "fs/xattr.h"

#include <sys/xattr.h>

#include "lib/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/descriptors.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task.h"

enum target_kind { BY_NAME, BY_LINK_NAME, BY_FD };

static int find_target(struct task *t, enum target_kind kind, uint64_t target, struct path *found)
{
	if (kind == BY_FD)
		return path_of_fd(t, (int)target, found);
	return lookup_at(t, AT_FDCWD, gaddr(target), kind == BY_NAME ? LOOKUP_FOLLOW : 0, found);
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

static long set_attribute(struct task *t, enum target_kind kind, uint64_t target, gaddr_t name_address,
			  gaddr_t value_address, size_t size, int flags)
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
	error = copy_in(t->mm, value, value_address, size) ?: find_target(t, kind, target, &path);
	return error ?: xattr_set(&path, name, value, size, flags);
}

static long get_attribute(struct task *t, enum target_kind kind, uint64_t target, gaddr_t name_address, gaddr_t buffer,
			  size_t capacity)
{
	char name[XATTR_NAME_MAX + 1];
	AUTO_PATH struct path path = {0};
	const void *value = NULL;
	size_t size = 0;
	int error = import_name(t, name, name_address) ?: find_target(t, kind, target, &path);
	error = error ?: xattr_get(&path, name, &value, &size);
	return error ?: give_bytes(t, value, size, buffer, capacity);
}

static long list_attributes(struct task *t, enum target_kind kind, uint64_t target, gaddr_t buffer, size_t capacity)
{
	AUTO_PATH struct path path = {0};
	AUTO_TEXT struct text names = {0};
	int error = find_target(t, kind, target, &path) ?: xattr_list(&path, &names);
	return error ?: give_bytes(t, names.bytes, names.size, buffer, capacity);
}

static long remove_attribute(struct task *t, enum target_kind kind, uint64_t target, gaddr_t name_address)
{
	char name[XATTR_NAME_MAX + 1];
	AUTO_PATH struct path path = {0};
	int error = import_name(t, name, name_address) ?: find_target(t, kind, target, &path);
	return error ?: xattr_remove(&path, name);
}

SYSCALL(setxattr, gaddr_t, path, gaddr_t, name, gaddr_t, value, size_t, size, int, flags)
{
	return set_attribute(t, BY_NAME, path.va, name, value, size, flags);
}

SYSCALL(lsetxattr, gaddr_t, path, gaddr_t, name, gaddr_t, value, size_t, size, int, flags)
{
	return set_attribute(t, BY_LINK_NAME, path.va, name, value, size, flags);
}

SYSCALL(fsetxattr, int, fd, gaddr_t, name, gaddr_t, value, size_t, size, int, flags)
{
	return set_attribute(t, BY_FD, fd, name, value, size, flags);
}

SYSCALL(getxattr, gaddr_t, path, gaddr_t, name, gaddr_t, buffer, size_t, size)
{
	return get_attribute(t, BY_NAME, path.va, name, buffer, size);
}

SYSCALL(lgetxattr, gaddr_t, path, gaddr_t, name, gaddr_t, buffer, size_t, size)
{
	return get_attribute(t, BY_LINK_NAME, path.va, name, buffer, size);
}

SYSCALL(fgetxattr, int, fd, gaddr_t, name, gaddr_t, buffer, size_t, size)
{
	return get_attribute(t, BY_FD, fd, name, buffer, size);
}

SYSCALL(listxattr, gaddr_t, path, gaddr_t, buffer, size_t, size)
{
	return list_attributes(t, BY_NAME, path.va, buffer, size);
}

SYSCALL(llistxattr, gaddr_t, path, gaddr_t, buffer, size_t, size)
{
	return list_attributes(t, BY_LINK_NAME, path.va, buffer, size);
}

SYSCALL(flistxattr, int, fd, gaddr_t, buffer, size_t, size)
{
	return list_attributes(t, BY_FD, fd, buffer, size);
}

SYSCALL(removexattr, gaddr_t, path, gaddr_t, name)
{
	return remove_attribute(t, BY_NAME, path.va, name);
}

SYSCALL(lremovexattr, gaddr_t, path, gaddr_t, name)
{
	return remove_attribute(t, BY_LINK_NAME, path.va, name);
}

SYSCALL(fremovexattr, int, fd, gaddr_t, name)
{
	return remove_attribute(t, BY_FD, fd, name);
}
