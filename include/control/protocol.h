/*
 * protocol: how a monitor sets its sentry up.
 *
 * Messages travel over a SOCK_SEQPACKET socket pair, the control socket: a header, the body named beside the type, and
 * for some a tail of text or descriptors. After the set-up come the requests of control/request.h. When the monitor
 * shuts the socket down, the sentry passes on the guest's remaining output and exits.
 * Bulk data never passes here: streams, file transfers and services each get a descriptor of their own.
 *
 * Trust: neither side believes the other. Every size, count and name is checked by its receiver, and a message
 *        that breaks these rules ends the sandbox. The monitor accepts no descriptor from the sentry.
 */
#pragma once
#include <stdint.h>

#define CONTROL_VERSION 1
#define CONTROL_MAX_BYTES 8960 /* a body and its tail */
#define CONTROL_MAX_FDS 5

/* The sentry starts with these, and with a pipe for its log as descriptor 2. */
#define SENTRY_CONTROL_FD 3
#define SANDBOX_HOST_NAME "glovebox"

struct control_header {
	uint16_t version, type;
	uint32_t id; /* for a request, the container that it is about */
};

enum control_type {
	/* Set-up, before the sentry's filter. None is answered, but a failure is: by FAILED, and the sentry exits. */
	CONTROL_CONFIGURE = 1, /* control_configure; descriptor: /dev/kvm, for that platform. First of all */
	CONTROL_ROOT,	       /* control_root, for --image; descriptor: the lower layer, else the root is empty */
	CONTROL_NODE,	       /* control_node; tail: a path, then a file's contents or a link's target */
	CONTROL_MOUNT,	       /* control_mount; tail: the guest path; descriptor: the tree */
	CONTROL_CHANNEL,       /* control_channel; tail: the service's own settings; descriptor: its socket */
	CONTROL_SEAL,	       /* the end of set-up */

	CONTROL_FAILED, /* the only message from the sentry here; tail: a line for the user */
};

#define STOCK_HOME "/home/user"

enum configure_flags {
	CONFIGURE_TRACE = 1,
	CONFIGURE_NO_REWRITE = 2,
	CONFIGURE_NETWORK = 4, /* widens the filter */
	CONFIGURE_HOME = 8,    /* gives the user STOCK_HOME */
	CONFIGURE_POD = 16,    /* allows containers, and widens the filter for them */
};

struct control_configure {
	char platform[16];
	uint64_t memory_bytes, disk_bytes;
	uint32_t max_tasks, cpus;
	uint32_t uid, gid; /* the guest user who owns /work, /out and what is put or shared */
	uint32_t max_descriptors;
	uint32_t flags;
};

/*
 * How many of max_descriptors the requests may hold, and how many the network may. Files take up to half, and some
 * must be left for the requests that end the sandbox.
 */
static inline uint32_t descriptor_share(uint32_t max_descriptors)
{
	return max_descriptors / 16 * 7;
}

struct control_root {
	uint32_t is_image; /* the folder holds a stored image, rather than the files themselves */
};

/* A host file or folder shows at the path that it has on the host. A cover is a file mounted over the image's own. */
enum node_kind { NODE_FILE, NODE_LINK, NODE_HOST_FILE, NODE_HOST_DIRECTORY, NODE_COVER };

struct control_node {
	uint32_t kind, path_length;
};

struct control_mount {
	uint32_t writable;
};

/* A service is a pair of modules, one in the monitor and one in the sentry, with a protocol of their own. */
enum channel_kind { CHANNEL_NETWORK = 1, CHANNEL_WORKSPACE, CHANNEL_HOST_WATCH };

struct control_channel {
	uint32_t kind;
};
