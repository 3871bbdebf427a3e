/* The methods of containerd's Task service: each finds its process, checks its phase, and answers. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "glovebox/glovebox.h"
#include "host/cmd/shim/metrics.h"
#include "host/cmd/shim/tasks.h"

static struct shim *shim_of(const struct ttrpc_call *call)
{
	return container_of(call->server, struct shim, server);
}

static void fail(const struct ttrpc_call *call, const struct problem *problem)
{
	enum ttrpc_code code = TTRPC_UNKNOWN;
	if (problem->exit_code == CONTAINER_MISSING)
		code = TTRPC_NOT_FOUND;
	else if (problem->exit_code == CONTAINER_EXISTS)
		code = TTRPC_EXISTS;
	else if (problem->exit_code == CONTAINER_NOT_RUNNING || problem->exit_code == CONTAINER_WRONG_STATE)
		code = TTRPC_WRONG_STATE;
	ttrpc_fail(call, code, "%s", problem->line);
}

static void conclude(const struct ttrpc_call *call, bool succeeded, const struct problem *problem)
{
	if (succeeded)
		ttrpc_answer(call, NULL);
	else
		fail(call, problem);
}

/* Fails the call if it returns NULL. */
static struct shim_process *find(const struct ttrpc_call *call, const char *id, const char *exec_id)
{
	struct shim_task *task = shim_find_task(shim_of(call), id);
	struct shim_process *process = task ? shim_find_process(task, exec_id) : NULL;
	if (!process)
		ttrpc_fail(call, TTRPC_NOT_FOUND, "%s %.200s does not exist", task ? "process" : "container",
			   task ? exec_id : id);
	return process;
}

static Pb__Phase phase_of(const struct shim_process *process)
{
	bool is_held = process->phase == PB__PHASE__RUNNING && process->task->first.phase == PB__PHASE__PAUSED;
	return is_held ? PB__PHASE__PAUSED : process->phase;
}

static void refuse(const struct ttrpc_call *call, const char *action, const struct shim_process *process)
{
	static const char *const names[] = {[PB__PHASE__CREATED] = "created",
					    [PB__PHASE__RUNNING] = "running",
					    [PB__PHASE__STOPPED] = "stopped",
					    [PB__PHASE__PAUSED] = "paused"};
	ttrpc_fail(call, TTRPC_WRONG_STATE, "cannot %s a %s %s", action, names[phase_of(process)],
		   process->exec ? "process" : "container");
}

static void answer_pid(const struct ttrpc_call *call, const struct shim_process *process)
{
	Pb__Pid answer = PB__PID__INIT;
	answer.pid = process->proxy.pid;
	ttrpc_answer(call, &answer.base);
}

static void on_checkpoint(const struct ttrpc_call *call, const void *arguments)
{
	ttrpc_fail(call, TTRPC_UNIMPLEMENTED, "glovebox cannot checkpoint or restore a container");
}

static void on_create(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Create *request = arguments;
	if (*request->checkpoint)
		return on_checkpoint(call, arguments);
	if (!*request->id || *request->bundle != '/')
		return ttrpc_fail(call, TTRPC_INVALID, "a container needs an id, and the absolute path of a bundle");
	if (shim_find_task(shim_of(call), request->id))
		return ttrpc_fail(call, TTRPC_EXISTS, "container %.200s already exists", request->id);
	struct problem problem = {0};
	struct shim_task *task = shim_create_task(shim_of(call), request, &problem);
	if (!task)
		return fail(call, &problem);
	answer_pid(call, &task->first);
}

static void on_exec(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Exec *request = arguments;
	struct shim_process *first = find(call, request->id, "");
	if (!first)
		return;
	if (!*request->exec_id || !request->process)
		return ttrpc_fail(call, TTRPC_INVALID, "an exec needs an id and a process");
	if (shim_find_process(first->task, request->exec_id))
		return ttrpc_fail(call, TTRPC_EXISTS, "id %.200s", request->exec_id);
	if (first->phase == PB__PHASE__STOPPED || first->phase == PB__PHASE__PAUSED)
		return refuse(call, "exec in", first);
	struct problem problem = {0};
	conclude(call, shim_add_exec(first->task, request, &problem), &problem);
}

static void on_start(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Target *request = arguments;
	struct shim_process *process = find(call, request->id, request->exec_id);
	struct problem problem = {0};
	if (!process)
		return;
	if (process->phase != PB__PHASE__CREATED)
		return refuse(call, "start", process);
	if (!shim_start_process(process, &problem))
		return fail(call, &problem);
	answer_pid(call, process);
}

