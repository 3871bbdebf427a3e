/* A sandbox's life, and what the library leaves in the program that uses it. */
#include <arpa/inet.h>
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/library/support.h"

static int count_entries(const char *path)
{
	DIR *folder = opendir(path);
	int count = -2;
	ASSERT(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static pid_t keeper_of(struct glovebox *sandbox)
{
	struct glovebox_info info = {sizeof info};
	ASSERT_EQ(glovebox_info(sandbox, &info, &error), 0);
	return info.keeper;
}

TEST(sandbox_leaves_no_descriptor_child_or_file)
{
	setenv("GLOVEBOX_HOME", ".", 1);
	int descriptors = count_entries("/proc/self/fd");
	struct glovebox *sandbox = new_sandbox(WORDS("-e", "WORD=kept"));
	EXPECT_STREQ(shell(sandbox, "echo $WORD > f"), "");
	EXPECT_STREQ(shell(sandbox, "cat f"), "kept\n");
	glovebox_process_close(start(sandbox, SHELL("sleep 30", PIPES)));
	EXPECT(!glovebox_spawn(sandbox, SHELL("true", .workdir = "/absent", PIPES), NULL));
	EXPECT_EQ(count_entries("."), 0);
	char *report;
	EXPECT_EQ(glovebox_destroy(sandbox, &report, &error), 0);
	EXPECT(report && strstr(report, "\"reason\": \"destroyed\""));
	free(report);
	EXPECT(!glovebox_run(sandbox, SHELL("true"), NULL, 0, &error) && error.code == ESHUTDOWN);
	EXPECT_EQ(glovebox_remove(sandbox, NULL, "f", &error), -ESHUTDOWN);
	glovebox_close(sandbox);
	EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
	EXPECT_ERRNO(waitpid(-1, NULL, WNOHANG), ECHILD);
}

TEST(sandbox_works_with_sigchld_ignored_and_standard_input_closed)
{
	signal(SIGCHLD, SIG_IGN);
	close(STDIN_FILENO);
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	EXPECT_STREQ(shell(sandbox, "echo fine"), "fine\n");
	glovebox_close(sandbox);
}

TEST(sandbox_holds_none_of_its_creators_descriptors)
{
	int ends[2];
	ASSERT_EQ(pipe(ends), 0);
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	close(ends[1]);
	EXPECT(becomes_readable(ends[0], TIMEOUT_MS));
	glovebox_close(sandbox);
}

TEST(sandbox_dies_with_its_owner_though_a_child_holds_the_handle)
{
	int ends[2];
	pid_t keeper = 0;
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	pid_t owner = fork();
	if (owner == 0) {
		close(ends[0]);
		struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
		start(sandbox, SHELL("sleep 30", .flags = GLOVEBOX_DETACHED));
		keeper = keeper_of(sandbox);
		if (fork() == 0)
			EXPECT_EQ(write(ends[1], &keeper, sizeof keeper), sizeof keeper);
		_exit(read(ends[1], &keeper, 1) != 0);
	}
	close(ends[1]);
	ASSERT_EQ(read(ends[0], &keeper, sizeof keeper), sizeof keeper);
	int pidfd = (int)syscall(SYS_pidfd_open, (long)keeper, 0L);
	ASSERT(pidfd >= 0 && !becomes_readable(pidfd, 0));
	kill(owner, SIGKILL);
	EXPECT_EQ(test_wait(owner), 128 + SIGKILL);
	EXPECT(becomes_readable(pidfd, TIMEOUT_MS));
}

TEST(sandbox_whose_keeper_is_killed_wakes_all_who_wait)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	struct glovebox_process *process = start(sandbox, SHELL("sleep 30"));
	struct glovebox_watch *watch = glovebox_watch_open(sandbox, NULL, "/tmp", false, &error);
	ASSERT(watch);
	kill(keeper_of(sandbox), SIGKILL);
	EXPECT_EQ(end_of(process).exit_code, 125);
	EXPECT_EQ(
		glovebox_watch_next(watch, TIMEOUT_MS, &(struct glovebox_event){sizeof(struct glovebox_event)}, &error),
		-ESHUTDOWN);
	EXPECT_EQ(glovebox_destroy(sandbox, NULL, &error), -EIO);
	glovebox_close(sandbox);
	glovebox_watch_close(watch);
	glovebox_process_close(process);
}

TEST(sandbox_timeout_can_be_lifted_and_set)
{
	struct glovebox *sandbox = new_sandbox(WORDS("--timeout", "1h"));
	struct glovebox_info info = {sizeof info};
	struct glovebox_end end = {sizeof end};
	EXPECT(glovebox_info(sandbox, &info, &error) == 0 && info.deadline_ms > info.created_ms);
	EXPECT(glovebox_set_timeout(sandbox, 0, &error) == 0 && glovebox_info(sandbox, &info, &error) == 0);
	EXPECT_EQ(info.deadline_ms, 0);
	struct glovebox_process *process = start(sandbox, SHELL("sleep 30"));
	EXPECT_EQ(glovebox_wait(sandbox, 0, &end, &error), -EAGAIN);
	EXPECT_EQ(glovebox_set_timeout(sandbox, 1, &error), 0);
	EXPECT_EQ(end_of(process).exit_code, 124);
	EXPECT(becomes_readable(glovebox_end_fd(sandbox), TIMEOUT_MS) && glovebox_wait(sandbox, 0, &end, &error) == 0);
	EXPECT_STREQ(end.reason, "timeout");
	EXPECT_EQ(glovebox_destroy(sandbox, NULL, &error), 0);
	glovebox_process_close(process);
	glovebox_close(sandbox);
}

TEST(sandbox_that_is_named_outlives_its_handle)
{
	setenv("GLOVEBOX_HOME", ".", 1);
	struct glovebox_config config = {sizeof config, WORDS("--timeout", "30"), GLOVEBOX_NAMED};
	struct glovebox *sandbox = glovebox_create(&config, &error);
	ASSERT(sandbox);
	shell(sandbox, "echo here > f");
	char **ids = glovebox_list(&error);
	ASSERT(ids && ids[0] && !ids[1]);
	EXPECT_STREQ(ids[0], glovebox_id(sandbox));
	glovebox_close(sandbox);
	ASSERT((sandbox = glovebox_open(ids[0], &error)));
	EXPECT_STREQ(shell(sandbox, "cat f"), "here\n");
	EXPECT_EQ(glovebox_destroy(sandbox, NULL, &error), 0);
	glovebox_close(sandbox);
	EXPECT(!glovebox_open(ids[0], &error) && error.code == ENOENT);
	free(ids);
}

TEST(sandbox_refuses_wrong_options_and_structs)
{
	struct {
		struct glovebox_config known;
		uint64_t newer;
	} config = {{sizeof config.known, WORDS("--memory", "lots")}};
	EXPECT(!glovebox_create(&config.known, &error) && error.code == EINVAL &&
	       strstr(error.message, "--memory lots"));
	config.known = (struct glovebox_config){0};
	EXPECT(!glovebox_create(&config.known, &error) && error.code == EINVAL);
	config.known.size = sizeof config;
	config.newer = 1;
	EXPECT(!glovebox_create(&config.known, &error) && error.code == ENOTSUP);
	config.newer = 0;
	struct glovebox *sandbox = glovebox_create(&config.known, &error);
	ASSERT(sandbox);
	struct glovebox_info older = {offsetof(struct glovebox_info, memory_limit), .memory_limit = 7};
	EXPECT(glovebox_info(sandbox, &older, &error) == 0 && older.created_ms && older.memory_limit == 7);
	glovebox_close(sandbox);
	setenv("GLOVEBOX_PROGRAM", "./absent", 1);
	EXPECT(!glovebox_create(NULL, &error) && error.code == ENOENT);
}

TEST(sandbox_tells_its_usage)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	shell(sandbox, "head -c 3000000 /dev/zero > big");
	struct glovebox_process *process = start(sandbox, SHELL("exec sleep 30"));
	struct glovebox_usage usage = {sizeof usage};
	EXPECT_EQ(glovebox_usage(sandbox, &usage, &error), 0);
	EXPECT(usage.disk_bytes >= 3000000 && usage.memory_bytes > usage.disk_bytes && usage.cpu_ns && usage.cpus);
	EXPECT_EQ(usage.processes, 1);
	glovebox_process_close(process);
	glovebox_close(sandbox);
}

