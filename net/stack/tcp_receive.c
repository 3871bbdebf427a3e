/* The receiving half of a connection: storing bytes, ranges that came early, the window, and when to acknowledge. */
#include "net/stack/tcp.h"

/* What a reader may add to a round trip by having to be woken. */
#define SCHEDULING_DELAY (200 * NS_PER_US)
#define QUICK_ACKS 64

uint32_t tcp_readable(const struct tcp *tcp)
{
	return tcp->receive.next - tcp->receive.read - tcp->receive.finished;
}

/* A reader that empties the buffer within two round trips could use a larger one. */
void tcp_note_read(struct tcp *tcp, uint32_t size)
{
	struct tcp_receiver *receive = &tcp->receive;
	uint32_t *buffer = &tcp->options.receive_buffer;
	receive->read_lately += size;
	if (tcp->options.receive_buffer_is_set || receive->read_lately < *buffer)
		return;
	stack_read_clock(tcp->stack);
	if (tcp->stack->now - receive->measuring_since <= 2 * tcp->recovery.srtt + SCHEDULING_DELAY)
		*buffer = MIN(2 * *buffer, STREAM_BUFFER_MAX);
	receive->read_lately = 0;
	receive->measuring_since = tcp->stack->now;
}

/* The edge moves only in steps worth a segment, so that the peer is not tempted to dribble. */
uint32_t tcp_wanted_edge(const struct tcp *tcp)
{
	const struct tcp_receiver *receive = &tcp->receive;
	uint32_t buffer = tcp->options.receive_buffer;
	uint32_t edge = seq_min(receive->read + buffer, receive->next + ((uint32_t)UINT16_MAX << receive->scale));
	return seq_before(edge, receive->edge + MIN(buffer / 2, tcp->send.mss)) ? receive->edge : edge;
}

/* Takes the early ranges that touch `range` out of the list, and returns the union. */
static struct seq_range absorb(struct tcp_receiver *receive, struct seq_range range)
{
	size_t kept = 0;
	for (size_t i = 0; i < receive->early_count; i++) {
		struct seq_range other = receive->early[i];
		if (seq_before(other.end, range.start) || seq_before(range.end, other.start))
			receive->early[kept++] = other;
		else
			range = (struct seq_range){seq_min(range.start, other.start), seq_max(range.end, other.end)};
	}
	receive->early_count = kept;
	return range;
}

static bool has_room_for(const struct tcp_receiver *receive, struct seq_range range)
{
	if (range.start == receive->next || receive->early_count < TCP_MAX_EARLY_RANGES)
		return true;
	for (size_t i = 0; i < receive->early_count; i++)
		if (!seq_before(receive->early[i].end, range.start) && !seq_before(range.end, receive->early[i].start))
			return true;
	return false;
}

static void store(struct tcp *tcp, const struct segment *segment, struct seq_range range)
{
	struct tcp_receiver *receive = &tcp->receive;
	struct iter from =
		iter_sentry((void *)(segment->data.at + (range.start - segment->seq)), range.end - range.start);
	ssize_t stored = 0;
	if (has_room_for(receive, range))
		stored = stream_buffer_write(&receive->buffer, range.start, &from, from.left);
	if (stored <= 0) {
		tcp->stack->counters.dropped++;
		return;
	}
	range = absorb(receive, (struct seq_range){range.start, range.start + stored});
	if (range.start == receive->next) {
		receive->next = range.end;
		tcp->events |= TCP_EVENT_READABLE;
		return;
	}
	memmove(receive->early + 1, receive->early, receive->early_count++ * sizeof range);
	receive->early[0] = range;
}

static void take_fin(struct tcp *tcp)
{
	struct tcp_receiver *receive = &tcp->receive;
	receive->finished = true;
	receive->next++;
	receive->edge = seq_max(receive->edge, receive->next);
	receive->early_count = 0;
	receive->ack_due = true;
	tcp->events |= TCP_EVENT_PEER_FINISHED;
	if (tcp->state == STATE_ESTABLISHED)
		tcp_set_state(tcp, STATE_CLOSE_WAIT);
	else
		tcp_set_state(tcp, tcp->state == STATE_FIN_WAIT_1 ? STATE_CLOSING : STATE_TIME_WAIT);
}

static void schedule_ack(struct tcp *tcp)
{
	struct tcp_receiver *receive = &tcp->receive;
	if (receive->interactive && receive->next - receive->acked <= tcp->send.mss)
		tcp_timer_start(tcp, TIMER_ACK, TCP_DELAYED_ACK);
	else
		receive->ack_due = true;
}

void tcp_receive_data(struct tcp *tcp, const struct segment *segment)
{
	struct tcp_receiver *receive = &tcp->receive;
	if (receive->finished) {
		if (tcp->state == STATE_TIME_WAIT)
			tcp_set_state(tcp, STATE_TIME_WAIT); /* our acknowledgement was lost, so the wait starts anew */
		tcp_send_ack(tcp);
		return;
	}
	uint32_t data_end = segment->seq + segment->data.left;
	struct seq_range fresh = {seq_max(segment->seq, receive->next), seq_min(data_end, receive->edge)};
	bool in_order = segment->seq == receive->next && !receive->early_count;
	if (seq_before(fresh.start, fresh.end)) {
		if (!tcp->owned) {
			tcp_abort(tcp, 0);
			return;
		}
		store(tcp, segment, fresh);
		receive->data_at = tcp->stack->now;
	}
	if ((segment->flags & FLAG_FIN) && fresh.end == data_end) {
		receive->fin_seen = true;
		receive->fin_at = data_end;
	}
	in_order = in_order && receive->next == data_end;
	if (receive->fin_seen && receive->fin_at == receive->next)
		take_fin(tcp);
	/*
	 * Anything out of the ordinary is answered at once: the peer's loss recovery feeds on those answers. So are
	 * the segments after it, because one acknowledgement for all of a small window may be lost too.
	 */
	if (in_order && !receive->quick_acks) {
		schedule_ack(tcp);
		return;
	}
	receive->quick_acks = in_order ? receive->quick_acks - 1 : QUICK_ACKS;
	tcp_send_ack(tcp);
}
