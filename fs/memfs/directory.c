/* In-memory directories. A listing gives ".", "..", the origin's names, then the others in the order they came. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "fs/memfs/internal.h"
#include "fs/vfs/dentry.h"
#include "runtime/charge.h"

enum { FIRST_LOWER_POSITION = 2, FIRST_UPPER_POSITION = 1 << 30, MAX_LINKS_TO_A_FILE = 65000 };

static struct memfs_inode *directory_of(const struct dentry *entry)
{
	return memfs_inode(entry->parent->inode);
}

/* The position of a name in the entry's directory, or 0 for one that the origin lists. */
static uint64_t position_of(struct dentry *entry)
{
	if (entry->hides)
		return 0;
	return entry->listed.height ? entry->listed.key : FIRST_UPPER_POSITION + directory_of(entry)->last_position++;
}

static void unlist(struct dentry *entry)
{
	if (entry->listed.height)
		tree_remove(&directory_of(entry)->listed, &entry->listed);
}

static void list_at(struct dentry *entry, struct memfs_inode *directory, uint64_t position)
{
	if (position)
		tree_insert(&directory->listed, &entry->listed, position);
}

/* A host directory may not count its subdirectories, so a count never falls below an empty directory's. */
static void changed_directory(struct dentry *directory, const struct inode *added, const struct inode *removed)
{
	struct inode *dir = directory->inode;
	if (added && S_ISDIR(added->mode))
		dir->nlink++;
	if (removed && S_ISDIR(removed->mode) && dir->nlink > 2)
		dir->nlink--;
	directory->pinned = true;
	inode_touch(dir);
}

static void add_entry(struct dentry *entry, struct inode *inode)
{
	dentry_attach(entry, inode);
	entry->pinned = true;
	list_at(entry, directory_of(entry), position_of(entry));
	changed_directory(entry->parent, inode, NULL);
}

static int memfs_make(struct inode *dir, struct dentry *entry, const struct inode_spec *spec)
{
	struct memfs_inode *self = memfs_inode_create(memfs_of(dir), spec->mode);
	if (!self)
		return -ENOSPC;
	struct inode *inode = &self->inode;
	inode->uid = spec->uid;
	inode->gid = spec->gid;
	inode->rdev = spec->rdev;
	if (spec->target) {
		inode->size = (int64_t)strlen(spec->target);
		inode->target = heap_strndup(spec->target, inode->size);
	}
	if ((spec->target && !inode->target) || memfs_add_record(self)) {
		inode_put(inode);
		return -ENOSPC;
	}
	if (entry->linked) {
		add_entry(entry, inode);
	} else {
		inode->nlink = 0;
		dentry_attach(entry, inode);
	}
	return 0;
}

static int memfs_link(struct inode *dir, struct dentry *entry, struct dentry *existing)
{
	struct inode *inode = existing->inode;
	if (inode->nlink >= MAX_LINKS_TO_A_FILE)
		return -EMLINK;
	int error = inode->nlink ? memfs_add_record(memfs_inode(inode)) : 0;
	if (error)
		return error;
	existing->pinned = true;
	inode->nlink++;
	add_entry(entry, inode_get(inode));
	inode->ctime = dir->ctime;
	return 0;
}

static struct dentry *cached_entry(struct dentry *directory, const struct linux_dirent64 *record)
{
	return dentry_cached(directory, (struct name){record->name, strlen(record->name)});
}

static int check_empty(struct dentry *entry)
{
	struct memfs_inode *self = memfs_inode(entry->inode);
	if (self->listed.root)
		return -ENOTEMPTY;
	if (!self->origin)
		return 0;
	list_for_each (child, &entry->children, struct dentry, sibling) {
		if (child->inode)
			return -ENOTEMPTY;
	}
	__attribute__((cleanup(host_listing_free))) struct host_listing listing = {0};
	int error = lower_list(self->origin, &listing);
	const struct linux_dirent64 *record;
	for (size_t i = 0; !error && (record = host_listing_at(&listing, i)); i++)
		error = cached_entry(entry, record) ? 0 : -ENOTEMPTY;
	return error == -ENOENT ? 0 : error;
}

