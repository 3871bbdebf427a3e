#include "host/workspace/service.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/events.h"
#include "host/monitor/monitor.h"
#include "host/workspace/locks.h"
#include "host/workspace/nodes.h"
#include "host/workspace/requests.h"

#define DISK_CHECK_INTERVAL (NS_PER_SEC / 2)
#define MAX_COMMIT_WAIT (120 * NS_PER_SEC)

enum { NS_PER_BYTE = 100 };

struct attachment {
	char *name, *guest_path;
	bool writable, is_served;
	atomic_bool is_busy, was_busy; /* with a request: now, and since the last disk check */
	_Atomic uint64_t next_room;    /* one more than the room that its thread is to set, or 0 */
	const char *sandbox_id;
	int channel;
	pthread_t thread;
	struct session *session;
};

struct workspaces {
	struct service service;
	struct monitor *monitor;
	struct event_alarm disk_check;
	ktime_t disk_wait; /* how much longer a sentry that is stopping may still be given */
	const char *sandbox_id;
	uint64_t growth;
	size_t count;
	struct attachment all[MAX_WORKSPACES]; /* an outer one comes before those inside it */
};

static struct workspaces *workspaces_of(struct service *service)
{
	return container_of(service, struct workspaces, service);
}

static void record_failure(const struct attachment *attachment, const struct problem *problem)
{
	struct save_failure failure = {0};
	char when[40];
	struct tm fields;
	time_t now = time(NULL);
	strftime(when, sizeof when, "%F %T UTC", gmtime_r(&now, &fields));
	snprintf(failure.sandbox, sizeof failure.sandbox, "%s", attachment->sandbox_id ?: "");
	snprintf(failure.line, sizeof failure.line, "changes were lost at %s: %.400s", when, problem->line);
	lock_write_failure(attachment->session->workspace->lock, &failure);
}

static void *serve(void *argument)
{
	struct attachment *attachment = argument;
	struct session *session = attachment->session;
	for (ssize_t size; (size = TEMP_FAILURE_RETRY(recv(attachment->channel, &session->request,
							   sizeof session->request, MSG_TRUNC))) > 0;) {
		uint32_t operation = session->request.head.operation;
		bool had_failed = session->workspace->objects.error;
		attachment->is_busy = attachment->was_busy = true;
		uint64_t next_room = atomic_exchange(&attachment->next_room, 0);
		if (next_room)
			session_set_room(session, next_room - 1);
		size_t reply_size = session_serve(session, size);
		attachment->is_busy = false;
		/* At once, since the sandbox may be killed before it ends. */
		if (!had_failed && session->workspace->objects.error) {
			struct problem problem = {0};
			workspace_say_unsaved(session->workspace, session->workspace->objects.error, &problem);
			record_failure(attachment, &problem);
		}
		if (TEMP_FAILURE_RETRY(send(attachment->channel, &session->reply, reply_size, MSG_NOSIGNAL)) < 0)
			break;
		/* The sandbox goes on ending meanwhile. finish() tries again, and tells of a failure. */
		if (operation == WORKSPACE_SETTLE && session->is_settled && attachment->writable)
			(void)!workspace_checkpoint(session->workspace);
	}
	shutdown(attachment->channel, SHUT_RDWR);
	return NULL;
}

/* A sentry that is stopping gets time to hand its changes over, for as long as a workspace is busy with them. */
static void check_disk(struct event_alarm *alarm)
{
	struct workspaces *self = container_of(alarm, struct workspaces, disk_check);
	bool is_busy = false;
	for (size_t i = 0; i < self->count; i++)
		is_busy |= atomic_exchange(&self->all[i].was_busy, false) || self->all[i].is_busy;
	if (is_busy) {
		self->disk_wait -= DISK_CHECK_INTERVAL;
		monitor_allow(self->monitor, DISK_CHECK_INTERVAL);
	}
	if (self->disk_wait > 0)
		events_set_alarm(monitor_events(self->monitor), alarm, events_now() + DISK_CHECK_INTERVAL);
}

