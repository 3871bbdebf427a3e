/* Makes containers, and further processes in them. */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include "host/base/descriptor.h"
#include "host/container/cgroups.h"
#include "host/container/internal.h"
#include "host/terminal/console.h"
#include "lib/util.h"

struct creation {
	struct proxy proxy;
	const struct container_runtime *runtime;
	struct container_config config;
	struct record record;
	struct pod_keeper keeper;
	char bundle[PATH_MAX], root[PATH_MAX];
	char pod[NAME_MAX + 1]; /* the founder's id, if it joins a pod */
};

static bool load_config(struct creation *c, const char *bundle, json_t **document, struct problem *problem)
{
	if (!realpath(bundle, c->bundle))
		return problem_set(problem, "cannot open the bundle %s: %m", bundle);
	AUTO_TEXT struct text path = {0};
	text_printf(&path, "%s/config.json", c->bundle);
	AUTO_CLOSE int file = path.failed ? -1 : open(path.bytes, O_RDONLY | O_CLOEXEC);
	*document = container_read_json(file, path.bytes ?: "config.json", problem);
	return *document && config_parse(*document, &c->config, problem);
}

static bool join_pod_of(struct creation *c, const struct record *member, struct problem *problem)
{
	const char *pod = record_string(member, "pod");
	if (*c->pod && strcmp(c->pod, pod) != 0)
		return problem_set(problem, "linux.namespaces: a container cannot join both pod %s and pod %s", c->pod,
				   pod);
	snprintf(c->pod, sizeof c->pod, "%s", pod);
	return true;
}

/* Returns the proxy process's pid if path is /proc/PID/ns/... of a container here, whose pod is then joined. Else 0. */
static pid_t join_by_path(struct creation *c, const char *path, struct problem *problem)
{
	char *end = NULL;
	long pid = strncmp(path, "/proc/", strlen("/proc/")) == 0 ? strtol(path + strlen("/proc/"), &end, 10) : 0;
	if (pid <= 0 || strncmp(end, "/ns/", strlen("/ns/")) != 0)
		return 0;
	json_t *ids = container_ids(c->runtime, problem);
	if (*c->pod) /* It is nearly always the founder. */
		json_array_insert_new(ids, 0, json_string(c->pod));
	bool found = false;
	for (size_t i = 0; !found && i < json_array_size(ids); i++) {
		AUTO_RECORD struct record other = NO_RECORD;
		found = record_open(c->runtime, json_string_value(json_array_get(ids, i)), &other,
				    &(struct problem){0}) &&
			record_pid(&other, "stand_in") == pid && record_is_alive(&other, "stand_in") &&
			join_pod_of(c, &other, problem);
	}
	json_decref(ids);
	return found ? (pid_t)pid : 0;
}

static bool choose_pod(struct creation *c, struct problem *problem)
{
	struct container_config *config = &c->config;
	if (config->sandbox_id) {
		AUTO_RECORD struct record sandbox = NO_RECORD;
		if (!record_open(c->runtime, config->sandbox_id, &sandbox, &(struct problem){0}))
			return problem_set(problem, "the pod's sandbox %.200s was not made by this runtime",
					   config->sandbox_id);
		join_pod_of(c, &sandbox, problem);
	}
	pid_t owners[JOINABLE_NAMESPACES] = {0};
	for (int kind = 0; kind < JOINABLE_NAMESPACES; kind++) {
		const char *path = config->namespace_paths[kind];
		/* Some engines name a pod's namespaces by files of their own. */
		bool may_be_foreign = kind == NAMESPACE_NETWORK ||
				      (kind != NAMESPACE_PID && (config->sandbox_id || config->is_sandbox));
		if (path && !(owners[kind] = join_by_path(c, path, problem)) && !may_be_foreign)
			return problem_set(
				problem, "linux.namespaces: %s does not belong to a running glovebox container", path);
	}
	config->create.pids_of = owners[NAMESPACE_PID];
	config->create.names_of = owners[NAMESPACE_UTS];
	if (!*config->create.host_name)
		gethostname(config->create.host_name, POD_NAME_BYTES - 1);
	return !problem->exit_code;
}

static bool is_same_file(int fd, const char *path)
{
	struct stat one, other;
	return fstat(fd, &one) == 0 && stat(path, &other) == 0 && one.st_dev == other.st_dev &&
	       one.st_ino == other.st_ino;
}

/* Some engines ask for the host's network by a path. The pod would take the host's addresses away. */
static bool enter_network(const char *path, struct problem *problem)
{
	if (!path)
		return unshare(CLONE_NEWNET) == 0 || problem_set(problem, "cannot make a network namespace: %m");
	AUTO_CLOSE int namespace = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (is_same_file(namespace, "/proc/self/ns/net") || is_same_file(namespace, "/proc/1/ns/net"))
		return problem_set(problem,
				   "linux.namespaces: a sandbox cannot share the host's network namespace, which %s is",
				   path);
	return (namespace >= 0 && setns(namespace, CLONE_NEWNET) == 0) ||
	       problem_set(problem, "linux.namespaces: cannot enter the network namespace %s: %m", path);
}

