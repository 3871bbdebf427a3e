#include "host/confine/supervised_calls.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "abi/fs.h"
#include "host/base/descriptor.h"

struct link_name {
	char text[32];
};

static struct link_name link_to(int fd)
{
	struct link_name name;
	snprintf(name.text, sizeof name.text, "/proc/self/fd/%d", fd);
	return name;
}

static int outcome(long result)
{
	return result < 0 ? -errno : 0;
}

static bool is_own_process(const struct bounds *bounds, pid_t pid)
{
	return pid > 0 && getsid(pid) == bounds->sentry;
}

/* The pidfd is taken before the check, so the signal cannot reach a stranger who inherits the number. */
static int kill_own(const struct bounds *bounds, pid_t pid, int signal)
{
	AUTO_CLOSE int process = (int)syscall(SYS_pidfd_open, (long)pid, 0L);
	bool is_short = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
	if ((process < 0 && !is_short) || !is_own_process(bounds, pid))
		return -ESRCH;
	if (process < 0) /* Even when we are out of descriptors, a stub must die. */
		return outcome(kill(pid, signal));
	return outcome(syscall(SYS_pidfd_send_signal, (long)process, (long)signal, NULL, 0L));
}

/* No guest runs on a first thread. So a stranger would have to inherit two numbers between the check and the call. */
static int interrupt_own(const struct bounds *bounds, pid_t pid, pid_t thread, int signal)
{
	return thread != pid && is_own_process(bounds, pid) ? outcome(tgkill(pid, thread, signal)) : -ESRCH;
}

/* Where the file stands now, with a slash at the end. Returns the length, or 0. */
static size_t place_of(int fd, char place[static PATH_MAX])
{
	ssize_t length = readlink(link_to(fd).text, place, PATH_MAX - 1);
	if (length <= 0 || length == PATH_MAX - 1 || place[0] != '/')
		return 0;
	if (length > 1)
		place[length++] = '/';
	return length;
}

bool supervised_call_is_in_mount(const struct bounds *bounds, int file, bool must_be_writable)
{
	char place[PATH_MAX], top[PATH_MAX];
	size_t length = place_of(file, place);
	for (size_t i = 0; i < bounds->mount_count; i++) {
		if (must_be_writable && !bounds->mounts[i].is_writable)
			continue;
		size_t top_length = place_of(bounds->mounts[i].fd, top);
		if (top_length && top_length <= length && memcmp(place, top, top_length) == 0)
			return true;
	}
	return false;
}

/* Returns how much it read, which is short where the sentry's memory ends. */
static ssize_t read_memory(const struct bounds *bounds, uint64_t address, void *bytes, size_t size)
{
	AUTO_CLOSE int memory = openat(bounds->process, "mem", O_RDONLY | O_CLOEXEC);
	return memory < 0 ? -1 : pread(memory, bytes, size, (off_t)address);
}

/* Opens the sentry's descriptor, or one name in it without following a link. Returns -1 if it may not be changed. */
static int open_target(const struct bounds *bounds, int fd, const char *name)
{
	char path[32];
	snprintf(path, sizeof path, "fd/%d", fd);
	int file = openat(bounds->process, path, O_PATH | O_CLOEXEC);
	if (file >= 0 && name[0]) {
		AUTO_CLOSE int folder = file;
		file = strchr(name, '/') ? -1 : openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	}
	if (file >= 0 && !supervised_call_is_in_mount(bounds, file, true))
		close_fd(&file);
	return file;
}

static int change_mode(const struct bounds *bounds, int fd, mode_t mode)
{
	AUTO_CLOSE int file = open_target(bounds, fd, "");
	struct stat status;
	if (file < 0 || fstat(file, &status) < 0)
		return -EPERM;
	if (S_ISLNK(status.st_mode))
		return -EOPNOTSUPP;
	return outcome(chmod(link_to(file).text, mode & (ACCESSPERMS | S_ISVTX)));
}

static int change_times(const struct bounds *bounds, int fd, uint64_t name_address, uint64_t times_address)
{
	char name[NAME_MAX + 1] = "";
	struct timespec times[2];
	if (read_memory(bounds, times_address, times, sizeof times) != sizeof times ||
	    (name_address && read_memory(bounds, name_address, name, NAME_MAX) <= 0))
		return -EPERM;
	AUTO_CLOSE int file = open_target(bounds, fd, name);
	return file < 0 ? -EPERM : outcome(utimensat(file, "", times, AT_EMPTY_PATH));
}

int supervised_call_serve(const struct bounds *bounds, const struct seccomp_data *call)
{
	int first = (int)call->args[0], second = (int)call->args[1], third = (int)call->args[2];
	switch (call->nr) {
	case SYS_kill:
		return kill_own(bounds, first, second);
	case SYS_tgkill:
		return interrupt_own(bounds, first, second, third);
	case SYS_fchmod:
		return change_mode(bounds, first, second);
	case LINUX_SYS_FCHMODAT2: /* The sentry only ever names a descriptor. */
		return (int)call->args[3] == AT_EMPTY_PATH ? change_mode(bounds, first, third) : -EPERM;
	case SYS_utimensat:
		return change_times(bounds, first, call->args[1], call->args[2]);
	default:
		return -ENOSYS;
	}
}
