/*
 * datagram: a bounded queue of received messages, for UDP, ping and netlink sockets. Private to net/.
 *
 * Sleeping: only datagram_wait.
 */
#pragma once
#include "net/interface/transport.h"
#include "net/socket/family.h"

struct datagram {
	struct list link;
	struct datagram_header header; /* of an INET one */
	int error;		       /* of one in an error queue */
	ktime_t arrival;	       /* on the wall clock */
	size_t size;
	uint8_t bytes[];
};

struct datagram_queue {
	struct list datagrams;
	size_t cost;
	uint32_t drops;
};

static inline struct datagram *datagram_first(const struct datagram_queue *queue)
{
	return list_first(&queue->datagrams, struct datagram, link);
}

void datagram_queue_init(struct datagram_queue *queue);
void datagram_queue_clear(struct datagram_queue *queue);
/* Appends a copy. Gives NULL, and counts a drop, if the socket's receive buffer or memory is full. */
struct datagram *datagram_append(struct datagram_queue *queue, const struct socket *socket, const void *bytes,
				 size_t size);
void datagram_remove(struct datagram_queue *queue, struct datagram *datagram);
/* Waits as a receive with these flags does. Returns 1 once there is a datagram, 0 after shutdown, or an errno. */
MUST_CHECK int datagram_wait(const struct datagram_queue *queue, struct socket *socket, int flags);
