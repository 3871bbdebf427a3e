/*
 * tcp: the state of one connection (RFC 9293), shared by the files that make up TCP.
 *
 * Input, timers and the owner's calls change the state and then "touch" the connection. Settling it afterwards
 * sends what can be sent, reports events, sets its timer, and frees it if it is closed and nobody owns it. So a
 * batch of input costs one acknowledgement, and no connection is freed under a caller.
 *
 * Each transmission is remembered as a flight. A flight is lost once a later one has arrived and a reordering
 * window has passed (RACK, RFC 8985); probes draw acknowledgements out after a loss at the tail. The congestion
 * window follows NewReno (RFC 5681, 6582) over the pipe of RFC 6675.
 */
#pragma once
#include "net/stack/internal.h"
#include "net/stack/stream_buffer.h"

#define TCP_HEADER_BYTES 20
#define TCP_TIMESTAMP_BYTES 12
#define TCP_WINDOW_SCALE 7
#define TCP_MAX_SACK_BLOCKS 4
#define TCP_MAX_EARLY_RANGES 32
#define TCP_MAX_FLIGHTS 4096
#define TCP_DELAYED_ACK (40 * NS_PER_MS)
#define TCP_TIME_WAIT (60 * NS_PER_SEC)
#define TCP_ORPHAN_TIMEOUT (120 * NS_PER_SEC)

enum { FLAG_FIN = 1, FLAG_SYN = 2, FLAG_RST = 4, FLAG_PSH = 8, FLAG_ACK = 16 };

/* Numbered as in Linux's tcp_info. */
enum tcp_state {
	STATE_ESTABLISHED = 1,
	STATE_SYN_SENT,
	STATE_SYN_RECEIVED,
	STATE_FIN_WAIT_1,
	STATE_FIN_WAIT_2,
	STATE_TIME_WAIT,
	STATE_CLOSED,
	STATE_CLOSE_WAIT,
	STATE_LAST_ACK,
	STATE_CLOSING = 11,
};

enum tcp_timer {
	TIMER_RETRANSMIT,
	TIMER_TAIL_PROBE,
	TIMER_REORDER,
	TIMER_PERSIST,
	TIMER_CORK,
	TIMER_ACK,
	TIMER_KEEP_ALIVE,
	TIMER_EXPIRE, /* ends TIME_WAIT, and an orphan that gets nowhere */
	TIMER_COUNT,
};

struct seq_range {
	uint32_t start, end;
};

/* A header with its options, coming in or going out. */
struct segment {
	struct endpoint local, remote;
	uint32_t seq, ack;
	uint16_t window;
	uint8_t flags;
	uint16_t mss; /* 0: absent */
	bool has_scale, sack_permitted, has_timestamp;
	uint8_t scale;
	uint32_t timestamp, echo;
	struct seq_range sacks[TCP_MAX_SACK_BLOCKS];
	size_t sack_count;
	struct cursor data; /* incoming only */
};

struct flight {
	struct list link;
	uint32_t start, end;
	ktime_t sent_at;
	uint64_t order; /* of its latest transmission */
	bool sacked, lost, retransmitted, is_probe;
};

struct tcp_sender {
	uint32_t unacked, next, end; /* end: of the buffered bytes; a FIN takes the number there */
	uint32_t window, max_window, window_seq;
	uint32_t mss, peer_mss;
	uint32_t short_end; /* of the last segment below mss, for Nagle's rule */
	uint8_t scale;
	bool fin_queued, more_coming, wants_room;
	struct stream_buffer buffer;
};

struct tcp_recovery {
	struct queue flights; /* in order of sequence; they cover unacked..next */
	uint32_t sacked_bytes, lost_bytes, duplicate_acks;
	uint32_t cwnd, ssthresh, acked_since_growth;
	bool cwnd_limited, recovering, must_retransmit, saw_reordering;
	uint32_t recovery_end;
	ktime_t srtt, rttvar, min_rtt, progress_at;
	unsigned timeouts, probes; /* since the last progress */
	uint32_t retransmissions;
	uint64_t next_order;
	/* The flight sent last among those that arrived. */
	uint64_t arrived_order;
	uint32_t arrived_end;
	ktime_t arrived_rtt;
};

struct tcp_receiver {
	uint32_t read, next, edge; /* edge: of the window we offered, which never moves back */
	uint32_t acked;		   /* in our last acknowledgement */
	uint32_t fin_at;
	uint8_t scale;
	bool fin_seen, finished, ack_due;
	bool interactive; /* our answers come soon enough to carry the acknowledgement */
	ktime_t data_at, challenged_at;
	unsigned quick_acks;
	uint32_t read_lately; /* since measuring_since */
	ktime_t measuring_since;
	struct seq_range early[TCP_MAX_EARLY_RANGES]; /* beyond a hole; the most recently changed first */
	size_t early_count;
	struct seq_range duplicate; /* to report once (RFC 2883) */
	struct stream_buffer buffer;
};

struct tcp {
	struct hash_node node;
	struct list all, touched, queued;
	struct queue *queue; /* the stack's half_open or time_wait, or NULL */
	struct stack *stack;
	struct endpoint local, remote;
	enum tcp_state state;
	struct connection_options options;

