#include "host/monitor/watches.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/host_watch.h"
#include "host/confine/steps.h"
#include "host/confine/warden.h"
#include "host/descriptor.h"
#include "host/monitor/internal.h"
#include "lib/tree.h"

enum { MAX_PROC_FILE_BYTES = 16384, SMALLEST_HOST_LIMIT = 8192, SHARE_OF_HOST_LIMIT = 4 };

struct watches {
	struct monitor *monitor;
	struct event_watch channel;
	int inotify, process; /* -1 until the first request. process is the sentry's directory in /proc */
	bool has_sent_inotify;
	struct tree numbers; /* of bare tree nodes */
	size_t count, limit;
};

/* The number after key in a file of /proc, or -1. */
static long long number_after(const struct text *contents, const char *key, int base)
{
	const char *found = contents->size ? strstr(contents->bytes, key) : NULL;
	return found ? (long long)strtoull(found + strlen(key), NULL, base) : -1;
}

static bool read_proc(int directory, const char *path, struct text *contents)
{
	AUTO_CLOSE int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
	return fd >= 0 && read_all(fd, contents, MAX_PROC_FILE_BYTES);
}

/* Closing an inotify file takes milliseconds and a user has few, so a sandbox gets one only when it needs it. */
static int prepare(struct watches *watches)
{
	if (watches->inotify >= 0)
		return 0;
	AUTO_TEXT struct text setting = {0};
	bool is_known = read_proc(AT_FDCWD, "/proc/sys/fs/inotify/max_user_watches", &setting) && setting.size;
	watches->limit = (is_known ? strtoul(setting.bytes, NULL, 10) : SMALLEST_HOST_LIMIT) / SHARE_OF_HOST_LIMIT;
	watches->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	return watches->inotify < 0 ? -errno : 0;
}

/*
 * Returns our own descriptor for the sentry's, or a negative errno. The sentry may swap its descriptor at any moment,
 * but one read of fdinfo describes one open file: it must be the file that we hold and, for a watch, be open for
 * reading. Before Linux 5.14 fdinfo has no inode number, and the mount alone bounds it.
 */
static int open_sentrys_file(struct watches *watches, int fd, bool is_for_chmod)
{
	char path[48];
	if (watches->process < 0) {
		snprintf(path, sizeof path, "/proc/%d", identity_number_in_proc(watches->monitor->death.fd));
		if ((watches->process = open(path, O_PATH | O_CLOEXEC)) < 0)
			return -errno;
	}
	snprintf(path, sizeof path, "fd/%d", fd);
	int file = openat(watches->process, path, O_PATH | O_CLOEXEC);
	if (file < 0)
		return -errno;
	AUTO_TEXT struct text theirs = {0}, ours = {0};
	snprintf(path, sizeof path, "fdinfo/%d", fd);
	bool ok = read_proc(watches->process, path, &theirs);
	snprintf(path, sizeof path, "/proc/self/fdinfo/%d", file);
	ok = ok && read_proc(AT_FDCWD, path, &ours);
	long long flags = number_after(&theirs, "\nflags:", 8);
	const struct warden *warden = watches->monitor->warden;
	if (ok && (is_for_chmod || !(flags & (O_PATH | O_WRONLY))) &&
	    number_after(&theirs, "\nmnt_id:", 10) == number_after(&ours, "\nmnt_id:", 10) &&
	    number_after(&theirs, "\nino:", 10) == number_after(&ours, "\nino:", 10) &&
	    (!warden || warden_is_in_mount(warden, file, is_for_chmod)))
		return file;
	close(file);
	return -EACCES;
}

static int add_watch(struct watches *watches, int fd, const char *name)
{
	AUTO_CLOSE int file = prepare(watches) ?: open_sentrys_file(watches, fd, false);
	if (file < 0)
		return file;
	if (name[0]) {
		AUTO_CLOSE int directory = file;
		file = strchr(name, '/') ? -1 : openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	}
	struct stat status;
	if (file < 0 || fstat(file, &status) < 0)
		return -ENOENT;
	mode_t mode = status.st_mode;
	if (name[0] ? !S_ISLNK(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode) : !S_ISREG(mode) && !S_ISDIR(mode))
		return -EACCES;
	char path[32];
	snprintf(path, sizeof path, "/proc/self/fd/%d", file);
	int number =
		inotify_add_watch(watches->inotify, path, HOST_WATCH_EVENTS | (S_ISDIR(mode) ? IN_EXCL_UNLINK : 0));
	if (number < 0)
		return -errno;
	if (tree_find(&watches->numbers, number))
		return number;
	struct tree_node *node = watches->count < watches->limit ? calloc(1, sizeof *node) : NULL;
	if (!node) {
		inotify_rm_watch(watches->inotify, number);
		return -ENOSPC;
	}
	tree_insert(&watches->numbers, node, number);
	watches->count++;
	return number;
}

