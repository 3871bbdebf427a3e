/* Flags and settings that are easy to accept and ignore. Each must take effect or be refused. */
#include <elf.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/resource.h>

#include "tests/guest/files.h"
#include "tests/guest/procfs.h"

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE };

static char *map_marked(int flags, int fd)
{
	char *page = mmap(NULL, PAGE, RW, flags, fd, 0);
	ASSERT(page != MAP_FAILED);
	page[0] = '!';
	return page;
}

/* Crashes a child with this coredump_filter. Gives a bit for each of the pages whose mark is in the core file. */
static unsigned dumped(const char *filter, char *const *pages, size_t count)
{
	int status;
	if (strcmp(contents_of("/proc/sys/kernel/core_pattern"), "core\n") != 0 ||
	    setrlimit(RLIMIT_CORE, &(struct rlimit){64 << 20, 64 << 20}))
		test_skip("this machine keeps core files elsewhere");
	ASSERT(write(open("/proc/self/coredump_filter", O_WRONLY), filter, strlen(filter)) > 0);
	pid_t child = CHILD(abort());
	ASSERT(waitpid(child, &status, 0) == child && WCOREDUMP(status));
	char name[32];
	snprintf(name, sizeof name, "core.%d", child);
	int core = open(access(name, F_OK) ? "core" : name, O_RDONLY);
	Elf64_Ehdr header;
	ASSERT_EQ(read(core, &header, sizeof header), sizeof header);
	unsigned found = 0;
	for (Elf64_Phdr segment; header.e_phnum--;) {
		ASSERT_EQ(read(core, &segment, sizeof segment), sizeof segment);
		for (size_t i = 0; i < count && segment.p_type == PT_LOAD; i++) {
			uint64_t offset = (uintptr_t)pages[i] - segment.p_vaddr;
			char mark;
			if (offset < segment.p_filesz && pread(core, &mark, 1, (off_t)(segment.p_offset + offset)) == 1)
				found |= (mark == '!') << i;
		}
	}
	return found;
}

TEST(options_dontdump_keeps_pages_out_of_a_core_file)
{
	char *area = mmap(NULL, 3L * PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *pages[] = {area, area + PAGE, area + 2L * PAGE};
	memset(area, '!', 3L * PAGE);
	ASSERT_EQ(madvise(pages[1], PAGE, MADV_DONTDUMP), 0);
	EXPECT_EQ(dumped("0x33", pages, 3), 05);
	ASSERT_EQ(madvise(pages[1], PAGE, MADV_DODUMP), 0);
	EXPECT_EQ(dumped("0x33", pages, 3), 07);
}

TEST(options_coredump_filter_chooses_the_mappings)
{
	char *pages[] = {
		map_marked(MAP_PRIVATE | MAP_ANONYMOUS, -1),
		map_marked(MAP_SHARED | MAP_ANONYMOUS, -1),
		mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, make_file("private", "!"), 0),
		map_marked(MAP_SHARED, make_file("shared", "?")),
		(char *)mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, make_file("program", ELFMAG "!"), 0) + SELFMAG,
		map_marked(MAP_PRIVATE, make_file("changed", "?")),
	};
	EXPECT_EQ(dumped("0", pages, 6), 0);
	EXPECT_EQ(dumped("1", pages, 6), 041);
	EXPECT_EQ(dumped("2", pages, 6), 002);
	EXPECT_EQ(dumped("4", pages, 6), 064);
	EXPECT_EQ(dumped("8", pages, 6), 010);
	EXPECT_EQ(dumped("16", pages, 6), 020);
}

TEST(options_hints_for_memory_lose_nothing)
{
	static const int hints[] = {MADV_RANDOM, MADV_SEQUENTIAL, MADV_NORMAL, MADV_WILLNEED, MADV_COLD, MADV_PAGEOUT};
	char *page = map_marked(MAP_PRIVATE | MAP_ANONYMOUS, -1);
	for (size_t i = 0; i < sizeof hints / sizeof *hints; i++)
		EXPECT(madvise(page, PAGE, hints[i]) == 0 && page[0] == '!');
	ASSERT_EQ(mlock(page, PAGE), 0);
	EXPECT_ERRNO(madvise(page, PAGE, MADV_COLD), EINVAL);
	EXPECT_ERRNO(madvise(page, PAGE, MADV_PAGEOUT), EINVAL);
}

