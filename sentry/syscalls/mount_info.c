/* Asking about mounts and types of filesystem. */
#include <linux/capability.h>
#include <linux/mount.h>
#include <string.h>

#include "abi/fs.h"
#include "fs/vfs/dentry.h"
#include "fs/vfs/fdtable.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/structures.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/task.h"

#define STATMOUNT_STRINGS (LINUX_STATMOUNT_MNT_ROOT | LINUX_STATMOUNT_MNT_POINT | LINUX_STATMOUNT_FS_TYPE)

enum { MAX_LISTED = 1000000 };
enum sysfs_question { INDEX_OF_NAME = 1, NAME_OF_INDEX, TYPE_COUNT };

static bool is_unique_id(uint64_t id)
{
	return id > mount_unique_id(&(struct mount){0});
}

static int import_request(struct task *t, struct linux_mnt_id_req *request, gaddr_t address)
{
	uint32_t size;
	if (copy_in(t->mm, &size, address, sizeof size))
		return -EFAULT;
	if (size < offsetof(struct linux_mnt_id_req, namespace_id))
		return -EINVAL;
	int error = extensible_in(t, request, sizeof *request, address, size);
	if (error || !is_unique_id(request->mount_id))
		return error ?: -EINVAL;
	/* No other namespace can be named. */
	if (request->namespace_fd)
		return fdtable_peek(t->fds, (int)request->namespace_fd) ? -EINVAL : -EBADF;
	return request->namespace_id ? -ENOENT : 0;
}

static bool lies_below(struct mount *mount, const struct path *top)
{
	struct path at = {mount, mount->root};
	while (at.mount && at.mount != top->mount)
		at = at.mount->point;
	return at.mount && dentry_is_within(at.dentry, top->dentry);
}

/* *found is borrowed. */
static int find_mount(struct task *t, uint64_t id, struct mount **found)
{
	list_for_each (mount, &t->mounts->mounts, struct mount, link) {
		*found = mount;
		if (mount_unique_id(mount) == id)
			return lies_below(mount, &t->fs->root) || cred_capable(t->cred, CAP_SYS_ADMIN) ? 0 : -EPERM;
	}
	return -ENOENT;
}

static long list_below(struct task *t, const struct path *top, const struct linux_mnt_id_req *request, bool reverse,
		       gaddr_t result, size_t room)
{
	AUTO_PATH struct path held = path_get(top);
	uint32_t ids[MAX_MOUNTS];
	size_t count = 0, total = mount_list_ids(t->mounts, ids);
	for (size_t i = 0; i < total && count < room; i++, fiber_yield_if_due()) {
		struct mount *mount = mount_by_id(t->mounts, ids[reverse ? total - 1 - i : i]);
		if (!mount)
			continue;
		uint64_t id = mount_unique_id(mount), last = request->parameter;
		bool was_listed = last && (reverse ? id >= last : id <= last);
		if (was_listed || id == request->mount_id || !lies_below(mount, &held))
			continue;
		if (copy_out(t->mm, gaddr_add(result, count++ * sizeof id), &id, sizeof id))
			return -EFAULT;
	}
	return (long)count;
}

SYSCALL(listmount, gaddr_t, address, gaddr_t, result, size_t, room, unsigned, flags)
{
	if (flags & ~LINUX_LISTMOUNT_REVERSE)
		return -EINVAL;
	if (room > MAX_LISTED)
		return -EOVERFLOW;
	struct linux_mnt_id_req request;
	int error = import_request(t, &request, address);
	if (error || (request.parameter && !is_unique_id(request.parameter)))
		return error ?: -EINVAL;
	if (request.mount_id == LINUX_LSMT_ROOT)
		return list_below(t, &t->fs->root, &request, flags, result, room);
	struct mount *top;
	error = find_mount(t, request.mount_id, &top);
	return error ?: list_below(t, &(struct path){top, top->root}, &request, flags, result, room);
}