	void *user;
	bool owned;
	unsigned events;
	int error, soft_error;

	bool uses_scale, uses_sack, uses_timestamps;
	uint32_t peer_timestamp;
	ktime_t peer_timestamp_at, heard_at, probed_at;
	unsigned unanswered_probes, persist_backoff;

	struct stack_timer timer;
	ktime_t deadlines[TIMER_COUNT];
	struct tcp_sender send;
	struct tcp_recovery recovery;
	struct tcp_receiver receive;
};

static inline bool seq_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

static inline uint32_t seq_min(uint32_t a, uint32_t b)
{
	return seq_before(a, b) ? a : b;
}

static inline uint32_t seq_max(uint32_t a, uint32_t b)
{
	return seq_before(a, b) ? b : a;
}

static inline uint32_t segment_end(const struct segment *segment)
{
	return segment->seq + segment->data.left + !!(segment->flags & FLAG_SYN) + !!(segment->flags & FLAG_FIN);
}

static inline bool tcp_is_opening(const struct tcp *tcp)
{
	return tcp->state == STATE_SYN_SENT || tcp->state == STATE_SYN_RECEIVED;
}

static inline uint32_t tcp_timestamp_at(const struct tcp *tcp, ktime_t time)
{
	return tcp->stack->timestamp_offset + (uint32_t)(time / NS_PER_MS);
}

static inline uint32_t tcp_unsent(const struct tcp *tcp)
{
	return seq_max(tcp->send.end, tcp->send.next) - tcp->send.next;
}

static inline void tcp_timer_set(struct tcp *tcp, enum tcp_timer timer, ktime_t delay)
{
	tcp->deadlines[timer] = tcp->stack->now + delay;
}

static inline void tcp_timer_clear(struct tcp *tcp, enum tcp_timer timer)
{
	tcp->deadlines[timer] = NO_DEADLINE;
}

/* Starts a timer unless it runs already. */
static inline void tcp_timer_start(struct tcp *tcp, enum tcp_timer timer, ktime_t delay)
{
	if (tcp->deadlines[timer] == NO_DEADLINE)
		tcp_timer_set(tcp, timer, delay);
}

/* tcp.c */
struct tcp *tcp_find(struct stack *stack, const struct endpoint *local, const struct endpoint *remote);
/* state is SYN_SENT or SYN_RECEIVED. NULL without memory. */
struct tcp *tcp_create(struct stack *stack, const struct segment *ends, const struct connection_options *options,
		       enum tcp_state state);
void tcp_touch(struct tcp *tcp);
void tcp_set_state(struct tcp *tcp, enum tcp_state state);
/* Closes at once, and tells the owner of the error unless it is 0. */
void tcp_close(struct tcp *tcp, int error);
/* The same, after resetting the peer. */
void tcp_abort(struct tcp *tcp, int error);

/* tcp_segment.c */
MUST_CHECK bool segment_parse(const struct packet *packet, struct segment *segment);
/* packet holds the payload and the IP options; the rest comes from the segment. */
void segment_send(struct stack *stack, const struct segment *segment, struct outgoing_packet *packet);

/* tcp_receive.c */
void tcp_receive_data(struct tcp *tcp, const struct segment *segment);
uint32_t tcp_readable(const struct tcp *tcp);
/* Grows the receive buffer if it is what holds the stream back. */
void tcp_note_read(struct tcp *tcp, uint32_t size);
/* Where the window's edge may be moved to now. */
uint32_t tcp_wanted_edge(const struct tcp *tcp);

/* tcp_output.c */
void tcp_output(struct tcp *tcp);
void tcp_update_mss(struct tcp *tcp);
void tcp_send_syn(struct tcp *tcp);
void tcp_send_ack(struct tcp *tcp);
void tcp_send_reset(struct tcp *tcp);
/* Sends an old sequence number, which the peer must answer. */
void tcp_send_window_probe(struct tcp *tcp);
void tcp_send_tail_probe(struct tcp *tcp);
/* Sends one segment that the peer's window has room for, whatever else held it back. Returns whether it did. */
bool tcp_force_segment(struct tcp *tcp);

/* tcp_recovery.c */
void recovery_start(struct tcp *tcp);
void recovery_free(struct tcp *tcp);
uint32_t recovery_pipe(const struct tcp *tcp);
ktime_t recovery_rto(const struct tcp *tcp, unsigned backoff);
/* Adds a flight of size numbers at send.next. NULL without room. */
struct flight *recovery_add_flight(struct tcp *tcp, uint32_t size);
/* Makes the flight end at `at`, which lies inside it, and returns the rest; NULL without room. */
struct flight *recovery_split(struct tcp *tcp, struct flight *flight, uint32_t at);
void recovery_note_sent(struct tcp *tcp, struct flight *flight);
void recovery_take_ack(struct tcp *tcp, const struct segment *segment, bool duplicate);
void recovery_find_losses(struct tcp *tcp);
void recovery_arm_tail_probe(struct tcp *tcp);
void recovery_lose_all(struct tcp *tcp);
void recovery_time_out(struct tcp *tcp);

/* tcp_timers.c */
void tcp_arm_timer(struct tcp *tcp);
