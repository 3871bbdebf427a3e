/* Builds IPv4 and IPv6 packets, cuts them into fragments where the path needs it, and remembers path MTUs. */
#include <netinet/ip.h>

#include "net/interface/checksum.h"
#include "net/stack/internal.h"

#define FRAGMENT_HEADER_BYTES 8
#define MAX_HEADER_BYTES (ETHERNET_HEADER_BYTES + IPV6_HEADER_BYTES + FRAGMENT_HEADER_BYTES + 60)
#define PATH_MTU_LIFETIME (600 * NS_PER_SEC)

uint32_t path_mtu(const struct stack *stack, const struct ip_address *destination)
{
	for (size_t i = 0; i < PATH_MTU_SLOTS; i++)
		if (stack->paths[i].expires > stack->now && ip_equal(&stack->paths[i].destination, destination))
			return stack->paths[i].mtu;
	return stack->config.mtu;
}

void path_mtu_lower(struct stack *stack, const struct ip_address *destination, uint32_t mtu)
{
	mtu = MAX(mtu, ip_is_v4(destination) ? STACK_MIN_MTU : IPV6_MIN_MTU);
	if (mtu >= path_mtu(stack, destination))
		return;
	struct path_mtu *slot = stack->paths;
	for (struct path_mtu *path = stack->paths; path < stack->paths + PATH_MTU_SLOTS; path++) {
		if (ip_equal(&path->destination, destination)) {
			slot = path;
			break;
		}
		if (path->expires < slot->expires)
			slot = path;
	}
	*slot = (struct path_mtu){*destination, mtu, stack->now + PATH_MTU_LIFETIME};
}

static uint8_t *put_ipv4_header(uint8_t *header, const struct outgoing_packet *packet, const struct fragment *fragment,
				size_t size)
{
	uint8_t *at = header;
	*at++ = 4 << 4 | IPV4_HEADER_BYTES / 4;
	*at++ = packet->traffic_class;
	at = put_be16(at, IPV4_HEADER_BYTES + size);
	at = put_be16(at, fragment->id);
	at = put_be16(at, (packet->dont_fragment ? IP_DF : 0) | (fragment->more ? IP_MF : 0) | fragment->offset / 8);
	*at++ = packet->hop_limit;
	*at++ = packet->protocol;
	uint8_t *checksum = at;
	at = put_be16(at, 0);
	at = put_be32(at, ip_to_v4(&packet->source));
	at = put_be32(at, ip_to_v4(&packet->destination));
	put_be16(checksum, checksum_of(header, IPV4_HEADER_BYTES));
	return at;
}

static uint8_t *put_ipv6_header(uint8_t *at, const struct outgoing_packet *packet, const struct fragment *fragment,
				size_t size)
{
	at = put_be32(at, 6U << 28 | packet->traffic_class << 20);
	at = put_be16(at, size + (fragment->present ? FRAGMENT_HEADER_BYTES : 0));
	*at++ = fragment->present ? IPPROTO_FRAGMENT : packet->protocol;
	*at++ = packet->hop_limit;
	at = mempcpy(at, &packet->source, sizeof packet->source);
	at = mempcpy(at, &packet->destination, sizeof packet->destination);
	if (!fragment->present)
		return at;
	*at++ = packet->protocol;
	*at++ = 0;
	at = put_be16(at, fragment->offset | fragment->more);
	return put_be32(at, fragment->id);
}

static void add_payload(struct frame *frame, const struct outgoing_packet *packet, size_t skip, size_t size)
{
	for (size_t i = 0; size; i++) {
		const struct iovec *part = &packet->payload[i];
		size_t skipped = MIN(skip, part->iov_len), taken = MIN(size, part->iov_len - skipped);
		if (taken)
			frame->parts[frame->part_count++] = (struct iovec){(uint8_t *)part->iov_base + skipped, taken};
		frame->size += taken;
		skip -= skipped;
		size -= taken;
	}
}

