/* A configuration's mounts, with its read-only and masked paths. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/json.h"
#include "host/container/config.h"
#include "lib/mount_options.h"
#include "lib/units.h"
#include "lib/util.h"

static const struct {
	const char *name;
	enum pod_mount_kind kind;
} types[] = {
	{"bind", POD_MOUNT_HOST},     {"tmpfs", POD_MOUNT_TMPFS},   {"proc", POD_MOUNT_PROC},
	{"sysfs", POD_MOUNT_SYSFS},   {"cgroup", POD_MOUNT_CGROUP}, {"cgroup2", POD_MOUNT_CGROUP},
	{"devpts", POD_MOUNT_DEVPTS}, {"mqueue", POD_MOUNT_MQUEUE},
};

// clang-format off
static const struct {
	const char *name;
	uint32_t sets, clears;
} flag_options[] = {
	{"bind", MS_BIND}, {"rbind", MS_BIND | MS_REC},
	{"ro", MS_RDONLY}, {"rro", MS_RDONLY}, {"rw", 0, MS_RDONLY},
	{"nosuid", MS_NOSUID}, {"suid", 0, MS_NOSUID},
	{"nodev", MS_NODEV}, {"dev", 0, MS_NODEV},
	{"noexec", MS_NOEXEC}, {"exec", 0, MS_NOEXEC},
	{"noatime", MS_NOATIME, MS_STRICTATIME}, {"atime", 0, MS_NOATIME},
	{"relatime", 0, MS_NOATIME | MS_STRICTATIME}, {"strictatime", MS_STRICTATIME, MS_NOATIME},
	{"nodiratime"}, {"diratime"}, {"defaults"}, {"async"},
	{"private", 0, MS_SLAVE}, {"rprivate", 0, MS_SLAVE}, {"slave", MS_SLAVE}, {"rslave", MS_SLAVE},
};
// clang-format on

const char *mount_option_name(size_t index)
{
	return index < ARRAY_SIZE(flag_options) ? flag_options[index].name : NULL;
}

static bool take_flag(const char *option, uint32_t *flags)
{
	for (size_t i = 0; i < ARRAY_SIZE(flag_options); i++) {
		if (strcmp(flag_options[i].name, option) == 0) {
			*flags = (*flags | flag_options[i].sets) & ~flag_options[i].clears;
			return true;
		}
	}
	return false;
}

static const char *value_of(const char *option, const char *prefix)
{
	return strncmp(option, prefix, strlen(prefix)) == 0 ? option + strlen(prefix) : NULL;
}

static bool parse_number(const char *text, int base, uint32_t most, uint32_t *number)
{
	char *end;
	unsigned long value = strtoul(text, &end, base);
	*number = value;
	return end != text && !*end && value <= most;
}

static bool take_tmpfs_option(const char *option, struct pod_mount *settings)
{
	const char *value;
	if ((value = value_of(option, "size=")))
		return isdigit((unsigned char)*value) &&
		       parse_tmpfs_size(value, sysconf(_SC_PHYS_PAGES) * PAGE_BYTES, &settings->size);
	if ((value = value_of(option, "mode=")))
		return (settings->has_mode = parse_number(value, 8, ALLPERMS, &settings->mode));
	if ((value = value_of(option, "uid=")))
		return parse_number(value, 10, UINT32_MAX - 1, &settings->uid);
	if ((value = value_of(option, "gid=")))
		return parse_number(value, 10, UINT32_MAX - 1, &settings->gid);
	return false;
}

/* Linux ignores the options of a bind mount. */
static bool take_own_option(const char *type, const char *option, struct pod_mount *settings)
{
	if (settings->kind == POD_MOUNT_TMPFS)
		return take_tmpfs_option(option, settings);
	if (settings->kind != POD_MOUNT_HOST)
		return mount_option_holds(type, option);
	return strchr(option, '=') && !value_of(option, "idmap");
}

static void read_mount(const struct fields *f, struct mount_spec *mount)
{
	struct pod_mount *settings = &mount->settings;
	json_t *options = field_strings(f, "options");
	for (size_t i = 0; i < json_array_size(options); i++)
		take_flag(json_string_value(json_array_get(options, i)), &settings->flags);
	const char *type = settings->flags & MS_BIND ? "bind" : field_string(f, "type") ?: "";
	size_t known = 0;
	while (known < ARRAY_SIZE(types) && strcmp(types[known].name, type) != 0)
		known++;
	if (known == ARRAY_SIZE(types))
		field_refuse(f, "type", "a sandbox cannot mount \"%.40s\"; mount it on the host, and bind that", type);
	else
		settings->kind = types[known].kind;
	for (size_t i = 0; i < json_array_size(options); i++) {
		const char *option = json_string_value(json_array_get(options, i));
		if (!take_flag(option, &(uint32_t){0}) && !take_own_option(type, option, settings))
			field_refuse(f, "options", "glovebox does not support \"%.60s\" on a %s mount", option, type);
	}
	if (!(mount->destination = field_string(f, "destination")))
		field_refuse(f, "destination", "expected a path");
	if (settings->kind == POD_MOUNT_HOST && !(mount->source = field_string(f, "source")))
		field_refuse(f, "source", "expected a path on the host");
	fields_refuse_any(f, (const char *[]){"uidMappings", "gidMappings", NULL});
}

static void add_guards(struct container_config *config, json_t *paths, enum pod_mount_kind kind)
{
	for (size_t i = 0; i < json_array_size(paths); i++)
		config->mounts[config->mount_count++] =
			(struct mount_spec){{kind}, json_string_value(json_array_get(paths, i))};
}

static bool mounts_dev(json_t *mounts)
{
	for (size_t i = 0; i < json_array_size(mounts); i++)
		if (strcmp(json_text_or_empty(json_array_get(mounts, i), "destination"), "/dev") == 0)
			return true;
	return false;
}

void config_read_mounts(const struct fields *top, const struct fields *linux_settings, struct container_config *config)
{
	json_t *mounts = field_array(top, "mounts"), *read_only = field_strings(linux_settings, "readonlyPaths");
	json_t *masked = field_strings(linux_settings, "maskedPaths");
	config->mounts = calloc(1 + json_array_size(mounts) + json_array_size(read_only) + json_array_size(masked),
				sizeof *config->mounts);
	if (!config->mounts) {
		problem_set(top->problem, "out of memory");
		return;
	}
	/* Every container has the basic devices, and those cannot be made on the host. */
	if (!mounts_dev(mounts))
		config->mounts[config->mount_count++] =
			(struct mount_spec){{POD_MOUNT_TMPFS, MS_NOSUID, .has_mode = true, .mode = 0755}, "/dev"};
	for (size_t i = 0; i < json_array_size(mounts); i++) {
		struct fields entry = field_element(top, "mounts", i);
		read_mount(&entry, &config->mounts[config->mount_count++]);
	}
	add_guards(config, read_only, POD_MOUNT_READ_ONLY);
	add_guards(config, masked, POD_MOUNT_MASK);
}
