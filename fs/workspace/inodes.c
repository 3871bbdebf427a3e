/* Inodes, each the one copy in the sentry of a node in the monitor. */
#include <limits.h>

#include "fs/workspace/internal.h"
#include "runtime/charge.h"

/* A commit sends them all without sleeping, and they stay in memory until then. */
enum { MAX_DIRTY_INODES = 4096 };

static int read_damaged_link(struct inode *inode, struct text *target)
{
	return -EIO;
}

static const struct inode_ops other_ops = {
	.setattr = remote_setattr,
	.store_xattr = remote_store_xattr,
	.destroy = remote_inode_destroy,
};
static const struct inode_ops damaged_link_ops = {
	.readlink = read_damaged_link,
	.setattr = remote_setattr,
	.store_xattr = remote_store_xattr,
	.destroy = remote_inode_destroy,
};

/* The sandbox's user is stored as 0, and 0 as that user, so a workspace serves under any --user. */
static uint32_t swap_owner(uint32_t id, uint32_t user)
{
	return id == user ? 0 : id ?: user;
}

static struct timespec time_from(struct node_time time)
{
	return (struct timespec){time.seconds, (long)((uint64_t)time.nanoseconds % NS_PER_SEC)};
}

void remote_set_blocks(struct remote_inode *self, const struct node_status *status)
{
	self->inode.blocks = align_up(status->stored_bytes, PAGE_BYTES) / S_BLKSIZE;
}

struct node_status remote_status(const struct inode *inode)
{
	return (struct node_status){
		.size = inode->size,
		.rdev = inode->rdev,
		.mode = inode->mode,
		.uid = swap_owner(inode->uid, remote_fs(inode)->uid),
		.gid = swap_owner(inode->gid, remote_fs(inode)->gid),
		.atime = {inode->atime.tv_sec, inode->atime.tv_nsec},
		.mtime = {inode->mtime.tv_sec, inode->mtime.tv_nsec},
		.ctime = {inode->ctime.tv_sec, inode->ctime.tv_nsec},
	};
}

static void fill(struct remote_inode *self, struct remote_fs *fs, const struct node_status *status)
{
	struct inode *inode = &self->inode;
	inode_init(inode, &fs->sb, status->mode, S_ISDIR(status->mode) ? &remote_directory_ops : &other_ops);
	inode->file_ops = S_ISDIR(inode->mode)	 ? &remote_directory_file_ops
			  : S_ISREG(inode->mode) ? &remote_file_ops
						 : NULL;
	inode->ino = status->number;
	inode->nlink = status->links;
	inode->uid = swap_owner(status->uid, fs->uid);
	inode->gid = swap_owner(status->gid, fs->gid);
	inode->rdev = status->rdev;
	inode->size = (int64_t)MIN(status->size, INT64_MAX);
	remote_set_blocks(self, status);
	inode->atime = time_from(status->atime);
	inode->mtime = time_from(status->mtime);
	inode->ctime = inode->btime = time_from(status->ctime);
	self->stored_size = inode->size;
	cache_init(self);
	hash_insert(&fs->by_number, &self->by_number, hash_word(inode->ino, 0));
	list_init(&self->link);
}

/* Several look-ups may be here at once. A link whose target is damaged must still be found, to be removed. */
static int load_target(struct inode *link)
{
	if (!S_ISLNK(link->mode) || link->target)
		return 0;
	AUTO_TEXT struct text target = {0};
	struct call call = call_about(WORKSPACE_READ, link);
	call.answer = &target;
	int error = call_make(remote_fs(link), &call);
	if (link->target)
		return 0;
	if (error == -EIO || (!error && !target.size)) {
		link->ops = &damaged_link_ops;
		return 0;
	}
	link->target = error ? NULL : heap_strndup(target.bytes, MIN(target.size, PATH_MAX - 1));
	return error ?: link->target ? 0 : -ENOMEM;
}

struct inode *remote_inode_find(struct remote_fs *fs, uint64_t number)
{
	for (struct hash_node *at = hash_first(&fs->by_number, hash_word(number, 0)); at; at = hash_next(at)) {
		struct inode *known = &container_of(at, struct remote_inode, by_number)->inode;
		if (known->ino == number)
			return inode_get(known);
	}
	return NULL;
}

/*
 * The memory comes first, so that nothing can fail once the monitor has made a node. An inode that is in memory may be
 * newer than the answer, and the very next answer may free it, so it is held from the moment that this one arrives.
 */
int remote_inode_ask(struct remote_fs *fs, struct call *call, struct inode **inode)
{
	bool creates = call->request.head.operation == WORKSPACE_CREATE;
	const char *new_target = creates && *call->strings[1] ? call->strings[1] : NULL;
	char *target = new_target ? heap_strndup(new_target, PATH_MAX - 1) : NULL;
	struct remote_inode *self = !new_target || target ? heap_alloc(sizeof *self) : NULL;
	AUTO_TEXT struct text xattrs = {0};
	call->answer = &xattrs;
	call->finds_in = fs;
	int error = !self ? -ENOMEM : creates ? call_change(fs, call) : call_make(fs, call);
	call->answer = NULL;
	struct inode *found = error ? NULL : call->known ?: remote_inode_find(fs, call->reply.status.number);
	if (error || found) {
		heap_free(self);
		heap_free(target);
	} else {
		fill(self, fs, &call->reply.status);
		found = &self->inode;
		found->target = target;
		bool xattrs_are_damaged = call->reply.value;
		error = xattrs_are_damaged ? 0 : remote_xattrs_load(found, &xattrs);
	}
	error = error ?: load_target(found);
	if (error && found)
		inode_put(found);
	*inode = error ? NULL : found;
	return error;
}

