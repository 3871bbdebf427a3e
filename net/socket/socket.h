/*
 * socket: sockets of every family, for syscall handlers and for the sentry's own servers.
 *
 * The sentry may own a socket that has no file: it passes iter_sentry buffers, and either blocks on a fiber
 * of its own or passes MSG_DONTWAIT.
 *
 * Trust:     addresses, options and control data are copies in sentry memory, of any content and size.
 * Ownership: a socket has one owner, who closes it: its file, once it has one.
 * Sleeping:  connect, accept, send and receive sleep unless told not to. Even then a long transfer yields, and the
 *            path of a unix socket is looked up as any other. Closing may sleep too.
 * Results are 0, or a count, or a negative errno.
 */
#pragma once
#include <netinet/in.h>
#include <sys/socket.h>

#include "fs/vfs/file.h"
#include "kernel/address.h"
#include "net/socket/control.h"

#define SOCKET_MAX_PASSED_FILES 253
/* The most control data or option bytes that one call may pass. */
#define SOCKET_MAX_OPTION_BYTES 131072

struct socket;
struct unix_socket;

struct socket_address {
	union {
		sa_family_t family;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
		uint8_t bytes[sizeof(struct sockaddr_storage)];
	};
	uint32_t size;
};

/* Open files on their way through a unix socket. It holds a reference to each. */
struct passed_files {
	struct passed_files *next_to_free;
	/* These are the collector's, while the set is queued. */
	struct list in_flight;
	struct passed_files *next_held, **slot;
	struct unix_socket *receiver;
	uint32_t count;
	struct file *files[];
};

/* An empty set with room for capacity files, or NULL. */
MUST_CHECK struct passed_files *passed_files_create(size_t capacity);
/* Drops the references and frees the set and those chained to it, without recursion. Accepts NULL. May sleep. */
void passed_files_free(struct passed_files *set);

struct socket_message {
	struct iter data;
	int flags; /* MSG_* */
	/* Sending: the destination, or NULL. Receiving: gets the source, unless NULL. */
	struct socket_address *address;
	struct control control; /* SCM_RIGHTS travels apart, as files */
	/* Sending takes them and leaves NULL, or leaves them to the caller. Receiving gives them to the caller. */
	struct passed_files *files;
	int result_flags; /* receiving: MSG_TRUNC, MSG_CTRUNC and the like */
};

/* type has no SOCK_NONBLOCK or SOCK_CLOEXEC. */
MUST_CHECK int socket_create(int family, int type, int protocol, struct socket **socket);
MUST_CHECK int socket_create_pair(int family, int type, int protocol, struct socket *pair[2]);
void socket_close(struct socket *socket);

/* Makes the file that owns the socket. flags may hold O_NONBLOCK. Without memory, closes it and gives NULL. */
MUST_CHECK struct file *socket_make_file(struct socket *socket, int flags);
/* NULL for any other kind of file. */
struct socket *socket_of_file(const struct file *file);
/*
 * Call it just before a descriptor is closed at the guest's request. If that closes a socket, it obeys SO_LINGER.
 * No other way of dropping a socket waits for the peer. Accepts NULL and any kind of file.
 */
void socket_allow_lingering(struct file *file);
int socket_family(const struct socket *socket);

MUST_CHECK int socket_bind(struct socket *socket, const struct socket_address *address);
MUST_CHECK int socket_listen(struct socket *socket, int backlog);
MUST_CHECK int socket_connect(struct socket *socket, const struct socket_address *address, bool nonblocking);
/* peer may be NULL. */
MUST_CHECK int socket_accept(struct socket *socket, bool nonblocking, struct socket **accepted,
			     struct socket_address *peer);
MUST_CHECK int socket_shutdown(struct socket *socket, int how);
MUST_CHECK int socket_name(struct socket *socket, bool of_peer, struct socket_address *address);
MUST_CHECK ssize_t socket_send(struct socket *socket, struct socket_message *message);
MUST_CHECK ssize_t socket_receive(struct socket *socket, struct socket_message *message);

/* An option's value. Getting lowers size to what was stored, or raises it with -ERANGE. */
struct option_value {
	void *bytes;
	size_t size;
};

MUST_CHECK int socket_set_option(struct socket *socket, int level, int name, struct option_value value);
MUST_CHECK int socket_get_option(struct socket *socket, int level, int name, struct option_value *value);
/* Makes the next call on the socket fail with this positive errno. */
void socket_set_error(struct socket *socket, int error);

/* The POLL* bits that hold now. */
uint32_t socket_poll(struct socket *socket);

/* family is AF_INET, for an IPv4 endpoint only, or AF_INET6. */
struct socket_address socket_address_of(int family, const struct endpoint *endpoint);
/* address is a whole AF_INET or AF_INET6 one. */
struct endpoint socket_address_endpoint(const struct socket_address *address);
