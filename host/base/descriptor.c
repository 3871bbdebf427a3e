#include "host/base/descriptor.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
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

bool read_file_at(int folder, const char *path, struct text *contents, size_t most)
{
	AUTO_CLOSE int fd = openat(folder, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	return fd >= 0 && read_all(fd, contents, most);
}

bool becomes_readable(int fd, int milliseconds)
{
	return TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN}, 1, milliseconds)) == 1;
}

/* A rename or a mount anywhere on the host can make the look-up of ".." ask for another try. */
int open_resolving(int folder, const char *path, int flags, uint64_t resolve)
{
	enum { MAX_TRIES = 100 };
	struct open_how how = {.flags = flags | O_CLOEXEC, .resolve = resolve};
	int fd, tries = 0;
	do
		fd = (int)syscall(SYS_openat2, (long)folder, path, &how, sizeof how);
	while (fd < 0 && errno == EAGAIN && ++tries < MAX_TRIES);
	return fd;
}

bool make_parent_folders(const char *path, mode_t mode)
{
	char parent[PATH_MAX];
	for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
		snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
		if (mkdir(parent, mode) < 0 && errno != EEXIST)
			return false;
	}
	return true;
}
