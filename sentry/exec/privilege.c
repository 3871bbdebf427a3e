/* Who a task becomes when it runs a program: setuid and setgid bits, and capabilities. */
#include <linux/securebits.h>

#include "fs/vfs.h"
#include "sentry/exec/exec.h"
#include "sentry/ptrace.h"
#include "sentry/task/identity.h"

/* What the file says, or what being root stands in for. */
struct grant {
	uint64_t permitted;
	bool is_effective, is_from_file;
};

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
	       t->fs->refs > t->process->thread_count + (t->process->thread_count == 0);
}

int exec_choose_cred(struct exec *exec)
{
	struct task *t = exec->task;
	const struct cred *old = t->cred;
	struct cred *cred = exec->cred = cred_copy(old);
	if (!cred)
		return -ENOMEM;
	if (!t->no_new_privileges)
		vfs_exec_ids(exec->program.file, &cred->euid, &cred->egid);
	struct grant grant = {0};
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
