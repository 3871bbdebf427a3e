/*
 * The neighbour table, and the two protocols that fill it: ARP (RFC 826) and NDP (RFC 4861).
 *
 * Frames for an unknown neighbour wait while we ask. A known one is asked again once its entry is old, and
 * stays in use meanwhile. After three unanswered questions the entry goes and the waiting frames fail.
 */
#include <net/if_arp.h>
#include <netinet/icmp6.h>

#include "net/stack/internal.h"
#include "runtime/charge.h"

#define MAX_NEIGHBOURS 512
#define MAX_WAITING_BYTES (512 * 1024UL)
#define MAX_QUESTIONS 3
#define QUESTION_INTERVAL NS_PER_SEC
#define REACHABLE_TIME (30 * NS_PER_SEC)
#define NDP_HOP_LIMIT 255
#define NDP_OPTION_UNIT 8
#define NDP_SOLICITED 0x40000000
#define NDP_OVERRIDE 0x20000000

static const uint8_t broadcast_mac[MAC_BYTES] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

struct waiting_frame {
	struct list link;
	size_t size, header_size;
	uint16_t checksum_start, segment_size;
	uint8_t bytes[];
};

struct neighbour {
	struct hash_node node;
	struct list use;
	struct ip_address ip;
	uint8_t mac[MAC_BYTES];
	bool known;
	unsigned questions; /* unanswered so far */
	ktime_t reachable_until;
	struct stack_timer timer;
	struct list waiting;
};

static void transmit_to(struct stack *stack, const uint8_t *mac, struct frame *frame)
{
	memcpy(mempcpy(frame->parts[0].iov_base, mac, MAC_BYTES), stack->config.mac, MAC_BYTES);
	stack->config.ops->transmit(stack->config.owner, frame);
}

static struct neighbour *find(struct stack *stack, const struct ip_address *ip)
{
	struct hash_node *node = hash_first(&stack->neighbours, hash_bytes(ip, sizeof *ip, 0));
	for (; node; node = hash_next(node)) {
		struct neighbour *neighbour = container_of(node, struct neighbour, node);
		if (ip_equal(&neighbour->ip, ip))
			return neighbour;
	}
	return NULL;
}

static void free_waiting(struct stack *stack, struct waiting_frame *waiting)
{
	stack->bytes_awaiting_neighbours -= waiting->size;
	list_remove(&waiting->link);
	heap_free(waiting);
}

static void forget(struct stack *stack, struct neighbour *neighbour)
{
	list_for_each (waiting, &neighbour->waiting, struct waiting_frame, link) {
		stack->counters.dropped++;
		free_waiting(stack, waiting);
	}
	stack_timer_arm(stack, &neighbour->timer, NO_DEADLINE);
	hash_remove(&stack->neighbours, &neighbour->node);
	queue_remove(&stack->neighbours_by_use, &neighbour->use);
	heap_free(neighbour);
}

void neighbours_destroy(struct stack *stack)
{
	list_for_each (neighbour, &stack->neighbours_by_use.items, struct neighbour, use)
		forget(stack, neighbour);
	hash_destroy(&stack->neighbours);
}

static void arp_send(struct stack *stack, uint16_t operation, const struct ip_address *source,
		     const struct ip_address *target, const uint8_t *target_mac)
{
	uint8_t bytes[ETHERNET_HEADER_BYTES + 28] = {0};
	uint8_t *at = put_be16(bytes + ETHERNET_HEADER_BYTES - 2, ETHERTYPE_ARP);
	at = put_be16(at, ARPHRD_ETHER);
	at = put_be16(at, ETHERTYPE_IPV4);
	*at++ = MAC_BYTES;
	*at++ = sizeof(uint32_t);
	at = put_be16(at, operation);
	at = mempcpy(at, stack->config.mac, MAC_BYTES);
	at = put_be32(at, ip_to_v4(source));
	if (target_mac)
		memcpy(at, target_mac, MAC_BYTES);
	put_be32(at + MAC_BYTES, ip_to_v4(target));
	struct frame frame = {.parts = {{bytes, sizeof bytes}}, .part_count = 1, .size = sizeof bytes};
	transmit_to(stack, target_mac ? target_mac : broadcast_mac, &frame);
}