static int memfs_remove(struct inode *dir, struct dentry *entry)
{
	struct inode *inode = entry->inode;
	int error = S_ISDIR(inode->mode) ? check_empty(entry) : 0;
	if (error)
		return error;
	unlist(entry);
	changed_directory(entry->parent, NULL, inode);
	inode->nlink = S_ISDIR(inode->mode) || !inode->nlink ? 0 : inode->nlink - 1;
	inode->ctime = dir->ctime;
	memfs_drop_record(memfs_inode(inode));
	lower_name_removed(memfs_inode(inode));
	return 0;
}

/* A name that stays keeps its position, so that a listing in progress shows it once. */
static int memfs_rename(struct dentry *from, struct dentry *to, unsigned flags)
{
	bool exchange = flags & RENAME_EXCHANGE;
	uint64_t from_position = position_of(from), to_position = position_of(to);
	int error = to->inode && !exchange ? memfs_remove(to->parent->inode, to) : 0;
	if (error)
		return error;
	unlist(from);
	unlist(to);
	list_at(from, directory_of(to), to_position);
	changed_directory(to->parent, from->inode, exchange ? to->inode : NULL);
	changed_directory(from->parent, exchange ? to->inode : NULL, from->inode);
	from->pinned = true;
	from->inode->ctime = from->parent->inode->ctime;
	if (exchange && to->inode) {
		list_at(to, directory_of(from), from_position);
		to->pinned = true;
		to->inode->ctime = from->inode->ctime;
	}
	return 0;
}

static bool emit_entry(struct dir_sink *sink, const struct dentry *entry, int64_t next_position)
{
	return sink->add(sink, entry->name, entry->length, entry->inode->ino, IFTODT(entry->inode->mode),
			 next_position);
}

/* Returns false if the sink is full. */
static bool list_origin(struct file *file, struct dir_sink *sink, struct host_listing *listing)
{
	const struct origin *origin = memfs_inode(file->inode)->origin;
	const struct linux_dirent64 *record;
	for (; (record = host_listing_at(listing, file->position - FIRST_LOWER_POSITION)); file->position++) {
		const struct dentry *entry = cached_entry(file->path.dentry, record);
		if (entry && (!entry->inode || !entry->hides))
			continue;
		uint64_t number = host_tree_number(&origin->layer->tree, origin->node->device, record->ino);
		if (entry ? !emit_entry(sink, entry, file->position + 1)
			  : !sink->add(sink, record->name, strlen(record->name), number, record->type,
				       file->position + 1))
			return false;
	}
	return true;
}

/* An open directory keeps its origin's listing, and loads it anew when it is read from its start. */
static int listing_of(struct file *file, struct host_listing **listing)
{
	*listing = file->state = file->state ?: heap_alloc(sizeof **listing);
	if (!*listing)
		return -ENOMEM;
	return (*listing)->is_loaded && file->position ? 0 : lower_list(memfs_inode(file->inode)->origin, *listing);
}

static int memfs_list(struct file *file, struct dir_sink *sink)
{
	struct memfs_inode *self = memfs_inode(file->inode);
	struct host_listing *listing = NULL;
	bool in_origin = self->origin && file->position < FIRST_UPPER_POSITION;
	int error = in_origin ? listing_of(file, &listing) : 0;
	if (error || !dir_list_dots(file, sink) || (listing && !list_origin(file, sink, listing)))
		return error;
	for (struct tree_node *node = tree_at_or_after(&self->listed, file->position); node; node = tree_next(node)) {
		if (!emit_entry(sink, container_of(node, struct dentry, listed), (int64_t)node->key + 1))
			break;
		file->position = (int64_t)node->key + 1;
	}
	return 0;
}

const struct file_ops memfs_directory_file_ops = {
	.seek = dir_seek,
	.list = memfs_list,
	.sync = memfs_sync,
	.release = host_listing_release,
};

#define DIRECTORY_OPS \
	.setattr = memfs_setattr, .create = memfs_make, .link = memfs_link, .remove = memfs_remove, \
	.rename = memfs_rename, .destroy = memfs_inode_destroy

const struct inode_ops memfs_directory_ops = {DIRECTORY_OPS};
const struct inode_ops memfs_lower_directory_ops = {DIRECTORY_OPS, .lookup = lower_lookup};
