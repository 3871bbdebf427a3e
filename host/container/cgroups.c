#include "host/container/cgroups.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/json.h"
#include "host/container/internal.h"
#include "lib/util.h"

#define CGROUP_ROOT "/sys/fs/cgroup"
#define MAX_SETTING_BYTES 65536
/* The sentry's code, stacks and idle pages, and the keeper. */
#define UNCHARGED_BYTES (64UL << 20)
#define LONGEST_REMOVAL_PAUSE_US 1000000
/* By this pause, those in the cgroup have had about a second to end. */
#define EVICTION_PAUSE_US 300000
enum { HOST_TASKS_PER_TASK = 4, SPARE_HOST_TASKS = 256, HIGHEST_PIDS_MAX = 1 << 22 };
enum { LEAST_SHARES = 2, MAX_SHARES = 262144, USUAL_SHARES = 1024, USUAL_WEIGHT = 100, MAX_WEIGHT = 10000 };

static bool read_setting(const char *folder, const char *name, struct text *value)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/%s", folder, name);
	return read_file_at(AT_FDCWD, path, value, MAX_SETTING_BYTES) && value->size;
}

static bool write_setting(const char *folder, const char *name, const char *value)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/%s", folder, name);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
	return fd >= 0 && write_all(fd, value, strlen(value));
}

/* "a-b.slice:prefix:name" stands for /a.slice/a-b.slice/prefix-name.scope. */
static bool expand_systemd_path(const char *path, struct text *expanded)
{
	const char *prefix = strchr(path, ':'), *name = prefix ? strchr(prefix + 1, ':') : NULL;
	if (*path == '/' || !name)
		return false;
	const char *slice = prefix == path ? "system.slice" : path, *suffix = strstr(slice, ".slice");
	for (const char *at = slice + 1; suffix && *slice != '-' && at <= suffix; at++)
		if (*at == '-' || at == suffix)
			text_printf(expanded, "/%.*s.slice", (int)(at - slice), slice);
	text_printf(expanded, "/%.*s-%s.scope", (int)(name - prefix - 1), prefix + 1, name + 1);
	return true;
}

static bool is_filesystem(const char *path, long magic)
{
	struct statfs filesystem;
	return statfs(path, &filesystem) == 0 && filesystem.f_type == magic;
}

static bool find_mount(const char *controllers, char mount[NAME_MAX])
{
	const char *name = strncmp(controllers, "name=", strlen("name=")) ? controllers : controllers + strlen("name=");
	snprintf(mount, NAME_MAX, CGROUP_ROOT "/%s", *controllers ? name : "unified");
	if (is_filesystem(mount, *controllers ? CGROUP_SUPER_MAGIC : CGROUP2_SUPER_MAGIC))
		return true;
	snprintf(mount, NAME_MAX, CGROUP_ROOT);
	return !*controllers && is_filesystem(mount, CGROUP2_SUPER_MAGIC);
}

/* A relative path starts from our own cgroup; in version 2 from its parent, since ours has processes. */
static void add_hierarchy(json_t *place, const char *controllers, char *own, const char *path)
{
	char mount[NAME_MAX];
	if (!find_mount(controllers, mount))
		return;
	char *last = strrchr(own, '/');
	if (last && (!*controllers || !last[1]))
		*last = '\0';
	json_object_set_new(place, controllers,
			    *path == '/' ? json_sprintf("%s%s", mount, path)
					 : json_sprintf("%s%s/%s", mount, own, path));
}

static bool is_plain_path(const char *path)
{
	bool has_name = false;
	for (size_t length; *(path += strspn(path, "/")); path += length, has_name = true) {
		length = strcspn(path, "/");
		if (strspn(path, ".") == length)
			return false;
	}
	return has_name;
}

/* The container would put its limits on strangers, and could never remove the cgroup. */
static bool check_vacant(json_t *place, struct problem *problem)
{
	const char *controllers;
	json_t *value;
	json_object_foreach(place, controllers, value)
	{
		const char *folder = json_string_value(value);
		AUTO_TEXT struct text members = {0};
		struct stat status;
		if (stat(folder, &status) == 0 &&
		    (status.st_nlink > 2 || read_setting(folder, "cgroup.procs", &members) || members.size))
			return problem_set(problem, "linux.cgroupsPath: %s is in use; a container needs one of its own",
					   folder);
	}
	return true;
}

