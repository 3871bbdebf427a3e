#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/confine/steps.h"
#include "host/descriptor.h"

#define MAX_MAP_BYTES 16384

static bool write_setting(pid_t child, const char *name, const char *value)
{
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/%s", child, name);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
	return fd >= 0 && write_all(fd, value, strlen(value));
}

static bool map_one_id(pid_t child, const char *name, uint32_t id)
{
	char line[32];
	snprintf(line, sizeof line, "0 %u 1\n", id);
	return write_setting(child, name, line);
}

/* Gives every id that we know the same number in the child. */
static bool map_all_ids(pid_t child, const char *name)
{
	char path[32];
	snprintf(path, sizeof path, "/proc/self/%s", name);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_TEXT struct text ours = {0}, theirs = {0};
	if (fd < 0 || !read_all(fd, &ours, MAX_MAP_BYTES) || !ours.size)
		return false;
	for (char *at = ours.bytes;;) {
		unsigned long first = strtoul(at, &at, 10);
		(void)strtoul(at, &at, 10); /* the number outside our own namespace */
		unsigned long count = strtoul(at, &at, 10);
		if (!count)
			break;
		text_printf(&theirs, "%lu %lu %lu\n", first, first, count);
	}
	return theirs.size && !theirs.failed && write_setting(child, name, theirs.bytes);
}

pid_t identity_number_in_proc(int pidfd)
{
	static const char key[] = "\nPid:";
	char path[48];
	snprintf(path, sizeof path, "/proc/self/fdinfo/%d", pidfd);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_TEXT struct text info = {0};
	const char *line = fd >= 0 && read_all(fd, &info, MAX_MAP_BYTES) && info.size ? strstr(info.bytes, key) : NULL;
	return line ? (pid_t)strtol(line + strlen(key), NULL, 10) : -1;
}

/*
 * Capabilities act only on files whose owners have numbers in the namespace. So root, who may share anyone's files,
 * passes all ids on when it shares some; where it may not, and for everyone else, only the user's own exist.
 */
bool identity_map(int pidfd, const struct sandbox_config *config)
{
	pid_t child = identity_number_in_proc(pidfd);
	bool all = geteuid() == 0 && (config->is_pod || config->mount_count);
	return write_setting(child, "setgroups", "deny") &&
	       ((all && map_all_ids(child, "uid_map")) || map_one_id(child, "uid_map", geteuid())) &&
	       ((all && map_all_ids(child, "gid_map")) || map_one_id(child, "gid_map", getegid()));
}

uint64_t identity_capabilities(const struct sandbox_config *config)
{
	uint64_t needed = 0;
	if (config->is_pod)
		needed = 1ULL << CAP_DAC_OVERRIDE | 1ULL << CAP_FOWNER | 1ULL << CAP_CHOWN;
	for (size_t i = 0; i < config->mount_count; i++) {
		needed |= 1ULL << CAP_DAC_READ_SEARCH;
		if (config->mounts[i].writable)
			needed |= 1ULL << CAP_DAC_OVERRIDE | 1ULL << CAP_FOWNER;
	}
	return geteuid() == 0 ? needed : 0;
}

/* Under no_new_privs, exec gives nothing that is not permitted already. */
static bool keep_only(uint64_t kept)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct halves[2];
	if (syscall(SYS_capget, &header, halves) < 0)
		return false;
	for (int i = 0; i < 2; i++) {
		uint32_t left = halves[i].permitted & (uint32_t)(kept >> 32 * i);
		halves[i] = (struct __user_cap_data_struct){.effective = left, .permitted = left};
	}
	return syscall(SYS_capset, &header, halves) == 0;
}

static unsigned long next_bound;

void identity_drop_known_bounds(uint64_t kept)
{
	for (; next_bound <= CAP_CHECKPOINT_RESTORE; next_bound++)
		if (!(kept >> next_bound & 1) && prctl(PR_CAPBSET_DROP, next_bound, 0L, 0L, 0L) < 0)
			return;
}

/* The bounding set ends with EINVAL past the last one that the kernel knows, or with EPERM if we have none to lose. */
bool identity_drop_capabilities(uint64_t kept, struct problem *problem)
{
	for (unsigned long capability = next_bound; capability < 64; capability++)
		if (!(kept >> capability & 1) && prctl(PR_CAPBSET_DROP, capability, 0L, 0L, 0L) < 0)
			break;
	return keep_only(kept) || problem_set(problem, "cannot drop capabilities: %m");
}
