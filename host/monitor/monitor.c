/* A sandbox's life: its start, its deadlines and its end. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/confine/supervisor.h"
#include "host/monitor/internal.h"
#include "host/monitor/watches.h"
#include "lib/log.h"

/* How long a sentry that is being wound down may take over one step, and over stopping once time is up. */
#define GRACE_TIME (10 * NS_PER_SEC)
#define OVERDUE_GRACE_TIME (3 * NS_PER_SEC)
/* How long the last output may take once time is up. */
#define HURRIED_TIME NS_PER_SEC
#define MAX_UNSUPPORTED 256

struct events *monitor_events(struct monitor *monitor)
{
	return monitor->events;
}

const struct outcome *monitor_outcome(const struct monitor *monitor)
{
	return &monitor->outcome;
}

const struct sandbox_config *monitor_config(const struct monitor *monitor)
{
	return monitor->config;
}

void monitor_note_loss(struct monitor *monitor)
{
	monitor->outcome.ending = ENDING_FAILURE;
}

void monitor_end(struct monitor *monitor, enum ending ending)
{
	if (monitor->outcome.ending == ENDING_NONE)
		monitor->outcome.ending = ending;
}

void monitor_interrupt(struct monitor *monitor)
{
	monitor_end(monitor, ENDING_INTERRUPTED);
	if (monitor->winding_down)
		monitor->out_of_grace = true;
}

bool monitor_fail(struct monitor *monitor, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	problem_set_list(&monitor->outcome.problem, format, arguments);
	va_end(arguments);
	monitor_end(monitor, ENDING_FAILURE);
	return false;
}

static void kill_sentry(struct monitor *monitor)
{
	events_unwatch(monitor->events, &monitor->control);
	control_discard(monitor);
	if (monitor->death.fd >= 0)
		syscall(SYS_pidfd_send_signal, (long)monitor->death.fd, (long)SIGKILL, NULL, 0L);
}

void monitor_abort(struct monitor *monitor, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	problem_set_list(&monitor->outcome.problem, format, arguments);
	va_end(arguments);
	monitor_end(monitor, ENDING_FAILURE);
	kill_sentry(monitor);
}

bool monitor_turn(struct monitor *monitor)
{
	if (!monitor->control.active ||
	    (monitor->winding_down ? monitor->out_of_grace : monitor->outcome.ending != ENDING_NONE))
		return false;
	events_run_once(monitor->events);
	return true;
}

static void fd_became_ready(struct event_watch *watch, uint32_t epoll_events)
{
	watch->ready = NULL;
}

bool monitor_await_fd(struct monitor *monitor, int fd, uint32_t epoll_events)
{
	struct event_watch watch = {.fd = fd, .ready = fd_became_ready};
	int error = events_watch(monitor->events, &watch, epoll_events);
	if (error)
		return monitor_fail(monitor, "cannot watch a descriptor: %s", strerror(-error));
	while (watch.ready && monitor_turn(monitor))
		continue;
	events_unwatch(monitor->events, &watch);
	return !watch.ready;
}

static void deadline_passed(struct event_alarm *alarm)
{
	monitor_end(container_of(alarm, struct monitor, deadline), ENDING_TIMEOUT);
}

void monitor_set_timeout(struct monitor *monitor, ktime_t timeout)
{
	events_cancel_alarm(&monitor->deadline);
	monitor->deadline.when = 0;
	if (timeout && !monitor->winding_down)
		events_set_alarm(monitor->events, &monitor->deadline, ktime_add(events_now(), timeout));
}

ktime_t monitor_deadline(const struct monitor *monitor)
{
	return monitor->deadline.when;
}

static void grace_ran_out(struct event_alarm *alarm)
{
	container_of(alarm, struct monitor, grace)->out_of_grace = true;
}

void monitor_allow(struct monitor *monitor, ktime_t time)
{
	if (monitor->winding_down)
		events_set_alarm(monitor->events, &monitor->grace, ktime_add(monitor->grace.when, time));
}

