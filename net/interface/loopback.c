/*
 * A loopback connection is two ends, each with one queue of what the other sent. The queue stands for the
 * sender's send buffer and the receiver's receive buffer together.
 */
#include "net/interface/loopback.h"

#include <linux/tcp.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <poll.h>

#include "lib/util.h"
#include "net/interface/checksum.h"
#include "runtime/byte_queue.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/timer.h"

#define SEGMENT_BYTES 65483
#define CORK_TIME (200 * NS_PER_MS)
#define LONGEST_SYN_BACKOFF 7

struct loopback_end {
	struct connection connection;
	struct loopback_end *peer; /* NULL before it is accepted, and once either end has closed or reset */
	struct connection_options options;
	bool is_starved; /* it was seen to have no room to send */

	struct byte_queue incoming;
	size_t withheld;    /* the last bytes of incoming, which the peer has corked */
	size_t before_mark; /* how many bytes of incoming precede the urgent one */
	bool has_mark, urgent_is_unread;

	struct waiter backlog_room; /* while the listener has none */
	struct timer timer;	    /* ends that wait, and later the peer's corking */
};

static struct loopback_end *end_of(struct connection *connection)
{
	return container_of(connection, struct loopback_end, connection);
}

static void count_traffic(size_t size)
{
	struct interface *loopback = interface_by_index(LOOPBACK_INDEX);
	loopback->sent.packets++;
	loopback->sent.bytes += size;
	loopback->received = loopback->sent;
}

static size_t capacity_toward(const struct loopback_end *receiver)
{
	return (size_t)receiver->peer->options.send_buffer + receiver->options.receive_buffer;
}

static bool has_room_to_send(const struct loopback_end *self)
{
	return !self->peer || self->peer->incoming.size <= capacity_toward(self->peer) / 3 * 2;
}

static void announce_room(struct loopback_end *sender)
{
	if (sender && sender->is_starved && has_room_to_send(sender)) {
		sender->is_starved = false;
		connection_ready(&sender->connection, POLLOUT);
	}
}

static void release_withheld(struct loopback_end *receiver)
{
	if (!receiver->withheld)
		return;
	receiver->withheld = 0;
	timer_cancel(&receiver->timer);
	connection_ready(&receiver->connection, POLLIN);
}

static void on_cork_timeout(struct timer *timer)
{
	release_withheld(container_of(timer, struct loopback_end, timer));
}

static void part(struct loopback_end *self)
{
	if (self->peer)
		self->peer->peer = NULL;
	self->peer = NULL;
}

static void fail(struct loopback_end *self, int error)
{
	part(self);
	waitq_remove(&self->backlog_room);
	timer_cancel(&self->timer);
	connection_failed(&self->connection, error);
}

/* The sender cannot know that nobody reads: the bytes seem sent, and a reset comes back. */
static ssize_t send_to_nobody(struct loopback_end *self, struct iter *from)
{
	size_t size = MIN(from->left, self->options.send_buffer);
	iter_advance(from, size);
	if (self->peer)
		fail(self->peer, ECONNRESET);
	fail(self, ECONNRESET);
	return (ssize_t)size;
}

static bool mark_hides_first_byte(const struct loopback_end *self)
{
	return self->has_mark && !self->before_mark && !self->options.urgent_inline;
}

/* Makes the last byte the urgent one. An earlier urgent byte becomes plain data, unless it was next. */
static void set_mark(struct loopback_end *receiver)
{
	if (mark_hides_first_byte(receiver))
		byte_queue_drop(&receiver->incoming, 1);
	receiver->before_mark = receiver->incoming.size - 1;
	receiver->has_mark = receiver->urgent_is_unread = true;
	connection_ready(&receiver->connection, POLLPRI);
}

static ssize_t loopback_send(struct connection *connection, struct iter *from, int flags)
{
	struct loopback_end *self = end_of(connection), *peer = self->peer;
	if (!peer || !connection_is_read(&peer->connection))
		return send_to_nobody(self, from);
	size_t capacity = capacity_toward(peer), room = capacity - MIN(peer->incoming.size, capacity);
	ssize_t sent = room ? byte_queue_write(&peer->incoming, from, room) : -EAGAIN;
	if (sent == -ENOMEM && peer->incoming.size)
		sent = -EAGAIN;
	if (sent == -EAGAIN) {
		self->is_starved = true;
		release_withheld(peer);
	}
	if (sent <= 0)
		return sent;
	count_traffic(sent);
	if (flags & MSG_OOB && !from->left)
		set_mark(peer);
	peer->withheld += sent;
	if ((!(flags & MSG_MORE) && !self->options.cork) || flags & MSG_OOB || peer->withheld >= SEGMENT_BYTES)
		release_withheld(peer);
	else if (!timer_is_armed(&peer->timer))
		timer_arm(&peer->timer, deadline_after(CORK_TIME), on_cork_timeout);
	return sent;
}

