/* The VFS against the host's: the same seeded calls go to both, and must give the same results and trees. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "fs/memfs/memfs.h"
#include "fs/root/rootfs.h"
#include "fs/vfs/notify.h"
#include "fs/vfs/walk.h"
#include "platform/memory/mappable.h"
#include "runtime/charge.h"
#include "tests/support/harness.h"

enum { SEEDS = 12, CALLS = 1500, MAX_BYTES = 600 << 10, OPEN_FILES = 24, DESCRIPTOR_BUDGET = 64 };

static void set_up(void)
{
	static struct mount_namespace *namespace;
	ASSERT_EQ(pool_init(256 << 20), 0);
	ASSERT_EQ(rootfs_create(&namespace), 0);
	rootfs_set_descriptor_budget(DESCRIPTOR_BUDGET);
	umask(0);
}

/* Each round has a filesystem of its own, so that unmounting it frees all that the round made. */
static void begin_round(void)
{
	ASSERT_EQ(rootfs_mount_memory("/x", 0755, 0), 0);
}

static void end_round(void)
{
	AUTO_PATH struct path top = {0};
	ASSERT_EQ(vfs_lookup(NULL, "/x", 0, &top), 0);
	ASSERT_EQ(fs_context_chdir(vfs_context(), &vfs_context()->root), 0);
	mount_detach(top.mount);
}

static int open_tree_at(const char *path)
{
	int fd = open(path, O_PATH | O_DIRECTORY);
	ASSERT(fd >= 0);
	return fd;
}