static void begin_grace(struct monitor *monitor, ktime_t time)
{
	monitor->out_of_grace = false;
	events_set_alarm(monitor->events, &monitor->grace, events_now() + time);
}

static void sentry_died(struct event_watch *watch, uint32_t epoll_events)
{
	events_unwatch(container_of(watch, struct monitor, death)->events, watch);
}

static void output_ended(struct output_budget *budget, int error)
{
	struct monitor *monitor = container_of(budget, struct monitor, budget);
	if (error == OUTPUT_OVER_BUDGET)
		monitor_end(monitor, ENDING_OUTPUT);
	else if (error && error != EPIPE && error != ECONNRESET)
		monitor_fail(monitor, "cannot write the guest's output: %s", strerror(error));
}

struct monitor *monitor_create(const struct sandbox_config *config)
{
	struct monitor *monitor = calloc(1, sizeof *monitor);
	struct events *events = monitor ? events_create() : NULL;
	if (!events) {
		free(monitor);
		return NULL;
	}
	monitor->config = config;
	monitor->events = events;
	monitor->start_time = events_now();
	monitor->control = (struct event_watch){.fd = -1, .ready = control_ready};
	monitor->death = (struct event_watch){.fd = -1, .ready = sentry_died};
	monitor->deadline.ring = deadline_passed;
	monitor->grace.ring = grace_ran_out;
	monitor->budget.limit = config->max_output_bytes ? config->max_output_bytes : UINT64_MAX;
	monitor->budget.ended = output_ended;
	monitor->outcome.unsupported = json_array();
	monitor->outcome.files_out = json_array();
	monitor->outcome.files_left_out = json_array();
	monitor->outcome.confinement = json_array();
	list_init(&monitor->processes);
	list_init(&monitor->queue);
	return monitor;
}

static bool refuse_kvm(struct monitor *monitor)
{
	const char *remedy = errno == EACCES || errno == EPERM ? "join the group that owns it"
							       : "turn virtualisation on and load kvm_intel or kvm_amd";
	return monitor_fail(monitor, "cannot open /dev/kvm (%m); %s, or use --platform trap or ptrace", remedy);
}

static bool send_configuration(struct monitor *monitor)
{
	const struct sandbox_config *config = monitor->config;
	bool needs_kvm = strcmp(config->platform, "kvm") == 0;
	AUTO_CLOSE int device = needs_kvm ? open("/dev/kvm", O_RDWR | O_CLOEXEC) : -1;
	if (needs_kvm && device < 0)
		return refuse_kvm(monitor);
	struct control_configure body = {
		.memory_bytes = config->memory_bytes,
		.disk_bytes = config->disk_bytes,
		.max_tasks = config->max_tasks,
		.cpus = sandbox_cpus(config),
		.uid = config->user.uid,
		.gid = config->user.gid,
		.max_descriptors = launch_descriptor_limit(),
		.flags = (config->trace ? CONFIGURE_TRACE : 0) | (config->no_rewrite ? CONFIGURE_NO_REWRITE : 0),
	};
	if (!config->root && config->user.home && strcmp(config->user.home, STOCK_HOME) == 0)
		body.flags |= CONFIGURE_HOME;
	if (config->is_pod)
		body.flags |= CONFIGURE_POD;
	snprintf(body.platform, sizeof body.platform, "%s", config->platform);
	for (size_t i = 0; i < config->service_count; i++)
		body.flags |= config->services[i]->configure_flags;
	struct outgoing message = {.type = CONTROL_CONFIGURE,
				   .body = &body,
				   .body_size = sizeof body,
				   .fds = &device,
				   .fd_count = needs_kvm};
	return control_tell(monitor, &message);
}

static bool await_exec(struct monitor *monitor, int status)
{
	struct problem failure;
	if (!monitor_await_fd(monitor, status, EPOLLIN))
		return false;
	if (recv(status, &failure, sizeof failure, MSG_DONTWAIT) != sizeof failure)
		return true;
	return monitor_fail(monitor, "%.*s", (int)sizeof failure.line, failure.line);
}

