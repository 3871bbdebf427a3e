/* The packet stack's TCP against itself, in the simulation. */
#include "net/stack/tcp.h"

#include "runtime/charge.h"
#include "tests/support/harness.h"
#include "tests/unit/simulation.h"

#define SECONDS(count) ((count)*NS_PER_SEC)

static bool arrived_intact(const struct simulation *sim)
{
	const struct sim_app *client = &sim->client.app, *server = &sim->server.app;
	return client->received == server->to_send && server->received == client->to_send && !client->garbled &&
	       !server->garbled;
}

static int state_of(const struct sim_node *node)
{
	ASSERT(node->app.tcp);
	return node->app.tcp->state;
}

static struct simulation *connected(struct sim_wire wire, size_t from_client)
{
	struct simulation *sim = sim_create(1, wire);
	sim_connect(sim, 0, 0);
	sim->client.app.keeps_open = sim->server.app.keeps_open = true;
	sim_run(sim, SECONDS(1));
	ASSERT_EQ(state_of(&sim->server), STATE_ESTABLISHED);
	sim->client.app.to_send = from_client;
	return sim;
}

/* Three lost questions in a row would rightly fail the connection. */
static void introduce_neighbours(struct simulation *sim)
{
	struct datagram_header header = {IPPROTO_UDP, {sim->client.ip, SIM_UDP_PORT}, {sim->server.ip, SIM_UDP_PORT}};
	ASSERT_EQ(stack_send_datagram(sim->client.stack, &header, "", 0), 0);
	sim_run(sim, 10 * NS_PER_MS);
}

TEST(tcp_streams_survive_loss_reordering_duplication_corruption_and_wrap)
{
	for (unsigned seed = 0; seed < 256; seed++) {
		struct sim_wire wire = {.loss = seed % 7 * 2,
					.duplication = seed % 5 * 2,
					.bit_flips = seed % 3,
					.delay = (1 + seed % 11 * 5) * NS_PER_MS,
					.jitter = seed & 1 ? (seed % 13) * NS_PER_MS : 0,
					.ipv6 = seed & 2,
					.offload = seed & 4,
					.wraps = seed & 8,
					.strips_options = seed % 64 >= 48};
		struct simulation *sim = sim_create(
			seed, (struct sim_wire){.ipv6 = wire.ipv6, .offload = wire.offload, .wraps = wire.wraps});
		introduce_neighbours(sim);
		sim->wire = wire;
		sim->server.options.receive_buffer = 2048 << sim_random(sim, 9);
		sim->server.options.receive_buffer_is_set = seed % 3;
		sim->client.options.send_buffer = 4096 << sim_random(sim, 8);
		sim->client.options.no_delay = seed & 16;
		size_t from_client = sim_random(sim, 400000);
		sim_connect(sim, from_client, sim_random(sim, 400000));
		if (!sim_run_to_end(sim, SECONDS(3600)) || !arrived_intact(sim))
			test_fail(__FILE__, __LINE__, "seed %u", seed);
		sim_release(&sim->client, false);
		sim_release(&sim->server, false);
		sim_run(sim, SECONDS(1000));
		EXPECT(list_empty(&sim->client.stack->all_connections));
		EXPECT(list_empty(&sim->server.stack->all_connections));
		sim_destroy(sim);
	}
}

TEST(tcp_outlives_mutated_frames)
{
	uint64_t malformed = 0;
	for (unsigned seed = 0; seed < 600; seed++) {
		struct sim_wire wire = {.loss = 3, .mutation = 2 + seed % 30, .ipv6 = seed & 1, .offload = seed & 2};
		struct simulation *sim = sim_create(seed, wire);
		sim_connect(sim, 100000, 100000);
		sim_run_to_end(sim, SECONDS(30));
		malformed += stack_counters(sim->server.stack)->malformed;
		sim->wire = (struct sim_wire){.delay = NS_PER_MS, .ipv6 = wire.ipv6};
		sim->server.listener_verdict = -ECONNREFUSED;
		sim_release(&sim->client, true);
		sim_release(&sim->server, true);
		sim_run(sim, SECONDS(1000));
		sim->server.listener_verdict = 0;
		sim_connect(sim, 5000, 5000);
		if (!sim_run_to_end(sim, SECONDS(60)) || !arrived_intact(sim))
			test_fail(__FILE__, __LINE__, "seed %u", seed);
		sim_destroy(sim);
	}
	EXPECT(malformed > 100);
}

