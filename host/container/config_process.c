/* The process object of a configuration, or of an exec. */
#include <string.h>
#include <sys/stat.h>

#include "host/container/config.h"
#include "lib/util.h"

#define HIGHEST_ID (UINT32_MAX - 1)
#define OOM_SCORE_RANGE 1000

/* Both in the order of their numbers. */
// clang-format off
const char *const capability_names[] = {
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID",
	"CAP_SETUID", "CAP_SETPCAP", "CAP_LINUX_IMMUTABLE", "CAP_NET_BIND_SERVICE", "CAP_NET_BROADCAST",
	"CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_IPC_LOCK", "CAP_IPC_OWNER", "CAP_SYS_MODULE", "CAP_SYS_RAWIO",
	"CAP_SYS_CHROOT", "CAP_SYS_PTRACE", "CAP_SYS_PACCT", "CAP_SYS_ADMIN", "CAP_SYS_BOOT", "CAP_SYS_NICE",
	"CAP_SYS_RESOURCE", "CAP_SYS_TIME", "CAP_SYS_TTY_CONFIG", "CAP_MKNOD", "CAP_LEASE", "CAP_AUDIT_WRITE",
	"CAP_AUDIT_CONTROL", "CAP_SETFCAP", "CAP_MAC_OVERRIDE", "CAP_MAC_ADMIN", "CAP_SYSLOG", "CAP_WAKE_ALARM",
	"CAP_BLOCK_SUSPEND", "CAP_AUDIT_READ", "CAP_PERFMON", "CAP_BPF", "CAP_CHECKPOINT_RESTORE", NULL,
};
static const char *const rlimit_names[SPAWN_RLIMITS + 1] = {
	"RLIMIT_CPU", "RLIMIT_FSIZE", "RLIMIT_DATA", "RLIMIT_STACK", "RLIMIT_CORE", "RLIMIT_RSS", "RLIMIT_NPROC",
	"RLIMIT_NOFILE", "RLIMIT_MEMLOCK", "RLIMIT_AS", "RLIMIT_LOCKS", "RLIMIT_SIGPENDING", "RLIMIT_MSGQUEUE",
	"RLIMIT_NICE", "RLIMIT_RTPRIO", "RLIMIT_RTTIME",
};
// clang-format on

static int index_of(const char *const *names, const char *name)
{
	for (int i = 0; names[i]; i++)
		if (strcmp(names[i], name) == 0)
			return i;
	return -1;
}

/* The specification asks that an unknown capability be passed over: it grants nothing. */
static uint64_t read_capabilities(const struct fields *f, const char *key)
{
	json_t *names = field_strings(f, key);
	uint64_t set = 0;
	for (size_t i = 0; i < json_array_size(names); i++) {
		int number = index_of(capability_names, json_string_value(json_array_get(names, i)));
		set |= number < 0 ? 0 : 1UL << number;
	}
	return set;
}

static uint64_t read_rlimit(const struct fields *f, const char *key)
{
	int64_t limit = field_number(f, key, 0, INT64_MAX, 0);
	return limit == INT64_MAX ? POD_NO_LIMIT : (uint64_t)limit;
}

static void read_rlimits(const struct fields *f, struct request_spawn *spawn)
{
	for (size_t i = 0; i < json_array_size(field_array(f, "rlimits")); i++) {
		struct fields entry = field_element(f, "rlimits", i);
		const char *type = field_string(&entry, "type") ?: "";
		int resource = index_of(rlimit_names, type);
		if (resource < 0) {
			field_refuse(&entry, "type", "there is no limit \"%.40s\"", type);
			return;
		}
		spawn->rlimits_set |= 1 << resource;
		spawn->rlimits[resource].soft = read_rlimit(&entry, "soft");
		spawn->rlimits[resource].hard = read_rlimit(&entry, "hard");
		if (spawn->rlimits[resource].soft > spawn->rlimits[resource].hard)
			field_refuse(&entry, "soft", "it is above the hard limit");
	}
}

