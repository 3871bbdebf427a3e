#include "fs/vfs/walk.h"

#include "kernel/caller.h"
#include "runtime/charge.h"

#define LOOKUP_CONFINED (LOOKUP_BENEATH | LOOKUP_IN_ROOT)

enum { MAX_CLIMBED = 1 << 22 }; /* a guest can nest directories very deep */

static int move_to(struct walk *walk, const struct path *place)
{
	if (likely(place->mount == walk->at.mount)) {
		struct dentry *left = walk->at.dentry;
		walk->at.dentry = dentry_get(place->dentry);
		dentry_put(left);
		return 0;
	}
	if (walk->flags & LOOKUP_NO_XDEV)
		return -EXDEV;
	path_assign(&walk->at, place);
	return 0;
}

static void cross_mounts(struct path *place)
{
	for (struct mount *mount; place->dentry->mounts && (mount = mount_covering(place));)
		*place = (struct path){mount, mount->root};
}

/* A directory may have been moved out from under a mount that shows only part of its filesystem. */
static int check_within_mount(struct walk *walk, const struct path *place)
{
	for (const struct dentry *at = place->dentry; at != place->mount->root; at = at->parent) {
		if (!at)
			return -ENOENT;
		if (++walk->climbed > MAX_CLIMBED)
			return -ELOOP;
	}
	return 0;
}

static int step_up(struct walk *walk)
{
	if ((walk->flags & LOOKUP_CONFINED) && walk->moves != dentry_move_count())
		return -EAGAIN;
	struct path place = walk->at;
	while (!path_equal(&place, walk->root) && place.dentry == place.mount->root && place.mount->point.mount)
		place = place.mount->point;
	if (path_equal(&place, walk->root) || place.dentry == place.mount->root)
		return walk->flags & LOOKUP_BENEATH ? -EXDEV : 0;
	place.dentry = place.dentry->parent;
	int error = place.mount->root == place.mount->sb->root ? 0 : check_within_mount(walk, &place);
	if (error)
		return error;
	cross_mounts(&place);
	return move_to(walk, &place);
}

static int follow_magic_link(struct walk *walk, struct inode *link)
{
	AUTO_PATH struct path place = {0};
	int error = link->ops->jump(link, &place);
	if (error)
		return error;
	if (walk->flags & LOOKUP_NO_MAGIC_LINKS)
		return -ELOOP;
	return walk->flags & LOOKUP_CONFINED ? -EXDEV : move_to(walk, &place);
}

static int read_target(struct followed_link *link)
{
	if (!link->inode->ops->readlink)
		return -EINVAL;
	struct text text = {0};
	int error = link->inode->ops->readlink(link->inode, &text);
	link->target = text.bytes;
	return error ? error : text.failed ? -ENOMEM : text.size ? 0 : -ENOENT;
}

bool protected_symlinks = true;

/* In a directory like /tmp, a path's last link is followed only if the caller or the directory's owner owns it. */
static bool is_protected(const struct walk *walk, const struct inode *link)
{
	const struct inode *dir = path_inode(&walk->at);
	return (dir->mode & (S_ISVTX | S_IWOTH)) == (S_ISVTX | S_IWOTH) && protected_symlinks && !*walk->rest &&
	       !walk->depth && link->uid != walk->cred->fsuid && link->uid != dir->uid;
}

static int follow_link(struct walk *walk, struct inode *inode)
{
	if (is_protected(walk, inode))
		return -EACCES;
	if (walk->links == MAX_LINKS || (walk->flags & LOOKUP_NO_SYMLINKS))
		return -ELOOP;
	struct followed_link *link = &walk->followed[walk->links++];
	*link = (struct followed_link){.inode = inode_get(inode)};
	if (walk->links > 1) /* each may bring thousands of components */
		fiber_yield_if_due();
	if (inode->ops->jump)
		return follow_magic_link(walk, inode);
	int error = inode->target ? 0 : read_target(link);
	if (error)
		return error;
	if (*walk->rest)
		walk->pending[walk->depth++] = walk->rest;
	walk->rest = inode->target ? inode->target : link->target;
	if (*walk->rest == '/')
		error = walk->flags & LOOKUP_BENEATH ? -EXDEV : move_to(walk, walk->root);
	return error ? error : WALK_AGAIN;
}

