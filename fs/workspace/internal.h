/*
 * internal: what the parts of the workspace filesystem share. Functions that return int give 0 or a negative errno.
 *
 * Sleeping: whatever waits for the monitor's answer or for room to write, and the long walks of the cache, which yield.
 */
#pragma once
#include "control/workspace.h"
#include "fs/vfs/inode.h"
#include "platform/memory/mappable.h"
#include "runtime/loop.h"
#include "runtime/refcount.h"
#include "runtime/timer.h"

#define CHUNK_BYTES ((uint64_t)WORKSPACE_CHUNK_BYTES)
#define CHUNK_PAGES (CHUNK_BYTES / PAGE_BYTES)

/* A mapped page may be needed where nothing can sleep. The wait for it then holds up the kernel. */
enum waiting { MAY_SLEEP, MUST_BLOCK };

/* Chunks and inodes embed theirs, so that a commit needs no memory. */
struct request {
	struct list link;
	enum { FROM_CALL, FROM_CHUNK, FROM_INODE } origin;
	bool is_pending; /* from its submission to its answer */
	struct workspace_request head;
};

/* A request whose caller waits for the answer. */
struct call {
	struct request request;
	const char *strings[2];	    /* the data, each with its NUL */
	const struct text *data;    /* or else this */
	struct text *answer;	    /* optional: the reply's data is appended */
	struct remote_fs *finds_in; /* optional: then `known` is a reference to the inode that the answer is about */
	struct inode *known;
	struct fiber *waiter;
	int error;
	struct workspace_reply reply;
};

struct channel {
	struct watch watch;
	int poller; /* an epoll set of the channel alone, for MUST_BLOCK */
	struct list link, queued, sent;
	unsigned sent_count;
	bool is_full, is_broken;
};

struct remote_fs {
	struct superblock sb;
	struct list link;
	struct channel channel;
	uint32_t uid, gid;
	struct hash_table by_number;

	int64_t credit;	     /* room that the monitor has granted, and that no change has claimed yet */
	uint64_t surplus;    /* room to give back with the next commit */
	uint64_t grant_size; /* how much to ask for next */

	struct list dirty_inodes, dead_inodes;
	size_t dirty_count;
	struct list exposed_chunks; /* dirty ones that the guest may be writing to through a mapping */
	struct mutex committing;
	struct fiber *flusher;
	struct timer commit_timer;
	bool has_changes, commit_is_due;
	bool is_freezing; /* mappings are being taken away for a commit */
	bool is_settled;
	int lost_write; /* for the next syncfs to report */
};

struct remote_inode {
	struct inode inode;
	struct hash_node by_number;
	struct list link; /* in dirty_inodes, which it is if it has any dirty chunk, or in dead_inodes */
	bool is_pinned;	  /* it holds a reference to itself, because it is dirty and has a name */
	int lost_write;	  /* the monitor refused a change that the guest had seen succeed */
	struct request request;
	uint64_t stored_size; /* from here on, the monitor has no data */
	uint64_t next_chunk;  /* the one after the last that was used */
	unsigned pending_writes;
	struct tree chunks;
	struct list dirty_chunks;
	struct mappable contents;
};

static inline struct remote_inode *remote_inode(struct inode *inode)
{
	return container_of(inode, struct remote_inode, inode);
}

static inline struct remote_fs *remote_fs(const struct inode *inode)
{
	return container_of(inode->sb, struct remote_fs, sb);
}

/* channel.c */

MUST_CHECK int channel_open(struct channel *channel, int fd);
/* Never sleeps, and never delivers an answer. The monitor serves requests in the order of their submission. */
void channel_submit(struct channel *channel, struct request *request);
/* Returns once any request may have been answered, so call it in a loop. Some request must be pending. */
void channel_wait(struct channel *channel, enum waiting waiting);
/* The same for any channel. Sleeps. */
void channels_wait(void);

static inline struct call call_about(enum workspace_operation operation, const struct inode *inode)
{
	return (struct call){.request.head = {operation, .node = inode ? inode->ino : WORKSPACE_ROOT}};
}

MUST_CHECK int call_wait(struct remote_fs *fs, struct call *call, enum waiting waiting);
/* Submits a call and sleeps for its answer. */
MUST_CHECK int call_make(struct remote_fs *fs, struct call *call);

/* commit.c */