static bool link_finishes_checksum(const struct stack *stack, const struct outgoing_packet *packet)
{
	return stack->config.offload && packet->protocol == IPPROTO_TCP;
}

/* Sends size bytes from the fragment's offset, which counts the transport header in. */
static void send_piece(struct stack *stack, const struct outgoing_packet *packet, const struct ip_address *neighbour,
		       const struct fragment *fragment, size_t size)
{
	uint8_t headers[MAX_HEADER_BYTES] = {0};
	bool v4 = ip_is_v4(&packet->destination);
	uint8_t *at = put_be16(headers + ETHERNET_HEADER_BYTES - 2, v4 ? ETHERTYPE_IPV4 : ETHERTYPE_IPV6);
	at = v4 ? put_ipv4_header(at, packet, fragment, size) : put_ipv6_header(at, packet, fragment, size);

	struct frame frame = {.part_count = 1, .segment_size = packet->segment_size};
	if (link_finishes_checksum(stack, packet))
		frame.checksum_start = at - headers;
	size_t header_size = fragment->offset ? 0 : packet->header_size;
	at = mempcpy(at, packet->header, header_size);
	frame.size = at - headers;
	frame.parts[0] = (struct iovec){headers, frame.size};
	add_payload(&frame, packet, fragment->offset ? fragment->offset - packet->header_size : 0, size - header_size);
	neighbour_send(stack, neighbour, &frame);
}

static void fill_checksum(const struct stack *stack, struct outgoing_packet *packet)
{
	struct checksum checksum = {0};
	uint8_t *field = packet->header + packet->checksum_at;
	if (packet->protocol != IPPROTO_ICMP)
		checksum = checksum_pseudo_header(&packet->source, &packet->destination, packet->protocol,
						  packet->header_size + packet->payload_size);
	if (link_finishes_checksum(stack, packet)) {
		put_be16(field, ~checksum_finish(&checksum));
		return;
	}
	checksum_add(&checksum, packet->header, packet->header_size);
	for (size_t i = 0; i < packet->payload_parts; i++)
		checksum_add(&checksum, packet->payload[i].iov_base, packet->payload[i].iov_len);
	uint16_t value = checksum_finish(&checksum);
	put_be16(field, !value && packet->protocol == IPPROTO_UDP ? UINT16_MAX : value); /* to UDP, 0 means none */
}

int ip_output_via(struct stack *stack, struct outgoing_packet *packet, const struct ip_address *neighbour)
{
	bool v4 = ip_is_v4(&packet->destination);
	size_t size = packet->header_size + packet->payload_size;
	/* TCP has sized its segments already. */
	size_t room = packet->protocol == IPPROTO_TCP
			      ? size
			      : path_mtu(stack, &packet->destination) - ip_header_bytes(&packet->destination);
	if (size > IP_MAX_BYTES - (v4 ? IPV4_HEADER_BYTES : 0) || (size > room && packet->dont_fragment))
		return -EMSGSIZE;
	if (!packet->hop_limit)
		packet->hop_limit = DEFAULT_HOP_LIMIT;
	fill_checksum(stack, packet);

	struct fragment fragment = {.id = stack->next_ipv4_id++, .present = size > room};
	if (fragment.present) {
		room = align_down(room - (v4 ? 0 : FRAGMENT_HEADER_BYTES), 8);
		if (!v4)
			fragment.id = stack->config.ops->random(stack->config.owner);
	}
	do {
		fragment.more = size - fragment.offset > room;
		send_piece(stack, packet, neighbour, &fragment, MIN(room, size - fragment.offset));
		fragment.offset += room;
	} while (fragment.more);
	return 0;
}

int ip_output(struct stack *stack, struct outgoing_packet *packet)
{
	struct ip_address neighbour = packet->destination;
	if (!ip_is_multicast(&neighbour) && !stack_is_broadcast(stack, &neighbour) &&
	    !stack->config.ops->route(stack->config.owner, &packet->destination, &neighbour)) {
		stack->counters.dropped++;
		return -ENETUNREACH;
	}
	return ip_output_via(stack, packet, &neighbour);
}
