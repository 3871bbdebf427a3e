#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/harness.h"

#define PAGE 4096L
#define MIB (1L << 20)
#define READ_WRITE (PROT_READ | PROT_WRITE)

static char *map_anonymous(long size, int prot, int flags)
{
	char *area = mmap(NULL, size, prot, MAP_ANONYMOUS | flags, -1, 0);
	ASSERT(area != MAP_FAILED);
	return area;
}

static int file_of(char byte, long size)
{
	int fd = open("data", O_CREAT | O_RDWR | O_TRUNC, 0600);
	char *bytes = malloc(size);
	ASSERT(bytes);
	memset(bytes, byte, size);
	ASSERT_EQ(write(fd, bytes, size), size);
	free(bytes);
	return fd;
}

static sigjmp_buf recovery;
static siginfo_t last_fault;

static void recover(int signal, siginfo_t *info, void *context)
{
	last_fault = *info;
	siglongjmp(recovery, 1);
}

enum touch { READ, WRITE, EXECUTE };

/* Returns 0, or the signal times 100 plus its code. */
static int touch(volatile char *address, enum touch how)
{
	struct sigaction action = {.sa_sigaction = recover, .sa_flags = SA_SIGINFO};
	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGBUS, &action, NULL);
	if (sigsetjmp(recovery, 1)) {
		EXPECT(last_fault.si_addr == address);
		return last_fault.si_signo * 100 + last_fault.si_code;
	}
	if (how == EXECUTE)
		((void (*)(void))address)();
	else if (how == WRITE)
		*address = 1; // NOLINT(clang-analyzer-core.NullDereference): the fault is the point
	else
		(void)*address;
	return 0;
}

enum {
	UNMAPPED = SIGSEGV * 100 + SEGV_MAPERR,
	DENIED = SIGSEGV * 100 + SEGV_ACCERR,
	PAST_END = SIGBUS * 100 + BUS_ADRERR
};

TEST(memory_faults_name_their_cause)
{
	char *area = map_anonymous(4 * PAGE, READ_WRITE, MAP_PRIVATE);
	area[0] = area[PAGE] = (char)0xc3;
	ASSERT_EQ(mprotect(area + PAGE, PAGE, PROT_READ | PROT_EXEC), 0);
	ASSERT_EQ(mprotect(area + 2 * PAGE, PAGE, PROT_NONE), 0);
	ASSERT_EQ(munmap(area + 3 * PAGE, PAGE), 0);
	EXPECT_EQ(touch(area, EXECUTE), DENIED);
	EXPECT_EQ(touch(area + PAGE, EXECUTE), 0);
	EXPECT_EQ(touch(area + PAGE + 9, WRITE), DENIED);
	EXPECT_EQ(touch(area + 2 * PAGE, READ), DENIED);
	EXPECT_EQ(touch(area + 3 * PAGE, READ), UNMAPPED);
	EXPECT_EQ(touch(NULL, WRITE), UNMAPPED);
	EXPECT_EQ(touch(map_anonymous(MIB, PROT_READ, MAP_PRIVATE) + 5, WRITE), DENIED);
}

