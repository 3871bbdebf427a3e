/* What the parts of the workspace filesystem share. Functions that return int give 0 or a negative errno. */
#pragma once
#include "control/workspace.h"
#include "fs/inode.h"
#include "lib/refcount.h"
#include "platform/mappable.h"

#define CHUNK_BYTES ((uint64_t)WORKSPACE_CHUNK_BYTES)
#define CHUNK_PAGES (CHUNK_BYTES / PAGE_BYTES)

struct remote_fs {
	struct superblock sb;
	struct list link;
	int channel;
	uint32_t uid, gid;
	int write_error;       /* a change was lost, or the last is made, so all later ones fail */
	unsigned late_replies; /* that are still to be read */
	struct {
		uint64_t node, index; /* the chunk after the one just read; node 0 once anything else was asked */
		bool is_requested;
	} ahead;
	struct hash_table by_number;
	struct list inodes;
};

struct remote_inode {
	struct inode inode;
	struct hash_node by_number;
	struct list link;
	bool changed;	      /* the monitor lacks its size, mode or times */
	uint64_t stored_size; /* from here on, the monitor has no data */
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

/* channel.c. There is one request and one reply, each good until the next request is begun. */

extern struct workspace_reply_packet monitor_reply;
struct workspace_request_packet *request_begin(enum workspace_operation operation, const struct inode *about);
/* NULL bytes are zeros. */
void request_add(const void *bytes, size_t size);
void request_add_name(const char *name);
/* Returns the size of the reply's data, or a negative errno. */
MUST_CHECK int request_send(struct remote_fs *fs);
/* For a reply without data. */
MUST_CHECK int request_ask(struct remote_fs *fs);
/* For a change that the guest believes is made already. It does not wait; a failure becomes write_error in time. */
void request_send_late(struct remote_fs *fs);
/* Waits for those replies, of which the last stays in monitor_reply. Returns write_error. */
int requests_await(struct remote_fs *fs);
/* Asks for a chunk, and returns as request_send does. Of chunks read in a row, the next is decrypted meanwhile. */
MUST_CHECK int request_chunk(struct remote_inode *file, uint64_t index);

/* inodes.c */

/* Gives a new reference to the inode of the status in the reply. */
MUST_CHECK int remote_inode_from_reply(struct remote_fs *fs, struct inode **inode);
/* The stored form of an inode's attributes. */
struct node_status remote_status(const struct inode *inode);
/* Sends the monitor all that it lacks of this inode. Returns the filesystem's write_error. */
int remote_inode_save(struct remote_inode *self);
MUST_CHECK int remote_setattr(struct dentry *entry, const struct attributes *change);
void remote_inode_destroy(struct inode *inode);
int remote_sync(struct file *file, bool data_only);

/* folder.c and file.c */

extern const struct inode_ops remote_folder_ops;
extern const struct file_ops remote_folder_file_ops, remote_file_ops;

/* cache.c */

struct chunk {
	struct tree_node node; /* keyed by its index */
	struct list by_age, dirty;
	struct remote_inode *owner;
	refcount_t users;	  /* it is not evicted while there are any */
	pfn_t pages[CHUNK_PAGES]; /* 0: zeros */
};

void cache_init(struct remote_inode *self);
/* *found is borrowed until the next call, unless the caller counts itself among its users. */
MUST_CHECK int cache_find(struct remote_inode *self, uint64_t index, struct chunk **found);
/* Gives the page at an offset in the chunk, making it if need be. 0 without memory. */
MUST_CHECK pfn_t chunk_page(struct chunk *chunk, size_t offset);
void chunk_mark_dirty(struct chunk *chunk);
/* A mapping may have ended, and left more in memory than the cache is to keep. */
void cache_trim_soon(void);
void cache_write_back(struct remote_inode *self);
/* Makes what is cached of these bytes zeros. With copies_too, private copies of whole pages go as well. */
void cache_erase(struct remote_inode *self, uint64_t start, uint64_t end, bool copies_too);
