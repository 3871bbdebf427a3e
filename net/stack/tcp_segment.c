/* TCP headers and options, from and to the wire. */
#include "net/stack/tcp.h"

#define CHECKSUM_OFFSET 16
#define MAX_WINDOW_SCALE 14

enum { OPTION_END, OPTION_NOP, OPTION_MSS, OPTION_SCALE, OPTION_SACK_PERMITTED, OPTION_SACK, OPTION_TIMESTAMP = 8 };

/* An unknown option, or one of the wrong size, is passed over. */
static void parse_option(uint8_t kind, struct cursor value, struct segment *segment)
{
	if (kind == OPTION_MSS && value.left == 2) {
		segment->mss = cursor_be16(&value);
	} else if (kind == OPTION_SCALE && value.left == 1) {
		uint8_t scale = cursor_u8(&value);
		segment->has_scale = true;
		segment->scale = MIN(scale, MAX_WINDOW_SCALE);
	} else if (kind == OPTION_SACK_PERMITTED && !value.left) {
		segment->sack_permitted = true;
	} else if (kind == OPTION_TIMESTAMP && value.left == 8) {
		segment->has_timestamp = true;
		segment->timestamp = cursor_be32(&value);
		segment->echo = cursor_be32(&value);
	} else if (kind == OPTION_SACK && value.left % 8 == 0) {
		while (value.left && segment->sack_count < TCP_MAX_SACK_BLOCKS) {
			struct seq_range *block = &segment->sacks[segment->sack_count++];
			block->start = cursor_be32(&value);
			block->end = cursor_be32(&value);
		}
	}
}

static bool parse_options(struct cursor options, struct segment *segment)
{
	while (options.left) {
		uint8_t kind = cursor_u8(&options);
		if (kind == OPTION_END)
			break;
		if (kind == OPTION_NOP)
			continue;
		size_t size = cursor_u8(&options);
		if (size < 2)
			return false;
		struct cursor value = cursor_take(&options, size - 2);
		if (!value.bad)
			parse_option(kind, value, segment);
	}
	return !options.bad;
}

bool segment_parse(const struct packet *packet, struct segment *segment)
{
	*segment = (struct segment){.local.ip = packet->destination, .remote.ip = packet->source};
	struct cursor fields = packet->payload;
	segment->remote.port = cursor_be16(&fields);
	segment->local.port = cursor_be16(&fields);
	segment->seq = cursor_be32(&fields);
	segment->ack = cursor_be32(&fields);
	size_t header_size = (size_t)(cursor_u8(&fields) >> 4) * 4;
	segment->flags = cursor_u8(&fields);
	segment->window = cursor_be16(&fields);

	segment->data = packet->payload;
	struct cursor options = cursor_take(&segment->data, header_size);
	cursor_take(&options, TCP_HEADER_BYTES);
	return parse_options(options, segment) && packet_checksum_holds(packet);
}

/* Pads in front, so that each option fills whole words. */
static uint8_t *start_option(uint8_t *at, uint8_t kind, size_t value_size)
{
	for (size_t size = 2 + value_size; size % 4; size++)
		*at++ = OPTION_NOP;
	*at++ = kind;
	*at++ = 2 + value_size;
	return at;
}

static uint8_t *put_options(uint8_t *at, const struct segment *segment)
{
	if (segment->mss)
		at = put_be16(start_option(at, OPTION_MSS, 2), segment->mss);
	if (segment->sack_permitted)
		at = start_option(at, OPTION_SACK_PERMITTED, 0);
	if (segment->has_scale) {
		at = start_option(at, OPTION_SCALE, 1);
		*at++ = segment->scale;
	}
	if (segment->has_timestamp)
		at = put_be32(put_be32(start_option(at, OPTION_TIMESTAMP, 8), segment->timestamp), segment->echo);
	size_t blocks = MIN(segment->sack_count, TCP_MAX_SACK_BLOCKS - segment->has_timestamp);
	if (blocks)
		at = start_option(at, OPTION_SACK, blocks * 8);
	for (size_t i = 0; i < blocks; i++)
		at = put_be32(put_be32(at, segment->sacks[i].start), segment->sacks[i].end);
	return at;
}

void segment_send(struct stack *stack, const struct segment *segment, struct outgoing_packet *packet)
{
	packet->source = segment->local.ip;
	packet->destination = segment->remote.ip;
	packet->protocol = IPPROTO_TCP;
	packet->dont_fragment = true;
	packet->checksum_at = CHECKSUM_OFFSET;
	packet->header_size = put_options(packet->header + TCP_HEADER_BYTES, segment) - packet->header;

	uint8_t *at = put_be16(packet->header, segment->local.port);
	at = put_be16(at, segment->remote.port);
	at = put_be32(at, segment->seq);
	at = put_be32(at, segment->ack);
	*at++ = packet->header_size / 4 << 4;
	*at++ = segment->flags;
	put_be16(at, segment->window);
	ip_output(stack, packet);
}
