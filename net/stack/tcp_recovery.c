/* What is in flight, what of it is lost, the round-trip time and the congestion window. See tcp.h. */
#include "net/stack/tcp.h"
#include "runtime/charge.h"

#define INITIAL_RTO NS_PER_SEC
#define MIN_RTO (200 * NS_PER_MS)
#define MAX_RTO (120 * NS_PER_SEC)
#define MAX_BACKOFF 16U
#define MIN_PROBE_DELAY NS_PER_MS
#define PEER_ACK_DELAY (50 * NS_PER_MS)
#define INITIAL_WINDOW_SEGMENTS 10
#define DUPLICATE_THRESHOLD 3

static uint32_t flight_size(const struct flight *flight)
{
	return flight->end - flight->start;
}

/* RFC 6298. */
static void sample_rtt(struct tcp *tcp, ktime_t rtt)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	rtt = MIN(MAX(rtt, 1), MAX_RTO);
	if (!recovery->srtt) {
		recovery->srtt = recovery->min_rtt = rtt;
		recovery->rttvar = rtt / 2;
		return;
	}
	ktime_t error = rtt - recovery->srtt;
	recovery->rttvar += (MAX(error, -error) - recovery->rttvar) / 4;
	recovery->srtt += error / 8;
	recovery->min_rtt = MIN(recovery->min_rtt, rtt);
}

ktime_t recovery_rto(const struct tcp *tcp, unsigned backoff)
{
	const struct tcp_recovery *recovery = &tcp->recovery;
	ktime_t rto = recovery->srtt ? recovery->srtt + MAX(4 * recovery->rttvar, MIN_RTO) : INITIAL_RTO;
	rto <<= MIN(backoff, MAX_BACKOFF);
	return MIN(rto, MAX_RTO);
}

void recovery_start(struct tcp *tcp)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	if (recovery->next_order == 1) /* one SYN went, so the answer is to that one */
		sample_rtt(tcp, tcp->stack->now - recovery->progress_at);
	recovery->cwnd = INITIAL_WINDOW_SEGMENTS * tcp->send.mss;
	recovery->ssthresh = INT32_MAX;
	recovery->timeouts = 0;
	recovery->arrived_end = tcp->send.unacked;
	tcp_timer_clear(tcp, TIMER_RETRANSMIT);
}

/* Keeps the byte counts in step with the flags. */
static void mark(struct tcp *tcp, struct flight *flight, bool sacked, bool lost)
{
	tcp->recovery.sacked_bytes += (uint32_t)(sacked - flight->sacked) * flight_size(flight);
	tcp->recovery.lost_bytes += (uint32_t)(lost - flight->lost) * flight_size(flight);
	flight->sacked = sacked;
	flight->lost = lost;
}

static void free_flight(struct tcp *tcp, struct flight *flight)
{
	mark(tcp, flight, false, false);
	queue_remove(&tcp->recovery.flights, &flight->link);
	heap_free(flight);
}

void recovery_free(struct tcp *tcp)
{
	list_for_each (flight, &tcp->recovery.flights.items, struct flight, link)
		free_flight(tcp, flight);
}

uint32_t recovery_pipe(const struct tcp *tcp)
{
	const struct tcp_recovery *recovery = &tcp->recovery;
	uint32_t pipe = tcp->send.next - tcp->send.unacked - recovery->sacked_bytes - recovery->lost_bytes;
	/* Without SACK, each duplicate acknowledgement stands for one segment that left the network. */
	return pipe - MIN(pipe, (uint64_t)recovery->duplicate_acks * tcp->send.mss);
}

/* Half of the table stays free for splitting. */
struct flight *recovery_add_flight(struct tcp *tcp, uint32_t size)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	struct flight *flight = recovery->flights.count < TCP_MAX_FLIGHTS / 2 ? heap_alloc(sizeof *flight) : NULL;
	if (!flight)
		return NULL;
	if (!recovery->flights.count)
		recovery->progress_at = tcp->stack->now;
	flight->start = tcp->send.next;
	flight->end = tcp->send.next += size;
	queue_append(&recovery->flights, &flight->link);
	return flight;
}

struct flight *recovery_split(struct tcp *tcp, struct flight *flight, uint32_t at)
{
	struct flight *rest = tcp->recovery.flights.count < TCP_MAX_FLIGHTS ? heap_alloc_raw(sizeof *rest) : NULL;
	if (!rest)
		return NULL;
	*rest = *flight;
	rest->start = flight->end = at;
	list_prepend(&flight->link, &rest->link);
	tcp->recovery.flights.count++;
	return rest;
}

void recovery_note_sent(struct tcp *tcp, struct flight *flight)
{
	mark(tcp, flight, false, false);
	flight->sent_at = tcp->stack->now;
	flight->order = ++tcp->recovery.next_order;
	tcp_timer_start(tcp, TIMER_RETRANSMIT, recovery_rto(tcp, tcp->recovery.timeouts));
}