static int step(struct walk *walk, bool follow)
{
	if (unlikely(walk->kind != COMPONENT_NAME))
		return walk->kind == COMPONENT_DOT_DOT ? step_up(walk) : 0;
	struct path place = {walk->at.mount};
	int error = dentry_lookup(walk->at.dentry, walk->name, &place.dentry);
	if (error)
		return error;
	cross_mounts(&place);
	struct inode *inode = path_inode(&place);
	return S_ISLNK(inode->mode) && follow ? follow_link(walk, inode) : move_to(walk, &place);
}

static const char *skip_slashes(const char *at)
{
	while (*at == '/')
		at++;
	return at;
}

static void take_component(struct walk *walk)
{
	const char *start = walk->rest, *end = start;
	while (*end && *end != '/')
		end++;
	walk->name = (struct name){start, end - start};
	walk->rest = skip_slashes(end);
	walk->kind = COMPONENT_NAME;
	if (start[0] == '.' && end - start <= 2 && end[-1] == '.')
		walk->kind = end - start == 1 ? COMPONENT_DOT : COMPONENT_DOT_DOT;
}

int walk_to_parent(struct walk *walk)
{
	for (;;) {
		walk->rest = skip_slashes(walk->rest);
		if (!*walk->rest && !walk->depth) {
			walk->kind = COMPONENT_NONE;
			return 0;
		}
		if (!*walk->rest)
			walk->rest = walk->pending[--walk->depth];
		struct inode *dir = path_inode(&walk->at);
		int error = S_ISDIR(dir->mode) ? inode_permission(dir, walk->cred, X_OK) : -ENOTDIR;
		if (error)
			return error;
		take_component(walk);
		if (!*walk->rest && !walk->depth) {
			walk->trailing_slash |= walk->rest[-1] == '/';
			return 0;
		}
		error = step(walk, true);
		if (error < 0)
			return error;
	}
}

int walk_last(struct walk *walk)
{
	int result = step(walk, walk->trailing_slash || (walk->flags & LOOKUP_FOLLOW));
	bool needs_directory = walk->trailing_slash || (walk->flags & LOOKUP_DIRECTORY);
	return !result && needs_directory && !S_ISDIR(path_inode(&walk->at)->mode) ? -ENOTDIR : result;
}

int walk_begin(struct walk *walk, const struct cred *cred, const struct path *start, const char *name, unsigned flags)
{
	if (!*name && !(flags & LOOKUP_EMPTY))
		return -ENOENT;
	if (*name == '/' && (flags & LOOKUP_BENEATH))
		return -EXDEV;
	const struct fs_context *context = vfs_context();
	if (!start)
		start = &context->cwd;
	walk->cred = cred;
	walk->root = &context->root;
	if (unlikely(flags & LOOKUP_CONFINED)) {
		walk->top = path_get(start);
		walk->root = &walk->top;
		walk->moves = dentry_move_count();
	}
	walk->flags = flags;
	walk->at = path_get(*name == '/' ? walk->root : start);
	walk->rest = name;
	walk->trailing_slash = false;
	walk->depth = walk->climbed = 0;
	return walk_to_parent(walk);
}

void walk_end(struct walk *walk)
{
	for (unsigned i = 0; i < walk->links; i++) {
		inode_put(walk->followed[i].inode);
		heap_free(walk->followed[i].target);
	}
	if (walk->at.mount)
		path_put(&walk->at);
	if (walk->top.mount)
		path_put(&walk->top);
}

int vfs_lookup_as(const struct cred *cred, const struct path *start, const char *name, unsigned lookup_flags,
		  struct path *found)
{
	WALK(walk);
	int error = walk_begin(&walk, cred, start, name, lookup_flags);
	while (!error && (error = walk_last(&walk)) == WALK_AGAIN)
		error = walk_to_parent(&walk);
	if (error)
		return error;
	*found = walk.at;
	walk.at = (struct path){0};
	return 0;
}

int vfs_lookup(const struct path *start, const char *name, unsigned lookup_flags, struct path *found)
{
	return vfs_lookup_as(caller_cred(), start, name, lookup_flags, found);
}
