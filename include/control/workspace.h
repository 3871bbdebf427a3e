/*
 * workspace: what a sentry asks of the monitor that holds a workspace's key, over a CHANNEL_WORKSPACE.
 *
 * Every request gets one reply, in order. Each is one packet: the structure below, then its data.
 * A node is a file of any type, and keeps its number for good.
 *
 * Only COMMIT and SETTLE make changes last, so the sentry sends one whenever the requests before it add up to a state
 * that the guest was in. WRITE, UPDATE and PUNCH report changes that the guest has seen succeed, so they must not fail
 * for want of room: the sentry pays for each out of what RESERVE has granted.
 *
 * Trust: the monitor checks each request as a filesystem would. Permission bits are the sentry's to enforce.
 */
#pragma once
#include <stdint.h>

#define WORKSPACE_CHUNK_BYTES 65536
#define WORKSPACE_ROOT 1

struct node_time {
	int64_t seconds, nanoseconds;
};

/* Also the form in which a node is stored. */
struct node_status {
	uint64_t number;
	uint64_t parent; /* of a folder */
	uint64_t size, stored_bytes, rdev;
	uint32_t mode, links;
	uint32_t uid, gid; /* 0 stands for the user of whichever sandbox has the workspace */
	struct node_time atime, mtime, ctime;
};

/* The channel's settings. The guest path follows. */
struct workspace_settings {
	uint32_t writable;
};

/* A name in the data ends in a NUL. `node` is the folder that holds it. */
enum workspace_operation {
	WORKSPACE_STAT = 1,  /* gives status, and the extended attributes as data; value is 1 if those are damaged */
	WORKSPACE_LOOKUP,    /* data: a name. Gives as STAT does */
	WORKSPACE_LIST,	     /* data: the name to go on after, or an empty one. Gives entries; none at the end */
	WORKSPACE_READ,	     /* argument: a chunk's index. Gives its bytes, but for zeros at the end */
	WORKSPACE_SEEK_DATA, /* argument: a chunk's index. Gives as value the first from there on that is no hole */
	WORKSPACE_SEEK_HOLE, /* the same for a hole */
	WORKSPACE_SPACE,     /* gives the bytes in use as status.size, and the room left as value */
	WORKSPACE_COMMIT,    /* argument: how much of what was reserved is given back */
	WORKSPACE_SETTLE,    /* no more changes will come. The monitor answers first, and then commits */

	/* These change it. status.ctime is the present. */
	WORKSPACE_CREATE, /* status: the new node's; data: a name, empty for none, then a link's target. Gives status */
	WORKSPACE_LINK,	  /* argument: a node; data: a name */
	WORKSPACE_REMOVE, /* data: a name */
	WORKSPACE_RENAME, /* argument: the new folder; flags: RENAME_*; data: the old name and the new */
	WORKSPACE_UPDATE, /* status: the size, mode, owners and times to set. Gives status */
	WORKSPACE_WRITE,  /* argument: an offset; data: the bytes */
	WORKSPACE_PUNCH,  /* argument: an offset; status.size: how many bytes from there become zeros. Gives status */
	WORKSPACE_SET_XATTRS, /* data: all of the node's extended attributes */
	WORKSPACE_RESERVE,    /* flags: a workspace_need; argument: the bytes needed; status.size: those wanted. Gives
				 value */
	WORKSPACE_FORGET,     /* a node that has no name is no longer in use */
	WORKSPACE_ALLOCATE,   /* argument: an offset. Its chunk takes room up to and with that byte. Gives status */
};

/* What room is asked for. As the disk fills, the later ones are still granted when the earlier are refused. */
enum workspace_need { NEED_TO_GROW, NEED_TO_REWRITE, NEED_TO_FREE };

/* The most that a request takes on the disk, with the index pages that it changes. */
enum {
	WORKSPACE_UPDATE_COST = 48 << 10,
	WORKSPACE_WRITE_COST = WORKSPACE_CHUNK_BYTES + (64 << 10),
	WORKSPACE_PUNCH_COST = WORKSPACE_CHUNK_BYTES + WORKSPACE_WRITE_COST,
};

/* In a node's extended attributes, each is followed by its name, a NUL and its value. */
struct __attribute__((packed)) workspace_xattr {
	uint8_t name_length;
	uint16_t value_size;
};

struct workspace_request {
	uint32_t operation, flags;
	uint64_t node, argument;
	struct node_status status;
};

struct workspace_reply {
	int64_t error; /* 0 or a negative errno */
	uint64_t value;
	struct node_status status;
};

/* In a listing, each is followed by its name and a NUL. */
struct __attribute__((packed)) workspace_entry {
	uint64_t number;
	uint8_t type; /* DT_* */
	uint8_t name_length;
};

struct workspace_request_packet {
	struct workspace_request head;
	char data[WORKSPACE_CHUNK_BYTES];
};

struct workspace_reply_packet {
	struct workspace_reply head;
	char data[WORKSPACE_CHUNK_BYTES];
};
