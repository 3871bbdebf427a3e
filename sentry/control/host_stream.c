#include "sentry/control/host_stream.h"

#include <sys/epoll.h>
#include <unistd.h>

static void changed(struct watch *watch, uint32_t epoll_events)
{
	struct endpoint *endpoint = container_of(watch, struct endpoint, watch);
	if (epoll_events & (EPOLLERR | EPOLLHUP))
		endpoint->broken = true;
	waitq_wake(&endpoint->changes, WAKE_ANY);
}

int endpoint_open(struct endpoint *endpoint, int fd)
{
	*endpoint = (struct endpoint){.watch = {fd, changed}};
	waitq_init(&endpoint->changes);
	int error = fd < 0 ? -EBADF : loop_watch(&endpoint->watch);
	if (error && fd >= 0)
		close(fd);
	return error;
}

void endpoint_close(struct endpoint *endpoint)
{
	loop_unwatch(&endpoint->watch);
	close(endpoint->watch.fd);
}

void endpoint_abandon(struct endpoint *endpoint)
{
	endpoint->abandoned = true;
	waitq_wake(&endpoint->changes, WAKE_ANY);
}

ssize_t endpoint_read(struct endpoint *endpoint, void *bytes, size_t size)
{
	while (!endpoint->abandoned) {
		ssize_t count = read(endpoint->watch.fd, bytes, size);
		if (count >= 0 || errno != EAGAIN)
			return count < 0 ? -errno : count;
		waitq_park(&endpoint->changes);
	}
	return -ECANCELED;
}

int endpoint_write(struct endpoint *endpoint, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		if (endpoint->abandoned)
			return -ECANCELED;
		ssize_t count = write(endpoint->watch.fd, (const char *)bytes + done, size - done);
		if (count >= 0)
			done += count;
		else if (errno == EAGAIN)
			waitq_park(&endpoint->changes);
		else
			return -errno;
	}
	return 0;
}