/* Engines shield themselves from the host's killer, and a sandbox must not inherit that. Lowering may be denied. */
static void set_host_oom_score(int adjustment)
{
	AUTO_CLOSE int file = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
	if (file >= 0)
		dprintf(file, "%d", MAX(adjustment, 0));
}

static bool found_pod(struct creation *c, int folder, struct client *client, struct problem *problem)
{
	set_host_oom_score(c->config.process.spawn.oom_score_adjust);
	bool started = enter_network(c->config.namespace_paths[NAMESPACE_NETWORK], problem) &&
		       pod_keeper_start(c->runtime->platform, folder, &c->keeper, client, problem);
	c->proxy.keeper = c->keeper.pid;
	return started;
}

static bool connect_first(struct proxy *proxy, struct client *client, struct problem *problem)
{
	struct creation *c = container_of(proxy, struct creation, proxy);
	AUTO_RECORD struct record founder = NO_RECORD;
	if (!record_open(&(struct container_runtime){c->root}, *c->pod ? c->pod : c->record.id, &founder, problem))
		return false;
	if (!*c->pod)
		return found_pod(c, founder.folder, client, problem);
	AUTO_CLOSE int keeper = record_open_process(&founder, "keeper");
	if (keeper < 0 || setns(keeper, CLONE_NEWNET) < 0)
		return problem_set(problem, "the pod %s is not running", c->pod);
	return client_connect(client, founder.folder, 0, problem);
}

static bool enter_first(struct proxy *proxy, struct client *client, struct problem *problem)
{
	struct creation *c = container_of(proxy, struct creation, proxy);
	client->container = proxy->pid;
	if (!create_in_sentry(client, &c->config, c->bundle, problem)) {
		if (problem->exit_code == CONTAINER_NOT_RUNNING && !*c->pod)
			pod_keeper_explain(&c->keeper, problem);
		return false;
	}
	char folder[PATH_MAX + NAME_MAX + 2];
	snprintf(folder, sizeof folder, "%s/%s", c->root, c->record.id);
	return namespaces_create(&c->config, c->bundle, folder, proxy->launcher, problem);
}

static json_t *present_time(void)
{
	struct timespec now;
	struct tm parts;
	char text[32];
	clock_gettime(CLOCK_REALTIME, &now);
	strftime(text, sizeof text, "%FT%T", gmtime_r(&now.tv_sec, &parts));
	return json_sprintf("%s.%09ldZ", text, now.tv_nsec);
}

/* All that a clean-up needs is on disk before any of it is made. */
static bool save_plan(struct creation *c, json_t *document, struct problem *problem)
{
	const struct container_config *config = &c->config;
	const struct resources *resources = &config->resources;
	bool is_alone = !*c->pod && !config->is_sandbox;
	bool needs_cgroup = is_alone && (resources->cpu_shares || resources->cpus || resources->memory_nodes);
	c->proxy.cgroups = cgroups_locate(config->cgroups_path ?: needs_cgroup ? c->record.id : NULL, problem);
	if (!c->proxy.cgroups)
		return false;
	json_t *rootfs =
		*config->root == '/' ? json_string(config->root) : json_sprintf("%s/%s", c->bundle, config->root);
	json_t *plan = json_pack("{so sb so ss so ss sO sO* sO* ss*}", "cgroups", c->proxy.cgroups, "limits_host",
				 is_alone && json_object_size(c->proxy.cgroups), "rootfs", rootfs, "bundle", c->bundle,
				 "created", present_time(), "pod", *c->pod ? c->pod : c->record.id, "process",
				 json_object_get(document, "process"), "hooks", config->hooks, "annotations",
				 config->annotations, "network", config->namespace_paths[NAMESPACE_NETWORK]);
	if (json_object_update_new(c->record.json, plan) < 0)
		return problem_set(problem, "the bundle's path %s is not valid UTF-8", c->bundle);
	struct stat network; /* The path may come to name another namespace. */
	if (stat(record_string(&c->record, "network"), &network) == 0)
		json_object_set_new(c->record.json, "network_inode", json_integer((json_int_t)network.st_ino));
	return record_save(&c->record, problem);
}

static bool make_cgroups(struct creation *c, struct problem *problem)
{
	c->config.create.limits = c->config.resources.limits;
	c->config.create.host_limits_cpu = record_limits_host(&c->record);
	return cgroups_make(c->proxy.cgroups, problem) &&
	       (!record_limits_host(&c->record) || cgroups_limit(c->proxy.cgroups, &c->config.resources, problem));
}