/* How many bytes one receive may take, after skipping a hidden urgent byte. It stops short of a mark. */
static size_t readable(const struct loopback_end *self)
{
	if (self->has_mark && self->before_mark)
		return self->before_mark;
	return self->incoming.size - self->withheld - mark_hides_first_byte(self);
}

static ssize_t loopback_receive(struct connection *connection, struct iter *to, int flags)
{
	struct loopback_end *self = end_of(connection);
	size_t skipped = mark_hides_first_byte(self), size = MIN(readable(self), to->left);
	if (!size)
		return -EAGAIN;
	ssize_t received = (ssize_t)size;
	if (flags & MSG_TRUNC)
		iter_advance(to, size);
	else
		received = byte_queue_peek(&self->incoming, skipped, to, size);
	if (received <= 0 || flags & MSG_PEEK)
		return received;
	byte_queue_drop(&self->incoming, skipped + received);
	if (self->has_mark && self->before_mark)
		self->before_mark -= received;
	else
		self->has_mark = self->urgent_is_unread = false;
	announce_room(self->peer);
	return received;
}

static int loopback_receive_urgent(struct connection *connection, uint8_t *byte, bool peek)
{
	struct loopback_end *self = end_of(connection);
	struct iter to = iter_sentry(byte, 1);
	if (!self->urgent_is_unread || byte_queue_peek(&self->incoming, self->before_mark, &to, 1) != 1)
		return -EINVAL;
	self->urgent_is_unread = peek;
	return 0;
}

static void loopback_status(struct connection *connection, bool exact, struct connection_status *status)
{
	struct loopback_end *self = end_of(connection);
	const struct loopback_end *peer = self->peer;
	status->readable = readable(self);
	status->writable = has_room_to_send(self);
	status->urgent = self->urgent_is_unread;
	status->at_mark = self->has_mark && !self->before_mark;
	if (peer && peer->incoming.size > peer->options.receive_buffer)
		status->unacknowledged = peer->incoming.size - peer->options.receive_buffer;
	self->is_starved |= !status->writable;
}

static void loopback_finish(struct connection *connection)
{
	struct loopback_end *peer = end_of(connection)->peer;
	if (peer) {
		release_withheld(peer);
		connection_peer_finished(&peer->connection);
	}
}

static void loopback_close(struct connection *connection, bool reset)
{
	struct loopback_end *self = end_of(connection), *peer = self->peer;
	if (peer && reset) {
		fail(peer, ECONNRESET);
	} else if (peer) {
		loopback_finish(connection);
		part(self);
	}
	waitq_remove(&self->backlog_room);
	timer_cancel(&self->timer);
	byte_queue_clear(&self->incoming);
	heap_free(self);
}

static void loopback_configure(struct connection *connection, const struct connection_options *options)
{
	struct loopback_end *self = end_of(connection);
	self->options = *options;
	if (self->peer && !options->cork)
		release_withheld(self->peer);
	announce_room(self);
	announce_room(self->peer);
}

static void loopback_describe(struct connection *connection, struct tcp_info *info)
{
	uint32_t chosen = end_of(connection)->options.max_segment;
	info->tcpi_snd_mss = info->tcpi_rcv_mss = info->tcpi_advmss = chosen ? chosen : SEGMENT_BYTES;
	info->tcpi_pmtu = UINT16_MAX;
}

static const struct connection_ops loopback_ops = {
	.send = loopback_send,
	.receive = loopback_receive,
	.status = loopback_status,
	.finish = loopback_finish,
	.close = loopback_close,
	.receive_urgent = loopback_receive_urgent,
	.configure = loopback_configure,
	.describe = loopback_describe,
};

