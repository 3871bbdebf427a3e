/* Credentials, and Linux's rules for changing user and group numbers. */
#include <linux/securebits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/charge.h"
#include "runtime/refcount.h"
#include "sentry/task/identity.h"
#include "sentry/task/task.h"

/* The capabilities that follow the filesystem user. */
#define FILESYSTEM_CAPABILITIES \
	(CAPABILITY(CAP_CHOWN) | CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_DAC_READ_SEARCH) | \
	 CAPABILITY(CAP_FOWNER) | CAPABILITY(CAP_FSETID) | CAPABILITY(CAP_LINUX_IMMUTABLE) | CAPABILITY(CAP_MKNOD) | \
	 CAPABILITY(CAP_MAC_OVERRIDE))

struct cred *cred_get(struct cred *cred)
{
	refcount_get(&cred->refs);
	return cred;
}

void cred_put(struct cred *cred)
{
	if (cred && refcount_put(&cred->refs))
		heap_free(cred);
}

static struct cred *copy_with_groups(const struct cred *cred, const uint32_t *groups, uint32_t count)
{
	struct cred *copy = heap_alloc_raw(sizeof *copy + count * sizeof *groups);
	if (!copy)
		return NULL;
	*copy = *cred;
	copy->refs = 1;
	copy->group_count = count;
	if (count)
		memcpy(copy->groups, groups, count * sizeof *groups);
	return copy;
}

struct cred *cred_copy(const struct cred *cred)
{
	return copy_with_groups(cred, cred->groups, cred->group_count);
}

static int compare_ids(const void *a, const void *b)
{
	uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
	return (first > second) - (first < second);
}

struct cred *cred_with_groups(const struct cred *cred, const uint32_t *groups, uint32_t count)
{
	struct cred *copy = copy_with_groups(cred, groups, count);
	if (copy)
		qsort(copy->groups, count, sizeof *groups, compare_ids);
	return copy;
}

struct cred *cred_create(uint32_t uid, uint32_t gid, const uint32_t *groups, uint32_t group_count)
{
	struct cred model = {.cap_bounding = ALL_CAPABILITIES};
	model.uid = model.euid = model.suid = model.fsuid = uid;
	model.gid = model.egid = model.sgid = model.fsgid = gid;
	if (uid == 0)
		model.cap_effective = model.cap_permitted = ALL_CAPABILITIES;
	return cred_with_groups(&model, groups, group_count);
}

bool cred_in_group(const struct cred *cred, uint32_t gid)
{
	return gid == cred->fsgid || bsearch(&gid, cred->groups, cred->group_count, sizeof gid, compare_ids);
}

struct ids cred_ids(const struct cred *cred, enum id_kind kind)
{
	if (kind == USER_IDS)
		return (struct ids){cred->uid, cred->euid, cred->suid, cred->fsuid};
	return (struct ids){cred->gid, cred->egid, cred->sgid, cred->fsgid};
}

static bool has_root_id(const struct cred *cred)
{
	return cred->uid == 0 || cred->euid == 0 || cred->suid == 0;
}

static void follow_user_change(struct cred *cred, const struct cred *old)
{
	if (has_root_id(old) && !has_root_id(cred)) {
		if (!(cred->securebits & SECBIT_KEEP_CAPS))
			cred->cap_permitted = cred->cap_effective = 0;
		cred->cap_ambient = 0;
	}
	if ((old->euid == 0) != (cred->euid == 0))
		cred->cap_effective = cred->euid == 0 ? cred->cap_permitted : 0;
}

static void follow_filesystem_user_change(struct cred *cred, const struct cred *old)
{
	if (old->fsuid == 0 && cred->fsuid != 0)
		cred->cap_effective &= ~FILESYSTEM_CAPABILITIES;
	if (old->fsuid != 0 && cred->fsuid == 0)
		cred->cap_effective |= cred->cap_permitted & FILESYSTEM_CAPABILITIES;
}

static int apply_ids(struct task *t, enum id_kind kind, struct ids ids,
		     void (*adjust_capabilities)(struct cred *cred, const struct cred *old))
{
	struct cred *cred = cred_copy(t->cred);
	if (!cred)
		return -ENOMEM;
	if (kind == USER_IDS) {
		cred->uid = ids.real;
		cred->euid = ids.effective;
		cred->suid = ids.saved;
		cred->fsuid = ids.filesystem;
		if (!(cred->securebits & SECBIT_NO_SETUID_FIXUP))
			adjust_capabilities(cred, t->cred);
	} else {
		cred->gid = ids.real;
		cred->egid = ids.effective;
		cred->sgid = ids.saved;
		cred->fsgid = ids.filesystem;
	}
	task_set_cred(t, cred);
	return 0;
}

static bool may_take_any(const struct task *t, enum id_kind kind)
{
	return cred_capable(t->cred, kind == USER_IDS ? CAP_SETUID : CAP_SETGID);
}

static bool may_take(const struct task *t, enum id_kind kind, uint32_t id)
{
	struct ids old = cred_ids(t->cred, kind);
	return id == KEEP_ID || id == old.real || id == old.effective || id == old.saved || may_take_any(t, kind);
}

int task_set_all_ids(struct task *t, enum id_kind kind, uint32_t real, uint32_t effective, uint32_t saved)
{
	if (!may_take(t, kind, real) || !may_take(t, kind, effective) || !may_take(t, kind, saved))
		return -EPERM;
	struct ids ids = cred_ids(t->cred, kind);
	if (real != KEEP_ID)
		ids.real = real;
	if (effective != KEEP_ID)
		ids.effective = effective;
	if (saved != KEEP_ID)
		ids.saved = saved;
	ids.filesystem = ids.effective;
	return apply_ids(t, kind, ids, follow_user_change);
}

int task_set_id(struct task *t, enum id_kind kind, uint32_t id)
{
	if (id == KEEP_ID)
		return -EINVAL;
	if (may_take_any(t, kind))
		return task_set_all_ids(t, kind, id, id, id);
	struct ids old = cred_ids(t->cred, kind);
	if (id != old.real && id != old.saved)
		return -EPERM;
	return task_set_all_ids(t, kind, KEEP_ID, id, KEEP_ID);
}

int task_set_real_and_effective_ids(struct task *t, enum id_kind kind, uint32_t real, uint32_t effective)
{
	struct ids old = cred_ids(t->cred, kind);
	if (real != KEEP_ID && real != old.real && real != old.effective && !may_take_any(t, kind))
		return -EPERM;
	uint32_t saved = KEEP_ID;
	if (real != KEEP_ID || (effective != KEEP_ID && effective != old.real))
		saved = effective == KEEP_ID ? old.effective : effective;
	return task_set_all_ids(t, kind, real, effective, saved);
}

uint32_t task_set_filesystem_id(struct task *t, enum id_kind kind, uint32_t id)
{
	struct ids ids = cred_ids(t->cred, kind);
	uint32_t old = ids.filesystem;
	ids.filesystem = id;
	if (id != KEEP_ID && id != old && may_take(t, kind, id))
		apply_ids(t, kind, ids, follow_filesystem_user_change);
	return old;
}
