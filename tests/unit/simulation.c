#include "tests/unit/simulation.h"

#include <stdlib.h>

#include "net/interface/checksum.h"
#include "net/stack/internal.h"
#include "runtime/charge.h"
#include "tests/support/harness.h"

#define MTU 1500
#define CLIENT_PORT 40000
#define MAX_PER_CALL 70000
#define PATTERN_PERIOD 65521

struct sim_frame {
	struct tree_node node;
	struct sim_node *to;
	bool trusted;
	size_t size;
	uint8_t bytes[];
};

static uint8_t pattern[PATTERN_PERIOD + MAX_PER_CALL];

uint32_t sim_random(struct simulation *sim, uint32_t below)
{
	sim->random = sim->random * 6364136223846793005ULL + 1442695040888963407ULL;
	return (sim->random >> 32) * below >> 32;
}

static bool chance(struct simulation *sim, unsigned percent)
{
	return sim_random(sim, 100) < percent;
}

static struct sim_node *peer_of(struct sim_node *node)
{
	return node == &node->sim->client ? &node->sim->server : &node->sim->client;
}

static void fix_ipv4_checksum(uint8_t *frame)
{
	uint8_t *header = frame + ETHERNET_HEADER_BYTES;
	put_be16(header + 10, 0);
	put_be16(header + 10, checksum_of(header, IPV4_HEADER_BYTES));
}

/* Mutated frames get past the checksums, so that they reach the parsers and the state behind them. */
static void mutate(struct simulation *sim, struct sim_frame *frame)
{
	for (uint32_t changes = 1 + sim_random(sim, 3); changes; changes--) {
		uint8_t *byte = &frame->bytes[sim_random(sim, MIN(frame->size, 110))];
		*byte = chance(sim, 50) ? *byte ^ 1 << sim_random(sim, 8) : sim_random(sim, 256);
	}
	if (!sim->wire.ipv6 && frame->bytes[ETHERNET_HEADER_BYTES] >> 4 == 4)
		fix_ipv4_checksum(frame->bytes);
	if (chance(sim, 10))
		frame->size = sim_random(sim, frame->size);
	frame->trusted = true;
}

static void strip_syn_options(struct simulation *sim, struct sim_frame *frame)
{
	uint8_t *ip = frame->bytes + ETHERNET_HEADER_BYTES, *tcp = ip + (sim->wire.ipv6 ? 40 : 20);
	if (*ip >> 4 != (sim->wire.ipv6 ? 6 : 4) || ip[sim->wire.ipv6 ? 6 : 9] != IPPROTO_TCP || !(tcp[13] & 2))
		return;
	uint8_t *after_mss = tcp + 24;
	memset(after_mss, 1, frame->bytes + frame->size - after_mss);
	frame->trusted = true;
}

static void put_on_wire(struct sim_node *from, const uint8_t *bytes, size_t size, bool trusted)
{
	struct simulation *sim = from->sim;
	struct sim_frame *frame = malloc(sizeof *frame + size);
	ASSERT(frame);
	*frame = (struct sim_frame){.to = peer_of(from), .trusted = trusted, .size = size};
	memcpy(frame->bytes, bytes, size);
	if (sim->wire.strips_options)
		strip_syn_options(sim, frame);
	/* ARP has no checksum, and offload leaves TCP's unfinished. */
	if (!frame->trusted && bytes[ETHERNET_HEADER_BYTES] && chance(sim, sim->wire.bit_flips))
		frame->bytes[sim_random(sim, size)] ^= 1 << sim_random(sim, 8);
	if (chance(sim, sim->wire.mutation))
		mutate(sim, frame);
	tree_insert(&sim->frames, &frame->node, sim->now + sim->wire.delay + sim_random(sim, sim->wire.jitter));
}

static void transmit(void *owner, const struct frame *frame)
{
	static uint8_t bytes[FRAME_MAX_BYTES];
	struct sim_node *node = owner;
	struct simulation *sim = node->sim;
	uint8_t *at = bytes;
	for (size_t i = 0; i < frame->part_count; i++)
		at = mempcpy(at, frame->parts[i].iov_base, frame->parts[i].iov_len);
	ASSERT_EQ(at - bytes, frame->size);
	size_t on_wire = frame->segment_size ? frame->parts[0].iov_len + frame->segment_size : frame->size;
	ASSERT(on_wire <= ETHERNET_HEADER_BYTES + MTU);
	node->frames_sent++;
	if ((sim->tap && !sim->tap(node, bytes, frame->size)) || chance(sim, sim->wire.loss))
		return;
	for (int copies = 1 + chance(sim, sim->wire.duplication); copies; copies--)
		put_on_wire(node, bytes, frame->size, frame->checksum_start);
}