static int run_code_at(char *page)
{
	page[0] = (char)0xc3; /* ret */
	return test_wait(CHILD(setrlimit(RLIMIT_CORE, &(struct rlimit){0}); ((void (*)(void))page)()));
}

TEST(options_read_implies_exec)
{
	char *earlier = map_marked(MAP_PRIVATE | MAP_ANONYMOUS, -1);
	if (personality(READ_IMPLIES_EXEC) < 0)
		test_skip("this machine's seccomp profile forbids it");
	EXPECT_EQ(run_code_at(map_marked(MAP_PRIVATE | MAP_ANONYMOUS, -1)), 0);
	EXPECT_EQ(run_code_at(earlier), 128 + SIGSEGV);
	ASSERT_EQ(mprotect(earlier, PAGE, RW), 0);
	EXPECT_EQ(run_code_at(earlier), 0);
}

TEST_HELPER(maps_upwards)
{
	char *first = mmap(NULL, 1L << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return (char *)mmap(NULL, 1L << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) < first;
}

TEST(options_old_layout_is_used_or_refused)
{
	if (personality(ADDR_COMPAT_LAYOUT) < 0)
		EXPECT(errno == EINVAL || errno == EPERM);
	else
		EXPECT_EQ(test_wait(CHILD(exec_helper("maps_upwards", NULL))), 0);
}

/* While a real-time thread computes, an ordinary one on the same processor does not run. */
TEST(options_real_time_policy_holds_or_is_refused)
{
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
	volatile long *count = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = CHILD(for (;;)++ * count);
	while (!*count)
		usleep(1000);
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) < 0) {
		EXPECT(errno == EPERM && sched_getscheduler(0) == SCHED_OTHER);
	} else {
		int changes = 0; /* Linux lets starved threads in now and then. */
		for (long i = 0, seen = *count; i < 1000000; i++) {
			changes += *count != seen;
			seen = *count;
		}
		EXPECT(changes < 10);
	}
	end_child(child);
}

TEST(options_protected_hardlinks_guard_the_files_of_others)
{
	require_root();
	if (strcmp(contents_of("/proc/sys/fs/protected_hardlinks"), "1\n") != 0)
		test_skip("this machine has turned fs.protected_hardlinks off");
	ASSERT(fchmod(make_file("readable", ""), 0644) == 0 && fchmod(make_file("open", ""), 0666) == 0 &&
	       fchmod(make_file("setuid", ""), 04666) == 0 && mkfifo("fifo", 0) == 0 && chmod("fifo", 0666) == 0);
	become_plain_user();
	EXPECT_ERRNO(link("readable", "new"), EPERM);
	EXPECT_ERRNO(link("setuid", "new"), EPERM);
	EXPECT_ERRNO(link("fifo", "new"), EPERM);
	EXPECT_EQ(link("open", "new"), 0);
	EXPECT(fchmod(make_file("own", ""), 0) == 0 && link("own", "own-too") == 0);
}

TEST(options_protected_symlinks_guard_sticky_folders)
{
	require_root();
	bool is_on = strcmp(contents_of("/proc/sys/fs/protected_symlinks"), "1\n") == 0;
	make_folder("folder");
	touch("folder/file");
	make_symlink("planted", "folder");
	make_symlink("own", "folder");
	make_symlink("chain", "planted");
	ASSERT(lchown("planted", NOBODY, NOBODY) == 0 && chmod(".", 01777) == 0);
	EXPECT_EQ(access("planted", F_OK) < 0 ? errno : 0, is_on ? EACCES : 0);
	EXPECT_EQ(access("chain", F_OK) < 0 ? errno : 0, is_on ? EACCES : 0);
	EXPECT(access("own", F_OK) == 0 && access("planted/file", F_OK) == 0);
	EXPECT(chmod(".", 0777) == 0 && access("planted", F_OK) == 0);
}
