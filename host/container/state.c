/* What can be learnt of a container without changing it. */
#include <fcntl.h>
#include <stdlib.h>

#include "host/container/internal.h"

/* More than a pod can have, so that a sentry cannot keep us listing. */
#define MAX_PROCESSES 65536

bool client_stats(struct client *client, struct pod_stats *stats, struct problem *problem)
{
	if (!client_call(client, &(struct outgoing){REQUEST_STATS}, problem))
		return false;
	cursor_copy(&client->answer.rest, stats, sizeof *stats);
	return (!client->answer.rest.bad && stats->status <= POD_PAUSED) ||
	       problem_set(problem, "the pod's kernel sent malformed figures");
}

/* While its proxy process lives, a container whose sentry does not answer counts as running. */
const char *record_status(const struct record *record)
{
	static const char *const names[] = {
		[POD_CREATED] = "created", [POD_RUNNING] = "running", [POD_PAUSED] = "paused"};
	AUTO_CLIENT struct client client = {-1};
	struct problem problem = {0};
	struct pod_stats stats;
	if (client_open(&client, record, &problem) && client_stats(&client, &stats, &problem))
		return names[stats.status];
	return record_is_alive(record, "stand_in") ? "running" : "stopped";
}

json_t *record_state(const struct record *record, const char *status)
{
	pid_t pid = strcmp(status, "stopped") == 0 ? 0 : record_pid(record, "stand_in");
	return json_pack("{ss ss si ss ss ss ss sO* ss}", "ociVersion", OCI_VERSION, "id", record->id, "pid", pid,
			 "status", status, "bundle", record_string(record, "bundle"), "rootfs",
			 record_string(record, "rootfs"), "created", record_string(record, "created"), "annotations",
			 json_object_get(record->json, "annotations"), "owner", "");
}

json_t *container_state(const struct container_runtime *runtime, const char *id, struct problem *problem)
{
	AUTO_RECORD struct record record = NO_RECORD;
	return record_open(runtime, id, &record, problem) ? record_state(&record, record_status(&record)) : NULL;
}

json_t *container_first_process(const struct container_runtime *runtime, const char *id, struct problem *problem)
{
	AUTO_RECORD struct record record = NO_RECORD;
	if (!record_open(runtime, id, &record, problem))
		return NULL;
	return json_incref(json_object_get(record.json, "process")) ?: json_object();
}

static bool connect_to(const struct container_runtime *runtime, const char *id, struct client *client,
		       struct problem *problem)
{
	AUTO_RECORD struct record record = NO_RECORD;
	return record_open(runtime, id, &record, problem) && client_open(client, &record, problem);
}

bool container_stats(const struct container_runtime *runtime, const char *id, struct pod_stats *stats,
		     struct problem *problem)
{
	AUTO_CLIENT struct client client = {-1};
	return connect_to(runtime, id, &client, problem) && client_stats(&client, stats, problem);
}

static bool list_processes(struct client *client, struct pod_process **entries, size_t *count, struct problem *problem)
{
	while (*count < MAX_PROCESSES) {
		uint32_t after = *count ? (*entries)[*count - 1].pid : 0;
		if (!client_call(client,
				 &(struct outgoing){REQUEST_PROCESSES, .body = &after, .body_size = sizeof after},
				 problem))
			return false;
		size_t more = client->answer.rest.left / sizeof **entries;
		if (!more)
			break;
		struct pod_process *grown = reallocarray(*entries, *count + more, sizeof *grown);
		if (!grown)
			return problem_set(problem, "out of memory");
		for (*entries = grown; more; more--) {
			struct pod_process *entry = &grown[(*count)++];
			cursor_copy(&client->answer.rest, entry, sizeof *entry);
			entry->name[sizeof entry->name - 1] = '\0';
		}
	}
	return true;
}

bool container_processes(const struct container_runtime *runtime, const char *id, struct pod_process **entries,
			 size_t *count, struct problem *problem)
{
	AUTO_CLIENT struct client client = {-1};
	*entries = NULL;
	*count = 0;
	if (connect_to(runtime, id, &client, problem) && list_processes(&client, entries, count, problem))
		return true;
	free(*entries);
	*entries = NULL;
	*count = 0;
	if (problem->exit_code == CONTAINER_NOT_RUNNING)
		*problem = (struct problem){0};
	return !problem->exit_code;
}

int container_watch(const struct container_runtime *runtime, const char *id, struct problem *problem)
{
	AUTO_CLIENT struct client client = {-1};
	if (!connect_to(runtime, id, &client, problem))
		return -1;
	int watch = client_request(&client, &(struct outgoing){REQUEST_MEMORY_KILLS}, problem);
	if (watch >= 0)
		fcntl(watch, F_SETFL, O_NONBLOCK);
	return watch;
}

enum container_event container_next_event(int watch)
{
	struct received_reply reply;
	int error = reply_receive(watch, &reply);
	if (error == -EAGAIN)
		return CONTAINER_QUIET;
	return !error && !reply.head.error ? CONTAINER_OUT_OF_MEMORY : CONTAINER_ENDED;
}
