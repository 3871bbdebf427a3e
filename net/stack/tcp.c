/* The life of a connection, and its owner's calls. */
#include "net/stack/tcp.h"

#include <linux/tcp.h>

#include "runtime/charge.h"

#define MAX_HALF_OPEN 4096
#define MAX_TIME_WAIT 8192
#define MIN_BUFFER_BYTES 2048U
#define DEFAULT_MSS 536

static uint64_t hash_ends(const struct endpoint *local, const struct endpoint *remote)
{
	return hash_bytes(&remote->ip, sizeof remote->ip, (uint32_t)local->port << 16 | remote->port);
}

struct tcp *tcp_find(struct stack *stack, const struct endpoint *local, const struct endpoint *remote)
{
	struct hash_node *node = hash_first(&stack->connections, hash_ends(local, remote));
	for (; node; node = hash_next(node)) {
		struct tcp *tcp = container_of(node, struct tcp, node);
		if (endpoint_equal(&tcp->local, local) && endpoint_equal(&tcp->remote, remote))
			return tcp;
	}
	return NULL;
}

static void take_options(struct tcp *tcp, const struct connection_options *options)
{
	uint32_t grown = options->receive_buffer_is_set ? 0 : tcp->options.receive_buffer;
	tcp->options = *options;
	tcp->options.send_buffer = MIN(MAX(options->send_buffer, MIN_BUFFER_BYTES), STREAM_BUFFER_MAX);
	tcp->options.receive_buffer =
		MAX(MIN(MAX(options->receive_buffer, MIN_BUFFER_BYTES), STREAM_BUFFER_MAX), grown);
	tcp_update_mss(tcp);
}

/* The oldest member of a full queue gives way. */
static void join_queue(struct tcp *tcp, struct queue *queue, size_t limit)
{
	if (queue->count == limit)
		tcp_close(list_first(&queue->items, struct tcp, queued), 0);
	tcp->queue = queue;
	queue_append(queue, &tcp->queued);
}

struct tcp *tcp_create(struct stack *stack, const struct segment *ends, const struct connection_options *options,
		       enum tcp_state state)
{
	struct tcp *tcp = heap_alloc(sizeof *tcp);
	if (!tcp)
		return NULL;
	tcp->stack = stack;
	tcp->local = ends->local;
	tcp->remote = ends->remote;
	tcp->state = state;
	tcp->uses_scale = tcp->uses_sack = tcp->uses_timestamps = true;
	tcp->heard_at = tcp->recovery.progress_at = stack->now;
	tcp->send.unacked = stack->config.ops->random(stack->config.owner);
	tcp->send.next = tcp->send.end = tcp->send.short_end = tcp->send.unacked + 1;
	tcp->send.peer_mss = DEFAULT_MSS;
	for (int timer = 0; timer < TIMER_COUNT; timer++)
		tcp_timer_clear(tcp, timer);
	take_options(tcp, options);
	list_init(&tcp->recovery.flights.items);
	list_init(&tcp->touched);
	list_append(&stack->all_connections, &tcp->all);
	hash_insert(&stack->connections, &tcp->node, hash_ends(&tcp->local, &tcp->remote));
	if (state == STATE_SYN_RECEIVED)
		join_queue(tcp, &stack->half_open, MAX_HALF_OPEN);
	tcp_touch(tcp);
	return tcp;
}

void tcp_touch(struct tcp *tcp)
{
	if (list_empty(&tcp->touched))
		list_append(&tcp->stack->touched_connections, &tcp->touched);
}

static void stop_sending(struct tcp *tcp)
{
	recovery_free(tcp);
	stream_buffer_free(&tcp->send.buffer);
	tcp->send.unacked = tcp->send.end = tcp->send.next;
	tcp->send.fin_queued = false;
	for (int timer = 0; timer < TIMER_COUNT; timer++)
		tcp_timer_clear(tcp, timer);
}

void tcp_set_state(struct tcp *tcp, enum tcp_state state)
{
	if (tcp->queue)
		queue_remove(tcp->queue, &tcp->queued);
	tcp->queue = NULL;
	tcp->state = state;
	if (state == STATE_TIME_WAIT) {
		stop_sending(tcp);
		join_queue(tcp, &tcp->stack->time_wait, MAX_TIME_WAIT);
	}
	if (state == STATE_TIME_WAIT || (state == STATE_FIN_WAIT_2 && !tcp->owned))
		tcp_timer_set(tcp, TIMER_EXPIRE, TCP_TIME_WAIT);
}

void tcp_close(struct tcp *tcp, int error)
{
	if (tcp->state == STATE_CLOSED)
		return;
	tcp_set_state(tcp, STATE_CLOSED);
	hash_remove(&tcp->stack->connections, &tcp->node);
	stop_sending(tcp);
	tcp->error = error;
	if (error)
		tcp->events |= TCP_EVENT_FAILED;
	tcp_touch(tcp);
}

