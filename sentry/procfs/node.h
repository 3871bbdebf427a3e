/*
 * node: a filesystem described by constant tables, whose contents are made when they are read.
 *
 * Ownership: a node names its task by number and start time and holds no reference, so a remembered name keeps no
 *            dead task alive. A view borrows the task.
 * Sleeping:  the callbacks of an entry never sleep. Reading yields between them, and nodes_mount looks a path up.
 */
#pragma once
#include <string.h>

#include "fs/vfs/vfs.h"
#include "sentry/task/task.h"

struct entry;

/* What a file is about, as its callbacks see it. */
struct view {
	const struct entry *entry;
	struct task *task; /* inside /proc/PID only */
	bool is_thread;	   /* the file is about task alone, not its whole process */
	long number;	   /* of the nearest family member on the way here: a descriptor, a processor */
	long outer_number; /* of the one before that */
};

enum entry_flags {
	NEEDS_INSPECTION = 1, /* only for those who may trace the task; an open file ends when the task execs */
	OPEN_TO_SELF = 2,     /* the task's own process passes whatever the mode says */
};

struct family;

/* A NULL name ends a table. A file has one of text, show, show_next and move; a link has text, show or jump. */
struct entry {
	const char *name;
	uint32_t mode;
	unsigned flags;

	const char *text;
	void (*show)(const struct view *view, struct text *out);
	/* For files that grow with the guest's wishes: appends one record and advances *cursor. False at the end. */
	bool (*show_next)(const struct view *view, uint64_t *cursor, struct text *out);
	/* Moves at most a page at offset. Returns the count, 0 at the end, or a negative errno. */
	ssize_t (*move)(const struct view *view, struct iter *buffer, uint64_t offset, bool write);
	/* Takes the start of what was written. Returns 0 or a negative errno. */
	int (*store)(const struct view *view, const char *text);
	int (*jump)(const struct view *view, struct path *to);
	/* Optional: adjusts what stat shows. */
	void (*refresh)(const struct view *view, struct inode *inode);

	/* For callbacks that serve many entries. */
	uint64_t constant, *variables;
	unsigned variable_count;
	void (*print)(struct text *out);

	/* A directory has either or both. */
	const struct entry *children;
	const struct family *family;
};

/* Numbered entries of one kind, which come and go. */
struct family {
	/* The lowest member that is at least from, or -1. */
	long (*next)(const struct view *directory, long from);
	/* A member is called name(...) if that is set, else its number after member.name. */
	const char *(*name)(const struct view *directory, long number);
	/* Set where members are tasks: finds one, listed or not. */
	struct task *(*find_task)(const struct view *directory, long number);
	struct entry member;
};

#define FIXED_FILE(file_name, contents) \
	{ \
		.name = (file_name), .mode = S_IFREG | 0444, .text = (contents) \
	}
#define SHOWN_FILE(file_name, function) \
	{ \
		.name = (file_name), .mode = S_IFREG | 0444, .show = (function) \
	}
#define SETTING(file_name, show_function, store_function) \
	{ \
		.name = (file_name), .mode = S_IFREG | 0644, .show = (show_function), .store = (store_function) \
	}
#define FIXED_LINK(link_name, target) \
	{ \
		.name = (link_name), .mode = S_IFLNK | 0777, .text = (target) \
	}
#define DIRECTORY(directory_name, table, members) \
	{ \
		.name = (directory_name), .mode = S_IFDIR | 0555, .children = (table), .family = (members) \
	}

/* Mounts the tree below root. Returns 0 or a negative errno. */
MUST_CHECK int nodes_mount(const char *target, const char *type, uint32_t magic, const struct entry *root,
			   unsigned mount_flags);

/* For a store: reads one integer, with blanks around it. Returns 0 or -EINVAL. */
MUST_CHECK int parse_integer(const char *text, long least, long most, long *value);

/* The rest is for those who start from an inode. */

struct subject {
	struct pid_namespace *pids; /* NULL where there is no task */
	pid_t id;
	bool is_thread;
	ktime_t start_time;
	long number, outer_number;
};

struct node {
	struct inode inode;
	const struct entry *entry;
	struct subject subject;
};

static inline struct node *node_of(struct inode *inode)
{
	return container_of(inode, struct node, inode);
}

bool file_is_node_directory(const struct file *file);
/* Returns false if the node's task is gone. */
MUST_CHECK bool node_view(const struct node *node, struct view *view);
/* Whether the caller passes the entry's NEEDS_INSPECTION, if it has that. */
bool view_admits_caller(const struct view *view);
/* Appends the whole of an entry that has text or show. */
void entry_print(const struct view *view, struct text *out);
MUST_CHECK int contents_open(struct file *file);
