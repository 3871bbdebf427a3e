/* File handles. They tell files apart, as AT_HANDLE_FID asks, but no file can be opened by one. */
#include <linux/capability.h>

#include "abi/fs.h"
#include "kernel/caller.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/task.h"

#define HANDLE_FLAGS \
	(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH | LINUX_AT_HANDLE_FID | LINUX_AT_HANDLE_MNT_ID_UNIQUE | \
	 LINUX_AT_HANDLE_CONNECTABLE)

struct __attribute__((packed)) identifier {
	uint32_t size;
	int32_t type;
	uint64_t ino;
	uint32_t generation;
};

static int give_mount_id(struct task *t, const struct mount *mount, gaddr_t result, int flags)
{
	if (!(flags & LINUX_AT_HANDLE_MNT_ID_UNIQUE))
		return copy_out(t->mm, result, &mount->id, sizeof mount->id);
	uint64_t id = mount_unique_id(mount);
	return copy_out(t->mm, result, &id, sizeof id);
}

SYSCALL(name_to_handle_at, int, dir_fd, gaddr_t, name, gaddr_t, handle, gaddr_t, mount_id, int, flags)
{
	if ((flags & ~HANDLE_FLAGS) ||
	    ((flags & LINUX_AT_HANDLE_CONNECTABLE) && (flags & (LINUX_AT_HANDLE_FID | AT_EMPTY_PATH))))
		return -EINVAL;
	AUTO_PATH struct path path = {0};
	struct file_handle head;
	unsigned lookup_flags = lookup_flags_for(flags | (flags & AT_SYMLINK_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW));
	int error = lookup_at(t, dir_fd, name, lookup_flags, &path) ?: copy_in(t->mm, &head, handle, sizeof head);
	if (error || head.handle_bytes > MAX_HANDLE_SZ)
		return error ?: -EINVAL;
	struct identifier answer = {sizeof answer - sizeof head, LINUX_FILEID_INO64_GEN, path_inode(&path)->ino};
	bool fits = head.handle_bytes >= answer.size;
	if (fits && !(flags & LINUX_AT_HANDLE_FID))
		return -EOPNOTSUPP;
	error = give_mount_id(t, path.mount, mount_id, flags)
			?: copy_out(t->mm, handle, &answer, fits ? sizeof answer : sizeof head);
	return error ?: fits ? 0 : -EOVERFLOW;
}

SYSCALL(open_by_handle_at, int, mount_fd, gaddr_t, handle, int, flags)
{
	note_unsupported("open_by_handle_at");
	return cred_capable(t->cred, CAP_DAC_READ_SEARCH) ? -ESTALE : -EPERM;
}
