/*
 * Calls that take long, and so must work in steps. Here they must give the right result; the sanitized sentry's
 * watchdog fails any that holds up the kernel.
 */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/harness.h"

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
