/*
 * udp: UDP and ping sockets. Private to net/.
 *
 * A ping socket sends ICMP echo requests whose identifier is its port, and receives the replies.
 * Sleeping: only receiving.
 */
#pragma once
#include "net/inet/inet.h"
#include "net/socket/datagram.h"

struct udp_socket {
	struct inet_socket inet;
	struct datagram_queue received, errors;
	int cork;
	struct outgoing *corked; /* the datagram that MSG_MORE or UDP_CORK is gathering */
};

struct outgoing {
	struct next_hop hop;
	struct datagram_header header;
	size_t size;
	uint8_t bytes[];
};

static inline struct udp_socket *udp_of(struct socket *socket)
{
	return container_of(socket, struct udp_socket, inet.socket);
}

static inline bool udp_is_connected(const struct inet_socket *inet)
{
	return !ip_is_any(&inet->remote.ip);
}

/* udp.c. Routes as inet_route does, and refuses a broadcast that was not allowed. */
MUST_CHECK int udp_route(const struct inet_socket *inet, const struct ip_address *ip, int index, struct next_hop *hop);
MUST_CHECK int udp_bind_if_needed(struct inet_socket *inet);

/* udp_send.c */
ssize_t udp_socket_send(struct socket *socket, struct socket_message *message);
/* Sends self->corked. */
MUST_CHECK int udp_transmit(struct udp_socket *self);

/* udp_receive.c */
ssize_t udp_socket_receive(struct socket *socket, struct socket_message *message);
/* Copies a multicast or broadcast to every socket that listens for it. */
void udp_deliver_to_all(const struct datagram_header *header, const void *bytes, size_t size);