static void read_user(const struct fields *f, struct process_spec *process)
{
	process->spawn.uid = field_number(f, "uid", 0, HIGHEST_ID, 0);
	process->spawn.gid = field_number(f, "gid", 0, HIGHEST_ID, 0);
	process->spawn.umask = field_number(f, "umask", 0, ACCESSPERMS, S_IWGRP | S_IWOTH);
	json_t *groups = field_array(f, "additionalGids");
	for (size_t i = 0; i < json_array_size(groups); i++) {
		int64_t gid;
		if (i == SPAWN_MAX_GROUPS || !json_whole_number(json_array_get(groups, i), 0, HIGHEST_ID, &gid)) {
			field_refuse(f, "additionalGids", "expected at most %d group numbers", SPAWN_MAX_GROUPS);
			return;
		}
		process->groups[process->group_count++] = gid;
	}
}

/* An engine's own profile guards the host, as the sandbox does. A user's may guard files inside the container. */
static void check_apparmor(const struct fields *f)
{
	static const char *const engines[] = {"unconfined",   "docker-default",	 "cri-containerd.apparmor.d",
					      "crio-default", "nerdctl-default", "containers-default"};
	const char *profile = field_string(f, "apparmorProfile");
	for (size_t i = 0; profile && i < ARRAY_SIZE(engines); i++)
		if (strncmp(profile, engines[i], strlen(engines[i])) == 0)
			return;
	if (profile)
		field_refuse(f, "apparmorProfile", "a sandbox cannot enforce \"%.60s\"; use the engine's default",
			     profile);
}

void config_read_process(const struct fields *f, struct process_spec *process)
{
	struct fields user = field_object(f, "user"), capabilities = field_object(f, "capabilities");
	struct fields size = field_object(f, "consoleSize");
	*process = (struct process_spec){0};
	struct request_spawn *spawn = &process->spawn;
	if (!json_array_size(process->arguments = field_strings(f, "args")))
		field_refuse(f, "args", "expected the program to run, and its arguments");
	process->environment = field_strings(f, "env");
	for (size_t i = 0; i < json_array_size(process->environment); i++) {
		const char *variable = json_string_value(json_array_get(process->environment, i));
		if (!strchr(variable, '=') || *variable == '=')
			field_refuse(f, "env", "entry %zu is not of the form NAME=VALUE", i);
	}
	process->workdir = field_absolute_path(f, "cwd");
	read_user(&user, process);
	read_rlimits(f, spawn);
	check_apparmor(f);
	process->has_rlimits = spawn->rlimits_set;
	process->has_capabilities = capabilities.object;
	spawn->bounding = read_capabilities(&capabilities, "bounding");
	spawn->effective = read_capabilities(&capabilities, "effective");
	spawn->permitted = read_capabilities(&capabilities, "permitted");
	spawn->inheritable = read_capabilities(&capabilities, "inheritable");
	spawn->ambient = read_capabilities(&capabilities, "ambient");
	process->has_terminal = field_flag(f, "terminal");
	memset(spawn->streams, process->has_terminal ? STREAM_TERMINAL : STREAM_RELAYED, sizeof spawn->streams);
	spawn->flags = SPAWN_AS_RUNC | (field_flag(f, "noNewPrivileges") ? SPAWN_NO_NEW_PRIVILEGES : 0);
	spawn->oom_score_adjust = (int32_t)field_number(f, "oomScoreAdj", -OOM_SCORE_RANGE, OOM_SCORE_RANGE, 0);
	process->columns = field_number(&size, "width", 0, UINT16_MAX, 0);
	process->rows = field_number(&size, "height", 0, UINT16_MAX, 0);
	fields_refuse_any(f, (const char *[]){"scheduler", "ioPriority", "execCPUAffinity", NULL});
}