void tcp_abort(struct tcp *tcp, int error)
{
	if (tcp->state != STATE_CLOSED && tcp->state != STATE_SYN_SENT && tcp->state != STATE_TIME_WAIT)
		tcp_send_reset(tcp);
	tcp_close(tcp, error);
}

static void destroy(struct tcp *tcp)
{
	stack_timer_arm(tcp->stack, &tcp->timer, NO_DEADLINE);
	stream_buffer_free(&tcp->receive.buffer);
	list_remove(&tcp->touched);
	list_remove(&tcp->all);
	heap_free(tcp);
}

void tcp_destroy_all(struct stack *stack)
{
	list_for_each (tcp, &stack->all_connections, struct tcp, all) {
		tcp_close(tcp, 0);
		destroy(tcp);
	}
	hash_destroy(&stack->connections);
}

static uint32_t buffered(const struct tcp *tcp)
{
	return tcp_is_opening(tcp) ? 0 : tcp->send.end - seq_min(tcp->send.unacked, tcp->send.end);
}

size_t stack_unacknowledged(const struct stack *stack, size_t *fins)
{
	size_t total = 0;
	*fins = 0;
	list_for_each (tcp, &stack->all_connections, struct tcp, all) {
		uint32_t left = tcp_is_opening(tcp) ? 0 : tcp->send.end + tcp->send.fin_queued - tcp->send.unacked;
		*fins += left && tcp->send.fin_queued;
		total += left - (left && tcp->send.fin_queued);
	}
	return total;
}

/* As in Linux, a writer is worth waking once a third of the buffer is free. */
static bool is_writable(const struct tcp *tcp)
{
	return buffered(tcp) <= tcp->options.send_buffer / 3 * 2;
}

static void settle(struct tcp *tcp)
{
	list_remove(&tcp->touched);
	if (tcp->state == STATE_CLOSED && !tcp->owned) {
		destroy(tcp);
		return;
	}
	if (tcp->state != STATE_CLOSED && !tcp_is_opening(tcp))
		tcp_output(tcp);
	tcp_arm_timer(tcp);
	if (tcp->send.wants_room && is_writable(tcp))
		tcp->events |= TCP_EVENT_WRITABLE;
	tcp->send.wants_room = !is_writable(tcp);
	unsigned events = tcp->events;
	tcp->events = 0;
	if (events && tcp->owned)
		tcp->stack->config.ops->changed(tcp->user, events);
}

void tcp_settle_touched(struct stack *stack)
{
	while (!list_empty(&stack->touched_connections))
		settle(list_first(&stack->touched_connections, struct tcp, touched));
}

int tcp_connect(struct stack *stack, const struct endpoint *local, const struct endpoint *remote,
		const struct connection_options *options, void *user, struct tcp **result)
{
	stack_read_clock(stack);
	struct ip_address neighbour;
	if (ip_is_multicast(&remote->ip) || stack_is_broadcast(stack, &remote->ip) ||
	    !stack->config.ops->route(stack->config.owner, &remote->ip, &neighbour))
		return -ENETUNREACH;
	/* Timestamps keep an earlier connection's strays out of this one. */
	struct tcp *earlier = tcp_find(stack, local, remote);
	if (!stack_owns(stack, &local->ip) ||
	    (earlier && !(earlier->state == STATE_TIME_WAIT && earlier->uses_timestamps)))
		return -EADDRNOTAVAIL;
	struct tcp *tcp = tcp_create(stack, &(struct segment){*local, *remote}, options, STATE_SYN_SENT);
	if (!tcp)
		return -ENOMEM;
	if (earlier)
		tcp_close(earlier, 0);
	tcp->owned = true;
	tcp->user = user;
	*result = tcp;
	tcp_send_syn(tcp);
	tcp_settle_touched(stack);
	return 0;
}

ssize_t tcp_send(struct tcp *tcp, struct iter *from, int flags)
{
	struct tcp_sender *send = &tcp->send;
	if (tcp->state == STATE_CLOSED || tcp->state == STATE_TIME_WAIT || send->fin_queued)
		return -EPIPE;
	if (tcp_is_opening(tcp) || buffered(tcp) >= tcp->options.send_buffer)
		return -EAGAIN;
	stack_read_clock(tcp->stack);
	size_t size = MIN(from->left, tcp->options.send_buffer - buffered(tcp));
	ssize_t written = stream_buffer_write(&send->buffer, send->end, from, size);
	if (written <= 0)
		return written;
	send->end += written;
	send->more_coming = flags & MSG_MORE;
	if (tcp->receive.data_at && tcp->stack->now - tcp->receive.data_at < TCP_DELAYED_ACK)
		tcp->receive.interactive = true;
	settle(tcp);
	return written;
}

