/*
 * request: everything that can be asked of a running sentry, by `run`, by a keeper or by a keeper's clients.
 *
 * A request is one message (lib/message.h) on the control socket. Its header's id names a container: 0 is the sandbox
 * itself, and a container of a pod has the host pid of the proxy process of its first process. Its first descriptor is
 * its connection, a non-blocking socket that serves this request alone. The sentry serves each request on a fiber of
 * its own, so none waits for another, and requests may be sent ahead. Closing the connection cancels the request.
 *
 * The sentry writes one or more replies to the connection and then closes it. A reply is a struct reply and `size`
 * bytes. One with an error is the last, and its bytes are a line for the user, or none. A reply of up to
 * CONTROL_MAX_BYTES is written whole, so a SOCK_SEQPACKET connection will do unless bulk data follows. A request that
 * is cancelled because its container or the sandbox ends gets no further reply.
 *
 * Trust: neither side believes the other. The sentry sends no descriptor. Deadlines, output budgets and policy are not
 *        in this protocol, because they are the monitor's to enforce.
 */
#pragma once
#include <stdint.h>

/*
 * Beside each: the body, any tail and further descriptors; then, after the arrow, the replies. Without an arrow there
 * is one empty reply. The numbers below the first are those of control/protocol.h and control/keeper.h.
 */
enum request_type {
	/* Only the monitor sends these. */
	REQUEST_PING = 32, /* does nothing, so its reply shows that set-up has succeeded */
	REQUEST_STOP,	   /* request_stop. Kills every guest process, and is answered once they are gone */
	REQUEST_REPORT,	   /* -> reply_usage, the name of each unsupported feature that a guest asked for, empty */
	REQUEST_COPY_IN,   /* tail: a guest directory; descriptor: a stream with an archive (lib/archive.h) for it */
	REQUEST_COPY_OUT,  /* tail: a guest directory; descriptor: a stream into which to pack what it holds */
	REQUEST_SAVE,	   /* descriptor: a stream into which to write the root (image_format.h) */

	/* A pod's keeper passes these on too. The structs that begin with pod_ are in control/pod.h. */
	REQUEST_SPAWN,	 /* request_spawn -> the uint32_t pid, later reply_exit */
	REQUEST_CREATE,	 /* pod_create; descriptor: the root -> empty, later pod_set_id_bits. Cancelling kills it */
	REQUEST_MOUNT,	 /* pod_mount; tail: the guest path; descriptor: the tree, for POD_MOUNT_HOST */
	REQUEST_SYSCTL,	 /* tail: NAME=VALUE */
	REQUEST_SECCOMP, /* descriptor: a file with the BPF program for every process that is spawned from now on */
	REQUEST_LINK,	 /* link_settings; descriptor: a packet socket */
	REQUEST_START,	 /* lets the first process run, which is held until then */

	/* Every keeper passes these on. */
	REQUEST_KILL, /* request_signal */
	REQUEST_PAUSE,
	REQUEST_RESUME,
	REQUEST_UPDATE,	      /* pod_limits */
	REQUEST_STATS,	      /* -> pod_stats */
	REQUEST_PROCESSES,    /* a uint32_t pid -> some pod_process above it, in order, or none at the end */
	REQUEST_MEMORY_KILLS, /* -> empty, then empty again after each kill for memory, until the container ends */
	REQUEST_USAGE,	      /* -> reply_usage, of the whole sandbox */

	/* These have a request_file, and act as its user. Any word before the arrow says what its number is. */
	REQUEST_FIND_USER,	/* -> reply_user */
	REQUEST_STAT,		/* -> reply_entry */
	REQUEST_LIST,		/* -> reply_entry for each, then empty */
	REQUEST_MAKE_DIRECTORY, /* -> uint8_t: whether it was made */
	REQUEST_RENAME,
	REQUEST_REMOVE,
	REQUEST_READ,	 /* -> reply_entry, the contents in pieces, then empty */
	REQUEST_WRITE,	 /* the mode -> empty, the client's pieces, then empty */
	REQUEST_WATCH,	 /* whether recursive -> empty, then reply_event for each change */
	REQUEST_PUT,	 /* whether it is one file -> empty, the client's archive for the directory, its failures */
	REQUEST_GET,	 /* -> empty, then a bare archive (lib/archive.h) with one entry at its top */
	REQUEST_CONNECT, /* the port -> empty, then the bare bytes of a TCP connection, both ways */
};

