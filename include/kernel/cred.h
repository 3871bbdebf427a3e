/*
 * cred: who a task is. A cred never changes once a task uses it: a change makes a new one.
 *
 * Ownership: counted. Sleeping: never.
 */
#pragma once
#include "kernel/types.h"

struct cred {
	refcount_t refs;
	uint32_t uid, euid, suid, fsuid;
	uint32_t gid, egid, sgid, fsgid;
	uint64_t cap_effective, cap_permitted, cap_inheritable, cap_bounding, cap_ambient;
	uint32_t securebits;
	uint32_t group_count;
	uint32_t groups[]; /* sorted */
};

struct cred *cred_get(struct cred *cred);
void cred_put(struct cred *cred); /* accepts NULL */
/* Returns an unshared copy, or NULL. */
MUST_CHECK struct cred *cred_copy(const struct cred *cred);
/* Whether gid is the filesystem group or a supplementary one. */
bool cred_in_group(const struct cred *cred, uint32_t gid);

/* capability is a CAP_* number. */
static inline bool cred_capable(const struct cred *cred, int capability)
{
	return cred->cap_effective >> capability & 1;
}
