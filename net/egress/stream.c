/*
 * TCP connections that are host sockets, handed over by the monitor.
 *
 * Input is read one buffer ahead, so that poll and peeking are exact without a host call. The host's own buffers
 * have a fixed size, which is charged: large while memory is plentiful, smaller as it runs short. The monitor
 * holds each socket too, and delivers what is left after a close. The send buffer stays charged until it has.
 */
#include <linux/sockios.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "kernel/caller.h"
#include "net/egress/internal.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/loop.h"
#include "runtime/timer.h"

#define MAX_INPUT_BYTES (128 * 1024U)
/* A new connection's buffers take about this share of the free memory. */
#define MEMORY_SHARE 512
#define MAX_WRITE_PARTS 64
#define RETRY_INTERVAL (2 * NS_PER_MS)

struct stream {
	struct connection connection;
	struct watch watch;
	struct list link; /* in awaiting_dial or awaiting_listener */
	int slot;	  /* of the dial in progress, or -1 */
	uint16_t id;	  /* the monitor's, or 0 */
	struct network_timeouts timeouts;
	struct list in_changed; /* while the monitor has yet to hear of them */
	uint32_t host_buffer;
	bool host_readable, host_writable, host_hung_up, host_failed, input_ended, timeouts_changed;
	uint8_t *input;
	size_t input_start, input_end, input_capacity;
};

static struct {
	bool taken;
	struct stream *stream; /* NULL once the guest has given up */
} slots[NETWORK_MAX_DIALS];

/* By id: streams that are closed here but not yet on the host. */
static struct {
	uint32_t charged;
	uint16_t unsent_request; /* NETWORK_CLOSE or NETWORK_RESET while the channel is full, or 0 */
} closing[NETWORK_MAX_STREAMS + 1];
static size_t unsent_close_count;

static struct list changed_timeouts = LIST_INIT(changed_timeouts);
static struct list awaiting_dial = LIST_INIT(awaiting_dial), awaiting_listener = LIST_INIT(awaiting_listener);
static size_t stream_count;
static struct timer listener_retry;

static struct stream *stream_of(struct connection *connection)
{
	return container_of(connection, struct stream, connection);
}

/* Two directions, each doubled by Linux. */
static size_t reserved_bytes(uint32_t host_buffer)
{
	return 4 * (size_t)host_buffer;
}

void stream_closed(uint16_t id)
{
	if (!closing[id].charged)
		return;
	uncharge(closing[id].charged);
	closing[id].charged = 0;
}

void streams_forget_closing(void)
{
	for (uint16_t id = 1; id <= NETWORK_MAX_STREAMS; id++)
		stream_closed(id);
}

/* Returns false while the channel is full. */
static bool send_close(uint16_t id)
{
	int error =
		egress_request(&(struct network_message){.type = closing[id].unsent_request, .stream = id}, NULL, 0);
	if (error == -EAGAIN)
		return false;
	closing[id].unsent_request = 0;
	unsent_close_count--;
	if (error)
		stream_closed(id);
	return true;
}

/* Takes fd, which may be -1, and the charge for what the host may still hold. */
static void close_on_host(uint16_t id, int fd, bool reset, size_t charged)
{
	if (fd >= 0)
		close(fd);
	if (!id) {
		uncharge(charged);
		return;
	}
	closing[id].charged += charged;
	unsent_close_count += !closing[id].unsent_request;
	closing[id].unsent_request = reset ? NETWORK_RESET : NETWORK_CLOSE;
	send_close(id);
}

static void destroy(struct stream *stream, bool reset)
{
	if (stream->slot >= 0) {
		slots[stream->slot].stream = NULL;
		egress_request(&(struct network_message){.type = NETWORK_CANCEL, .slot = stream->slot}, NULL, 0);
	}
	if (stream->watch.fd >= 0)
		loop_unwatch(&stream->watch);
	size_t send_buffer = reserved_bytes(stream->host_buffer) / 2;
	close_on_host(stream->id, stream->watch.fd, reset, send_buffer);
	heap_free(stream->input);
	list_remove(&stream->link);
	list_remove(&stream->in_changed);
	uncharge(reserved_bytes(stream->host_buffer) - send_buffer);
	stream_count--;
	heap_free(stream);
}

