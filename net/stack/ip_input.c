/* Parses IPv4 and IPv6 headers, and passes what is ours up. The stack is a host: it never forwards. */
#include <netinet/ip.h>

#include "net/interface/checksum.h"
#include "net/stack/internal.h"

#define MAX_EXTENSION_HEADERS 8
#define IPV6_FRAGMENT_OFFSET 0xfff8
#define IPV6_MORE_FRAGMENTS 1

/* A quote is cut short, so its length field may promise more than there is. */
static bool parse_ipv4(struct cursor bytes, bool quoted, struct packet *packet, struct fragment *fragment)
{
	struct cursor fields = bytes;
	uint8_t version_and_size = cursor_u8(&fields);
	packet->traffic_class = cursor_u8(&fields);
	size_t total = cursor_be16(&fields);
	fragment->id = cursor_be16(&fields);
	uint16_t place = cursor_be16(&fields);
	packet->hop_limit = cursor_u8(&fields);
	packet->protocol = cursor_u8(&fields);
	cursor_be16(&fields);
	packet->source = ip_from_v4(cursor_be32(&fields));
	packet->destination = ip_from_v4(cursor_be32(&fields));

	packet->payload = packet->original = cursor_take(&bytes, quoted ? MIN(total, bytes.left) : total);
	struct cursor header = cursor_take(&packet->payload, (size_t)(version_and_size & 0xf) * 4);
	fragment->offset = (place & IP_OFFMASK) * 8;
	fragment->more = place & IP_MF;
	fragment->present = fragment->offset || fragment->more;
	return version_and_size >> 4 == 4 && header.left >= IPV4_HEADER_BYTES &&
	       (quoted || !checksum_of(header.at, header.left));
}

/* The top two bits of an option's type say whether a host that does not know it may go on. */
static bool options_are_skippable(struct cursor options)
{
	while (options.left) {
		uint8_t type = cursor_u8(&options);
		if (type >> 6)
			return false;
		if (type)
			cursor_take(&options, cursor_u8(&options));
	}
	return !options.bad;
}

/* Stops at the transport header, or after the header of a real fragment. */
static bool skip_extension_headers(struct packet *packet, struct fragment *fragment)
{
	struct cursor *bytes = &packet->payload;
	for (int count = 0; count < MAX_EXTENSION_HEADERS; count++) {
		uint8_t type = packet->protocol;
		if (fragment->present || (type != IPPROTO_HOPOPTS && type != IPPROTO_DSTOPTS &&
					  type != IPPROTO_ROUTING && type != IPPROTO_FRAGMENT))
			return !bytes->bad;
		packet->protocol = cursor_u8(bytes);
		size_t units = cursor_u8(bytes);
		struct cursor body = cursor_take(bytes, type == IPPROTO_FRAGMENT ? 6 : units * 8 + 6);
		if (type == IPPROTO_FRAGMENT) {
			uint16_t place = cursor_be16(&body);
			fragment->id = cursor_be32(&body);
			fragment->offset = place & IPV6_FRAGMENT_OFFSET;
			fragment->more = place & IPV6_MORE_FRAGMENTS;
			fragment->present = fragment->offset || fragment->more;
		} else if (type == IPPROTO_ROUTING) {
			uint8_t segments_left = cursor_be16(&body);
			if (segments_left)
				return false;
		} else if (!options_are_skippable(body) || (type == IPPROTO_HOPOPTS && count)) {
			return false;
		}
	}
	return false;
}

static bool parse_ipv6(struct cursor bytes, bool quoted, struct packet *packet, struct fragment *fragment)
{
	packet->original = bytes;
	uint32_t first_word = cursor_be32(&bytes);
	size_t size = cursor_be16(&bytes);
	packet->traffic_class = first_word >> 20;
	packet->protocol = cursor_u8(&bytes);
	packet->hop_limit = cursor_u8(&bytes);
	cursor_copy(&bytes, &packet->source, sizeof packet->source);
	cursor_copy(&bytes, &packet->destination, sizeof packet->destination);
	packet->payload = cursor_take(&bytes, quoted ? MIN(size, bytes.left) : size);
	/* A mapped address on the wire would pose as IPv4. */
	return first_word >> 28 == 6 && !ip_is_v4(&packet->source) && !ip_is_v4(&packet->destination) &&
	       skip_extension_headers(packet, fragment);
}

bool ip_parse_quote(struct cursor bytes, struct packet *packet)
{
	struct fragment fragment = {0};
	struct cursor first = bytes;
	*packet = (struct packet){0};
	bool parsed = cursor_u8(&first) >> 4 == 4 ? parse_ipv4(bytes, true, packet, &fragment)
						  : parse_ipv6(bytes, true, packet, &fragment);
	return parsed && !fragment.offset;
}

bool packet_checksum_holds(const struct packet *packet)
{
	struct checksum checksum = {0};
	if (packet->hints.checksum_trusted)
		return true;
	if (packet->protocol != IPPROTO_ICMP)
		checksum = checksum_pseudo_header(&packet->source, &packet->destination, packet->protocol,
						  packet->payload.left);
	checksum_add(&checksum, packet->payload.at, packet->payload.left);
	return !checksum_finish(&checksum);
}

void ip_deliver(struct stack *stack, struct packet *packet)
{
	bool v4 = ip_is_v4(&packet->source);
	struct fragment nested = {0};
	/* After reassembly, more extension headers may come first. */
	if (!v4 && (!skip_extension_headers(packet, &nested) || nested.present))
		stack->counters.malformed++;
	else if (packet->protocol == IPPROTO_TCP && !packet->to_group && !ip_is_any(&packet->source))
		tcp_input(stack, packet);
	else if (packet->protocol == IPPROTO_UDP)
		udp_input(stack, packet);
	else if (packet->protocol == (v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6))
		icmp_input(stack, packet);
	else
		stack->counters.ignored++;
}

/* Sockets trust loopback addresses and our own to be the sandbox itself, so they must not come off the wire. */
static bool source_is_impossible(const struct stack *stack, const struct ip_address *source)
{
	return ip_is_loopback(source) || ip_is_multicast(source) || stack_is_broadcast(stack, source) ||
	       stack_owns(stack, source);
}

void ip_input(struct stack *stack, struct cursor bytes, uint16_t ethertype, struct frame_hints hints)
{
	struct packet packet = {.hints = hints};
	struct fragment fragment = {0};
	bool parsed = ethertype == ETHERTYPE_IPV4 ? parse_ipv4(bytes, false, &packet, &fragment)
						  : parse_ipv6(bytes, false, &packet, &fragment);
	if (!parsed || source_is_impossible(stack, &packet.source)) {
		stack->counters.malformed++;
		return;
	}
	packet.to_group = ip_is_multicast(&packet.destination) || stack_is_broadcast(stack, &packet.destination);
	if (!packet.to_group && !stack_owns(stack, &packet.destination))
		stack->counters.ignored++;
	else if (fragment.present)
		reassembly_input(stack, &packet, &fragment);
	else
		ip_deliver(stack, &packet);
}
