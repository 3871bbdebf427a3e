#include "host/cmd/shim/tasks.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "host/base/descriptor.h"
#include "host/cmd/shim/bundle.h"
#include "host/cmd/shim/options.h"

/* How long the proxy process of an exec may outlast its container, to deliver output. */
#define EXEC_DRAIN_MS 1500
#define MAX_KILLS_AN_EVENT 1024

struct shim_task *shim_find_task(struct shim *shim, const char *id)
{
	list_for_each (task, &shim->tasks, struct shim_task, link)
		if (strcmp(task->request->id, id) == 0)
			return task;
	return NULL;
}

struct shim_process *shim_find_process(struct shim_task *task, const char *exec_id)
{
	list_for_each (process, &task->execs, struct shim_process, link)
		if (strcmp(process->exec->exec_id, exec_id) == 0)
			return process;
	return *exec_id ? NULL : &task->first;
}

void shim_announce(struct shim_task *task, const char *topic, const char *type)
{
	Pb__Container event = PB__CONTAINER__INIT;
	event.id = task->request->id;
	publish(task->shim->publisher, topic, type, &event.base);
}

static void stop_watching_kills(struct shim_task *task)
{
	events_unwatch(task->shim->server.events, &task->kills);
	close_fd(&task->kills.fd);
}

/* Kubernetes learns of an exit from Wait, which would overtake an event that is still in the queue. */
static void report_kills(struct event_watch *watch, uint32_t epoll_events)
{
	struct shim_task *task = container_of(watch, struct shim_task, kills);
	enum container_event event = CONTAINER_QUIET;
	int kills = 0;
	while (watch->fd >= 0 && kills < MAX_KILLS_AN_EVENT &&
	       (event = container_next_event(watch->fd)) == CONTAINER_OUT_OF_MEMORY)
		kills++;
	if (kills) {
		shim_announce(task, "oom", "OOM");
		publisher_settle(task->shim->publisher, NS_PER_SEC);
	}
	if (event == CONTAINER_ENDED)
		stop_watching_kills(task);
}

void shim_answer_waiting(struct shim_process *process)
{
	Pb__Waited answer = PB__WAITED__INIT;
	answer.exit_status = process->exit_status;
	answer.exited_at = &process->exited_at;
	ttrpc_answer_all(&process->waiting, &answer.base);
}

static void mark_stopped(struct shim_process *process, uint32_t exit_status)
{
	process->phase = PB__PHASE__STOPPED;
	process->exit_status = exit_status;
	process->exited_at = shim_time_now();
	close_fd(&process->proxy.pidfd);
	close_fd(&process->proxy.console);
	shim_answer_waiting(process);
}

static void report_exit(struct shim_process *process, int status)
{
	struct shim_task *task = process->task;
	report_kills(&task->kills, 0);
	mark_stopped(process, WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status));
	Pb__ExitEvent event = PB__EXIT_EVENT__INIT;
	event.id = task->request->id;
	event.process_id = process->exec ? process->exec->exec_id : event.id;
	event.pid = process->proxy.pid;
	event.exit_status = process->exit_status;
	event.exited_at = &process->exited_at;
	publish(task->shim->publisher, "exit", "Exit", &event.base);
}

static bool has_proxy(const struct shim_process *process)
{
	return process->proxy.pidfd >= 0;
}

static int collect(const struct shim_process *process, int timeout_ms)
{
	int status = SIGKILL;
	if (poll(&(struct pollfd){process->proxy.pidfd, POLLIN}, 1, timeout_ms) != 1)
		kill(process->proxy.pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(process->proxy.pid, &status, 0));
	return status;
}

/* Execs end with their container, and clients expect to hear of them first. */
static void report_last_exit(struct shim_task *task, int status)
{
	list_for_each (process, &task->execs, struct shim_process, link)
		if (has_proxy(process))
			report_exit(process, collect(process, EXEC_DRAIN_MS));
	report_exit(&task->first, status);
}

