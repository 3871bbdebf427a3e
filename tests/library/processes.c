/* Commands in a sandbox that stays up. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/library/support.h"

#define THREADS 8

TEST(process_gets_its_input_variables_folder_and_user)
{
	struct glovebox *sandbox = new_sandbox(WORDS("-e", "A=sandbox", "-e", "B=sandbox"));
	shell(sandbox,
	      "echo ann:x:1234:77::/home/ann:/bin/sh >> /etc/passwd; echo crew:x:88:bob,ann >> /etc/group; mkdir d");
	struct glovebox_result *result =
		glovebox_run(sandbox,
			     SHELL("cat; echo $A $B $HOME $PWD $(id -u) $(id -G); echo oops >&2; exit 7",
				   .environment = WORDS("B=command"), .workdir = "d", .user = "ann"),
			     "in\n", 3, &error);
	ASSERT(result);
	EXPECT_STREQ(result->output, "in\nsandbox command /home/ann /work/d 1234 77 88\n");
	EXPECT_STREQ(result->errors, "oops\n");
	EXPECT_EQ(result->end.exit_code, 7);
	glovebox_result_free(result);
	glovebox_close(sandbox);
}

TEST(process_that_cannot_start_leaves_the_sandbox_up)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	struct glovebox_command command = {sizeof command, WORDS("absent")};
	EXPECT(!glovebox_spawn(sandbox, &command, &error) && error.code == ENOENT && error.exit_code == 127);
	command.arguments = WORDS("/etc/passwd");
	EXPECT(!glovebox_spawn(sandbox, &command, &error) && error.code == EACCES && error.exit_code == 126);
	command.arguments = NO_OPTIONS;
	EXPECT(!glovebox_spawn(sandbox, &command, &error) && error.code == EINVAL);
	EXPECT(!glovebox_spawn(sandbox, SHELL("true", .user = "stranger"), &error) && error.code == ESRCH);
	EXPECT(!glovebox_spawn(sandbox, SHELL("true", .environment = WORDS("PATH")), &error) && error.code == EINVAL);
	EXPECT(!glovebox_spawn(sandbox, SHELL("true", .streams = {{GLOVEBOX_FD, 999}}), &error) && error.code == EBADF);
	EXPECT(!glovebox_spawn(sandbox, SHELL("true", .flags = 1 << 20), &error) && error.code == EINVAL);
	static char huge[9 << 20];
	memset(huge, ' ', sizeof huge - 1);
	EXPECT(!glovebox_spawn(sandbox, SHELL(huge), &error) && error.code == E2BIG);
	EXPECT_STREQ(shell(sandbox, "echo up"), "up\n");
	glovebox_close(sandbox);
}

TEST(process_talks_through_pipes)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	struct glovebox_process *process = start(sandbox, SHELL("echo pid $$; cat; echo last", PIPES));
	char text[64];
	snprintf(text, sizeof text, "pid %d\n", glovebox_process_pid(process));
	await_text(process, text);
	EXPECT_EQ(glovebox_process_read(process, 2, text, sizeof text, 0, &error), -EAGAIN);
	EXPECT_EQ(glovebox_process_write(process, "ping", 4, -1, &error), 4);
	await_text(process, "ping");
	EXPECT(!becomes_readable(glovebox_process_end_fd(process), 0));
	EXPECT_EQ(glovebox_process_close_input(process, &error), 0);
	EXPECT_STREQ(end_of(process).reason, "exited");
	EXPECT(becomes_readable(glovebox_process_end_fd(process), TIMEOUT_MS));
	await_text(process, "last\n");
	EXPECT_EQ(glovebox_process_read(process, 1, text, sizeof text, -1, &error), 0);
	EXPECT_EQ(glovebox_process_write(process, "late", 4, -1, &error), -EPIPE);
	EXPECT_EQ(glovebox_process_signal(process, SIGTERM, false, &error), 0);
	glovebox_process_close(process);
	glovebox_close(sandbox);
}

TEST(process_on_a_terminal_is_resized_and_interrupted)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	struct glovebox_process *process = start(sandbox, SHELL("stty size; read x; stty size; exec cat",
								.flags = GLOVEBOX_TERMINAL, .rows = 10, .columns = 20));
	await_text(process, "10 20\r\n");
	EXPECT_EQ(glovebox_process_resize(process, 30, 40, &error), 0);
	EXPECT_EQ(glovebox_process_write(process, "\rtwice\r", 7, -1, &error), 7);
	await_text(process, "30 40\r\ntwice");
	EXPECT_EQ(glovebox_process_write(process, "\3", 1, -1, &error), 1);
	EXPECT_EQ(end_of(process).signal, SIGINT);
	char rest[4096];
	ssize_t count;
	while ((count = glovebox_process_read(process, 1, rest, sizeof rest, TIMEOUT_MS, &error)) > 0)
		continue;
	EXPECT_EQ(count, 0);
	glovebox_process_close(process);
	glovebox_close(sandbox);
}

TEST(process_group_is_killed_with_its_handle_unless_detached)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	shell(sandbox, "mkfifo held go done");
	struct glovebox_process *reader = start(sandbox, SHELL("cat held"));
	struct glovebox_process *holder = start(sandbox, SHELL("exec 3> held; sleep 60 & echo up; wait", PIPES));
	await_text(holder, "up");
	glovebox_process_close(holder);
	EXPECT_EQ(end_of(reader).exit_code, 0);
	glovebox_process_close(reader);
	glovebox_process_close(start(sandbox, SHELL("cat go; echo alive > done", .flags = GLOVEBOX_DETACHED)));
	EXPECT_STREQ(shell(sandbox, "echo dropped > go; cat done"), "alive\n");
	glovebox_close(sandbox);
}

TEST(process_ends_its_streams_unless_it_follows_its_children)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	EXPECT_STREQ(shell(sandbox, "mkfifo go done; (cat go && seq 100000 && echo alive > done) & echo first"),
		     "first\n");
	EXPECT_STREQ(shell(sandbox, "echo dropped > go; cat done"), "alive\n");
	struct glovebox_process *process = start(sandbox, SHELL("cat go &", PIPES, .flags = GLOVEBOX_FOLLOW_CHILDREN));
	EXPECT_EQ(end_of(process).exit_code, 0);
	shell(sandbox, "echo later > go");
	await_text(process, "later\n");
	glovebox_process_close(process);
	glovebox_close(sandbox);
}

static void expect_ending(struct glovebox *sandbox, const struct glovebox_command *command, const char *reason,
			  int exit_code, size_t output_size)
{
	struct glovebox_result *result = glovebox_run(sandbox, command, NULL, 0, &error);
	ASSERT(result);
	EXPECT_STREQ(result->end.reason, reason);
	EXPECT_EQ(result->end.exit_code, exit_code);
	EXPECT_EQ(result->output_size, output_size);
	glovebox_result_free(result);
}

TEST(process_limits_end_only_that_process)
{
	struct glovebox *sandbox = new_sandbox(WORDS("-m", "32M"));
	struct glovebox_process *bystander = start(sandbox, SHELL("exec sleep 60"));
	expect_ending(sandbox, SHELL("sleep 60", .timeout_ms = 1), "timeout", 124, 0);
	expect_ending(sandbox, SHELL("yes", .max_output = 1000), "output", 137, 1000);
	expect_ending(sandbox, SHELL("echo four", .max_output = 3), "output", 137, 3);
	expect_ending(sandbox, SHELL("exec tail /dev/zero"), "memory", 137, 0);
	EXPECT_EQ(glovebox_process_signal(bystander, 0, false, &error), -EINVAL);
	EXPECT_EQ(glovebox_process_signal(bystander, SIGUSR1, false, &error), 0);
	EXPECT_EQ(end_of(bystander).exit_code, 128 + SIGUSR1);
	glovebox_process_close(bystander);
	glovebox_close(sandbox);
}

static void *run_several(void *sandbox)
{
	for (int round = 0; round < 4; round++) {
		char code[64], expected[32];
		snprintf(expected, sizeof expected, "%d-%d", gettid(), round);
		snprintf(code, sizeof code, "printf %s", expected);
		EXPECT_STREQ(shell(sandbox, code), expected);
	}
	return NULL;
}

TEST(process_runs_beside_other_threads_and_stalled_clients)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	shell(sandbox, "head -c 4000000 /dev/zero > big");
	struct glovebox_process *unread = start(sandbox, SHELL("cat big", PIPES));
	struct glovebox_file *reading = glovebox_file_open(sandbox, NULL, "big", NULL, &error);
	struct glovebox_file *writing = glovebox_file_create(sandbox, NULL, "new", 0, &error);
	ASSERT(reading && writing);
	pthread_t threads[THREADS];
	for (int i = 0; i < THREADS; i++)
		ASSERT_EQ(pthread_create(&threads[i], NULL, run_several, sandbox), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	EXPECT_EQ(glovebox_process_signal(unread, SIGKILL, true, &error), 0);
	EXPECT_EQ(end_of(unread).signal, SIGKILL);
	glovebox_process_close(unread);
	EXPECT_EQ(glovebox_destroy(sandbox, NULL, &error), 0);
	EXPECT_EQ(glovebox_file_close(writing, &error), -ESHUTDOWN);
	glovebox_file_close(reading, NULL);
	glovebox_close(sandbox);
}
