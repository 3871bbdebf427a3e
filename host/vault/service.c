#include "host/vault/service.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/descriptor.h"
#include "host/monitor/internal.h"
#include "host/vault/nodes.h"
#include "host/vault/requests.h"

#define DEFAULT_GROWTH (16ULL << 30)

enum { MOST_WORKSPACES = 16, PROGRESS_STEP_BYTES = 1 << 20, NS_PER_BYTE = 100 };

struct attachment {
	char *name, *guest_path;
	bool writable, is_served;
	int channel, progress;
	pthread_t thread;
	struct session *session;
};

struct workspaces {
	struct service service;
	struct monitor *monitor;
	struct event_watch progress; /* counts the bytes that the sentry has handed over */
	uint64_t last_bytes;	     /* those of them that came while it was stopping */
	uint64_t growth;
	size_t count;
	struct attachment all[MOST_WORKSPACES]; /* an outer one comes before those inside it */
};

static struct workspaces *workspaces_of(struct service *service)
{
	return container_of(service, struct workspaces, service);
}

static void *serve(void *argument)
{
	struct attachment *attachment = argument;
	struct session *session = attachment->session;
	uint64_t unreported = 0;
	for (ssize_t size; (size = TEMP_FAILURE_RETRY(recv(attachment->channel, &session->request,
							   sizeof session->request, MSG_TRUNC))) > 0;) {
		size_t reply_size = session_serve(session, size);
		if (TEMP_FAILURE_RETRY(send(attachment->channel, &session->reply, reply_size, MSG_NOSIGNAL)) < 0)
			break;
		unreported += size;
		if (unreported >= PROGRESS_STEP_BYTES && eventfd_write(attachment->progress, unreported) == 0)
			unreported = 0;
	}
	shutdown(attachment->channel, SHUT_RDWR);
	return NULL;
}

/* A sentry that is stopping gets time to hand its changes over, but for no more of them than its memory holds. */
static void note_progress(struct event_watch *watch, uint32_t epoll_events)
{
	struct workspaces *self = container_of(watch, struct workspaces, progress);
	eventfd_t bytes;
	if (eventfd_read(watch->fd, &bytes) < 0 || !self->monitor->winding_down)
		return;
	bytes = MIN(bytes, self->monitor->config->memory_bytes - self->last_bytes);
	self->last_bytes += bytes;
	monitor_allow(self->monitor, (ktime_t)bytes * NS_PER_BYTE);
}

/* The thread takes no signals. Returns 0 or a negative errno. */
static int start_serving(struct attachment *attachment)
{
	if (fcntl(attachment->channel, F_SETFL, 0) < 0)
		return -errno;
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int error = pthread_create(&attachment->thread, NULL, serve, attachment);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	attachment->is_served = !error;
	return -error;
}

static bool attach(struct workspaces *self, struct attachment *attachment, struct problem *problem)
{
	attachment->session = calloc(1, sizeof *attachment->session);
	if (!attachment->session)
		return problem_set(problem, "cannot open workspace '%s': %m", attachment->name);
	struct workspace *workspace = workspace_open(attachment->name, attachment->writable, problem);
	if (!workspace)
		return false;
	attachment->session->workspace = workspace;
	attachment->progress = self->progress.fd;
	if (self->growth)
		workspace->objects.most_bytes = workspace->objects.stored_bytes + MIN(self->growth, INT64_MAX);
	AUTO_TEXT struct text settings = {0};
	text_append(&settings, &(struct workspace_settings){attachment->writable}, sizeof(struct workspace_settings));
	text_printf(&settings, "%s", attachment->guest_path);
	int channel = settings.failed
			      ? -ENOMEM
			      : monitor_open_channel(self->monitor, CHANNEL_WORKSPACE, settings.bytes, settings.size);
	attachment->channel = MAX(channel, -1);
	int error = channel < 0 ? channel : start_serving(attachment);
	return !error || problem_set(problem, "cannot serve workspace '%s': %s", attachment->name, strerror(-error));
}

static bool hides_no_mount(const struct attachment *attachment, const struct sandbox_config *config,
			   struct problem *problem)
{
	size_t length = strlen(attachment->guest_path);
	for (size_t i = 0; i < config->mount_count; i++) {
		const char *guest = config->mounts[i].guest;
		if (strncmp(guest, attachment->guest_path, length) == 0 && (!guest[length] || guest[length] == '/'))
			return problem_set(problem, "workspace '%s' would hide the --mount at %s; choose another path",
					   attachment->name, guest);
	}
	return true;
}

