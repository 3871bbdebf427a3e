/* state, list, ps and events. */
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/events.h"
#include "host/base/json.h"
#include "host/cmd/oci/command.h"
#include "lib/units.h"
#include "lib/util.h"

#define DEFAULT_INTERVAL (5 * NS_PER_SEC)

int print_json(struct call *call, json_t *document, size_t format)
{
	if (document && (json_dumpf(document, stdout, format) < 0 || putchar('\n') < 0 || fflush(stdout) != 0))
		problem_set(&call->problem, "cannot write the output: %m");
	json_decref(document);
	return call->problem.exit_code != 0;
}

json_t *read_json_file(const char *path, struct problem *problem)
{
	AUTO_CLOSE int file = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
	return container_read_json(file, path, problem);
}

static int run_state(struct call *call)
{
	return print_json(call, container_state(&call->runtime, call->id, &call->problem), JSON_INDENT(2));
}

static bool wants_json(struct call *call)
{
	const char *format = flag_value(&call->flags, "format") ?: "table";
	if (strcmp(format, "table") != 0 && strcmp(format, "json") != 0)
		problem_set(&call->problem, "invalid format option: %s; use table or json", format);
	return strcmp(format, "json") == 0;
}

static int widest(json_t *states, const char *key, int least)
{
	for (size_t i = 0; i < json_array_size(states); i++)
		least = MAX(least, (int)strlen(json_text_or_empty(json_array_get(states, i), key)));
	return least;
}

static void print_table(json_t *states)
{
	int id_width = widest(states, "id", 9), bundle_width = widest(states, "bundle", 9);
	printf("%-*s   %-9s   %-9s   %-*s   %-30s   OWNER\n", id_width, "ID", "PID", "STATUS", bundle_width, "BUNDLE",
	       "CREATED");
	for (size_t i = 0; i < json_array_size(states); i++) {
		json_t *state = json_array_get(states, i);
		char bundle[PATH_MAX];
		printable(bundle, sizeof bundle, json_text_or_empty(state, "bundle"),
			  strlen(json_text_or_empty(state, "bundle")));
		printf("%-*s   %-9lld   %-9s   %-*s   %-30s   root\n", id_width, json_text_or_empty(state, "id"),
		       json_integer_value(json_object_get(state, "pid")), json_text_or_empty(state, "status"),
		       bundle_width, bundle, json_text_or_empty(state, "created"));
	}
}

/* A container that is being made or removed is left out. */
static int run_list(struct call *call)
{
	bool is_json = wants_json(call), is_quiet = flag_is_on(&call->flags, "quiet");
	json_t *ids = container_ids(&call->runtime, &call->problem), *states = json_array();
	if (call->problem.exit_code)
		return EXIT_FAILURE;
	for (size_t i = 0; i < json_array_size(ids); i++) {
		const char *id = json_string_value(json_array_get(ids, i));
		if (json_array_append_new(states, container_state(&call->runtime, id, &(struct problem){0})) == 0 &&
		    is_quiet)
			puts(id);
	}
	if (!is_quiet && is_json)
		return print_json(call, states, JSON_COMPACT);
	if (!is_quiet)
		print_table(states);
	return EXIT_SUCCESS;
}

static void print_process(const struct pod_process *process)
{
	char name[4 * sizeof process->name], host_pid[16] = "-";
	uint64_t seconds = process->cpu_ns / NS_PER_SEC;
	printable(name, sizeof name, process->name, strlen(process->name));
	if (process->proxy)
		snprintf(host_pid, sizeof host_pid, "%u", process->proxy);
	printf("%-8u %7u %7u %8s %02lu:%02lu:%02lu %s\n", process->uid, process->pid, process->parent, host_pid,
	       seconds / 3600, seconds / 60 % 60, seconds % 60, name);
}