json_t *cgroups_locate(const char *path, struct problem *problem)
{
	AUTO_TEXT struct text expanded = {0}, own = {0};
	if (!path)
		return json_object();
	if (expand_systemd_path(path, &expanded))
		path = expanded.failed ? "" : expanded.bytes;
	if (!is_plain_path(path) || strlen(path) > PATH_MAX / 2) {
		problem_set(problem, "linux.cgroupsPath: \"%.200s\" does not name a cgroup below the root", path);
		return NULL;
	}
	if (!read_setting("/proc/self", "cgroup", &own)) {
		problem_set(problem, "cannot read /proc/self/cgroup: %m");
		return NULL;
	}
	json_t *place = json_object();
	for (char *rest = own.bytes, *line; (line = strsep(&rest, "\n"));) {
		strsep(&line, ":");
		const char *controllers = strsep(&line, ":");
		if (line)
			add_hierarchy(place, controllers, line, path);
	}
	if (check_vacant(place, problem))
		return place;
	json_decref(place);
	return NULL;
}

static bool has_controller(const char *controllers, const char *name)
{
	size_t length = strlen(name);
	for (const char *at = controllers; (at = strstr(at, name)); at += length)
		if ((at == controllers || at[-1] == ',') && (!at[length] || at[length] == ','))
			return true;
	return false;
}

/* A new cpuset of version 1 has no processors, and takes no task until it has some. */
static void inherit_cpuset(const char *parent, const char *child)
{
	static const char *const names[] = {"cpuset.cpus", "cpuset.mems"};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		AUTO_TEXT struct text own = {0}, inherited = {0};
		if (read_setting(child, names[i], &own) && own.bytes[0] == '\n' &&
		    read_setting(parent, names[i], &inherited))
			write_setting(child, names[i], inherited.bytes);
	}
}

/* One that the host lacks shows later, if a limit needs it. */
static void delegate_controllers(const char *parent, const char *child)
{
	static const char *const names[] = {"cpu", "cpuset", "memory", "pids", "io"};
	AUTO_TEXT struct text offered = {0}, given = {0};
	if (!read_setting(parent, "cgroup.controllers", &offered) ||
	    (read_setting(child, "cgroup.controllers", &given) && strcmp(offered.bytes, given.bytes) == 0))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		char change[16];
		snprintf(change, sizeof change, "+%s", names[i]);
		write_setting(parent, "cgroup.subtree_control", change);
	}
}

static void for_each_level(const char *folder, void (*prepare)(const char *parent, const char *child))
{
	char parent[PATH_MAX], child[PATH_MAX];
	for (const char *slash = folder + strlen(CGROUP_ROOT); *slash; slash = strchrnul(slash + 1, '/')) {
		snprintf(parent, sizeof parent, "%.*s", (int)(slash - folder), folder);
		snprintf(child, sizeof child, "%.*s", (int)(strchrnul(slash + 1, '/') - folder), folder);
		prepare(parent, child);
	}
}

bool cgroups_make(json_t *place, struct problem *problem)
{
	const char *controllers;
	json_t *value;
	json_object_foreach(place, controllers, value)
	{
		const char *folder = json_string_value(value);
		if (!make_folders(folder, 0755))
			return problem_set(problem, "cannot make the cgroup %s: %m", folder);
		if (has_controller(controllers, "cpuset"))
			for_each_level(folder, inherit_cpuset);
		else if (!*controllers && json_object_size(place) == 1)
			for_each_level(folder, delegate_controllers);
	}
	return true;
}

/* The folder of version 1 that has the controller, or NULL. */
static const char *legacy_folder(json_t *place, const char *controller)
{
	const char *controllers;
	json_t *folder;
	json_object_foreach(place, controllers, folder)
	{
		if (has_controller(controllers, controller))
			return json_string_value(folder);
	}
	return NULL;
}

/* The file's name begins with its controller's. */
static bool set_text(json_t *place, const char *name, const char *value, struct problem *problem)
{
	char controller[16];
	snprintf(controller, sizeof controller, "%.*s", (int)strcspn(name, "."), name);
	const char *folder = legacy_folder(place, controller) ?: json_text_at(place, "");
	errno = ENOENT;
	return !value || (folder && write_setting(folder, name, value)) ||
	       problem_set(problem, "cannot set %s to %s in the container's cgroup: %m", name, value);
}

/* 0 changes nothing. */
static bool set_number(json_t *place, const char *name, uint64_t value, const char *no_limit, struct problem *problem)
{
	char text[32];
	snprintf(text, sizeof text, "%lu", value);
	return !value || set_text(place, name, value == POD_NO_LIMIT ? no_limit : text, problem);
}

static bool limit_memory(json_t *place, const struct resources *resources, struct problem *problem)
{
	uint64_t limit = resources->limits.memory_bytes, reserved = resources->memory_reservation;
	if (limit && limit != POD_NO_LIMIT)
		limit = pod_memory_allowance(limit) + UNCHARGED_BYTES;
	if (legacy_folder(place, "memory"))
		return set_number(place, "memory.limit_in_bytes", limit, "-1", problem) &&
		       set_number(place, "memory.soft_limit_in_bytes", reserved, "-1", problem);
	return set_number(place, "memory.max", limit, "max", problem) &&
	       set_number(place, "memory.low", reserved, "max", problem);
}

