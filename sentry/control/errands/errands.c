/* Takes errands on, and calls them off. */
#include "sentry/control/errands/errands.h"

#include <stdio.h>
#include <time.h>

#include "fs/memfs/memfs.h"
#include "platform/platform.h"
#include "runtime/charge.h"
#include "sentry/task/acting.h"
#include "sentry/task/spawn.h"

static struct list all_errands = LIST_INIT(all_errands);
static struct waitq one_ended = WAITQ_INIT(one_ended);

static int send_reply(struct errand *errand, int error, const void *bytes, size_t size)
{
	struct errand_reply reply = {-error, size};
	return host_stream_write(&errand->stream, &reply, sizeof reply)
		       ?: host_stream_write(&errand->stream, bytes, size);
}

int errand_reply(struct errand *errand, const void *bytes, size_t size)
{
	return send_reply(errand, 0, bytes, size);
}

int errand_reply_with_strings(struct errand *errand, const void *body, size_t size, const char *const *strings,
			      size_t count)
{
	AUTO_TEXT struct text all = {0};
	text_append(&all, &(struct errand_reply){0}, sizeof(struct errand_reply));
	text_append(&all, body, size);
	for (size_t i = 0; i < count; i++)
		text_append(&all, strings[i], strlen(strings[i]) + 1);
	if (all.failed)
		return -ENOMEM;
	((struct errand_reply *)all.bytes)->size = all.size - sizeof(struct errand_reply);
	return host_stream_write(&errand->stream, all.bytes, all.size);
}

bool errand_goes_on(struct errand *errand)
{
	fiber_yield_if_due();
	return !errand->stream.broken && !errand->stream.abandoned;
}

struct file_waiter {
	struct waiter waiter;
	struct errand *errand;
};

static void wake_fiber(struct waiter *waiter, uint32_t events)
{
	waitq_wake(&container_of(waiter, struct file_waiter, waiter)->errand->stream.changes, WAKE_ANY);
}

void errand_await(struct errand *errand, struct file *file)
{
	FIBER_LOCAL(struct file_waiter, on_file);
	*on_file = (struct file_waiter){{.events = WAKE_ANY, .notify = wake_fiber}, errand};
	waitq_add(file->readiness, &on_file->waiter);
	waitq_park(&errand->stream.changes);
	waitq_remove(&on_file->waiter);
}

static int run_usage(struct errand *errand)
{
	struct errand_usage usage = {
		.cpu_ns = platform_total_cpu_time(),
		.syscalls = task_totals()->syscalls,
		.memory_bytes = charge_usage()->used,
		.peak_memory_bytes = charge_usage()->peak,
		.disk_bytes = memfs_disk_bytes(),
		.cpus = task_totals()->cpus,
	};
	struct pid_namespace *pids = errand->world->pids;
	for (struct process *process = process_next(pids, 1); process; process = process_next(pids, process->pid))
		usage.processes += process->state == LIFE_RUNNING;
	return errand_reply(errand, &usage, sizeof usage);
}

static int run_find_user(struct errand *errand)
{
	struct errand_user body = {errand->user.uid, errand->user.gid};
	const char *strings[] = {errand->user.name, errand->user.home};
	return errand_reply_with_strings(errand, &body, sizeof body, strings, ARRAY_SIZE(strings));
}

static errand_runner *const runners[ERRAND_KINDS] = {
	[ERRAND_USAGE] = run_usage,
	[ERRAND_FIND_USER] = run_find_user,
	[ERRAND_STAT] = run_stat,
	[ERRAND_LIST] = run_list,
	[ERRAND_MAKE_FOLDER] = run_make_directory,
	[ERRAND_RENAME] = run_rename,
	[ERRAND_REMOVE] = run_remove,
	[ERRAND_READ] = run_read,
	[ERRAND_WRITE] = run_write,
	[ERRAND_WATCH] = run_watch,
	[ERRAND_PUT] = run_put,
	[ERRAND_GET] = run_get,
	[ERRAND_CONNECT] = run_connect,
};