/* Engines look the pids of the JSON form up on the host, so it has only those of proxy processes. */
static int run_ps(struct call *call)
{
	bool is_json = wants_json(call);
	struct pod_process *processes;
	size_t count;
	if (call->problem.exit_code ||
	    !container_processes(&call->runtime, call->id, &processes, &count, &call->problem))
		return EXIT_FAILURE;
	json_t *pids = is_json ? json_array() : NULL;
	if (!is_json)
		printf("%-8s %7s %7s %8s %8s CMD\n", "UID", "PID", "PPID", "HOSTPID", "TIME");
	for (size_t i = 0; i < count; i++) {
		if (!is_json)
			print_process(&processes[i]);
		else if (processes[i].proxy)
			json_array_append_new(pids, json_integer(processes[i].proxy));
	}
	free(processes);
	return print_json(call, pids, JSON_COMPACT);
}

static json_int_t figure(uint64_t value)
{
	return (json_int_t)MIN(value, INT64_MAX);
}

static bool print_stats(struct call *call, struct problem *problem)
{
	struct pod_stats stats;
	if (!container_stats(&call->runtime, call->id, &stats, problem))
		return false;
	json_t *cpu =
		json_pack("{s{sIsIsI}s{sIsI}}", "usage", "total", figure(stats.user_ns + stats.system_ns), "kernel",
			  figure(stats.system_ns), "user", figure(stats.user_ns), "throttling", "throttledPeriods",
			  figure(stats.throttled_periods), "throttledTime", figure(stats.throttled_ns));
	json_t *memory =
		json_pack("{sIs{sIsIsIsI}}", "cache", figure(stats.memory_bytes - stats.anonymous_bytes), "usage",
			  "limit", figure(stats.limits.memory_bytes), "usage", figure(stats.memory_bytes), "max",
			  figure(stats.peak_memory_bytes), "failcnt", figure(stats.memory_refusals));
	json_t *pids = json_pack("{sIsI}", "current", figure(stats.tasks), "limit",
				 figure(stats.limits.tasks == POD_NO_LIMIT ? 0 : stats.limits.tasks));
	return !print_json(call,
			   json_pack("{ssss s{sososo}}", "type", "stats", "id", call->id, "data", "cpu", cpu, "memory",
				     memory, "pids", pids),
			   JSON_COMPACT);
}

static int run_events(struct call *call)
{
	ktime_t interval = DEFAULT_INTERVAL;
	const char *text = flag_value(&call->flags, "interval");
	if (text && (!parse_time(text, &interval) || interval <= 0))
		return !problem_set(&call->problem, "--interval %s: expected a time above 0, such as 5s", text);
	if (flag_is_on(&call->flags, "stats"))
		return !print_stats(call, &call->problem);
	AUTO_CLOSE int watch = container_watch(&call->runtime, call->id, &call->problem);
	for (ktime_t due = events_now() + interval; !call->problem.exit_code;) {
		ktime_t left = MAX(due - events_now(), 0);
		ppoll(&(struct pollfd){watch, POLLIN}, 1, &(struct timespec){left / NS_PER_SEC, left % NS_PER_SEC},
		      NULL);
		enum container_event event = container_next_event(watch);
		if (event == CONTAINER_ENDED)
			return EXIT_SUCCESS;
		if (event == CONTAINER_OUT_OF_MEMORY)
			print_json(call, json_pack("{ssss}", "type", "oom", "id", call->id), JSON_COMPACT);
		if (events_now() >= due) {
			print_stats(call, &(struct problem){0});
			due = events_now() + interval;
		}
	}
	return EXIT_FAILURE;
}

static const struct option_spec list_flags[] = {
	{"format", 'f', "FORMAT", "table or json"}, {"quiet", 'q', NULL, "only the ids"}, {0}};
static const struct option_spec ps_flags[] = {{"format", 'f', "FORMAT", "table or json"}, {0}};
static const struct option_spec events_flags[] = {
	{"interval", 0, "TIME", "how often to print the figures (5s)"},
	{"stats", 0, NULL, "print them once, and exit"},
	{0},
};

const struct command state_command = {"state", "ID", "Print a container's state", NULL, 1, 1, run_state};
const struct command list_command = {"list", "", "List the containers", list_flags, 0, 0, run_list};
const struct command ps_command = {"ps", "ID", "List a container's processes", ps_flags, 1, INT_MAX, run_ps};
const struct command events_command = {
	"events", "ID", "Print a container's figures, and its kills for memory", events_flags, 1, 1, run_events};