/* Probes repeat, ever more slowly, until the retransmission timer takes over. */
void recovery_arm_tail_probe(struct tcp *tcp)
{
	const struct tcp_recovery *recovery = &tcp->recovery;
	tcp_timer_clear(tcp, TIMER_TAIL_PROBE);
	/* The peer may be delaying its acknowledgement of a lone segment. */
	bool lone = tcp->send.next - tcp->send.unacked <= tcp->send.mss && !recovery->recovering;
	ktime_t delay = 2 * recovery->srtt + (lone ? PEER_ACK_DELAY : MIN_PROBE_DELAY);
	if (tcp->uses_sack && recovery->flights.count && recovery->srtt && !recovery->timeouts)
		tcp_timer_set(tcp, TIMER_TAIL_PROBE, delay << MIN(recovery->probes, MAX_BACKOFF));
}

static void halve_window(struct tcp *tcp)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	recovery->cwnd = recovery->ssthresh = MAX(recovery->cwnd / 2, 2 * tcp->send.mss);
	recovery->acked_since_growth = 0;
}

static void grow_window(struct tcp *tcp, uint32_t acked)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	if (!recovery->cwnd_limited)
		return;
	if (recovery->cwnd < recovery->ssthresh) {
		recovery->cwnd = MIN(recovery->cwnd + acked, recovery->ssthresh);
	} else if (!recovery->recovering && (recovery->acked_since_growth += acked) >= recovery->cwnd) {
		recovery->acked_since_growth -= recovery->cwnd;
		recovery->cwnd += tcp->send.mss;
	}
	recovery->cwnd = MIN(recovery->cwnd, 2 * STREAM_BUFFER_MAX);
	/* A window that the sender does not fill has not been tried, and must not grow on (RFC 7661). */
	recovery->cwnd_limited = 2 * (tcp->send.next - tcp->send.unacked + acked) >= recovery->cwnd;
}

/* The window is halved once for all that was in flight at the first loss. */
static void enter_recovery(struct tcp *tcp)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	if (recovery->recovering)
		return;
	recovery->recovering = recovery->must_retransmit = true;
	recovery->recovery_end = tcp->send.next;
	tcp->stack->counters.fast_recoveries++;
	halve_window(tcp);
}

static bool sent_before_last_arrival(const struct tcp_recovery *recovery, const struct flight *flight)
{
	return flight->order < recovery->arrived_order ||
	       (flight->order == recovery->arrived_order && seq_before(flight->end, recovery->arrived_end));
}

/* *rtt gets the shortest round trip that is beyond doubt. */
static void note_arrival(struct tcp *tcp, const struct flight *flight, ktime_t *rtt)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	ktime_t elapsed = tcp->stack->now - flight->sent_at;
	recovery->probes = 0;
	if (!flight->retransmitted)
		*rtt = MIN(*rtt, elapsed);
	else if (elapsed < recovery->min_rtt / 2)
		return; /* an earlier copy arrived */
	if (sent_before_last_arrival(recovery, flight)) {
		recovery->saw_reordering |= !flight->retransmitted;
		return;
	}
	recovery->arrived_order = flight->order;
	recovery->arrived_end = flight->end;
	recovery->arrived_rtt = elapsed;
}

static void take_cumulative(struct tcp *tcp, const struct segment *segment, ktime_t *rtt)
{
	list_for_each (flight, &tcp->recovery.flights.items, struct flight, link) {
		if (!seq_before(flight->start, segment->ack))
			break;
		struct flight arrived = *flight;
		arrived.end = seq_min(flight->end, segment->ack);
		if (!flight->sacked)
			note_arrival(tcp, &arrived, rtt);
		/* If the probe itself is what arrived, it repaired a loss that nothing else will reveal. */
		if (flight->is_probe && !tcp->recovery.recovering &&
		    !(segment->has_timestamp && seq_before(segment->echo, tcp_timestamp_at(tcp, flight->sent_at))))
			halve_window(tcp);
		if (arrived.end == flight->end) {
			free_flight(tcp, flight);
			continue;
		}
		mark(tcp, flight, false, false);
		flight->start = segment->ack;
		flight->is_probe = false;
		mark(tcp, flight, arrived.sacked, arrived.lost);
	}
	tcp->send.unacked = segment->ack;
}

static void take_sack(struct tcp *tcp, struct seq_range block, ktime_t *rtt)
{
	uint32_t unacked = tcp->send.unacked;
	if (block.end - unacked > tcp->send.next - unacked || block.start - unacked >= block.end - unacked)
		return;
	struct list *flights = &tcp->recovery.flights.items;
	struct flight *flight = list_first(flights, struct flight, link);
	for (; flight && seq_before(flight->start, block.end);
	     flight = list_next(flights, flight, struct flight, link)) {
		if (flight->sacked || !seq_before(block.start, flight->end))
			continue;
		if (seq_before(flight->start, block.start)) {
			recovery_split(tcp, flight, block.start);
		} else if (!seq_before(block.end, flight->end) || recovery_split(tcp, flight, block.end)) {
			note_arrival(tcp, flight, rtt);
			mark(tcp, flight, true, false);
		}
	}
}

