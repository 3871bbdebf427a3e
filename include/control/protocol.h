/*
 * protocol: what a monitor and its sentry say to each other.
 *
 * Messages travel over a SOCK_SEQPACKET socket pair: a header, the body named beside the type, and for some a
 * tail of text or descriptors. The monitor asks and the sentry answers, in order, so requests may be sent ahead.
 * When the monitor shuts the socket down, the sentry passes on the guest's remaining output and exits.
 * Bulk data never passes here: streams, file transfers and services each get a descriptor of their own.
 *
 * Trust: neither side believes the other. Every size, count and name is checked by its receiver, and a message
 *        that breaks these rules ends the sandbox. The monitor accepts no descriptor from the sentry.
 */
#pragma once
#include <stdint.h>

#define CONTROL_VERSION 1
#define CONTROL_MAX_BYTES 8448 /* a body and its tail */
#define CONTROL_MAX_FDS 5

/* The sentry starts with these, and with a pipe for its log as descriptor 2. */
#define SENTRY_CONTROL_FD 3
#define SANDBOX_HOST_NAME "glovebox"

struct control_header {
	uint16_t version, type;
	uint32_t id; /* chosen by the monitor for a request; repeated in all that answers it */
};

enum control_type {
	/* Set-up, before the sentry's filter. None is answered, but a failure is: by FAILED, and the sentry exits. */
	CONTROL_CONFIGURE = 1, /* control_configure; descriptor: /dev/kvm, for that platform. First of all */
	CONTROL_ROOT,	       /* control_root, for --image; descriptor: the lower layer, else the root is empty */
	CONTROL_NODE,	       /* control_node; tail: a path, then a file's contents or a link's target */
	CONTROL_MOUNT,	       /* control_mount; tail: the guest path; descriptor: the tree */
	CONTROL_CHANNEL,       /* control_channel; tail: the service's own settings; descriptor: its socket */
	CONTROL_SEAL,	       /* the end of set-up */

	/* Requests. Each is answered by DONE or FAILED. */
	CONTROL_START,	/* control_start; descriptors: see there. Later comes EXITED with the same id */
	CONTROL_SIGNAL, /* control_signal */
	CONTROL_STOP,	/* control_stop. Kills every guest process; answered once they are gone */
	CONTROL_PUT,	/* tail: a guest folder; descriptor: a stream with an archive (lib/archive.h) for it */
	CONTROL_GET,	/* tail: a guest folder; descriptor: a stream into which to pack what it holds */
	CONTROL_PING,	/* does nothing, so its answer shows that set-up has succeeded */
	CONTROL_ERRAND, /* descriptor: a stream on which to serve one errand (control/errand.h). Answered at once */
	CONTROL_SAVE,	/* descriptor: a stream into which to write the root (image_format.h) */
	CONTROL_USAGE,	/* UNSUPPORTED for each feature and then USED come before the answer */

	/* From the sentry. */
	CONTROL_DONE,
	CONTROL_FAILED,	     /* control_failed; tail: a line for the user */
	CONTROL_RESULT,	     /* before DONE, for a request that has one. For START: a uint32_t, the pid */
	CONTROL_EXITED,	     /* control_exited; sent once the process has ended */
	CONTROL_USED,	     /* control_used */
	CONTROL_UNSUPPORTED, /* tail: the name of a feature that a guest asked for */
};

#define STOCK_HOME "/home/user"

enum configure_flags {
	CONFIGURE_TRACE = 1,
	CONFIGURE_NO_REWRITE = 2,
	CONFIGURE_NETWORK = 4, /* widens the filter */
	CONFIGURE_HOME = 8,    /* gives the user STOCK_HOME */
};

struct control_configure {
	char platform[16];
	uint64_t memory_bytes, disk_bytes;
	uint32_t max_tasks, cpus;
	uint32_t uid, gid; /* the guest user who owns /work, /out and what is put or shared */
	uint32_t max_descriptors;
	uint32_t flags;
};

struct control_root {
	uint32_t is_image; /* the folder holds a stored image, rather than the files themselves */
};

/* A host file or folder shows at the path that it has on the host. A cover is a file mounted over the image's own. */
enum node_kind { NODE_FILE, NODE_LINK, NODE_HOST_FILE, NODE_HOST_FOLDER, NODE_COVER };

struct control_node {
	uint32_t kind, path_length;
};

struct control_mount {
	uint32_t writable;
};

/* A service is a pair of modules, one in the monitor and one in the sentry, with a protocol of their own. */
enum channel_kind { CHANNEL_NETWORK = 1, CHANNEL_WORKSPACE, CHANNEL_POD, CHANNEL_HOST_WATCH };

struct control_channel {
	uint32_t kind;
};

enum stream_kind {
	STREAM_CLOSED,
	STREAM_RELAYED,	 /* has a descriptor: an input socket for stream 0, a pipe to write for 1 and 2 */
	STREAM_MERGED,	 /* stream 2 only: it is stream 1 */
	STREAM_TERMINAL, /* all such streams share one terminal, which becomes the controlling one */
};

/*
 * An input socket is SOCK_SEQPACKET. The monitor sends a chunk and waits; the sentry answers with a uint32_t, how
 * much of it the guest has read: all, or less if it will read no more. Closing the socket is the end of the input.
 */
#define INPUT_CHUNK_BYTES 65536

#define START_MAX_STRING_BYTES (8u << 20)

enum start_flags {
	/* Relayed streams end with the process. What its children write to them later is dropped. */
	START_ENDS_STREAMS = 1,
	/* The process is also in the groups that list its user in the guest's /etc/group. */
	START_JOINS_GROUPS = 2,
};

/*
 * Descriptors, in order: a file of NUL-ended strings (the working folder, the arguments, the
 * environment); one for each relayed stream; the terminal's socket, if a stream is a terminal.
 */
struct control_start {
	uint32_t uid, gid;
	uint32_t argument_count, variable_count, string_bytes;
	uint8_t streams[3]; /* enum stream_kind */
	uint8_t flags;
};

struct control_signal {
	uint32_t process; /* the id of its START */
	uint32_t signal;
	uint32_t whole_group;
};

struct control_stop {
	uint32_t explain; /* time ran out: log where the guest was */
};

struct control_failed {
	uint32_t exit_code; /* 125, or 126 and 127 for a command that cannot be run or found */
	uint32_t error;	    /* the errno behind it, or 0 */
};

struct control_exited {
	uint32_t wait_status;
	uint32_t killed_for_memory;
	uint32_t memory_kills; /* guest processes killed for memory since it started */
};

struct control_used {
	uint64_t peak_memory_bytes, syscalls, cpu_ns;
};