static bool limit_unified_quota(json_t *place, const struct pod_limits *limits, struct problem *problem)
{
	AUTO_TEXT struct text present = {0}, wanted = {0};
	if (!limits->cpu_quota_us && !limits->cpu_period_us)
		return true;
	if (limits->cpu_quota_us && limits->cpu_quota_us != POD_NO_LIMIT)
		text_printf(&wanted, "%lu", limits->cpu_quota_us);
	else if (!limits->cpu_quota_us && read_setting(json_text_or_empty(place, ""), "cpu.max", &present))
		text_append(&wanted, present.bytes, strcspn(present.bytes, " "));
	else
		text_printf(&wanted, "max");
	if (limits->cpu_period_us)
		text_printf(&wanted, " %lu", limits->cpu_period_us);
	return set_text(place, "cpu.max", wanted.bytes, problem);
}

static bool limit_cpu(json_t *place, const struct resources *resources, struct problem *problem)
{
	const struct pod_limits *limits = &resources->limits;
	if (legacy_folder(place, "cpu"))
		return set_number(place, "cpu.shares", resources->cpu_shares, NULL, problem) &&
		       set_number(place, "cpu.cfs_period_us", limits->cpu_period_us, NULL, problem) &&
		       set_number(place, "cpu.cfs_quota_us", limits->cpu_quota_us, "-1", problem);
	uint64_t shares = MIN(MAX(resources->cpu_shares, LEAST_SHARES), MAX_SHARES);
	uint64_t weight = MIN(MAX(shares * USUAL_WEIGHT / USUAL_SHARES, 1), MAX_WEIGHT); /* as Linux converts them */
	return set_number(place, "cpu.weight", resources->cpu_shares ? weight : 0, NULL, problem) &&
	       limit_unified_quota(place, limits, problem);
}

bool cgroups_limit(json_t *place, const struct resources *resources, struct problem *problem)
{
	uint64_t tasks = resources->limits.tasks;
	if (tasks)
		tasks = tasks < HIGHEST_PIDS_MAX / 2 / HOST_TASKS_PER_TASK
				? tasks * HOST_TASKS_PER_TASK + SPARE_HOST_TASKS
				: POD_NO_LIMIT;
	return limit_memory(place, resources, problem) && limit_cpu(place, resources, problem) &&
	       set_number(place, "pids.max", tasks, "max", problem) &&
	       set_text(place, "cpuset.cpus", resources->cpus, problem) &&
	       set_text(place, "cpuset.mems", resources->memory_nodes, problem);
}

static pid_t fork_into(const char *folder)
{
	AUTO_CLOSE int fd = folder ? open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	struct clone_args arguments = {.flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = fd};
	return fd < 0 ? -1 : (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

/*
 * Moving a whole process waits for an RCU grace period, some 10 ms. Being born in a cgroup does not, and in version 1
 * neither does a thread that moves itself.
 */
pid_t cgroups_fork(json_t *place, struct problem *problem)
{
	pid_t pid = fork_into(json_text_at(place, ""));
	bool is_born_there = pid >= 0;
	if (!is_born_there)
		pid = fork();
	const char *controllers;
	json_t *folder;
	json_object_foreach(pid ? NULL : place, controllers, folder)
	{
		if ((*controllers || !is_born_there) &&
		    !write_setting(json_string_value(folder) ?: "", *controllers ? "tasks" : "cgroup.procs", "0"))
			problem_set(problem, "cannot enter the cgroup %s: %m", json_string_value(folder));
	}
	return pid;
}

/* An exec's proxy process may be stopped, or hold output that nobody reads. Its pidfd is taken, then checked. */
static void evict_proxies(const char *folder)
{
	AUTO_TEXT struct text members = {0};
	char *rest = read_setting(folder, "cgroup.procs", &members) ? members.bytes : "";
	for (long pid; (pid = strtol(rest, &rest, 10)) > 0;) {
		AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, pid, 0L);
		AUTO_TEXT struct text name = {0};
		char process[32];
		snprintf(process, sizeof process, "/proc/%ld", pid);
		if (read_setting(process, "comm", &name) && strcmp(name.bytes, PROXY_NAME "\n") == 0)
			pidfd_kill(pidfd);
	}
}

/* Any failure but EBUSY means that we never made it. */
bool cgroups_remove(json_t *place, struct problem *problem)
{
	const char *controllers;
	json_t *value;
	useconds_t pause = 200;
	json_object_foreach(place, controllers, value)
	{
		const char *folder = json_string_value(value) ?: "";
		for (; rmdir(folder) < 0 && errno == EBUSY; pause += pause / 2) {
			if (pause > LONGEST_REMOVAL_PAUSE_US)
				return problem_set(problem, "cannot remove the cgroup %s: %m", folder);
			if (pause > EVICTION_PAUSE_US)
				evict_proxies(folder);
			usleep(pause);
		}
	}
	return true;
}
