#include "host/monitor/watches.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/host_watch.h"
#include "host/base/descriptor.h"
#include "host/confine/steps.h"
#include "host/confine/supervisor.h"
#include "host/monitor/internal.h"
#include "lib/tree.h"

enum { MAX_PROC_FILE_BYTES = 16384, SMALLEST_HOST_LIMIT = 8192, SHARE_OF_HOST_LIMIT = 4 };

struct watches {
	struct monitor *monitor;
	struct event_watch channel, results; /* results is open while a job runs */
	int inotify, process; /* -1 until the first request. process is the sentry's directory in /proc */
	bool has_sent_inotify;
	struct tree numbers; /* of bare tree nodes */
	size_t count, limit;
};

/*
 * What reaches a filesystem may hang, so a thread does it while the event loop keeps the deadline. A job owns all
 * that it uses, because it may outlive the monitor.
 */
struct job {
	bool is_chmod;
	int file, inotify, results;
	uint32_t mode;
	char name[NAME_MAX + 1];
};

/* The number after key in a file of /proc, or -1. */
static long long number_after(const struct text *contents, const char *key, int base)
{
	const char *found = contents->size ? strstr(contents->bytes, key) : NULL;
	return found ? (long long)strtoull(found + strlen(key), NULL, base) : -1;
}

static bool read_proc(int directory, const char *path, struct text *contents)
{
	return read_file_at(directory, path, contents, MAX_PROC_FILE_BYTES);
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
	const struct supervisor *supervisor = watches->monitor->supervisor;
	if (ok && (is_for_chmod || !(flags & (O_PATH | O_WRONLY))) &&
	    number_after(&theirs, "\nmnt_id:", 10) == number_after(&ours, "\nmnt_id:", 10) &&
	    number_after(&theirs, "\nino:", 10) == number_after(&ours, "\nino:", 10) &&
	    (!supervisor || supervisor_is_in_mount(supervisor, file, is_for_chmod)))
		return file;
	close(file);
	return -EACCES;
}