ssize_t tcp_receive(struct tcp *tcp, struct iter *to, int flags)
{
	struct tcp_receiver *receive = &tcp->receive;
	if (!tcp_readable(tcp))
		return -EAGAIN;
	ssize_t size = (ssize_t)MIN(to->left, tcp_readable(tcp));
	if (flags & MSG_TRUNC)
		iter_advance(to, size);
	else
		size = stream_buffer_read(&receive->buffer, receive->read, to, size);
	if (size <= 0 || (flags & MSG_PEEK))
		return size;
	receive->read += size;
	stream_buffer_release(&receive->buffer, receive->read - size, receive->read,
			      !tcp_readable(tcp) && !receive->early_count);
	tcp_note_read(tcp, size);
	/* The peer hears of new room at once only if that doubles its window. */
	if (!receive->finished && tcp_wanted_edge(tcp) - receive->edge > receive->edge - receive->next) {
		stack_read_clock(tcp->stack);
		receive->ack_due = true;
		settle(tcp);
	}
	return size;
}

void tcp_configure(struct tcp *tcp, const struct connection_options *options)
{
	stack_read_clock(tcp->stack);
	if ((tcp->options.cork && !options->cork) || (options->no_delay && !tcp->options.no_delay))
		tcp->send.more_coming = false;
	take_options(tcp, options);
	if (!tcp->stack->offering)
		settle(tcp);
}

static void queue_fin(struct tcp *tcp)
{
	if (tcp->state == STATE_ESTABLISHED || tcp->state == STATE_CLOSE_WAIT) {
		tcp->send.fin_queued = true;
		tcp_set_state(tcp, tcp->state == STATE_ESTABLISHED ? STATE_FIN_WAIT_1 : STATE_LAST_ACK);
	} else if (tcp_is_opening(tcp)) {
		tcp_abort(tcp, 0);
	}
}

void tcp_finish(struct tcp *tcp)
{
	stack_read_clock(tcp->stack);
	queue_fin(tcp);
	settle(tcp);
}

void tcp_release(struct tcp *tcp, bool reset)
{
	stack_read_clock(tcp->stack);
	tcp->owned = false;
	/* The peer must learn that bytes it sent were never read (RFC 2525). */
	if ((reset || tcp_readable(tcp)) && tcp->state != STATE_TIME_WAIT)
		tcp_abort(tcp, 0);
	queue_fin(tcp);
	tcp->receive.early_count = 0;
	stream_buffer_free(&tcp->receive.buffer);
	tcp_timer_start(tcp, TIMER_EXPIRE, tcp->state == STATE_FIN_WAIT_2 ? TCP_TIME_WAIT : TCP_ORPHAN_TIMEOUT);
	settle(tcp);
}

struct tcp_status tcp_status(const struct tcp *tcp)
{
	return (struct tcp_status){.local = tcp->local,
				   .remote = tcp->remote,
				   .readable = tcp_readable(tcp),
				   .unacknowledged = buffered(tcp),
				   .unsent = tcp_unsent(tcp),
				   .writable = !tcp_is_opening(tcp) && is_writable(tcp),
				   .error = tcp->error};
}

void tcp_describe(const struct tcp *tcp, struct tcp_info *info)
{
	const struct tcp_recovery *recovery = &tcp->recovery;
	uint32_t mss = tcp->send.mss;
	info->tcpi_state = tcp->state;
	info->tcpi_options = (tcp->uses_timestamps ? TCPI_OPT_TIMESTAMPS : 0) | (tcp->uses_sack ? TCPI_OPT_SACK : 0) |
			     (tcp->uses_scale ? TCPI_OPT_WSCALE : 0);
	info->tcpi_snd_wscale = tcp->send.scale;
	info->tcpi_rcv_wscale = tcp->receive.scale;
	info->tcpi_retransmits = recovery->timeouts;
	info->tcpi_probes = tcp->unanswered_probes;
	info->tcpi_rto = recovery_rto(tcp, recovery->timeouts) / NS_PER_US;
	info->tcpi_snd_mss = mss;
	info->tcpi_pmtu = path_mtu(tcp->stack, &tcp->remote.ip);
	info->tcpi_unacked = (tcp->send.next - tcp->send.unacked + mss - 1) / mss;
	info->tcpi_rtt = recovery->srtt / NS_PER_US;
	info->tcpi_rttvar = recovery->rttvar / NS_PER_US;
	info->tcpi_min_rtt = recovery->min_rtt / NS_PER_US;
	info->tcpi_snd_cwnd = recovery->cwnd / mss;
	info->tcpi_snd_ssthresh = recovery->ssthresh / mss;
	info->tcpi_total_retrans = recovery->retransmissions;
	info->tcpi_notsent_bytes = tcp_unsent(tcp);
	info->tcpi_snd_wnd = tcp->send.window;
}
