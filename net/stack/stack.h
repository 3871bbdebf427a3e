/*
 * stack: Ethernet, ARP, NDP, IPv4, IPv6, ICMP, UDP and TCP for one link, as a library of frames and time.
 *
 * It makes no host call and has no clock: its owner feeds it frames, and lends it the time, random numbers,
 * routes and ports through stack_ops. So the same code runs under the socket layer and in a simulation.
 *
 * Trust:     frames are hostile, and must lie in memory that nobody else writes.
 * Memory:    every table is bounded and every byte charged. Without memory a packet is dropped.
 * Reentry:   a callback may call only tcp_status, tcp_describe and, from `offer`, tcp_configure.
 * Sleeping:  never.
 */
#pragma once
#include <sys/uio.h>

#include "kernel/address.h"
#include "lib/cursor.h"
#include "net/interface/transport.h"

#define MAC_BYTES 6
#define ETHERNET_HEADER_BYTES 14
#define STACK_MIN_MTU 576
#define STACK_MAX_MTU 65535
#define STACK_MAX_ADDRESSES MAX_INTERFACE_ADDRESSES
#define FRAME_MAX_BYTES (ETHERNET_HEADER_BYTES + 40 + 65535)
#define FRAME_MAX_PARTS 8

struct stack;
struct tcp;

/* An outgoing frame. Its parts are borrowed for the call. */
struct frame {
	struct iovec parts[FRAME_MAX_PARTS];
	size_t part_count, size;
	/* Only with stack_config.offload, and only for TCP. */
	uint16_t checksum_start; /* unless 0, the link finishes the checksum of the segment that starts here */
	uint16_t segment_size;	 /* unless 0, the link cuts the payload (all but parts[0]) to this size */
};

/* What a link with offloads knows of an incoming frame. */
struct frame_hints {
	bool checksum_trusted;	/* the link vouches for the transport's checksum, which may be unfinished */
	uint16_t datagram_size; /* unless 0, a UDP payload is a run of datagrams of this size */
};

struct stack_ops {
	ktime_t (*now)(void *owner);
	uint32_t (*random)(void *owner);
	/* Asks for stack_advance at the deadline, in place of any earlier request. */
	void (*wake_at)(void *owner, ktime_t deadline);
	/* A frame that cannot be sent is simply lost. */
	void (*transmit)(void *owner, const struct frame *frame);
	/* Finds the gateway for a destination, or the destination itself. Returns false if there is no route. */
	bool (*route)(void *owner, const struct ip_address *destination, struct ip_address *neighbour);

	/* Returns -ECONNREFUSED if nobody is bound for it. */
	int (*deliver)(void *owner, const struct datagram_header *header, const void *bytes, size_t size);
	void (*undeliverable)(void *owner, const struct datagram_header *sent, int error, struct cursor quoted);

	/* Returns 0 and fills *options, -ECONNREFUSED to reset the peer, or another errno to let it try again. */
	int (*probe_listener)(void *owner, const struct endpoint *local, const struct endpoint *remote,
			      struct connection_options *options);
	/* Offers a connection that a peer made. On 0 it is the owner's until tcp_release. Fails as the probe does. */
	int (*offer)(void *owner, struct tcp *tcp, void **user);
	/* Reports TCP_EVENT_* bits for a connection that is not yet released. */
	void (*changed)(void *user, unsigned events);
};

struct stack_config {
	uint8_t mac[MAC_BYTES];
	uint32_t mtu;
	bool offload;
	const struct stack_ops *ops;
	void *owner;
};

struct stack_counters {
	uint64_t malformed; /* frames that break their protocol's rules, bad checksums included */
	uint64_t ignored;   /* well-formed, but not for us or of a protocol we do not speak */
	uint64_t dropped;   /* for want of memory, room in a table, a route or a neighbour */
	uint64_t retransmissions, timeouts, fast_recoveries;
};

/* NULL without memory. mtu is in STACK_MIN_MTU..STACK_MAX_MTU. */
MUST_CHECK struct stack *stack_create(const struct stack_config *config);
/* Every connection must have been released. */
void stack_destroy(struct stack *stack);
/* prefix is as users write it. Returns 0 or -ENOSPC. */
MUST_CHECK int stack_add_address(struct stack *stack, const struct ip_address *ip, unsigned prefix);
const struct stack_counters *stack_counters(const struct stack *stack);
/* The bytes that peers have yet to acknowledge, over all connections. *fins gets the count of such FINs. */
size_t stack_unacknowledged(const struct stack *stack, size_t *fins);

void stack_input(struct stack *stack, const void *frame, size_t size, struct frame_hints hints);
/* Ends a batch of input: sends the answers that it called for, and reports the changes. */
void stack_flush(struct stack *stack);
/* Does what is due by now. */
void stack_advance(struct stack *stack);

/* Sends UDP, or an ICMP echo request. Returns 0, -EMSGSIZE, -ENETUNREACH or -EINVAL. */
MUST_CHECK int stack_send_datagram(struct stack *stack, const struct datagram_header *header, const void *bytes,
				   size_t size);

enum {
	TCP_EVENT_ESTABLISHED = 1,
	TCP_EVENT_READABLE = 2,
	TCP_EVENT_WRITABLE = 4,
	TCP_EVENT_PEER_FINISHED = 8,
	TCP_EVENT_FAILED = 16,
};

struct tcp_status {
	struct endpoint local, remote;
	size_t readable, unacknowledged, unsent;
	bool writable;
	int error; /* positive, once it has failed */
};

/* Returns 0, -EADDRNOTAVAIL if the pair of endpoints is in use, -ENETUNREACH or -ENOMEM. */
MUST_CHECK int tcp_connect(struct stack *stack, const struct endpoint *local, const struct endpoint *remote,
			   const struct connection_options *options, void *user, struct tcp **tcp);
/* These return a count, -EAGAIN, -ENOMEM or -EFAULT. Flags are as in struct connection_ops, less MSG_OOB. */
MUST_CHECK ssize_t tcp_send(struct tcp *tcp, struct iter *from, int flags);
MUST_CHECK ssize_t tcp_receive(struct tcp *tcp, struct iter *to, int flags);
void tcp_configure(struct tcp *tcp, const struct connection_options *options);
/* Ends our stream after what was sent. */
void tcp_finish(struct tcp *tcp);
/* Gives the connection up. Unless reset, the stack still delivers what was sent, then finishes. */
void tcp_release(struct tcp *tcp, bool reset);
struct tcp_status tcp_status(const struct tcp *tcp);
void tcp_describe(const struct tcp *tcp, struct tcp_info *info);
