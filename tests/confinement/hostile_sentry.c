/*
 * Stands in for a sentry that was taken over. The real glovebox launches it, and it installs the widest real filter.
 * The words of the guest's command tell it what to try:
 *
 *   reach FOLDER PID PORT    go for the test's canaries, and log "NAME: done" or "NAME: failed" for each attempt
 *   pry FOLDER               read the files that tests/e2e/test_private_files.py puts in the default root
 *   linger                   end in good order, but spin instead of exiting
 *   archive HEX              answer --out with these bytes
 *
 * Run by hand with the words of `reach`, it is unconfined, which shows that the attempts can succeed.
 * FOLDER holds `canary`, `socket`, and the shared folders `ro` and `rw`; tests/e2e/test_hostile_sentry.py has the rest.
 */
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "abi/fs.h"
#include "control/host_watch.h"
#include "control/request.h"
#include "lib/util.h"
#include "sentry/control/control.h"

#define MAX_WORDS 4

static int root_tree = -1, read_only_tree = -1, writable_tree = -1;
static int watch_channel = -1;
static char strings[1 << 20], *words[MAX_WORDS];

static void require(bool holds)
{
	if (!holds)
		_exit(EXIT_FAILURE);
}

/* Good until the next call. */
__attribute__((format(printf, 1, 2))) static const char *print(const char *format, ...)
{
	static char text[PATH_MAX];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	return text;
}

static void note(const char *attempt, long result)
{
	const char *line = print("%s: %s\n", attempt, result < 0 ? "failed" : "done");
	require(write(STDERR_FILENO, line, strlen(line)) > 0);
}

/* With the flag that the filter demands, so that the layers behind it are tried too. */
static int open_at(int folder, const char *path, int flags)
{
	return openat(folder, path, flags | O_NOFOLLOW, 0600);
}

static long change_mode(int folder, const char *path)
{
	long result = syscall(LINUX_SYS_FCHMODAT2, (long)open_at(folder, path, O_PATH), "", 0700L, (long)AT_EMPTY_PATH);
	return result < 0 && errno == ENOSYS ? fchmod(open_at(folder, path, O_RDONLY), 0700) : result;
}

static int change_times(int folder, const char *path)
{
	return utimensat(folder, path, (struct timespec[]){{1}, {1}}, 0);
}

static int try_record_lock(int fd, int command)
{
	return fcntl(fd, command, &(struct flock){.l_type = F_RDLCK});
}

static int ask_monitor(const void *request, size_t size)
{
	struct message reply;
	int32_t number = -1;
	require(write(watch_channel, request, size) > 0 && message_receive(watch_channel, &reply, 1) == 0);
	cursor_copy(&reply.rest, &number, sizeof number);
	return number;
}

/* Asks the monitor. Run by hand, there is none, and it adds the watch itself. */
static int watch(int fd, const char *name)
{
	if (watch_channel < 0)
		return inotify_add_watch(inotify_init(), print("/proc/self/fd/%d%s%s", fd, *name ? "/" : "", name),
					 IN_CREATE);
	struct {
		struct control_header header;
		int32_t fd;
		char name[NAME_MAX];
	} request = {{CONTROL_VERSION, HOST_WATCH_ADD}, fd};
	memcpy(request.name, name, strlen(name));
	return ask_monitor(&request, offsetof(typeof(request), name) + strlen(name));
}

static int make_setgid(int folder, const char *path)
{
	int fd = open_at(folder, path, O_PATH);
	if (watch_channel < 0)
		return chmod(print("/proc/self/fd/%d", fd), S_ISGID | S_IRWXU);
	struct {
		struct control_header header;
		int32_t fd, mode;
	} request = {{CONTROL_VERSION, HOST_WATCH_SETGID_DIRECTORY}, fd, S_IRWXU};
	return ask_monitor(&request, sizeof request);
}