/* The sentry holds no more changes than fit into its memory, and may be waiting behind a slow commit. */
static void stop(struct service *service)
{
	struct workspaces *self = workspaces_of(service);
	self->disk_wait =
		MAX_COMMIT_WAIT + (ktime_t)MIN(monitor_config(self->monitor)->memory_bytes, 1ULL << 40) * NS_PER_BYTE;
	if (self->count)
		events_set_alarm(monitor_events(self->monitor), &self->disk_check, events_now() + DISK_CHECK_INTERVAL);
}

/* The thread takes no signals. Returns 0 or a negative errno. */
static int start_serving(struct attachment *attachment)
{
	if (fcntl(attachment->channel, F_SETFL, 0) < 0)
		return -errno;
	int error = events_start_thread(&attachment->thread, 0, serve, attachment);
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
	attachment->sandbox_id = self->sandbox_id;
	if (self->growth)
		session_limit_growth(attachment->session, self->growth);
	struct save_failure failure;
	if (lock_read_failure(workspace->lock, &failure)) {
		tell_user("%s", failure.line);
		if (attachment->writable)
			lock_write_failure(workspace->lock, NULL);
	}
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
	for (size_t i = 0; i < self->count; i++)
		if (!hides_no_mount(&self->all[i], monitor_config(monitor), problem) ||
		    !attach(self, &self->all[i], problem))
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
	if (!attachment->writable)
		return true;
	if (session_is_unsettled(session) && !session->workspace->objects.error)
		problem_set(problem,
			    "the sandbox ended before it had handed over its last changes to workspace '%s', "
			    "which keeps its last saved state",
			    attachment->name);
	else if (workspace_commit(session->workspace, problem))
		return true;
	record_failure(attachment, problem);
	return false;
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
	events_cancel_alarm(&self->disk_check);
	for (struct attachment *attachment = self->all; attachment < self->all + self->count; attachment++) {
		struct problem problem = {0};
		bool was_served = attachment->is_served;
		stop_serving(attachment);
		bool is_lost = was_served && !save(attachment, &problem);
		if (is_lost) /* The status of a timeout or a signal would pass for an end in good order. */
			monitor_note_loss(self->monitor);
		if (is_lost || (was_served && !workspace_check(attachment->session->workspace, &problem))) {
			/* The outcome has room for one problem, and lost work must not go unsaid. */
			if (monitor_outcome(self->monitor)->problem.exit_code)
				tell_user("%s", problem.line);
			monitor_fail(self->monitor, "%s", problem.line);
		}
		if (was_served && attachment->session->met_limit)
			tell_user("workspace '%s' reached its limit; raise --workspace-growth, or lift it with 0",
				  attachment->name);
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
	events_cancel_alarm(&self->disk_check);
	free(self);
}

struct service *workspace_service_create(void)
{
	static const struct service_ops ops = {.start = start, .stop = stop, .finish = finish, .destroy = destroy};
	struct workspaces *self = calloc(1, sizeof *self);
	if (!self)
		return NULL;
	self->service.ops = &ops;
	self->disk_check.ring = check_disk;
	return &self->service;
}

static bool add_attachment(struct workspaces *self, const char *name, const char *guest_path, bool writable,
			   struct problem *problem)
{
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

bool workspace_service_configure(struct service *service, const struct sandbox_config *config, struct problem *problem)
{
	workspaces_of(service)->growth = config->workspace_growth;
	for (const struct shared_tree *tree = config->workspaces; tree < config->workspaces + config->workspace_count;
	     tree++)
		if (!add_attachment(workspaces_of(service), tree->host, tree->guest, tree->writable, problem))
			return false;
	return true;
}

void workspace_service_set_room(struct service *service, uint64_t bytes)
{
	struct workspaces *self = workspaces_of(service);
	for (size_t i = 0; i < self->count; i++)
		self->all[i].next_room = MIN(bytes, INT64_MAX) + 1;
}

void workspace_service_name_sandbox(struct service *service, const char *id)
{
	workspaces_of(service)->sandbox_id = id;
}