#define FIRST_REQUEST REQUEST_PING
#define FIRST_POD_REQUEST REQUEST_SPAWN
#define FIRST_CLIENT_REQUEST REQUEST_KILL

#define REPLY_MAX_BYTES 65536
#define REPLY_MAX_ERRNO 4095

/* What a client must tell apart although the errno does not show it. */
enum reply_cause { CAUSE_OTHER, CAUSE_NOT_RUNNING, CAUSE_WRONG_STATE, CAUSE_CANNOT_RUN, CAUSE_NOT_FOUND };

struct reply {
	uint16_t error; /* a positive errno */
	uint16_t cause;
	uint32_t size;
};

struct request_stop {
	uint32_t explain; /* time ran out: log where the guest was */
};

struct reply_usage {
	uint64_t cpu_ns, syscalls, memory_bytes, peak_memory_bytes, disk_bytes;
	uint32_t processes, cpus;
};

/* Processes. */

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

#define SPAWN_MAX_STRING_BYTES (8u << 20)
#define SPAWN_MAX_GROUPS 2000
#define SPAWN_RLIMITS 16

enum spawn_flags {
	/* Relayed streams end with the process. What its children write to them later is dropped. */
	SPAWN_ENDS_STREAMS = 1,
	/* The process is also in the groups that list its user in the guest's /etc/group. */
	SPAWN_JOINS_GROUPS = 2,
	SPAWN_NO_NEW_PRIVILEGES = 4,
	/*
	 * As runc does it: the groups and capabilities are exactly those given, the process leads a session, it gets a
	 * HOME if it has none, its end is told only after its output, and a refusal has runc's wording.
	 */
	SPAWN_AS_RUNC = 8,
};

/*
 * The tail holds the supplementary groups. Descriptors, in order: a file of NUL-ended strings (the working directory,
 * the arguments, the environment); one for each relayed stream; the terminal's socket, if a stream is a terminal.
 * The client may write a request_signal to the connection at any time. Cancelling kills the process.
 */
struct request_spawn {
	uint32_t proxy; /* the host pid to show for it, or 0 */
	uint32_t uid, gid, umask;
	uint32_t argument_count, variable_count, string_bytes;
	int32_t oom_score_adjust;
	uint64_t effective, permitted, inheritable, bounding, ambient;
	struct {
		uint64_t soft, hard;
	} rlimits[SPAWN_RLIMITS];
	uint32_t rlimits_set; /* a bit for each */
	uint8_t streams[3];   /* enum stream_kind */
	uint8_t flags;
};

struct request_signal {
	uint32_t signal;
	uint32_t all; /* the process's whole group; for REQUEST_KILL, the whole container */
};

struct reply_exit {
	uint32_t wait_status;
	uint32_t killed_for_memory;
	uint32_t memory_kills; /* guest processes killed for memory since it started */
};

/* Files and ports. All strings end with a NUL. */

#define REQUEST_MAX_USER_BYTES 512

/* With three strings: USER[:GROUP], empty for the sandbox's own; a path; a second path. */
struct request_file {
	uint32_t number;
};

/* A piece of a write is a uint32_t size, up to REPLY_MAX_BYTES, and its bytes. Only size 0 changes the file. */

/* A put's failures are their uint64_t count and then, for as many as fit, a uint32_t errno and a string. */

/* With two strings: the name and the home. */
struct reply_user {
	uint32_t uid, gid;
};

/* With four strings: the name, the owner, the group and a link's target. */
struct reply_entry {
	uint64_t bytes;
	int64_t mtime;
	uint32_t mtime_ns, mode, target_mode, uid, gid, reserved;
};

/* With one string: the path below the directory. */
struct reply_event {
	uint32_t mask; /* inotify's */
};
