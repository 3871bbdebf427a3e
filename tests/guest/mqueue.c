/* POSIX message queues. */
#include <mqueue.h>
#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "tests/guest/signal_helpers.h"

static const struct mq_attr small = {.mq_maxmsg = 3, .mq_msgsize = 8};

static const char *own_name(void)
{
	static char name[64];
	snprintf(name, sizeof name, "/glovebox-test-%d", getpid());
	return name;
}

static mqd_t open_unnamed(int flags)
{
	mqd_t queue = mq_open(own_name(), O_CREAT | O_EXCL | O_RDWR | flags, 0600, &small);
	ASSERT(queue >= 0);
	EXPECT_EQ(mq_unlink(own_name()), 0);
	return queue;
}

TEST(mqueue_name_leads_to_one_queue_until_unlinked)
{
	char text[8];
	EXPECT_ERRNO(mq_open(own_name(), O_RDONLY), ENOENT);
	EXPECT_ERRNO(mq_open("/a/b", O_RDONLY), EACCES);
	EXPECT_ERRNO(mq_open(own_name(), O_CREAT, 0600, &(struct mq_attr){.mq_msgsize = 1}), EINVAL);
	mqd_t writer = mq_open(own_name(), O_CREAT | O_WRONLY, 0600, &small), reader = mq_open(own_name(), O_RDONLY);
	EXPECT_ERRNO(mq_open(own_name(), O_CREAT | O_EXCL, 0600, NULL), EEXIST);
	EXPECT_EQ(mq_unlink(own_name()), 0);
	EXPECT_ERRNO(mq_unlink(own_name()), ENOENT);
	EXPECT_EQ(fcntl(reader, F_GETFD), FD_CLOEXEC);
	EXPECT_ERRNO(mq_send(reader, "a", 1, 0), EBADF);
	EXPECT(mq_send(writer, "a", 1, 0) == 0 && mq_receive(reader, text, 8, NULL) == 1);
	ASSERT_EQ(setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){0, 0}), 0);
	EXPECT_ERRNO(mq_open(own_name(), O_CREAT, 0600, &small), EMFILE);
}

TEST(mqueue_gives_the_oldest_of_the_max_urgent)
{
	mqd_t queue = open_unnamed(O_NONBLOCK);
	char text[8];
	unsigned priority;
	EXPECT_ERRNO(mq_send(queue, "123456789", 9, 0), EMSGSIZE);
	EXPECT_ERRNO(mq_send(queue, "a", 1, 32768), EINVAL);
	EXPECT(mq_send(queue, "c", 1, 1) == 0 && mq_send(queue, "a", 1, 7) == 0 && mq_send(queue, "b", 1, 7) == 0);
	EXPECT_ERRNO(mq_send(queue, "d", 1, 0), EAGAIN);
	struct pollfd watched = {queue, POLLIN | POLLOUT};
	EXPECT(poll(&watched, 1, 0) == 1 && watched.revents == POLLIN);
	EXPECT_ERRNO(mq_receive(queue, text, 7, NULL), EMSGSIZE);
	for (int letter = 'a'; letter <= 'c'; letter++)
		EXPECT(mq_receive(queue, text, 8, &priority) == 1 && text[0] == letter);
	EXPECT_EQ(priority, 1);
	struct mq_attr old;
	EXPECT(mq_setattr(queue, &(struct mq_attr){0}, &old) == 0 && old.mq_flags == O_NONBLOCK && old.mq_maxmsg == 3);
	EXPECT_ERRNO(mq_timedreceive(queue, text, 8, NULL, &(struct timespec){1}), ETIMEDOUT);
}

TEST(mqueue_notifies_once_and_only_when_nobody_is_receiving)
{
	mqd_t queue = open_unnamed(0);
	char text[8];
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value = {42}};
	change_mask(SIG_BLOCK, SIGUSR1);
	ASSERT_EQ(mq_notify(queue, &event), 0);
	EXPECT_ERRNO(mq_notify(queue, &event), EBUSY);
	pid_t receiver = CHILD(EXPECT_EQ(mq_receive(queue, text, 8, NULL), 1));
	await_state(receiver, 'S');
	EXPECT(mq_send(queue, "a", 1, 0) == 0 && test_wait(receiver) == 0 && !is_pending(SIGUSR1));
	EXPECT_EQ(mq_send(queue, "b", 1, 0), 0);
	siginfo_t info = take(SIGUSR1);
	EXPECT(info.si_code == SI_MESGQ && info.si_int == 42 && info.si_pid == getpid());
	EXPECT_EQ(mq_notify(queue, &event), 0);
}

TEST(mqueue_stops_notifying_a_process_that_closes_its_descriptor)
{
	mqd_t queue = open_unnamed(0), copy = dup(queue);
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
	change_mask(SIG_BLOCK, SIGUSR1);
	ASSERT(mq_notify(copy, &event) == 0 && close(copy) == 0);
	EXPECT_EQ(test_wait(CHILD(EXPECT_EQ(mq_notify(queue, &event), 0))), 0);
	copy = dup(queue);
	ASSERT(mq_notify(copy, &event) == 0 && close(copy) == 0);
	EXPECT(mq_send(queue, "a", 1, 0) == 0 && !is_pending(SIGUSR1));
}

TEST_HELPER(mqueue_send_after_exec)
{
	return mq_send((mqd_t)strtol(argv[1], NULL, 10), "a", 1, 0) != 0;
}

TEST(mqueue_sends_no_signal_to_a_later_program)
{
	mqd_t queue = open_unnamed(0);
	char number[16];
	snprintf(number, sizeof number, "%d", queue);
	ASSERT_EQ(fcntl(queue, F_SETFD, 0), 0);
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
	EXPECT_EQ(
		test_wait(CHILD(ASSERT_EQ(mq_notify(queue, &event), 0), exec_helper("mqueue_send_after_exec", number))),
		0);
}

static void post(union sigval semaphore)
{
	sem_post(semaphore.sival_ptr);
}

TEST(mqueue_notifies_by_starting_a_thread)
{
	mqd_t queue = open_unnamed(0);
	sem_t told;
	sem_init(&told, 0, 0);
	struct sigevent event = {
		.sigev_notify = SIGEV_THREAD, .sigev_notify_function = post, .sigev_value.sival_ptr = &told};
	ASSERT_EQ(mq_notify(queue, &event), 0);
	EXPECT_EQ(mq_send(queue, "a", 1, 0), 0);
	EXPECT_EQ(sem_wait(&told), 0);
}
