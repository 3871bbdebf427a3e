/*
 * Calls that take long, and so must work in steps. Here they must give the right result; the sanitized sentry's
 * watchdog fails any that holds up the kernel.
 */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/harness.h"

#define MIB (1L << 20)
#define PAGE 4096L

static char *map_memory(size_t size, int flags)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
	ASSERT(memory != MAP_FAILED);
	return memory;
}

static long count_of(const char *bytes, size_t size, size_t stride, char value)
{
	long count = 0;
	for (size_t at = 0; at < size; at += stride)
		count += bytes[at] == value;
	return count;
}

TEST(long_write_fills_the_holes_of_a_file_with_many_mappings)
{
	enum { PAGES = 4000, MAPPINGS = 10000 };
	int fd = memfd_create("holes", 0);
	for (long page = 0; page < PAGES; page += 2)
		ASSERT_EQ(pwrite(fd, "x", 1, page * PAGE), 1);
	const char *view = NULL;
	for (int i = 0; i < MAPPINGS; i++)
		ASSERT((view = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, PAGE)) != MAP_FAILED);
	char *data = memset(map_memory(PAGES * PAGE, MAP_PRIVATE), 'y', PAGES * PAGE);
	EXPECT_EQ(pwrite(fd, data, PAGES * PAGE, 0), PAGES * PAGE);
	EXPECT_EQ(view[0], 'y');
}

TEST(long_appends_do_not_mix)
{
	enum { WRITERS = 3, SIZE = 12 * MIB };
	pid_t writers[WRITERS];
	for (int i = 0; i < WRITERS; i++) {
		if ((writers[i] = fork()))
			continue;
		char *data = memset(map_memory(SIZE, MAP_PRIVATE), 'a' + i, SIZE);
		_exit(write(open("log", O_WRONLY | O_CREAT | O_APPEND, 0600), data, SIZE) != SIZE);
	}
	for (int i = 0; i < WRITERS; i++)
		EXPECT_EQ(test_wait(writers[i]), 0);
	int fd = open("log", O_RDONLY);
	char *part = map_memory(SIZE, MAP_PRIVATE);
	for (int i = 0; i < WRITERS; i++) {
		ASSERT_EQ(read(fd, part, SIZE), SIZE);
		EXPECT_EQ(count_of(part, SIZE, PAGE, part[0]), SIZE / PAGE);
	}
	EXPECT_EQ(read(fd, part, SIZE), 0);
}

TEST(long_write_stops_at_the_size_limit_without_a_signal)
{
	int fd = open("file", O_WRONLY | O_CREAT, 0600);
	ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * MIB, 2 * MIB}), 0);
	EXPECT_EQ(write(fd, map_memory(5 * MIB, MAP_PRIVATE), 5 * MIB), 2 * MIB);
}

TEST(long_read_ends_at_a_bad_page)
{
	int fd = open("file", O_RDWR | O_CREAT, 0600);
	char *buffer = memset(map_memory(6 * MIB, MAP_PRIVATE), 'z', 6 * MIB);
	ASSERT_EQ(write(fd, buffer, 6 * MIB), 6 * MIB);
	ASSERT_EQ(munmap(buffer + 3 * MIB, PAGE), 0);
	EXPECT_EQ(pread(fd, buffer, 6 * MIB, 0), 3 * MIB);
}

/* One page in each of many page tables. */
enum { SPARSE_PAGES = 600 };
#define SPARSE_STRIDE (2 * MIB)
#define SPARSE_BYTES (SPARSE_PAGES * SPARSE_STRIDE)

static char *map_sparse(char value)
{
	char *memory = map_memory(SPARSE_BYTES, MAP_PRIVATE);
	madvise(memory, SPARSE_BYTES, MADV_NOHUGEPAGE);
	for (long page = 0; page < SPARSE_PAGES; page++)
		memory[page * SPARSE_STRIDE] = value;
	return memory;
}

