/*
 * notify: inotify and F_NOTIFY. The VFS and the read and write paths announce events here; it is nearly free with no
 * watches.
 *
 * Events are IN_* bits. On a filesystem that is shared with the host, the host reports every change, the guest's own
 * included, so each comes once and in order. The sentry adds only what the host cannot see: the guest's opening,
 * reading and closing, and changes that stay in the sentry.
 * Ownership: a watch holds its inode. Sleeping: reading an inotify file, and adding a watch.
 */
#pragma once
#include <sys/inotify.h>

#include "fs/vfs/inode.h"

enum { INOTIFY_MAX_QUEUED = 16384, INOTIFY_MAX_INSTANCES = 128, INOTIFY_MAX_WATCHES = 524288 };

/* An event for F_NOTIFY alone: a rename within one directory. */
#define NOTIFY_RENAME 0x1000

/* With an event: it did not reach the host. */
#define NOTIFY_UNSEEN_BY_HOST 0x10000

/* For a filesystem that is shared with the host. Its inode numbers are unique among all such. */
struct host_watch;
struct notify_ops {
	/*
	 * Sleeps, and collects last. Gives a reference to the host's watch on the file, perhaps even on failure. Gives
	 * NULL where there is no monitor to ask.
	 */
	int (*watch)(struct inode *inode, struct host_watch **watch);
	void (*unwatch)(struct host_watch *watch);
	/* Passes on the events that the host has now, to the two functions below. */
	void (*collect)(void);
};

/* The event is one that the host's watch on that file gave. IN_IGNORED ends the guest's watches. */
void notify_from_host(const struct host_watch *source, uint64_t ino, uint32_t event, uint32_t cookie, const char *name);
void notify_host_overflowed(void);

extern uint32_t notify_watch_count;

void notify_watchers(struct dentry *entry, uint32_t event, bool by_open_file);

/* Tells those who watch the file or its directory. */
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

/* Tells those who watch the entry's directory that it came or went. cookie pairs the halves of a rename. */
void notify_directory(struct dentry *entry, uint32_t event, uint32_t cookie);
/* Tells those who watch the inode itself. IN_DELETE_SELF ends their watches. */
void notify_inode(struct inode *inode, uint32_t event);

/* flags: O_NONBLOCK. Returns 0 or a negative errno. */
MUST_CHECK int inotify_create(int flags, struct file **file);
bool file_is_inotify(const struct file *file);
/* Returns the watch's number or a negative errno. */
MUST_CHECK int inotify_watch(struct file *file, const struct path *path, uint32_t mask);
MUST_CHECK int inotify_unwatch(struct file *file, int number);

/* F_NOTIFY: events in an open directory signal its owner. They add to those asked for before; none at all clears. */
MUST_CHECK int dnotify_set(struct file *directory, uint32_t events, bool multishot);
void dnotify_clear(struct file *directory);