static struct linux_statmount describe_mount(const struct mount *mount)
{
	const struct mount *parent = mount->point.mount ?: mount;
	return (struct linux_statmount){
		.device_major = major(mount->sb->device),
		.device_minor = minor(mount->sb->device),
		.magic = mount->sb->magic,
		.sb_flags = mount->sb->read_only ? MS_RDONLY : 0,
		.id = mount_unique_id(mount),
		.parent_id = mount_unique_id(parent),
		.old_id = mount->id,
		.old_parent_id = parent->id,
		.attributes = (mount->flags & ~(MOUNT_NOATIME | MOUNT_STRICTATIME)) |
			      (mount->flags & MOUNT_STRICTATIME ? MOUNT_ATTR_STRICTATIME : 0) |
			      (mount->flags & MOUNT_NOATIME ? MOUNT_ATTR_NOATIME : 0),
		.propagation = MS_PRIVATE,
	};
}

/* Ends the string before, or the empty one at offset 0 that absent fields name, and gives the next one's offset. */
static uint32_t next_string(struct text *strings)
{
	text_append(strings, "", 1);
	return strings->size;
}

static void add_strings(struct task *t, struct mount *mount, struct linux_statmount *answer, struct text *strings)
{
	if (answer->mask & LINUX_STATMOUNT_FS_TYPE) {
		answer->type = next_string(strings);
		text_printf(strings, "%s", mount->sb->type);
	}
	if (answer->mask & LINUX_STATMOUNT_MNT_ROOT) {
		answer->root = next_string(strings);
		mount_print_root(mount, strings);
	}
	if (answer->mask & LINUX_STATMOUNT_MNT_POINT) {
		answer->point = next_string(strings);
		path_print_from(&t->fs->root, &(struct path){mount, mount->root}, strings);
	}
	if (strings->size)
		next_string(strings);
}

SYSCALL(statmount, gaddr_t, address, gaddr_t, result, size_t, room, unsigned, flags)
{
	struct linux_mnt_id_req request;
	struct mount *mount;
	int error = flags ? -EINVAL : import_request(t, &request, address) ?: find_mount(t, request.mount_id, &mount);
	if (error)
		return error;
	struct linux_statmount answer = describe_mount(mount);
	answer.mask = request.parameter & (LINUX_STATMOUNT_SB_BASIC | LINUX_STATMOUNT_MNT_BASIC | STATMOUNT_STRINGS);
	AUTO_TEXT struct text strings = {0};
	add_strings(t, mount, &answer, &strings);
	if (strings.failed)
		return -ENOMEM;
	if (strings.size && room < sizeof answer + strings.size)
		return -EOVERFLOW;
	answer.size = MIN(room, sizeof answer) + strings.size;
	return copy_out(t->mm, gaddr_add(result, sizeof answer), strings.bytes, strings.size)
		       ?: copy_out(t->mm, result, &answer, MIN(room, sizeof answer));
}

SYSCALL(ustat, uint32_t, device, gaddr_t, result)
{
	list_for_each (mount, &t->mounts->mounts, struct mount, link) {
		if (mount->sb->device != device)
			continue;
		struct statfs usage;
		AUTO_PATH struct path root = path_get(&(struct path){mount, mount->root});
		int error = vfs_statfs(&root, &usage);
		struct linux_ustat answer;
		memset(&answer, 0, sizeof answer); /* with its padding */
		answer.free_blocks = (int32_t)MIN(usage.f_bfree, INT32_MAX);
		answer.free_inodes = usage.f_ffree;
		return error ?: copy_out(t->mm, result, &answer, sizeof answer);
	}
	return -EINVAL;
}

SYSCALL(sysfs, int, question, uint64_t, argument, gaddr_t, result)
{
	char name[NAME_MAX] = "";
	if (question == INDEX_OF_NAME && copy_string_in(t->mm, name, gaddr(argument), sizeof name) == -EFAULT)
		return -EFAULT;
	uint32_t index = 0;
	for (; filesystem_types[index]; index++) {
		const char *type = filesystem_types[index];
		if (question == INDEX_OF_NAME && strcmp(name, type) == 0)
			return index;
		if (question == NAME_OF_INDEX && (uint32_t)argument == index)
			return copy_out(t->mm, result, type, strlen(type) + 1);
	}
	return question == TYPE_COUNT ? (long)index : -EINVAL;
}