MUST_CHECK int commits_start(struct remote_fs *fs);
/* Sets the timer for a commit. */
void commit_later(struct remote_fs *fs);
void commit_soon(struct remote_fs *fs);
/* Sleeps until every change so far is on the disk. */
MUST_CHECK int commit_now(struct remote_fs *fs);
/* Hands over the last changes. */
void commit_last(struct remote_fs *fs);
/* Waits until the credit covers this much and dirtying an inode. Claim it before sleeping again. */
MUST_CHECK int credit_wait(struct remote_fs *fs, int64_t cost, enum workspace_need need, enum waiting waiting);
/* As call_make, for a change that the monitor makes first. Without room, it commits and tries again. */
MUST_CHECK int call_change(struct remote_fs *fs, struct call *call);
/* For a change that the monitor refused after the guest had seen it succeed. */
void note_lost_write(struct remote_inode *self, int error);

/* inodes.c */

/* Gives a new reference to the inode, or NULL if it is not in memory. */
struct inode *remote_inode_find(struct remote_fs *fs, uint64_t number);
/* Makes a STAT, LOOKUP or CREATE call, and gives a new reference to the inode of its answer. */
MUST_CHECK int remote_inode_ask(struct remote_fs *fs, struct call *call, struct inode **inode);
/* The stored form of an inode's attributes. */
struct node_status remote_status(const struct inode *inode);
void remote_set_blocks(struct remote_inode *self, const struct node_status *status);
/* Claims credit, unless it is dirty already. */
void remote_inode_mark_dirty(struct remote_inode *self);
/* After its link count has changed. The caller holds a reference. */
void remote_inode_repin(struct remote_inode *self);
/* For a commit: submits all that the monitor lacks of a dirty inode. */
void remote_inode_write_back(struct remote_inode *self);
void remote_inode_answered(struct remote_inode *self, int error, const struct workspace_reply *reply);
/* Frees those that remote_inode_destroy could not. Sleeps. */
void remote_inodes_free_dead(struct remote_fs *fs);
MUST_CHECK int remote_setattr(struct dentry *entry, const struct attributes *change);
void remote_inode_destroy(struct inode *inode);
int remote_sync(struct file *file, bool data_only);

/* xattrs.c */

MUST_CHECK int remote_xattrs_load(struct inode *inode, const struct text *stored);
MUST_CHECK int remote_store_xattr(struct inode *inode, const char *name, const void *value, size_t size, int flags);
/* With the inode's `writing` held. */
MUST_CHECK int remote_drop_capabilities(struct inode *inode);

/* directory.c and file.c */

extern const struct inode_ops remote_directory_ops;
extern const struct file_ops remote_directory_file_ops, remote_file_ops;
/* With the inode's `writing` held. */
MUST_CHECK int remote_truncate(struct remote_inode *self, int64_t size);

/* cache.c */

struct chunk {
	struct tree_node node; /* keyed by its index */
	struct list by_age, dirty, exposed;
	struct remote_inode *owner;
	refcount_t users;	/* it is not dropped while there are any */
	struct request request; /* a READ or a WRITE */
	int error;		/* of the READ */
	bool is_stale;		/* part of it was erased after the READ was submitted */
	bool is_stored;		/* so writing it again takes no more room in the end */
	bool is_leaving;	/* it is dropped when the WRITE is answered */
	char *copy;		/* what the WRITE sends, if the pages may change meanwhile */
	uint32_t write_size;
	pfn_t pages[CHUNK_PAGES]; /* 0: zeros */
};

enum chunk_use { CHUNK_READ, CHUNK_WRITE, CHUNK_MAP };

void cache_init(struct remote_inode *self);
/*
 * Sleeps. For CHUNK_WRITE, the chunk and its inode are dirty afterwards. *found is borrowed until the next call or
 * sleep, unless the caller counts itself among its users.
 */
MUST_CHECK int cache_find(struct remote_inode *self, uint64_t index, enum chunk_use use, struct chunk **found);
/* Gives the page at an offset in the chunk, making it if need be. 0 without memory. */
MUST_CHECK pfn_t chunk_page(struct chunk *chunk, size_t offset);
/* Fills in the data of the chunk's request, and returns its size. */
size_t chunk_request_data(const struct chunk *chunk, char *data);
/* result is the size of the data, or a negative errno. */
void chunk_answered(struct chunk *chunk, int result, const char *data);
/* A mapping may have ended, and left more in memory than the cache is to keep. */
void cache_trim_soon(void);
/* Sleeps until the guest can no longer write to any chunk unseen, or until that has failed several times. */
void cache_freeze(struct remote_fs *fs);
/* Submits the dirty chunks. Only a commit may submit those that are exposed. */
void cache_write_back(struct remote_inode *self, bool exposed_too);
/* Where a cache_erase from start has to stop, at end or before it, so as not to take long. */
uint64_t cache_erase_limit(struct remote_inode *self, uint64_t start, uint64_t end);
/* Makes what is cached of these bytes zeros. No pending WRITE may cover them, and their whole pages are unmapped. */
void cache_erase(struct remote_inode *self, uint64_t start, uint64_t end);