TEST(sandbox_port_is_reached_with_no_network)
{
	static const char server[] = "import socket\n"
				     "s = socket.create_server(('127.0.0.1', 8000)); print('up', flush=True)\n"
				     "c = s.accept()[0]; c.sendall(c.makefile('rb').read().upper())";
	static char bytes[1 << 20];
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	EXPECT_EQ(glovebox_connect(sandbox, 8000, &error), -ECONNREFUSED);
	struct glovebox_command command = {sizeof command, WORDS("python3", "-c", server), PIPES};
	struct glovebox_process *process = start(sandbox, &command);
	await_text(process, "up");
	int connection = glovebox_connect(sandbox, 8000, &error);
	memset(bytes, 'a', sizeof bytes);
	ASSERT_EQ(write(connection, bytes, sizeof bytes), sizeof bytes);
	shutdown(connection, SHUT_WR);
	EXPECT_EQ(recv(connection, bytes, sizeof bytes, MSG_WAITALL), sizeof bytes);
	EXPECT(!memchr(bytes, 'a', sizeof bytes));
	EXPECT_EQ(read(connection, bytes, 1), 0);
	close(connection);
	glovebox_process_close(process);
	glovebox_close(sandbox);
}

static int listen_on_loopback(char rule[64], char probe[128])
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	int server = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	ASSERT(bind(server, &address, sizeof address) == 0 && listen(server, 16) == 0 &&
	       getsockname(server, &address, &(socklen_t){sizeof address}) == 0);
	snprintf(rule, 64, "host.glovebox.internal:%u", ntohs(address.sin_port));
	snprintf(probe, 128, "bash -c ': < /dev/tcp/host.glovebox.internal/%u' 2>/dev/null; echo $?",
		 ntohs(address.sin_port));
	return server;
}

