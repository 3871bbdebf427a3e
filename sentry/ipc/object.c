#include "sentry/ipc/object.h"

#include <linux/capability.h>

#include "runtime/charge.h"
#include "runtime/clock.h"

/* An id is an index and, above it, a sequence number that keeps a stale id from naming the next object there. */
#define INDEX_COUNT 32768
#define FEWEST_INDEXES_IN_TURN 64
#define PERMISSION_BITS 0777

/* Linux's defaults. */
struct ipc_limits ipc_limits = {
	.shmmax = UINT64_MAX - (1UL << 24),
	.shmall = UINT64_MAX - (1UL << 24),
	.shmmni = 4096,
	.msgmax = 8192,
	.msgmnb = 16384,
	.msgmni = 32000,
	.semmsl = 32000,
	.semmns = 1024000000,
	.semopm = 500,
	.semmni = 32000,
	.mqueue = {.queues_max = 256, .msg_max = 10, .msgsize_max = 8192, .msg_default = 10, .msgsize_default = 8192},
};

time_t ipc_now(void)
{
	return clock_realtime() / NS_PER_SEC;
}

static struct ipc_object *object_at(struct tree_node *by_index)
{
	return tree_entry(by_index, struct ipc_object, by_index);
}

int ipc_find_key(const struct ipc_table *table, key_t key, int flags, struct ipc_object **found)
{
	*found = tree_entry(tree_find(&table->by_key, (uint32_t)key), struct ipc_object, by_key);
	if (!*found)
		return key == IPC_PRIVATE || flags & IPC_CREAT ? 0 : -ENOENT;
	return flags & IPC_CREAT && flags & IPC_EXCL ? -EEXIST : 0;
}

int ipc_join(const struct task *t, const struct ipc_object *object, int flags)
{
	return ipc_permits(t, object, (flags >> 6 | flags >> 3 | flags) & 7) ? object->id : -EACCES;
}

bool ipc_is_full(const struct ipc_table *table, uint64_t limit)
{
	return table->count >= MIN(limit, INDEX_COUNT);
}

/* Goes round a range somewhat larger than the table, so that free ones come often and ids repeat late. */
static uint32_t take_index(struct ipc_table *table)
{
	uint32_t range = MIN(MAX(table->count * 3 / 2, FEWEST_INDEXES_IN_TURN), INDEX_COUNT);
	for (;; table->next_index++) {
		if (table->next_index >= range) {
			table->next_index = 0;
			table->sequence++;
		}
		if (!tree_find(&table->by_index, table->next_index))
			return table->next_index++;
	}
}

int ipc_add(struct ipc_table *table, struct ipc_object *object, const struct task *t, key_t key, int flags)
{
	uint32_t index = take_index(table);
	object->refs = 1;
	object->id = (int)(table->sequence * INDEX_COUNT + index);
	object->changed = ipc_now();
	struct ipc_perm *permissions = &object->permissions;
	permissions->__key = key;
	permissions->__seq = table->sequence;
	permissions->uid = permissions->cuid = t->cred->euid;
	permissions->gid = permissions->cgid = t->cred->egid;
	permissions->mode = flags & PERMISSION_BITS;
	tree_insert(&table->by_index, &object->by_index, index);
	if (key != IPC_PRIVATE)
		tree_insert(&table->by_key, &object->by_key, (uint32_t)key);
	table->count++;
	return object->id;
}

void ipc_forget_key(struct ipc_table *table, struct ipc_object *object)
{
	if (object->permissions.__key != IPC_PRIVATE)
		tree_remove(&table->by_key, &object->by_key);
	object->permissions.__key = IPC_PRIVATE;
}

void ipc_remove(struct ipc_table *table, struct ipc_object *object)
{
	ipc_forget_key(table, object);
	tree_remove(&table->by_index, &object->by_index);
	table->count--;
	object->removed = true;
	ipc_put(object);
}

void ipc_put(struct ipc_object *object)
{
	if (refcount_put(&object->refs))
		heap_free(object);
}

static struct ipc_object *find_index(const struct ipc_table *table, int id)
{
	return id < 0 ? NULL : object_at(tree_find(&table->by_index, id % INDEX_COUNT));
}

struct ipc_object *ipc_find(const struct ipc_table *table, int id)
{
	struct ipc_object *object = find_index(table, id);
	return object && object->id == id ? object : NULL;
}

struct ipc_object *ipc_next(const struct ipc_table *table, struct ipc_object *after)
{
	return object_at(after ? tree_next(&after->by_index) : tree_first(&table->by_index));
}

int ipc_highest_index(const struct ipc_table *table)
{
	const struct tree_node *last = tree_at_or_before(&table->by_index, INDEX_COUNT);
	return last ? (int)last->key : 0;
}

bool ipc_is_owner(const struct task *t, const struct ipc_object *object)
{
	return t->cred->euid == object->permissions.uid || t->cred->euid == object->permissions.cuid;
}

bool ipc_permits(const struct task *t, const struct ipc_object *object, int access)
{
	const struct ipc_perm *permissions = &object->permissions;
	unsigned granted = permissions->mode;
	if (ipc_is_owner(t, object))
		granted >>= 6;
	else if (cred_in_group(t->cred, permissions->gid) || cred_in_group(t->cred, permissions->cgid))
		granted >>= 3;
	return !(access & ~granted) || cred_capable(t->cred, CAP_IPC_OWNER);
}

int ipc_open(const struct ipc_table *table, const struct task *t, int id, int access, struct ipc_object **object)
{
	*object = ipc_find(table, id);
	if (!*object)
		return -EINVAL;
	return ipc_permits(t, *object, access) ? 0 : -EACCES;
}

int ipc_open_to_change(const struct ipc_table *table, const struct task *t, int id, struct ipc_object **object)
{
	*object = ipc_find(table, id);
	if (!*object)
		return -EINVAL;
	return ipc_is_owner(t, *object) || cred_capable(t->cred, CAP_SYS_ADMIN) ? 0 : -EPERM;
}

int ipc_open_to_stat(const struct ipc_table *table, const struct task *t, int id, enum ipc_stat_way way,
		     struct ipc_object **object)
{
	if (way == STAT_BY_ID)
		return ipc_open(table, t, id, IPC_MAY_READ, object);
	*object = find_index(table, id);
	if (!*object)
		return -EINVAL;
	return way == STAT_ANY_BY_INDEX || ipc_permits(t, *object, IPC_MAY_READ) ? (*object)->id : -EACCES;
}

int ipc_set_permissions(struct ipc_object *object, const struct ipc_perm *wanted)
{
	if (wanted->uid == (uid_t)-1 || wanted->gid == (gid_t)-1)
		return -EINVAL;
	object->permissions.uid = wanted->uid;
	object->permissions.gid = wanted->gid;
	object->permissions.mode = (object->permissions.mode & ~PERMISSION_BITS) | (wanted->mode & PERMISSION_BITS);
	object->changed = ipc_now();
	return 0;
}