static void ndp_send(struct stack *stack, uint8_t type, uint32_t flags, const struct ip_address *source,
		     const struct ip_address *destination, const struct ip_address *target)
{
	struct outgoing_packet packet = {.source = *source,
					 .destination = *destination,
					 .protocol = IPPROTO_ICMPV6,
					 .hop_limit = NDP_HOP_LIMIT,
					 .header = {type},
					 .checksum_at = 2};
	uint8_t *at = put_be32(packet.header + 4, flags);
	at = mempcpy(at, target, sizeof *target);
	*at++ = type == ND_NEIGHBOR_SOLICIT ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR;
	*at++ = 1;
	at = mempcpy(at, stack->config.mac, MAC_BYTES);
	packet.header_size = at - packet.header;
	ip_output_via(stack, &packet, destination);
}

static void ask(struct stack *stack, struct neighbour *neighbour)
{
	neighbour->questions++;
	stack_timer_arm(stack, &neighbour->timer, stack->now + QUESTION_INTERVAL);
	const struct ip_address *ip = &neighbour->ip, *source = stack_source_for(stack, ip);
	if (!source)
		return;
	if (ip_is_v4(ip)) {
		arp_send(stack, ARPOP_REQUEST, source, ip, NULL);
		return;
	}
	struct ip_address solicited_node = {{0xff, 2, [11] = 1, 0xff, ip->bytes[13], ip->bytes[14], ip->bytes[15]}};
	ndp_send(stack, ND_NEIGHBOR_SOLICIT, 0, source, &solicited_node, ip);
}

static void question_timed_out(struct stack *stack, struct stack_timer *timer)
{
	struct neighbour *neighbour = container_of(timer, struct neighbour, timer);
	if (neighbour->questions < MAX_QUESTIONS) {
		ask(stack, neighbour);
		return;
	}
	list_for_each (waiting, &neighbour->waiting, struct waiting_frame, link) {
		struct cursor quote = cursor_over(waiting->bytes, waiting->size);
		cursor_take(&quote, ETHERNET_HEADER_BYTES);
		report_undeliverable(stack, quote, EHOSTUNREACH, 0);
	}
	forget(stack, neighbour);
}

static struct neighbour *add(struct stack *stack, const struct ip_address *ip)
{
	if (stack->neighbours_by_use.count == MAX_NEIGHBOURS)
		forget(stack, list_first(&stack->neighbours_by_use.items, struct neighbour, use));
	struct neighbour *neighbour = heap_alloc(sizeof *neighbour);
	if (!neighbour)
		return NULL;
	neighbour->ip = *ip;
	neighbour->timer.fire = question_timed_out;
	list_init(&neighbour->waiting);
	hash_insert(&stack->neighbours, &neighbour->node, hash_bytes(ip, sizeof *ip, 0));
	queue_append(&stack->neighbours_by_use, &neighbour->use);
	return neighbour;
}

static void hold_frame(struct stack *stack, struct neighbour *neighbour, const struct frame *frame)
{
	struct waiting_frame *waiting = NULL;
	if (frame->size <= MAX_WAITING_BYTES - stack->bytes_awaiting_neighbours)
		waiting = heap_alloc_raw(sizeof *waiting + frame->size);
	if (!waiting) {
		stack->counters.dropped++;
		return;
	}
	*waiting = (struct waiting_frame){.size = frame->size,
					  .header_size = frame->parts[0].iov_len,
					  .checksum_start = frame->checksum_start,
					  .segment_size = frame->segment_size};
	uint8_t *at = waiting->bytes;
	for (size_t i = 0; i < frame->part_count; i++)
		at = mempcpy(at, frame->parts[i].iov_base, frame->parts[i].iov_len);
	stack->bytes_awaiting_neighbours += frame->size;
	list_append(&neighbour->waiting, &waiting->link);
}

static void send_to_group(struct stack *stack, const struct ip_address *group, struct frame *frame)
{
	const uint8_t *ip = group->bytes;
	uint8_t v4[MAC_BYTES] = {0x01, 0x00, 0x5e, ip[13] & 0x7f, ip[14], ip[15]};
	uint8_t v6[MAC_BYTES] = {0x33, 0x33, ip[12], ip[13], ip[14], ip[15]};
	transmit_to(stack, ip_is_v4(group) ? v4 : v6, frame);
}

void neighbour_send(struct stack *stack, const struct ip_address *ip, struct frame *frame)
{
	if (ip_is_multicast(ip)) {
		send_to_group(stack, ip, frame);
		return;
	}
	if (stack_is_broadcast(stack, ip)) {
		transmit_to(stack, broadcast_mac, frame);
		return;
	}
	struct neighbour *neighbour = find(stack, ip);
	if (!neighbour && !(neighbour = add(stack, ip))) {
		stack->counters.dropped++;
		return;
	}
	list_remove(&neighbour->use);
	list_append(&stack->neighbours_by_use.items, &neighbour->use);
	if (neighbour->known)
		transmit_to(stack, neighbour->mac, frame);
	else
		hold_frame(stack, neighbour, frame);
	if (!neighbour->questions && stack->now >= neighbour->reachable_until)
		ask(stack, neighbour);
}

