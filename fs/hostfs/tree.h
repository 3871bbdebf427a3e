/*
 * host_tree: how the files of one host tree show in the sandbox: their numbers, owners and listings.
 *
 * Sleeping: loading a listing. Functions that return int give 0 or a negative errno.
 */
#pragma once
#include "abi/fs.h"
#include "fs/hostfs/node.h"

enum { HOST_TREE_DEVICES = 16 };

/* Whose the host's files are in the sandbox. */
enum host_owners {
	OWNERS_ROOT,  /* the invoking user's are root's */
	OWNERS_GUEST, /* the invoking user's are the guest user's */
	OWNERS_REAL,  /* all are as on the host, and a hostfs changes them there: for a sentry that knows every host id
		       */
};

/* A zeroed one is ready. */
struct host_tree {
	enum host_owners owners;
	uint32_t device_count;
	struct {
		dev_t device;
		uint64_t base;
	} devices[HOST_TREE_DEVICES];
};

void host_tree_set_owners(uint32_t host_uid, uint32_t host_gid, uint32_t guest_uid, uint32_t guest_gid);
/* An inode number that always stays the same, and that no other tree and no in-memory file has. */
uint64_t host_tree_number(struct host_tree *tree, dev_t device, uint64_t host_ino);
/* Copies the mode, owners, link count, size and times. */
void host_tree_show(const struct host_tree *tree, const struct stat *status, struct inode *inode);

/* A directory's entries as they were at one moment, without "." and "..". A zeroed one is not loaded. */
struct host_listing {
	struct text records;
	bool is_loaded;
	size_t index, offset; /* of the record last asked for */
};

MUST_CHECK int host_listing_load(struct host_listing *listing, struct host_node *directory);
/* NULL past the end. Quick for indexes in order. */
const struct linux_dirent64 *host_listing_at(struct host_listing *listing, size_t index);
void host_listing_free(struct host_listing *listing);

/* The listing that an open directory keeps in file->state, loaded anew when the directory is read from its start. */
MUST_CHECK int host_listing_of_file(struct file *file, struct host_node *directory, struct host_listing **listing);
/* A file_ops.release for such a directory. */
void host_listing_release(struct file *file);
