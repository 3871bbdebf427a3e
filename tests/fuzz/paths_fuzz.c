/*
 * Guest processes use, make and move names in memory, in a lower layer and in shared host folders, all with links
 * that lead out. The host must see no use of the folder outside, and no change to those that are read-only.
 *
 * Covers: fs/vfs fs/memfs fs/hostfs fs/root/rootfs.c
 * Options: -max_len=384 -len_control=0 -entropic=0
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "fs/root/rootfs.h"
#include "lib/util.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/steps.h"

#define CHANGES (IN_ATTRIB | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MODIFY | IN_MOVE | IN_MOVE_SELF)

/* clang-format off */
static const uint16_t calls[] = {
	SYS_open, SYS_openat, SYS_openat2, SYS_creat, SYS_close, SYS_read, SYS_write, SYS_pwrite64, SYS_lseek, SYS_getdents64,
	SYS_stat, SYS_lstat, SYS_statx, SYS_statfs, SYS_faccessat2, SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir,
	SYS_chroot, SYS_mkdir, SYS_mkdirat, SYS_rmdir, SYS_mknodat, SYS_symlink, SYS_link, SYS_linkat, SYS_unlink,
	SYS_unlinkat, SYS_rename, SYS_renameat2, SYS_chmod, SYS_fchmod, SYS_chown, SYS_lchown, SYS_utimensat, SYS_truncate,
	SYS_ftruncate, SYS_fallocate, SYS_fsync, SYS_sendfile, SYS_copy_file_range, SYS_setxattr, SYS_getxattr,
	SYS_listxattr, SYS_removexattr, SYS_mount, SYS_umount2, SYS_execve, SYS_fork, SYS_setfsuid, SYS_umask, SYS_mmap,
	SYS_msync, SYS_flock, SYS_fcntl,
};
/* clang-format on */

static const struct cursor *input;
static char top[PATH_MAX - 32];
static int watcher, top_fd;

static void add_file(int folder, const char *name)
{
	int fd = openat(folder, name, O_WRONLY | O_CREAT, 0755);
	FUZZ_CHECK(dprintf(fd, "#!" GUEST_PROGRAM "\n") > 0 && close(fd) == 0);
}

static void plant_tree(const char *name)
{
	char outside[PATH_MAX];
	snprintf(outside, sizeof outside, "%s/outside", top);
	FUZZ_CHECK(mkdirat(top_fd, name, 0755) == 0);
	int tree = openat(top_fd, name, O_DIRECTORY);
	FUZZ_CHECK(!mkdirat(tree, "a", 0755) && !mkdirat(tree, "a/a", 0700) && !mkfifoat(tree, "p", 0666));
	add_file(tree, "f");
	add_file(tree, "a/b");
	FUZZ_CHECK(!linkat(tree, "f", tree, "a/f", 0) && !symlinkat("a/b", tree, "l"));
	FUZZ_CHECK(!symlinkat(outside, tree, "out") && !symlinkat("../outside/canary", tree, "canary"));
	close(tree);
}

static void watch(const char *name, uint32_t events)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/%s", top, name);
	FUZZ_CHECK(inotify_add_watch(watcher, path, events) >= 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	snprintf(top, sizeof top, "%s", fuzz_scratch());
	top_fd = open(top, O_DIRECTORY);
	FUZZ_CHECK(mkdirat(top_fd, "outside", 0755) == 0);
	add_file(top_fd, "outside/canary");
	plant_tree("lower");
	plant_tree("sealed");
	plant_tree("share");
	watcher = inotify_init1(IN_NONBLOCK);
	watch("outside", IN_ALL_EVENTS);
	watch("lower", CHANGES);
	watch("lower/a", CHANGES);
	watch("sealed", CHANGES);
	watch("sealed/a", CHANGES);
	return 0;
}

static int open_tree_at(const char *name)
{
	return openat(top_fd, name, O_PATH | O_DIRECTORY);
}

static void direct(void *unused)
{
	guest_boot();
	rootfs_set_owners(getuid(), getgid(), 0, 0);
	rootfs_set_descriptor_budget(8);
	FUZZ_CHECK(rootfs_graft("/lower", open_tree_at("lower")) == 0);
	FUZZ_CHECK(rootfs_mount_host("/share", open_tree_at("share"), true) == 0);
	FUZZ_CHECK(rootfs_mount_host("/sealed", open_tree_at("sealed"), false) == 0);
	guest_run_input(input);
	guest_shut_down();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	input = steps_begin(data, size, calls, ARRAY_SIZE(calls));
	machine_run(direct, steps_take);
	char event[sizeof(struct inotify_event) + NAME_MAX + 1];
	if (read(watcher, event, sizeof event) > 0)
		fuzz_fail("the guest reached a host file that it may not");
	fuzz_remove_folder(top_fd, "share");
	plant_tree("share");
	return 0;
}