static struct loopback_end *create_end(const struct endpoint *local, const struct endpoint *remote)
{
	struct loopback_end *self = heap_alloc(sizeof *self);
	if (self) {
		self->connection = (struct connection){&loopback_ops, *local, *remote};
		list_init(&self->backlog_room.link);
	}
	return self;
}

/* Gives the listener the other end. Fails as inet_offer_connection does. */
static int knock(struct loopback_end *self)
{
	const struct connection *ours = &self->connection;
	int error = inet_probe_listener(&ours->remote, &ours->local, LOOPBACK_INDEX, NULL);
	if (error)
		return error;
	struct loopback_end *served = create_end(&ours->remote, &ours->local);
	error = served ? inet_offer_connection(&served->connection, LOOPBACK_INDEX) : -ENOMEM;
	if (error) {
		heap_free(served);
		return error;
	}
	self->peer = served;
	served->peer = self;
	return 0;
}

static void on_backlog_room(struct waiter *waiter, uint32_t events)
{
	struct loopback_end *self = container_of(waiter, struct loopback_end, backlog_room);
	int error = knock(self);
	if (!error) {
		waitq_remove(waiter);
		timer_cancel(&self->timer);
		connection_established(&self->connection);
	} else if (error != -EAGAIN) {
		fail(self, -error);
	}
}

static void on_connect_timeout(struct timer *timer)
{
	fail(container_of(timer, struct loopback_end, timer), ETIMEDOUT);
}

/* Waits as long as Linux would go on sending its SYN. */
static void await_backlog_room(struct loopback_end *self)
{
	ktime_t seconds = (2L << MIN(self->options.syn_count, LONGEST_SYN_BACKOFF)) - 1;
	self->backlog_room = (struct waiter){.events = WAKE_ANY, .notify = on_backlog_room};
	waitq_add(&inet_backlog_room, &self->backlog_room);
	timer_arm(&self->timer, deadline_after(seconds * NS_PER_SEC), on_connect_timeout);
}

static int loopback_connect(const struct next_hop *hop, const struct endpoint *local, const struct endpoint *remote,
			    const struct connection_options *options, struct connection **connection)
{
	struct loopback_end *self = create_end(local, remote);
	if (!self)
		return -ENOMEM;
	self->options = *options;
	int error = knock(self);
	if (error && error != -EAGAIN) {
		heap_free(self);
		return error;
	}
	*connection = &self->connection;
	if (!error)
		return 0;
	await_backlog_room(self);
	return -EINPROGRESS;
}

/* The socket layer lets only echo requests through, so each is answered. */
static int answer_echo(const struct datagram_header *request, const void *bytes, size_t size)
{
	AUTO_FREE uint8_t *reply = heap_alloc_raw(size);
	if (!reply)
		return -ENOBUFS;
	struct datagram_header header = *request;
	header.source = (struct endpoint){request->destination.ip};
	header.destination = request->source;
	header.hop_limit = DEFAULT_HOP_LIMIT;
	memcpy(reply, bytes, size);
	bool is_v4 = header.protocol == IPPROTO_ICMP;
	reply[0] = is_v4 ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY;
	struct checksum sum = {0};
	if (!is_v4)
		sum = checksum_pseudo_header(&header.source.ip, &header.destination.ip, IPPROTO_ICMPV6, size);
	checksum_add(&sum, reply, size);
	uint16_t field = htons(checksum_finish(&sum));
	memcpy(reply + offsetof(struct icmphdr, checksum), &field, sizeof field);
	inet_deliver_datagram(&header, reply, size);
	return 0;
}

static int loopback_send_datagram(const struct next_hop *hop, const struct datagram_header *header, const void *bytes,
				  size_t size)
{
	count_traffic(size);
	const struct ip_address *destination = &header->destination.ip;
	/* Our own sockets get their copies of a multicast or broadcast from the socket layer. */
	if (ip_is_multicast(destination) || ip_is_broadcast(destination))
		return 0;
	if (header->protocol != IPPROTO_UDP)
		return answer_echo(header, bytes, size);
	if (inet_deliver_datagram(header, bytes, size) == -ECONNREFUSED &&
	    !(inet_fallback.unclaimed_datagram && inet_fallback.unclaimed_datagram(header, bytes, size)))
		inet_deliver_error(header, ECONNREFUSED, bytes, size);
	return 0;
}

const struct transport loopback_transport = {
	.connect = loopback_connect,
	.send_datagram = loopback_send_datagram,
};