TEST(long_changes_of_a_wide_mapping_reach_all_of_it)
{
	char *memory = map_sparse(1), *last = memory + SPARSE_BYTES - SPARSE_STRIDE;
	int zeros = open("/dev/zero", O_RDONLY);
	ASSERT_EQ(mprotect(memory, SPARSE_BYTES, PROT_READ), 0);
	EXPECT_ERRNO(read(zeros, last, 1), EFAULT);
	EXPECT_EQ(count_of(memory, SPARSE_BYTES, SPARSE_STRIDE, 1), SPARSE_PAGES);
	ASSERT_EQ(madvise(memory, SPARSE_BYTES, MADV_DONTNEED), 0);
	EXPECT_EQ(count_of(memory, SPARSE_BYTES, SPARSE_STRIDE, 0), SPARSE_PAGES);
	ASSERT_EQ(munmap(memory, SPARSE_BYTES), 0);
	EXPECT_ERRNO(msync(last, PAGE, MS_ASYNC), ENOMEM);
}

TEST(long_remap_moves_every_page_to_any_offset_in_a_page_table)
{
	enum { PAGES = 1500, SIZE = PAGES * PAGE };
	char *memory = map_memory(SIZE, MAP_PRIVATE);
	for (long page = 0; page < PAGES; page++)
		*(long *)(memory + page * PAGE) = page + 1;
	for (long shift = 0; shift < 600; shift += 199) {
		char *target = map_memory(2 * SIZE, MAP_PRIVATE) + shift * PAGE;
		ASSERT((memory = mremap(memory, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, target)) == target);
		for (long page = 0; page < PAGES; page++)
			ASSERT_EQ(*(long *)(memory + page * PAGE), page + 1);
		EXPECT_EQ(memory[SIZE], 0);
	}
}

static volatile bool stop_churning;

static void *churn_mappings(void *unused)
{
	while (!stop_churning) {
		char *memory = map_memory(4 * PAGE, MAP_PRIVATE);
		*memory = 1;
		munmap(memory, 4 * PAGE);
	}
	return NULL;
}

TEST(long_fork_copies_everything_while_a_thread_maps_and_unmaps)
{
	char *memory = map_sparse(1);
	pthread_t thread;
	ASSERT_EQ(pthread_create(&thread, NULL, churn_mappings, NULL), 0);
	for (char round = 1; round < 4; round++) {
		pid_t child = fork();
		if (!child)
			_exit(count_of(memory, SPARSE_BYTES, SPARSE_STRIDE, round) != SPARSE_PAGES);
		for (long page = 0; page < SPARSE_PAGES; page++)
			memory[page * SPARSE_STRIDE]++;
		EXPECT_EQ(test_wait(child), 0);
	}
	stop_churning = true;
	pthread_join(thread, NULL);
}

TEST(long_unmap_of_many_mappings_leaves_its_neighbours)
{
	enum { PAGES = 6000 };
	char *memory = map_memory(PAGES * PAGE, MAP_PRIVATE), *last = memory + (PAGES - 1) * PAGE;
	*memory = *last = 1;
	for (long page = 1; page < PAGES - 1; page += 2)
		ASSERT_EQ(mprotect(memory + page * PAGE, PAGE, PROT_READ), 0);
	ASSERT_EQ(munmap(memory + PAGE, (PAGES - 2) * PAGE), 0);
	EXPECT_EQ(*memory + *last, 2);
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
	EXPECT(mmap(memory + PAGE, (PAGES - 2) * PAGE, PROT_NONE, flags, -1, 0) == memory + PAGE);
}

static void *read_until_replaced(void *memory)
{
	long wrong = 0;
	for (char seen = 1; seen == 1;) {
		seen = *(volatile char *)memory;
		wrong += seen != 1 && seen != 2;
	}
	return (void *)wrong;
}

TEST(long_fixed_mapping_shows_a_thread_the_old_page_or_the_new)
{
	char *memory = map_sparse(1);
	int fd = memfd_create("new", 0);
	ASSERT_EQ(write(fd, "\2", 1), 1);
	pthread_t reader, churner;
	ASSERT_EQ(pthread_create(&reader, NULL, read_until_replaced, memory), 0);
	ASSERT_EQ(pthread_create(&churner, NULL, churn_mappings, NULL), 0);
	ASSERT(mmap(memory, SPARSE_BYTES, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0) == memory);
	void *wrong;
	stop_churning = true;
	pthread_join(reader, &wrong);
	pthread_join(churner, NULL);
	EXPECT(!wrong);
	EXPECT_EQ(msync(memory, SPARSE_BYTES, MS_ASYNC), 0);
}