TEST(memory_calls_report_errors_as_linux_does)
{
	char *area = map_anonymous(3 * PAGE, READ_WRITE, MAP_PRIVATE);
	int private = MAP_PRIVATE | MAP_ANONYMOUS, read_only = open(test_binary(), O_RDONLY);
	EXPECT_ERRNO(mmap(NULL, 0, PROT_READ, private, -1, 0), EINVAL);
	EXPECT_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_ANONYMOUS, -1, 0), EINVAL);
	EXPECT_ERRNO(mmap(NULL, -PAGE, PROT_READ, private, -1, 0), ENOMEM);
	EXPECT_ERRNO(mmap(NULL, 1L << 46, READ_WRITE, private, -1, 0), ENOMEM);
	EXPECT_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, -1, 0), EBADF);
	EXPECT_ERRNO(mmap(area + 1, PAGE, PROT_READ, private | MAP_FIXED, -1, 0), EINVAL);
	EXPECT_ERRNO(mmap(area, PAGE, PROT_READ, private | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
	EXPECT_ERRNO(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, read_only, 0), EACCES);
	EXPECT_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open(".", O_RDONLY), 0), ENODEV);
	EXPECT_ERRNO(mprotect(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, read_only, 0), PAGE, READ_WRITE), EACCES);
	EXPECT_ERRNO(munmap(area + 1, PAGE), EINVAL);
	EXPECT_ERRNO(munmap(area, 0), EINVAL);
	ASSERT_EQ(munmap(area + PAGE, PAGE), 0);
	EXPECT_ERRNO(mprotect(area, 3 * PAGE, PROT_READ), ENOMEM);
	EXPECT_ERRNO(madvise(area, 3 * PAGE, MADV_DONTNEED), ENOMEM);
	EXPECT_ERRNO(msync(area, 3 * PAGE, MS_SYNC), ENOMEM);
	EXPECT_ERRNO(mremap(area + PAGE, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
	EXPECT_ERRNO(mremap(area, PAGE, 3 * PAGE, 0), ENOMEM);
}

TEST(memory_that_was_freed_comes_back_zeroed)
{
	for (int round = 0; round < 4; round++) {
		char *area = map_anonymous(8 * MIB, READ_WRITE, MAP_PRIVATE);
		for (long at = round; at < 8 * MIB; at += 1000)
			ASSERT_EQ(area[at], 0);
		memset(area, 0xff, 8 * MIB);
		ASSERT_EQ(madvise(area + PAGE, PAGE, MADV_DONTNEED), 0);
		EXPECT(area[PAGE - 1] && !area[PAGE] && area[2 * PAGE]);
		ASSERT_EQ(munmap(area, 8 * MIB), 0);
	}
}

static void check_fork_separates(long size)
{
	char *private = map_anonymous(size, READ_WRITE, MAP_PRIVATE),
	     *shared = map_anonymous(size, READ_WRITE, MAP_SHARED);
	int to_child[2];
	ASSERT_EQ(pipe(to_child), 0);
	memset(private, 'p', size);
	pid_t child = fork();
	if (child == 0) {
		ASSERT_EQ(read(to_child[0], private + PAGE, 1), 1);
		EXPECT(private[0] == 'p' && private[size - 1] == 'p' && shared[size - 1] == 's');
		private[size / 2] = shared[0] = 'c';
		_exit(0);
	}
	private[0] = private[size - 1] = 'P';
	shared[size - 1] = 's';
	ASSERT_EQ(write(to_child[1], "k", 1), 1);
	EXPECT_EQ(test_wait(child), 0);
	EXPECT(private[PAGE] == 'p' && private[size / 2] == 'p' && shared[0] == 'c');
}

TEST(memory_of_small_and_large_forks_is_separate)
{
	check_fork_separates(16 * PAGE);
	check_fork_separates(16 * MIB);
}

enum { COUNTER_PAGES = 64 };
static volatile bool stop_counting;

static void *count_on_every_page(void *area)
{
	long rounds = 0;
	for (; !stop_counting; rounds++)
		for (long page = 0; page < COUNTER_PAGES; page++)
			++*(volatile long *)((char *)area + page * PAGE);
	return (void *)rounds;
}

TEST(memory_fork_loses_no_write_of_a_running_thread)
{
	char *area = map_anonymous(COUNTER_PAGES * PAGE, READ_WRITE, MAP_PRIVATE);
	pthread_t counter;
	ASSERT_EQ(pthread_create(&counter, NULL, count_on_every_page, area), 0);
	for (int i = 0; i < 40; i++) {
		pid_t child = fork();
		if (child == 0)
			_exit(0);
		ASSERT_EQ(test_wait(child), 0);
	}
	stop_counting = true;
	void *rounds;
	pthread_join(counter, &rounds);
	for (long page = 0; page < COUNTER_PAGES; page++)
		ASSERT_EQ(*(long *)(area + page * PAGE), (long)rounds);
}

TEST(memory_fork_honours_advice)
{
	char *area = map_anonymous(2 * PAGE, READ_WRITE, MAP_PRIVATE);
	area[0] = area[PAGE] = 7;
	ASSERT_EQ(madvise(area, PAGE, MADV_WIPEONFORK), 0);
	ASSERT_EQ(madvise(area + PAGE, PAGE, MADV_DONTFORK), 0);
	pid_t child = fork();
	if (child == 0)
		_exit(area[0] != 0 || touch(area + PAGE, READ) != UNMAPPED);
	EXPECT_EQ(test_wait(child), 0);
	EXPECT_EQ(area[0], 7);
}

TEST(memory_maps_follow_their_file)
{
	int fd = file_of('a', 3 * PAGE);
	char *shared = mmap(NULL, 4 * PAGE, READ_WRITE, MAP_SHARED, fd, 0), byte;
	char *private = mmap(NULL, 4 * PAGE, PROT_READ, MAP_PRIVATE, fd, 0);
	ASSERT(shared != MAP_FAILED && private != MAP_FAILED);
	shared[1] = 'b';
	EXPECT(pread(fd, &byte, 1, 1) == 1 && byte == 'b');
	ASSERT_EQ(pwrite(fd, "c", 1, PAGE), 1);
	EXPECT(shared[PAGE] == 'c' && private[PAGE] == 'c');
	ASSERT_EQ(mprotect(private, 4 * PAGE, READ_WRITE), 0);
	private[0] = private[2 * PAGE] = 'p';
	EXPECT_EQ(shared[0], 'a');
	EXPECT_EQ(touch(shared + 3 * PAGE, READ), PAST_END);
	EXPECT_ERRNO(pwrite(fd, shared + 3 * PAGE, 1, 0), EFAULT);
	ASSERT_EQ(ftruncate(fd, 2), 0);
	EXPECT_EQ(touch(shared + PAGE, READ), PAST_END);
	EXPECT_EQ(touch(private + 2 * PAGE, READ), PAST_END);
	EXPECT(shared[1] == 'b' && shared[2] == 0 && private[0] == 'p');
	ASSERT_EQ(ftruncate(fd, 4 * PAGE), 0);
	EXPECT_EQ(shared[3 * PAGE], 0);
}

TEST(memory_private_pages_of_a_file_show_its_later_writes)
{
	int fd = file_of('a', 4 * PAGE);
	volatile char *private = mmap(NULL, 4 * PAGE, READ_WRITE, MAP_PRIVATE, fd, 0);
	private[0] = 'p';
	ASSERT_EQ(pwrite(fd, "b", 1, PAGE), 1);
	EXPECT_EQ(private[PAGE], 'b');
}

TEST(memory_private_writes_to_a_program_stay_private)
{
	int fd = open("/bin/sh", O_RDONLY);
	char *image = mmap(NULL, 16 * PAGE, READ_WRITE, MAP_PRIVATE, fd, 0), byte;
	image[1] = 'x';
	EXPECT(pread(fd, &byte, 1, 1) == 1 && byte == 'E');
	ASSERT_EQ(madvise(image, PAGE, MADV_DONTNEED), 0);
	EXPECT_EQ(image[1], 'E');
}

TEST(memory_mremap_keeps_contents)
{
	char *area = map_anonymous(3 * MIB, READ_WRITE, MAP_PRIVATE),
	     *target = map_anonymous(8 * MIB, PROT_NONE, MAP_PRIVATE);
	memset(area, 5, 3 * MIB);
	ASSERT(mremap(area, 3 * MIB, MIB, 0) == area);
	ASSERT(mremap(area, MIB, 2 * MIB, 0) == area);
	EXPECT(area[MIB - 1] == 5 && area[MIB] == 0);
	target += PAGE;
	ASSERT(mremap(area, 2 * MIB, 4 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
	EXPECT(target[0] == 5 && target[MIB - 1] == 5 && target[4 * MIB - 1] == 0);
	EXPECT_EQ(touch(area, READ), UNMAPPED);
	char *shared = map_anonymous(PAGE, READ_WRITE, MAP_SHARED), *twin = mremap(shared, 0, PAGE, MREMAP_MAYMOVE);
	ASSERT(twin != MAP_FAILED);
	*(volatile char *)shared = 9;
	EXPECT_EQ(*(volatile char *)twin, 9);
}

TEST(memory_brk_grows_and_shrinks)
{
	long start = (syscall(SYS_brk, 0L) + PAGE - 1) & -PAGE;
	ASSERT_EQ(syscall(SYS_brk, start + MIB), start + MIB);
	memset((char *)start, 1, MIB);
	ASSERT_EQ(syscall(SYS_brk, start + PAGE), start + PAGE);
	EXPECT_EQ(touch((char *)start + PAGE, READ), UNMAPPED);
	ASSERT_EQ(syscall(SYS_brk, start + MIB), start + MIB);
	EXPECT(((char *)start)[0] == 1 && ((char *)start)[PAGE] == 0);
	EXPECT_EQ(syscall(SYS_brk, -PAGE), start + MIB);
}

TEST(memory_stack_grows_to_its_limit)
{
	char *here = __builtin_frame_address(0);
	struct rlimit limit;
	getrlimit(RLIMIT_STACK, &limit);
	limit.rlim_cur = 4 * MIB;
	ASSERT_EQ(setrlimit(RLIMIT_STACK, &limit), 0);
	EXPECT_EQ(getcwd(here - 2 * MIB, PAGE), here - 2 * MIB);
	EXPECT_EQ(touch(here - 3 * MIB, WRITE), 0);
	EXPECT_EQ(touch(here - 5 * MIB, WRITE), UNMAPPED);
}

TEST(memory_address_space_limit_acts)
{
	ASSERT_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){256 * MIB, 256 * MIB}), 0);
	EXPECT_ERRNO(mmap(NULL, 512 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
	map_anonymous(16 * MIB, PROT_NONE, MAP_PRIVATE);
}

TEST(memory_reservations_cost_nothing)
{
	char *area = map_anonymous(1L << 44, READ_WRITE, MAP_PRIVATE | MAP_NORESERVE);
	for (long i = 0; i < 256; i++)
		area[i << 36] = (char)i;
	for (long i = 0; i < 256; i++)
		ASSERT_EQ(area[i << 36], (char)i);
	unsigned char resident[2];
	EXPECT(mincore(area, PAGE, resident) == 0 && mincore(area + 64 * MIB, PAGE, resident + 1) == 0);
	EXPECT(resident[0] & 1 && !(resident[1] & 1));
	EXPECT_EQ(munmap(area, 1L << 44), 0);
}

TEST(memory_that_is_only_read_costs_nothing)
{
	long size = 1280L << 20, sum = 0; /* more than the default limit */
	volatile char *area = map_anonymous(size, READ_WRITE, MAP_PRIVATE | MAP_NORESERVE);
	for (long at = 0; at < size; at += 16 * PAGE)
		sum += area[at];
	area[size - 16 * PAGE] = 1;
	EXPECT(sum == 0 && area[size - 16 * PAGE] == 1 && area[size - 80 * PAGE] == 0);
}

/* Seeded, against a model of each page's first byte. */
TEST(memory_survives_a_long_run_of_changes)
{
	enum { PAGES = 700 };
	char *area = map_anonymous(PAGES * PAGE, READ_WRITE, MAP_PRIVATE), want[PAGES] = {0};
	unsigned seed = 1;
	for (int step = 0; step < 3000; step++) {
		long first = rand_r(&seed) % PAGES, count = 1 + rand_r(&seed) % (PAGES - first) % 40,
		     action = rand_r(&seed) % 4;
		char *start = area + first * PAGE;
		if (action == 0)
			ASSERT(mmap(start, count * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
			       start);
		if (action == 1)
			ASSERT_EQ(madvise(start, count * PAGE, MADV_DONTNEED), 0);
		if (action < 2)
			memset(want + first, 0, count);
		ASSERT_EQ(mprotect(start, count * PAGE, action == 2 ? READ_WRITE : PROT_READ), 0);
		for (long page = first; page < first + count; page++) {
			ASSERT_EQ(area[page * PAGE], want[page]);
			if (action == 2)
				area[page * PAGE] = want[page] = (char)step;
		}
	}
}

TEST(memory_that_is_sealed_stays_as_it_is)
{
	enum { MSEAL = 462 };
	char *area = map_anonymous(2 * PAGE, PROT_READ, MAP_PRIVATE);
	if (syscall(MSEAL, area, PAGE, 0L) < 0 && errno == ENOSYS)
		test_skip("this kernel lacks mseal");
	EXPECT_ERRNO(munmap(area, 2 * PAGE), EPERM);
	EXPECT_ERRNO(mprotect(area, PAGE, READ_WRITE), EPERM);
	EXPECT_ERRNO(madvise(area, PAGE, MADV_DONTNEED), EPERM);
	EXPECT_ERRNO(mremap(area, PAGE, 4 * PAGE, MREMAP_MAYMOVE), EPERM);
	EXPECT_ERRNO(mmap(area, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), EPERM);
	EXPECT_EQ(munmap(area + PAGE, PAGE), 0);
}

TEST(memory_pages_of_a_shared_map_can_be_rearranged)
{
	char *area = map_anonymous(2 * PAGE, READ_WRITE, MAP_SHARED);
	area[PAGE] = 3;
	ASSERT_EQ(remap_file_pages(area, PAGE, 0, 1, 0), 0);
	EXPECT_EQ(area[0], 3);
}
