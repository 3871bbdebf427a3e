/* Inodes, each the one copy in the sentry of a node in the monitor. */
#include <limits.h>

#include "fs/workspace/internal.h"
#include "lib/charge.h"

static const struct inode_ops other_ops = {.setattr = remote_setattr, .destroy = remote_inode_destroy};

/* The sandbox's user is stored as 0, and 0 as that user, so a workspace serves under any --user. */
static uint32_t swap_owner(uint32_t id, uint32_t user)
{
	return id == user ? 0 : id ?: user;
}

static struct timespec time_from(struct node_time time)
{
	return (struct timespec){time.seconds, (long)((uint64_t)time.nanoseconds % NS_PER_SEC)};
}

static uint64_t blocks_for(uint64_t bytes)
{
	return align_up(bytes, PAGE_BYTES) / S_BLKSIZE;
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
	inode_init(inode, &fs->sb, status->mode, S_ISDIR(status->mode) ? &remote_folder_ops : &other_ops);
	inode->file_ops = S_ISDIR(inode->mode)	 ? &remote_folder_file_ops
			  : S_ISREG(inode->mode) ? &remote_file_ops
						 : NULL;
	inode->ino = status->number;
	inode->nlink = status->links;
	inode->uid = swap_owner(status->uid, fs->uid);
	inode->gid = swap_owner(status->gid, fs->gid);
	inode->rdev = status->rdev;
	inode->size = (int64_t)MIN(status->size, INT64_MAX);
	inode->blocks = blocks_for(status->stored_bytes);
	inode->atime = time_from(status->atime);
	inode->mtime = time_from(status->mtime);
	inode->ctime = inode->btime = time_from(status->ctime);
	self->stored_size = inode->size;
	cache_init(self);
	hash_insert(&fs->by_number, &self->by_number, hash_word(inode->ino, 0));
	list_append(&fs->inodes, &self->link);
}

static int load_target(struct inode *link)
{
	request_begin(WORKSPACE_READ, link);
	int size = request_send(remote_fs(link));
	if (size < 0)
		return size;
	link->target = heap_strndup(monitor_reply.data, MIN(size, PATH_MAX - 1));
	return link->target ? 0 : -ENOMEM;
}

int remote_inode_from_reply(struct remote_fs *fs, struct inode **inode)
{
	const struct node_status *status = &monitor_reply.head.status;
	for (struct hash_node *at = hash_first(&fs->by_number, hash_word(status->number, 0)); at; at = hash_next(at)) {
		struct inode *known = &container_of(at, struct remote_inode, by_number)->inode;
		if (known->ino == status->number) {
			*inode = inode_get(known);
			return 0;
		}
	}
	struct remote_inode *self = heap_alloc(sizeof *self);
	if (!self)
		return -ENOMEM;
	fill(self, fs, status);
	int error = S_ISLNK(self->inode.mode) ? load_target(&self->inode) : 0;
	if (error)
		inode_put(&self->inode);
	else
		*inode = &self->inode;
	return error;
}

int remote_inode_save(struct remote_inode *self)
{
	struct remote_fs *fs = remote_fs(&self->inode);
	cache_write_back(self);
	if (!self->changed)
		return requests_await(fs);
	request_begin(WORKSPACE_UPDATE, &self->inode)->head.status = remote_status(&self->inode);
	request_send_late(fs);
	if (!requests_await(fs))
		self->inode.blocks = blocks_for(monitor_reply.head.status.stored_bytes);
	self->changed = false;
	return fs->write_error;
}

int remote_sync(struct file *file, bool data_only)
{
	return remote_inode_save(remote_inode(file->inode));
}

int remote_setattr(struct dentry *entry, const struct attributes *change)
{
	struct inode *inode = entry->inode;
	struct remote_inode *self = remote_inode(inode);
	if (remote_fs(inode)->write_error)
		return remote_fs(inode)->write_error;
	if (change->set & ATTR_SIZE) {
		/* When it grows too: a mapping may have written past the old end. */
		uint64_t kept = MIN(change->size, inode->size);
		self->contents.size = inode->size = change->size;
		self->stored_size = MIN(self->stored_size, kept);
		cache_erase(self, kept, UINT64_MAX, true);
		inode_touch(inode);
	}
	inode_apply(inode, change);
	self->changed = true;
	return remote_inode_save(self);
}

void remote_inode_destroy(struct inode *inode)
{
	struct remote_inode *self = remote_inode(inode);
	struct remote_fs *fs = remote_fs(inode);
	if (inode->nlink) {
		remote_inode_save(self);
	} else {
		request_begin(WORKSPACE_FORGET, inode);
		request_send_late(fs);
	}
	cache_erase(self, 0, UINT64_MAX, true);
	mappable_destroy(&self->contents);
	hash_remove(&fs->by_number, &self->by_number);
	list_remove(&self->link);
	heap_free((char *)inode->target);
	heap_free(self);
}