static void *refill_until_unmapped(void *memory)
{
	for (int zeros = open("/dev/zero", O_RDONLY); read(zeros, memory, 1) == 1;)
		continue;
	return NULL;
}

TEST(long_unmap_leaves_no_page_that_a_call_brought_back_meanwhile)
{
	enum { PAGES = 20000 };
	char *memory = map_memory(SPARSE_BYTES + PAGES * PAGE, MAP_PRIVATE);
	madvise(memory, SPARSE_BYTES, MADV_NOHUGEPAGE);
	for (long page = 0; page < SPARSE_PAGES; page++)
		memory[page * SPARSE_STRIDE] = 1;
	for (long page = 0; page < PAGES; page += 2)
		ASSERT_EQ(mprotect(memory + SPARSE_BYTES + page * PAGE, PAGE, PROT_READ), 0);
	int fd = memfd_create("new", 0);
	ASSERT_EQ(write(fd, "\2", 1), 1);
	pthread_t thread;
	ASSERT_EQ(pthread_create(&thread, NULL, refill_until_unmapped, memory), 0);
	usleep(10000);
	ASSERT_EQ(munmap(memory, SPARSE_BYTES + PAGES * PAGE), 0);
	pthread_join(thread, NULL);
	ASSERT(mmap(memory, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) == memory);
	EXPECT_EQ(*memory, 2);
}

TEST(long_description_of_an_epoll_set_names_every_item)
{
	enum { ITEMS = 500 };
	int set = epoll_create1(0), ends[2], count = 0;
	ASSERT_EQ(pipe(ends), 0);
	for (int i = 0; i < ITEMS; i++)
		ASSERT_EQ(epoll_ctl(set, EPOLL_CTL_ADD, dup(ends[0]), &(struct epoll_event){EPOLLIN}), 0);
	char line[200];
	snprintf(line, sizeof line, "/proc/self/fdinfo/%d", set);
	for (FILE *info = fopen(line, "r"); fgets(line, sizeof line, info);)
		count += strncmp(line, "tfd:", 4) == 0;
	EXPECT_EQ(count, ITEMS);
}

TEST_HELPER(pause_after_exec)
{
	return write(1, "", 1) != 1 || pause();
}

/* Otherwise a user could open a process's memory as it starts a setuid program, and then write to that program. */
TEST(long_exec_cuts_off_proc_files_that_were_opened_before_its_end)
{
	int ready[2], early = -1;
	ASSERT_EQ(pipe(ready), 0);
	char name[16], path[64], byte;
	prctl(PR_SET_NAME, "before");
	pid_t child = fork();
	if (!child) {
		pthread_t thread;
		for (int i = 0; i < 20000; i++)
			mprotect(map_memory(PAGE, MAP_PRIVATE), PAGE, i % 2 ? PROT_READ : PROT_NONE);
		pthread_create(&thread, NULL, churn_mappings, NULL);
		dup2(ready[1], 1);
		execle("/proc/self/exe", "after", "--helper", "pause_after_exec", NULL, (char *[]){"NEW=1", NULL});
		_exit(1);
	}
	close(ready[1]);
	snprintf(path, sizeof path, "/proc/%d/comm", child);
	int comm = open(path, O_RDONLY);
	snprintf(path, sizeof path, "/proc/%d/environ", child);
	for (struct pollfd over = {ready[0], POLLIN}; !poll(&over, 1, 0);) {
		int fd = open(path, O_RDONLY);
		bool is_early = fd >= 0 && pread(comm, name, sizeof name, 0) > 0 && name[0] == 'b';
		close(is_early ? early : fd);
		early = is_early ? fd : early;
	}
	ASSERT_EQ(read(ready[0], &byte, 1), 1);
	EXPECT(read(early, &byte, 1) <= 0);
	kill(child, SIGKILL);
	test_wait(child);
}