TEST(sandbox_network_can_be_narrowed_but_not_widened)
{
	char allowed[64], other[64], probe_allowed[128], probe_other[128];
	listen_on_loopback(allowed, probe_allowed);
	listen_on_loopback(other, probe_other);
	struct glovebox *sandbox = new_sandbox(WORDS("--allow-net", allowed));
	EXPECT_EQ(glovebox_narrow_network(sandbox, NO_OPTIONS, &error), 0);
	EXPECT_STREQ(shell(sandbox, probe_allowed), "1\n");
	EXPECT_EQ(glovebox_narrow_network(sandbox, WORDS(allowed, "no rule"), &error), -EINVAL);
	EXPECT_STREQ(shell(sandbox, probe_allowed), "1\n");
	EXPECT_EQ(glovebox_narrow_network(sandbox, WORDS(allowed, other), &error), 0);
	EXPECT_STREQ(shell(sandbox, probe_allowed), "0\n");
	EXPECT_STREQ(shell(sandbox, probe_other), "1\n");
	EXPECT_EQ(glovebox_narrow_network(sandbox, WORDS(other), &error), 0);
	EXPECT_STREQ(shell(sandbox, probe_allowed), "1\n");
	EXPECT_EQ(glovebox_narrow_network(sandbox, NULL, &error), 0);
	EXPECT_STREQ(shell(sandbox, probe_allowed), "0\n");
	glovebox_close(sandbox);
}

TEST(sandbox_narrower_rules_cut_connections_and_flows)
{
	static const char client[] = "import socket, sys\n"
				     "cut, kept = [(socket.gethostbyname('host.glovebox.internal'), "
				     "int(rule.split(':')[1])) for rule in sys.argv[1:]]\n"
				     "tcp, other, udp = socket.create_connection(cut), socket.create_connection(kept), "
				     "socket.socket(type=2)\n"
				     "udp.sendto(b'1', cut); print('up', flush=True)\n"
				     "try: tcp.recv(1)\n"
				     "except ConnectionResetError: udp.sendto(b'2', cut)\n"
				     "try: udp.recv(1)\n"
				     "except PermissionError: other.sendall(b'3')";
	char cut[64], kept[64], unused[128], byte;
	int cut_server = listen_on_loopback(cut, unused), kept_server = listen_on_loopback(kept, unused);
	int udp = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in address;
	ASSERT_EQ(getsockname(cut_server, &address, &(socklen_t){sizeof address}), 0);
	if (bind(udp, &address, sizeof address))
		test_skip("the UDP port is taken");
	struct glovebox *sandbox = new_sandbox(WORDS("--allow-net", cut, "--allow-net", kept));
	struct glovebox_command command = {sizeof command, WORDS("python3", "-c", client, cut, kept), PIPES};
	struct glovebox_process *process = start(sandbox, &command);
	await_text(process, "up");
	EXPECT(read(udp, &byte, 1) == 1 && byte == '1');
	int connection = accept(cut_server, NULL, NULL);
	EXPECT_EQ(glovebox_narrow_network(sandbox, WORDS(kept), &error), 0);
	EXPECT_ERRNO(read(connection, &byte, 1), ECONNRESET);
	EXPECT(read(accept(kept_server, NULL, NULL), &byte, 1) == 1 && byte == '3');
	EXPECT_ERRNO(recv(udp, &byte, 1, MSG_DONTWAIT), EAGAIN);
	glovebox_process_close(process);
	glovebox_close(sandbox);
}