static int count_host_descriptors(void)
{
	int count = 0;
	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static long on_host(long result)
{
	return result < 0 ? -errno : result;
}

/* Few names, so that calls meet each other's files. Links point only downwards, so neither side leaves its tree. */
static void pick_name(char name[16])
{
	int depth = 1 + (int)(random() % 6) / 2;
	for (int i = 0; i < depth; i++)
		name += sprintf(name, "%s%c", i ? "/" : "", (char)('a' + random() % 3));
	if (random() % 16 == 0)
		sprintf(name, "%s", random() % 2 ? "/" : "/.");
}

static void fill_randomly(char *bytes, size_t size)
{
	uint32_t value = random();
	for (size_t i = 0; i < size; i++)
		bytes[i] = (char)(value + i * 31 / 7);
}

static size_t pick_size(void)
{
	return random() % (random() % 8 ? 9000 : MAX_BYTES / 2);
}

/* Gives the same tree for the same seed. */
static void plant_tree(const char *path, unsigned seed)
{
	static char bytes[MAX_BYTES];
	ASSERT_EQ(mkdir(path, 0755), 0);
	int top = open_tree_at(path);
	srandom(seed);
	for (int i = 0; i < 80; i++) {
		char name[16], target[16];
		pick_name(name);
		pick_name(target);
		long kind = random() % 8;
		size_t size = pick_size();
		fill_randomly(bytes, size);
		int fd = kind < 3 ? openat(top, name, O_CREAT | O_WRONLY | O_EXCL, 0644) : -1;
		if (fd >= 0)
			ASSERT(write(fd, bytes, size) == size && close(fd) == 0);
		else if (kind == 3)
			(void)!symlinkat(target, top, name);
		else if (kind == 4)
			for (int try = 0; try < 20 && linkat(top, target, top, name, 0) != 0; try++)
				pick_name(target);
		else
			mkdirat(top, name, 0755);
	}
	close(top);
}

static struct {
	int top;
	struct {
		int fd;
		struct file *file;
	} open[OPEN_FILES];
} model;

static void expect_same_status(const struct path *path, const struct stat *want)
{
	struct stat got;
	ASSERT_EQ(vfs_stat(path, &got), 0);
	ASSERT_EQ(got.st_mode, want->st_mode);
	if (!S_ISDIR(got.st_mode)) {
		ASSERT_EQ(got.st_nlink, want->st_nlink);
		ASSERT_EQ(got.st_size, want->st_size);
	}
}

static void expect_same_contents(struct file *file, int fd)
{
	static char got[MAX_BYTES], want[MAX_BYTES];
	ssize_t size = pread(fd, want, sizeof want, 0);
	ASSERT_EQ(file_read_at(file, got, sizeof got, 0), size);
	ASSERT(memcmp(got, want, size) == 0);
}

struct name_set {
	struct dir_sink sink;
	unsigned letters;
	bool is_full;
};

/* Takes one entry at a time, so that every position is resumed from. */
static bool add_letter(struct dir_sink *sink, const char *name, size_t length, uint64_t ino, uint8_t type, int64_t next)
{
	struct name_set *set = container_of(sink, struct name_set, sink);
	unsigned bit = 1U << (name[0] == '.' ? 8 + length : name[0] - 'a');
	if (set->is_full)
		return false;
	ASSERT(!(set->letters & bit));
	set->letters |= bit;
	return set->is_full = true;
}

static void expect_same_tree(const struct path *folder, int fd)
{
	AUTO_FILE struct file *listed = NULL;
	struct name_set set = {.sink.add = add_letter};
	ASSERT_EQ(vfs_open_path(folder, O_RDONLY, &listed), 0);
	do {
		set.is_full = false;
		ASSERT_EQ(listed->ops->list(listed, &set.sink), 0);
	} while (set.is_full);
	for (char name[] = "a"; name[0] <= 'c'; name[0]++) {
		struct stat want;
		AUTO_PATH struct path child = {0};
		long error = on_host(fstatat(fd, name, &want, AT_SYMLINK_NOFOLLOW));
		ASSERT_EQ(vfs_lookup(folder, name, 0, &child), error);
		ASSERT_EQ(set.letters >> (name[0] - 'a') & 1, !error);
		if (error)
			continue;
		expect_same_status(&child, &want);
		int child_fd = openat(fd, name, O_RDONLY | O_NOFOLLOW);
		AUTO_FILE struct file *file = NULL;
		if (S_ISDIR(want.st_mode))
			expect_same_tree(&child, child_fd);
		if (S_ISREG(want.st_mode) && vfs_open_path(&child, O_RDONLY, &file) == 0)
			expect_same_contents(file, child_fd);
		ASSERT_EQ(file != NULL, S_ISREG(want.st_mode));
		close(child_fd);
	}
}

static void close_slot(int slot)
{
	if (model.open[slot].file)
		close(model.open[slot].fd);
	file_put(model.open[slot].file);
	model.open[slot].file = NULL;
}

static void open_both(int slot, const char *name)
{
	static const int extras[] = {0, 0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_TRUNC, O_NOFOLLOW, O_CREAT | O_TRUNC};
	int flags = O_RDWR | extras[random() % ARRAY_SIZE(extras)];
	close_slot(slot);
	model.open[slot].fd = (int)on_host(openat(model.top, name, flags, 0640));
	ASSERT_EQ(vfs_open(NULL, name, flags, 0640, &model.open[slot].file), MIN(model.open[slot].fd, 0));
}

static void change_contents(struct file *file, int fd)
{
	static char bytes[MAX_BYTES];
	int64_t offset = (int64_t)pick_size(), size = (int64_t)pick_size() + 1;
	int mode = random() % 2 ? 0 : FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
	switch (random() % 5) {
	case 0:
		ASSERT_EQ(vfs_setattr(&file->path, &(struct attributes){.set = ATTR_SIZE, .size = offset}),
			  ftruncate(fd, offset));
		break;
	case 1:
		if (fallocate(fd, mode, offset, size) == 0)
			ASSERT_EQ(file->ops->allocate(file, mode, offset, size), 0);
		break;
	case 2:
		break;
	default:
		fill_randomly(bytes, size);
		ASSERT_EQ(file_write_at(file, bytes, size, offset), pwrite(fd, bytes, size, offset));
	}
	struct stat want;
	ASSERT_EQ(fstat(fd, &want), 0);
	expect_same_status(&file->path, &want);
	expect_same_contents(file, fd);
}

static int link_by_name(const char *name, const char *other)
{
	AUTO_PATH struct path path = {0};
	return vfs_lookup(NULL, name, 0, &path) ?: vfs_link(NULL, other, &path);
}

static int chmod_by_name(const char *name, uint32_t mode)
{
	AUTO_PATH struct path path = {0};
	return vfs_lookup(NULL, name, LOOKUP_FOLLOW, &path)
		       ?: vfs_setattr(&path, &(struct attributes){.set = ATTR_MODE, .mode = mode});
}

static void call_both(void)
{
	char name[16], other[16];
	pick_name(name);
	pick_name(other);
	int top = model.top, slot = (int)(random() % OPEN_FILES);
	unsigned flags = random() % 3, mode = S_IRWXU | random() % 0100;
	switch (random() % 14) {
	case 0:
		ASSERT_EQ(vfs_mkdir(NULL, name, mode), on_host(mkdirat(top, name, mode)));
		break;
	case 1:
		ASSERT_EQ(vfs_rmdir(NULL, name), on_host(unlinkat(top, name, AT_REMOVEDIR)));
		break;
	case 2:
	case 3:
		ASSERT_EQ(vfs_unlink(NULL, name), on_host(unlinkat(top, name, 0)));
		break;
	case 4:
	case 5:
		/* Versions of Linux differ in whether a wrong trailing slash or a loop is reported first. */
		if (name[strlen(name) - 1] == '/' || other[strlen(other) - 1] == '/')
			break;
		ASSERT_EQ(vfs_rename(NULL, name, NULL, other, flags), on_host(renameat2(top, name, top, other, flags)));
		break;
	case 6:
		ASSERT_EQ(link_by_name(name, other), on_host(linkat(top, name, top, other, 0)));
		break;
	case 7:
		if (flags == 0)
			ASSERT_EQ(vfs_symlink(NULL, name, other), on_host(symlinkat(other, top, name)));
		break;
	case 8:
		ASSERT_EQ(chmod_by_name(name, mode), on_host(fchmodat(top, name, mode, 0)));
		break;
	case 9:
		vfs_reclaim();
		break;
	case 10:
	case 11:
		open_both(slot, name);
		break;
	default:
		if (model.open[slot].file)
			change_contents(model.open[slot].file, model.open[slot].fd);
	}
}

static void run_round(unsigned seed, bool is_shared)
{
	char reference[32], given[32];
	sprintf(reference, "reference-%u", seed);
	sprintf(given, "given-%u", seed);
	plant_tree(reference, seed);
	plant_tree(given, seed);
	model.top = open_tree_at(reference);
	begin_round();
	int fd = open_tree_at(given);
	ASSERT_EQ(is_shared ? rootfs_mount_host("/x/y", fd, true) : rootfs_graft("/x/y", fd), 0);
	struct path top;
	ASSERT(vfs_lookup(NULL, "/x/y", 0, &top) == 0 && fs_context_chdir(vfs_context(), &top) == 0);
	for (int i = 1; i <= CALLS; i++) {
		call_both();
		if (i % 100 == 0)
			expect_same_tree(&top, model.top);
	}
	for (int slot = 0; slot < OPEN_FILES; slot++)
		close_slot(slot);
	path_put(&top);
	end_round();
	close(model.top);
}

static void run_rounds(bool is_shared)
{
	set_up();
	run_round(0, is_shared);
	size_t heap = charge_usage()->heap;
	int descriptors = count_host_descriptors();
	for (unsigned seed = 1; seed <= SEEDS; seed++)
		run_round(seed, is_shared);
	EXPECT(charge_usage()->heap - heap <= 2048); /* the table of names may have grown */
	EXPECT_EQ(memfs_resident_bytes(), 0);
	EXPECT_EQ(count_host_descriptors(), descriptors);
}

TEST(vfs_lower_layer_behaves_as_the_host_does)
{
	run_rounds(false);
}

TEST(vfs_writable_mount_behaves_as_the_host_does)
{
	run_rounds(true);
}

static void write_host_file(const char *name, const char *text)
{
	int fd = open(name, O_CREAT | O_WRONLY | O_TRUNC, 0644);
	ASSERT(write(fd, text, strlen(text)) == strlen(text) && close(fd) == 0);
}

static const char *text_of(struct file *file)
{
	static char text[64];
	ssize_t size = file_read_at(file, text, sizeof text - 1, 0);
	text[MAX(size, 0)] = '\0';
	return size < 0 ? strerrorname_np((int)-size) : text;
}

TEST(vfs_many_open_files_take_few_host_descriptors)
{
	enum { FILES = 4 * DESCRIPTOR_BUDGET };
	struct file *files[FILES][2];
	char name[32];
	set_up();
	ASSERT_EQ(mkdir("tree", 0755), 0);
	ASSERT_EQ(rootfs_graft("/lower/tree", open_tree_at("tree")), 0);
	ASSERT_EQ(rootfs_mount_host("/mount/tree", open_tree_at("tree"), false), 0);
	int descriptors = count_host_descriptors();
	for (int i = 0; i < FILES; i++) {
		sprintf(name, "/lower/tree/%d", i);
		write_host_file(name + strlen("/lower/"), strrchr(name, '/'));
		ASSERT_EQ(vfs_open(NULL, name, O_RDONLY, 0, &files[i][0]), 0);
		struct mappable *contents;
		ASSERT_EQ(files[i][0]->ops->mappable(files[i][0], false, &contents), 0);
		sprintf(name, "/mount/tree/%d", i);
		ASSERT_EQ(vfs_open(NULL, name, O_RDONLY, 0, &files[i][1]), 0);
	}
	for (int i = 0; i < 2 * FILES; i++) {
		sprintf(name, "/%d", i / 2);
		EXPECT_STREQ(text_of(files[i / 2][i % 2]), name);
		EXPECT(count_host_descriptors() <= descriptors + DESCRIPTOR_BUDGET);
	}
	for (int i = 0; i < 2 * FILES; i++)
		file_put(files[i / 2][i % 2]);
}

/* Opens so many new files that the first loses its host descriptor. */
static void crowd_out_first(struct file *files[DESCRIPTOR_BUDGET + 1])
{
	for (int i = 0; i <= DESCRIPTOR_BUDGET; i++) {
		char name[32];
		sprintf(name, "/mount/%d", i);
		ASSERT_EQ(vfs_open(NULL, name, O_CREAT | O_RDWR, 0644, &files[i]), 0);
	}
}

TEST(vfs_mapping_follows_a_descriptor_that_is_reopened_for_writing)
{
	set_up();
	ASSERT_EQ(rootfs_mount_host("/mount", open_tree_at("."), true), 0);
	struct file *files[DESCRIPTOR_BUDGET + 1];
	crowd_out_first(files);
	struct mappable *contents;
	ASSERT_EQ(files[0]->ops->mappable(files[0], false, &contents), 0);
	EXPECT_EQ(file_write_at(files[0], "x", 1, 0), 1);
	EXPECT(host_file_is_writable(contents->host));
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		file_put(files[i]);
}

TEST(vfs_removed_file_stays_writable_after_its_descriptor_was_closed)
{
	set_up();
	ASSERT_EQ(rootfs_mount_host("/mount", open_tree_at("."), true), 0);
	struct file *files[DESCRIPTOR_BUDGET + 1];
	crowd_out_first(files);
	ASSERT_EQ(vfs_unlink(NULL, "/mount/0"), 0);
	EXPECT_EQ(file_write_at(files[0], "x", 1, 0), 1);
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		file_put(files[i]);
}

TEST(vfs_change_by_descriptor_spares_the_file_that_took_its_name)
{
	set_up();
	write_host_file("first", "");
	write_host_file("second", "");
	AUTO_PATH struct path first = {0};
	ASSERT_EQ(rootfs_mount_host("/mount", open_tree_at("."), true), 0);
	ASSERT(vfs_lookup(NULL, "/mount/first", 0, &first) == 0);
	ASSERT_EQ(vfs_rename(NULL, "/mount/second", NULL, "/mount/first", 0), 0);
	EXPECT_EQ(vfs_setattr(&first, &(struct attributes){.set = ATTR_MODE, .mode = 0666}), -ESTALE);
	EXPECT_EQ(vfs_setattr(&first, &(struct attributes){.set = ATTR_MTIME}), -ESTALE);
}

TEST(vfs_watch_on_a_lower_file_outlasts_the_cache)
{
	set_up();
	write_host_file("file", "");
	AUTO_FILE struct file *watcher = NULL;
	AUTO_PATH struct path path = {0};
	ASSERT(rootfs_graft("/lower", open_tree_at(".")) == 0 && vfs_lookup(NULL, "/lower/file", 0, &path) == 0);
	ASSERT(inotify_create(0, &watcher) == 0 && inotify_watch(watcher, &path, IN_ATTRIB) == 1);
	path_put(&path);
	vfs_reclaim();
	ASSERT_EQ(chmod_by_name("/lower/file", 0600), 0);
	EXPECT(file_poll(watcher) & POLLIN);
}

TEST(vfs_watch_that_alone_holds_a_mount_does_not_end_it_in_the_midst_of_eviction)
{
	set_up();
	write_host_file("file", "");
	AUTO_FILE struct file *watcher = NULL;
	struct file *file;
	struct stat status;
	ASSERT_EQ(rootfs_mount_host("/mount", open_tree_at("."), true), 0);
	ASSERT_EQ(vfs_open(NULL, "/mount/file", O_RDONLY, 0, &file), 0);
	ASSERT(inotify_create(0, &watcher) == 0 && inotify_watch(watcher, &file->path, IN_ATTRIB) == 1);
	ASSERT(unlink("file") == 0 && vfs_stat(&file->path, &status) == 0 && status.st_nlink == 0);
	mount_detach(file->path.mount);
	file_put(file);
	vfs_reclaim();
	EXPECT_EQ(inotify_unwatch(watcher, 1), 0);
}

TEST(vfs_never_follows_a_link_that_the_host_swaps_in)
{
	set_up();
	ASSERT(mkdir("tree", 0755) == 0 && mkdir("tree/folder", 0755) == 0 && mkdir("outside", 0755) == 0);
	write_host_file("tree/file", "inside");
	write_host_file("tree/folder/file", "inside");
	write_host_file("outside/file", "canary");
	ASSERT_EQ(rootfs_graft("/lower", open_tree_at("tree")), 0);
	ASSERT_EQ(rootfs_mount_host("/mount", open_tree_at("tree"), true), 0);
	static const char *const names[] = {"/lower/file", "/mount/file", "/lower/folder", "/mount/folder"};
	struct path found[ARRAY_SIZE(names)];
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		ASSERT_EQ(vfs_lookup(NULL, names[i], 0, &found[i]), 0);

	ASSERT(rename("tree/file", "old-file") == 0 && symlink("../outside/file", "tree/file") == 0);
	ASSERT(rename("tree/folder", "old-folder") == 0 && symlink("../outside", "tree/folder") == 0);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct file *file;
		bool is_directory = S_ISDIR(path_inode(&found[i])->mode);
		EXPECT_EQ(is_directory ? vfs_open(&found[i], "file", O_RDWR, 0, &file)
				       : vfs_open_path(&found[i], O_RDWR, &file),
			  is_directory ? -ENOTDIR : -ESTALE);
	}
	EXPECT(vfs_setattr(&found[1], &(struct attributes){.set = ATTR_MODE, .mode = 0}) < 0);
	struct stat canary;
	EXPECT(stat("outside/file", &canary) == 0 && canary.st_mode == (S_IFREG | 0644));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		path_put(&found[i]);
}