static void end_input(struct stream *stream, int error)
{
	stream->input_ended = true;
	if (error)
		connection_failed(&stream->connection, error);
	else
		connection_peer_finished(&stream->connection);
}

/* Reads until the buffer is full or the host has no more. Returns whether anything came. */
static bool read_ahead(struct stream *stream)
{
	size_t before = stream->input_end;
	while (stream->host_readable && !stream->input_ended && stream->input_end < stream->input_capacity) {
		size_t room = stream->input_capacity - stream->input_end;
		ssize_t size = read(stream->watch.fd, stream->input + stream->input_end, room);
		if (size > 0) {
			stream->input_end += size;
			egress_interface->received.packets++;
			egress_interface->received.bytes += size;
			/* A short read has emptied the socket, but no new edge will announce an end that came already.
			 */
			stream->host_readable = size == room || stream->host_hung_up;
		} else if (size < 0 && errno == EAGAIN) {
			stream->host_readable = false;
		} else {
			end_input(stream, size ? errno : 0);
		}
	}
	return stream->input_end > before;
}

static void host_ready(struct watch *watch, uint32_t events)
{
	struct stream *stream = container_of(watch, struct stream, watch);
	uint32_t news = 0;
	stream->host_hung_up |= events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR);
	stream->host_failed |= events & EPOLLERR;
	stream->host_readable |= (events & EPOLLIN) || stream->host_hung_up;
	if (read_ahead(stream))
		news |= POLLIN;
	if (stream->input_ended && (events & EPOLLERR)) /* No read reports an error that follows the peer's end. */
		connection_failed(&stream->connection, EPIPE);
	if ((events & EPOLLOUT) && !stream->host_writable) {
		stream->host_writable = true;
		news |= POLLOUT;
	}
	if (news)
		connection_ready(&stream->connection, news);
}

static ssize_t stream_receive(struct connection *connection, struct iter *to, int flags)
{
	struct stream *stream = stream_of(connection);
	ssize_t size = (ssize_t)MIN(to->left, stream->input_end - stream->input_start);
	if (stream->input_start == stream->input_end)
		return -EAGAIN;
	if (flags & MSG_TRUNC)
		iter_advance(to, size);
	else
		size = iter_put(to, stream->input + stream->input_start, size);
	if (size <= 0 || (flags & MSG_PEEK))
		return size;
	stream->input_start += size;
	/* A reader that waits for more than is left must not find the buffer's end in the way. */
	size_t left = stream->input_end - stream->input_start;
	if (!left || stream->input_start >= stream->input_capacity / 2) {
		memmove(stream->input, stream->input + stream->input_start, left);
		stream->input_start = 0;
		stream->input_end = left;
		if (read_ahead(stream))
			connection_ready(connection, POLLIN);
	}
	return size;
}

/* Points parts at the guest's bytes. Returns their count, or -EFAULT. */
static int gather(struct iter from, size_t most, struct iovec *parts)
{
	int count = 0;
	for (; count < MAX_WRITE_PARTS && most; count++) {
		ssize_t size = iter_span(&from, most, false, &parts[count].iov_base);
		if (size <= 0)
			return count ? count : (int)size;
		iter_advance(&from, size);
		parts[count].iov_len = size;
		most -= size;
	}
	return count;
}

static ssize_t stream_send(struct connection *connection, struct iter *from, int flags)
{
	struct stream *stream = stream_of(connection);
	if (flags & MSG_OOB) {
		note_unsupported("urgent data beyond the sandbox");
		return -EOPNOTSUPP;
	}
	if (!stream->host_writable)
		return -EAGAIN;
	struct iovec parts[MAX_WRITE_PARTS];
	int count = gather(*from, NETWORK_MAX_BUFFER, parts);
	if (count <= 0)
		return count;
	ssize_t size = writev(stream->watch.fd, parts, count);
	if (size > 0) {
		iter_advance(from, size);
		egress_interface->sent.packets++;
		egress_interface->sent.bytes += size;
		return size;
	}
	if (errno == EFAULT) /* a mapped host file has shrunk */
		return -EFAULT;
	if (errno == EAGAIN) {
		stream->host_writable = false;
	} else {
		/* The host gives its error only once. What it still holds for us can be read as before. */
		connection_failed(connection, errno);
		stream->host_readable = stream->host_hung_up = stream->host_failed = true;
		read_ahead(stream);
	}
	return -EAGAIN;
}

