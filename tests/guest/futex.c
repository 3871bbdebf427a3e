#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>

#include "tests/guest/signal_helpers.h"

static long futex(void *word, int operation, int value, const void *timeout, void *second, int third)
{
	return syscall(SYS_futex, word, operation, value, timeout, second, third);
}

static long wake(void *word, int count)
{
	return futex(word, FUTEX_WAKE, count, NULL, NULL, 0);
}

#define SLEEPER(...) \
	({ \
		pid_t sleeper = CHILD(__VA_ARGS__); \
		await_state(sleeper, 'S'); \
		sleeper; \
	})

static pid_t start_waiter(uint32_t *word, int bitset)
{
	return SLEEPER(EXPECT_EQ(futex(word, FUTEX_WAIT_BITSET, 0, NULL, NULL, bitset), 0));
}

TEST(futex_checks_its_arguments)
{
	uint32_t words[2] = {1};
	EXPECT_ERRNO(futex(words, FUTEX_WAIT, 0, NULL, NULL, 0), EAGAIN);
	EXPECT_ERRNO(futex((char *)words + 1, FUTEX_WAKE, 1, NULL, NULL, 0), EINVAL);
	EXPECT_ERRNO(futex(WILD_POINTER, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0), EFAULT);
	EXPECT_ERRNO(futex(WILD_POINTER, FUTEX_WAKE, 1, NULL, NULL, 0), EFAULT);
	EXPECT_EQ(futex(WILD_POINTER, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0), 0);
	EXPECT_ERRNO(futex(words, FUTEX_WAIT, 0, &(struct timespec){-1}, NULL, 0), EINVAL);
	EXPECT_ERRNO(futex(words, FUTEX_WAIT, 0, WILD_POINTER, NULL, 0), EFAULT);
	EXPECT_ERRNO(futex(words, FUTEX_WAIT_BITSET, 1, NULL, NULL, 0), EINVAL);
	EXPECT_ERRNO(futex(words, FUTEX_WAKE | FUTEX_CLOCK_REALTIME, 1, NULL, NULL, 0), ENOSYS);
	EXPECT_ERRNO(futex(words, FUTEX_FD, 0, NULL, NULL, 0), ENOSYS);
	EXPECT_ERRNO(futex(words, FUTEX_CMP_REQUEUE, -1, NULL, words + 1, 1), EINVAL);
	EXPECT_ERRNO(futex(words, FUTEX_CMP_REQUEUE, 1, NULL, words + 1, 0), EAGAIN);
	EXPECT_ERRNO(syscall(SYS_set_robust_list, words, 1L), EINVAL);
}

TEST(futex_wait_ends_no_sooner_than_its_timeout)
{
	uint32_t word = 0;
	int64_t end = now_on(CLOCK_MONOTONIC) + 5 * MILLISECOND;
	EXPECT_ERRNO(futex(&word, FUTEX_WAIT, 0, &(struct timespec){0, 5 * MILLISECOND}, NULL, 0), ETIMEDOUT);
	EXPECT(now_on(CLOCK_MONOTONIC) >= end);
	end = now_on(CLOCK_REALTIME) + 5 * MILLISECOND;
	struct timespec until = timespec_of(end);
	EXPECT_ERRNO(futex(&word, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 0, &until, NULL, ~0), ETIMEDOUT);
	EXPECT(now_on(CLOCK_REALTIME) >= end);
	EXPECT_ERRNO(futex(&word, FUTEX_WAIT_BITSET, 0, &(struct timespec){0}, NULL, ~0), ETIMEDOUT);
}

TEST(futex_wait_with_a_timeout_is_not_restarted_after_a_handler)
{
	uint32_t word = 0;
	keep_interrupting(SA_RESTART);
	EXPECT_ERRNO(futex(&word, FUTEX_WAIT, 0, &(struct timespec){1000}, NULL, 0), EINTR);
	EXPECT_ERRNO(futex(&word, FUTEX_WAIT, 0, &(struct timespec){LONG_MAX}, NULL, 0), EINTR);
	keep_interrupting(0);
	EXPECT_ERRNO(futex(&word, FUTEX_WAIT, 0, NULL, NULL, 0), EINTR);
}

TEST(futex_wakes_the_oldest_waiter_whose_bitset_matches)
{
	uint32_t *word = shared_page();
	pid_t first = start_waiter(word, 1), second = start_waiter(word, 2), third = start_waiter(word, 3);
	EXPECT_EQ(futex(word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0), 0);
	EXPECT_EQ(futex(word, FUTEX_WAKE_BITSET, 1, NULL, NULL, 2), 1);
	EXPECT_EQ(test_wait(second), 0);
	EXPECT_EQ(wake(word, INT_MAX), 2);
	EXPECT(test_wait(first) == 0 && test_wait(third) == 0);
}

