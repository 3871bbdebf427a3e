/* Limits, usage, prctl, scheduling, and what a task is told of its machine. */
#include <asm/prctl.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/times.h>
#include <sys/utsname.h>
#include <time.h>

#include "abi/scheduling.h"
#include "tests/guest/children.h"

TEST(task_limits_can_be_lowered_but_not_raised)
{
	struct rlimit limit;
	EXPECT_ERRNO(setrlimit(RLIMIT_NOFILE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}), EPERM);
	give_up_root();
	ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){50, 60}), 0);
	EXPECT_ERRNO(setrlimit(RLIMIT_NOFILE, &(struct rlimit){61, 60}), EINVAL);
	EXPECT_ERRNO(setrlimit(RLIMIT_NOFILE, &(struct rlimit){50, 61}), EPERM);
	EXPECT_ERRNO(syscall(SYS_getrlimit, (long)RLIM_NLIMITS, &limit), EINVAL);
	EXPECT_ERRNO(syscall(SYS_getrlimit, 0L, NULL), EFAULT);
	EXPECT_ERRNO(prlimit(UNUSED_PID, RLIMIT_NOFILE, NULL, &limit), ESRCH);

	pid_t child = CHILD(sleep_forever());
	EXPECT(prlimit(child, RLIMIT_NOFILE, &(struct rlimit){5, 6}, &limit) == 0 && limit.rlim_cur == 50);
	EXPECT(prlimit(child, RLIMIT_NOFILE, NULL, &limit) == 0 && limit.rlim_max == 6);
	EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_max == 60);
	end_child(child);
}

static long microseconds_used(const struct rusage *usage)
{
	return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000 + usage->ru_utime.tv_usec +
	       usage->ru_stime.tv_usec;
}

static void use_memory_and_time(void)
{
	volatile char *block = malloc(16 << 20);
	for (int i = 0; i < 16 << 20; i += 4096)
		block[i] = 1;
	while (clock() < 40000)
		continue;
	usleep(1000);
}

TEST(task_usage_passes_to_the_parent_that_waits)
{
	struct rusage waited, children;
	pid_t child = CHILD(use_memory_and_time());
	EXPECT(getrusage(RUSAGE_CHILDREN, &children) == 0 && microseconds_used(&children) == 0);
	ASSERT_EQ(wait4(child, NULL, 0, &waited), child);
	EXPECT(microseconds_used(&waited) >= 30000 && waited.ru_maxrss >= 15 << 10);
	EXPECT(waited.ru_minflt > 0 && waited.ru_nvcsw > 0);
	EXPECT(getrusage(RUSAGE_CHILDREN, &children) == 0 && microseconds_used(&children) >= 30000);
	struct tms ticks;
	EXPECT(times(&ticks) != -1 && ticks.tms_cutime + ticks.tms_cstime >= 2);
	EXPECT_ERRNO(getrusage(5, &children), EINVAL);
}

static void *rename_self(void *unused)
{
	char name[16];
	EXPECT(prctl(PR_GET_NAME, name) == 0 && strcmp(name, "fifteen-letters") == 0);
	prctl(PR_SET_NAME, "other");
	return NULL;
}

TEST(task_name_belongs_to_one_thread)
{
	pthread_t thread;
	char name[16];
	ASSERT_EQ(prctl(PR_SET_NAME, "fifteen-letters-and-more"), 0);
	ASSERT(pthread_create(&thread, NULL, rename_self, NULL) == 0 && pthread_join(thread, NULL) == 0);
	prctl(PR_GET_NAME, name);
	EXPECT_STREQ(name, "fifteen-letters");
	EXPECT_ERRNO(prctl(PR_SET_NAME, 8L), EFAULT);
}

TEST(task_prctl_checks_its_arguments)
{
	EXPECT_ERRNO(prctl(9999), EINVAL);
	EXPECT_ERRNO(prctl(PR_SET_PDEATHSIG, 65L), EINVAL);
	EXPECT_ERRNO(prctl(PR_SET_DUMPABLE, 2L), EINVAL);
	EXPECT_ERRNO(prctl(PR_SET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L), EINVAL);
	EXPECT_ERRNO(prctl(PR_CAPBSET_READ, 64L), EINVAL);
	EXPECT(prctl(PR_SET_TIMERSLACK, 777L) == 0 && prctl(PR_GET_TIMERSLACK) == 777);
	EXPECT_EQ(test_wait(CHILD(_exit(prctl(PR_SET_TIMERSLACK, 0L) || prctl(PR_GET_TIMERSLACK) != 777))), 0);
}

TEST(task_gs_base_is_the_guests_own)
{
	static const long word = 0x1234;
	long base = -1, seen;
	for (int i = 0; i < 1000; i++)
		getppid();
	EXPECT(syscall(SYS_arch_prctl, ARCH_GET_GS, &base) == 0 && base == 0);
	ASSERT_EQ(syscall(SYS_arch_prctl, ARCH_SET_GS, &word), 0);
	for (int i = 0; i < 1000; i++)
		getppid();
	__asm__ volatile("mov %%gs:0, %0" : "=r"(seen));
	EXPECT_EQ(seen, word);
	EXPECT(syscall(SYS_arch_prctl, ARCH_GET_GS, &base) == 0 && base == (long)&word);
	EXPECT_ERRNO(syscall(SYS_arch_prctl, ARCH_SET_FS, -4096L), EPERM);
}

TEST_HELPER(task_stack_address)
{
	return (int)((unsigned long)__builtin_frame_address(0) >> 12) % 251 & 0x7f;
}

