/* simulation: two packet stacks on a wire that misbehaves by seed, in simulated time. */
#pragma once
#include "lib/tree.h"
#include "net/stack/stack.h"

#define SIM_TCP_PORT 80
#define SIM_UDP_PORT 7

/* An application at one end of a connection. It sends a pattern and checks that it receives the same one. */
struct sim_app {
	struct tcp *tcp;
	size_t to_send, sent, received;
	unsigned events; /* those not yet acted on */
	bool paused, keeps_open, garbled, finished;
};

struct sim_node {
	struct simulation *sim;
	struct stack *stack;
	struct ip_address ip;
	ktime_t wake_at;
	struct sim_app app;
	struct connection_options options;
	int listener_verdict;
	size_t frames_sent;
	/* The last datagram, and the last error for one. */
	struct datagram_header header;
	uint8_t datagram[UINT16_MAX];
	size_t datagram_size, datagram_count;
	int datagram_error;
};

struct sim_wire {
	unsigned loss, duplication, bit_flips, mutation; /* percent of frames */
	ktime_t delay, jitter;				 /* jitter reorders */
	bool ipv6, offload;
	bool strips_options; /* of SYNs, which leaves TCP without SACK, scaling and timestamps */
	bool wraps;	     /* sequence numbers and timestamps start just short of 2^32 */
};

struct simulation {
	struct sim_wire wire;
	struct sim_node client, server;
	ktime_t now;
	uint64_t random;
	struct tree frames;
	/* Optional: sees each frame as it is sent, and returns false to lose it. */
	bool (*tap)(struct sim_node *sender, const uint8_t *frame, size_t size);
};

struct simulation *sim_create(uint64_t seed, struct sim_wire wire);
/* Also checks that no memory stays charged. */
void sim_destroy(struct simulation *sim);
uint32_t sim_random(struct simulation *sim, uint32_t below);
/* Opens the client's connection. Each side will send that many bytes. */
void sim_connect(struct simulation *sim, size_t from_client, size_t from_server);
void sim_release(struct sim_node *node, bool reset);
void sim_run(struct simulation *sim, ktime_t duration);
/* Runs until both applications have seen the other finish, and returns whether they did in time. */
bool sim_run_to_end(struct simulation *sim, ktime_t limit);
/* Gives a node an IPv4 packet from its peer. place holds the flags and offset of a fragment. */
void sim_inject(struct sim_node *to, uint8_t protocol, uint16_t id, uint16_t place, const void *payload, size_t size);
