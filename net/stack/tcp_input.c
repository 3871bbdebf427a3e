/* What an incoming segment does to a connection's state, with the defences of RFC 5961 and RFC 7323. */
#include "net/stack/tcp.h"

#define MIN_PEER_MSS 88
#define CHALLENGE_INTERVAL (10 * NS_PER_MS)
#define TIMESTAMP_LIFETIME (24L * 24 * 3600 * NS_PER_SEC)

static void refuse(struct stack *stack, const struct segment *cause)
{
	if (cause->flags & FLAG_RST)
		return;
	struct segment reset = {.local = cause->local, .remote = cause->remote, .flags = FLAG_RST};
	if (cause->flags & FLAG_ACK) {
		reset.seq = cause->ack;
	} else {
		reset.ack = segment_end(cause);
		reset.flags |= FLAG_ACK;
	}
	segment_send(stack, &reset, &(struct outgoing_packet){0});
}

static void take_timestamp(struct tcp *tcp, const struct segment *segment)
{
	tcp->peer_timestamp = segment->timestamp;
	tcp->peer_timestamp_at = tcp->stack->now;
}

/* Data that comes with a SYN is left for the peer to send again. */
static void take_syn(struct tcp *tcp, const struct segment *syn)
{
	struct tcp_receiver *receive = &tcp->receive;
	receive->read = receive->next = receive->edge = receive->acked = syn->seq + 1;
	receive->edge += MIN(tcp->options.receive_buffer, UINT16_MAX);
	tcp->uses_sack = syn->sack_permitted;
	tcp->uses_timestamps = syn->has_timestamp;
	tcp->uses_scale = syn->has_scale;
	tcp->send.scale = syn->scale;
	receive->scale = syn->has_scale ? TCP_WINDOW_SCALE : 0;
	tcp->send.window = tcp->send.max_window = syn->window;
	tcp->send.window_seq = syn->seq;
	if (syn->mss)
		tcp->send.peer_mss = MAX(syn->mss, MIN_PEER_MSS);
	take_timestamp(tcp, syn);
	tcp_update_mss(tcp);
}

static void input_without_connection(struct stack *stack, const struct segment *segment)
{
	if ((segment->flags & (FLAG_SYN | FLAG_ACK | FLAG_RST | FLAG_FIN)) != FLAG_SYN) {
		refuse(stack, segment);
		return;
	}
	struct connection_options options;
	int verdict =
		stack->config.ops->probe_listener(stack->config.owner, &segment->local, &segment->remote, &options);
	if (verdict == -ECONNREFUSED) {
		refuse(stack, segment);
		return;
	}
	struct tcp *tcp = verdict ? NULL : tcp_create(stack, segment, &options, STATE_SYN_RECEIVED);
	if (!tcp) {
		stack->counters.dropped++;
		return;
	}
	take_syn(tcp, segment);
	tcp_send_syn(tcp);
}

static void establish(struct tcp *tcp)
{
	tcp_set_state(tcp, STATE_ESTABLISHED);
	tcp->send.unacked = tcp->send.next;
	tcp->heard_at = tcp->stack->now;
	tcp->soft_error = 0;
	recovery_start(tcp);
}

static void input_after_our_syn(struct tcp *tcp, const struct segment *segment)
{
	bool acks = segment->flags & FLAG_ACK;
	if (acks && segment->ack != tcp->send.next) {
		refuse(tcp->stack, segment);
	} else if (segment->flags & FLAG_RST) {
		if (acks)
			tcp_close(tcp, ECONNREFUSED);
	} else if ((segment->flags & FLAG_SYN) && acks) {
		take_syn(tcp, segment);
		establish(tcp);
		tcp->events |= TCP_EVENT_ESTABLISHED;
		tcp->receive.ack_due = true;
	} else if (segment->flags & FLAG_SYN) { /* both ends opened at once */
		take_syn(tcp, segment);
		tcp_set_state(tcp, STATE_SYN_RECEIVED);
		tcp_send_syn(tcp);
	}
}