static ktime_t now(void *owner)
{
	return ((struct sim_node *)owner)->sim->now;
}

static uint32_t random_word(void *owner)
{
	struct simulation *sim = ((struct sim_node *)owner)->sim;
	return UINT32_MAX - sim_random(sim, sim->wire.wraps ? 3000 : UINT32_MAX);
}

static void wake_at(void *owner, ktime_t deadline)
{
	((struct sim_node *)owner)->wake_at = deadline;
}

static bool route(void *owner, const struct ip_address *destination, struct ip_address *neighbour)
{
	*neighbour = *destination;
	return true;
}

static int deliver(void *owner, const struct datagram_header *header, const void *bytes, size_t size)
{
	struct sim_node *node = owner;
	if (header->destination.port != SIM_UDP_PORT)
		return -ECONNREFUSED;
	node->header = *header;
	memcpy(node->datagram, bytes, node->datagram_size = size);
	node->datagram_count++;
	return 0;
}

static void undeliverable(void *owner, const struct datagram_header *sent, int error, struct cursor quoted)
{
	struct sim_node *node = owner;
	node->header = *sent;
	node->datagram_error = error;
}

static int probe_listener(void *owner, const struct endpoint *local, const struct endpoint *remote,
			  struct connection_options *options)
{
	*options = ((struct sim_node *)owner)->options;
	return local->port == SIM_TCP_PORT ? 0 : -ECONNREFUSED;
}

static int offer(void *owner, struct tcp *tcp, void **user)
{
	struct sim_node *node = owner;
	if (node->app.tcp || node->listener_verdict)
		return node->app.tcp ? -ECONNREFUSED : node->listener_verdict;
	node->app.tcp = tcp;
	node->app.events = TCP_EVENT_ESTABLISHED | TCP_EVENT_WRITABLE;
	*user = &node->app;
	return 0;
}

static void changed(void *user, unsigned events)
{
	((struct sim_app *)user)->events |= events | (events & TCP_EVENT_ESTABLISHED ? TCP_EVENT_WRITABLE : 0);
}

static void start_node(struct simulation *sim, struct sim_node *node, uint8_t number)
{
	static const struct stack_ops ops = {now,     random_word,   wake_at,	     transmit, route,
					     deliver, undeliverable, probe_listener, offer,    changed};
	node->sim = sim;
	node->wake_at = NO_DEADLINE;
	node->ip = sim->wire.ipv6 ? (struct ip_address){{0xfd, [15] = number}} : ip_from_v4(0xc0000200 + number);
	node->options = (struct connection_options){.send_buffer = 1 << 18, .receive_buffer = 1 << 18, .syn_count = 6};
	node->stack = stack_create(&(struct stack_config){{2, 0, 0, 0, 0, number}, MTU, sim->wire.offload, &ops, node});
	ASSERT(node->stack);
	ASSERT_EQ(stack_add_address(node->stack, &node->ip, sim->wire.ipv6 ? 64 : 24), 0);
}

struct simulation *sim_create(uint64_t seed, struct sim_wire wire)
{
	struct simulation *sim = calloc(1, sizeof *sim);
	ASSERT(sim);
	for (size_t i = 0; !pattern[sizeof pattern - 1] && i < sizeof pattern; i++)
		pattern[i] = i < PATTERN_PERIOD ? 1 + sim_random(sim, 255) : pattern[i - PATTERN_PERIOD];
	sim->wire = wire;
	sim->wire.delay = wire.delay ? wire.delay : NS_PER_MS;
	sim->random = seed;
	sim->now = NS_PER_MS;
	start_node(sim, &sim->client, 1);
	start_node(sim, &sim->server, 2);
	return sim;
}

void sim_release(struct sim_node *node, bool reset)
{
	if (node->app.tcp)
		tcp_release(node->app.tcp, reset);
	node->app.tcp = NULL;
}

void sim_destroy(struct simulation *sim)
{
	sim_release(&sim->client, true);
	sim_release(&sim->server, true);
	stack_destroy(sim->client.stack);
	stack_destroy(sim->server.stack);
	for (struct tree_node *node; (node = tree_first(&sim->frames));) {
		tree_remove(&sim->frames, node);
		free(container_of(node, struct sim_frame, node));
	}
	free(sim);
	EXPECT_EQ(charge_usage()->used, 0);
}