static bool start(struct service *service, struct monitor *monitor, struct problem *problem)
{
	struct workspaces *self = workspaces_of(service);
	self->monitor = monitor;
	if (!self->count)
		return true;
	self->progress.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (self->progress.fd < 0 || events_watch(monitor_events(monitor), &self->progress, EPOLLIN) < 0)
		return problem_set(problem, "cannot serve a workspace: %m");
	for (size_t i = 0; i < self->count; i++)
		if (!hides_no_mount(&self->all[i], monitor->config, problem) || !attach(self, &self->all[i], problem))
			return false;
	return true;
}

static void stop_serving(struct attachment *attachment)
{
	if (attachment->is_served) {
		shutdown(attachment->channel, SHUT_RDWR);
		pthread_join(attachment->thread, NULL);
	}
	attachment->is_served = false;
	close_fd(&attachment->channel);
}

static bool save(const struct attachment *attachment, struct problem *problem)
{
	const struct session *session = attachment->session;
	if (!workspace_check(session->workspace, problem))
		return false;
	if (session->unsettled)
		return problem_set(problem,
				   "the sandbox ended before it had handed over its changes to workspace '%s', "
				   "which keeps its last saved state",
				   attachment->name);
	return workspace_commit(session->workspace, problem);
}

static void release(struct attachment *attachment)
{
	stop_serving(attachment);
	if (attachment->session)
		workspace_close(attachment->session->workspace);
	free(attachment->session);
	attachment->session = NULL;
}

static void finish(struct service *service)
{
	struct workspaces *self = workspaces_of(service);
	for (struct attachment *attachment = self->all; attachment < self->all + self->count; attachment++) {
		struct problem problem = {0};
		bool was_served = attachment->is_served;
		stop_serving(attachment);
		if (was_served && !save(attachment, &problem)) {
			/* The outcome has room for one problem, and lost work must not go unsaid. */
			if (monitor_outcome(self->monitor)->problem.exit_code)
				tell_user("%s", problem.line);
			monitor_fail(self->monitor, "%s", problem.line);
		}
		release(attachment);
	}
}

static void destroy(struct service *service)
{
	struct workspaces *self = workspaces_of(service);
	for (size_t i = 0; i < self->count; i++) {
		release(&self->all[i]);
		free(self->all[i].name);
		free(self->all[i].guest_path);
	}
	if (self->progress.active)
		events_unwatch(monitor_events(self->monitor), &self->progress);
	close_fd(&self->progress.fd);
	free(self);
}

struct service *workspace_service_create(void)
{
	static const struct service_ops ops = {.start = start, .finish = finish, .destroy = destroy};
	struct workspaces *self = calloc(1, sizeof *self);
	if (!self)
		return NULL;
	self->service.ops = &ops;
	self->progress = (struct event_watch){.fd = -1, .ready = note_progress};
	self->growth = DEFAULT_GROWTH;
	return &self->service;
}

bool workspace_service_add(struct service *service, const char *name, const char *guest_path, bool writable,
			   struct problem *problem)
{
	struct workspaces *self = workspaces_of(service);
	if (self->count == MOST_WORKSPACES)
		return problem_set(problem, "a sandbox can have at most %d workspaces", MOST_WORKSPACES);
	for (size_t i = 0; i < self->count; i++)
		if (strcmp(self->all[i].guest_path, guest_path) == 0)
			return problem_set(problem,
					   "two workspaces would be at %s; write --workspace NAME:/PATH[:ro|rw]",
					   guest_path);
	size_t at = self->count++;
	for (; at && strlen(self->all[at - 1].guest_path) > strlen(guest_path); at--)
		self->all[at] = self->all[at - 1];
	self->all[at] = (struct attachment){strdup(name), strdup(guest_path), writable, .channel = -1};
	if (self->all[at].name && self->all[at].guest_path)
		return true;
	return problem_set(problem, "--workspace: %m");
}

void workspace_service_limit_growth(struct service *service, uint64_t bytes)
{
	workspaces_of(service)->growth = bytes;
}
