/* Folders. The monitor makes each change first, and the inodes here then follow it. */
#include <limits.h>
#include <stdio.h>

#include "fs/workspace/internal.h"
#include "lib/charge.h"
#include "lib/cursor.h"

enum { FIRST_POSITION = 2 };

/* The names that a folder had when a listing began. */
struct listing {
	struct text entries;
	int64_t position; /* of the entry at offset */
	size_t offset;
};

static int remote_lookup(struct inode *dir, const char *name, struct inode **found)
{
	request_begin(WORKSPACE_LOOKUP, dir);
	request_add_name(name);
	return request_ask(remote_fs(dir)) ?: remote_inode_from_reply(remote_fs(dir), found);
}

/* Only this sandbox changes what it sees. Having the operation keeps removed names from staying in memory. */
static bool stays_valid(struct inode *dir, struct dentry *entry)
{
	return true;
}

static struct workspace_request *begin_change(enum workspace_operation operation, struct inode *dir, const char *name,
					      struct timespec now)
{
	struct workspace_request *request = &request_begin(operation, dir)->head;
	request->status.ctime = (struct node_time){now.tv_sec, now.tv_nsec};
	request_add_name(name);
	return request;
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
}

static int remote_create(struct inode *dir, struct dentry *entry, const struct inode_spec *spec)
{
	struct timespec now = inode_now();
	struct inode model = {
		.sb = dir->sb, .mode = spec->mode, .uid = spec->uid, .gid = spec->gid, .rdev = spec->rdev};
	model.atime = model.mtime = model.ctime = now;
	/* Once the monitor has made the node, there must be room for its inode. */
	if (charge_room() < 4 * (size_t)PATH_MAX)
		return -ENOMEM;
	begin_change(WORKSPACE_CREATE, dir, entry->linked ? entry->name : "", now)->status = remote_status(&model);
	request_add_name(spec->target ?: "");
	struct inode *inode = NULL;
	int error = request_ask(remote_fs(dir)) ?: remote_inode_from_reply(remote_fs(dir), &inode);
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
	begin_change(WORKSPACE_LINK, dir, entry->name, now)->argument = inode->ino;
	int error = request_ask(remote_fs(dir));
	if (error)
		return error;
	inode->nlink++;
	note_change(dir, inode, 1, now);
	dentry_attach(entry, inode_get(inode));
	return 0;
}

static int remote_remove(struct inode *dir, struct dentry *entry)
{
	struct timespec now = inode_now();
	begin_change(WORKSPACE_REMOVE, dir, entry->name, now);
	int error = request_ask(remote_fs(dir));
	if (!error)
		note_removal(dir, entry->inode, now);
	return error;
}

static int remote_rename(struct dentry *from, struct dentry *to, unsigned flags)
{
	struct timespec now = inode_now();
	struct inode *from_dir = from->parent->inode, *to_dir = to->parent->inode;
	struct workspace_request *request = begin_change(WORKSPACE_RENAME, from_dir, from->name, now);
	request->argument = to_dir->ino;
	request->flags = flags;
	request_add_name(to->name);
	int error = request_ask(remote_fs(from_dir));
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

static int load_listing(struct inode *dir, struct listing *listing)
{
	text_free(&listing->entries);
	*listing = (struct listing){.position = FIRST_POSITION};
	for (const char *last = "";;) {
		request_begin(WORKSPACE_LIST, dir);
		request_add_name(last);
		int size = request_send(remote_fs(dir));
		if (size <= 0)
			return size;
		text_append(&listing->entries, monitor_reply.data, size);
		if (listing->entries.failed)
			return -ENOMEM;
		struct cursor entries = cursor_over(monitor_reply.data, size);
		for (struct workspace_entry entry; entries.left;)
			if (!(last = next_entry(&entries, &entry)))
				return -EIO;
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
		listing = file->state = listing ?: heap_alloc(sizeof *listing);
		int error = listing ? load_listing(file->inode, listing) : -ENOMEM;
		if (error) {
			release_listing(file);
			return error;
		}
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

const struct file_ops remote_folder_file_ops = {
	.seek = dir_seek,
	.list = remote_list,
	.sync = remote_sync,
	.release = release_listing,
};

const struct inode_ops remote_folder_ops = {
	.lookup = remote_lookup,
	.revalidate = stays_valid,
	.setattr = remote_setattr,
	.create = remote_create,
	.link = remote_link,
	.remove = remote_remove,
	.rename = remote_rename,
	.destroy = remote_inode_destroy,
};