static ktime_t reordering_window(const struct tcp *tcp)
{
	const struct tcp_recovery *recovery = &tcp->recovery;
	if (recovery->saw_reordering)
		return recovery->srtt / 2;
	bool beyond_doubt = recovery->recovering || recovery->sacked_bytes >= DUPLICATE_THRESHOLD * tcp->send.mss;
	return beyond_doubt ? 0 : recovery->min_rtt / 4;
}

void recovery_find_losses(struct tcp *tcp)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	tcp_timer_clear(tcp, TIMER_REORDER);
	if (!tcp->uses_sack || (!recovery->sacked_bytes && !recovery->recovering))
		return;
	ktime_t timeout = recovery->arrived_rtt + reordering_window(tcp);
	list_for_each (flight, &tcp->recovery.flights.items, struct flight, link) {
		if (flight->sacked || flight->lost || !sent_before_last_arrival(recovery, flight))
			continue;
		ktime_t lost_at = flight->sent_at + timeout;
		if (lost_at <= tcp->stack->now) {
			mark(tcp, flight, false, true);
			enter_recovery(tcp);
		} else {
			tcp->deadlines[TIMER_REORDER] = MIN(tcp->deadlines[TIMER_REORDER], lost_at);
		}
	}
}

/* Without SACK, only the first hole can be known: by duplicates, or by an acknowledgement that stops short. */
static void find_loss_without_sack(struct tcp *tcp, uint32_t acked, bool duplicate)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	struct flight *first = list_first(&recovery->flights.items, struct flight, link);
	if (!first || (acked && !recovery->recovering))
		recovery->duplicate_acks = 0;
	else if (acked)
		recovery->duplicate_acks -= MIN(recovery->duplicate_acks, (acked - 1) / tcp->send.mss);
	else if (duplicate && (uint64_t)recovery->duplicate_acks * tcp->send.mss < tcp->send.next - tcp->send.unacked)
		recovery->duplicate_acks++;
	if (!first ||
	    !(recovery->recovering ? acked && !first->retransmitted : recovery->duplicate_acks == DUPLICATE_THRESHOLD))
		return;
	if (flight_size(first) > tcp->send.mss)
		recovery_split(tcp, first, first->start + tcp->send.mss);
	mark(tcp, first, false, true);
	enter_recovery(tcp);
	recovery->must_retransmit = true;
}

static void note_progress(struct tcp *tcp, uint32_t acked)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	recovery->timeouts = 0;
	recovery->progress_at = tcp->stack->now;
	grow_window(tcp, acked);
	if (recovery->recovering && !seq_before(tcp->send.unacked, recovery->recovery_end))
		recovery->recovering = recovery->must_retransmit = false;
	tcp_timer_clear(tcp, TIMER_RETRANSMIT);
	if (recovery->flights.count)
		tcp_timer_set(tcp, TIMER_RETRANSMIT, recovery_rto(tcp, 0));
	recovery_arm_tail_probe(tcp);
}

void recovery_take_ack(struct tcp *tcp, const struct segment *segment, bool duplicate)
{
	uint32_t acked = segment->ack - tcp->send.unacked;
	ktime_t rtt = NO_DEADLINE;
	take_cumulative(tcp, segment, &rtt);
	/* The newest block comes first; taking it last keeps older arrivals from looking like reordering. */
	for (size_t i = segment->sack_count; tcp->uses_sack && i > 0; i--)
		take_sack(tcp, segment->sacks[i - 1], &rtt);
	if (rtt != NO_DEADLINE)
		sample_rtt(tcp, rtt);
	if (acked)
		note_progress(tcp, acked);
	if (tcp->uses_sack)
		recovery_find_losses(tcp);
	else
		find_loss_without_sack(tcp, acked, duplicate);
}

void recovery_lose_all(struct tcp *tcp)
{
	/* A peer that has not acknowledged the first thing it claimed to hold has thrown it away. */
	const struct flight *first = list_first(&tcp->recovery.flights.items, struct flight, link);
	bool reneged = first && first->sacked;
	list_for_each (flight, &tcp->recovery.flights.items, struct flight, link)
		if (reneged || !flight->sacked)
			mark(tcp, flight, false, true);
	tcp->recovery.duplicate_acks = 0;
}

void recovery_time_out(struct tcp *tcp)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	if (!recovery->recovering)
		halve_window(tcp);
	recovery->cwnd = tcp->send.mss;
	recovery->recovering = recovery->must_retransmit = true;
	recovery->recovery_end = tcp->send.next;
	recovery_lose_all(tcp);
	tcp_timer_clear(tcp, TIMER_TAIL_PROBE);
}
