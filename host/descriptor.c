#include "host/descriptor.h"

#include <poll.h>
#include <unistd.h>

void close_fd(int *fd)
{
	int saved = errno;
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

/* After a failed call: waits until another try makes sense, or returns false. */
static bool may_retry(int fd, short event)
{
	if (errno == EAGAIN)
		return poll(&(struct pollfd){.fd = fd, .events = event}, 1, -1) >= 0 || errno == EINTR;
	return errno == EINTR;
}

bool write_all(int fd, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = write(fd, (const char *)bytes + done, size - done);
		if (count >= 0)
			done += count;
		else if (!may_retry(fd, POLLOUT))
			return false;
	}
	return true;
}

bool read_all(int fd, struct text *contents, size_t most)
{
	char buffer[16384];
	for (ssize_t count; (count = read(fd, buffer, sizeof buffer)) != 0;) {
		if (count > 0)
			text_append(contents, buffer, count);
		else if (!may_retry(fd, POLLIN))
			return false;
		if (contents->failed || contents->size > most) {
			errno = contents->failed ? ENOMEM : EFBIG;
			return false;
		}
	}
	return true;
}
