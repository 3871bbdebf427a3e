#include "fs/vfs/mount.h"

#include "fs/vfs/dentry.h"
#include "fs/vfs/vfs.h"
#include "runtime/charge.h"

enum { MAX_CLIMBED = 1 << 22, MAX_ENTRIES_FREED_AT_ONCE = 1 << 15 };

static struct list attached_mounts = LIST_INIT(attached_mounts);
static struct list filesystems = LIST_INIT(filesystems);

const char *const filesystem_types[] = {"sysfs", "tmpfs", "proc", "cgroup2", "devpts", NULL};

struct mount *mount_create(struct dentry *root, unsigned flags)
{
	static uint32_t last_id = 20;
	struct mount *mount = heap_alloc(sizeof *mount);
	if (!mount)
		return NULL;
	*mount = (struct mount){
		.refs = 1, .id = ++last_id, .flags = flags, .sb = root->inode->sb, .root = dentry_get(root)};
	list_init(&mount->link);
	list_init(&mount->children);
	list_init(&mount->sibling);
	list_init(&mount->attached);
	refcount_get_from_zero(&mount->sb->mounts);
	if (list_empty(&mount->sb->link))
		list_append(&filesystems, &mount->sb->link);
	return mount;
}

static void finish_destroying(struct superblock *sb)
{
	sb->root = NULL;
	if (sb->destroy)
		sb->destroy(sb);
}

static void destroy_in_steps(void *argument)
{
	struct superblock *sb = argument;
	while (!dentry_destroy_tree(sb->root, MAX_ENTRIES_FREED_AT_ONCE))
		fiber_yield();
	finish_destroying(sb);
}

/* Whoever drops the last reference may not sleep, so a large tree is left to a fiber. */
static void destroy_filesystem(struct superblock *sb)
{
	if (sb->root && !dentry_destroy_tree(sb->root, MAX_ENTRIES_FREED_AT_ONCE)) {
		if (fiber_start(destroy_in_steps, sb))
			return;
		dentry_destroy_tree(sb->root, SIZE_MAX);
	}
	finish_destroying(sb);
}

int mount_new_filesystem(struct superblock *sb, struct inode *root, unsigned flags, struct mount **mount)
{
	*mount = root && !superblock_set_root(sb, root) ? mount_create(sb->root, flags) : NULL;
	if (*mount)
		return 0;
	destroy_filesystem(sb);
	return -ENOMEM;
}

static void filesystem_put(struct superblock *sb)
{
	if (!refcount_put(&sb->mounts))
		return;
	list_remove(&sb->link);
	destroy_filesystem(sb);
}

/* Each is held while it sleeps, and until the next one is held, so that it keeps its place in the list. */
void filesystems_sync(void)
{
	struct superblock *held = NULL;
	for (struct list *at = filesystems.next; at != &filesystems; at = at->next) {
		struct superblock *sb = container_of(at, struct superblock, link);
		refcount_get_from_zero(&sb->mounts);
		if (held)
			filesystem_put(held);
		held = sb;
		if (sb->sync)
			sb->sync(sb);
	}
	if (held)
		filesystem_put(held);
}

void mount_put(struct mount *mount)
{
	if (!mount || !refcount_put(&mount->refs))
		return;
	struct superblock *sb = mount->sb;
	dentry_put(mount->root);
	heap_free(mount);
	filesystem_put(sb);
}

static void join(struct mount *mount, struct mount_namespace *namespace)
{
	refcount_get(&mount->refs);
	mount->namespace = namespace;
	list_append(&namespace->mounts, &mount->link);
	namespace->mount_count++;
}

int mount_attach(struct mount *mount, const struct path *point)
{
	struct mount_namespace *namespace = point->mount->namespace;
	if (!namespace)
		return -EINVAL;
	if (S_ISDIR(mount->root->inode->mode) != S_ISDIR(path_inode(point)->mode))
		return -ENOTDIR;
	if (!point->dentry->linked)
		return -ENOENT;
	if (namespace->mount_count >= MAX_MOUNTS)
		return -ENOSPC;
	struct path top = *point;
	for (struct mount *above; (above = mount_covering(&top));)
		top = (struct path){above, above->root};
	mount->point = path_get(&top);
	top.dentry->mounts++;
	list_append(&top.mount->children, &mount->sibling);
	list_append(&attached_mounts, &mount->attached);
	join(mount, namespace);
	return 0;
}

static void detach_leaf(struct mount *mount)
{
	if (mount->point.dentry)
		mount->point.dentry->mounts--;
	list_remove(&mount->sibling);
	list_remove(&mount->link);
	list_remove(&mount->attached);
	mount->namespace->mount_count--;
	mount->namespace = NULL;
	path_put(&mount->point);
	mount_put(mount);
}