static bool start_sentry(struct monitor *monitor)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return monitor_fail(monitor, "cannot make a socket pair: %m");
	monitor->control.fd = ends[0];
	AUTO_CLOSE int sentry_end = ends[1];
	AUTO_CLOSE int log = -1;
	monitor->log = output_create(monitor->events, STDERR_FILENO, OUTPUT_LOG, &monitor->budget, &log);
	if (!monitor->log || events_watch(monitor->events, &monitor->control, EPOLLIN) < 0)
		return monitor_fail(monitor, "cannot listen to the sentry: %m");
	if (!send_configuration(monitor))
		return false;

	struct launch launch = {monitor->config, monitor->control.fd, sentry_end, log, monitor->events};
	bool launched = launch_sentry(&launch, &monitor->outcome.problem);
	AUTO_CLOSE int status = launch.status;
	monitor->sentry = launch.pid;
	monitor->supervisor = launch.supervisor;
	monitor->enforces_public_root = launch.enforces_public_root;
	monitor->death.fd = launch.pidfd;
	if (launched && events_watch(monitor->events, &monitor->death, EPOLLIN) < 0)
		return monitor_fail(monitor, "cannot watch the sentry: %m");
	return launched && await_exec(monitor, status);
}

static void note_confinement(struct monitor *monitor)
{
	const char *layers[MAX_LAYERS];
	for (size_t i = 0, count = launch_layers(!monitor->supervisor, monitor->enforces_public_root, layers);
	     i < count; i++)
		json_array_append_new(monitor->outcome.confinement, json_string(layers[i]));
}

bool monitor_start(struct monitor *monitor)
{
	const struct sandbox_config *config = monitor->config;
	monitor->start_time = events_now();
	monitor_set_timeout(monitor, config->timeout);
	bool ok = start_sentry(monitor) && throttle_start(monitor) && watches_start(monitor);
	for (size_t i = 0; ok && i < config->service_count; i++) {
		struct service *service = config->services[i];
		ok = !service->ops->start || service->ops->start(service, monitor, &monitor->outcome.problem);
	}
	monitor->sealed = ok && control_tell(monitor, &(struct outgoing){.type = CONTROL_SEAL});
	if (monitor->sealed) {
		note_confinement(monitor);
		return true;
	}
	if (monitor->outcome.problem.exit_code)
		monitor_end(monitor, ENDING_FAILURE);
	return false;
}

bool monitor_await_ready(struct monitor *monitor)
{
	return monitor_call(monitor, &(struct outgoing){REQUEST_PING}, NULL, 0);
}

/* After a request failed that a working sentry answers at once. Returns false. */
static bool give_up_if_late(struct monitor *monitor)
{
	if (monitor->out_of_grace) {
		if (monitor->outcome.ending == ENDING_NONE)
			monitor_fail(monitor, "the sentry stopped answering");
		kill_sentry(monitor);
	}
	return false;
}

bool monitor_stop(struct monitor *monitor)
{
	monitor->winding_down = true;
	events_cancel_alarm(&monitor->deadline); /* Copying files out is not the guest's time. */
	throttle_stop(monitor);
	if (!monitor->sealed) {
		kill_sentry(monitor);
		return false;
	}
	enum ending ending = monitor->outcome.ending;
	struct request_stop body = {.explain = ending == ENDING_TIMEOUT || ending == ENDING_CPU_TIME};
	begin_grace(monitor, body.explain ? OVERDUE_GRACE_TIME : GRACE_TIME);
	for (size_t i = 0; i < monitor->config->service_count; i++) {
		struct service *service = monitor->config->services[i];
		if (service->ops->stop)
			service->ops->stop(service);
	}
	struct outgoing request = {REQUEST_STOP, .body = &body, .body_size = sizeof body};
	bool stopped = monitor_call(monitor, &request, NULL, 0) || give_up_if_late(monitor);
	begin_grace(monitor, GRACE_TIME);
	return stopped;
}