static void forget_watch(struct watches *watches, struct tree_node *node)
{
	tree_remove(&watches->numbers, node);
	free(node);
	watches->count--;
}

/* A directory's setgid bit gives no rights. With namespaces, a read-only mount refuses by itself. */
static int set_directory_mode(struct watches *watches, int fd, uint32_t mode)
{
	AUTO_CLOSE int file = open_sentrys_file(watches, fd, true);
	if (file < 0)
		return file;
	char path[32];
	snprintf(path, sizeof path, "/proc/self/fd/%d", file);
	struct stat status;
	if (fstat(file, &status) < 0 || !S_ISDIR(status.st_mode))
		return -ENOTDIR;
	return chmod(path, (mode & (ACCESSPERMS | S_ISVTX)) | S_ISGID) < 0 ? -errno : 0;
}

/* Returns false if the request is malformed. */
static bool serve(struct watches *watches, struct message *request, int32_t *result)
{
	int32_t number;
	if (request->header.type == HOST_WATCH_ADD) {
		char name[NAME_MAX + 1];
		cursor_copy(&request->rest, &number, sizeof number);
		if (!message_take_text(request, name, sizeof name))
			return false;
		*result = add_watch(watches, number, name);
		return true;
	}
	if (request->header.type == HOST_WATCH_SETGID_DIRECTORY && request->rest.left == 2 * sizeof number) {
		cursor_copy(&request->rest, &number, sizeof number);
		*result = set_directory_mode(watches, number, cursor_le32(&request->rest));
		return true;
	}
	while (request->header.type == HOST_WATCH_REMOVE && request->rest.left >= sizeof number) {
		cursor_copy(&request->rest, &number, sizeof number);
		struct tree_node *node = tree_find(&watches->numbers, number);
		if (node) {
			inotify_rm_watch(watches->inotify, number);
			forget_watch(watches, node);
		}
	}
	return request->header.type == HOST_WATCH_REMOVE && !request->rest.left;
}

static void channel_ready(struct event_watch *channel, uint32_t epoll_events)
{
	struct watches *watches = container_of(channel, struct watches, channel);
	struct message request;
	int32_t result = 0;
	int error = message_receive(channel->fd, &request, 0);
	if (error == -EAGAIN)
		return;
	if (!error && !serve(watches, &request, &result))
		error = -EPROTO;
	struct outgoing answer = {.type = HOST_WATCH_ANSWER,
				  .body = &result,
				  .body_size = sizeof result,
				  .fds = &watches->inotify,
				  .fd_count = result > 0 && !watches->has_sent_inotify};
	watches->has_sent_inotify |= result > 0;
	if (!error && !(error = message_send(channel->fd, &answer)))
		return;
	events_unwatch(watches->monitor->events, channel);
	shutdown(channel->fd, SHUT_RDWR);
	if (error == -EPROTO || error == -EAGAIN)
		monitor_abort(watches->monitor, "the sentry broke the protocol for watching host files");
}

bool watches_start(struct monitor *monitor)
{
	if (!monitor->config->mount_count && !monitor->config->is_pod)
		return true;
	struct watches *watches = monitor->watches = malloc(sizeof *watches);
	if (!watches)
		return monitor_fail(monitor, "out of memory");
	int fd = monitor_open_channel(monitor, CHANNEL_HOST_WATCH, NULL, 0);
	*watches = (struct watches){monitor, {fd, channel_ready}, .inotify = -1, .process = -1};
	if (fd == -EPIPE) /* The sentry has ended, and says why itself. */
		return false;
	int error = fd < 0 ? fd : events_watch(monitor->events, &watches->channel, EPOLLIN);
	return !error || monitor_fail(monitor, "cannot listen to the sentry: %s", strerror(-error));
}

void watches_destroy(struct monitor *monitor)
{
	struct watches *watches = monitor->watches;
	if (!watches)
		return;
	events_unwatch(monitor->events, &watches->channel);
	close_fd(&watches->channel.fd);
	close_fd(&watches->inotify);
	close_fd(&watches->process);
	while (watches->numbers.root)
		forget_watch(watches, watches->numbers.root);
	free(watches);
}
