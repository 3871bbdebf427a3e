#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/confine/steps.h"

#define MAX_MAP_BYTES 16384
/* Above the ranges that distributions give to users and containers, and below those that programs read as negative. */
#define SPARE_ID 2147483646U
#define NOBODY_ID 65534U

static bool write_setting(pid_t child, const char *name, const char *value)
{
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/%s", child, name);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
	return fd >= 0 && write_all(fd, value, strlen(value));
}

static bool map_own_id(pid_t child, const char *name, uint32_t id, uint32_t spare_id)
{
	char lines[64];
	int length = snprintf(lines, sizeof lines, "0 %u 1\n", id);
	if (spare_id)
		snprintf(lines + length, sizeof lines - length, "%u %u 1\n", spare_id, spare_id);
	return write_setting(child, name, lines);
}

static bool read_own_setting(const char *name, struct text *value)
{
	char path[32];
	snprintf(path, sizeof path, "/proc/self/%s", name);
	return read_file_at(AT_FDCWD, path, value, MAX_MAP_BYTES) && value->size;
}

/* Takes one line of a uid_map. Returns how many ids it has, which is 0 at the end. */
static unsigned long next_range(char **at, unsigned long *first)
{
	*first = strtoul(*at, at, 10);
	(void)strtoul(*at, at, 10); /* the number outside our own namespace */
	return strtoul(*at, at, 10);
}

/* Gives every id that we know the same number in the child. */
static bool map_all_ids(pid_t child, const char *name)
{
	AUTO_TEXT struct text ours = {0}, theirs = {0};
	if (!read_own_setting(name, &ours))
		return false;
	char *at = ours.bytes;
	for (unsigned long first, count; (count = next_range(&at, &first));)
		text_printf(&theirs, "%lu %lu %lu\n", first, first, count);
	return theirs.size && !theirs.failed && write_setting(child, name, theirs.bytes);
}

static bool is_in_map(char *map, uint32_t id)
{
	for (unsigned long first, count; (count = next_range(&map, &first));)
		if (id >= first && id - first < count)
			return true;
	return false;
}

/* We must still be able to kill the sentry afterwards. A container may know only the low ids. */
uint32_t identity_find_spare(void)
{
	const uint32_t needed = 1U << CAP_SETUID | 1U << CAP_SETGID | 1U << CAP_KILL;
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct halves[2];
	AUTO_TEXT struct text users = {0}, groups = {0}, setgroups = {0};
	if (geteuid() != 0 || syscall(SYS_capget, &header, halves) < 0 || (halves[0].effective & needed) != needed ||
	    !read_own_setting("uid_map", &users) || !read_own_setting("gid_map", &groups) ||
	    !read_own_setting("setgroups", &setgroups) || strcmp(setgroups.bytes, "allow\n") != 0)
		return 0;
	uint32_t id = is_in_map(users.bytes, SPARE_ID) && is_in_map(groups.bytes, SPARE_ID) ? SPARE_ID : NOBODY_ID;
	return is_in_map(users.bytes, id) && is_in_map(groups.bytes, id) && id != getegid() ? id : 0;
}

static int exit_at_once(void *unused)
{
	return EXIT_SUCCESS;
}

/* Linux refuses a map without a line, so it has the spare id. A child keeps its namespace until it is reaped. */
int identity_open_empty_map(void)
{
	char stack[4096] __attribute__((aligned(16))), text[48];
	AUTO_CLOSE int pidfd = -1;
	AUTO_TEXT struct text users = {0};
	if (!read_own_setting("uid_map", &users) || !is_in_map(users.bytes, SPARE_ID))
		return -1; /* We are root only in a namespace. */
	sigset_t all, before;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	pid_t child = clone(exit_at_once, stack + sizeof stack,
			    CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | CLONE_FILES | CLONE_PIDFD, NULL, &pidfd);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (child < 0)
		return -1;
	pid_t number = identity_number_in_proc(pidfd);
	snprintf(text, sizeof text, "%u %u 1\n", SPARE_ID, SPARE_ID);
	bool is_mapped = write_setting(number, "uid_map", text) && write_setting(number, "gid_map", text);
	snprintf(text, sizeof text, "/proc/%d/ns/user", number);
	int namespace = is_mapped ? open(text, O_RDONLY | O_CLOEXEC) : -1;
	TEMP_FAILURE_RETRY(waitpid(child, NULL, __WALL));
	return namespace;
}

pid_t identity_number_in_proc(int pidfd)
{
	static const char key[] = "\nPid:";
	char path[48];
	snprintf(path, sizeof path, "/proc/self/fdinfo/%d", pidfd);
	AUTO_TEXT struct text info = {0};
	const char *line =
		read_file_at(AT_FDCWD, path, &info, MAX_MAP_BYTES) && info.size ? strstr(info.bytes, key) : NULL;
	return line ? (pid_t)strtol(line + strlen(key), NULL, 10) : -1;
}

/*
 * Capabilities act only on files whose owners have numbers in the namespace. So root, who may share anyone's files,
 * passes all ids on when it shares some; where it may not, and for everyone else, only the user's own exist.
 */
bool identity_map(const struct launch *launch)
{
	const struct sandbox_config *config = launch->config;
	pid_t child = identity_number_in_proc(launch->pidfd);
	bool all = geteuid() == 0 && (config->is_pod || config->mount_count);
	return (launch->spare_id || write_setting(child, "setgroups", "deny")) &&
	       ((all && map_all_ids(child, "uid_map")) || map_own_id(child, "uid_map", geteuid(), launch->spare_id)) &&
	       ((all && map_all_ids(child, "gid_map")) || map_own_id(child, "gid_map", getegid(), launch->spare_id));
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
bool identity_drop_rights(uint32_t spare_id, uint64_t kept, struct problem *problem)
{
	for (unsigned long capability = next_bound; capability < 64; capability++)
		if (!(kept >> capability & 1) && prctl(PR_CAPBSET_DROP, capability, 0L, 0L, 0L) < 0)
			break;
	/* libc's own calls would wait for the monitor's threads, which the child does not have. */
	long id = spare_id;
	if (id && (syscall(SYS_setgroups, 0L, NULL) < 0 || syscall(SYS_setresgid, id, id, id) < 0 ||
		   syscall(SYS_setresuid, id, id, id) < 0))
		return problem_set(problem, "cannot run the sentry as user %ld: %m", id);
	return keep_only(kept) || problem_set(problem, "cannot drop capabilities: %m");
}
