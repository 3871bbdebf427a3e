/*
 * identity: changing a task's user and group numbers and its capabilities, by Linux's rules.
 *
 * Calls return 0 or a negative errno unless a comment says otherwise. Sleeping: never.
 */
#pragma once
#include <linux/capability.h>

#include "sentry/task/task.h"

#define KEEP_ID UINT32_MAX
#define MAX_GROUPS 65536
#define LAST_CAPABILITY CAP_CHECKPOINT_RESTORE
#define CAPABILITY(number) (1UL << (number))
#define ALL_CAPABILITIES (CAPABILITY(LAST_CAPABILITY + 1) - 1)

enum id_kind { USER_IDS, GROUP_IDS };

struct ids {
	uint32_t real, effective, saved, filesystem;
};

struct ids cred_ids(const struct cred *cred, enum id_kind kind);
/* Returns an unshared copy with other supplementary groups, or NULL. */
MUST_CHECK struct cred *cred_with_groups(const struct cred *cred, const uint32_t *groups, uint32_t count);

/* setuid, setreuid and setresuid, and their twins for groups. */
MUST_CHECK int task_set_id(struct task *t, enum id_kind kind, uint32_t id);
MUST_CHECK int task_set_real_and_effective_ids(struct task *t, enum id_kind kind, uint32_t real, uint32_t effective);
MUST_CHECK int task_set_all_ids(struct task *t, enum id_kind kind, uint32_t real, uint32_t effective, uint32_t saved);
/* Returns the former number, whether or not it changed. */
uint32_t task_set_filesystem_id(struct task *t, enum id_kind kind, uint32_t id);

MUST_CHECK int task_set_capabilities(struct task *t, uint64_t effective, uint64_t permitted, uint64_t inheritable);
/* The prctl options that concern capabilities. Returns -ENOSYS for any other. */
MUST_CHECK long task_control_capabilities(struct task *t, int option, const uint64_t args[4]);