TEST(futex_is_one_word_through_two_mappings_and_two_after_fork)
{
	static uint32_t private;
	int fd = memfd_create("words", 0);
	ASSERT_EQ(ftruncate(fd, 8192), 0);
	char *whole = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	char *half = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 4096);
	pid_t child = start_waiter((uint32_t *)(half + 8), ~0);
	EXPECT_EQ(wake(whole + 8, 1), 0);
	EXPECT_EQ(wake(whole + 4096 + 8, 1), 1);
	EXPECT_EQ(test_wait(child), 0);
	ASSERT_EQ(ftruncate(fd, 4096), 0);
	EXPECT_ERRNO(wake(half, 1), EFAULT);

	child = start_waiter(&private, ~0);
	EXPECT_EQ(wake(&private, 1), 0);
	end_child(child);
}

TEST(futex_requeue_wakes_some_and_moves_some)
{
	uint32_t *words = shared_page();
	pid_t children[4];
	for (int i = 0; i < 4; i++)
		children[i] = start_waiter(words, ~0);
	EXPECT_EQ(futex(words, FUTEX_CMP_REQUEUE, 1, (void *)2, words + 1, 0), 3);
	EXPECT_EQ(wake(words + 1, INT_MAX), 2);
	EXPECT_EQ(wake(words, INT_MAX), 1);
	for (int i = 0; i < 4; i++)
		EXPECT_EQ(test_wait(children[i]), 0);
}

