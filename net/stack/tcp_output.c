/* The sending half of a connection: what may be sent now, and in what pieces. */
#include "net/stack/tcp.h"

#define CORK_TIME (200 * NS_PER_MS)
#define MAX_OFFLOAD_BYTES (IP_MAX_BYTES - IPV6_HEADER_BYTES - 60 - ETHERNET_HEADER_BYTES)
#define MIN_USER_MSS 88U

static uint32_t own_mss(const struct tcp *tcp, uint32_t mtu)
{
	uint32_t mss = MIN(mtu - ip_header_bytes(&tcp->remote.ip) - TCP_HEADER_BYTES, MAX_OFFLOAD_BYTES);
	return tcp->options.max_segment ? MIN(mss, MAX(tcp->options.max_segment, MIN_USER_MSS)) : mss;
}

void tcp_update_mss(struct tcp *tcp)
{
	uint32_t mss = own_mss(tcp, path_mtu(tcp->stack, &tcp->remote.ip));
	tcp->send.mss = MIN(mss, tcp->send.peer_mss) - (tcp->uses_timestamps ? TCP_TIMESTAMP_BYTES : 0);
}

static struct segment start_segment(const struct tcp *tcp, uint32_t seq, uint8_t flags)
{
	return (struct segment){.local = tcp->local,
				.remote = tcp->remote,
				.seq = seq,
				.ack = tcp->receive.next,
				.flags = flags,
				.has_timestamp = tcp->uses_timestamps,
				.timestamp = tcp_timestamp_at(tcp, tcp->stack->now),
				.echo = tcp->peer_timestamp};
}

/* Every segment acknowledges what has come, and offers the window. */
static struct segment start_ack(struct tcp *tcp, uint32_t seq)
{
	struct tcp_receiver *receive = &tcp->receive;
	struct segment segment = start_segment(tcp, seq, FLAG_ACK);
	receive->edge = tcp_wanted_edge(tcp);
	segment.window = (receive->edge - receive->next) >> receive->scale;
	receive->acked = receive->next;
	receive->ack_due = false;
	tcp_timer_clear(tcp, TIMER_ACK);
	return segment;
}

static void transmit(struct tcp *tcp, const struct segment *segment, uint32_t size)
{
	struct outgoing_packet packet = {.hop_limit = tcp->options.hop_limit,
					 .traffic_class = tcp->options.traffic_class,
					 .payload_size = size,
					 .segment_size = size > tcp->send.mss ? tcp->send.mss : 0};
	packet.payload_parts = stream_buffer_parts(&tcp->send.buffer, segment->seq, size, packet.payload);
	segment_send(tcp->stack, segment, &packet);
}

void tcp_send_syn(struct tcp *tcp)
{
	struct segment syn = start_segment(tcp, tcp->send.unacked, FLAG_SYN);
	if (tcp->state == STATE_SYN_RECEIVED)
		syn.flags |= FLAG_ACK;
	syn.window = MIN(tcp->options.receive_buffer, UINT16_MAX);
	syn.mss = own_mss(tcp, tcp->stack->config.mtu);
	syn.sack_permitted = tcp->uses_sack;
	syn.has_scale = tcp->uses_scale;
	syn.scale = TCP_WINDOW_SCALE;
	transmit(tcp, &syn, 0);
	tcp->recovery.next_order++;
	tcp_timer_start(tcp, TIMER_RETRANSMIT, recovery_rto(tcp, tcp->recovery.timeouts));
}

/* The highest number that the peer's window is sure to take. */
static uint32_t acceptable_seq(const struct tcp *tcp)
{
	const struct tcp_sender *send = &tcp->send;
	bool fin_sent = seq_before(send->end, send->next); /* a FIN needs no room */
	return tcp_is_opening(tcp) ? send->next : seq_min(send->next, send->unacked + send->window + fin_sent);
}

/* Only empty segments carry SACK blocks, so options never change how much data fits. */
void tcp_send_ack(struct tcp *tcp)
{
	struct tcp_receiver *receive = &tcp->receive;
	struct segment segment = start_ack(tcp, acceptable_seq(tcp));
	if (tcp->uses_sack && receive->duplicate.start != receive->duplicate.end)
		segment.sacks[segment.sack_count++] = receive->duplicate;
	receive->duplicate = (struct seq_range){0};
	for (size_t i = 0; tcp->uses_sack && i < receive->early_count && segment.sack_count < TCP_MAX_SACK_BLOCKS; i++)
		segment.sacks[segment.sack_count++] = receive->early[i];
	transmit(tcp, &segment, 0);
}

void tcp_send_reset(struct tcp *tcp)
{
	struct segment segment = start_segment(tcp, acceptable_seq(tcp), FLAG_RST | FLAG_ACK);
	transmit(tcp, &segment, 0);
}

void tcp_send_window_probe(struct tcp *tcp)
{
	struct segment segment = start_ack(tcp, tcp->send.unacked - 1);
	transmit(tcp, &segment, 0);
}

/* Sends the flight, or its first `most` bytes. */
static void send_flight(struct tcp *tcp, struct flight *flight, uint32_t most)
{
	struct segment segment = start_ack(tcp, flight->start);
	uint32_t size = MIN(seq_min(flight->end, tcp->send.end) - flight->start, most);
	if (flight->start + size == tcp->send.end)
		segment.flags |= flight->end == tcp->send.end ? FLAG_PSH : FLAG_PSH | FLAG_FIN;
	transmit(tcp, &segment, size);
	recovery_note_sent(tcp, flight);
}