void sim_connect(struct simulation *sim, size_t from_client, size_t from_server)
{
	struct sim_node *client = &sim->client;
	struct endpoint local = {client->ip, CLIENT_PORT}, remote = {sim->server.ip, SIM_TCP_PORT};
	client->app = (struct sim_app){.to_send = from_client};
	sim->server.app = (struct sim_app){.to_send = from_server};
	ASSERT_EQ(tcp_connect(client->stack, &local, &remote, &client->options, &client->app, &client->app.tcp), 0);
}

/* It acts only on events, as a blocked guest would, so a missing event shows as a stall. */
static void run_app(struct simulation *sim, struct sim_app *app)
{
	static uint8_t bytes[MAX_PER_CALL];
	while (app->tcp && (app->events & TCP_EVENT_READABLE) && !app->paused) {
		struct iter to = iter_sentry(bytes, 1 + sim_random(sim, MAX_PER_CALL));
		ssize_t size = tcp_receive(app->tcp, &to, 0);
		if (size < 0) {
			app->events &= ~TCP_EVENT_READABLE;
			break;
		}
		app->garbled |= memcmp(bytes, pattern + app->received % PATTERN_PERIOD, size) != 0;
		app->received += size;
	}
	while (app->tcp && (app->events & TCP_EVENT_WRITABLE) && app->sent < app->to_send) {
		size_t most = 1 + sim_random(sim, chance(sim, 50) ? 200 : MAX_PER_CALL);
		struct iter from =
			iter_sentry(pattern + app->sent % PATTERN_PERIOD, MIN(most, app->to_send - app->sent));
		ssize_t size = tcp_send(app->tcp, &from, 0);
		if (size == -EAGAIN)
			app->events &= ~TCP_EVENT_WRITABLE;
		if (size < 0)
			break;
		app->sent += size;
	}
	if (app->tcp && (app->events & TCP_EVENT_ESTABLISHED) && app->sent == app->to_send && !app->keeps_open &&
	    !app->finished) {
		app->finished = true;
		tcp_finish(app->tcp);
	}
}

/* The copy has the frame's exact size, so that the sanitizer sees any read past its end. */
static void arrive(struct simulation *sim, struct sim_frame *frame)
{
	tree_remove(&sim->frames, &frame->node);
	uint8_t *exact = malloc(MAX(frame->size, 1));
	ASSERT(exact);
	memcpy(exact, frame->bytes, frame->size);
	stack_input(frame->to->stack, exact, frame->size, (struct frame_hints){frame->trusted});
	stack_flush(frame->to->stack);
	free(exact);
	free(frame);
}

static bool step(struct simulation *sim, ktime_t until)
{
	run_app(sim, &sim->client.app);
	run_app(sim, &sim->server.app);
	struct sim_frame *frame = tree_entry(tree_first(&sim->frames), struct sim_frame, node);
	struct sim_node *sleeper = sim->client.wake_at < sim->server.wake_at ? &sim->client : &sim->server;
	bool frame_first = frame && (ktime_t)frame->node.key <= sleeper->wake_at;
	ktime_t next = frame_first ? (ktime_t)frame->node.key : sleeper->wake_at;
	sim->now = MIN(next, until);
	if (next > until)
		return false;
	if (frame_first) {
		arrive(sim, frame);
	} else {
		sleeper->wake_at = NO_DEADLINE;
		stack_advance(sleeper->stack);
	}
	return true;
}

void sim_run(struct simulation *sim, ktime_t duration)
{
	for (ktime_t until = sim->now + duration; step(sim, until);)
		continue;
}

bool sim_run_to_end(struct simulation *sim, ktime_t limit)
{
	ktime_t until = sim->now + limit;
	while (!(sim->client.app.events & sim->server.app.events & TCP_EVENT_PEER_FINISHED))
		if (!step(sim, until))
			return false;
	step(sim, sim->now);
	return true;
}

void sim_inject(struct sim_node *to, uint8_t protocol, uint16_t id, uint16_t place, const void *payload, size_t size)
{
	static uint8_t frame[FRAME_MAX_BYTES];
	memset(frame, 0xff, 2 * (size_t)MAC_BYTES);
	uint8_t *at = put_be16(put_be16(frame + ETHERNET_HEADER_BYTES - 2, ETHERTYPE_IPV4), 0x4500);
	at = put_be16(put_be16(put_be16(at, IPV4_HEADER_BYTES + size), id), place);
	at = put_be16(put_be16(at, 64 << 8 | protocol), 0);
	at = put_be32(put_be32(at, ip_to_v4(&peer_of(to)->ip)), ip_to_v4(&to->ip));
	at = mempcpy(at, payload, size);
	fix_ipv4_checksum(frame);
	stack_input(to->stack, frame, at - frame, (struct frame_hints){.checksum_trusted = true});
	stack_flush(to->stack);
}
