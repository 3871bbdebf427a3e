#include "host/base/descriptor.h"

#include <poll.h>
#include <unistd.h>

#include "lib/util.h"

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
	enum { LEAST_READ_BYTES = 1024 };
	while (text_reserve(contents, LEAST_READ_BYTES)) {
		ssize_t count = read(fd, contents->bytes + contents->size, contents->capacity - contents->size - 1);
		contents->size += MAX(count, 0);
		contents->bytes[contents->size] = '\0';
		if (!count && !contents->size)
			text_free(contents);
		if (!count || (count < 0 && !may_retry(fd, POLLIN)))
			return !count;
		if (contents->size > most) {
			errno = EFBIG;
			return false;
		}
	}
	errno = ENOMEM;
	return false;
}
