/* start, kill, delete, pause, resume and update. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "host/cmd/oci/command.h"
#include "lib/units.h"
#include "lib/util.h"

#define LAST_SIGNAL 64

static int run_start(struct call *call)
{
	return !container_start(&call->runtime, call->id, &call->problem);
}

/* A number, or a name with or without SIG. Returns -1 for anything else. */
static int parse_signal(const char *text)
{
	char *end;
	long number = strtol(text, &end, 10);
	if (end != text && !*end)
		return number >= 0 && number <= LAST_SIGNAL ? (int)number : -1;
	const char *name = strncasecmp(text, "SIG", strlen("SIG")) == 0 ? text + strlen("SIG") : text;
	for (int signal = 1; signal < SIGRTMIN; signal++)
		if (sigabbrev_np(signal) && strcasecmp(sigabbrev_np(signal), name) == 0)
			return signal;
	return -1;
}

static int run_kill(struct call *call)
{
	int signal = *call->rest ? parse_signal(*call->rest) : SIGTERM;
	if (signal < 0)
		return !problem_set(&call->problem, "unknown signal \"%s\"", *call->rest);
	return !container_kill(&call->runtime, call->id, signal, flag_is_on(&call->flags, "all"), &call->problem);
}

static int run_delete(struct call *call)
{
	return !container_delete(&call->runtime, call->id, flag_is_on(&call->flags, "force"), &call->problem);
}

static int run_pause(struct call *call)
{
	return !container_set_paused(&call->runtime, call->id, true, &call->problem);
}

static int run_resume(struct call *call)
{
	return !container_set_paused(&call->runtime, call->id, false, &call->problem);
}

static const struct {
	const char *flag, *section, *key;
	bool is_text;
} resource_flags[] = {
	{"memory", "memory", "limit"},	      {"memory-reservation", "memory", "reservation"},
	{"cpu-period", "cpu", "period"},      {"cpu-quota", "cpu", "quota"},
	{"cpu-share", "cpu", "shares"},	      {"cpuset-cpus", "cpu", "cpus", true},
	{"cpuset-mems", "cpu", "mems", true}, {"pids-limit", "pids", "limit"},
};

static json_t *resources_from_flags(struct call *call)
{
	json_t *resources = json_pack("{s{}s{}s{}}", "memory", "cpu", "pids");
	for (size_t i = 0; i < ARRAY_SIZE(resource_flags); i++) {
		const char *text = flag_value(&call->flags, resource_flags[i].flag);
		uint64_t number = 0;
		if (!text)
			continue;
		bool lifts = strcmp(text, "-1") == 0;
		if (!resource_flags[i].is_text && !lifts && !parse_size(text, &number))
			problem_set(&call->problem, "invalid value for %s: \"%s\"", resource_flags[i].flag, text);
		json_object_set_new(json_object_get(resources, resource_flags[i].section), resource_flags[i].key,
				    resource_flags[i].is_text ? json_string_nocheck(text)
							      : json_real(lifts ? -1 : (double)number));
	}
	return resources;
}

static int run_update(struct call *call)
{
	const char *path = flag_value(&call->flags, "resources");
	json_t *resources = path ? read_json_file(path, &call->problem) : resources_from_flags(call);
	bool ok = !call->problem.exit_code && container_update(&call->runtime, call->id, resources, &call->problem);
	json_decref(resources);
	return !ok;
}

static const struct option_spec kill_flags[] = {{"all", 'a', NULL, "signal every process of the container"}, {0}};
static const struct option_spec delete_flags[] = {{"force", 'f', NULL, "kill it if it is running"}, {0}};
static const struct option_spec update_flags[] = {
	{"resources", 'r', "FILE", "an OCI resources object, or - for standard input, in place of the flags below"},
	{"memory", 0, "SIZE", "the memory limit; -1 lifts it"},
	{"memory-reservation", 0, "SIZE", "the host's soft limit"},
	{"memory-swap", 0, "SIZE"},
	{"cpu-quota", 0, "MICROSECONDS", "processor time in each period; -1 lifts the limit"},
	{"cpu-period", 0, "MICROSECONDS", "that period"},
	{"cpu-share", 0, "N", "the weight against other containers"},
	{"cpuset-cpus", 0, "LIST", "the processors to use"},
	{"cpuset-mems", 0, "LIST", "the memory nodes to use"},
	{"pids-limit", 0, "N", "processes and threads; -1 lifts the limit"},
	{0},
};

const struct command start_command = {"start", "ID", "Let a created container's process run", NULL, 1, 1, run_start};
const struct command kill_command = {"kill", "ID [SIGNAL]", "Signal a container's process (SIGTERM)", kill_flags, 1,
				     2,	     run_kill};
const struct command delete_command = {"delete", "ID", "Remove a container", delete_flags, 1, 1, run_delete};
const struct command pause_command = {"pause", "ID", "Hold every process of a container", NULL, 1, 1, run_pause};
const struct command resume_command = {"resume", "ID", "Let them run again", NULL, 1, 1, run_resume};
const struct command update_command = {"update", "ID", "Change a container's limits", update_flags, 1, 1, run_update};
