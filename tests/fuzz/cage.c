#include "tests/fuzz/cage.h"

#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/util.h"
#include "tests/fuzz/fuzz.h"

#define READ_FILE (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE)
#define READ_TREE (READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define REFUSE(name) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES)

static char program[PATH_MAX], work[PATH_MAX + 8], scratch[PATH_MAX + 16];

void fuzz_fail(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vwarnx(format, arguments);
	va_end(arguments);
	abort();
}

/* The product's panic exits, which libFuzzer would not see. */
__attribute__((alias("fuzz_fail"), format(printf, 1, 2), noreturn)) void __wrap_panic(const char *format, ...);

static void empty_folder(int fd)
{
	DIR *folder = fdopendir(fd);
	FUZZ_CHECK(folder);
	for (struct dirent *entry; (entry = readdir(folder));) {
		const char *name = entry->d_name;
		if (!strcmp(name, ".") || !strcmp(name, "..") || unlinkat(fd, name, 0) == 0)
			continue;
		FUZZ_CHECK(errno == EISDIR);
		fuzz_remove_folder(fd, name);
	}
	closedir(folder);
}

void fuzz_remove_folder(int parent, const char *name)
{
	FUZZ_CHECK(fchmodat(parent, name, 0700, 0) == 0);
	empty_folder(openat(parent, name, O_DIRECTORY | O_NOFOLLOW));
	FUZZ_CHECK(unlinkat(parent, name, AT_REMOVEDIR) == 0);
}

const char *fuzz_scratch(void)
{
	FUZZ_CHECK(chmod(scratch, 0700) == 0);
	empty_folder(open(scratch, O_DIRECTORY | O_NOFOLLOW));
	return scratch;
}

static bool write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);
	bool written = fd >= 0 && dprintf(fd, "%s", text) > 0;
	close(fd);
	return written;
}

static bool keep_id(const char *map, unsigned id)
{
	char line[32];
	snprintf(line, sizeof line, "%u %u 1", id, id);
	return write_text(map, line);
}

/* Landlock alone would leave chmod and utimensat open. */
static bool make_host_read_only(void)
{
	unsigned uid = geteuid(), gid = getegid();
	struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};
	struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
	return unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) == 0 && write_text("/proc/self/setgroups", "deny") &&
	       keep_id("/proc/self/uid_map", uid) && keep_id("/proc/self/gid_map", gid) &&
	       mount(work, work, NULL, MS_BIND, NULL) == 0 &&
	       mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &read_only, sizeof read_only) == 0 &&
	       mount_setattr(AT_FDCWD, work, 0, &writable, sizeof writable) == 0 &&
	       mount("scratch", scratch, "tmpfs", MS_NODEV | MS_NOSUID, "size=64m,nr_inodes=20000") == 0;
}

static void allow(int rules, const char *path, uint64_t access)
{
	struct stat status;
	int fd = open(path, O_PATH);
	if (fd < 0 || fstat(fd, &status) < 0)
		return;
	struct landlock_path_beneath_attr rule = {S_ISDIR(status.st_mode) ? access : access & READ_FILE, fd};
	FUZZ_CHECK(syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0);
	close(fd);
}

static bool hide_host_files(int argc, char **argv)
{
	/* The sanitizers need these for their reports. */
	static const char *const system_paths[] = {"/usr", "/etc/ld.so.cache", "/proc", program};
	long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
	if (version < 2) /* The first forbids every rename between folders. */
		return false;
	uint64_t everything = (1 << (version < 3 ? 14 : 15)) - 1;
	int rules = (int)syscall(SYS_landlock_create_ruleset, &everything, sizeof everything, 0);
	allow(rules, work, everything);
	for (size_t i = 0; i < ARRAY_SIZE(system_paths); i++)
		allow(rules, system_paths[i], READ_TREE);
	for (int i = 1; i < argc; i++)
		allow(rules, strncmp(argv[i], "-dict=", strlen("-dict=")) ? argv[i] : strchr(argv[i], '=') + 1,
		      READ_TREE);
	FUZZ_CHECK(syscall(SYS_landlock_restrict_self, rules, 0) == 0);
	close(rules);
	return true;
}

static void refuse_sockets_and_signals(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		REFUSE(socket),
		REFUSE(connect),
		REFUSE(bind),
		REFUSE(kill),
		REFUSE(pidfd_send_signal),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	FUZZ_CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ARRAY_SIZE(code), code}) == 0);
}

bool cage_enter(int argc, char **argv)
{
	FUZZ_CHECK(realpath("/proc/self/exe", program));
	snprintf(work, sizeof work, "%s.work", program);
	snprintf(scratch, sizeof scratch, "%s/scratch", work);
	if ((mkdir(work, 0755) < 0 && errno != EEXIST) || (mkdir(scratch, 0700) < 0 && errno != EEXIST))
		err(EXIT_FAILURE, "%s", scratch);
	bool read_only = make_host_read_only();
	FUZZ_CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0);
	bool hidden = hide_host_files(argc, argv);
	refuse_sockets_and_signals();
	return read_only && hidden;
}
