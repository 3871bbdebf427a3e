/* The errand that joins its stream to a guest's TCP port. */
#include <sys/socket.h>

#include "runtime/charge.h"
#include "sentry/control/errands/dial.h"
#include "sentry/control/errands/errands.h"

struct direction {
	size_t start, end; /* of what was read and is not written yet */
	bool over;
	char buffer[32768];
};

struct relay {
	struct errand *errand;
	struct file *guest;
	struct direction in, out;
};

static int connect_to_guest(struct relay *relay, int family)
{
	AUTO_FILE struct file *guest = NULL;
	int error = dial_begin(family, relay->errand->number, &guest);
	if (error)
		return error;
	while (errand_goes_on(relay->errand)) {
		if (file_poll(guest) & (POLLOUT | POLLERR | POLLHUP)) {
			error = dial_result(guest);
			relay->guest = error ? NULL : file_get(guest);
			return error;
		}
		errand_await(relay->errand, guest);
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
		count = read(relay->errand->stream.watch.fd, in->buffer, sizeof in->buffer);
		count = count < 0 ? -errno : count;
		in->start = 0;
		in->end = MAX(count, 0);
	}
	if (count <= 0 && count != -EAGAIN) {
		in->over = true;
		dial_end_sending(relay->guest);
		shutdown(relay->errand->stream.watch.fd, SHUT_RD);
	}
	return count != -EAGAIN;
}

static bool move_out(struct relay *relay)
{
	struct direction *out = &relay->out;
	ssize_t count;
	if (out->start < out->end) {
		count = write(relay->errand->stream.watch.fd, out->buffer + out->start, out->end - out->start);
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
		shutdown(relay->errand->stream.watch.fd, SHUT_WR);
	}
	return count != -EAGAIN;
}

/* What the asker wrote before it closed is still delivered. */
static void relay_both_ways(struct relay *relay)
{
	const struct host_stream *stream = &relay->errand->stream;
	while (!stream->abandoned && !(relay->in.over && (relay->out.over || stream->broken))) {
		bool moved = !relay->in.over && move_in(relay);
		moved |= !relay->out.over && move_out(relay);
		if (moved)
			fiber_yield_if_due();
		else
			errand_await(relay->errand, relay->guest);
	}
}

int run_connect(struct errand *errand)
{
	if (!errand->number || errand->number > UINT16_MAX)
		return -EINVAL;
	AUTO_FREE struct relay *relay = heap_alloc(sizeof *relay);
	if (!relay)
		return -ENOMEM;
	relay->errand = errand;
	int error = connect_to_guest(relay, AF_INET);
	if (error == -ECONNREFUSED)
		error = connect_to_guest(relay, AF_INET6);
	error = error ?: errand_reply(errand, NULL, 0);
	if (!error)
		relay_both_ways(relay);
	file_put(relay->guest);
	return error;
}