void shim_reap(struct shim *shim)
{
	int status;
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		list_for_each (task, &shim->tasks, struct shim_task, link) {
			if (has_proxy(&task->first) && task->first.proxy.pid == pid)
				report_last_exit(task, status);
			list_for_each (process, &task->execs, struct shim_process, link)
				if (has_proxy(process) && process->proxy.pid == pid)
					report_exit(process, status);
		}
	}
}

static void *copy_of(const ProtobufCMessage *message)
{
	AUTO_TEXT struct text storage = {0};
	ProtobufCBinaryData bytes = wire_pack(message, &storage);
	return storage.failed ? NULL : wire_unpack(message->descriptor, bytes);
}

static void init_process(struct shim_process *process, struct shim_task *task, Pb__Exec *exec)
{
	*process = (struct shim_process){.task = task,
					 .exec = exec,
					 .phase = PB__PHASE__CREATED,
					 .proxy = {0, -1, -1},
					 .exited_at = PB__TIME__INIT};
	list_init(&process->waiting);
}

static void close_io(struct container_io *io)
{
	for (size_t i = 0; i < ARRAY_SIZE(io->streams); i++)
		close_fd(&io->streams[i]);
}

static void free_exec(struct shim_process *process)
{
	if (process->phase != PB__PHASE__STOPPED)
		mark_stopped(process, 0);
	shim_streams_close(&process->streams);
	list_remove(&process->link);
	wire_discard(&process->exec);
	free(process);
}

static void free_task(struct shim_task *task)
{
	list_for_each (process, &task->execs, struct shim_process, link)
		free_exec(process);
	stop_watching_kills(task);
	shim_streams_close(&task->first.streams);
	list_remove(&task->link);
	wire_discard(&task->request);
	free(task);
}

static bool make_container(struct shim_task *task, const struct shim_options *options, struct problem *problem)
{
	const Pb__Create *request = task->request;
	struct shim *shim = task->shim;
	struct container_runtime runtime = {shim->runtime.root,
					    *options->platform ? options->platform : shim->runtime.platform};
	struct container_io io = {{-1, -1, -1}};
	bool made = bundle_mount(request->bundle, request->rootfs, request->n_rootfs, problem) &&
		    shim_streams_open(&task->first.streams, shim->namespace, request->id, false, &io, problem) &&
		    container_create(&runtime, request->id, request->bundle, &io, &task->first.proxy, problem);
	close_io(&io);
	if (made && bundle_note_task(request->bundle, task->first.proxy.pid, problem) &&
	    (task->kills.fd = container_watch(&runtime, request->id, problem)) >= 0 &&
	    (events_watch(shim->server.events, &task->kills, EPOLLIN) == 0 || problem_set(problem, "out of memory")))
		return true;
	mark_stopped(&task->first, 0);
	(void)!bundle_clear(request->bundle, &runtime, made ? request->id : NULL, &(struct problem){0});
	return false;
}

struct shim_task *shim_create_task(struct shim *shim, const Pb__Create *original, struct problem *problem)
{
	struct shim_options options = {0};
	if (!shim_options_read(original->options, &options, problem))
		return NULL;
	struct shim_task *task = malloc(sizeof *task);
	Pb__Create *request = task ? copy_of(&original->base) : NULL;
	if (!request) {
		free(task);
		problem_set(problem, "out of memory");
		return NULL;
	}
	*task = (struct shim_task){.shim = shim, .request = request, .kills = {-1, report_kills}};
	list_init(&task->execs);
	list_append(&shim->tasks, &task->link);
	init_process(&task->first, task, NULL);
	shim_streams_init(&task->first.streams, shim->server.events, request->input, request->output, request->errors,
			  request->terminal);
	if (!bundle_note_task(request->bundle, 0, problem) || !make_container(task, &options, problem)) {
		free_task(task);
		return NULL;
	}
	Pb__CreateEvent event = PB__CREATE_EVENT__INIT;
	event.id = request->id;
	event.bundle = request->bundle;
	event.rootfs = request->rootfs;
	event.n_rootfs = request->n_rootfs;
	event.streams = &task->first.streams.names;
	event.pid = task->first.proxy.pid;
	publish(shim->publisher, "create", "Create", &event.base);
	return task;
}