void mount_detach(struct mount *mount)
{
	for (struct mount *at = mount; at != mount || !list_empty(&mount->children);) {
		struct mount *child = list_first(&at->children, struct mount, sibling), *parent = at->point.mount;
		if (!child)
			detach_leaf(at);
		at = child ? child : parent;
	}
	detach_leaf(mount);
}

/* Gives a borrowed copy. */
static int attach_copy(const struct path *source, const struct path *point, struct mount **copy)
{
	*copy = mount_create(source->dentry, source->mount->flags);
	int error = *copy ? mount_attach(*copy, point) : -ENOMEM;
	mount_put(*copy);
	return error;
}

/* Binding a tree cannot yield, so it gives up on mount points that lie too deep. Returns 1, 0 or -ELOOP. */
static int is_within(const struct dentry *entry, const struct dentry *ancestor, size_t *climbed)
{
	for (; entry && entry != ancestor; entry = entry->parent)
		if (++*climbed > MAX_CLIMBED)
			return -ELOOP;
	return entry != NULL;
}

/* A namespace lists each mount after the one that it stands on. */
static int copy_submounts(const struct mount *source, struct mount *top)
{
	struct list *mounts = &top->namespace->mounts;
	int error = 0;
	size_t climbed = 0;
	for (struct mount *at = list_first(mounts, struct mount, link); at != top && !error;
	     at = list_next(mounts, at, struct mount, link)) {
		struct path point = {at->point.mount ? at->point.mount->copy : NULL, at->point.dentry};
		at->copy = at == source ? top : NULL;
		int within = point.mount ? is_within(point.dentry, point.mount->root, &climbed) : 0;
		if (within < 0)
			return within;
		if (!within)
			continue;
		error = attach_copy(&(struct path){at, at->root}, &point, &at->copy);
		if (!error)
			at->copy->is_locked = at->is_locked;
	}
	return error;
}

int mount_bind(const struct path *source, const struct path *point, bool recursive)
{
	if (!source->mount->namespace || source->mount->namespace != point->mount->namespace)
		return -EINVAL;
	if (!source->dentry->linked)
		return -ENOENT;
	list_for_each (child, &source->mount->children, struct mount, sibling) {
		if (!recursive && child->is_locked && dentry_is_within(child->point.dentry, source->dentry))
			return -EINVAL;
	}
	struct mount *top;
	int error = attach_copy(source, point, &top);
	if (error || !recursive)
		return error;
	error = copy_submounts(source->mount, top);
	if (error)
		mount_detach(top);
	return error;
}

int mount_set_flags(struct mount *mount, unsigned flags)
{
	if (flags & MOUNT_READ_ONLY ? mount->writers : mount->sb->read_only)
		return flags & MOUNT_READ_ONLY ? -EBUSY : -EACCES;
	mount->flags = flags;
	return 0;
}

bool mount_holds_locked(const struct mount *mount)
{
	list_for_each (other, &attached_mounts, struct mount, attached) {
		for (const struct mount *at = other; other->is_locked && at; at = at->point.mount) {
			if (at == mount)
				return true;
		}
	}
	return false;
}

bool mount_locked_within(const struct dentry *entry)
{
	list_for_each (mount, &attached_mounts, struct mount, attached) {
		if (mount->is_locked && mount->point.mount->sb == entry->inode->sb &&
		    dentry_is_within(mount->point.dentry, entry))
			return true;
	}
	return false;
}

size_t mount_list_ids(const struct mount_namespace *namespace, uint32_t ids[MAX_MOUNTS])
{
	size_t count = 0;
	if (!namespace)
		return 0;
	list_for_each (mount, &namespace->mounts, struct mount, link)
		ids[count++] = mount->id;
	return count;
}

struct mount *mount_by_id(const struct mount_namespace *namespace, uint32_t id)
{
	if (!namespace)
		return NULL;
	list_for_each (mount, &namespace->mounts, struct mount, link)
		if (mount->id == id)
			return mount;
	return NULL;
}

struct mount *mount_covering(const struct path *place)
{
	if (!place->dentry->mounts)
		return NULL;
	list_for_each (child, &place->mount->children, struct mount, sibling) {
		if (child->point.dentry == place->dentry)
			return child;
	}
	return NULL;
}

struct mount_namespace *mount_namespace_create(struct mount *root)
{
	struct mount_namespace *namespace = heap_alloc(sizeof *namespace);
	if (!namespace)
		return NULL;
	namespace->refs = 1;
	namespace->root = root;
	list_init(&namespace->mounts);
	join(root, namespace);
	return namespace;
}

struct mount_namespace *mount_namespace_get(struct mount_namespace *namespace)
{
	refcount_get(&namespace->refs);
	return namespace;
}

void mount_namespace_put(struct mount_namespace *namespace)
{
	if (!namespace || !refcount_put(&namespace->refs))
		return;
	mount_detach(namespace->root);
	heap_free(namespace);
}