static bool build(struct creation *c, struct container_process *init, struct problem *problem)
{
	if (!realpath(c->runtime->root, c->root))
		return problem_set(problem, "cannot open %s: %m", c->runtime->root);
	c->proxy.has_private_root = root_is_private(record_string(&c->record, "rootfs"));
	bool started = proxy_start(&c->proxy, init, problem);
	if (c->proxy.keeper)
		record_set_process(&c->record, "keeper", c->proxy.keeper);
	if (!started)
		return false;
	record_set_process(&c->record, "stand_in", init->pid);
	if (record_save(&c->record, problem) && hooks_run(c->runtime, &c->record, "prestart", "creating", problem) &&
	    hooks_run(c->runtime, &c->record, "createRuntime", "creating", problem)) {
		proxy_release(&c->proxy);
		return true;
	}
	proxy_abandon(&c->proxy, init);
	(void)!hooks_run(c->runtime, &c->record, "poststop", "stopped", &(struct problem){0});
	return false;
}

bool container_create(const struct container_runtime *runtime, const char *id, const char *bundle,
		      const struct container_io *io, struct container_process *init, struct problem *problem)
{
	if (geteuid() != 0)
		return problem_set(problem, "containers need root; without it, use 'glovebox run'");
	struct creation c = {.proxy = {&c.config.process, io, .connect = connect_first, .enter = enter_first},
			     runtime,
			     .record = NO_RECORD};
	json_t *document = NULL;
	bool ok = load_config(&c, bundle, &document, problem) && choose_pod(&c, problem) &&
		  record_create(runtime, id, &c.record, problem);
	if (ok && !(ok = save_plan(&c, document, problem) && make_cgroups(&c, problem) && build(&c, init, problem)))
		(void)!tear_down(runtime, &c.record, &(struct problem){0});
	record_close(&c.record);
	config_free(&c.config);
	json_decref(document);
	return ok;
}

struct execution {
	struct proxy proxy;
	char root[PATH_MAX];
	const char *id;
	int first; /* a pidfd */
};

static bool connect_another(struct proxy *proxy, struct client *client, struct problem *problem)
{
	struct execution *e = container_of(proxy, struct execution, proxy);
	AUTO_RECORD struct record record = NO_RECORD;
	if (!record_open(&(struct container_runtime){e->root}, e->id, &record, problem))
		return false;
	e->first = record_open_process(&record, "stand_in");
	return client_open(client, &record, problem);
}

static bool enter_another(struct proxy *proxy, struct client *client, struct problem *problem)
{
	AUTO_CLOSE int first = container_of(proxy, struct execution, proxy)->first;
	return namespaces_join(first, proxy->spec, proxy->launcher, problem);
}

/* What the description leaves out is the container's, as with runc. */
static void inherit_limits(struct process_spec *spec, const struct process_spec *first)
{
	struct request_spawn *spawn = &spec->spawn;
	if (!spec->has_capabilities) {
		spawn->bounding = first->spawn.bounding;
		spawn->effective = first->spawn.effective;
		spawn->permitted = first->spawn.permitted;
		spawn->inheritable = first->spawn.inheritable;
		spawn->ambient = first->spawn.ambient;
	}
	if (!spec->has_rlimits) {
		memcpy(spawn->rlimits, first->spawn.rlimits, sizeof spawn->rlimits);
		spawn->rlimits_set = first->spawn.rlimits_set;
	}
	spawn->oom_score_adjust = spawn->oom_score_adjust ?: first->spawn.oom_score_adjust;
}

bool container_exec(const struct container_runtime *runtime, const char *id, json_t *description,
		    const struct container_io *io, struct container_process *process, struct problem *problem)
{
	AUTO_RECORD struct record record = NO_RECORD;
	if (!record_open(runtime, id, &record, problem))
		return false;
	if (!record_is_alive(&record, "stand_in"))
		return fail_as(problem, CONTAINER_NOT_RUNNING, "cannot exec in a stopped container");
	struct process_spec spec, first;
	config_read_process(&(struct fields){description, problem, "process."}, &spec);
	config_read_process(&(struct fields){json_object_get(record.json, "process"), problem, "process."}, &first);
	if (problem->exit_code)
		return false;
	inherit_limits(&spec, &first);
	struct execution e = {{&spec, io, json_object_get(record.json, "cgroups"), connect_another, enter_another},
			      .id = id};
	if (!realpath(runtime->root, e.root))
		return problem_set(problem, "cannot open %s: %m", runtime->root);
	if (!proxy_start(&e.proxy, process, problem))
		return false;
	proxy_release(&e.proxy);
	return true;
}

void container_resize(const struct container_process *process, uint16_t columns, uint16_t rows)
{
	console_resize(process->console, columns, rows);
}