static void on_delete(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Target *request = arguments;
	struct shim_process *process = find(call, request->id, request->exec_id), last;
	struct problem problem = {0};
	if (!process)
		return;
	if (process->phase != PB__PHASE__CREATED && process->phase != PB__PHASE__STOPPED)
		return refuse(call, "delete", process);
	if (!shim_delete_process(process, &last, &problem))
		return fail(call, &problem);
	Pb__Deleted answer = PB__DELETED__INIT;
	answer.pid = last.proxy.pid;
	answer.exit_status = last.exit_status;
	answer.exited_at = last.phase == PB__PHASE__STOPPED ? &last.exited_at : NULL;
	ttrpc_answer(call, &answer.base);
}

static void on_state(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Target *request = arguments;
	struct shim_process *process = find(call, request->id, request->exec_id);
	if (!process)
		return;
	Pb__State answer = PB__STATE__INIT;
	answer.id = process->exec ? request->exec_id : request->id;
	answer.exec_id = request->exec_id;
	answer.bundle = process->task->request->bundle;
	answer.pid = process->proxy.pid;
	answer.phase = phase_of(process);
	answer.input = process->streams.names.input;
	answer.output = process->streams.names.output;
	answer.errors = process->streams.names.errors;
	answer.terminal = process->streams.names.terminal;
	answer.exit_status = process->exit_status;
	answer.exited_at = process->phase == PB__PHASE__STOPPED ? &process->exited_at : NULL;
	ttrpc_answer(call, &answer.base);
}

static void on_wait(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Target *request = arguments;
	struct shim_process *process = find(call, request->id, request->exec_id);
	if (!process)
		return;
	ttrpc_postpone(call, &process->waiting);
	if (process->phase == PB__PHASE__STOPPED)
		shim_answer_waiting(process);
}

/* Clients take "not found" to mean that the process has ended. */
static void on_kill(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Kill *request = arguments;
	struct shim_process *process = find(call, request->id, request->exec_id);
	struct problem problem = {0};
	if (!process)
		return;
	if (request->signal >= NSIG)
		return ttrpc_fail(call, TTRPC_INVALID, "%u is not a signal", request->signal);
	if (process->exec && process->phase == PB__PHASE__CREATED)
		return refuse(call, "signal", process);
	if (process->phase == PB__PHASE__STOPPED && (process->exec || !request->all))
		return ttrpc_fail(call, TTRPC_NOT_FOUND, "process already finished");
	bool sent = process->exec ? container_signal_process(&process->proxy, (int)request->signal, &problem)
				  : container_kill(&shim_of(call)->runtime, request->id, (int)request->signal,
						   request->all, &problem);
	if (problem.exit_code == CONTAINER_NOT_RUNNING)
		return ttrpc_fail(call, TTRPC_NOT_FOUND, "process already finished");
	conclude(call, sent, &problem);
}

static void set_paused(const struct ttrpc_call *call, const Pb__Container *request, bool paused)
{
	struct shim_process *first = find(call, request->id, "");
	struct problem problem = {0};
	if (!first)
		return;
	if (first->phase != (paused ? PB__PHASE__RUNNING : PB__PHASE__PAUSED))
		return refuse(call, paused ? "pause" : "resume", first);
	if (!container_set_paused(&shim_of(call)->runtime, request->id, paused, &problem))
		return fail(call, &problem);
	first->phase = paused ? PB__PHASE__PAUSED : PB__PHASE__RUNNING;
	shim_announce(first->task, paused ? "paused" : "resumed", paused ? "Paused" : "Resumed");
	ttrpc_answer(call, NULL);
}

static void on_pause(const struct ttrpc_call *call, const void *arguments)
{
	set_paused(call, arguments, true);
}

static void on_resume(const struct ttrpc_call *call, const void *arguments)
{
	set_paused(call, arguments, false);
}

static void on_resize(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Resize *request = arguments;
	struct shim_process *process = find(call, request->id, request->exec_id);
	if (!process)
		return;
	process->columns = MIN(request->columns, UINT16_MAX);
	process->rows = MIN(request->rows, UINT16_MAX);
	container_resize(&process->proxy, process->columns, process->rows);
	ttrpc_answer(call, NULL);
}

static void on_close_io(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Close *request = arguments;
	struct shim_process *process = find(call, request->id, request->exec_id);
	if (!process)
		return;
	if (request->input)
		shim_streams_close_input(&process->streams);
	ttrpc_answer(call, NULL);
}

static void on_update(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Update *request = arguments;
	struct problem problem = {0};
	if (!find(call, request->id, ""))
		return;
	if (!request->resources)
		return ttrpc_answer(call, NULL);
	ProtobufCBinaryData text = request->resources->value;
	json_t *resources = container_parse_json(text.data, text.len, "the resources", &problem);
	conclude(call, resources && container_update(&shim_of(call)->runtime, request->id, resources, &problem),
		 &problem);
	json_decref(resources);
}

