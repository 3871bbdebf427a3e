#include "host/cmd/shim/bundle.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "lib/util.h"

#define NOTE "init.pid"
#define ROOTFS "rootfs"
#define LAYERS_OPTION "lowerdir="

struct path {
	char text[PATH_MAX + NAME_MAX];
};

/* One that is too long stays too long. */
static struct path path_in(const char *bundle, const char *name)
{
	struct path path;
	snprintf(path.text, sizeof path.text, "%s/%s", bundle, name);
	return path;
}

bool bundle_note_task(const char *bundle, pid_t pid, struct problem *problem)
{
	AUTO_CLOSE int fd = open(path_in(bundle, NOTE).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
	return (fd >= 0 && dprintf(fd, "%d", pid) > 0) ||
	       problem_set(problem, "cannot write to the bundle %s: %m", bundle);
}

pid_t bundle_noted_task(const char *bundle)
{
	char digits[16] = "";
	AUTO_CLOSE int fd = open(path_in(bundle, NOTE).text, O_RDONLY | O_CLOEXEC);
	return fd < 0 || read(fd, digits, sizeof digits - 1) < 0 ? -1 : (pid_t)strtoul(digits, NULL, 10);
}

static bool take_flag(const char *option, unsigned long *flags)
{
	static const struct {
		const char *sets, *clears;
		unsigned long flags;
	} known[] = {
		{"ro", "rw", MS_RDONLY},
		{"nosuid", "suid", MS_NOSUID},
		{"nodev", "dev", MS_NODEV},
		{"noexec", "exec", MS_NOEXEC},
		{"sync", "async", MS_SYNCHRONOUS},
		{"noatime", "atime", MS_NOATIME},
		{"nodiratime", "diratime", MS_NODIRATIME},
		{"relatime", "norelatime", MS_RELATIME},
		{"strictatime", "nostrictatime", MS_STRICTATIME},
		{"dirsync", "", MS_DIRSYNC},
		{"bind", "", MS_BIND},
		{"rbind", "", MS_BIND | MS_REC},
		{"defaults", "", 0},
	};
	for (size_t i = 0; *option && i < ARRAY_SIZE(known); i++) {
		bool sets = strcmp(option, known[i].sets) == 0;
		if (sets || strcmp(option, known[i].clears) == 0) {
			*flags = sets ? *flags | known[i].flags : *flags & ~known[i].flags;
			return true;
		}
	}
	return !*option;
}

static const char *next_layer(const char *layer)
{
	const char *colon = strchr(layer, ':');
	return colon ? colon + 1 : NULL;
}

/* Linux takes one page of options, which the paths of some 50 layers fill. So they are named from their folder. */
static void append_layers(struct text *data, const char *layers, struct text *folder)
{
	size_t shared = strcspn(layers, ":");
	for (const char *layer = layers; layer; layer = next_layer(layer))
		while (shared && (layers[shared - 1] != '/' || strncmp(layer, layers, shared) != 0))
			shared--;
	text_append(folder, layers, shared);
	for (const char *layer = layers; layer; layer = next_layer(layer))
		text_printf(data, "%s%.*s", layer == layers ? LAYERS_OPTION : ":", (int)strcspn(layer + shared, ":"),
			    layer + shared);
}

static bool mount_one(const char *target, const Pb__Mount *what, struct problem *problem)
{
	AUTO_TEXT struct text data = {0}, folder = {0};
	unsigned long flags = 0;
	for (size_t i = 0; i < what->n_options; i++) {
		const char *option = what->options[i];
		if (take_flag(option, &flags))
			continue;
		if (data.size)
			text_printf(&data, ",");
		if (strncmp(option, LAYERS_OPTION, strlen(LAYERS_OPTION)) == 0 && strlen(option) > PAGE_BYTES / 2)
			append_layers(&data, option + strlen(LAYERS_OPTION), &folder);
		else
			text_printf(&data, "%s", option);
	}
	if (*what->target)
		return problem_set(problem, "the snapshotter wants a mount at %s, and only the root is supported",
				   what->target);
	if (data.failed || data.size >= PAGE_BYTES)
		return problem_set(problem, "cannot mount the root filesystem: its options are too long");
	/* A bind mount takes its flags only from a second call. */
	bool has_late_flags = flags & MS_BIND && flags & ~(MS_BIND | MS_REC);
	if ((folder.size && chdir(folder.bytes) < 0) ||
	    mount(what->source, target, what->type, flags, data.bytes) < 0 ||
	    (has_late_flags && mount(NULL, target, NULL, flags | MS_REMOUNT, NULL) < 0))
		problem_set(problem, "cannot mount the root filesystem (%s, from %s): %m", what->type, what->source);
	if (folder.size && chdir("/") < 0)
		problem_set(problem, "cannot leave %s: %m", folder.bytes);
	return !problem->exit_code;
}

bool bundle_mount(const char *bundle, Pb__Mount *const *mounts, size_t count, struct problem *problem)
{
	struct path target = path_in(bundle, ROOTFS);
	if (count)
		mkdir(target.text, 0711);
	for (size_t i = 0; i < count; i++)
		if (!mount_one(target.text, mounts[i], problem))
			return false;
	return true;
}

bool bundle_clear(const char *bundle, const struct container_runtime *runtime, const char *id, struct problem *problem)
{
	if (id && !container_delete(runtime, id, true, problem))
		return false;
	struct path target = path_in(bundle, ROOTFS);
	while (umount2(target.text, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
		continue;
	if (errno != EINVAL && errno != ENOENT)
		return problem_set(problem, "cannot unmount %s: %m", target.text);
	unlink(path_in(bundle, NOTE).text);
	return true;
}