static bool output_is_pending(const struct monitor *monitor)
{
	list_for_each (spawned, &monitor->processes, struct spawned, link)
		if (spawned->connection.active || output_is_open(spawned->outputs[0]) ||
		    output_is_open(spawned->outputs[1]))
			return true;
	return output_is_open(monitor->log);
}

/* A slow reader of the output is waited for until the timeout, but only briefly once the sandbox is ending anyway. */
static void drain(struct monitor *monitor)
{
	events_cancel_alarm(&monitor->grace);
	monitor->out_of_grace = false;
	if (monitor->deadline.when)
		events_set_alarm(monitor->events, &monitor->deadline,
				 MAX(monitor->deadline.when, events_now() + HURRIED_TIME));
	bool hurried = false;
	if (monitor->death.active)
		throttle_watch_exit(monitor);
	while ((monitor->death.active || output_is_pending(monitor)) && !monitor->out_of_grace) {
		if (!hurried && monitor->outcome.ending != ENDING_NONE) {
			hurried = true;
			begin_grace(monitor, HURRIED_TIME);
		}
		events_run_once(monitor->events);
	}
	throttle_stop(monitor);
}

/* The wait status of the process that a run was for, or -1. */
static int first_status(const struct monitor *monitor)
{
	const struct spawned *first = list_first(&monitor->processes, struct spawned, link);
	return first && first->process.exited ? (int)first->process.end.wait_status : -1;
}

/*
 * What the guest sent gets the time that its output would, unless it was told to stop. The guest is over, so a timeout
 * now is not its ending. A loss must not pass for a success.
 */
static void await_delivery(struct monitor *monitor, struct service *service)
{
	enum ending ending = monitor->outcome.ending;
	int status = first_status(monitor), signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	bool was_stopped = signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGKILL;
	events_unwatch(monitor->events, &monitor->death);
	events_cancel_alarm(&monitor->grace);
	monitor->out_of_grace = false;
	for (bool hurried = false; service->ops->is_delivering(service) && !monitor->out_of_grace;) {
		if (!hurried && (was_stopped || monitor->outcome.ending != ENDING_NONE)) {
			hurried = true;
			begin_grace(monitor, HURRIED_TIME);
		}
		events_run_once(monitor->events);
	}
	if (monitor->outcome.ending == ENDING_TIMEOUT)
		monitor->outcome.ending = ending;
	struct problem loss = {0};
	if (!service->ops->stop_delivering(service, &loss) && !status && monitor->outcome.ending == ENDING_NONE)
		monitor_fail(monitor, "%s", loss.line);
	else if (loss.exit_code)
		tell_user("%s", loss.line);
}

static ktime_t nanoseconds(struct timeval time)
{
	return time.tv_sec * NS_PER_SEC + time.tv_usec * NS_PER_US;
}

/* The kernel lets pid 1 be reaped only once every other process of its namespace is gone. */
static void reap_sentry(struct monitor *monitor, bool expected)
{
	siginfo_t end = {0};
	struct rusage usage = {0};
	if (monitor->death.active || !monitor->sealed)
		kill_sentry(monitor);
	TEMP_FAILURE_RETRY(syscall(SYS_waitid, (long)P_PIDFD, (long)monitor->death.fd, &end, (long)WEXITED, &usage));
	supervisor_finish(monitor->supervisor);
	/* The host leaves out stubs that the sentry had not yet reaped. Without a meter, the sentry's word helps. */
	struct outcome *outcome = &monitor->outcome;
	ktime_t at_least = outcome->cpu_time ?: (ktime_t)MIN(outcome->used.cpu_ns, INT64_MAX);
	outcome->cpu_time = MAX(nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime), at_least);
	if (end.si_code == CLD_EXITED && (end.si_status || !expected) && !monitor->outcome.problem.exit_code)
		monitor_fail(monitor, "the sentry crashed; this is a bug in glovebox");
	else if (end.si_code != CLD_EXITED && monitor->outcome.ending == ENDING_NONE)
		monitor_fail(monitor, "the sentry was killed by signal %d", end.si_status);
}