TEST(vfs_cache_of_names_keeps_to_its_share_of_memory)
{
	enum { LIMIT = 8 << 20 };
	set_up();
	charge_set_limit(LIMIT);
	ASSERT_EQ(rootfs_graft("/lower", open_tree_at(".")), 0);
	size_t before = charge_usage()->heap;
	for (int i = 0; i < 20000; i++) {
		char name[32];
		struct path found;
		sprintf(name, "/lower/missing-%d", i);
		ASSERT_EQ(vfs_lookup(NULL, name, 0, &found), -ENOENT);
	}
	EXPECT(charge_usage()->heap - before < LIMIT / 16);
	EXPECT(vfs_reclaim());
}

TEST(vfs_disk_limit_covers_contents_and_names)
{
	static const char bytes[1 << 20];
	set_up();
	memfs_set_disk_limit(sizeof bytes / 2);
	struct file *file;
	ASSERT_EQ(vfs_open(NULL, "/big", O_CREAT | O_RDWR, 0644, &file), 0);
	EXPECT_EQ(file->ops->allocate(file, 0, 0, sizeof bytes), -ENOSPC);
	EXPECT_EQ(file_write_at(file, bytes, sizeof bytes, 0), sizeof bytes / 2 - PAGE_BYTES);
	EXPECT_EQ(file_write_at(file, bytes, 1, sizeof bytes), -ENOSPC);
	int error = 0;
	for (char name[] = "/a"; !error && name[1] < 'z'; name[1]++)
		error = vfs_link(NULL, name, &file->path);
	EXPECT_EQ(error, -ENOSPC);
	EXPECT_EQ(vfs_mkdir(NULL, "/folder", 0755), -ENOSPC);
	EXPECT_EQ(vfs_truncate(&file->path, 0), 0);
	EXPECT_EQ(vfs_mkdir(NULL, "/folder", 0755), 0);
	file_put(file);
}