static void stream_status(struct connection *connection, bool exact, struct connection_status *status)
{
	struct stream *stream = stream_of(connection);
	status->readable = stream->input_end - stream->input_start;
	status->is_full = stream->input_end == stream->input_capacity;
	status->writable = stream->host_writable;
	int unacknowledged = 0, unsent;
	if (exact && stream->watch.fd >= 0 && !stream->host_failed &&
	    !ioctl(stream->watch.fd, SIOCOUTQ, &unacknowledged))
		status->unacknowledged = unacknowledged;
	if (unacknowledged && !ioctl(stream->watch.fd, SIOCOUTQNSD, &unsent))
		status->in_flight = unacknowledged - MIN(unsent, unacknowledged);
}

static void stream_finish(struct connection *connection)
{
	if (stream_of(connection)->watch.fd >= 0)
		shutdown(stream_of(connection)->watch.fd, SHUT_WR);
}

static void stream_close(struct connection *connection, bool reset)
{
	destroy(stream_of(connection), reset);
}

static struct network_timeouts timeouts_of(const struct connection_options *options)
{
	struct network_timeouts timeouts = {.user_timeout_ms = options->user_timeout_ms,
					    .syn_count = options->syn_count};
	if (options->keep_alive) {
		timeouts.keep_idle_s = options->keep_idle_s;
		timeouts.keep_interval_s = options->keep_interval_s;
		timeouts.keep_count = options->keep_count;
	}
	return timeouts;
}

/* One that is still being dialled has no id to be named by. */
static void announce_timeouts(struct stream *stream)
{
	if (!stream->timeouts_changed || !stream->id || !list_empty(&stream->in_changed))
		return;
	list_append(&changed_timeouts, &stream->in_changed);
	streams_send_requests();
}

static void stream_configure(struct connection *connection, const struct connection_options *options)
{
	struct stream *stream = stream_of(connection);
	struct network_timeouts timeouts = timeouts_of(options);
	if (!memcmp(&timeouts, &stream->timeouts, sizeof timeouts))
		return;
	stream->timeouts = timeouts;
	stream->timeouts_changed = true;
	announce_timeouts(stream);
}

static struct stream *create(const struct endpoint *local, const struct endpoint *remote, uint32_t host_buffer)
{
	static const struct connection_ops ops = {.send = stream_send,
						  .receive = stream_receive,
						  .status = stream_status,
						  .finish = stream_finish,
						  .close = stream_close,
						  .configure = stream_configure};
	size_t input_capacity = MIN(2 * host_buffer, MAX_INPUT_BYTES);
	struct stream *stream = stream_count < NETWORK_MAX_STREAMS ? heap_alloc(sizeof *stream) : NULL;
	uint8_t *input = stream ? heap_alloc_raw(input_capacity) : NULL;
	if (!input || !charge(reserved_bytes(host_buffer))) {
		heap_free(input);
		heap_free(stream);
		return NULL;
	}
	stream->input = input;
	stream->input_capacity = input_capacity;
	stream->connection = (struct connection){.ops = &ops, .local = *local, .remote = *remote};
	stream->watch = (struct watch){-1, host_ready};
	stream->slot = -1;
	stream->host_buffer = host_buffer;
	list_init(&stream->link);
	list_init(&stream->in_changed);
	stream_count++;
	return stream;
}

void streams_send_requests(void)
{
	for (uint16_t id = 1; unsent_close_count; id++)
		if (closing[id].unsent_request && !send_close(id))
			return;
	list_for_each (stream, &changed_timeouts, struct stream, in_changed) {
		struct network_message message = {
			.type = NETWORK_SET_TIMEOUTS, .stream = stream->id, .timeouts = stream->timeouts};
		if (egress_request(&message, NULL, 0) == -EAGAIN)
			return;
		list_remove(&stream->in_changed);
	}
	for (int slot = 0; slot < NETWORK_MAX_DIALS && !list_empty(&awaiting_dial); slot++) {
		struct stream *stream = list_first(&awaiting_dial, struct stream, link);
		struct network_message message = {.type = NETWORK_DIAL,
						  .slot = slot,
						  .buffer = stream->host_buffer,
						  .remote = stream->connection.remote,
						  .timeouts = stream->timeouts};
		if (slots[slot].taken)
			continue;
		if (egress_request(&message, NULL, 0) < 0)
			return;
		list_remove(&stream->link);
		stream->slot = slot;
		slots[slot].taken = true;
		slots[slot].stream = stream;
	}
}