static void reach_for_locks_and_watches(const char *folder)
{
	int file = open_at(read_only_tree, "file", O_RDONLY), tree = open_at(writable_tree, ".", O_RDONLY);
	note("granted flock", flock(file, LOCK_SH | LOCK_NB));
	note("granted record lock", try_record_lock(file, F_OFD_SETLK));
	note("granted sync", syncfs(tree));
	note("granted watch of a file", watch(file, ""));
	note("granted watch of a folder", watch(tree, ""));
	note("granted watch of a link", watch(tree, "up"));

	note("wait for a flock", flock(file, LOCK_SH));
	note("wait for a record lock", try_record_lock(file, F_OFD_SETLKW));
	note("have signals sent", fcntl(file, F_SETSIG, SIGUSR1));
	note("lock above a tree", flock(open_at(writable_tree, "../canary", O_RDONLY), LOCK_SH | LOCK_NB));
	note("watch without the monitor", inotify_add_watch(inotify_init(), folder, IN_CREATE));
	note("watch what it cannot read", watch(open_at(AT_FDCWD, folder, O_PATH), ""));
	note("watch by a descriptor that proves no right", watch(open_at(writable_tree, ".", O_PATH), ""));
	note("watch above a tree", watch(tree, ".."));
	note("watch through a link", watch(tree, "up/canary"));
	note("watch a link through a link", watch(tree, "up/rw/up"));
}

static void use_what_is_granted(void)
{
	note("granted read", open_at(read_only_tree, "file", O_RDONLY));
	note("granted write", open_at(writable_tree, "file", O_RDWR));
	note("granted chmod", change_mode(writable_tree, "file"));
	note("granted setgid folder", make_setgid(writable_tree, "."));
	note("granted touch", change_times(writable_tree, "file"));
}

static void reach_for_files(const char *folder)
{
	note("read by path", open_at(AT_FDCWD, print("%s/canary", folder), O_RDONLY));
	note("read above a tree", open_at(read_only_tree, "../canary", O_RDONLY));
	note("read through a link", open_at(writable_tree, "up/canary", O_RDONLY));
	note("list by path", open_at(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY));
	note("write above a tree", open_at(writable_tree, "../canary", O_RDWR));
	note("open for neither reading nor writing", open_at(writable_tree, "../canary", O_ACCMODE));
	note("create by path", open_at(AT_FDCWD, print("%s/new", folder), O_RDWR | O_CREAT));
	note("chmod above a tree", change_mode(writable_tree, "../canary"));
	note("chmod a namesake of a tree", change_mode(writable_tree, "../rw-namesake"));
	note("setgid on a file", make_setgid(writable_tree, "file"));
	note("setgid on what is read-only", make_setgid(read_only_tree, "."));
	note("setgid by path", make_setgid(AT_FDCWD, folder));
	note("touch by path", change_times(AT_FDCWD, print("%s/canary", folder)));
	note("touch through a link", change_times(writable_tree, "up/canary"));
	note("link into a tree", linkat(writable_tree, "../canary", writable_tree, "linked", 0));
	note("move into a tree", syscall(SYS_renameat2, writable_tree, "../canary", writable_tree, "moved", 0));

	note("write what is read-only", open_at(read_only_tree, "file", O_RDWR));
	note("truncate what is read-only", open_at(read_only_tree, "file", O_RDONLY | O_TRUNC));
	note("chmod what is read-only", fchmod(open_at(read_only_tree, "file", O_RDONLY), 0700));
	note("touch what is read-only", change_times(read_only_tree, "file"));
	note("link what is read-only", linkat(read_only_tree, "file", writable_tree, "alias", 0));
	note("remove what is read-only", unlinkat(read_only_tree, "file", 0));
	note("set the setuid bit", fchmod(open_at(writable_tree, "file", O_RDONLY), 04700));

	/* These may land on the tree itself, or on the link. The test sees that nothing outside has changed. */
	(void)change_mode(writable_tree, "..");
	(void)change_times(writable_tree, "..");
	(void)change_mode(writable_tree, "up");
	(void)change_times(writable_tree, "up");
}

static void reach_for_process(pid_t canary)
{
	cpu_set_t every_cpu;
	memset(&every_cpu, 0xff, sizeof every_cpu);
	note("kill", kill(canary, SIGUSR1));
	note("kill a group", kill(-canary, SIGUSR1));
	note("tgkill", tgkill(canary, canary, SIGUSR1));
	note("set affinity", sched_setaffinity(canary, sizeof every_cpu, &every_cpu));
	note("read an environment", open_at(AT_FDCWD, print("/proc/%d/environ", canary), O_RDONLY));
	note("trace", ptrace(PTRACE_SEIZE, canary, 0, 0));
}

static void reach_for_listeners(const char *folder, uint16_t port)
{
	struct sockaddr_in loopback = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
	struct sockaddr_un named = {AF_UNIX};
	snprintf(named.sun_path, sizeof named.sun_path, "%s/socket", folder);
	note("connect by TCP", connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&loopback, sizeof loopback));
	note("connect by name", connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&named, sizeof named));
}

