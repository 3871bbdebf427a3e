#include "host/archive/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"

int open_new_folder(const char *path)
{
	char parent[PATH_MAX];
	for (const char *end = path; *end && end - path < sizeof parent;) {
		end = strchrnul(end + 1, '/');
		snprintf(parent, sizeof parent, "%.*s", (int)(end - path), path);
		if (mkdir(parent, 0777) < 0 && errno != EEXIST)
			return -1;
	}
	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0 && eaccess(path, W_OK | X_OK) < 0)
		close_fd(&fd);
	return fd;
}

struct hidden_name hidden_name(void)
{
	struct hidden_name name;
	uint64_t number;
	if (getrandom(&number, sizeof number, 0) != sizeof number)
		number = gettid();
	snprintf(name.text, sizeof name.text, ".glovebox-%016" PRIx64, number);
	return name;
}

bool new_file_begin(struct new_file *file, int folder, mode_t mode)
{
	*file = (struct new_file){openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode), folder};
	if (file->fd < 0 && errno == EOPNOTSUPP) {
		file->hidden = hidden_name();
		file->fd = openat(folder, file->hidden.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	}
	return file->fd >= 0;
}

/* AT_EMPTY_PATH would need a capability. */
static bool give_name(const struct new_file *file, const char *name)
{
	char path[48];
	snprintf(path, sizeof path, "/proc/thread-self/fd/%d", file->fd);
	return linkat(AT_FDCWD, path, file->folder, name, AT_SYMLINK_FOLLOW) == 0;
}

bool new_file_publish(struct new_file *file, const char *name)
{
	if (!file->hidden.text[0]) {
		if (give_name(file, name))
			return true;
		if (errno != EEXIST)
			return false;
		struct hidden_name hidden = hidden_name();
		if (!give_name(file, hidden.text))
			return false;
		file->hidden = hidden;
	}
	/* The hidden name stays if the other is a link to the same file already, so new_file_close still removes it. */
	return renameat(file->folder, file->hidden.text, file->folder, name) == 0;
}

void new_file_close(struct new_file *file)
{
	int error = errno;
	if (file->fd >= 0 && file->hidden.text[0])
		unlinkat(file->folder, file->hidden.text, 0);
	close_fd(&file->fd);
	errno = error;
}