static void retransmit(struct tcp *tcp, struct flight *flight, uint32_t most)
{
	if (seq_min(flight->end, tcp->send.end) - flight->start > most)
		recovery_split(tcp, flight, flight->start + most);
	flight->retransmitted = true;
	tcp->recovery.retransmissions++;
	tcp->stack->counters.retransmissions++;
	send_flight(tcp, flight, most);
}

/* How many bytes the congestion window allows in one frame now: whole segments, or none. */
static uint32_t burst_size(const struct tcp *tcp)
{
	uint32_t mss = tcp->send.mss, cwnd = tcp->recovery.cwnd, pipe = recovery_pipe(tcp);
	if (pipe && pipe + mss > cwnd)
		return 0;
	if (!tcp->stack->config.offload)
		return mss;
	/* At most half the window, so that one lost frame leaves another to reveal the loss. */
	uint32_t most = MIN(MIN(cwnd - pipe, cwnd / 2), MAX_OFFLOAD_BYTES);
	return MAX(most - most % mss, mss);
}

static void retransmit_lost(struct tcp *tcp)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	struct list *flights = &recovery->flights.items;
	struct flight *flight = list_first(flights, struct flight, link);
	for (; flight && recovery->lost_bytes; flight = list_next(flights, flight, struct flight, link)) {
		if (!flight->lost)
			continue;
		uint32_t most = burst_size(tcp);
		if (!most && !recovery->must_retransmit)
			return;
		recovery->must_retransmit = false;
		retransmit(tcp, flight, MAX(most, tcp->send.mss));
	}
}

static uint32_t window_room(const struct tcp *tcp)
{
	const struct tcp_sender *send = &tcp->send;
	return seq_max(send->unacked + send->window, send->next) - send->next;
}

static bool fin_is_unsent(const struct tcp *tcp)
{
	return tcp->send.fin_queued && !seq_before(tcp->send.end, tcp->send.next);
}

/* Sends size new bytes, and the FIN if it is next. Returns whether anything went. */
static bool send_new(struct tcp *tcp, uint32_t size)
{
	struct tcp_sender *send = &tcp->send;
	bool with_fin = fin_is_unsent(tcp) && size == tcp_unsent(tcp);
	struct flight *flight = size || with_fin ? recovery_add_flight(tcp, size + with_fin) : NULL;
	if (!flight)
		return false;
	if (size % send->mss)
		send->short_end = send->next;
	send_flight(tcp, flight, size);
	tcp_timer_clear(tcp, TIMER_PERSIST);
	tcp_timer_clear(tcp, TIMER_CORK);
	tcp->persist_backoff = 0;
	return true;
}

static bool is_corked(const struct tcp *tcp)
{
	return (tcp->options.cork || tcp->send.more_coming) && !tcp->send.fin_queued;
}

/* Whether a last segment that is not full may go. */
static bool may_send_short(const struct tcp *tcp, uint32_t size)
{
	const struct tcp_sender *send = &tcp->send;
	if (size < tcp_unsent(tcp)) /* cut short by the window, which had better open first (RFC 1122, 4.2.3.4) */
		return size < send->mss && size >= send->max_window / 2;
	/* Nagle's rule, in Minshall's form: one short segment at a time. */
	bool short_in_flight = send->short_end - send->unacked - 1 < send->next - send->unacked;
	return send->fin_queued || (!is_corked(tcp) && (tcp->options.no_delay || !short_in_flight));
}

static bool send_next(struct tcp *tcp)
{
	uint32_t most = burst_size(tcp), size = MIN(tcp_unsent(tcp), window_room(tcp));
	if (!most) {
		tcp->recovery.cwnd_limited |= size > 0;
		return false;
	}
	if (size >= most)
		size = most;
	else if (!may_send_short(tcp, size))
		size -= size % tcp->send.mss;
	return send_new(tcp, size);
}

bool tcp_force_segment(struct tcp *tcp)
{
	uint32_t size = MIN(tcp_unsent(tcp), window_room(tcp));
	return send_new(tcp, MIN(size, tcp->send.mss));
}

void tcp_send_tail_probe(struct tcp *tcp)
{
	struct list *flights = &tcp->recovery.flights.items;
	if (tcp_force_segment(tcp))
		return;
	for (struct list *link = flights->prev; link != flights; link = link->prev) {
		struct flight *flight = container_of(link, struct flight, link), *tail = NULL;
		if (flight->sacked)
			continue;
		if (flight->end - flight->start > tcp->send.mss)
			tail = recovery_split(tcp, flight, flight->end - tcp->send.mss);
		tail = tail ? tail : flight;
		tail->is_probe = true;
		retransmit(tcp, tail, tcp->send.mss);
		return;
	}
}

void tcp_output(struct tcp *tcp)
{
	uint64_t order_before = tcp->recovery.next_order;
	retransmit_lost(tcp);
	while ((tcp_unsent(tcp) || fin_is_unsent(tcp)) && !tcp->recovery.lost_bytes && send_next(tcp))
		continue;
	if (tcp->recovery.next_order != order_before)
		recovery_arm_tail_probe(tcp);
	if (tcp_unsent(tcp) && is_corked(tcp) && tcp_unsent(tcp) < MIN(tcp->send.mss, window_room(tcp)))
		tcp_timer_start(tcp, TIMER_CORK, CORK_TIME);
	else if ((tcp_unsent(tcp) || fin_is_unsent(tcp)) && !tcp->recovery.flights.count)
		tcp_timer_start(tcp, TIMER_PERSIST, recovery_rto(tcp, tcp->persist_backoff));
	if (tcp->receive.ack_due)
		tcp_send_ack(tcp);
}
