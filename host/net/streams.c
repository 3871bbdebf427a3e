/*
 * The TCP connections that were handed to the sentry. The monitor keeps a descriptor of each, for three reasons.
 *
 * A socket that is closed with bytes unsent lives on in the host's kernel, charged to nobody. So every socket has a
 * zero SO_LINGER, which drops those bytes however its holders die. To close one in order, the monitor ends the stream
 * and waits until the peer has acknowledged it all. Only then does it lift SO_LINGER, close, and let the sentry stop
 * charging. It does the same for what is left when the sandbox ends.
 *
 * Narrower rules must cut connections without the sentry's help. And the sentry may not set options.
 */
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "host/base/descriptor.h"
#include "host/net/network.h"

#define KEEP_ALIVE_IDLE_S 60
/* TCP stalls unless several segments fit the buffers, and loopback's would fill them. */
#define MAX_SEGMENT 8960
#define PROGRESS_INTERVAL NS_PER_SEC
/* How long a closed connection's peer may take nothing: about as long as Linux allows. */
#define STALL_TIMEOUT (300 * NS_PER_SEC)

struct host_stream {
	struct event_watch watch;
	struct event_alarm next_look;
	struct network *network;
	uint16_t id;
	bool is_dialled, is_closing;
	size_t unsent;
	ktime_t progressed_at;
	struct grant grant; /* if it was dialled */
};

static void set_number(int fd, int level, int name, int number)
{
	setsockopt(fd, level, name, &number, sizeof number);
}

/* Fixed buffers are what lets the sentry charge for the socket. */
void stream_prepare(int fd, uint32_t buffer)
{
	int size = (int)MIN(MAX(buffer, NETWORK_MIN_BUFFER), NETWORK_MAX_BUFFER);
	set_number(fd, SOL_SOCKET, SO_SNDBUF, size);
	set_number(fd, SOL_SOCKET, SO_RCVBUF, size);
	set_number(fd, SOL_SOCKET, SO_KEEPALIVE, true);
	set_number(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEP_ALIVE_IDLE_S);
	set_number(fd, IPPROTO_TCP, TCP_MAXSEG, MAX_SEGMENT);
	set_number(fd, IPPROTO_TCP, TCP_NODELAY, true);
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = true}, sizeof(struct linger));
}

/* The host checks each value, and keeps the last one where it refuses. */
void stream_set_timeouts(int fd, const struct network_timeouts *timeouts)
{
	if (timeouts->keep_idle_s) {
		set_number(fd, IPPROTO_TCP, TCP_KEEPIDLE, timeouts->keep_idle_s);
		set_number(fd, IPPROTO_TCP, TCP_KEEPINTVL, timeouts->keep_interval_s);
		set_number(fd, IPPROTO_TCP, TCP_KEEPCNT, timeouts->keep_count);
	} else {
		set_number(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEP_ALIVE_IDLE_S);
	}
	set_number(fd, IPPROTO_TCP, TCP_SYNCNT, timeouts->syn_count);
	set_number(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)timeouts->user_timeout_ms);
}

static struct host_stream *find(const struct network *network, uint16_t id)
{
	return id && id <= NETWORK_MAX_STREAMS ? network->streams[id] : NULL;
}