static int add_watch(const struct job *job)
{
	const char *name = job->name;
	AUTO_CLOSE int child =
		name[0] && !strchr(name, '/') ? openat(job->file, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
	int file = name[0] ? child : job->file;
	struct stat status;
	if (file < 0 || fstat(file, &status) < 0)
		return -ENOENT;
	mode_t mode = status.st_mode;
	if (name[0] ? !S_ISLNK(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode) : !S_ISREG(mode) && !S_ISDIR(mode))
		return -EACCES;
	char path[32];
	snprintf(path, sizeof path, "/proc/self/fd/%d", file);
	int number = inotify_add_watch(job->inotify, path, HOST_WATCH_EVENTS | (S_ISDIR(mode) ? IN_EXCL_UNLINK : 0));
	return number < 0 ? -errno : number;
}

static int remember_watch(struct watches *watches, int number)
{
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
static int set_directory_mode(const struct job *job)
{
	char path[32];
	snprintf(path, sizeof path, "/proc/self/fd/%d", job->file);
	struct stat status;
	if (fstat(job->file, &status) < 0 || !S_ISDIR(status.st_mode))
		return -ENOTDIR;
	return chmod(path, (job->mode & (ACCESSPERMS | S_ISVTX)) | S_ISGID) < 0 ? -errno : 0;
}

static void job_free(struct job *job)
{
	close_fd(&job->file);
	close_fd(&job->inotify);
	close_fd(&job->results);
	free(job);
}

static void *run_job(void *argument)
{
	struct job *job = argument;
	int32_t result = job->is_chmod ? set_directory_mode(job) : add_watch(job);
	close_fd(&job->file); /* Once the guest goes on, nothing of ours may keep a removed file alive. */
	send(job->results, &result, sizeof result, MSG_NOSIGNAL);
	job_free(job);
	return NULL;
}

/* Returns 0 or a negative errno. No request is read until the job ends, so there is one thread at most. */
static int start_job(struct watches *watches, int sentrys_fd, const struct job *model)
{
	AUTO_CLOSE int file =
		(model->is_chmod ? 0 : prepare(watches)) ?: open_sentrys_file(watches, sentrys_fd, model->is_chmod);
	int ends[2];
	if (file < 0)
		return file;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	watches->results.fd = ends[0];
	struct job *job = malloc(sizeof *job);
	if (!job) {
		close(ends[1]);
		close_fd(&watches->results.fd);
		return -ENOMEM;
	}
	*job = *model;
	job->file = file;
	file = -1;
	job->results = ends[1];
	job->inotify = job->is_chmod ? -1 : fcntl(watches->inotify, F_DUPFD_CLOEXEC, 0);
	int error = !job->is_chmod && job->inotify < 0
			    ? -errno
			    : events_watch(watches->monitor->events, &watches->results, EPOLLIN);
	pthread_t thread;
	if (!error && events_start_thread(&thread, 0, run_job, job))
		error = -ENOMEM;
	if (error) {
		events_unwatch(watches->monitor->events, &watches->results);
		close_fd(&watches->results.fd);
		job_free(job);
		return error;
	}
	pthread_detach(thread);
	events_unwatch(watches->monitor->events, &watches->channel);
	return 0;
}

/* Returns false if the request is malformed. */
static bool serve(struct watches *watches, struct message *request, int32_t *result)
{
	int32_t number;
	struct job job = {0};
	if (request->header.type == HOST_WATCH_ADD) {
		cursor_copy(&request->rest, &number, sizeof number);
		if (!message_take_text(request, job.name, sizeof job.name))
			return false;
		*result = start_job(watches, number, &job);
		return true;
	}
	if (request->header.type == HOST_WATCH_SETGID_DIRECTORY && request->rest.left == 2 * sizeof number) {
		cursor_copy(&request->rest, &number, sizeof number);
		job.is_chmod = true;
		job.mode = cursor_le32(&request->rest);
		*result = start_job(watches, number, &job);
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

/* With an error, it hangs up instead. */
static void send_answer(struct watches *watches, int error, int32_t result)
{
	struct outgoing answer = {.type = HOST_WATCH_ANSWER,
				  .body = &result,
				  .body_size = sizeof result,
				  .fds = &watches->inotify,
				  .fd_count = result > 0 && !watches->has_sent_inotify};
	watches->has_sent_inotify |= result > 0;
	if (!error && !(error = message_send(watches->channel.fd, &answer)))
		return;
	events_unwatch(watches->monitor->events, &watches->channel);
	shutdown(watches->channel.fd, SHUT_RDWR);
	if (error == -EPROTO || error == -EAGAIN)
		monitor_abort(watches->monitor, "the sentry broke the protocol for watching host files");
}

static void job_ended(struct event_watch *results, uint32_t epoll_events)
{
	struct watches *watches = container_of(results, struct watches, results);
	int32_t result;
	if (read(results->fd, &result, sizeof result) != sizeof result)
		result = -EIO;
	events_unwatch(watches->monitor->events, results);
	close_fd(&results->fd);
	int error = events_watch(watches->monitor->events, &watches->channel, EPOLLIN);
	send_answer(watches, error, result > 0 ? remember_watch(watches, result) : result);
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
	if (!watches->results.active)
		send_answer(watches, error, result);
}

bool watches_start(struct monitor *monitor)
{
	if (!monitor->config->mount_count && !monitor->config->is_pod)
		return true;
	struct watches *watches = monitor->watches = malloc(sizeof *watches);
	if (!watches)
		return monitor_fail(monitor, "out of memory");
	int fd = monitor_open_channel(monitor, CHANNEL_HOST_WATCH, NULL, 0);
	*watches = (struct watches){monitor, {fd, channel_ready}, {-1, job_ended}, .inotify = -1, .process = -1};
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
	events_unwatch(monitor->events, &watches->results);
	close_fd(&watches->results.fd);
	close_fd(&watches->channel.fd);
	close_fd(&watches->inotify);
	close_fd(&watches->process);
	while (watches->numbers.root)
		forget_watch(watches, watches->numbers.root);
	free(watches);
}
