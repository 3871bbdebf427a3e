/*
 * notify: inotify and F_NOTIFY. The VFS and the read and write paths announce events here; it is nearly free with no
 * watches.
 *
 * Events are IN_* bits. Changes that the host makes to a shared folder are not seen.
 * Ownership: a watch holds its inode. Sleeping: only reading an inotify file.
 */
#pragma once
#include <sys/inotify.h>

#include "fs/inode.h"

enum { INOTIFY_MAX_QUEUED = 16384, INOTIFY_MAX_INSTANCES = 128, INOTIFY_MAX_WATCHES = 524288 };

/* An event for F_NOTIFY alone: a rename within one folder. */
#define NOTIFY_RENAME 0x1000

extern uint32_t notify_watch_count;

void notify_watchers(struct dentry *entry, uint32_t event, bool by_open_file);

/* Tells those who watch the file or its folder. */
static inline void notify_entry(struct dentry *entry, uint32_t event)
{
	if (unlikely(notify_watch_count))
		notify_watchers(entry, event, false);
}

/* The same for something done through an open file: IN_ACCESS, IN_MODIFY. */
static inline void notify_file(struct file *file, uint32_t event)
{
	if (unlikely(notify_watch_count))
		notify_watchers(file->path.dentry, event, true);
}

/* Tells those who watch the entry's folder that it came or went. cookie pairs the halves of a rename. */
void notify_folder(struct dentry *entry, uint32_t event, uint32_t cookie);
/* Tells those who watch the inode itself. IN_DELETE_SELF ends their watches. */
void notify_inode(struct inode *inode, uint32_t event);

/* flags: O_NONBLOCK. Returns 0 or a negative errno. */
MUST_CHECK int inotify_create(int flags, struct file **file);
bool file_is_inotify(const struct file *file);
/* Returns the watch's number or a negative errno. */
MUST_CHECK int inotify_watch(struct file *file, const struct path *path, uint32_t mask);
MUST_CHECK int inotify_unwatch(struct file *file, int number);

/* F_NOTIFY: events in an open folder signal its owner. They add to those asked for before; none at all clears. */
MUST_CHECK int dnotify_set(struct file *folder, uint32_t events, bool multishot);
void dnotify_clear(struct file *folder);
