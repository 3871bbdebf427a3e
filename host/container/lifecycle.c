/* Changes the state of a container that exists. */
#include <signal.h>

#include "host/base/descriptor.h"
#include "host/container/cgroups.h"
#include "host/container/internal.h"

/* A pod that ends by itself first lets the network take what was sent. */
#define POD_EXIT_MS 3000
#define USUAL_POD_EXIT_MS 100
#define KILL_MS 5000
/* How long the sentry has to carry out a SIGKILL. */
#define OBEY_MS 3000

static bool ask(const struct record *record, struct outgoing *request, struct problem *problem)
{
	AUTO_CLIENT struct client client = {-1};
	return client_open(&client, record, problem) && client_call(&client, request, problem);
}

static bool check_unstarted(struct client *client, const struct record *record, struct problem *problem)
{
	struct problem cause = {0};
	struct pod_stats stats;
	if (!client_open(client, record, &cause) || !client_stats(client, &stats, &cause))
		return cause.exit_code == CONTAINER_NOT_RUNNING
			       ? fail_as(problem, CONTAINER_NOT_RUNNING, "cannot start a container that has stopped")
			       : problem_set(problem, "%s", cause.line);
	return stats.status == POD_CREATED ||
	       fail_as(problem, CONTAINER_WRONG_STATE,
		       stats.status == POD_PAUSED ? "cannot start a container in the paused state"
						  : "cannot start an already running container");
}

bool container_start(const struct container_runtime *runtime, const char *id, struct problem *problem)
{
	AUTO_RECORD struct record record = NO_RECORD;
	AUTO_CLIENT struct client client = {-1};
	if (!record_open(runtime, id, &record, problem) || !check_unstarted(&client, &record, problem))
		return false;
	if ((!record_is_founder(&record) || interface_take_over(&record, &client, problem)) &&
	    hooks_run(runtime, &record, "startContainer", "created", problem) &&
	    client_call(&client, &(struct outgoing){REQUEST_START}, problem) &&
	    hooks_run(runtime, &record, "poststart", "running", problem))
		return true;
	/* Engines cannot remove a container that stays created. */
	AUTO_CLOSE int proxy = record_open_process(&record, "stand_in");
	if (pidfd_kill(proxy))
		becomes_readable(proxy, KILL_MS);
	return false;
}

/* SIGKILL always works: if the sentry is stuck or lies, or only the last output is stuck, the proxy process gets it. */
bool container_kill(const struct container_runtime *runtime, const char *id, int signal, bool all,
		    struct problem *problem)
{
	AUTO_RECORD struct record record = NO_RECORD;
	struct request_signal body = {signal, all};
	if (!record_open(runtime, id, &record, problem))
		return false;
	AUTO_CLOSE int proxy = signal == SIGKILL ? record_open_process(&record, "stand_in") : -1;
	if (ask(&record, &(struct outgoing){REQUEST_KILL, .body = &body, .body_size = sizeof body}, problem)) {
		if (proxy >= 0 && !becomes_readable(proxy, OBEY_MS))
			pidfd_kill(proxy);
		return true;
	}
	if (!pidfd_kill(proxy) && !(all && problem->exit_code == CONTAINER_NOT_RUNNING))
		return false;
	*problem = (struct problem){0};
	return true;
}

bool container_set_paused(const struct container_runtime *runtime, const char *id, bool paused, struct problem *problem)
{
	AUTO_RECORD struct record record = NO_RECORD;
	return record_open(runtime, id, &record, problem) &&
	       ask(&record, &(struct outgoing){paused ? REQUEST_PAUSE : REQUEST_RESUME}, problem);
}

bool container_update(const struct container_runtime *runtime, const char *id, json_t *description,
		      struct problem *problem)
{
	AUTO_RECORD struct record record = NO_RECORD;
	struct resources resources;
	config_read_resources(&(struct fields){description, problem, "resources."}, &resources);
	if (problem->exit_code || !record_open(runtime, id, &record, problem))
		return false;
	struct pod_limits limits = resources.limits;
	return ask(&record, &(struct outgoing){REQUEST_UPDATE, .body = &limits, .body_size = sizeof limits}, problem) &&
	       (!record_limits_host(&record) ||
		cgroups_limit(json_object_get(record.json, "cgroups"), &resources, problem));
}

static bool end_process(const struct record *record, const char *role, int grace_ms, struct problem *problem)
{
	AUTO_CLOSE int pidfd = record_open_process(record, role);
	if (pidfd < 0 || becomes_readable(pidfd, grace_ms))
		return true;
	pidfd_kill(pidfd);
	return becomes_readable(pidfd, KILL_MS) ||
	       problem_set(problem, "process %d does not end; try again later", record_pid(record, role));
}

static bool has_running_members(const struct container_runtime *runtime, const char *pod)
{
	json_t *ids = container_ids(runtime, &(struct problem){0});
	bool found = false;
	for (size_t i = 0; !found && i < json_array_size(ids); i++) {
		AUTO_RECORD struct record other = NO_RECORD;
		found = record_open(runtime, json_string_value(json_array_get(ids, i)), &other, &(struct problem){0}) &&
			strcmp(record_string(&other, "pod"), pod) == 0 && record_is_alive(&other, "stand_in");
	}
	json_decref(ids);
	return found;
}

static bool end_pod(const struct container_runtime *runtime, const struct record *record, struct problem *problem)
{
	AUTO_CLOSE int keeper = record_open_process(record, "keeper");
	return keeper < 0 || becomes_readable(keeper, USUAL_POD_EXIT_MS) ||
	       end_process(record, "keeper", has_running_members(runtime, record->id) ? 0 : POD_EXIT_MS, problem);
}

bool tear_down(const struct container_runtime *runtime, const struct record *record, struct problem *problem)
{
	if (!end_process(record, "stand_in", 0, problem) || !end_pod(runtime, record, problem))
		return false;
	interface_give_back(record);
	return cgroups_remove(json_object_get(record->json, "cgroups"), problem) && record_remove(record, problem);
}

static bool may_delete(const struct record *record, struct problem *problem)
{
	const char *status = record_status(record);
	if (strcmp(status, "stopped") == 0 || strcmp(status, "created") == 0)
		return true;
	problem_set(problem, "cannot delete container %s that is not stopped: %s", record->id, status);
	problem->exit_code = CONTAINER_WRONG_STATE;
	return false;
}

bool container_delete(const struct container_runtime *runtime, const char *id, bool force, struct problem *problem)
{
	AUTO_RECORD struct record record = NO_RECORD;
	if (!record_open(runtime, id, &record, problem)) {
		if (!force || record.json || (record.folder < 0 && problem->exit_code != CONTAINER_MISSING))
			return false;
		*problem = (struct problem){0};
		return record.folder < 0 || record_remove(&record, problem);
	}
	if (!(force || may_delete(&record, problem)) || !tear_down(runtime, &record, problem))
		return false;
	struct problem warning = {0};
	if (!hooks_run(runtime, &record, "poststop", "stopped", &warning))
		tell_user("%s", warning.line);
	return true;
}