/* One that has no name need not be saved, and its room should come back as soon as it is closed. */
void remote_inode_repin(struct remote_inode *self)
{
	bool needs_pin = self->inode.nlink && !list_empty(&self->link);
	if (needs_pin == self->is_pinned)
		return;
	self->is_pinned = needs_pin;
	if (needs_pin)
		inode_get(&self->inode);
	else
		inode_put(&self->inode);
}

void remote_inode_mark_dirty(struct remote_inode *self)
{
	struct remote_fs *fs = remote_fs(&self->inode);
	if (!list_empty(&self->link))
		return;
	list_append(&fs->dirty_inodes, &self->link);
	fs->credit -= WORKSPACE_UPDATE_COST;
	remote_inode_repin(self);
	commit_later(fs);
	if (++fs->dirty_count == MAX_DIRTY_INODES)
		commit_soon(fs);
}

void remote_inode_write_back(struct remote_inode *self)
{
	struct remote_fs *fs = remote_fs(&self->inode);
	cache_write_back(self, true);
	inode_get(&self->inode);
	self->request = (struct request){
		.origin = FROM_INODE,
		.head = {WORKSPACE_UPDATE, .node = self->inode.ino, .status = remote_status(&self->inode)},
	};
	channel_submit(&fs->channel, &self->request);
	list_remove(&self->link);
	fs->dirty_count--;
	if (!list_empty(&self->dirty_chunks))
		remote_inode_mark_dirty(self);
	remote_inode_repin(self);
}

void remote_inode_answered(struct remote_inode *self, int error, const struct workspace_reply *reply)
{
	if (self->request.head.operation == WORKSPACE_FORGET)
		return; /* the monitor keeps a list of those that it could not forget yet */
	if (error)
		note_lost_write(self, error);
	else if (list_empty(&self->link))
		remote_set_blocks(self, &reply->status);
	inode_put(&self->inode);
}

int remote_sync(struct file *file, bool data_only)
{
	return commit_now(remote_fs(file->inode)) ?: remote_inode(file->inode)->lost_write;
}

int remote_setattr(struct dentry *entry, const struct attributes *change)
{
	struct inode *inode = entry->inode;
	struct remote_inode *self = remote_inode(inode);
	AUTO_UNLOCK struct mutex *held = mutex_lock(&inode->writing);
	int error =
		change->set & (ATTR_SIZE | ATTR_CHOWN) && !S_ISDIR(inode->mode) ? remote_drop_capabilities(inode) : 0;
	if (!error && change->set & ATTR_SIZE)
		error = remote_truncate(self, change->size);
	if (!error && list_empty(&self->link))
		error = credit_wait(remote_fs(inode), 0, change->set & ATTR_SIZE ? NEED_TO_FREE : NEED_TO_REWRITE,
				    MAY_SLEEP);
	if (error)
		return error;
	inode_apply(inode, change);
	remote_inode_mark_dirty(self);
	return 0;
}

/* Does part of the work, and returns whether that was all. */
static bool try_to_free(struct remote_inode *self)
{
	cache_erase(self, 0, cache_erase_limit(self, 0, UINT64_MAX));
	if (tree_first(&self->chunks) || self->request.is_pending)
		return false;
	list_remove(&self->link);
	mappable_destroy(&self->contents);
	heap_free((char *)self->inode.target);
	heap_free(self);
	return true;
}

void remote_inodes_free_dead(struct remote_fs *fs)
{
	for (struct remote_inode *dead; (dead = list_first(&fs->dead_inodes, struct remote_inode, link));) {
		if (!try_to_free(dead) && !tree_first(&dead->chunks))
			channel_wait(&fs->channel, MAY_SLEEP);
		fiber_yield_if_due();
		if (fs->commit_is_due)
			return;
	}
}

void remote_inode_destroy(struct inode *inode)
{
	struct remote_inode *self = remote_inode(inode);
	struct remote_fs *fs = remote_fs(inode);
	hash_remove(&fs->by_number, &self->by_number);
	inode->size = 0; /* so that no chunk is written any more */
	if (!list_empty(&self->link)) {
		list_remove(&self->link);
		fs->dirty_count--;
		fs->credit += WORKSPACE_UPDATE_COST;
	}
	if (!inode->nlink) {
		self->request = (struct request){.origin = FROM_INODE, .head = {WORKSPACE_FORGET, .node = inode->ino}};
		channel_submit(&fs->channel, &self->request);
		commit_later(fs);
	}
	if (!try_to_free(self)) {
		list_append(&fs->dead_inodes, &self->link);
		fiber_wake(fs->flusher);
	}
}