/* Resets the connection, whoever else holds the socket. They get ECONNRESET. */
static void cut(struct host_stream *stream)
{
	(void)!connect(stream->watch.fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
}

/* Returns its id. */
static uint16_t destroy(struct host_stream *stream)
{
	struct network *network = stream->network;
	uint16_t id = stream->id;
	events_unwatch(network->events, &stream->watch);
	events_cancel_alarm(&stream->next_look);
	close_fd(&stream->watch.fd);
	network->streams[id] = NULL;
	network->stream_count--;
	free(stream);
	return id;
}

static void conclude(struct host_stream *stream, bool in_order)
{
	struct network *network = stream->network;
	if (in_order)
		setsockopt(stream->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
	else
		cut(stream);
	channel_send(network, &(struct network_message){.type = NETWORK_CLOSED, .stream = destroy(stream)}, -1);
}

/* The bytes that a closing connection's peer has yet to acknowledge. The host counts the FIN as one more. */
static size_t count_unsent(const struct host_stream *stream)
{
	struct tcp_info info;
	int count;
	if (getsockopt(stream->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) < 0 ||
	    info.tcpi_state == TCP_CLOSE || ioctl(stream->watch.fd, SIOCOUTQ, &count) < 0)
		return 0;
	return MAX(count - 1, 0);
}

static void check_progress(struct host_stream *stream)
{
	struct network *network = stream->network;
	size_t unsent = count_unsent(stream);
	ktime_t now = events_now();
	if (unsent < stream->unsent)
		stream->progressed_at = now;
	stream->unsent = unsent;
	if (unsent && now - stream->progressed_at < (network->is_over ? NETWORK_LAST_STALL_TIMEOUT : STALL_TIMEOUT)) {
		events_set_alarm(network->events, &stream->next_look, now + PROGRESS_INTERVAL);
		return;
	}
	*(network->is_over ? &network->lost_at_end : &network->lost_earlier) += unsent;
	conclude(stream, !unsent);
}

static void state_changed(struct event_watch *watch, uint32_t events)
{
	check_progress(container_of(watch, struct host_stream, watch));
}

static void look_again(struct event_alarm *alarm)
{
	check_progress(container_of(alarm, struct host_stream, next_look));
}

/* As after a close on Linux, bytes that nobody read, or that arrive from now on, reset the connection. */
static void begin_closing(struct host_stream *stream)
{
	int unread = 0;
	if (!ioctl(stream->watch.fd, SIOCINQ, &unread) && unread) {
		conclude(stream, false);
		return;
	}
	stream->is_closing = true;
	stream->progressed_at = events_now();
	shutdown(stream->watch.fd, SHUT_RDWR);
	/* An edge comes when the FIN is acknowledged. Without the watch, the alarm finds that out. */
	if (count_unsent(stream))
		(void)!events_watch(stream->network->events, &stream->watch, EPOLLOUT | EPOLLET);
	check_progress(stream);
}

bool stream_hand_over(struct network *network, struct network_message message, int fd, const struct grant *grant)
{
	struct host_stream *stream = network->stream_count < network->max_streams ? malloc(sizeof *stream) : NULL;
	int copy = stream ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
	if (copy < 0) {
		free(stream);
		close_fd(&fd);
		return false;
	}
	for (message.stream = 1; network->streams[message.stream];)
		message.stream++;
	*stream = (struct host_stream){.watch = {fd, state_changed},
				       .next_look.ring = look_again,
				       .network = network,
				       .id = message.stream,
				       .is_dialled = grant};
	if (grant)
		stream->grant = *grant;
	network->streams[stream->id] = stream;
	network->stream_count++;
	channel_send(network, &message, copy);
	return true;
}

bool stream_serve(struct network *network, const struct network_message *request)
{
	struct host_stream *stream = find(network, request->stream);
	if (!stream || stream->is_closing)
		return false;
	if (request->type == NETWORK_SET_TIMEOUTS)
		stream_set_timeouts(stream->watch.fd, &request->timeouts);
	else if (request->type == NETWORK_RESET)
		conclude(stream, false);
	else
		begin_closing(stream);
	return true;
}

void streams_apply_policy(struct network *network)
{
	for (uint16_t id = 1; id <= NETWORK_MAX_STREAMS; id++) {
		struct host_stream *stream = network->streams[id];
		if (stream && stream->is_dialled && !gate_still_admits(network, "tcp", &stream->grant)) {
			stream->is_dialled = false;
			cut(stream);
		}
	}
}

void streams_close_all(struct network *network)
{
	for (uint16_t id = 1; network->stream_count && id <= NETWORK_MAX_STREAMS; id++) {
		struct host_stream *stream = network->streams[id];
		if (stream && stream->is_closing)
			stream->progressed_at = events_now();
		else if (stream)
			begin_closing(stream);
	}
}

void streams_free(struct network *network)
{
	for (uint16_t id = 1; network->stream_count && id <= NETWORK_MAX_STREAMS; id++) {
		struct host_stream *stream = network->streams[id];
		if (!stream)
			continue;
		size_t unsent = count_unsent(stream);
		network->lost_at_end += unsent;
		conclude(stream, stream->is_closing && !unsent);
	}
}
