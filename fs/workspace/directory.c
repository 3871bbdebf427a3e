/* Directories. The monitor makes each change first, and the inodes here then follow it. */
#include <limits.h>
#include <stdio.h>

#include "fs/workspace/internal.h"
#include "lib/cursor.h"
#include "runtime/charge.h"

enum { FIRST_POSITION = 2 };

/* The names that a directory had when a listing began. */
struct listing {
	struct text entries;
	int64_t position; /* of the entry at offset */
	size_t offset;
};

static int remote_lookup(struct inode *dir, const char *name, struct inode **found)
{
	struct call call = call_about(WORKSPACE_LOOKUP, dir);
	call.strings[0] = name;
	return remote_inode_ask(remote_fs(dir), &call, found);
}

/* Only this sandbox changes what it sees. Having the operation keeps removed names from staying in memory. */
static bool stays_valid(struct inode *dir, struct dentry *entry)
{
	return true;
}

static struct call change_of_name(enum workspace_operation operation, struct inode *dir, const char *name,
				  struct timespec now)
{
	struct call call = call_about(operation, dir);
	call.request.head.status.ctime = (struct node_time){now.tv_sec, now.tv_nsec};
	call.strings[0] = name;
	return call;
}

static void note_change(struct inode *dir, struct inode *inode, int more_names, struct timespec now)
{
	dir->nlink += S_ISDIR(inode->mode) ? more_names : 0;
	dir->mtime = dir->ctime = inode->ctime = now;
}

static void note_removal(struct inode *dir, struct inode *inode, struct timespec now)
{
	note_change(dir, inode, -1, now);
	inode->nlink = S_ISDIR(inode->mode) ? 0 : inode->nlink - 1;
	remote_inode_repin(remote_inode(inode));
}

static int remote_create(struct inode *dir, struct dentry *entry, const struct inode_spec *spec)
{
	struct timespec now = inode_now();
	struct inode model = {
		.sb = dir->sb, .mode = spec->mode, .uid = spec->uid, .gid = spec->gid, .rdev = spec->rdev};
	model.atime = model.mtime = model.ctime = now;
	struct call call = change_of_name(WORKSPACE_CREATE, dir, entry->linked ? entry->name : "", now);
	call.request.head.status = remote_status(&model);
	call.strings[1] = spec->target ?: "";
	struct inode *inode = NULL;
	int error = remote_inode_ask(remote_fs(dir), &call, &inode);
	if (error)
		return error;
	if (entry->linked)
		note_change(dir, inode, 1, now);
	dentry_attach(entry, inode);
	return 0;
}

static int remote_link(struct inode *dir, struct dentry *entry, struct dentry *existing)
{
	struct timespec now = inode_now();
	struct inode *inode = existing->inode;
	struct call call = change_of_name(WORKSPACE_LINK, dir, entry->name, now);
	call.request.head.argument = inode->ino;
	int error = call_change(remote_fs(dir), &call);
	if (error)
		return error;
	inode->nlink++;
	remote_inode_repin(remote_inode(inode));
	note_change(dir, inode, 1, now);
	dentry_attach(entry, inode_get(inode));
	return 0;
}

static int remote_remove(struct inode *dir, struct dentry *entry)
{
	struct timespec now = inode_now();
	struct call call = change_of_name(WORKSPACE_REMOVE, dir, entry->name, now);
	int error = call_change(remote_fs(dir), &call);
	if (!error)
		note_removal(dir, entry->inode, now);
	return error;
}

static int remote_rename(struct dentry *from, struct dentry *to, unsigned flags)
{
	struct timespec now = inode_now();
	struct inode *from_dir = from->parent->inode, *to_dir = to->parent->inode;
	struct call call = change_of_name(WORKSPACE_RENAME, from_dir, from->name, now);
	call.request.head.argument = to_dir->ino;
	call.request.head.flags = flags;
	call.strings[1] = to->name;
	int error = call_change(remote_fs(from_dir), &call);
	if (error)
		return error;
	note_change(from_dir, from->inode, -1, now);
	note_change(to_dir, from->inode, 1, now);
	if (to->inode && (flags & RENAME_EXCHANGE)) {
		note_change(to_dir, to->inode, -1, now);
		note_change(from_dir, to->inode, 1, now);
	} else if (to->inode) {
		note_removal(to_dir, to->inode, now);
	}
	return 0;
}

/* Returns the entry's name, or NULL at the end. */
static const char *next_entry(struct cursor *entries, struct workspace_entry *entry)
{
	cursor_copy(entries, entry, sizeof *entry);
	struct cursor name = cursor_take(entries, entry->name_length + 1);
	return name.bad || name.at[entry->name_length] ? NULL : (const char *)name.at;
}

static int load_entries(struct inode *dir, struct text *all)
{
	for (char last[NAME_MAX + 1] = "";; fiber_yield_if_due()) {
		size_t known = all->size;
		struct call call = call_about(WORKSPACE_LIST, dir);
		call.strings[0] = last;
		call.answer = all;
		int error = call_make(remote_fs(dir), &call);
		if (error || all->size == known)
			return error;
		struct cursor entries = cursor_over(all->bytes + known, all->size - known);
		for (struct workspace_entry entry; entries.left;) {
			const char *name = next_entry(&entries, &entry);
			if (!name)
				return -EIO;
			memcpy(last, name, entry.name_length + 1);
		}
	}
}

static void release_listing(struct file *file)
{
	struct listing *listing = file->state;
	if (listing)
		text_free(&listing->entries);
	heap_free(listing);
	file->state = NULL;
}

static int remote_list(struct file *file, struct dir_sink *sink)
{
	struct listing *listing = file->state;
	if (!listing || !file->position) {
		/* Another thread may list through the same file meanwhile. */
		struct text entries = {0};
		int error = load_entries(file->inode, &entries);
		release_listing(file);
		listing = file->state = error ? NULL : heap_alloc(sizeof *listing);
		if (!listing) {
			text_free(&entries);
			return error ?: -ENOMEM;
		}
		*listing = (struct listing){entries, FIRST_POSITION};
	}
	if (!dir_list_dots(file, sink) || !listing->entries.size)
		return 0;
	if (listing->position > file->position)
		*listing = (struct listing){listing->entries, FIRST_POSITION};
	struct cursor rest =
		cursor_over(listing->entries.bytes + listing->offset, listing->entries.size - listing->offset);
	struct workspace_entry entry;
	for (const char *name; (name = next_entry(&rest, &entry)); listing->position++) {
		if (listing->position == file->position) {
			if (!sink->add(sink, name, entry.name_length, entry.number, entry.type, file->position + 1))
				break;
			file->position++;
		}
		listing->offset = listing->entries.size - rest.left;
	}
	return 0;
}

const struct file_ops remote_directory_file_ops = {
	.seek = dir_seek,
	.list = remote_list,
	.sync = remote_sync,
	.release = release_listing,
};

const struct inode_ops remote_directory_ops = {
	.lookup = remote_lookup,
	.revalidate = stays_valid,
	.setattr = remote_setattr,
	.store_xattr = remote_store_xattr,
	.create = remote_create,
	.link = remote_link,
	.remove = remote_remove,
	.rename = remote_rename,
	.destroy = remote_inode_destroy,
};
