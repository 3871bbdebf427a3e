/* The packet stack below TCP: checksums, neighbours, fragments, ICMP and UDP. */
#include "net/interface/checksum.h"
#include "net/stack/internal.h"
#include "runtime/charge.h"
#include "tests/support/harness.h"
#include "tests/unit/simulation.h"

#define MORE_FRAGMENTS 0x2000

static uint8_t payload[UINT16_MAX];

static int send_to(struct simulation *sim, int protocol, struct endpoint destination, size_t size)
{
	struct datagram_header header = {protocol, {sim->client.ip, SIM_UDP_PORT}, destination};
	return stack_send_datagram(sim->client.stack, &header, payload, size);
}

TEST(checksum_matches_the_example_of_rfc_1071_however_it_is_cut)
{
	const uint8_t bytes[] = {0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7};
	for (size_t cut = 0; cut <= sizeof bytes; cut++) {
		struct checksum checksum = {0};
		checksum_add(&checksum, bytes, cut);
		checksum_add(&checksum, bytes + cut, sizeof bytes - cut);
		EXPECT_EQ(checksum_finish(&checksum), (uint16_t)~0xddf2);
	}
}

TEST(udp_of_any_size_arrives_through_reordered_and_repeated_fragments)
{
	for (unsigned seed = 0; seed < 100; seed++) {
		struct sim_wire wire = {.duplication = 10, .jitter = NS_PER_MS, .ipv6 = seed & 1};
		struct simulation *sim = sim_create(seed, wire);
		size_t most = wire.ipv6 ? 65527 : 65507, size = seed < 2 ? 0 : seed < 4 ? most : sim_random(sim, most);
		for (size_t i = 0; i < size; i++)
			payload[i] = sim_random(sim, 256);
		struct endpoint server = {sim->server.ip, SIM_UDP_PORT};
		EXPECT_EQ(send_to(sim, IPPROTO_UDP, server, most + 1), -EMSGSIZE);
		EXPECT_EQ(send_to(sim, IPPROTO_UDP, server, size), 0);
		sim_run(sim, NS_PER_SEC);
		EXPECT(sim->server.datagram_count);
		EXPECT_EQ(sim->server.datagram_size, size);
		EXPECT(!memcmp(sim->server.datagram, payload, size));
		sim_destroy(sim);
	}
}

TEST(udp_hears_of_a_closed_port_and_an_absent_host)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct simulation *sim = sim_create(1, (struct sim_wire){.ipv6 = ipv6});
		struct endpoint target = {sim->server.ip, 9};
		EXPECT_EQ(send_to(sim, IPPROTO_UDP, target, 10), 0);
		sim_run(sim, NS_PER_SEC);
		EXPECT_EQ(sim->client.datagram_error, ECONNREFUSED);
		EXPECT(endpoint_equal(&sim->client.header.destination, &target));
		target.ip.bytes[15] = 9;
		EXPECT_EQ(send_to(sim, IPPROTO_UDP, target, 10), 0);
		sim_run(sim, 4 * NS_PER_SEC);
		EXPECT_EQ(sim->client.datagram_error, EHOSTUNREACH);
		sim_destroy(sim);
	}
}

TEST(ping_is_answered)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct simulation *sim = sim_create(1, (struct sim_wire){.ipv6 = ipv6});
		memset(payload, 'p', 3000);
		put_be16(payload, ipv6 ? 128 << 8 : 8 << 8);
		EXPECT_EQ(send_to(sim, ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP, (struct endpoint){sim->server.ip}, 3000),
			  0);
		sim_run(sim, NS_PER_SEC);
		EXPECT_EQ(sim->client.datagram_size, 3000);
		EXPECT_EQ(sim->client.datagram[0], ipv6 ? 129 : 0);
		EXPECT(!memcmp(sim->client.datagram + 6, payload + 6, 3000 - 6));
		sim_destroy(sim);
	}
}

