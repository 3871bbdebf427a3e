/*
 * file: an open file description, of any kind.
 *
 * Ownership: counted. Descriptors, mappings and syscalls in progress each hold a reference.
 * Sleeping:  every operation but poll may sleep, and so may dropping the last reference.
 */
#pragma once
#include <fcntl.h>
#include <poll.h>

#include "kernel/cred.h"
#include "kernel/iter.h"
#include "runtime/refcount.h"
#include "runtime/wait.h"

struct dentry;
struct file;
struct inode;
struct lock_ops;
struct mappable;
struct mount;
struct text;

/* A place in the tree of mounts. One that is kept holds a reference to both parts. */
struct path {
	struct mount *mount;
	struct dentry *dentry;
};

/* Flags of one read or write. */
enum io_flags {
	IO_NONBLOCK = 1, /* return -EAGAIN rather than sleep; already reflects O_NONBLOCK */
	IO_APPEND = 2,	 /* write at the end; already reflects O_APPEND */
	IO_NOSIGNAL = 4, /* a broken pipe raises no SIGPIPE */
	IO_NOAPPEND = 8, /* for file_write only: disregard O_APPEND */
	IO_SYNC = 16,	 /* for file_write only: sync afterwards */
	IO_HURRIED = 32, /* a splice that asked not to block; of the files it reads, only a unix stream heeds that */
};

/* Events to announce and report: Linux always sets these bits in pairs. */
#define POLL_READABLE (POLLIN | POLLRDNORM)
#define POLL_WRITABLE (POLLOUT | POLLWRNORM)

/* Receives directory entries. add returns false when the entry did not fit. */
struct dir_sink {
	bool (*add)(struct dir_sink *sink, const char *name, size_t length, uint64_t ino, uint8_t type,
		    int64_t next_position);
};

/* Any member may be NULL; the caller then gives Linux's answer for a file without it. */
struct file_ops {
	/* These return the bytes moved or a negative errno. Seekable files use and advance *position. */
	ssize_t (*read)(struct file *file, struct iter *to, int64_t *position, unsigned io_flags);
	ssize_t (*write)(struct file *file, struct iter *from, int64_t *position, unsigned io_flags);
	/* Sets and returns file->position. NULL makes lseek and pread ESPIPE. */
	int64_t (*seek)(struct file *file, int64_t offset, int whence);
	/* Lists from file->position, which it advances. */
	int (*list)(struct file *file, struct dir_sink *sink);
	/* Returns the POLL* bits that hold now. Changes are announced on file->readiness. NULL: always ready. */
	uint32_t (*poll)(struct file *file);
	/* Returns -ENOTTY for a request it does not know. */
	long (*ioctl)(struct file *file, unsigned request, gaddr_t argument);
	/* Readies the contents for mapping. Returns 0, or 1 to map anonymous memory instead, or a negative errno. */
	int (*mappable)(struct file *file, bool shared_write, struct mappable **contents);
	int (*sync)(struct file *file, bool data_only);
	int (*allocate)(struct file *file, int mode, int64_t offset, int64_t size);
	/* Appends the lines of /proc/PID/fdinfo/FD peculiar to this kind of file. If it sleeps, file may be gone. */
	void (*describe)(struct file *file, struct text *text);
	/* The last reference is gone. */
	void (*release)(struct file *file);
	const struct lock_ops *locks; /* for a file whose locks must bind on the host too */
	bool signals_io;	      /* O_ASYNC can be set: wakes of file->readiness then send the owner SIGIO */
};

/* Whom F_SETOWN named. The sentry implements it. */
struct file_owner {
	/* reason is a POLL_IN, POLL_MSG or the like, or OWNER_URGENT for SIGURG. Never sleeps. */
	void (*signal)(struct file_owner *owner, int reason);
	void (*destroy)(struct file_owner *owner);
};
#define OWNER_URGENT 0

struct file {
	refcount_t refs;
	int flags; /* O_* access mode and status flags */
	const struct file_ops *ops;
	struct path path;    /* every file has one; pipes and the like have a made-up one */
	struct inode *inode; /* path's, for short */
	struct cred *opener;
	int64_t position;
	struct waitq *readiness; /* set by whoever sets ops->poll; lives as long as the file */
	void *state;		 /* belongs to ops */

	struct list epoll_items;  /* the epoll sets that watch it */
	struct file_owner *owner; /* who gets SIGIO; NULL until somebody asks */
	bool position_busy;	  /* a read or write is using position */
	bool opened_by_vfs;	  /* and so counted in its inode's readers or writers */
	bool created;		  /* the open made the file */
};

/* Makes a file with its own references to path and the caller's cred. NULL without memory. */
MUST_CHECK struct file *file_create(const struct path *path, int flags, const struct file_ops *ops);
/* For file_put. */
void file_destroy(struct file *file);

static inline struct file *file_get(struct file *file)
{
	refcount_get(&file->refs);
	return file;
}

/* Accepts NULL. */
static inline void file_put(struct file *file)
{
	if (file && refcount_put(&file->refs))
		file_destroy(file);
}

static inline void file_putp(struct file **file)
{
	file_put(*file);
}
#define AUTO_FILE __attribute__((cleanup(file_putp)))

static inline bool file_is_readable(const struct file *file)
{
	return !(file->flags & O_PATH) &&
	       ((file->flags & O_ACCMODE) == O_RDONLY || (file->flags & O_ACCMODE) == O_RDWR);
}

static inline bool file_is_writable(const struct file *file)
{
	return !(file->flags & O_PATH) &&
	       ((file->flags & O_ACCMODE) == O_WRONLY || (file->flags & O_ACCMODE) == O_RDWR);
}

static inline void file_signal_owner(struct file *file, int reason)
{
	if (file->owner)
		file->owner->signal(file->owner, reason);
}

/* Whether pread and pwrite work on it. */
bool file_has_offsets(const struct file *file);

/*
 * One read or write, with the checks of the system call. A NULL position means the file's own.
 * io_flags add to what the file's flags say.
 */
MUST_CHECK ssize_t file_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags);
MUST_CHECK ssize_t file_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags);
MUST_CHECK int64_t file_seek(struct file *file, int64_t offset, int whence);
MUST_CHECK int file_sync(struct file *file, bool data_only);

/* For the sentry's own use: moves bytes at an offset, short only at the end of the file or on an error. */
MUST_CHECK ssize_t file_read_at(struct file *file, void *to, size_t size, int64_t offset);
MUST_CHECK ssize_t file_write_at(struct file *file, const void *from, size_t size, int64_t offset);

/* The POLL* bits that hold now. */
static inline uint32_t file_poll(struct file *file)
{
	return file->ops->poll ? file->ops->poll(file) : POLL_READABLE | POLL_WRITABLE;
}

/* Sleeps until one of events, POLLERR or POLLHUP holds. Returns 0, -ETIMEDOUT or -ERESTARTSYS. */
MUST_CHECK int file_wait(struct file *file, uint32_t events, ktime_t deadline);

/* A seek for contents of a given size that have no holes. */
int64_t file_seek_within(struct file *file, int64_t offset, int whence, int64_t size);
/* A seek that succeeds and moves nothing, as on an eventfd. pread and pwrite on such a file are ESPIPE. */
int64_t file_seek_nowhere(struct file *file, int64_t offset, int whence);
