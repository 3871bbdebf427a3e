/*
 * errand: work on a live sandbox's files and ports, which the sentry does with no program in the guest.
 *
 * Each errand has a stream socket of its own, handed over by CONTROL_ERRAND, so none holds up another and the monitor
 * never sees the data. The asker writes one request. The sentry writes replies, each followed by `size` bytes. A reply
 * with an error is the last, and its bytes are a line for the user, or none. Closing the socket calls the errand off.
 *
 * Trust: neither side believes the other.
 */
#pragma once
#include <stdint.h>

#define ERRAND_MAX_REPLY_BYTES 65536
#define ERRAND_MAX_USER_BYTES 512

/* Beside each: what `number` is, and then what follows the request. "Empty" is a reply of size 0. */
enum errand_kind {
	ERRAND_USAGE,	    /* errand_usage */
	ERRAND_FIND_USER,   /* errand_user, with two strings: the name and the home */
	ERRAND_STAT,	    /* errand_entry */
	ERRAND_LIST,	    /* errand_entry for each, then empty */
	ERRAND_MAKE_FOLDER, /* uint8_t: whether it was made */
	ERRAND_RENAME,	    /* empty */
	ERRAND_REMOVE,	    /* empty */
	ERRAND_READ,	    /* errand_entry, the contents in pieces, then empty */
	ERRAND_WRITE,	    /* the mode; empty, the asker's pieces, then empty */
	ERRAND_WATCH,	    /* whether recursive; empty, then errand_event for each change */
	ERRAND_PUT,	    /* whether it is one file; empty, the asker's archive for the folder, then its failures */
	ERRAND_GET,	    /* empty, then a bare archive (lib/archive.h) with one entry at its top */
	ERRAND_CONNECT,	    /* the port; empty, then the connection's bare bytes both ways */
	ERRAND_KINDS,
};

/* Followed by three texts without NULs: USER[:GROUP], empty for the sandbox's own; a path; a second path. */
struct errand_request {
	uint32_t kind, number;
	uint32_t lengths[3];
};

/* A piece of a write is a uint32_t size, up to ERRAND_MAX_REPLY_BYTES, and its bytes. Only size 0 changes the file. */

/* A put's failures are their uint64_t count and then, for as many as fit, a uint32_t errno and a string. */

struct errand_reply {
	uint32_t error; /* a positive errno */
	uint32_t size;
};

struct errand_usage {
	uint64_t cpu_ns, syscalls, memory_bytes, peak_memory_bytes, disk_bytes;
	uint32_t processes, cpus;
};

/* The strings after these structs each end with a NUL. */
struct errand_user {
	uint32_t uid, gid;
};

/* With four strings: the name, the owner, the group and a link's target. */
struct errand_entry {
	uint64_t bytes;
	int64_t mtime;
	uint32_t mtime_ns, mode, target_mode, uid, gid, reserved;
};

/* With one string: the path below the folder. */
struct errand_event {
	uint32_t mask; /* inotify's */
};