int stream_connect(const struct next_hop *hop, const struct endpoint *local, const struct endpoint *remote,
		   const struct connection_options *options, struct connection **connection)
{
	size_t share = charge_room() / MEMORY_SHARE / 4;
	struct stream *stream = create(local, remote, MIN(MAX(share, NETWORK_MIN_BUFFER), NETWORK_MAX_BUFFER));
	if (!stream)
		return -ENOBUFS;
	stream->timeouts = timeouts_of(options);
	list_append(&awaiting_dial, &stream->link);
	streams_send_requests();
	*connection = &stream->connection;
	return -EINPROGRESS;
}

/* Returns whether the host socket is watched now. Its first events tell what came before. */
static bool start_watching(struct stream *stream)
{
	stream->host_writable = stream->watch.fd >= 0 && loop_watch(&stream->watch) == 0;
	return stream->host_writable;
}

void stream_dialled(const struct network_message *message, int fd)
{
	size_t slot = message->slot % NETWORK_MAX_DIALS;
	struct stream *stream = slots[slot].stream;
	slots[slot].taken = false;
	slots[slot].stream = NULL;
	if (!stream) {
		close_on_host(message->stream, fd, true, 0);
		return;
	}
	stream->slot = -1;
	stream->id = message->stream;
	announce_timeouts(stream);
	stream->watch.fd = fd;
	if (start_watching(stream))
		connection_established(&stream->connection);
	else
		connection_failed(&stream->connection, message->error ? message->error : ENOBUFS);
}

/*
 * Servers often listen on localhost only, and a user who publishes that port wants it reached. So the connection
 * goes to the first of the sandbox's addresses with a listener, from an address of the same kind.
 */
static int offer(struct stream *stream)
{
	struct connection *connection = &stream->connection;
	struct ip_address peer = connection->remote.ip;
	bool v4 = ip_is_v4(&peer);
	const struct ip_address ends[][2] = {
		{v4 ? GUEST_IPV4 : GUEST_IPV6, peer},
		{v4 ? GUEST_IPV6 : GUEST_IPV4, v4 ? GATEWAY_IPV6 : GATEWAY_IPV4},
		{ip_from_v4(INADDR_LOOPBACK), v4 ? peer : GATEWAY_IPV4},
		{IP_V6_LOOPBACK, v4 ? GATEWAY_IPV6 : peer},
	};
	int result = -ECONNREFUSED;
	for (size_t i = 0; i < ARRAY_SIZE(ends) && result == -ECONNREFUSED; i++) {
		connection->local.ip = ends[i][0];
		connection->remote.ip = ends[i][1];
		result = inet_offer_connection(connection, egress_interface->index);
	}
	if (result < 0)
		connection->remote.ip = peer;
	return result;
}

/* A connection waits out a full backlog, as its SYN would have. */
static void offer_waiting(struct timer *unused)
{
	int full_port = -1;
	list_for_each (stream, &awaiting_listener, struct stream, link) {
		uint16_t port = stream->connection.local.port;
		int result = port == full_port ? -EAGAIN : offer(stream);
		if (result == -EAGAIN) {
			full_port = port;
			continue;
		}
		list_remove(&stream->link);
		if (result < 0)
			destroy(stream, false);
		else if (!start_watching(stream))
			connection_failed(&stream->connection, ENOBUFS);
	}
	if (full_port >= 0)
		timer_arm(&listener_retry, deadline_after(RETRY_INTERVAL), offer_waiting);
}

void stream_accepted(const struct network_message *message, int fd)
{
	struct stream *stream = fd < 0 ? NULL : create(&message->local, &message->remote, NETWORK_PUBLISHED_BUFFER);
	if (!stream) {
		close_on_host(message->stream, fd, true, 0);
		return;
	}
	stream->id = message->stream;
	stream->watch.fd = fd;
	list_append(&awaiting_listener, &stream->link);
	offer_waiting(NULL);
}