TEST(tcp_outlives_a_shortage_of_memory)
{
	for (unsigned seed = 0; seed < 40; seed++) {
		struct simulation *sim = sim_create(seed, (struct sim_wire){.loss = 5, .offload = seed & 1});
		sim_connect(sim, 500000, 500000);
		for (int i = 0; i < 50; i++) {
			charge_set_limit(charge_usage()->used + (i % 2 ? 40000 : sim_random(sim, 500)));
			sim_run(sim, 3 * NS_PER_MS);
		}
		charge_set_limit(SIZE_MAX / 2);
		if (!sim_run_to_end(sim, SECONDS(600)) || !arrived_intact(sim))
			test_fail(__FILE__, __LINE__, "seed %u", seed);
		sim_destroy(sim);
	}
	EXPECT(charge_usage()->refusals > 0);
}

TEST(tcp_fills_a_long_link_with_a_window_that_grows)
{
	struct simulation *sim = sim_create(1, (struct sim_wire){.delay = 50 * NS_PER_MS, .offload = true});
	sim->client.options.send_buffer = 4 << 20;
	sim_connect(sim, 20 << 20, 0);
	EXPECT(sim_run_to_end(sim, SECONDS(4))); /* the first window would take 8 seconds */
	EXPECT(arrived_intact(sim));
	EXPECT_EQ(stack_counters(sim->client.stack)->retransmissions, 0);
	sim_destroy(sim);
}

static size_t frame_to_lose;

static bool lose_one_frame(struct sim_node *sender, const uint8_t *frame, size_t size)
{
	return sender != &sender->sim->client || sender->frames_sent != frame_to_lose;
}

TEST(tcp_repairs_one_loss_without_a_timeout_and_slows_down)
{
	for (int without_sack = 0; without_sack < 2; without_sack++) {
		struct simulation *sim = connected((struct sim_wire){.strips_options = without_sack}, 300000);
		frame_to_lose = sim->client.frames_sent + 40;
		sim->tap = lose_one_frame;
		sim_run(sim, SECONDS(5));
		const struct stack_counters *counters = stack_counters(sim->client.stack);
		EXPECT(arrived_intact(sim));
		EXPECT_EQ(counters->timeouts, 0);
		EXPECT_EQ(counters->fast_recoveries, 1);
		EXPECT_EQ(counters->retransmissions, 1);
		EXPECT(sim->client.app.tcp->recovery.ssthresh < 100000);
		sim_destroy(sim);
	}
}

TEST(tcp_probes_for_a_loss_at_the_tail)
{
	struct simulation *sim = connected((struct sim_wire){0}, 0);
	static uint8_t zeros[5 * 1448];
	struct iter from = iter_sentry(zeros, sizeof zeros);
	frame_to_lose = sim->client.frames_sent + 5;
	sim->tap = lose_one_frame;
	ASSERT_EQ(tcp_send(sim->client.app.tcp, &from, 0), sizeof zeros);
	sim_run(sim, 100 * NS_PER_MS);
	EXPECT_EQ(sim->server.app.received, sizeof zeros);
	EXPECT_EQ(stack_counters(sim->client.stack)->timeouts, 0);
	sim_destroy(sim);
}

