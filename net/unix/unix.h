/*
 * unix: AF_UNIX sockets. Private to net/.
 *
 * A send makes messages on the receiver's queue. They count against the sender's buffer until they are read.
 * Ownership: counted. The owner, a connected peer, each message sent and each sleeping sender hold a reference.
 *            A closed socket that is still referred to keeps only its name.
 * Sleeping:  freeing a message that carries files may sleep, so it is unlinked first. Looking up or making a path
 *            may sleep too, so both sockets' states are checked after it.
 */
#pragma once
#include <sys/un.h>

#include "net/socket/family.h"
#include "runtime/hash.h"
#include "runtime/refcount.h"

/* How many datagrams may wait for a receiver from senders it is not connected to. */
#define UNIX_MAX_DATAGRAMS 512

/* What follows sun_family in an address: a path with its NUL, or an abstract name, which begins with one. */
struct unix_name {
	uint8_t size; /* 0: unnamed */
	char bytes[sizeof(((struct sockaddr_un *)0)->sun_path) + 1];
};

struct unix_socket {
	struct socket socket;
	refcount_t refs;
	bool closed;
	struct unix_socket *peer;

	struct list messages;
	size_t message_count, queued_bytes;
	size_t unread_cost; /* of the messages it sent */

	struct list unaccepted, in_listener;
	struct unix_socket *listener; /* while it waits to be accepted */
	unsigned unaccepted_count, backlog;
	struct waitq room;	 /* woken when a full backlog or queue of datagrams drains */
	struct waiter peer_room; /* on a datagram peer's room */

	struct unix_name name;
	bool is_in_table;	/* of abstract names */
	struct mutex bind_lock; /* A socket gets one name, and making it may sleep. */
	struct hash_node by_name;
	struct path node; /* of a socket that was bound to a path */

	uint32_t in_flight; /* how many references to its file are in messages */
	uint32_t held_from_outside;
	struct list in_collector;
	struct passed_files *held_sets; /* during a collection: those that it keeps alive, by next_held */
};

struct unix_message {
	struct list link;
	struct unix_socket *sender;
	struct passed_files *files;
	struct ucred credentials;
	ktime_t arrival; /* 0 unless the receiver asks for it */
	uint32_t size, consumed;
	uint8_t bytes[];
};

static inline struct unix_socket *unix_of(struct socket *socket)
{
	return container_of(socket, struct unix_socket, socket);
}

static inline struct unix_socket *unix_get(struct unix_socket *self)
{
	refcount_get(&self->refs);
	return self;
}

/* Accepts NULL. */
static inline void unix_put(struct unix_socket *self)
{
	if (self && refcount_put(&self->refs))
		heap_free(self);
}

static inline void unix_putp(struct unix_socket **self)
{
	unix_put(*self);
}
#define AUTO_UNIX __attribute__((cleanup(unix_putp)))

/* Whether a datagram socket takes messages from this sender. */
static inline bool unix_hears(const struct unix_socket *receiver, const struct unix_socket *sender)
{
	return !receiver->peer || receiver->peer == sender;
}

static inline bool unix_is_full_for(const struct unix_socket *receiver, const struct unix_socket *sender)
{
	return receiver->peer != sender && receiver->message_count > UNIX_MAX_DATAGRAMS;
}

static inline bool unix_is_writable(const struct unix_socket *self)
{
	return self->unread_cost * 4 <= (size_t)self->socket.options.send_buffer;
}

/* socket.c. Changes a datagram socket's peer, which may be NULL. May sleep. */
void unix_redirect(struct unix_socket *self, struct unix_socket *peer);

/* names.c */
int unix_bind(struct socket *socket, const struct socket_address *address);
/* Gives a socket that passes credentials a name, if it has none. */
MUST_CHECK int unix_name_for_credentials(struct unix_socket *self);
void unix_unbind(struct unix_socket *self);
/* Stores a new reference to the open socket of this type at address. May sleep. */
MUST_CHECK int unix_find(const struct socket_address *address, int type, struct unix_socket **found);
void unix_address(const struct unix_socket *self, struct socket_address *address);

/* messages.c */
ssize_t unix_send_stream(struct socket *socket, struct socket_message *message);
ssize_t unix_send_datagram(struct socket *socket, struct socket_message *message);
ssize_t unix_receive_stream(struct socket *socket, struct socket_message *message);
ssize_t unix_receive_datagram(struct socket *socket, struct socket_message *message);
/* May sleep. */
void unix_discard_messages(struct unix_socket *self);

/* in_flight.c: call these as files enter and leave a message. The first returns 0 or -ETOOMANYREFS. */
MUST_CHECK int unix_files_depart(struct unix_message *queued, struct unix_socket *receiver);
void unix_files_arrive(struct passed_files *set);
/* Has the sockets that only messages refer to closed soon. */
void unix_collect_soon(void);