/* Returns whether the connection is established now. */
static bool complete_handshake(struct tcp *tcp, const struct segment *segment)
{
	struct stack *stack = tcp->stack;
	if (segment->ack != tcp->send.next) {
		refuse(stack, segment);
		return false;
	}
	int verdict = 0;
	if (tcp->owned) {
		tcp->events |= TCP_EVENT_ESTABLISHED;
	} else {
		stack->offering = true;
		verdict = stack->config.ops->offer(stack->config.owner, tcp, &tcp->user);
		stack->offering = false;
	}
	if (verdict == -ECONNREFUSED)
		tcp_abort(tcp, 0);
	if (verdict)
		return false;
	tcp->owned = true;
	establish(tcp);
	return true;
}

/* Answers a segment that does not fit. Empty ones are answered sparingly, or two confused ends would never stop. */
static void challenge(struct tcp *tcp, const struct segment *segment)
{
	ktime_t now = tcp->stack->now;
	if (!segment->data.left && !(segment->flags & FLAG_FIN)) {
		if (tcp->receive.challenged_at && now - tcp->receive.challenged_at < CHALLENGE_INTERVAL)
			return;
		tcp->receive.challenged_at = now;
	}
	if (tcp->state == STATE_SYN_RECEIVED)
		tcp_send_syn(tcp);
	else
		tcp_send_ack(tcp);
}

static bool has_stale_timestamp(const struct tcp *tcp, const struct segment *segment)
{
	return tcp->uses_timestamps && segment->has_timestamp && seq_before(segment->timestamp, tcp->peer_timestamp) &&
	       tcp->stack->now - tcp->peer_timestamp_at < TIMESTAMP_LIFETIME;
}

static bool touches_window(const struct tcp *tcp, const struct segment *segment)
{
	const struct tcp_receiver *receive = &tcp->receive;
	if (seq_before(segment->seq, receive->next))
		return receive->next - segment->seq <= segment_end(segment) - segment->seq;
	return segment->seq - receive->next <= receive->edge - receive->next;
}

static void take_reset(struct tcp *tcp, const struct segment *segment)
{
	if (tcp->state == STATE_TIME_WAIT || !touches_window(tcp, segment))
		return;
	if (segment->seq != tcp->receive.next)
		challenge(tcp, segment);
	else if (tcp->state == STATE_SYN_RECEIVED)
		tcp_close(tcp, ECONNREFUSED);
	else
		tcp_close(tcp, tcp->state == STATE_CLOSE_WAIT ? EPIPE : ECONNRESET);
}

/* Returns whether the window changed. */
static bool take_window(struct tcp *tcp, const struct segment *segment)
{
	struct tcp_sender *send = &tcp->send;
	uint32_t window = (uint32_t)segment->window << send->scale, before = send->window;
	bool newer = seq_before(send->unacked, segment->ack) || seq_before(send->window_seq, segment->seq) ||
		     (segment->seq == send->window_seq && window > send->window);
	if (newer && !seq_before(segment->ack, send->unacked)) {
		send->window = window;
		send->window_seq = segment->seq;
		send->max_window = MAX(send->max_window, window);
	}
	return send->window != before;
}

static void take_ack(struct tcp *tcp, const struct segment *segment)
{
	struct tcp_sender *send = &tcp->send;
	uint32_t before = send->unacked;
	bool window_changed = take_window(tcp, segment);
	if (seq_before(segment->ack, before))
		return;
	recovery_take_ack(tcp, segment,
			  segment->ack == before && !window_changed && segment_end(segment) == segment->seq);
	if (send->unacked == before)
		return;
	uint32_t data_acked = seq_min(send->unacked, send->end);
	stream_buffer_release(&send->buffer, before, data_acked, data_acked == send->end);
	tcp->soft_error = 0;
	if (!tcp->owned)
		tcp_timer_set(tcp, TIMER_EXPIRE, TCP_ORPHAN_TIMEOUT);
	if (send->unacked != send->end + 1)
		return;
	if (tcp->state == STATE_LAST_ACK)
		tcp_close(tcp, 0);
	else
		tcp_set_state(tcp, tcp->state == STATE_CLOSING ? STATE_TIME_WAIT : STATE_FIN_WAIT_2);
}