TEST(tcp_probes_a_shut_window_until_it_opens)
{
	struct simulation *sim = connected((struct sim_wire){0}, 1 << 20);
	sim->server.app.paused = true;
	sim_run(sim, SECONDS(7200));
	EXPECT_EQ(state_of(&sim->client), STATE_ESTABLISHED);
	EXPECT(tcp_status(sim->server.app.tcp).readable <= sim->server.options.receive_buffer);
	sim->wire.loss = 100; /* the window update is lost */
	sim->server.app.paused = false;
	sim_run(sim, SECONDS(1));
	sim->wire.loss = 0;
	sim_run(sim, SECONDS(130));
	EXPECT(arrived_intact(sim));
	sim_destroy(sim);
}

TEST(tcp_keep_alive_spares_a_live_peer_and_finds_a_dead_one)
{
	struct simulation *sim = connected((struct sim_wire){0}, 0);
	struct connection_options options = sim->client.options;
	options.keep_alive = true;
	options.keep_idle_s = 10;
	options.keep_interval_s = 2;
	options.keep_count = 3;
	tcp_configure(sim->client.app.tcp, &options);
	sim_run(sim, SECONDS(100));
	EXPECT_EQ(state_of(&sim->client), STATE_ESTABLISHED);
	sim->wire.loss = 100;
	sim_run(sim, SECONDS(14));
	EXPECT_EQ(state_of(&sim->client), STATE_ESTABLISHED);
	sim_run(sim, SECONDS(2));
	EXPECT(sim->client.app.events & TCP_EVENT_FAILED);
	EXPECT_EQ(tcp_status(sim->client.app.tcp).error, ETIMEDOUT);
	sim_destroy(sim);
}

TEST(tcp_backs_off_and_gives_up_on_a_silent_peer)
{
	struct simulation *sim = connected((struct sim_wire){0}, 100);
	sim->wire.loss = 100;
	sim_run(sim, SECONDS(600));
	EXPECT_EQ(state_of(&sim->client), STATE_ESTABLISHED);
	sim_run(sim, SECONDS(600));
	EXPECT(sim->client.app.events & TCP_EVENT_FAILED);
	EXPECT_EQ(stack_counters(sim->client.stack)->timeouts, 15);
	sim_destroy(sim);
}

TEST(tcp_time_wait_lasts_a_minute_and_yields_to_a_new_connection)
{
	struct simulation *sim = connected((struct sim_wire){0}, 0);
	sim->server.app.keeps_open = false;
	sim_run(sim, SECONDS(1));
	sim->client.app.keeps_open = false;
	sim_run(sim, SECONDS(59));
	EXPECT_EQ(state_of(&sim->client), STATE_CLOSED);
	EXPECT_EQ(state_of(&sim->server), STATE_TIME_WAIT);
	sim_release(&sim->client, false);
	sim_release(&sim->server, false);
	sim_connect(sim, 10, 10);
	EXPECT(sim_run_to_end(sim, 100 * NS_PER_MS));
	sim_run(sim, SECONDS(61));
	EXPECT_EQ(state_of(&sim->client), STATE_CLOSED);
	EXPECT_EQ(state_of(&sim->server), STATE_CLOSED);
	EXPECT_EQ(tcp_status(sim->client.app.tcp).error, 0);
	sim_destroy(sim);
}

TEST(tcp_connect_fails_for_a_closed_port_and_for_an_absent_host)
{
	struct simulation *sim = sim_create(1, (struct sim_wire){0});
	struct sim_node *client = &sim->client;
	const struct endpoint local = {client->ip, 5};
	const struct endpoint remotes[] = {{sim->server.ip, 81}, {ip_from_v4(0xc0000209), SIM_TCP_PORT}};
	const int errors[] = {ECONNREFUSED, EHOSTUNREACH};
	for (int i = 0; i < 2; i++) {
		ASSERT_EQ(tcp_connect(client->stack, &local, &remotes[i], &client->options, &client->app,
				      &client->app.tcp),
			  0);
		sim_run(sim, SECONDS(4));
		EXPECT_EQ(tcp_status(client->app.tcp).error, errors[i]);
		sim_release(client, false);
	}
	sim_destroy(sim);
}