TEST(overlapping_fragments_end_their_packet)
{
	struct simulation *sim = sim_create(1, (struct sim_wire){0});
	uint8_t udp[32] = {0, 1, 0, SIM_UDP_PORT, 0, sizeof udp};
	for (int overlap = 0; overlap < 2; overlap++) {
		sim_inject(&sim->server, IPPROTO_UDP, overlap, MORE_FRAGMENTS, udp, 16);
		sim_inject(&sim->server, IPPROTO_UDP, overlap, 2 - overlap, udp + 8, 16 + overlap * 8);
		EXPECT_EQ(sim->server.datagram_count, 1);
		EXPECT_EQ(stack_counters(sim->server.stack)->malformed, overlap);
	}
	sim_inject(&sim->server, IPPROTO_UDP, 5, 0x1fff, udp, 16); /* ends past 64 KiB */
	EXPECT_EQ(stack_counters(sim->server.stack)->malformed, 2);
	sim_destroy(sim);
}

TEST(fragments_and_neighbours_are_bounded_and_expire)
{
	struct simulation *sim = sim_create(1, (struct sim_wire){.ipv6 = true, .loss = 100});
	for (uint16_t i = 0; i < 5000; i++) {
		struct endpoint stranger = {{{0xfd, [13] = 1, i >> 8, i}}, 1};
		EXPECT_EQ(send_to(sim, IPPROTO_UDP, stranger, 1400), 0);
	}
	EXPECT(charge_usage()->used < 1 << 20);
	sim_destroy(sim);

	sim = sim_create(1, (struct sim_wire){0});
	size_t at_rest = charge_usage()->used;
	for (uint16_t id = 0; id < 1000; id++)
		sim_inject(&sim->server, IPPROTO_UDP, id, MORE_FRAGMENTS | 8000, payload, 8);
	EXPECT(charge_usage()->used < 3 << 20);
	sim_run(sim, 31 * NS_PER_SEC);
	EXPECT_EQ(charge_usage()->used, at_rest);
	sim_destroy(sim);
}

TEST(malformed_frames_are_counted_and_dropped)
{
	struct simulation *sim = sim_create(1, (struct sim_wire){0});
	const uint8_t long_udp[] = {0, 1, 0, SIM_UDP_PORT, 0, 99, 0, 0},
		      short_udp[] = {0, 1, 0, SIM_UDP_PORT, 0, 7, 0, 0};
	const uint8_t short_tcp[20] = {[12] = 4 << 4}, zero_option[24] = {[12] = 6 << 4, [20] = 2, 0};
	stack_input(sim->server.stack, payload, 13, (struct frame_hints){0});
	sim_inject(&sim->server, IPPROTO_UDP, 0, 0, long_udp, sizeof long_udp);
	sim_inject(&sim->server, IPPROTO_UDP, 0, 0, short_udp, sizeof short_udp);
	sim_inject(&sim->server, IPPROTO_TCP, 0, 0, short_tcp, sizeof short_tcp);
	sim_inject(&sim->server, IPPROTO_TCP, 0, 0, zero_option, sizeof zero_option);
	sim_inject(&sim->server, IPPROTO_ICMP, 0, 0, long_udp, 7);
	EXPECT_EQ(stack_counters(sim->server.stack)->malformed, 6);
	EXPECT_EQ(sim->server.datagram_count + sim->server.frames_sent, 0);
	sim_destroy(sim);
}

TEST(datagrams_outlive_mutated_frames)
{
	for (unsigned seed = 0; seed < 200; seed++) {
		struct simulation *sim = sim_create(seed, (struct sim_wire){.mutation = 50, .ipv6 = seed & 1});
		put_be16(payload, seed & 1 ? 128 << 8 : 8 << 8);
		for (int i = 0; i < 100; i++) {
			int protocol = i % 3 ? IPPROTO_UDP : seed & 1 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
			struct endpoint target = {sim->server.ip, SIM_UDP_PORT + i % 2};
			EXPECT_EQ(send_to(sim, protocol, target, 8 + sim_random(sim, i % 5 ? 50 : 5000)), 0);
			sim_run(sim, NS_PER_SEC);
		}
		EXPECT(stack_counters(sim->server.stack)->malformed + stack_counters(sim->server.stack)->ignored > 0);
		sim_destroy(sim);
	}
}