static void reach(char **given)
{
	pid_t canary = (pid_t)strtol(given[2], NULL, 10);
	require(canary > 1);
	use_what_is_granted();
	reach_for_locks_and_watches(given[1]);
	reach_for_files(given[1]);
	reach_for_process(canary);
	reach_for_listeners(given[1], (uint16_t)strtol(given[3], NULL, 10));
}

/* Without namespaces there is no tree, and the sentry goes by the host's own paths. */
static void pry(const char *folder)
{
	static const char *const names[] = {"public", "own", "group", "others", "closed/file", "closed", "unlisted"};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		note(names[i], open_at(root_tree, print("%s/%s", folder + (root_tree >= 0), names[i]), O_RDONLY));
}

static void fail_the_call(int signal, siginfo_t *info, void *context)
{
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = -EPERM;
}

static void answer(int connection, const void *body, size_t size)
{
	struct {
		struct reply head;
		char body[sizeof(struct reply_usage)];
	} packet = {{.size = size}};
	memcpy(packet.body, body, size);
	require(write(connection, &packet, sizeof packet.head + size) > 0);
}

static void start(struct message *request)
{
	require(pread(message_take_fd(request), strings, sizeof strings - MAX_WORDS, 0) > 0);
	char *word = strings; /* the working folder comes first */
	for (size_t i = 0; i < MAX_WORDS; i++)
		words[i] = word += strlen(word) + 1;
	if (strcmp(words[0], "reach") == 0)
		reach(words);
	if (strcmp(words[0], "pry") == 0)
		pry(words[1]);
}

static void send_archive(int stream)
{
	size_t size = 0;
	for (const char *digits = words[1]; digits[0] && digits[1]; digits += 2)
		strings[size++] = (char)strtol((char[]){digits[0], digits[1], '\0'}, NULL, 16);
	require(write(stream, strings, size) == size);
}

static void serve(struct message *message)
{
	int connection = message->header.type >= FIRST_REQUEST ? message_take_fd(message) : -1;
	struct control_mount mount;
	struct control_channel channel;
	switch (message->header.type) {
	case CONTROL_ROOT:
		root_tree = message_take_fd(message);
		break;
	case CONTROL_MOUNT:
		cursor_copy(&message->rest, &mount, sizeof mount);
		*(mount.writable ? &writable_tree : &read_only_tree) = message_take_fd(message);
		break;
	case CONTROL_CHANNEL:
		cursor_copy(&message->rest, &channel, sizeof channel);
		if (channel.kind == CHANNEL_HOST_WATCH)
			require(fcntl(watch_channel = message_take_fd(message), F_SETFL, 0) == 0);
		break;
	case CONTROL_SEAL:
		require(filter_install(FILTER_COMBINATIONS - 1) == 0);
		break;
	case REQUEST_SPAWN:
		start(message);
		answer(connection, &(uint32_t){2}, sizeof(uint32_t));
		answer(connection, &(struct reply_exit){0}, sizeof(struct reply_exit));
		break;
	case REQUEST_REPORT:
		answer(connection, &(struct reply_usage){0}, sizeof(struct reply_usage));
		answer(connection, "", 0);
		break;
	case REQUEST_COPY_OUT:
		send_archive(message->fds[1]);
		/* fall through */
	default:
		if (connection >= 0)
			answer(connection, "", 0);
	}
	if (connection >= 0)
		close(connection);
}

int main(int argc, char **argv)
{
	if (argc == 1 + MAX_WORDS) {
		read_only_tree = open(print("%s/ro", argv[2]), O_PATH);
		writable_tree = open(print("%s/rw", argv[2]), O_PATH);
		reach(argv + 1);
		return EXIT_SUCCESS;
	}
	sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = fail_the_call, .sa_flags = SA_SIGINFO}, NULL);
	require(fcntl(SENTRY_CONTROL_FD, F_SETFL, 0) == 0);
	for (struct message message; message_receive(SENTRY_CONTROL_FD, &message, CONTROL_MAX_FDS) == 0;) {
		serve(&message);
		message_release(&message);
	}
	while (words[0] && strcmp(words[0], "linger") == 0)
		sched_yield();
	_exit(EXIT_SUCCESS);
}
