/* A mapping that has changed is never seen as it was: not by the caller, a running thread, or a later process. */
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/harness.h"

#define PAGE 4096L
#define HUGE_PAGE (2L << 20)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static __thread sigjmp_buf escape;

static void escape_fault(int signal)
{
	siglongjmp(escape, signal);
}

static void catch_faults(void)
{
	struct sigaction action = {.sa_handler = escape_fault, .sa_flags = SA_NODEFER};
	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGBUS, &action, NULL);
}

/* The byte, or a negated signal. */
static int load(const volatile uint8_t *address)
{
	int signal = sigsetjmp(escape, 0);
	return signal ? -signal : *address;
}

static bool can_store(volatile uint8_t *address)
{
	if (sigsetjmp(escape, 0))
		return false;
	*address = 1;
	return true;
}

/* Each page holds its number, plus one. */
static int numbered_file(int pages)
{
	int fd = memfd_create("pages", 0);
	ASSERT_EQ(ftruncate(fd, pages * PAGE), 0);
	for (int i = 0; i < pages; i++)
		ASSERT_EQ(pwrite(fd, &(uint8_t){i + 1}, 1, i * PAGE), 1);
	return fd;
}

TEST(remapping_shows_the_new_page_at_once)
{
	int fd = numbered_file(16);
	uint8_t *place = mmap(NULL, 16 * PAGE, PROT_READ, MAP_SHARED, fd, 0);
	for (int round = 0; round < 200; round++) {
		uint8_t *page = place + round * 7 % 16 * PAGE;
		ASSERT(load(page) > 0);
		ASSERT(mmap(page, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, round % 13 * PAGE) == page);
		ASSERT_EQ(load(page), round % 13 + 1);
	}
}

TEST(remapping_a_host_file_shows_the_new_page_whether_or_not_it_was_read)
{
	enum { PAGES = 16 };
	int fd = open("/bin/sh", O_RDONLY);
	uint8_t *place = mmap(NULL, PAGES * PAGE, PROT_READ, MAP_PRIVATE, fd, 0), wanted[PAGE];
	for (long shift = 1; shift < 8; shift++) {
		ASSERT(mmap(place, PAGES * PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, shift * PAGE) == place);
		for (long i = 0; i < PAGES; i += shift % 3 + 1) {
			ASSERT_EQ(pread(fd, wanted, PAGE, (shift + i) * PAGE), PAGE);
			ASSERT_EQ(memcmp(place + i * PAGE, wanted, PAGE), 0);
		}
	}
}

TEST(remapping_part_of_a_huge_page_leaves_the_rest)
{
	catch_faults();
	uint8_t *area = mmap(NULL, 5 * HUGE_PAGE, READ_WRITE, ANONYMOUS, -1, 0);
	memset(area, 7, 5 * HUGE_PAGE);
	uint8_t *middle = area + 3 * HUGE_PAGE + 9 * PAGE;
	ASSERT_EQ(mprotect(middle, PAGE, PROT_READ), 0);
	EXPECT(!can_store(middle) && can_store(middle - 1) && can_store(middle + PAGE));
	ASSERT_EQ(munmap(middle, PAGE), 0);
	EXPECT_EQ(load(middle), -SIGSEGV);
	EXPECT_EQ(load(middle + PAGE + 1), 7);
	ASSERT_EQ(munmap(area, 5 * HUGE_PAGE), 0);
	for (long offset = 0; offset < 5 * HUGE_PAGE; offset += HUGE_PAGE / 4)
		EXPECT_EQ(load(area + offset), -SIGSEGV);
}

static uint8_t *watched;
static volatile int promised, seen, stale_reads;

/* Makes no syscall, so only the kernel can have told its processor of a change. */
static void *watch_page(void *last)
{
	while (seen < (long)last) {
		int at_least = promised, value = *(volatile uint8_t *)watched;
		stale_reads += value < at_least;
		seen = at_least;
	}
	return NULL;
}

TEST(remapping_binds_a_running_thread_before_it_returns)
{
	enum { ROUNDS = 60 };
	int fd = numbered_file(ROUNDS);
	watched = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0);
	pthread_t thread;
	ASSERT_EQ(pthread_create(&thread, NULL, watch_page, (void *)ROUNDS), 0);
	for (int round = 0; round < ROUNDS; round++) {
		ASSERT(mmap(watched, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, round * PAGE) == watched);
		for (promised = round + 1; seen != promised;)
			usleep(50);
	}
	pthread_join(thread, NULL);
	EXPECT_EQ(stale_reads, 0);
}

/* Each child's page tables are likely to be made of the last one's. */
TEST(remapping_leaves_nothing_of_an_ended_process)
{
	enum { PLACES = 4, PAGES = 16 };
	catch_faults();
	for (int round = 0; round < 2 * PLACES; round++) {
		pid_t child = fork();
		if (child == 0) {
			for (long place = 0; place < PLACES; place++) {
				uint8_t *base = (uint8_t *)0x200000000000 + (place << 30);
				uint8_t *own = base + round % PLACES * HUGE_PAGE + round % 2 * PAGES * PAGE;
				ASSERT(mmap(own, PAGES * PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) ==
				       own);
				for (long i = 0; i < PAGES; i++)
					ASSERT(load(own + i * PAGE) == 0 && can_store(own + i * PAGE));
				for (long other = 0; other < 2L * PLACES; other++) {
					uint8_t *start = base + other / 2 * HUGE_PAGE + other % 2 * PAGES * PAGE;
					ASSERT(start == own || load(start) == -SIGSEGV);
				}
			}
			_exit(0);
		}
		ASSERT_EQ(test_wait(child), 0);
	}
}

static void *volatile bus_address;

static void note_bus_error(int signal, siginfo_t *info, void *context)
{
	bus_address = info->si_addr;
	siglongjmp(escape, signal);
}

TEST(remapping_far_past_a_host_files_end_gives_a_bus_error_there)
{
	sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = note_bus_error, .sa_flags = SA_SIGINFO | SA_NODEFER},
		  NULL);
	uint8_t *file = mmap(NULL, 1L << 36, PROT_READ, MAP_PRIVATE, open("/bin/sh", O_RDONLY), 0);
	ASSERT(file != MAP_FAILED);
	for (int shift = 26; shift < 36; shift += 3) {
		EXPECT_EQ(load(file + (1L << shift) + 5), -SIGBUS);
		EXPECT(bus_address == file + (1L << shift) + 5);
		EXPECT_EQ(load(file + 1), 'E');
	}
}
