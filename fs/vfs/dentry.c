#include "fs/vfs/dentry.h"

#include <string.h>

#include "fs/vfs/notify.h"
#include "fs/vfs/vfs.h"
#include "runtime/charge.h"

enum {
	MAX_UNUSED = 1 << 17,
	/* An entry with its inode takes under 1 KiB, so the cache keeps to a sixteenth of the memory limit. */
	LIMIT_BYTES_PER_UNUSED = 16 << 10,
};

static struct hash_table entries;
/* Oldest first. An entry that was taken up again leaves the list only when eviction meets it. */
static struct list unused = LIST_INIT(unused);
static size_t unused_count;
static uint64_t move_count;

static uint64_t hash_of(const struct dentry *parent, struct name name)
{
	return hash_bytes(name.bytes, name.length, (uintptr_t)parent);
}

static void enter(struct dentry *entry)
{
	hash_insert(&entries, &entry->node, hash_of(entry->parent, dentry_name(entry)));
	list_append(&entry->parent->children, &entry->sibling);
	entry->linked = true;
}

static void leave(struct dentry *entry)
{
	if (entry->linked && entry->parent) {
		hash_remove(&entries, &entry->node);
		list_remove(&entry->sibling);
	}
	entry->linked = false;
}

static void leave_unused(struct dentry *entry)
{
	unused_count -= !list_empty(&entry->unused);
	list_remove(&entry->unused);
}

static void free_name(struct dentry *entry)
{
	if (entry->name != entry->first_name)
		heap_free((char *)entry->name);
}

static void destroy(struct dentry *entry)
{
	leave_unused(entry);
	inode_put(entry->inode);
	free_name(entry);
	heap_free(entry);
}

void dentry_release(struct dentry *entry)
{
	while (!entry->linked) {
		struct dentry *parent = entry->parent;
		if (entry->inode && entry->inode->watches && !entry->inode->nlink)
			notify_inode(entry->inode, IN_DELETE_SELF);
		destroy(entry);
		if (!parent || !refcount_put(&parent->refs))
			return;
		entry = parent;
	}
	if (!entry->pinned && list_empty(&entry->unused)) {
		list_append(&unused, &entry->unused);
		unused_count++;
	}
}

static void drop(struct dentry *entry)
{
	leave(entry);
	if (!entry->refs)
		dentry_release(entry);
}

void dentry_unlink(struct dentry *entry)
{
	dentry_get(entry);
	leave(entry);
	list_for_each (child, &entry->children, struct dentry, sibling) {
		if (!child->inode)
			drop(child);
	}
	dentry_put(entry);
}

/* Ends no watch: one may be all that holds the entry's filesystem. */
static void evict(struct dentry *entry)
{
	AUTO_DENTRY struct dentry *parent = entry->parent;
	leave(entry);
	destroy(entry);
}

/* An entry that was used lately gets a second chance. */
static void evict_down_to(size_t count)
{
	while (unused_count > count) {
		struct dentry *entry = list_first(&unused, struct dentry, unused);
		leave_unused(entry);
		if (entry->refs || entry->pinned)
			continue;
		if (entry->used) {
			entry->used = false;
			dentry_release(entry);
		} else {
			evict(entry);
		}
	}
}

bool vfs_reclaim(void)
{
	size_t before = charge_usage()->used;
	evict_down_to(0);
	return charge_usage()->used < before;
}

struct dentry *dentry_create(struct dentry *parent, struct name name)
{
	size_t size = sizeof(struct dentry) + name.length + 1;
	struct dentry *entry = heap_alloc_raw(size);
	if (!entry && vfs_reclaim())
		entry = heap_alloc_raw(size);
	if (!entry)
		return NULL;
	*entry = (struct dentry){.parent = parent, .name = entry->first_name, .refs = 1, .length = name.length};
	list_init(&entry->unused);
	list_init(&entry->sibling);
	list_init(&entry->children);
	memcpy(entry->first_name, name.bytes, name.length);
	entry->first_name[name.length] = '\0';
	if (parent)
		dentry_get(parent);
	return entry;
}

void dentry_attach(struct dentry *entry, struct inode *inode)
{
	entry->inode = inode;
}

struct dentry *dentry_cached(struct dentry *parent, struct name name)
{
	for (struct hash_node *node = hash_first(&entries, hash_of(parent, name)); node; node = hash_next(node)) {
		struct dentry *entry = container_of(node, struct dentry, node);
		if (entry->parent == parent && entry->length == name.length &&
		    memcmp(entry->name, name.bytes, name.length) == 0)
			return entry;
	}
	return NULL;
}

static int ask_filesystem(struct dentry *parent, struct name name, struct dentry **found)
{
	const struct inode_ops *ops = parent->inode->ops;
	evict_down_to(MIN(MAX_UNUSED, charge_usage()->limit / LIMIT_BYTES_PER_UNUSED));
	AUTO_DENTRY struct dentry *entry = dentry_create(parent, name);
	if (!entry)
		return -ENOMEM;
	struct inode *inode = NULL;
	int error = ops->lookup(parent->inode, entry->name, &inode);
	if (!error) {
		entry->inode = inode;
		entry->hides = !ops->revalidate;
		*found = entry;
	}
	if (!error || (error == -ENOENT && !ops->revalidate))
		enter(entry);
	return error;
}

