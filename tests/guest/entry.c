/* The ways into the kernel, and what they must leave alone. Loops are long enough for call sites to be rewritten. */
#include <asm/prctl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "tests/support/harness.h"

enum { HOT = 200 };

/* One site is followed by padding, and one only preceded by its number. Both return rcx and r11 in result[]. */
long padded_getpid(uint64_t result[2]), crowded_getpid(uint64_t result[2]);
extern const char padded_return[], crowded_return[], entry_sites_end[];
__asm__(".text\n.balign 4096\n"
	"padded_getpid: push $39\n pop %rax\n stc\n syscall\n"
	"padded_return: mov %rcx, (%rdi)\n mov %r11, 8(%rdi)\n adc $-1, %rax\n ret\n .balign 16\n"
	"crowded_getpid: .rept 20\n lea 0(%rdi), %rdi\n .endr\n stc\n mov $39, %eax\n syscall\n"
	"crowded_return: .rept 60\n lea 0(%rdi), %rdi\n .endr\n mov %rcx, (%rdi)\n mov %r11, 8(%rdi)\n adc $-1, %rax\n "
	"ret\n"
	"entry_sites_end:");

static void call_both_sites(int times)
{
	pid_t pid = getpid();
	for (int i = 0; i < times; i++) {
		uint64_t result[2];
		ASSERT_EQ(padded_getpid(result), pid);
		ASSERT(result[0] == (uintptr_t)padded_return && result[1] & 1);
		ASSERT_EQ(crowded_getpid(result), pid);
		ASSERT(result[0] == (uintptr_t)crowded_return && result[1] & 1);
	}
}

TEST(entry_hot_sites_behave_like_the_instruction)
{
	call_both_sites(HOT);
	pid_t child = fork();
	if (child == 0) {
		call_both_sites(HOT);
		_exit(0);
	}
	EXPECT_EQ(test_wait(child), 0);
}

static void *call_sites_in_thread(void *unused)
{
	call_both_sites(5 * HOT);
	return NULL;
}

TEST(entry_sites_turn_hot_under_many_threads)
{
	pthread_t threads[24];
	for (int i = 0; i < 24; i++)
		ASSERT_EQ(pthread_create(&threads[i], NULL, call_sites_in_thread, NULL), 0);
	for (int i = 0; i < 24; i++)
		pthread_join(threads[i], NULL);
}

static volatile int started_threads;

static void *spin_until_all_started(void *count)
{
	__atomic_add_fetch(&started_threads, 1, __ATOMIC_SEQ_CST);
	while (started_threads < (long)count)
		continue;
	return NULL;
}

TEST(entry_busy_threads_all_get_a_turn)
{
	enum { THREADS = 12 };
	pthread_t threads[THREADS];
	for (int i = 0; i < THREADS; i++)
		ASSERT_EQ(pthread_create(&threads[i], NULL, spin_until_all_started, (void *)THREADS), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	EXPECT_EQ(started_threads, THREADS);
}

static volatile int ticks, foreign_addresses;
extern const char program_start[] __asm__("__executable_start"), program_end[] __asm__("etext");

static void check_address(int signal, siginfo_t *info, void *context)
{
	const char *address = (const char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	foreign_addresses += address < program_start || address >= program_end;
	if (++ticks == 300) /* on a slow machine the handlers could leave no time for anything else */
		setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

TEST(entry_handlers_see_only_the_programs_addresses)
{
	sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = check_address, .sa_flags = SA_SIGINFO}, NULL);
	ASSERT_EQ(setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL), 0);
	while (ticks < 300)
		call_both_sites(10);
	EXPECT_EQ(foreign_addresses, 0);
}

TEST(entry_leaves_a_gs_base_to_the_program)
{
	static uint64_t marker = 0x1234;
	uint64_t seen;
	call_both_sites(HOT);
	ASSERT_EQ(syscall(SYS_arch_prctl, ARCH_SET_GS, &marker), 0);
	call_both_sites(HOT);
	__asm__ volatile("mov %%gs:0, %0" : "=r"(seen));
	EXPECT_EQ(seen, marker);
}

static void count_step(int signal)
{
	ticks++;
}

TEST(entry_hot_sites_can_be_single_stepped)
{
	call_both_sites(HOT);
	signal(SIGTRAP, count_step);
	__builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | 0x100);
	call_both_sites(2);
	__builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~0x100UL);
	EXPECT(ticks > 100);
}

TEST(entry_generated_code_is_never_changed)
{
	static const uint8_t code[16] = {0xb8, SYS_getpid, 0,	 0,    0,    0x0f, 0x05, 0xc3,
					 0xcc, 0xcc,	   0xcc, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc};
	uint8_t *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(page, code, sizeof code);
	ASSERT_EQ(mprotect(page, 4096, PROT_READ | PROT_EXEC), 0);
	for (int i = 0; i < HOT; i++)
		ASSERT_EQ(((long (*)(void))page)(), getpid());
	EXPECT_EQ(memcmp(page, code, sizeof code), 0);
}

static long nanoseconds(struct timespec time)
{
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

TEST(entry_vdso_and_syscall_tell_one_time)
{
	EXPECT(getauxval(AT_SYSINFO_EHDR));
	for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_MONOTONIC; clock++) {
		for (int i = 0; i < 2000; i++) {
			struct timespec before, during, after;
			clock_gettime(clock, &before);
			syscall(SYS_clock_gettime, (long)clock, &during);
			clock_gettime(clock, &after);
			ASSERT(nanoseconds(before) <= nanoseconds(during) && nanoseconds(during) <= nanoseconds(after));
		}
	}
}

TEST(entry_vsyscall_page_reaches_the_same_kernel)
{
	pid_t child = fork();
	if (child == 0) {
		struct timeval now;
		long result = ((long (*)(struct timeval *, void *))0xffffffffff600000)(&now, NULL);
		_exit(result != 0 || now.tv_sec < time(NULL) - 60);
	}
	int status = test_wait(child);
	if (status == 128 + SIGSEGV)
		test_skip("the host has no vsyscall page");
	EXPECT_EQ(status, 0);
}
