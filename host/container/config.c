#include "host/container/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/container/container.h"
#include "lib/util.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
/* Engines write "no limit" as the largest multiple of the page size. */
#define LARGEST_LIMIT (INT64_MAX / 2)
#define LEAST_MEMORY_BYTES (1 << 20)
#define LEAST_CPU_TIME_US 1000

const char *const hook_names[] = {"prestart", "createRuntime", "startContainer", "poststart", "poststop", NULL};

/* Numbers are read as reals, since RLIM_INFINITY does not fit jansson's integers. */
json_t *container_parse_json(const void *bytes, size_t size, const char *label, struct problem *problem)
{
	size_t mark = strlen(BYTE_ORDER_MARK);
	size_t skipped = size >= mark && memcmp(bytes, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
	json_error_t error;
	json_t *document =
		json_loadb(size ? (const char *)bytes + skipped : "", size - skipped, JSON_DECODE_INT_AS_REAL, &error);
	if (json_is_object(document))
		return document;
	if (document)
		problem_set(problem, "%s: expected a JSON object", label);
	else
		problem_set(problem, "%s, line %d: %s", label, error.line, error.text);
	json_decref(document);
	return NULL;
}

static uint64_t read_limit(const struct fields *f, const char *key, int64_t least)
{
	int64_t limit = field_number(f, key, INT64_MIN, INT64_MAX, 0);
	if (limit > 0 && limit < least)
		field_refuse(f, key, "%ld is too low; the least is %ld", limit, least);
	return limit < 0 || limit > LARGEST_LIMIT ? POD_NO_LIMIT : (uint64_t)limit;
}

static void read_unified(const struct fields *f, struct resources *resources)
{
	const char *key;
	json_t *value;
	json_object_foreach(f->object, key, value)
	{
		const char *text = field_string(f, key);
		if (strcmp(key, "memory.oom.group") == 0)
			resources->limits.oom_scope =
				text && strcmp(text, "1") == 0 ? POD_OOM_CONTAINER : POD_OOM_PROCESS;
		else if (strcmp(key, "memory.swap.max") != 0)
			field_refuse(f, key, "glovebox does not support this setting; leave it out");
	}
}

void config_read_resources(const struct fields *f, struct resources *resources)
{
	struct fields memory = field_object(f, "memory"), cpu = field_object(f, "cpu"), pids = field_object(f, "pids");
	struct fields unified = field_object(f, "unified");
	*resources = (struct resources){0};
	resources->limits.memory_bytes = read_limit(&memory, "limit", LEAST_MEMORY_BYTES);
	resources->memory_reservation = read_limit(&memory, "reservation", 0);
	resources->limits.tasks = read_limit(&pids, "limit", 0);
	resources->limits.cpu_quota_us = read_limit(&cpu, "quota", LEAST_CPU_TIME_US);
	resources->limits.cpu_period_us = field_number(&cpu, "period", 0, UINT32_MAX, 0);
	resources->cpu_shares = field_number(&cpu, "shares", 0, UINT32_MAX, 0);
	resources->cpus = field_string(&cpu, "cpus");
	resources->memory_nodes = field_string(&cpu, "mems");
	read_unified(&unified, resources);
	fields_refuse_any(&memory, (const char *[]){"disableOOMKiller", NULL});
	fields_refuse_any(&cpu, (const char *[]){"realtimeRuntime", "realtimePeriod", "burst", "idle", NULL});
	fields_refuse_any(f, (const char *[]){"blockIO", "network", NULL});
}

static void read_name(const struct fields *f, const char *key, char name[POD_NAME_BYTES])
{
	if (snprintf(name, POD_NAME_BYTES, "%s", field_string(f, key) ?: "") >= POD_NAME_BYTES)
		field_refuse(f, key, "it is longer than %d bytes", POD_NAME_BYTES - 1);
}

static void read_namespaces(const struct fields *f, struct container_config *config)
{
	static const char *const kinds[] = {"pid", "network", "ipc", "uts", "mount", "cgroup", "time"};
	unsigned seen = 0;
	for (size_t i = 0; i < json_array_size(field_array(f, "namespaces")); i++) {
		struct fields entry = field_element(f, "namespaces", i);
		const char *type = field_string(&entry, "type") ?: "", *path = field_string(&entry, "path");
		size_t kind = 0;
		while (kind < ARRAY_SIZE(kinds) && strcmp(kinds[kind], type) != 0)
			kind++;
		if (kind == ARRAY_SIZE(kinds))
			field_refuse(&entry, "type", "glovebox does not support \"%.40s\" namespaces", type);
		else if (seen >> kind & 1)
			field_refuse(&entry, "type", "%s is given twice", type);
		else if (kind < JOINABLE_NAMESPACES)
			config->namespace_paths[kind] = path;
		else if (path)
			field_refuse(&entry, "path", "a sandbox cannot join a %s namespace", type);
		seen |= 1 << kind;
	}
	for (int kind = 0; kind < NAMESPACE_UTS; kind++)
		if (!(seen >> kind & 1))
			field_refuse(f, "namespaces",
				     "a sandbox cannot share the host's %s namespace; add {\"type\": \"%s\"}",
				     kinds[kind], kinds[kind]);
}

static json_t *read_string_map(const struct fields *outer, const char *name)
{
	struct fields f = field_object(outer, name);
	const char *key;
	json_t *value;
	json_object_foreach(f.object, key, value)
	{
		if (!json_is_string(value))
			field_refuse(&f, key, "expected a string");
	}
	return f.object;
}

static void read_pod_annotations(const struct fields *top, struct container_config *config)
{
	struct fields f = field_object(top, "annotations");
	const char *type = field_string(&f, "io.kubernetes.cri.container-type")
				   ?: field_string(&f, "io.kubernetes.cri-o.ContainerType");
	const char *id =
		field_string(&f, "io.kubernetes.cri.sandbox-id") ?: field_string(&f, "io.kubernetes.cri-o.SandboxID");
	config->is_sandbox = type && strcmp(type, "sandbox") == 0;
	config->sandbox_id = type && strcmp(type, "container") == 0 ? id : NULL;
	/* The annotation's own figure leaves out containers that have no limit, and later resizing. */
	config->create.is_placeholder =
		config->is_sandbox && !config->resources.limits.memory_bytes &&
		strtoll(field_string(&f, "io.kubernetes.cri.sandbox-memory") ?: "", NULL, 10) > 0;
}

static json_t *read_hooks(const struct fields *top)
{
	struct fields f = field_object(top, "hooks");
	fields_refuse_any(&f, (const char *[]){"createContainer", NULL});
	for (const char *const *name = hook_names; *name; name++) {
		for (size_t i = 0; i < json_array_size(field_array(&f, *name)); i++) {
			struct fields hook = field_element(&f, *name, i);
			field_absolute_path(&hook, "path");
			field_strings(&hook, "args");
			field_strings(&hook, "env");
			field_number(&hook, "timeout", 1, INT32_MAX / 1000, 0);
		}
	}
	return f.object;
}

static void read_linux(const struct fields *f, struct container_config *config)
{
	struct fields resources = field_object(f, "resources"), personality = field_object(f, "personality");
	read_namespaces(f, config);
	config_read_resources(&resources, &config->resources);
	config->cgroups_path = field_string(f, "cgroupsPath");
	config->seccomp = field_object(f, "seccomp");
	fields_refuse_any(&personality, (const char *[]){"flags", NULL});
	config->sysctls = read_string_map(f, "sysctl");
	fields_refuse_any(f, (const char *[]){"uidMappings", "gidMappings", "timeOffsets", "devices", "netDevices",
					      "intelRdt", "memoryPolicy", NULL});
	if (strcmp(field_string(&personality, "domain") ?: "LINUX", "LINUX") != 0)
		field_refuse(&personality, "domain", "glovebox runs only 64-bit programs");
	if (strstr(field_string(f, "rootfsPropagation") ?: "", "shared"))
		field_refuse(f, "rootfsPropagation", "a sandbox's mounts never reach the host");
}

bool config_parse(json_t *document, struct container_config *config, struct problem *problem)
{
	*config = (struct container_config){0};
	struct fields top = {document, problem};
	const char *version = field_string(&top, "ociVersion");
	if (!version || strncmp(version, "1.", 2) != 0)
		field_refuse(&top, "ociVersion", "expected a version that begins with \"1.\"");
	struct fields root = field_object(&top, "root"), process = field_object(&top, "process");
	struct fields linux_settings = field_object(&top, "linux");
	if (!(config->root = field_string(&root, "path")))
		field_refuse(&root, "path", "expected the folder of the root filesystem");
	config->create.read_only_root = field_flag(&root, "readonly");
	config_read_process(&process, &config->process);
	read_name(&top, "hostname", config->create.host_name);
	read_name(&top, "domainname", config->create.domain_name);
	read_linux(&linux_settings, config);
	config->selinux_label = field_string(&process, "selinuxLabel") ?: field_string(&linux_settings, "mountLabel");
	config_read_mounts(&top, &linux_settings, config);
	config->hooks = read_hooks(&top);
	config->annotations = read_string_map(&top, "annotations");
	read_pod_annotations(&top, config);
	fields_refuse_any(&top, (const char *[]){"windows", "solaris", "vm", "zos", NULL});
	return !problem->exit_code;
}

void config_free(struct container_config *config)
{
	free(config->mounts);
}
