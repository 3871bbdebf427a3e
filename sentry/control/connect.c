/* The request that joins its stream to a guest's TCP port. */
#include <sys/socket.h>

#include "runtime/charge.h"
#include "sentry/control/dial.h"
#include "sentry/control/request.h"

struct direction {
	size_t start, end; /* of what was read and is not written yet */
	bool over;
	char buffer[32768];
};

struct relay {
	struct request *request;
	struct file *guest;
	struct direction in, out;
};

static int connect_to_guest(struct relay *relay, int family)
{
	AUTO_FILE struct file *guest = NULL;
	int error = dial_begin(family, relay->request->number, &guest);
	if (error)
		return error;
	while (request_goes_on(relay->request)) {
		if (file_poll(guest) & (POLLOUT | POLLERR | POLLHUP)) {
			error = dial_result(guest);
			relay->guest = error ? NULL : file_get(guest);
			return error;
		}
		request_await(relay->request, guest->readiness);
	}
	return -ECANCELED;
}

/* These two return whether they got anywhere. */
static bool move_in(struct relay *relay)
{
	struct direction *in = &relay->in;
	ssize_t count;
	if (in->start < in->end) {
		struct iter from = iter_sentry(in->buffer + in->start, in->end - in->start);
		count = file_write(relay->guest, &from, NULL, IO_NONBLOCK | IO_NOSIGNAL);
		in->start += MAX(count, 0);
	} else {
		count = read(relay->request->stream.watch.fd, in->buffer, sizeof in->buffer);
		count = count < 0 ? -errno : count;
		in->start = 0;
		in->end = MAX(count, 0);
	}
	if (count <= 0 && count != -EAGAIN) {
		in->over = true;
		dial_end_sending(relay->guest);
		shutdown(relay->request->stream.watch.fd, SHUT_RD);
	}
	return count != -EAGAIN;
}

static bool move_out(struct relay *relay)
{
	struct direction *out = &relay->out;
	ssize_t count;
	if (out->start < out->end) {
		count = write(relay->request->stream.watch.fd, out->buffer + out->start, out->end - out->start);
		count = count < 0 ? -errno : count;
		out->start += MAX(count, 0);
	} else {
		struct iter to = iter_sentry(out->buffer, sizeof out->buffer);
		count = file_read(relay->guest, &to, NULL, IO_NONBLOCK);
		out->start = 0;
		out->end = MAX(count, 0);
	}
	if (count <= 0 && count != -EAGAIN) {
		out->over = true;
		shutdown(relay->request->stream.watch.fd, SHUT_WR);
	}
	return count != -EAGAIN;
}

/* What the client wrote before it closed is still delivered. */
static void relay_both_ways(struct relay *relay)
{
	const struct host_stream *stream = &relay->request->stream;
	while (!stream->abandoned && !(relay->in.over && (relay->out.over || stream->broken))) {
		bool moved = !relay->in.over && move_in(relay);
		moved |= !relay->out.over && move_out(relay);
		if (moved)
			fiber_yield_if_due();
		else
			request_await(relay->request, relay->guest->readiness);
	}
}

int serve_connect(struct request *request)
{
	if (!request->number || request->number > UINT16_MAX)
		return -EINVAL;
	AUTO_FREE struct relay *relay = heap_alloc(sizeof *relay);
	if (!relay)
		return -ENOMEM;
	relay->request = request;
	int error = connect_to_guest(relay, AF_INET);
	if (error == -ECONNREFUSED)
		error = connect_to_guest(relay, AF_INET6);
	error = error ?: request_reply(request, NULL, 0);
	if (!error)
		relay_both_ways(relay);
	file_put(relay->guest);
	return error;
}