int errand_read_exactly(struct host_stream *stream, void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = host_stream_read(stream, (char *)bytes + done, size - done);
		if (count <= 0)
			return count ? (int)count : -EPIPE;
		done += count;
	}
	return 0;
}

static int read_text(struct host_stream *stream, char *text, size_t capacity, size_t length)
{
	if (length >= capacity)
		return -ENAMETOOLONG;
	text[length] = '\0';
	return errand_read_exactly(stream, text, length) ?: strlen(text) == length ? 0 : -EINVAL;
}

static int read_request(struct errand *errand, uint32_t *kind, char user[ERRAND_MAX_USER_BYTES])
{
	struct errand_request request;
	int error = errand_read_exactly(&errand->stream, &request, sizeof request);
	if (error || request.kind >= ERRAND_KINDS)
		return error ?: -ENOSYS;
	*kind = request.kind;
	errand->number = request.number;
	char *texts[] = {user, errand->path, errand->second_path};
	for (size_t i = 0; !error && i < ARRAY_SIZE(texts); i++)
		error = read_text(&errand->stream, texts[i], i ? PATH_MAX : ERRAND_MAX_USER_BYTES, request.lengths[i]);
	return error;
}

static int find_user(struct errand *errand, char user[ERRAND_MAX_USER_BYTES])
{
	const struct control_configure *settings = &errand->world->settings;
	if (!user[0])
		snprintf(user, ERRAND_MAX_USER_BYTES, "%u:%u", settings->uid, settings->gid);
	accounts_load(&errand->accounts);
	if (accounts_find(&errand->accounts, user, &errand->user))
		return 0;
	snprintf(errand->line, sizeof errand->line, "the sandbox has no user '%s'; give a number, or add it there",
		 user);
	return -ESRCH;
}

static int run_as_user(struct errand *errand, errand_runner *runner)
{
	struct acting_credentials acting = {accounts_make_cred(&errand->accounts, errand->user.uid, errand->user.gid),
					    fs_context_create(errand->world->mounts)};
	int error = -ENOMEM;
	if (acting.cred && acting.fs) {
		act_as(&acting);
		error = runner(errand);
		act_as(NULL);
	}
	fs_context_put(acting.fs);
	cred_put(acting.cred);
	return error;
}

static void run_errand(void *argument)
{
	struct errand *errand = argument;
	uint32_t kind = 0;
	char user[ERRAND_MAX_USER_BYTES];
	int error = read_request(errand, &kind, user) ?: find_user(errand, user) ?: run_as_user(errand, runners[kind]);
	if (error)
		(void)send_reply(errand, error, errand->line, strlen(errand->line));
	host_stream_close(&errand->stream);
	accounts_free(&errand->accounts);
	list_remove(&errand->link);
	heap_free(errand);
	waitq_wake(&one_ended, WAKE_ANY);
}

static void turn_down(int fd)
{
	(void)!write(fd, &(struct errand_reply){.error = ENOMEM}, sizeof(struct errand_reply));
}

bool serve_errand(const struct world *world, struct message *request, struct refusal *refusal)
{
	if (request->fd_count != 1)
		return refuse(refusal, "the monitor sent a malformed errand");
	struct errand *errand = heap_alloc(sizeof *errand);
	if (!errand) {
		turn_down(request->fds[0]);
		return true;
	}
	errand->world = world;
	if (host_stream_open(&errand->stream, message_take_fd(request)) < 0) {
		heap_free(errand);
	} else if (!fiber_start(run_errand, errand)) {
		turn_down(errand->stream.watch.fd);
		host_stream_close(&errand->stream);
		heap_free(errand);
	} else {
		list_append(&all_errands, &errand->link);
	}
	return true;
}

void errands_stop(void)
{
	list_for_each (errand, &all_errands, struct errand, link)
		host_stream_abandon(&errand->stream);
	while (!list_empty(&all_errands))
		waitq_park(&one_ended);
}
