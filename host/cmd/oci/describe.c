/* spec and features: what a configuration may say. */
#include <fcntl.h>
#include <stdlib.h>

#include "glovebox/glovebox.h"
#include "host/base/descriptor.h"
#include "host/cmd/oci/command.h"
#include "host/container/config.h"

static json_t *list_of(const char *const *names)
{
	json_t *list = json_array();
	for (; *names; names++)
		json_array_append_new(list, json_string(*names));
	return list;
}

#define LIST(...) list_of((const char *[]){__VA_ARGS__, NULL})

static json_t *mount_entry(const char *destination, const char *type, json_t *options)
{
	return json_pack("{ssssssso}", "destination", destination, "type", type, "source", type, "options", options);
}

static json_t *example_process(void)
{
	json_t *granted = LIST("CAP_AUDIT_WRITE", "CAP_KILL", "CAP_NET_BIND_SERVICE");
	return json_pack("{sb s{sisi} so so ss s{sOsOso} s[{sssisi}] sb}", "terminal", true, "user", "uid", 0, "gid", 0,
			 "args", LIST("sh"), "env",
			 LIST("PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "TERM=xterm"), "cwd",
			 "/", "capabilities", "bounding", granted, "effective", granted, "permitted", granted,
			 "rlimits", "type", "RLIMIT_NOFILE", "hard", 1024, "soft", 1024, "noNewPrivileges", true);
}

static json_t *example_config(void)
{
	json_t *mounts = json_pack(
		"[ooooooo]", mount_entry("/proc", "proc", LIST("nosuid", "noexec", "nodev")),
		mount_entry("/dev", "tmpfs", LIST("nosuid", "mode=755", "size=65536k")),
		mount_entry("/dev/pts", "devpts", LIST("nosuid", "noexec", "newinstance", "ptmxmode=0666")),
		mount_entry("/dev/shm", "tmpfs", LIST("nosuid", "noexec", "nodev", "mode=1777", "size=65536k")),
		mount_entry("/dev/mqueue", "mqueue", LIST("nosuid", "noexec", "nodev")),
		mount_entry("/sys", "sysfs", LIST("nosuid", "noexec", "nodev", "ro")),
		mount_entry("/sys/fs/cgroup", "cgroup", LIST("nosuid", "noexec", "nodev", "ro")));
	json_t *namespaces = json_pack("[{ss}{ss}{ss}{ss}{ss}]", "type", "pid", "type", "network", "type", "ipc",
				       "type", "uts", "type", "mount");
	return json_pack("{ss so s{sssb} ss so s{soso}}", "ociVersion", OCI_VERSION, "process", example_process(),
			 "root", "path", "rootfs", "readonly", true, "hostname", "glovebox", "mounts", mounts, "linux",
			 "namespaces", namespaces, "readonlyPaths", LIST("/proc/sys"));
}

static int run_spec(struct call *call)
{
	AUTO_TEXT struct text path = {0};
	text_printf(&path, "%s/config.json", flag_value(&call->flags, "bundle") ?: ".");
	AUTO_CLOSE int file = path.failed ? -1 : open(path.bytes, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	if (file < 0 && errno == EEXIST)
		return !problem_set(&call->problem, "File %s exists. Remove it first", path.bytes);
	json_t *config = example_config();
	if (file < 0 || json_dumpfd(config, file, JSON_INDENT(4)) < 0 || !write_all(file, "\n", 1))
		problem_set(&call->problem, "cannot write %s: %m", path.bytes ?: "config.json");
	json_decref(config);
	return EXIT_SUCCESS;
}

static int run_features(struct call *call)
{
	json_t *options = json_array();
	for (size_t i = 0; mount_option_name(i); i++)
		json_array_append_new(options, json_string(mount_option_name(i)));
	json_t *linux_features =
		json_pack("{so so s{sbsbsb} s{sb} s{sb} s{sb}}", "namespaces",
			  LIST("cgroup", "ipc", "mount", "network", "pid", "time", "uts"), "capabilities",
			  list_of(capability_names), "cgroup", "v1", true, "v2", true, "systemd", false, "seccomp",
			  "enabled", true, "apparmor", "enabled", false, "selinux", "enabled", false);
	return print_json(call,
			  json_pack("{ss ss so so so s{ss}}", "ociVersionMin", "1.0.0", "ociVersionMax", OCI_VERSION,
				    "hooks", list_of(hook_names), "mountOptions", options, "linux", linux_features,
				    "annotations", "dev.glovebox.version", GLOVEBOX_VERSION),
			  JSON_INDENT(4));
}

static const struct option_spec spec_flags[] = {{"bundle", 'b', "DIR", "where to write it (the working folder)"}, {0}};

const struct command spec_command = {"spec", "", "Write a config.json to start from", spec_flags, 0, 0, run_spec};
const struct command features_command = {"features", "",	  "Print what a configuration may use", NULL, 0,
					 0,	     run_features};