static void on_stats(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Container *request = arguments;
	struct problem problem = {0};
	struct pod_stats stats;
	if (!find(call, request->id, ""))
		return;
	if (!container_stats(&shim_of(call)->runtime, request->id, &stats, &problem)) {
		if (problem.exit_code != CONTAINER_NOT_RUNNING)
			return fail(call, &problem);
		stats = (struct pod_stats){0};
	}
	AUTO_TEXT struct text storage = {0};
	Pb__Any metrics = shim_metrics(&stats, &storage);
	Pb__Stats answer = PB__STATS__INIT;
	answer.metrics = &metrics;
	ttrpc_answer(call, &answer.base);
}

struct listed {
	Pb__ProcessEntry entry;
	Pb__Any details;
	struct text storage;
};

static void list_process(struct listed *listed, const struct shim_process *process)
{
	*listed = (struct listed){PB__PROCESS_ENTRY__INIT, PB__ANY__INIT};
	listed->entry.pid = process->proxy.pid;
	if (!process->exec)
		return;
	Pb__ProcessDetails details = PB__PROCESS_DETAILS__INIT;
	details.exec_id = process->exec->exec_id;
	listed->details.type = "containerd.runc.v1.ProcessDetails";
	listed->details.value = wire_pack(&details.base, &listed->storage);
	listed->entry.details = &listed->details;
}

/* Clients look these pids up on the host, so only processes that have a proxy process are listed. */
static void on_pids(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Container *request = arguments;
	struct shim_process *first = find(call, request->id, "");
	if (!first)
		return;
	size_t room = 1, count = 0;
	list_for_each (process, &first->task->execs, struct shim_process, link)
		room++;
	struct listed *listed = calloc(room, sizeof *listed);
	Pb__Processes answer = PB__PROCESSES__INIT;
	answer.entries = calloc(room, sizeof(Pb__ProcessEntry *));
	if (listed && answer.entries) {
		if (first->phase != PB__PHASE__STOPPED)
			list_process(&listed[count++], first);
		list_for_each (process, &first->task->execs, struct shim_process, link)
			if (process->phase == PB__PHASE__RUNNING)
				list_process(&listed[count++], process);
		for (; answer.n_entries < count; answer.n_entries++)
			answer.entries[answer.n_entries] = &listed[answer.n_entries].entry;
		ttrpc_answer(call, &answer.base);
	} else {
		ttrpc_fail(call, TTRPC_EXHAUSTED, "out of memory");
	}
	while (count)
		text_free(&listed[--count].storage);
	free(listed);
	free(answer.entries);
}

static void on_connect(const struct ttrpc_call *call, const void *arguments)
{
	const Pb__Container *request = arguments;
	struct shim_task *task = shim_find_task(shim_of(call), request->id);
	Pb__Connected answer = PB__CONNECTED__INIT;
	answer.shim_pid = getpid();
	answer.task_pid = task ? task->first.proxy.pid : 0;
	answer.version = GLOVEBOX_VERSION;
	ttrpc_answer(call, &answer.base);
}

/* It comes after each container of a pod. */
static void on_shutdown(const struct ttrpc_call *call, const void *arguments)
{
	struct shim *shim = shim_of(call);
	if (list_empty(&shim->tasks))
		shim->shut_down(shim);
	ttrpc_answer(call, NULL);
}

const struct ttrpc_method shim_methods[] = {
	{"Create", &pb__create__descriptor, on_create},
	{"Exec", &pb__exec__descriptor, on_exec},
	{"Start", &pb__target__descriptor, on_start},
	{"Delete", &pb__target__descriptor, on_delete},
	{"State", &pb__target__descriptor, on_state},
	{"Wait", &pb__target__descriptor, on_wait},
	{"Kill", &pb__kill__descriptor, on_kill},
	{"Pause", &pb__container__descriptor, on_pause},
	{"Resume", &pb__container__descriptor, on_resume},
	{"ResizePty", &pb__resize__descriptor, on_resize},
	{"CloseIO", &pb__close__descriptor, on_close_io},
	{"Update", &pb__update__descriptor, on_update},
	{"Stats", &pb__container__descriptor, on_stats},
	{"Pids", &pb__container__descriptor, on_pids},
	{"Checkpoint", &pb__empty__descriptor, on_checkpoint},
	{"Connect", &pb__container__descriptor, on_connect},
	{"Shutdown", &pb__empty__descriptor, on_shutdown},
	{0},
};
