/* UDP in both directions, and the echo requests of ping sockets. */
#include "net/stack/internal.h"

/* UDP's header and ICMP's are the same size. */
#define HEADER_BYTES 8

struct datagram_header datagram_header_of(const struct packet *packet)
{
	return (struct datagram_header){.protocol = packet->protocol,
					.source.ip = packet->source,
					.destination.ip = packet->destination,
					.hop_limit = packet->hop_limit,
					.traffic_class = packet->traffic_class};
}

void udp_input(struct stack *stack, const struct packet *packet)
{
	struct datagram_header header = datagram_header_of(packet);
	struct cursor fields = packet->payload;
	header.source.port = cursor_be16(&fields);
	header.destination.port = cursor_be16(&fields);
	size_t size = cursor_be16(&fields);
	bool has_checksum = cursor_be16(&fields);

	struct packet trimmed = *packet;
	struct cursor all = packet->payload;
	struct cursor body = trimmed.payload = cursor_take(&all, size);
	cursor_take(&body, HEADER_BYTES);
	if (body.bad || !(has_checksum ? packet_checksum_holds(&trimmed) : ip_is_v4(&packet->source))) {
		stack->counters.malformed++;
		return;
	}
	size_t most = packet->hints.datagram_size ? packet->hints.datagram_size : body.left;
	int result;
	do {
		struct cursor one = cursor_take(&body, MIN(most, body.left));
		result = stack->config.ops->deliver(stack->config.owner, &header, one.at, one.left);
	} while (body.left && !result);
	if (result == -ECONNREFUSED)
		icmp_send_port_unreachable(stack, packet);
}

int stack_send_datagram(struct stack *stack, const struct datagram_header *header, const void *bytes, size_t size)
{
	stack_read_clock(stack);
	struct outgoing_packet packet = {.source = header->source.ip,
					 .destination = header->destination.ip,
					 .protocol = header->protocol,
					 .hop_limit = header->hop_limit,
					 .traffic_class = header->traffic_class,
					 .dont_fragment = header->dont_fragment,
					 .header_size = HEADER_BYTES};
	struct cursor body = cursor_over(bytes, size);
	if (size > IP_MAX_BYTES)
		return -EMSGSIZE;
	if (header->protocol == IPPROTO_UDP) {
		uint8_t *at = put_be16(packet.header, header->source.port);
		at = put_be16(at, header->destination.port);
		packet.checksum_at = put_be16(at, HEADER_BYTES + size) - packet.header;
	} else {
		cursor_copy(&body, packet.header, HEADER_BYTES);
		packet.checksum_at = 2;
		put_be16(put_be16(packet.header + packet.checksum_at, 0), header->source.port);
	}
	if (body.bad || !stack_owns(stack, &packet.source))
		return -EINVAL;
	outgoing_set_payload(&packet, body.at, body.left);
	return ip_output(stack, &packet);
}