static bool ask_for_report(struct monitor *monitor)
{
	struct received_reply reply;
	AUTO_CLOSE int connection = control_ask(monitor, &(struct outgoing){REQUEST_REPORT});
	if (!control_await(monitor, connection, &reply))
		return false;
	cursor_copy(&reply.rest, &monitor->outcome.used, sizeof monitor->outcome.used);
	while (control_await(monitor, connection, &reply)) {
		char name[256];
		if (!reply.head.size)
			return true;
		printable(name, sizeof name, reply.bytes, reply.head.size);
		if (json_array_size(monitor->outcome.unsupported) < MAX_UNSUPPORTED)
			json_array_append_new(monitor->outcome.unsupported, json_string(name));
	}
	return false;
}

const struct outcome *monitor_finish(struct monitor *monitor)
{
	begin_grace(monitor, GRACE_TIME);
	bool in_order = ask_for_report(monitor) || give_up_if_late(monitor);
	if (monitor->control.fd >= 0)
		shutdown(monitor->control.fd, SHUT_WR);
	drain(monitor);
	if (monitor->death.fd >= 0)
		reap_sentry(monitor, in_order);
	list_for_each (spawned, &monitor->processes, struct spawned, link)
		input_settle(spawned->input);
	for (size_t i = 0; i < monitor->config->service_count; i++) {
		struct service *service = monitor->config->services[i];
		if (service->ops->finish)
			service->ops->finish(service);
		if (service->ops->is_delivering)
			await_delivery(monitor, service);
	}
	monitor->outcome.wall_time = events_now() - monitor->start_time;
	return &monitor->outcome;
}

static void report_number(json_t *report, const char *key, uint64_t value)
{
	json_object_set_new(report, key, json_integer((json_int_t)MIN(value, INT64_MAX)));
}

void monitor_report(struct monitor *monitor, json_t *report)
{
	const struct outcome *outcome = &monitor->outcome;
	report_number(report, "wall_ms", outcome->wall_time / NS_PER_MS);
	report_number(report, "cpu_ms", outcome->cpu_time / NS_PER_MS);
	report_number(report, "peak_memory_bytes", outcome->used.peak_memory_bytes);
	json_object_set_new(report, "platform", json_string(monitor->config->platform));
	report_number(report, "syscalls", outcome->used.syscalls);
	json_object_set(report, "unsupported", outcome->unsupported);
	json_object_set_new(report, "denied_connections", json_array());
	report_number(report, "undelivered_bytes", 0);
	json_object_set(report, "files_out", outcome->files_out);
	json_object_set(report, "files_left_out", outcome->files_left_out);
	json_object_set(report, "confinement", outcome->confinement);
	for (size_t i = 0; i < monitor->config->service_count; i++) {
		struct service *service = monitor->config->services[i];
		if (service->ops->report)
			service->ops->report(service, report);
	}
}

void monitor_destroy(struct monitor *monitor)
{
	for (size_t i = 0; i < monitor->config->service_count; i++)
		monitor->config->services[i]->ops->destroy(monitor->config->services[i]);
	list_for_each (spawned, &monitor->processes, struct spawned, link)
		monitor_forget(&spawned->process);
	watches_destroy(monitor);
	control_discard(monitor);
	output_destroy(monitor->log);
	close_fd(&monitor->control.fd);
	close_fd(&monitor->death.fd);
	json_decref(monitor->outcome.unsupported);
	json_decref(monitor->outcome.files_out);
	json_decref(monitor->outcome.files_left_out);
	json_decref(monitor->outcome.confinement);
	events_destroy(monitor->events);
	free(monitor);
}
