/* Who a task becomes when it runs a program: setuid and setgid bits, and capabilities. */
#include <linux/securebits.h>

#include "fs/vfs/vfs.h"
#include "fs/vfs/xattr.h"
#include "lib/cursor.h"
#include "sentry/debug/ptrace.h"
#include "sentry/exec/exec.h"
#include "sentry/task/identity.h"

/* What the file says, or what being root stands in for. */
struct grant {
	uint64_t permitted;
	bool is_effective, is_from_file;
};

/* Returns 0, -EINVAL for a broken attribute, or -EPERM if the program counts on capabilities that it cannot get. */
static int grant_from_file(struct grant *grant, const struct cred *cred, const struct path *program)
{
	const void *value;
	size_t size;
	if ((program->mount->flags & MOUNT_NOSUID) || xattr_get(program, "security.capability", &value, &size))
		return 0;
	struct cursor bytes = cursor_over(value, size);
	uint32_t magic = cursor_le32(&bytes), revision = magic & VFS_CAP_REVISION_MASK;
	uint64_t permitted = cursor_le32(&bytes);
	uint64_t inheritable = cursor_le32(&bytes);
	permitted |= (uint64_t)cursor_le32(&bytes) << 32;
	inheritable |= (uint64_t)cursor_le32(&bytes) << 32;
	uint32_t namespace_root = revision == VFS_CAP_REVISION_3 ? cursor_le32(&bytes) : 0;
	if (bytes.bad || bytes.left || (revision != VFS_CAP_REVISION_2 && revision != VFS_CAP_REVISION_3))
		return -EINVAL;
	if (namespace_root != 0)
		return 0;
	*grant = (struct grant){
		.permitted = (permitted & cred->cap_bounding) | (inheritable & cred->cap_inheritable),
		.is_effective = magic & VFS_CAP_FLAGS_EFFECTIVE,
		.is_from_file = true,
	};
	return grant->is_effective && (permitted & ALL_CAPABILITIES & ~grant->permitted) ? -EPERM : 0;
}

static void grant_to_root(struct grant *grant, const struct cred *cred)
{
	if ((cred->securebits & SECBIT_NOROOT) || (grant->is_from_file && cred->uid != 0))
		return;
	if (cred->uid == 0 || cred->euid == 0)
		grant->permitted = cred->cap_bounding | cred->cap_inheritable;
	if (cred->euid == 0)
		grant->is_effective = true;
}

/* Whether somebody with less privilege could steer the program. */
static bool must_not_gain(struct task *t)
{
	return t->no_new_privileges || (t->tracee && !t->tracee->tracer_is_privileged) ||
	       t->fs->refs > MAX(t->process->thread_count, 1);
}

int exec_choose_cred(struct exec *exec)
{
	struct task *t = exec->task;
	const struct cred *old = t->cred;
	cred_put(exec->cred);
	struct cred *cred = exec->cred = cred_copy(old);
	if (!cred)
		return -ENOMEM;
	if (!t->no_new_privileges)
		vfs_exec_ids(exec->program.file, &cred->euid, &cred->egid);
	struct grant grant = {0};
	int error = grant_from_file(&grant, cred, &exec->program.file->path);
	if (error)
		return error;
	grant_to_root(&grant, cred);

	bool changes_id = cred->euid != old->uid || cred->egid != old->gid;
	if ((changes_id || (grant.permitted & ~old->cap_permitted)) && must_not_gain(t)) {
		if (t->no_new_privileges || !cred_capable(old, CAP_SETUID)) {
			cred->euid = cred->uid;
			cred->egid = cred->gid;
		}
		grant.permitted &= old->cap_permitted;
	}
	cred->suid = cred->fsuid = cred->euid;
	cred->sgid = cred->fsgid = cred->egid;
	if (changes_id || grant.is_from_file)
		cred->cap_ambient = 0;
	cred->cap_permitted = grant.permitted | cred->cap_ambient;
	cred->cap_effective = grant.is_effective ? cred->cap_permitted : cred->cap_ambient;
	cred->securebits &= ~SECBIT_KEEP_CAPS;

	exec->is_secure =
		changes_id || (cred->uid != 0 && (grant.is_effective || (grant.permitted & ~cred->cap_ambient)));
	exec->is_readable = vfs_access(&exec->program.file->path, old, R_OK) == 0;
	return 0;
}