bool shim_add_exec(struct shim_task *task, const Pb__Exec *original, struct problem *problem)
{
	struct shim_process *process = malloc(sizeof *process);
	Pb__Exec *exec = process ? copy_of(&original->base) : NULL;
	if (!exec) {
		free(process);
		return problem_set(problem, "out of memory");
	}
	init_process(process, task, exec);
	shim_streams_init(&process->streams, task->shim->server.events, exec->input, exec->output, exec->errors,
			  exec->terminal);
	list_append(&task->execs, &process->link);
	Pb__Target event = PB__TARGET__INIT;
	event.id = exec->id;
	event.exec_id = exec->exec_id;
	publish(task->shim->publisher, "exec-added", "ExecAdded", &event.base);
	return true;
}

static json_t *describe_exec(const struct shim_process *process, struct problem *problem)
{
	ProtobufCBinaryData text = process->exec->process->value;
	json_t *description = container_parse_json(text.data, text.len, "the exec's process", problem);
	json_object_set_new(description, "terminal", json_boolean(process->exec->terminal));
	if (process->rows)
		json_object_set_new(description, "consoleSize",
				    json_pack("{sisi}", "width", process->columns, "height", process->rows));
	return description;
}

static bool start_exec(struct shim_process *process, struct problem *problem)
{
	struct shim *shim = process->task->shim;
	Pb__Exec *exec = process->exec;
	struct container_io io;
	json_t *description = NULL;
	bool started = shim_streams_open(&process->streams, shim->namespace, exec->id, true, &io, problem) &&
		       shim_streams_connect_input(&process->streams, problem) &&
		       (description = describe_exec(process, problem)) &&
		       container_exec(&shim->runtime, exec->id, description, &io, &process->proxy, problem);
	json_decref(description);
	close_io(&io);
	if (!started) {
		process->proxy.pid = 0;
		mark_stopped(process, EXIT_CANNOT_RUN);
		shim_streams_close(&process->streams);
		return false;
	}
	Pb__ExecStartEvent event = PB__EXEC_START_EVENT__INIT;
	event.id = exec->id;
	event.exec_id = exec->exec_id;
	event.pid = process->proxy.pid;
	publish(shim->publisher, "exec-started", "ExecStarted", &event.base);
	return true;
}

static bool start_first(struct shim_task *task, struct problem *problem)
{
	if (!shim_streams_connect_input(&task->first.streams, problem) ||
	    !container_start(&task->shim->runtime, task->request->id, problem))
		return false;
	Pb__StartEvent event = PB__START_EVENT__INIT;
	event.id = task->request->id;
	event.pid = task->first.proxy.pid;
	publish(task->shim->publisher, "start", "Start", &event.base);
	return true;
}

bool shim_start_process(struct shim_process *process, struct problem *problem)
{
	if (!(process->exec ? start_exec(process, problem) : start_first(process->task, problem)))
		return false;
	process->phase = PB__PHASE__RUNNING;
	return true;
}

bool shim_delete_process(struct shim_process *process, struct shim_process *last, struct problem *problem)
{
	struct shim_task *task = process->task;
	if (process->exec) {
		*last = *process;
		free_exec(process);
		return true;
	}
	if (has_proxy(process))
		report_last_exit(task, collect(process, 0));
	stop_watching_kills(task);
	if (!bundle_clear(task->request->bundle, &task->shim->runtime, task->request->id, problem))
		return false;
	*last = *process;
	Pb__DeleteEvent event = PB__DELETE_EVENT__INIT;
	event.id = task->request->id;
	event.pid = process->proxy.pid;
	event.exit_status = process->exit_status;
	event.exited_at = &process->exited_at;
	publish(task->shim->publisher, "delete", "Delete", &event.base);
	free_task(task);
	return true;
}
