/*
 * Two packet stacks talk, while the input rewrites their frames, forges others and moves time.
 *
 * Covers: net/stack
 * Options: -max_len=2048
 */
#include <linux/tcp.h>
#include <stdlib.h>

#include "lib/cursor.h"
#include "net/interface/checksum.h"
#include "net/stack/internal.h"
#include "runtime/charge.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/harness.h"
#include "tests/unit/simulation.h"

enum { KEPT_FRAMES = 8, KEPT_BYTES = 1600, MAX_FRAMES = 400, IPV6_BYTES = 40 };

/* What was lately on the wire. Forgeries start from these, so their addresses and sequence numbers are right. */
static struct kept_frame {
	struct sim_node *to;
	size_t size;
	uint8_t bytes[KEPT_BYTES];
} kept[KEPT_FRAMES];
static size_t frame_count;
static uint32_t losses; /* a bit for each of the next frames */

void test_fail(const char *file, int line, const char *format, ...)
{
	fuzz_fail("%s:%d: the simulation's check failed", file, line);
}

void test_abandon(void)
{
	abort();
}

bool test_equal(const char *file, int line, const char *what, long long got, long long want)
{
	if (got != want)
		fuzz_fail("%s:%d: %s is %lld, not %lld", file, line, what, got, want);
	return true;
}

static bool keep(struct sim_node *sender, const uint8_t *bytes, size_t size)
{
	struct simulation *sim = sender->sim;
	struct kept_frame *frame = &kept[frame_count++ % KEPT_FRAMES];
	frame->to = sender == &sim->client ? &sim->server : &sim->client;
	frame->size = MIN(size, KEPT_BYTES);
	memcpy(frame->bytes, bytes, frame->size);
	bool lost = losses & 1;
	losses >>= 1;
	return !lost && frame_count < MAX_FRAMES;
}

static void repair_ip_header(struct kept_frame *frame)
{
	uint8_t *ip = frame->bytes + ETHERNET_HEADER_BYTES;
	size_t size = frame->size - MIN(frame->size, ETHERNET_HEADER_BYTES), header_size = (size_t)(*ip & 15) * 4;
	if (*ip >> 4 == 6)
		put_be16(ip + 4, size - IPV6_BYTES);
	if (*ip >> 4 != 4)
		return;
	put_be16(ip + 2, size);
	put_be16(ip + 10, 0);
	put_be16(ip + 10, checksum_of(ip, header_size));
}

/* The copy has the frame's exact size, so that the sanitizer sees any read past its end. */
static void deliver(struct kept_frame *frame, struct cursor *input)
{
	uint8_t how = cursor_u8(input);
	if (!(how & 1))
		repair_ip_header(frame);
	uint8_t *exact = malloc(MAX(frame->size, 1));
	FUZZ_CHECK(exact);
	memcpy(exact, frame->bytes, frame->size);
	stack_input(frame->to->stack, exact, frame->size, (struct frame_hints){!(how & 2), how >> 4});
	free(exact);
	if (!(how & 4))
		stack_flush(frame->to->stack);
}

static void append(struct kept_frame *frame, const void *bytes, size_t size)
{
	size = MIN(size, KEPT_BYTES - frame->size);
	if (size)
		memcpy(frame->bytes + frame->size, bytes, size);
	frame->size += size;
}

static void append_input(struct kept_frame *frame, struct cursor *input)
{
	size_t size = cursor_u8(input);
	struct cursor part = cursor_take(input, MIN(size, input->left));
	append(frame, part.at, part.left);
}

static struct kept_frame recent(struct cursor *input)
{
	return kept[(frame_count - 1 - cursor_u8(input)) % KEPT_FRAMES];
}

static void resend_changed(struct cursor *input)
{
	struct kept_frame frame = recent(input);
	uint8_t changes = cursor_u8(input);
	for (int i = changes & 7; i; i--) {
		uint8_t place = cursor_u8(input) & 127;
		frame.bytes[place] += cursor_u8(input);
	}
	if (changes & 8) {
		size_t size = cursor_u8(input);
		frame.size = MIN(frame.size, size);
		append_input(&frame, input);
	}
	deliver(&frame, input);
}

