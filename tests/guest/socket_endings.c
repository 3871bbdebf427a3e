/* Each option that an accepted TCP socket inherits, against each way in which it or its listener can end. */
#include <netinet/tcp.h>
#include <pthread.h>

#include "tests/guest/sockets.h"

#define COUNT(table) (sizeof(table) / sizeof *(table))
#define OPTION(level, name, ...) \
	{ \
#name " " #__VA_ARGS__, level, name, {__VA_ARGS__ }, sizeof((int[]){__VA_ARGS__}) \
	}

static const struct option {
	const char *text;
	int level, name, value[4];
	socklen_t size;
} options[] = {
	OPTION(SOL_SOCKET, SO_LINGER, 1, 0),
	OPTION(SOL_SOCKET, SO_LINGER, 1, 3600),
	OPTION(SOL_SOCKET, SO_KEEPALIVE, 1),
	OPTION(SOL_SOCKET, SO_OOBINLINE, 1),
	OPTION(SOL_SOCKET, SO_RCVLOWAT, 2),
	OPTION(SOL_SOCKET, SO_SNDBUF, 8192),
	OPTION(SOL_SOCKET, SO_RCVBUF, 8192),
	OPTION(SOL_SOCKET, SO_RCVTIMEO, 20, 0, 0, 0),
	OPTION(SOL_SOCKET, SO_SNDTIMEO, 20, 0, 0, 0),
	OPTION(SOL_SOCKET, SO_REUSEADDR, 1),
	OPTION(SOL_SOCKET, SO_REUSEPORT, 1),
	OPTION(SOL_SOCKET, SO_TIMESTAMP, 1),
	OPTION(SOL_TCP, TCP_NODELAY, 1),
	OPTION(SOL_TCP, TCP_CORK, 1),
	OPTION(SOL_TCP, TCP_KEEPIDLE, 5),
	OPTION(SOL_TCP, TCP_USER_TIMEOUT, 20000),
	OPTION(SOL_TCP, TCP_LINGER2, 30),
	OPTION(SOL_TCP, TCP_NOTSENT_LOWAT, 4096),
	OPTION(SOL_TCP, TCP_DEFER_ACCEPT, 7),
	OPTION(SOL_IP, IP_TTL, 9),
};

enum ending { BY_CLOSE, BY_DUP2, BY_SHUTDOWN, BY_EXIT, BY_KILL, IN_FLIGHT, ENDINGS };

/* Leaves a child with the only descriptor. It ends with the pipe, or when it is killed. */
static void end_in_child(int fd, bool kills)
{
	int gate[2];
	ASSERT_EQ(pipe(gate), 0);
	pid_t child = fork();
	if (!child) {
		close(gate[1]);
		_exit((int)read(gate[0], gate, 1));
	}
	close(fd);
	close(gate[0]);
	if (kills)
		kill(child, SIGKILL);
	close(gate[1]);
	EXPECT_EQ(test_wait(child), kills ? 128 + SIGKILL : 0);
}

static void end(int fd, enum ending ending)
{
	struct pair carrier = unix_pair(SOCK_STREAM);
	if (ending == BY_EXIT || ending == BY_KILL) {
		end_in_child(fd, ending == BY_KILL);
	} else {
		if (ending == BY_DUP2)
			EXPECT_EQ(dup2(carrier.near, fd), fd);
		if (ending == BY_SHUTDOWN)
			EXPECT_EQ(shutdown(fd, SHUT_RDWR), 0);
		if (ending == IN_FLIGHT)
			EXPECT_EQ(send_with_control(carrier.near, "x", SOL_SOCKET, SCM_RIGHTS, &fd, sizeof fd), 1);
		EXPECT_EQ(close(fd), 0);
	}
	close(carrier.near);
	close(carrier.far);
}

/* Returns the listener, with one connection that has said "hi" in its backlog. */
static int connect_with(const struct option *option, int *client)
{
	int listener = bound_socket(SOCK_STREAM, ip_at("127.0.0.1", 0));
	ASSERT_EQ(setsockopt(listener, option->level, option->name, option->value, option->size), 0);
	ASSERT_EQ(listen(listener, 4), 0);
	*client = connected_socket(SOCK_STREAM, name_of(listener));
	say(*client, "hi");
	events_after(listener, POLLIN);
	return listener;
}

static struct pair accept_with(const struct option *option)
{
	struct pair pair;
	int listener = connect_with(option, &pair.near), given[4] = {0}, inherited[4] = {0};
	pair.far = accept(listener, NULL, NULL);
	EXPECT_EQ(getsockopt(listener, option->level, option->name, given, &(socklen_t){option->size}), 0);
	EXPECT_EQ(getsockopt(pair.far, option->level, option->name, inherited, &(socklen_t){option->size}), 0);
	if (option->name != TCP_DEFER_ACCEPT && memcmp(given, inherited, sizeof given) != 0)
		test_fail(__FILE__, __LINE__, "%s is not inherited", option->text);
	close(listener);
	EXPECT_STREQ(hear(pair.far, 0), "hi");
	return pair;
}