/* The way to a locked mount is never forgotten: a directory that was looked up anew would show what it covers. */
static bool forget_if_outdated(struct dentry *cached)
{
	struct inode *dir = cached->parent->inode;
	AUTO_DENTRY struct dentry *entry = dentry_get(cached);
	if (entry->mounts || dir->ops->revalidate(dir, entry) || entry->mounts ||
	    (entry->inode && mount_locked_within(entry)))
		return false;
	dentry_unlink(entry);
	return true;
}

static int use_cached(struct dentry *entry, struct dentry **found)
{
	entry->used = true;
	*found = entry;
	return entry->inode ? 0 : -ENOENT;
}

int dentry_lookup_locked(struct dentry *parent, struct name name, struct dentry **found)
{
	if (unlikely(name.length > NAME_MAX))
		return -ENAMETOOLONG;
	struct inode *dir = parent->inode;
	struct dentry *entry = dentry_cached(parent, name);
	if (entry && !(dir->ops->revalidate && forget_if_outdated(entry)))
		return use_cached(entry, found);
	return dir->ops->lookup && dir->nlink ? ask_filesystem(parent, name, found) : -ENOENT;
}

/* What the cache can answer alone does not wait for a filesystem that is busy with another name. */
int dentry_lookup(struct dentry *parent, struct name name, struct dentry **found)
{
	const struct inode *dir = parent->inode;
	if (likely(!dir->ops->revalidate && name.length <= NAME_MAX)) {
		struct dentry *entry = dentry_cached(parent, name);
		if (entry || !dir->ops->lookup)
			return entry ? use_cached(entry, found) : -ENOENT;
	}
	AUTO_UNLOCK struct mutex *names = mutex_lock(&dir->sb->names);
	return dentry_lookup_locked(parent, name, found);
}

uint64_t dentry_move_count(void)
{
	return move_count;
}

struct dentry *dentry_reserve(struct dentry *parent, struct name name)
{
	struct dentry *entry = dentry_cached(parent, name);
	if (entry)
		return dentry_get(entry);
	entry = dentry_create(parent, name);
	if (entry)
		enter(entry);
	return entry;
}

void dentry_end_reservation(struct dentry *entry)
{
	if (!entry->inode && !entry->pinned)
		leave(entry);
}

void dentry_change_free(struct dentry_change *change)
{
	dentry_put(change->whiteout);
	heap_free(change->from_name);
	heap_free(change->to_name);
}

int dentry_change_prepare(struct dentry_change *change, struct dentry *from, struct dentry *to, bool exchange)
{
	if (to && !(change->to_name = heap_strndup(to->name, to->length)))
		return -ENOMEM;
	if (exchange && !(change->from_name = heap_strndup(from->name, from->length)))
		return -ENOMEM;
	if (!exchange && from->hides && !(change->whiteout = dentry_create(from->parent, dentry_name(from))))
		return -ENOMEM;
	return 0;
}

static void enter_whiteout(struct dentry_change *change)
{
	if (!change->whiteout)
		return;
	change->whiteout->hides = change->whiteout->pinned = true;
	enter(change->whiteout);
}

void dentry_remove(struct dentry_change *change, struct dentry *entry)
{
	dentry_unlink(entry);
	enter_whiteout(change);
}

/* Takes over *name and a reference to parent. The caller drops the one to the old parent. */
static void place(struct dentry *entry, struct dentry *parent, char **name, bool hides)
{
	leave(entry);
	free_name(entry);
	entry->parent = parent;
	entry->name = *name;
	entry->length = strlen(*name);
	entry->hides = hides;
	*name = NULL;
	move_count++;
	enter(entry);
}

void dentry_move(struct dentry_change *change, struct dentry *from, struct dentry *to)
{
	AUTO_DENTRY struct dentry *old_parent = from->parent;
	dentry_unlink(to);
	place(from, dentry_get(to->parent), &change->to_name, to->hides);
	enter_whiteout(change);
}

void dentry_exchange(struct dentry_change *change, struct dentry *from, struct dentry *to)
{
	struct dentry *parent = from->parent;
	bool hides = from->hides;
	place(from, to->parent, &change->to_name, to->hides);
	place(to, parent, &change->from_name, hides);
}

bool dentry_is_within(const struct dentry *entry, const struct dentry *ancestor)
{
	while (entry && entry != ancestor)
		entry = entry->parent;
	return entry;
}

bool dentry_destroy_tree(struct dentry *root, size_t count)
{
	/* Cached entries below a directory that was forgotten cannot be reached from the root. */
	evict_down_to(0);
	for (struct dentry *at = root; at != root || !list_empty(&root->children);) {
		struct dentry *child = list_first(&at->children, struct dentry, sibling), *parent = at->parent;
		if (!child && !count--)
			return false;
		if (!child)
			drop(at);
		at = child ? child : parent;
	}
	root->linked = false;
	dentry_put(root);
	return true;
}
