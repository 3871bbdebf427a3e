/*
 * host_node: the way to one host file: a name below another node, up to a descriptor that the sentry was handed.
 *
 * Descriptors are opened when needed and closed when too many are open, oldest first and writable ones last.
 * Trust:     the host may change its tree at any moment. Each host call names one component, never "..", and never
 *            follows a symbolic link. Only directories and regular files are kept open. A procfs is -EACCES.
 * Ownership: counted; a node holds its parent.
 * Sleeping:  whatever may open a descriptor or ask the host. Hold the node meanwhile, and read its fields anew after.
 * Functions that return int give a negative errno on failure.
 */
#pragma once
#include <limits.h>

#include "fs/vfs/inode.h"
#include "platform/memory/host_file.h"
#include "runtime/refcount.h"

struct host_node {
	refcount_t refs;
	uint32_t holds; /* reasons why its descriptor must stay open */
	struct host_node *parent;
	char *name;
	struct host_file *file; /* NULL while closed; O_PATH for a directory */
	struct list by_age;
	bool is_directory;
	bool is_exact;	     /* another file that took its name will not do */
	bool is_public_only; /* it and all below it are read with the rights of "other", whoever the sentry is */
	uint8_t others_may;  /* S_IROTH and S_IXOTH, as the host had them */
	bool knows_mount, is_on_noexec_mount;
	dev_t device;
	uint64_t ino;
	int64_t size; /* as last seen */
};

static inline bool host_node_denies(const struct host_node *node, unsigned right)
{
	return node->is_public_only && !(node->others_may & right);
}

void host_node_set_budget(uint32_t descriptors);
uint32_t host_node_budget(void);

/* Takes fd over, even on failure, and gives its status. */
MUST_CHECK int host_node_adopt(int fd, bool writable, struct stat *status, struct host_node **node);
/* NULL without memory. */
MUST_CHECK struct host_node *host_node_create(struct host_node *parent, const char *name, const struct stat *status);
struct host_node *host_node_get(struct host_node *node);
void host_node_put(struct host_node *node); /* accepts NULL */

static inline void host_node_putp(struct host_node **node)
{
	host_node_put(*node);
}
#define AUTO_HOST_NODE __attribute__((cleanup(host_node_putp)))

/* Records a new name. Without memory the old one stays, and the file may turn stale. */
void host_node_move(struct host_node *node, struct host_node *parent, const char *name);
bool host_node_is(const struct host_node *node, const struct stat *status);

/* Returns a descriptor, which is good until another node is opened or the fiber sleeps. */
MUST_CHECK int host_node_open(struct host_node *node, bool writable);
/* Returns a second descriptor, for reading, of a file that is open and is not a top. The caller owns it. */
MUST_CHECK int host_node_open_again(struct host_node *node);
/* Gives a reference to an open file, which the cache cannot close. A directory is opened anew, for reading. */
MUST_CHECK int host_node_get_file(struct host_node *node, bool writable, struct host_file **file);
/* Gives the node a descriptor that is open on its file, taking it over even on failure. */
MUST_CHECK int host_node_supply(struct host_node *node, int fd, bool writable);
/* Closes the descriptor, unless it is held. */
void host_node_close(struct host_node *node);
void host_nodes_close_all(void);
/* Closes the descriptors of directories that were removed. Sleeps. */
void host_nodes_close_removed(void);
/* Opens the node and keeps it so. -ENFILE if too many are held already. */
MUST_CHECK int host_node_hold(struct host_node *node);
void host_node_unhold(struct host_node *node);

/* Whether the host would refuse to map the file as code. */
bool host_node_forbids_exec(struct host_node *node);
/* Where a node was at one moment: its own fields change when it is moved. A top is "." in itself. */
struct host_place {
	struct host_node *directory; /* held */
	char name[NAME_MAX + 1];
};

void host_place_init(struct host_place *place, struct host_node *node);
void host_place_end(struct host_place *place);
#define HOST_PLACE(place, node) \
	struct host_place place __attribute__((cleanup(host_place_end))); \
	host_place_init(&(place), node)

MUST_CHECK int host_node_stat(struct host_node *node, struct stat *status);
MUST_CHECK int host_node_stat_child(struct host_node *directory, const char *name, struct stat *status);
/* Appends the target of a symbolic link. */
MUST_CHECK int host_node_readlink(struct host_node *directory, const char *name, struct text *target);
/* Returns the bytes read, which are short only at the end of the file or of the buffers. */
MUST_CHECK ssize_t host_node_read(struct host_node *node, struct iter *to, int64_t offset);
/* Returns the bytes written. With append, offset is ignored. */
MUST_CHECK ssize_t host_node_write(struct host_node *node, struct iter *from, int64_t offset, bool append);

/* A host call's result, with a failure as a negative errno. */
static inline long host_result(long result)
{
	return result < 0 ? -errno : result;
}