/* A stranger earns an entry only by talking to us. */
static void learn(struct stack *stack, const struct ip_address *ip, const uint8_t *mac, bool may_add)
{
	if ((mac[0] & 1) || ip_is_any(ip) || ip_is_multicast(ip) || stack_owns(stack, ip))
		return;
	struct neighbour *neighbour = find(stack, ip);
	if (!neighbour && (!may_add || !(neighbour = add(stack, ip))))
		return;
	memcpy(neighbour->mac, mac, MAC_BYTES);
	neighbour->known = true;
	neighbour->questions = 0;
	neighbour->reachable_until = stack->now + REACHABLE_TIME;
	stack_timer_arm(stack, &neighbour->timer, NO_DEADLINE);
	list_for_each (waiting, &neighbour->waiting, struct waiting_frame, link) {
		size_t header_size = waiting->header_size;
		struct frame frame = {
			.parts = {{waiting->bytes, header_size},
				  {waiting->bytes + header_size, waiting->size - header_size}},
			.part_count = 2,
			.size = waiting->size,
			.checksum_start = waiting->checksum_start,
			.segment_size = waiting->segment_size,
		};
		transmit_to(stack, mac, &frame);
		free_waiting(stack, waiting);
	}
}

void arp_input(struct stack *stack, struct cursor message)
{
	uint16_t hardware = cursor_be16(&message);
	uint16_t protocol = cursor_be16(&message);
	uint8_t hardware_size = cursor_u8(&message);
	uint8_t protocol_size = cursor_u8(&message);
	uint16_t operation = cursor_be16(&message);
	uint8_t mac[MAC_BYTES];
	cursor_copy(&message, mac, MAC_BYTES);
	struct ip_address sender = ip_from_v4(cursor_be32(&message));
	cursor_take(&message, MAC_BYTES);
	struct ip_address target = ip_from_v4(cursor_be32(&message));
	if (message.bad || hardware != ARPHRD_ETHER || protocol != ETHERTYPE_IPV4 || hardware_size != MAC_BYTES ||
	    protocol_size != sizeof(uint32_t) || (mac[0] & 1)) {
		stack->counters.malformed++;
		return;
	}
	bool asks_us = operation == ARPOP_REQUEST && stack_owns(stack, &target);
	learn(stack, &sender, mac, asks_us);
	if (asks_us)
		arp_send(stack, ARPOP_REPLY, &target, &sender, mac);
}

/* Returns false if the options are broken. *mac stays NULL if none of them has the type. */
static bool find_link_address(struct cursor options, uint8_t wanted, const uint8_t **mac)
{
	while (options.left) {
		uint8_t type = cursor_u8(&options);
		size_t units = cursor_u8(&options);
		if (!units)
			return false;
		struct cursor value = cursor_take(&options, units * NDP_OPTION_UNIT - 2);
		if (type == wanted && value.left == MAC_BYTES)
			*mac = value.at;
	}
	return !options.bad;
}

void ndp_input(struct stack *stack, const struct packet *packet, uint8_t type, struct cursor body)
{
	bool question = type == ND_NEIGHBOR_SOLICIT;
	struct ip_address target;
	const uint8_t *mac = NULL;
	cursor_be32(&body);
	cursor_copy(&body, &target, sizeof target);
	/* The full hop limit proves that no router passed it on. */
	if (packet->hop_limit != NDP_HOP_LIMIT || ip_is_multicast(&target) || ip_is_v4(&target) ||
	    !find_link_address(body, question ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR, &mac)) {
		stack->counters.malformed++;
		return;
	}
	if (!question) {
		if (mac)
			learn(stack, &target, mac, false);
		return;
	}
	if (!stack_owns(stack, &target)) {
		stack->counters.ignored++;
		return;
	}
	if (ip_is_any(&packet->source)) { /* the sender is checking whether our address is free */
		struct ip_address all_nodes = {{0xff, 2, [15] = 1}};
		ndp_send(stack, ND_NEIGHBOR_ADVERT, NDP_OVERRIDE, &target, &all_nodes, &target);
		return;
	}
	if (mac)
		learn(stack, &packet->source, mac, true);
	ndp_send(stack, ND_NEIGHBOR_ADVERT, NDP_SOLICITED | NDP_OVERRIDE, &target, &packet->source, &target);
}