/* Keeps a frame's IP header, and puts the input behind it. An ICMP error then quotes what its receiver sent. */
static void send_other_protocol(struct cursor *input)
{
	struct kept_frame frame = recent(input), quoted = recent(input);
	uint8_t *ip = frame.bytes + ETHERNET_HEADER_BYTES;
	bool ipv6 = *ip >> 4 == 6;
	frame.size = ETHERNET_HEADER_BYTES + (ipv6 ? IPV6_BYTES : IPV4_HEADER_BYTES);
	ip[ipv6 ? 6 : 9] = cursor_u8(input);
	uint8_t how = cursor_u8(input);
	if (how & 1)
		cursor_copy(input, ip + (ipv6 ? 7 : 6), ipv6 ? 1 : 2); /* the hop limit, or a fragment's place */
	append_input(&frame, input);
	if (how & 2)
		append(&frame, quoted.bytes + ETHERNET_HEADER_BYTES, how >> 1);
	deliver(&frame, input);
}

static void send_datagram(struct sim_node *from, struct sim_node *to, struct cursor *input)
{
	static const uint8_t zeros[UINT16_MAX];
	uint8_t how = cursor_u8(input);
	struct datagram_header header = {
		.source = {from->ip, SIM_UDP_PORT},
		.destination = {to->ip, SIM_UDP_PORT + (how & 1)},
		.protocol = how & 2 ? IPPROTO_ICMP : IPPROTO_UDP,
	};
	header.destination.ip.bytes[15] += how >> 2;
	size_t size = cursor_le16(input);
	FUZZ_CHECK(stack_send_datagram(from->stack, &header, zeros, size) <= 0);
}

static void configure(struct sim_node *node, struct cursor *input)
{
	struct connection_options *options = &node->options;
	options->send_buffer = 4608 << (cursor_u8(input) & 7);
	options->receive_buffer = 2304 << (cursor_u8(input) & 7);
	uint8_t flags = cursor_u8(input);
	options->receive_buffer_is_set = flags & 1;
	options->no_delay = flags & 2;
	options->cork = flags & 4;
	options->keep_alive = flags & 8;
	options->max_segment = flags & 16 ? 88 : 0;
	options->user_timeout_ms = flags & 32 ? 500 : 0;
	options->keep_idle_s = options->keep_interval_s = options->keep_count = 1 + (flags >> 6);
	if (!node->app.tcp)
		return;
	tcp_configure(node->app.tcp, options);
	tcp_describe(node->app.tcp, &(struct tcp_info){0});
	FUZZ_CHECK(tcp_status(node->app.tcp).error >= 0);
}

static void act(struct simulation *sim, struct cursor *input)
{
	uint8_t choice = cursor_u8(input);
	struct sim_node *node = choice & 16 ? &sim->server : &sim->client;
	struct sim_node *peer = choice & 16 ? &sim->client : &sim->server;
	bool flag = choice & 32;
	switch (choice & 15) {
	case 0 ... 2:
		resend_changed(input);
		break;
	case 3 ... 4:
		send_other_protocol(input);
		break;
	case 5:
		send_datagram(node, peer, input);
		break;
	case 6:
		losses = cursor_le32(input);
		break;
	case 7:
		node->app.to_send += cursor_le16(input);
		node->app.paused = flag;
		node->app.keeps_open = choice & 64;
		break;
	case 8:
		configure(node, input);
		break;
	case 9:
		sim_release(node, flag);
		break;
	case 10:
		node->listener_verdict = flag ? -EAGAIN : 0;
		charge_set_limit(choice & 64 ? charge_usage()->used + cursor_le16(input) : SIZE_MAX);
		break;
	case 11:
		sim_run(sim, NS_PER_MS << cursor_u8(input) % 20);
		break;
	default:
		sim_run(sim, NS_PER_MS);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over(data, size);
	uint8_t kind = cursor_u8(&input);
	struct sim_wire wire = {.ipv6 = kind & 1, .offload = kind & 2, .strips_options = kind & 4, .wraps = kind & 8};
	struct simulation *sim = sim_create(1, wire);
	sim->tap = keep;
	frame_count = losses = 0;
	for (size_t i = 0; i < KEPT_FRAMES; i++)
		kept[i] = (struct kept_frame){.to = &sim->server};
	sim_connect(sim, 3000, 3000);
	sim->client.app.keeps_open = sim->server.app.keeps_open = true;
	sim_run(sim, (kind >> 4) * NS_PER_MS);
	while (input.left && frame_count < MAX_FRAMES)
		act(sim, &input);
	stack_flush(sim->client.stack);
	stack_flush(sim->server.stack);
	sim_destroy(sim);
	charge_set_limit(SIZE_MAX);
	return 0;
}