static void expect_to_hear(int fd, const char *wanted, const struct option *option, enum ending ending)
{
	const char *heard = hear(fd, 0);
	if (strcmp(heard, wanted) != 0)
		test_fail(__FILE__, __LINE__, "%s, ending %d: '%s', not '%s'", option->text, ending, heard, wanted);
}

TEST(tcp_ending_of_a_listener_resets_its_backlog)
{
	for (const struct option *option = options; option < options + COUNT(options); option++) {
		for (enum ending ending = 0; ending < ENDINGS; ending++) {
			int client;
			end(connect_with(option, &client), ending);
			expect_to_hear(client, "ECONNRESET", option, ending);
			close(client);
		}
	}
}

TEST(tcp_ending_delivers_what_was_sent)
{
	for (const struct option *option = options; option < options + COUNT(options); option++) {
		for (enum ending ending = 0; ending < ENDINGS; ending++) {
			struct pair pair = accept_with(option);
			bool resets = option == options && ending != BY_SHUTDOWN;
			say(pair.far, "bye");
			end(pair.far, ending);
			expect_to_hear(pair.near, "bye", option, ending);
			expect_to_hear(pair.near, resets ? "ECONNRESET" : "", option, ending);
			close(pair.near);
		}
	}
}

TEST(tcp_ending_after_a_reset_does_not_wait)
{
	for (const struct option *option = options; option < options + COUNT(options); option++) {
		for (enum ending ending = 0; ending < ENDINGS; ending++) {
			struct pair pair = accept_with(option);
			set_int(pair.far, SOL_SOCKET, SO_SNDBUF, 8192);
			fill_socket(pair.far);
			events_after(pair.near, POLLIN);
			close(pair.near);
			events_after(pair.far, 0);
			EXPECT_ERRNO(send(pair.far, "x", 1, MSG_NOSIGNAL), ECONNRESET);
			EXPECT_ERRNO(send(pair.far, "x", 1, MSG_NOSIGNAL), EPIPE);
			end(pair.far, ending == BY_SHUTDOWN ? BY_CLOSE : ending);
		}
	}
}

TEST(tcp_ending_of_a_process_does_not_linger)
{
	for (int kills = 0; kills < 2; kills++) {
		struct pair pair = accept_with(&options[1]);
		size_t size = fill_socket(pair.far);
		end_in_child(pair.far, kills);
		drain_socket(pair.near, size);
		EXPECT_STREQ(hear(pair.near, 0), "");
	}
}

static void *close_and_say_so(void *argument)
{
	const int *fds = argument;
	close(fds[0]);
	say(fds[1], "closed");
	return NULL;
}

TEST(tcp_ending_by_close_lingers_until_the_peer_reads_or_resets)
{
	for (int resets = 0; resets < 2; resets++) {
		struct pair pair = accept_with(&options[1]), news = unix_pair(SOCK_STREAM);
		size_t size = fill_socket(pair.far);
		int fds[] = {pair.far, news.near};
		pthread_t closer;
		ASSERT_EQ(pthread_create(&closer, NULL, close_and_say_so, fds), 0);
		EXPECT_EQ(poll(&(struct pollfd){news.far, POLLIN}, 1, 50), 0);
		if (resets)
			close(pair.near);
		else
			drain_socket(pair.near, size);
		EXPECT_STREQ(hear(news.far, 0), "closed");
		pthread_join(closer, NULL);
	}
}

TEST(tcp_transfers_of_many_megabytes_are_whole)
{
	enum { SIZE = 24 << 20 };
	unsigned char *sent = malloc(SIZE), *received = malloc(SIZE);
	for (size_t i = 0; i < SIZE; i += 509)
		sent[i] = i / 509;
	struct pair pairs[] = {tcp_pair(), unix_pair(SOCK_STREAM)};
	for (size_t i = 0; i < COUNT(pairs); i++) {
		set_int(pairs[i].near, SOL_SOCKET, SO_SNDBUF, 4 << 20);
		pid_t sender = fork();
		if (!sender)
			_exit(send(pairs[i].near, sent, SIZE, 0) != SIZE);
		EXPECT_EQ(recv(pairs[i].far, received, SIZE, MSG_WAITALL), SIZE);
		EXPECT_EQ(memcmp(sent, received, SIZE), 0);
		EXPECT_EQ(test_wait(sender), 0);
	}
}