static bool ack_is_possible(const struct tcp *tcp, uint32_t ack)
{
	return tcp->send.next - ack <= tcp->send.next - tcp->send.unacked + tcp->send.max_window;
}

static void input_after_peers_syn(struct tcp *tcp, struct segment *segment)
{
	struct tcp_receiver *receive = &tcp->receive;
	if (segment->flags & FLAG_RST) {
		take_reset(tcp, segment);
		return;
	}
	if (tcp->state == STATE_SYN_RECEIVED && (segment->flags & FLAG_SYN) && (segment->flags & FLAG_ACK) &&
	    segment->seq + 1 == receive->next) { /* the peer's half of opening at once */
		segment->flags &= ~FLAG_SYN;
		segment->seq++;
		segment->window >>= tcp->send.scale;
	}
	if (segment->data.left && seq_before(segment->seq, receive->next))
		receive->duplicate = (struct seq_range){segment->seq, seq_min(segment_end(segment), receive->next)};
	if ((segment->flags & FLAG_SYN) || has_stale_timestamp(tcp, segment) || !touches_window(tcp, segment)) {
		challenge(tcp, segment);
		return;
	}
	if (!(segment->flags & FLAG_ACK) || (tcp->state == STATE_SYN_RECEIVED && !complete_handshake(tcp, segment)))
		return;
	if (!ack_is_possible(tcp, segment->ack)) {
		challenge(tcp, segment);
		return;
	}
	if (segment->has_timestamp && !seq_before(receive->acked, segment->seq))
		take_timestamp(tcp, segment);
	tcp->heard_at = tcp->stack->now;
	tcp->unanswered_probes = 0;
	take_ack(tcp, segment);
	if (tcp->state != STATE_CLOSED && segment_end(segment) != segment->seq)
		tcp_receive_data(tcp, segment);
}

/* A SYN that is plainly newer than all of the old connection may take its place (RFC 6191). */
static bool reopens(const struct tcp *tcp, const struct segment *segment)
{
	if (tcp->state != STATE_TIME_WAIT || (segment->flags & (FLAG_SYN | FLAG_ACK | FLAG_RST)) != FLAG_SYN)
		return false;
	if (tcp->uses_timestamps && segment->has_timestamp && segment->timestamp != tcp->peer_timestamp)
		return seq_before(tcp->peer_timestamp, segment->timestamp);
	return seq_before(tcp->receive.next, segment->seq);
}

void tcp_input(struct stack *stack, const struct packet *packet)
{
	struct segment segment;
	if (!segment_parse(packet, &segment)) {
		stack->counters.malformed++;
		return;
	}
	struct tcp *tcp = tcp_find(stack, &segment.local, &segment.remote);
	if (tcp && reopens(tcp, &segment)) {
		tcp_close(tcp, 0);
		tcp = NULL;
	}
	if (!tcp) {
		input_without_connection(stack, &segment);
		return;
	}
	tcp_touch(tcp);
	if (tcp->state == STATE_SYN_SENT)
		input_after_our_syn(tcp, &segment);
	else
		input_after_peers_syn(tcp, &segment);
}

void tcp_input_error(struct stack *stack, const struct packet *sent, int error, uint32_t mtu)
{
	struct cursor fields = sent->payload;
	struct endpoint local = {sent->source}, remote = {sent->destination};
	local.port = cursor_be16(&fields);
	remote.port = cursor_be16(&fields);
	uint32_t seq = cursor_be32(&fields);
	struct tcp *tcp = fields.bad ? NULL : tcp_find(stack, &local, &remote);
	/* Only someone on the path knows a sequence number that is in flight (RFC 5927). */
	if (!tcp || seq - tcp->send.unacked >= tcp->send.next - tcp->send.unacked)
		return;
	tcp_touch(tcp);
	if (error == EMSGSIZE) {
		uint32_t before = tcp->send.mss;
		path_mtu_lower(stack, &remote.ip, mtu);
		tcp_update_mss(tcp);
		if (tcp->send.mss < before)
			recovery_lose_all(tcp);
	} else if (tcp_is_opening(tcp)) {
		tcp_close(tcp, error);
	} else {
		tcp->soft_error = error;
	}
}