TEST(tcp_waits_out_a_full_backlog)
{
	struct simulation *sim = sim_create(1, (struct sim_wire){0});
	sim->server.listener_verdict = -EAGAIN;
	sim_connect(sim, 5000, 5000);
	sim_run(sim, SECONDS(2));
	EXPECT(!sim->server.app.tcp);
	sim->server.listener_verdict = 0;
	EXPECT(sim_run_to_end(sim, SECONDS(10)) && arrived_intact(sim));
	sim_destroy(sim);
}

TEST(tcp_close_with_unread_bytes_resets_the_peer)
{
	struct simulation *sim = connected((struct sim_wire){0}, 100);
	sim->server.app.paused = true;
	sim_run(sim, SECONDS(1));
	sim_release(&sim->server, false);
	sim_run(sim, SECONDS(1));
	EXPECT_EQ(tcp_status(sim->client.app.tcp).error, ECONNRESET);
	sim_destroy(sim);
}

static void inject_segment(struct sim_node *to, uint16_t from_port, uint32_t seq, uint8_t flags)
{
	uint8_t header[TCP_HEADER_BYTES] = {[12] = 5 << 4, flags};
	put_be32(put_be16(put_be16(header, from_port), SIM_TCP_PORT), seq);
	sim_inject(to, IPPROTO_TCP, 0, 0, header, sizeof header);
}

TEST(tcp_takes_a_reset_only_with_the_exact_sequence_number)
{
	struct simulation *sim = connected((struct sim_wire){0}, 0);
	const struct tcp *tcp = sim->server.app.tcp;
	inject_segment(&sim->server, tcp->remote.port, tcp->receive.next + 1, FLAG_RST);
	inject_segment(&sim->server, tcp->remote.port, tcp->receive.next, FLAG_SYN);
	EXPECT_EQ(state_of(&sim->server), STATE_ESTABLISHED);
	inject_segment(&sim->server, tcp->remote.port, tcp->receive.next, FLAG_RST);
	EXPECT_EQ(tcp_status(tcp).error, ECONNRESET);
	sim_destroy(sim);
}

TEST(tcp_bounds_a_flood_of_syns_and_still_serves)
{
	struct simulation *sim = sim_create(1, (struct sim_wire){.loss = 100});
	for (uint16_t port = 1; port < 20000; port++)
		inject_segment(&sim->server, port, port, FLAG_SYN);
	EXPECT(charge_usage()->used < 8 << 20);
	sim_run(sim, 100 * NS_PER_MS);
	sim->wire.loss = 0;
	sim_connect(sim, 10, 10);
	EXPECT(sim_run_to_end(sim, SECONDS(2)) && arrived_intact(sim));
	sim_destroy(sim);
}

static uint8_t too_big[8 + 28] = {3, 4, [6] = 1000 >> 8, 1000 & 0xff};

static bool lose_large_frames(struct sim_node *sender, const uint8_t *frame, size_t size)
{
	if (size > ETHERNET_HEADER_BYTES + 1000)
		memcpy(too_big + 8, frame + ETHERNET_HEADER_BYTES, sizeof too_big - 8);
	return size <= ETHERNET_HEADER_BYTES + 1000;
}

TEST(tcp_follows_the_path_mtu_down)
{
	struct simulation *sim = connected((struct sim_wire){0}, 100000);
	sim->tap = lose_large_frames;
	sim_run(sim, NS_PER_MS);
	sim_inject(&sim->client, IPPROTO_ICMP, 0, 0, too_big, sizeof too_big);
	sim_run(sim, 100 * NS_PER_MS);
	EXPECT(arrived_intact(sim));
	sim_destroy(sim);
}