TEST(futex_wake_op_changes_the_word_and_wakes_by_its_old_value)
{
	uint32_t *words = shared_page();
	pid_t child = start_waiter(words + 1, ~0);
	EXPECT_EQ(futex(words, FUTEX_WAKE_OP, 1, (void *)1, words + 1, FUTEX_OP(FUTEX_OP_ADD, -3, FUTEX_OP_CMP_GT, 0)),
		  0);
	EXPECT_EQ((int)words[1], -3);
	EXPECT_EQ(futex(words, FUTEX_WAKE_OP, 1, (void *)1, words + 1, FUTEX_OP(FUTEX_OP_XOR, -1, FUTEX_OP_CMP_LT, 0)),
		  1);
	EXPECT_EQ(words[1], 2);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(futex_waitv_names_the_word_that_woke_it)
{
	uint32_t *words = shared_page();
	struct futex_waitv vector[3];
	for (int i = 0; i < 3; i++)
		vector[i] = (struct futex_waitv){.uaddr = (uintptr_t)&words[i], .flags = FUTEX_32};
	EXPECT_ERRNO(syscall(SYS_futex_waitv, vector, 129, 0, NULL, 0), EINVAL);
	EXPECT_ERRNO(syscall(SYS_futex_waitv, vector, 3, 0, &(struct timespec){0}, CLOCK_TAI), EINVAL);
	EXPECT_ERRNO(syscall(SYS_futex_waitv, vector, 3, 0, &(struct timespec){0}, CLOCK_MONOTONIC), ETIMEDOUT);
	pid_t child = SLEEPER(EXPECT_EQ(syscall(SYS_futex_waitv, vector, 3, 0, NULL, 0), 1));
	EXPECT_EQ(wake(words + 1, 1), 1);
	EXPECT_EQ(test_wait(child), 0);
	EXPECT_EQ(wake(words, 1), 0);
	words[2] = 1;
	EXPECT_ERRNO(syscall(SYS_futex_waitv, vector, 3, 0, NULL, 0), EAGAIN);
}

static long lock_operation(uint32_t *word, int operation)
{
	return futex(word, operation, 0, NULL, NULL, 0);
}

TEST(futex_pi_lock_passes_from_holder_to_claimant)
{
	uint32_t *word = shared_page();
	EXPECT_ERRNO(lock_operation(word, FUTEX_UNLOCK_PI), EPERM);
	EXPECT_EQ(lock_operation(word, FUTEX_LOCK_PI), 0);
	EXPECT_EQ(*word, gettid());
	EXPECT_ERRNO(lock_operation(word, FUTEX_LOCK_PI), EDEADLK);
	pid_t child = SLEEPER({
		EXPECT_ERRNO(lock_operation(word, FUTEX_TRYLOCK_PI), EAGAIN);
		EXPECT_ERRNO(futex(word, FUTEX_LOCK_PI, 0, &(struct timespec){1}, NULL, 0), ETIMEDOUT);
		EXPECT_EQ(lock_operation(word, FUTEX_LOCK_PI), 0);
		EXPECT_EQ(*word & FUTEX_TID_MASK, gettid());
	});
	EXPECT_EQ(*word, gettid() | FUTEX_WAITERS);
	EXPECT_EQ(lock_operation(word, FUTEX_UNLOCK_PI), 0);
	EXPECT_EQ(test_wait(child), 0);
	EXPECT_ERRNO(lock_operation(word, FUTEX_LOCK_PI), ESRCH);
}

TEST(futex_pi_detects_a_cycle_of_holders)
{
	uint32_t *words = shared_page();
	EXPECT_EQ(lock_operation(words, FUTEX_LOCK_PI), 0);
	pid_t child = SLEEPER(lock_operation(words + 1, FUTEX_LOCK_PI), lock_operation(words, FUTEX_LOCK_PI));
	EXPECT_ERRNO(lock_operation(words + 1, FUTEX_LOCK_PI), EDEADLK);
	EXPECT_EQ(lock_operation(words, FUTEX_UNLOCK_PI), 0);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(futex_pi_requeue_gives_the_lock_to_each_waiter_in_turn)
{
	uint32_t *condition = shared_page(), *lock = condition + 1;
	pid_t children[2];
	for (int i = 0; i < 2; i++)
		children[i] = SLEEPER({
			EXPECT_EQ(futex(condition, FUTEX_WAIT_REQUEUE_PI, 0, NULL, lock, 0), 0);
			EXPECT_EQ(lock_operation(lock, FUTEX_UNLOCK_PI), 0);
		});
	EXPECT_ERRNO(wake(condition, 1), EINVAL);
	EXPECT_EQ(futex(condition, FUTEX_CMP_REQUEUE_PI, 1, (void *)INT_MAX, lock, 0), 2);
	EXPECT(test_wait(children[0]) == 0 && test_wait(children[1]) == 0);
	EXPECT_EQ(*lock, 0);
}

TEST(futex_robust_mutex_tells_a_waiter_that_its_holder_died)
{
	const int protocols[] = {PTHREAD_PRIO_NONE, PTHREAD_PRIO_INHERIT};
	for (int i = 0; i < 2; i++) {
		pthread_mutex_t *mutex = shared_page();
		pthread_mutexattr_t attributes;
		pthread_mutexattr_init(&attributes);
		pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
		pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
		pthread_mutexattr_setprotocol(&attributes, protocols[i]);
		ASSERT_EQ(pthread_mutex_init(mutex, &attributes), 0);
		pid_t holder = SLEEPER(pthread_mutex_lock(mutex), pause());
		pid_t waiter = SLEEPER(EXPECT_EQ(pthread_mutex_lock(mutex), EOWNERDEAD));
		kill(holder, SIGKILL);
		EXPECT(test_wait(waiter) == 0 && test_wait(holder) == 128 + SIGKILL);
		EXPECT_EQ(pthread_mutex_lock(mutex), EOWNERDEAD);
	}
}

TEST(futex_robust_list_that_loops_does_not_hang_exit)
{
	static struct robust_list loop = {&loop};
	static struct robust_list_head head = {{&loop}};
	EXPECT_EQ(test_wait(CHILD({
			  void *found;
			  size_t size;
			  ASSERT_EQ(syscall(SYS_set_robust_list, &head, sizeof head), 0);
			  EXPECT(syscall(SYS_get_robust_list, 0, &found, &size) == 0 && found == &head);
		  })),
		  0);
}

enum { ROUNDS = 2000, CONTENDERS = 4 };
static pthread_mutex_t guard;
static long total;

static void *contend(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		EXPECT_EQ(pthread_mutex_lock(&guard), 0);
		long seen = total;
		if (i % 64 == 0)
			sched_yield();
		total = seen + 1;
		EXPECT_EQ(pthread_mutex_unlock(&guard), 0);
	}
	return NULL;
}

TEST(futex_mutexes_exclude_under_contention_and_signals)
{
	const int protocols[] = {PTHREAD_PRIO_NONE, PTHREAD_PRIO_INHERIT};
	keep_interrupting(0);
	for (int kind = 0; kind < 2; kind++) {
		pthread_mutexattr_t attributes;
		pthread_mutexattr_init(&attributes);
		pthread_mutexattr_setprotocol(&attributes, protocols[kind]);
		ASSERT_EQ(pthread_mutex_init(&guard, &attributes), 0);
		pthread_t threads[CONTENDERS];
		total = 0;
		change_mask(SIG_UNBLOCK, SIGALRM);
		for (int i = 0; i < CONTENDERS; i++)
			ASSERT_EQ(pthread_create(&threads[i], NULL, contend, NULL), 0);
		change_mask(SIG_BLOCK, SIGALRM);
		for (int i = 0; i < CONTENDERS; i++)
			pthread_join(threads[i], NULL);
		EXPECT_EQ(total, ROUNDS * CONTENDERS);
	}
}
