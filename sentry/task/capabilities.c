/* Linux's rules for changing capability sets and secure bits. What exec does to them is in sentry/exec/. */
#include <linux/prctl.h>
#include <linux/securebits.h>

#include "sentry/task/identity.h"

#define SECURE_SETTINGS (SECBIT_NOROOT | SECBIT_NO_SETUID_FIXUP | SECBIT_KEEP_CAPS | SECBIT_NO_CAP_AMBIENT_RAISE)
#define SECURE_LOCKS (SECURE_SETTINGS << 1)

int task_set_capabilities(struct task *t, uint64_t effective, uint64_t permitted, uint64_t inheritable)
{
	const struct cred *old = t->cred;
	uint64_t newly_inheritable = inheritable & ~old->cap_inheritable;
	if ((newly_inheritable & ~old->cap_permitted) && !cred_capable(old, CAP_SETPCAP))
		return -EPERM;
	if ((newly_inheritable & ~old->cap_bounding) || (permitted & ~old->cap_permitted) || (effective & ~permitted))
		return -EPERM;
	struct cred *cred = cred_copy(old);
	if (!cred)
		return -ENOMEM;
	cred->cap_effective = effective;
	cred->cap_permitted = permitted;
	cred->cap_inheritable = inheritable;
	cred->cap_ambient &= permitted & inheritable;
	task_set_cred(t, cred);
	return 0;
}

static int change(struct task *t, uint64_t bounding, uint64_t ambient, uint32_t securebits)
{
	struct cred *cred = cred_copy(t->cred);
	if (!cred)
		return -ENOMEM;
	cred->cap_bounding = bounding;
	cred->cap_ambient = ambient;
	cred->securebits = securebits;
	task_set_cred(t, cred);
	return 0;
}

static int set_ambient(struct task *t, uint64_t ambient)
{
	return change(t, t->cred->cap_bounding, ambient, t->cred->securebits);
}

static int set_securebits(struct task *t, uint32_t bits)
{
	return change(t, t->cred->cap_bounding, t->cred->cap_ambient, bits);
}

static long control_ambient(struct task *t, const uint64_t args[4])
{
	const struct cred *cred = t->cred;
	if (args[1] > LAST_CAPABILITY || args[2] || args[3])
		return -EINVAL;
	uint64_t bit = CAPABILITY(args[1]);
	switch (args[0]) {
	case PR_CAP_AMBIENT_CLEAR_ALL:
		return args[1] ? -EINVAL : set_ambient(t, 0);
	case PR_CAP_AMBIENT_IS_SET:
		return !!(cred->cap_ambient & bit);
	case PR_CAP_AMBIENT_LOWER:
		return set_ambient(t, cred->cap_ambient & ~bit);
	case PR_CAP_AMBIENT_RAISE:
		if (!(cred->cap_permitted & cred->cap_inheritable & bit) ||
		    (cred->securebits & SECBIT_NO_CAP_AMBIENT_RAISE))
			return -EPERM;
		return set_ambient(t, cred->cap_ambient | bit);
	default:
		return -EINVAL;
	}
}

static bool may_set_securebits(const struct cred *cred, uint64_t bits)
{
	uint64_t locks = cred->securebits & SECURE_LOCKS;
	return !((locks | locks >> 1) & (cred->securebits ^ bits)) && !(bits & ~(SECURE_SETTINGS | SECURE_LOCKS)) &&
	       cred_capable(cred, CAP_SETPCAP);
}

long task_control_capabilities(struct task *t, int option, const uint64_t args[4])
{
	const struct cred *cred = t->cred;
	switch (option) {
	case PR_CAPBSET_READ:
		return args[0] > LAST_CAPABILITY ? -EINVAL : !!(cred->cap_bounding & CAPABILITY(args[0]));
	case PR_CAPBSET_DROP:
		if (!cred_capable(cred, CAP_SETPCAP))
			return -EPERM;
		if (args[0] > LAST_CAPABILITY)
			return -EINVAL;
		return change(t, cred->cap_bounding & ~CAPABILITY(args[0]), cred->cap_ambient, cred->securebits);
	case PR_GET_SECUREBITS:
		return cred->securebits;
	case PR_SET_SECUREBITS:
		return may_set_securebits(cred, args[0]) ? set_securebits(t, args[0]) : -EPERM;
	case PR_GET_KEEPCAPS:
		return !!(cred->securebits & SECBIT_KEEP_CAPS);
	case PR_SET_KEEPCAPS:
		if (args[0] > 1)
			return -EINVAL;
		if (cred->securebits & SECBIT_KEEP_CAPS_LOCKED)
			return -EPERM;
		return set_securebits(t, (cred->securebits & ~SECBIT_KEEP_CAPS) | (args[0] ? SECBIT_KEEP_CAPS : 0));
	case PR_CAP_AMBIENT:
		return control_ambient(t, args);
	default:
		return -ENOSYS;
	}
}
