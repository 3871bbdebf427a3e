/* internal: what the layers of the packet stack share. The contract is stack.h's. */
#pragma once
#include <netinet/in.h>

#include "lib/cursor.h"
#include "lib/list.h"
#include "lib/tree.h"
#include "net/stack/stack.h"
#include "runtime/hash.h"

#define ETHERTYPE_IPV4 0x0800
#define ETHERTYPE_ARP 0x0806
#define ETHERTYPE_IPV6 0x86dd
#define IPV4_HEADER_BYTES 20
#define IPV6_HEADER_BYTES 40
#define IPV6_MIN_MTU 1280
#define IP_MAX_BYTES 65535
#define PATH_MTU_SLOTS 16

/* A zeroed timer is disarmed. */
struct stack_timer {
	struct tree_node node;
	void (*fire)(struct stack *stack, struct stack_timer *timer);
};

struct path_mtu {
	struct ip_address destination;
	uint32_t mtu;
	ktime_t expires;
};

/* A list with a length, oldest first. */
struct queue {
	struct list items;
	size_t count;
};

struct stack {
	struct stack_config config;
	struct stack_counters counters;
	ktime_t now; /* read once on each call into the stack */
	struct tree timers;
	ktime_t wake_requested;

	struct interface_address addresses[STACK_MAX_ADDRESSES];
	size_t address_count;
	struct path_mtu paths[PATH_MTU_SLOTS];
	uint16_t next_ipv4_id;
	ktime_t errors_spent_until; /* the token bucket of ICMP errors */

	struct hash_table neighbours;
	struct queue neighbours_by_use;
	size_t bytes_awaiting_neighbours;
	struct queue reassemblies;

	struct hash_table connections;
	struct list all_connections, touched_connections;
	struct queue half_open, time_wait;
	uint32_t timestamp_offset;
	bool offering; /* a new connection is being handed to the owner, in the middle of its input */
};

/* An incoming IP packet, after its headers. */
struct packet {
	struct ip_address source, destination;
	uint8_t protocol, hop_limit, traffic_class;
	struct frame_hints hints;
	bool to_group;		/* multicast or broadcast, which never earns an error */
	struct cursor original; /* from the IP header on, for ICMP to quote */
	struct cursor payload;
};

/* Where a fragment belongs. */
struct fragment {
	uint32_t id, offset;
	bool present, more;
};

/* An outgoing IP packet. */
struct outgoing_packet {
	struct ip_address source, destination;
	uint8_t protocol, hop_limit, traffic_class; /* hop_limit 0: the default */
	bool dont_fragment;
	uint8_t header[60]; /* the transport's, with a zero checksum */
	size_t header_size, checksum_at;
	struct iovec payload[FRAME_MAX_PARTS - 2];
	size_t payload_parts, payload_size;
	uint16_t segment_size; /* TCP: the payload is several segments of this size */
};

/* These write big-endian values and return the next position. */
static inline uint8_t *put_be16(uint8_t *at, uint16_t value)
{
	value = htobe16(value);
	return mempcpy(at, &value, sizeof value);
}

static inline uint8_t *put_be32(uint8_t *at, uint32_t value)
{
	value = htobe32(value);
	return mempcpy(at, &value, sizeof value);
}

static inline size_t ip_header_bytes(const struct ip_address *ip)
{
	return ip_is_v4(ip) ? IPV4_HEADER_BYTES : IPV6_HEADER_BYTES;
}

static inline void queue_append(struct queue *queue, struct list *link)
{
	list_append(&queue->items, link);
	queue->count++;
}

static inline void queue_remove(struct queue *queue, struct list *link)
{
	list_remove(link);
	queue->count--;
}

/* stack.c */
void stack_read_clock(struct stack *stack);
/* NO_DEADLINE disarms. */
void stack_timer_arm(struct stack *stack, struct stack_timer *timer, ktime_t deadline);
bool stack_owns(const struct stack *stack, const struct ip_address *ip);
bool stack_is_broadcast(const struct stack *stack, const struct ip_address *ip);
/* Our address for talking to a peer; NULL if we have none of its version. */
const struct ip_address *stack_source_for(const struct stack *stack, const struct ip_address *peer);

/* neighbour.c */
void neighbour_send(struct stack *stack, const struct ip_address *neighbour, struct frame *frame);
void arp_input(struct stack *stack, struct cursor message);
/* body follows the ICMPv6 checksum. */
void ndp_input(struct stack *stack, const struct packet *packet, uint8_t type, struct cursor body);
void neighbours_destroy(struct stack *stack);

/* ip_input.c */
void ip_input(struct stack *stack, struct cursor bytes, uint16_t ethertype, struct frame_hints hints);
/* Parses the start of a packet that we sent, as an ICMP error quotes it. */
MUST_CHECK bool ip_parse_quote(struct cursor bytes, struct packet *packet);
void ip_deliver(struct stack *stack, struct packet *packet);
/* Checks the checksum of TCP, UDP, ICMP or ICMPv6. */
bool packet_checksum_holds(const struct packet *packet);

/* ip_output.c */
/* Fills the checksum in. Returns 0, -EMSGSIZE or -ENETUNREACH. */
int ip_output(struct stack *stack, struct outgoing_packet *packet);
/* The same, straight to a neighbour on the link. */
int ip_output_via(struct stack *stack, struct outgoing_packet *packet, const struct ip_address *neighbour);
uint32_t path_mtu(const struct stack *stack, const struct ip_address *destination);
void path_mtu_lower(struct stack *stack, const struct ip_address *destination, uint32_t mtu);

static inline void outgoing_set_payload(struct outgoing_packet *packet, const void *bytes, size_t size)
{
	packet->payload[0] = (struct iovec){(void *)bytes, size};
	packet->payload_parts = size ? 1 : 0;
	packet->payload_size = size;
}

/* reassembly.c */
void reassembly_input(struct stack *stack, const struct packet *packet, const struct fragment *fragment);
void reassemblies_destroy(struct stack *stack);

/* icmp.c */
void icmp_input(struct stack *stack, const struct packet *packet);
void icmp_send_port_unreachable(struct stack *stack, const struct packet *packet);
/* Tells the sender of a packet, given from its IP header on, why it failed. */
void report_undeliverable(struct stack *stack, struct cursor quote, int error, uint32_t mtu);

/* datagram.c */
void udp_input(struct stack *stack, const struct packet *packet);
/* The addresses and IP fields of a packet, with no ports yet. */
struct datagram_header datagram_header_of(const struct packet *packet);

/* tcp*.c */
void tcp_input(struct stack *stack, const struct packet *packet);
/* EMSGSIZE says that the path's MTU is `mtu`. */
void tcp_input_error(struct stack *stack, const struct packet *sent, int error, uint32_t mtu);
void tcp_settle_touched(struct stack *stack);
void tcp_destroy_all(struct stack *stack);
