/* A connection's deadlines, which share one timer of the stack. */
#include "net/stack/tcp.h"

#define MAX_SYN_ACK_RETRIES 5
#define MAX_RETRIES 15

/* The user's timeout, where there is one, stands in for the count. */
static bool should_give_up(const struct tcp *tcp, ktime_t since, unsigned tries, unsigned most)
{
	uint32_t timeout_ms = tcp->options.user_timeout_ms;
	return timeout_ms ? tries && tcp->stack->now - since >= timeout_ms * NS_PER_MS : tries >= most;
}

static int timeout_error(const struct tcp *tcp)
{
	return tcp->soft_error ? tcp->soft_error : ETIMEDOUT;
}

static void on_retransmit(struct tcp *tcp)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	unsigned most = !tcp_is_opening(tcp) ? MAX_RETRIES : tcp->owned ? tcp->options.syn_count : MAX_SYN_ACK_RETRIES;
	/* A peer that answers, but has shut its window on what we sent, is alive. */
	bool shut_out = !tcp_is_opening(tcp) && !tcp->send.window && !tcp->unanswered_probes;
	if (!shut_out && should_give_up(tcp, recovery->progress_at, recovery->timeouts, most)) {
		tcp_close(tcp, timeout_error(tcp));
		return;
	}
	tcp->unanswered_probes += !tcp_is_opening(tcp) && !tcp->send.window;
	recovery->timeouts++;
	tcp->stack->counters.timeouts++;
	if (tcp_is_opening(tcp))
		tcp_send_syn(tcp);
	else
		recovery_time_out(tcp);
}

static void on_tail_probe(struct tcp *tcp)
{
	tcp->recovery.probes++;
	tcp_send_tail_probe(tcp);
	recovery_arm_tail_probe(tcp);
}

static void on_persist(struct tcp *tcp)
{
	if (tcp_force_segment(tcp))
		return;
	if (should_give_up(tcp, tcp->heard_at, tcp->unanswered_probes, MAX_RETRIES)) {
		tcp_close(tcp, timeout_error(tcp));
		return;
	}
	tcp->unanswered_probes++;
	tcp->persist_backoff++;
	tcp_send_window_probe(tcp);
}

static void on_cork(struct tcp *tcp)
{
	tcp_force_segment(tcp);
}

static void on_ack(struct tcp *tcp)
{
	tcp->receive.interactive = false;
	tcp->receive.ack_due = true;
}

static void on_keep_alive(struct tcp *tcp)
{
	if (should_give_up(tcp, tcp->heard_at, tcp->unanswered_probes, tcp->options.keep_count)) {
		tcp_abort(tcp, timeout_error(tcp));
		return;
	}
	tcp->unanswered_probes++;
	tcp->probed_at = tcp->stack->now;
	tcp_send_window_probe(tcp);
}

static void on_expire(struct tcp *tcp)
{
	tcp_abort(tcp, 0);
}

static void fire(struct stack *stack, struct stack_timer *timer)
{
	static void (*const handlers[TIMER_COUNT])(struct tcp *) = {
		[TIMER_RETRANSMIT] = on_retransmit,
		[TIMER_TAIL_PROBE] = on_tail_probe,
		[TIMER_REORDER] = recovery_find_losses,
		[TIMER_PERSIST] = on_persist,
		[TIMER_CORK] = on_cork,
		[TIMER_ACK] = on_ack,
		[TIMER_KEEP_ALIVE] = on_keep_alive,
		[TIMER_EXPIRE] = on_expire,
	};
	struct tcp *tcp = container_of(timer, struct tcp, timer);
	for (int which = 0; which < TIMER_COUNT; which++) {
		if (tcp->deadlines[which] > stack->now)
			continue;
		tcp_timer_clear(tcp, which);
		handlers[which](tcp);
	}
	tcp_touch(tcp);
}

static ktime_t keep_alive_deadline(const struct tcp *tcp)
{
	bool open = tcp->state == STATE_ESTABLISHED || tcp->state == STATE_CLOSE_WAIT || tcp->state == STATE_FIN_WAIT_2;
	if (!tcp->options.keep_alive || !open || tcp->recovery.flights.count || tcp_unsent(tcp))
		return NO_DEADLINE;
	if (tcp->unanswered_probes)
		return tcp->probed_at + tcp->options.keep_interval_s * NS_PER_SEC;
	return tcp->heard_at + tcp->options.keep_idle_s * NS_PER_SEC;
}

/* Deadlines mostly move later. Then the timer stays where it is, and fires once for nothing. */
void tcp_arm_timer(struct tcp *tcp)
{
	tcp->deadlines[TIMER_KEEP_ALIVE] = keep_alive_deadline(tcp);
	ktime_t earliest = NO_DEADLINE;
	for (int which = 0; which < TIMER_COUNT; which++)
		earliest = MIN(earliest, tcp->deadlines[which]);
	tcp->timer.fire = fire;
	if (!tcp->timer.node.height || earliest < (ktime_t)tcp->timer.node.key)
		stack_timer_arm(tcp->stack, &tcp->timer, earliest);
}
