/* Making, linking, removing, renaming and listing. */
#include <dirent.h>

#include "tests/guest/files.h"

TEST(folder_calls_treat_dots_and_slashes_as_linux_does)
{
	make_folder("a/");
	touch("file");
	make_symlink("link", "a");
	EXPECT_ERRNO(mkdir("a/.", 0755), EEXIST);
	EXPECT_ERRNO(mkdir("link/", 0755), EEXIST);
	EXPECT_ERRNO(symlink("a", "new/"), ENOENT);
	EXPECT_ERRNO(symlink("", "new"), ENOENT);
	EXPECT_ERRNO(rmdir("a/."), EINVAL);
	EXPECT_ERRNO(rmdir("a/.."), ENOTEMPTY);
	EXPECT_ERRNO(rmdir("/"), EBUSY);
	EXPECT_ERRNO(rmdir("link/"), ENOTDIR);
	EXPECT_ERRNO(unlink("a"), EISDIR);
	EXPECT_ERRNO(unlink("file/"), ENOTDIR);
	EXPECT_ERRNO(unlinkat(AT_FDCWD, "file", 1), EINVAL);
	EXPECT_ERRNO(rename("a/.", "b"), EBUSY);
	EXPECT_ERRNO(rename("file", "b/"), ENOTDIR);
	EXPECT_ERRNO(mknod("new", S_IFDIR, 0), EPERM);
	EXPECT_ERRNO(mknod("new", S_IFLNK, 0), EINVAL);
}

TEST(folder_links_share_one_file)
{
	int fd = make_file("one", "text");
	make_symlink("link", "one");
	ASSERT(link("one", "two") == 0 && link("link", "same-link") == 0);
	EXPECT(S_ISLNK(status_of("same-link").st_mode));
	EXPECT_EQ(status_of_fd(fd).st_nlink, 2);
	EXPECT_ERRNO(link("one", "two"), EEXIST);
	EXPECT_ERRNO(link(".", "dot"), EPERM);
	EXPECT_ERRNO(link("/proc/version", "other"), EXDEV);
	EXPECT(rename("one", "two") == 0 && access("one", F_OK) == 0);
	ASSERT(unlink("one") == 0 && unlink("two") == 0);
	EXPECT_EQ(status_of_fd(fd).st_nlink, 0);
	EXPECT_STREQ(take(fd, 4), "text");
}

TEST(folder_rename_replaces_only_its_like)
{
	make_folder("full");
	make_folder("full/sub");
	make_folder("empty");
	close(make_file("file", "new"));
	int old = make_file("other", "old");
	EXPECT_ERRNO(rename("empty", "full"), ENOTEMPTY);
	EXPECT_ERRNO(rename("full", "full/sub/x"), EINVAL);
	EXPECT_ERRNO(rename("full/sub", "full"), ENOTEMPTY);
	EXPECT_ERRNO(rename("file", "empty"), EISDIR);
	EXPECT_ERRNO(rename("empty", "file"), ENOTDIR);
	EXPECT_ERRNO(renameat2(AT_FDCWD, "file", AT_FDCWD, "other", RENAME_NOREPLACE), EEXIST);
	ASSERT(rename("full", "empty") == 0 && rename("file", "other") == 0);
	EXPECT_EQ(access("empty/sub", F_OK), 0);
	EXPECT_STREQ(contents("other"), "new");
	EXPECT_STREQ(take(old, 3), "old");
}

TEST(folder_exchange_swaps_files_of_any_type)
{
	make_folder("a");
	make_folder("a/folder");
	close(make_file("file", "text"));
	EXPECT_ERRNO(renameat2(AT_FDCWD, "file", AT_FDCWD, "missing", RENAME_EXCHANGE), ENOENT);
	EXPECT_ERRNO(renameat2(AT_FDCWD, "file", AT_FDCWD, "a", RENAME_EXCHANGE | RENAME_NOREPLACE), EINVAL);
	ASSERT_EQ(renameat2(AT_FDCWD, "file", AT_FDCWD, "a/folder", RENAME_EXCHANGE), 0);
	EXPECT_STREQ(contents("a/folder"), "text");
	EXPECT_EQ(status_of("file/..").st_ino, status_of(".").st_ino);
	if (status_of(".").st_nlink > 1) /* some filesystems do not count subfolders */
		EXPECT(status_of(".").st_nlink == 4 && status_of("a").st_nlink == 2);
}

TEST(folder_sticky_bit_protects_other_users_files)
{
	require_root();
	touch("roots");
	ASSERT_EQ(chmod(".", 01777), 0);
	give_up_root();
	touch("mine");
	EXPECT_ERRNO(unlink("roots"), EPERM);
	EXPECT_ERRNO(rename("mine", "roots"), EPERM);
	EXPECT_EQ(unlink("mine"), 0);
}

TEST(folder_setgid_bit_passes_its_group_on)
{
	require_root();
	ASSERT(chown(".", 0, 1234) == 0 && chmod(".", 02777) == 0);
	give_up_root();
	umask(0);
	make_folder("sub");
	close(creat("file", 02755));
	EXPECT(status_of("sub").st_gid == 1234 && (status_of("sub").st_mode & S_ISGID));
	EXPECT(status_of("file").st_gid == 1234 && !(status_of("file").st_mode & S_ISGID));
}

TEST(folder_listing_shows_each_name_once_while_it_is_emptied)
{
	enum { FILES = 1500 };
	static char seen[FILES];
	char name[64];
	for (int i = 0; i < FILES; i++) {
		sprintf(name, "%d-with-a-name-long-enough-for-many-reads", i);
		touch(name);
	}
	DIR *folder = opendir(".");
	int count = 0;
	for (struct dirent *entry; (entry = readdir(folder)); count++) {
		if (entry->d_name[0] == '.')
			continue;
		EXPECT_EQ(seen[atoi(entry->d_name)]++, 0);
		EXPECT(entry->d_type == DT_REG && entry->d_ino == status_of(entry->d_name).st_ino);
		ASSERT_EQ(unlink(entry->d_name), 0);
	}
	EXPECT_EQ(count, FILES + 2);
}

TEST(folder_listing_resumes_at_a_position)
{
	char third[256];
	touch("a");
	touch("b");
	DIR *folder = opendir(".");
	ASSERT(readdir(folder) && readdir(folder));
	long position = telldir(folder);
	snprintf(third, sizeof third, "%s", readdir(folder)->d_name);
	ASSERT(readdir(folder) && !readdir(folder));
	seekdir(folder, position);
	EXPECT_STREQ(readdir(folder)->d_name, third);
}

TEST(folder_getdents_reports_bad_arguments)
{
	char records[256];
	make_folder("a");
	long fd = open("a", O_RDONLY);
	EXPECT_ERRNO(syscall(SYS_getdents64, fd, records, 1L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_getdents64, fd, BAD_ADDRESS, sizeof records), EFAULT);
	EXPECT_ERRNO(syscall(SYS_getdents64, (long)make_file("file", ""), records, sizeof records), ENOTDIR);
	ASSERT_EQ(syscall(SYS_getdents, fd, records, sizeof records), 48);
	EXPECT(records[18] == '.' && records[23] == DT_DIR);
	ASSERT_EQ(rmdir("a"), 0);
	EXPECT_ERRNO(syscall(SYS_getdents64, fd, records, sizeof records), ENOENT);
}
