#include "sentry/control/host_stream.h"

#include <sys/epoll.h>
#include <unistd.h>

static void changed(struct watch *watch, uint32_t epoll_events)
{
	struct host_stream *host_stream = container_of(watch, struct host_stream, watch);
	if (epoll_events & (EPOLLERR | EPOLLHUP))
		host_stream->broken = true;
	waitq_wake(&host_stream->changes, WAKE_ANY);
}

int host_stream_open(struct host_stream *host_stream, int fd)
{
	*host_stream = (struct host_stream){.watch = {fd, changed}};
	waitq_init(&host_stream->changes);
	int error = fd < 0 ? -EBADF : loop_watch(&host_stream->watch);
	if (error && fd >= 0)
		close(fd);
	return error;
}

void host_stream_close(struct host_stream *host_stream)
{
	loop_unwatch(&host_stream->watch);
	close(host_stream->watch.fd);
}

void host_stream_abandon(struct host_stream *host_stream)
{
	host_stream->abandoned = true;
	waitq_wake(&host_stream->changes, WAKE_ANY);
}

ssize_t host_stream_read(struct host_stream *host_stream, void *bytes, size_t size)
{
	while (!host_stream->abandoned) {
		ssize_t count = read(host_stream->watch.fd, bytes, size);
		if (count >= 0 || errno != EAGAIN)
			return count < 0 ? -errno : count;
		waitq_park(&host_stream->changes);
	}
	return -ECANCELED;
}

int host_stream_write(struct host_stream *host_stream, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		if (host_stream->abandoned)
			return -ECANCELED;
		ssize_t count = write(host_stream->watch.fd, (const char *)bytes + done, size - done);
		if (count >= 0)
			done += count;
		else if (errno == EAGAIN)
			waitq_park(&host_stream->changes);
		else
			return -errno;
	}
	return 0;
}