TEST(task_personality_turns_randomisation_off)
{
	struct utsname names;
	ASSERT(personality(ADDR_NO_RANDOMIZE) >= 0);
	int first = test_wait(CHILD(exec_helper("task_stack_address", NULL)));
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(test_wait(CHILD(exec_helper("task_stack_address", NULL))), first);
	EXPECT_EQ(personality(PER_LINUX32), ADDR_NO_RANDOMIZE);
	EXPECT(uname(&names) == 0 && strcmp(names.machine, "i686") == 0);
}

TEST(task_sees_a_linux_machine)
{
	struct utsname names;
	struct sysinfo info;
	EXPECT(uname(&names) == 0 && strcmp(names.sysname, "Linux") == 0 && strcmp(names.machine, "x86_64") == 0);
	EXPECT(sysinfo(&info) == 0 && info.totalram >= info.freeram && info.freeram > 0 && info.procs > 0);
	EXPECT_ERRNO(syscall(SYS_uname, NULL), EFAULT);
}

TEST(task_host_name_belongs_to_a_namespace)
{
	char outside[65], name[65];
	require_root();
	gethostname(outside, sizeof outside);
	pid_t child = CHILD({
		if (unshare(CLONE_NEWUTS))
			test_skip("needs CAP_SYS_ADMIN");
		EXPECT_ERRNO(sethostname(name, 65), EINVAL);
		EXPECT(sethostname("inside", 6) == 0 && gethostname(name, sizeof name) == 0);
		EXPECT_STREQ(name, "inside");
		give_up_root();
		EXPECT_ERRNO(sethostname("other", 5), EPERM);
	});
	EXPECT_EQ(test_wait(child), 0);
	gethostname(name, sizeof name);
	EXPECT_STREQ(name, outside);
}

TEST(task_priority_only_falls_without_privilege)
{
	ASSERT_EQ(setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0}), 0);
	ASSERT_EQ(setrlimit(RLIMIT_RTPRIO, &(struct rlimit){0, 0}), 0);
	give_up_root();
	EXPECT(setpriority(PRIO_PROCESS, 0, 100) == 0 && getpriority(PRIO_PGRP, 0) == 19);
	EXPECT_ERRNO(setpriority(PRIO_PROCESS, 0, 18), EACCES);
	EXPECT_ERRNO(setpriority(PRIO_PROCESS, UNUSED_PID, 19), ESRCH);
	EXPECT_ERRNO(getpriority(3, 0), EINVAL);
	EXPECT_EQ(test_wait(CHILD(_exit(getpriority(PRIO_PROCESS, 0)))), 19);
	EXPECT_ERRNO(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}), EPERM);
}

TEST(task_policy_is_checked_and_kept)
{
	EXPECT_ERRNO(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){0}), EINVAL);
	EXPECT_ERRNO(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){1}), EINVAL);
	EXPECT_ERRNO(sched_setscheduler(0, 99, &(struct sched_param){0}), EINVAL);
	EXPECT(sched_get_priority_max(SCHED_RR) == 99 && sched_get_priority_min(SCHED_RR) == 1);
	ASSERT_EQ(sched_setscheduler(0, SCHED_BATCH | SCHED_RESET_ON_FORK, &(struct sched_param){0}), 0);
	EXPECT_EQ(sched_getscheduler(0), SCHED_BATCH | SCHED_RESET_ON_FORK);
	EXPECT_EQ(test_wait(CHILD(_exit(sched_getscheduler(0) != SCHED_BATCH))), 0);
	struct scheduling_attributes attributes = {.size = sizeof attributes, .flags = 1, .nice = 19};
	ASSERT_EQ(syscall(SYS_sched_setattr, 0L, &attributes, 0L), 0);
	ASSERT_EQ(syscall(SYS_sched_getattr, 0L, &attributes, sizeof attributes, 0L), 0);
	EXPECT(attributes.policy == SCHED_OTHER && attributes.nice == 19);
}

TEST(task_affinity_decides_the_processor)
{
	cpu_set_t allowed, one;
	ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
	CPU_ZERO(&one);
	EXPECT_ERRNO(sched_setaffinity(0, sizeof one, &one), EINVAL);
	EXPECT_ERRNO(syscall(SYS_sched_getaffinity, 0L, 4L, &one), EINVAL);
	int last = CPU_SETSIZE - 1;
	while (!CPU_ISSET(last, &allowed))
		last--;
	CPU_SET(last, &one);
	ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
	EXPECT(sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_EQUAL(&allowed, &one));
	EXPECT_EQ(sched_getcpu(), last);
}

static void *spin_until(void *flag)
{
	while (!__atomic_load_n((int *)flag, __ATOMIC_RELAXED))
		continue;
	return NULL;
}

TEST(task_membarrier_needs_registration)
{
	pthread_t thread;
	int done = 0;
	EXPECT(syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0) & MEMBARRIER_CMD_PRIVATE_EXPEDITED);
	EXPECT_ERRNO(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0), EPERM);
	EXPECT_ERRNO(syscall(SYS_membarrier, 3, 0, 0), EINVAL);
	ASSERT_EQ(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0), 0);
	ASSERT_EQ(pthread_create(&thread, NULL, spin_until, &done), 0);
	for (int i = 0; i < 10; i++)
		EXPECT_EQ(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0), 0);
	__atomic_store_n(&done, 1, __ATOMIC_RELAXED);
	pthread_join(thread, NULL);
}
