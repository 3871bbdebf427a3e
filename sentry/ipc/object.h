/*
 * object: what the three kinds of System V object share: keys, ids, owners and permissions.
 *
 * Trust:     any key, id and command may arrive here.
 * Ownership: a table holds one reference to each object in it. Look-ups borrow; a sleeper takes its own.
 * Sleeping:  the tables never sleep. Of the syscalls, semop, msgsnd and msgrcv wait, and those of shared memory may
 *            sleep as mapping and unmapping do.
 */
#pragma once
#include <sys/ipc.h>

#include "lib/text.h"
#include "runtime/refcount.h"
#include "sentry/ipc/ipc.h"
#include "sentry/task/task.h"

/* As in the "other" bits of a mode. */
#define IPC_MAY_READ 4
#define IPC_MAY_WRITE 2

/* The first member of each kind. */
struct ipc_object {
	struct tree_node by_index, by_key;
	refcount_t refs;
	int id;
	bool removed;
	struct ipc_perm permissions;
	time_t changed;
};

struct ipc_table {
	struct tree by_index, by_key;
	uint32_t count, next_index;
	uint16_t sequence;
};

/*
 * The look-up of shmget, semget and msgget. Returns 0 and sets *found, to NULL if the object is to be made;
 * or -ENOENT or -EEXIST. Then ipc_join checks the access that flags ask for, and returns the id or -EACCES.
 */
MUST_CHECK int ipc_find_key(const struct ipc_table *table, key_t key, int flags, struct ipc_object **found);
MUST_CHECK int ipc_join(const struct task *t, const struct ipc_object *object, int flags);
bool ipc_is_full(const struct ipc_table *table, uint64_t limit);
/* Adds a zeroed heap block to a table that is not full. Returns its id. */
int ipc_add(struct ipc_table *table, struct ipc_object *object, const struct task *t, key_t key, int flags);
/* Frees the key for others, and leaves the object its id. */
void ipc_forget_key(struct ipc_table *table, struct ipc_object *object);
void ipc_remove(struct ipc_table *table, struct ipc_object *object);
void ipc_put(struct ipc_object *object);

/* NULL if there is none. */
struct ipc_object *ipc_find(const struct ipc_table *table, int id);
struct ipc_object *ipc_next(const struct ipc_table *table, struct ipc_object *after); /* NULL starts */
int ipc_highest_index(const struct ipc_table *table);

bool ipc_permits(const struct task *t, const struct ipc_object *object, int access);
bool ipc_is_owner(const struct task *t, const struct ipc_object *object);
/* These return 0, -EINVAL, or -EACCES and -EPERM respectively. */
MUST_CHECK int ipc_open(const struct ipc_table *table, const struct task *t, int id, int access,
			struct ipc_object **object);
MUST_CHECK int ipc_open_to_change(const struct ipc_table *table, const struct task *t, int id,
				  struct ipc_object **object);

enum ipc_stat_way { STAT_BY_ID, STAT_BY_INDEX, STAT_ANY_BY_INDEX };
/* Returns what the command returns: 0, the id when asked by index, or a negative errno. */
MUST_CHECK int ipc_open_to_stat(const struct ipc_table *table, const struct task *t, int id, enum ipc_stat_way way,
				struct ipc_object **object);
/* IPC_SET. Returns 0 or -EINVAL. */
MUST_CHECK int ipc_set_permissions(struct ipc_object *object, const struct ipc_perm *wanted);

time_t ipc_now(void);
/* A limit as the *_INFO commands report it. */
static inline int ipc_limit_as_int(uint64_t limit)
{
	return (int)MIN(limit, INT32_MAX);
}

/* The syscalls, with their arguments and results. Those that wait sleep. */
long sysv_shmget(struct task *t, key_t key, size_t size, int flags);
long sysv_shmat(struct task *t, int id, uint64_t address, int flags);
long sysv_shmdt(struct task *t, uint64_t address);
long sysv_shmctl(struct task *t, int id, int command, gaddr_t buffer);
long sysv_semget(struct task *t, key_t key, int count, int flags);
long sysv_semop(struct task *t, int id, gaddr_t operations, unsigned count, gaddr_t timeout);
long sysv_semctl(struct task *t, int id, int number, int command, gaddr_t argument);
long sysv_msgget(struct task *t, key_t key, int flags);
long sysv_msgsnd(struct task *t, int id, gaddr_t buffer, size_t size, int flags);
long sysv_msgrcv(struct task *t, int id, gaddr_t buffer, size_t size, long type, int flags);
long sysv_msgctl(struct task *t, int id, int command, gaddr_t buffer);
