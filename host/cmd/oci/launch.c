/* create, run and exec: the commands that start a process, with its terminal and its pid file. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/cmd/oci/command.h"
#include "lib/util.h"

#define EXIT_EXEC_FAILED 255

struct launch {
	struct container_io io;
	struct container_process process;
	int master, slave;
	bool has_terminal, is_raw;
	struct termios settings; /* of our own terminal, before it was made raw */
};

static bool make_raw(int fd, struct termios *before)
{
	if (tcgetattr(fd, before) < 0)
		return false;
	struct termios raw = *before;
	cfmakeraw(&raw);
	return tcsetattr(fd, TCSANOW, &raw) == 0;
}

/* The host's pty only carries bytes: the line discipline is the sentry's. */
static bool open_pty(struct launch *launch, json_t *process, struct problem *problem)
{
	json_t *size = json_object_get(process, "consoleSize");
	struct winsize window = {(uint16_t)MIN(MAX(json_number_value(json_object_get(size, "height")), 0), UINT16_MAX),
				 (uint16_t)MIN(MAX(json_number_value(json_object_get(size, "width")), 0), UINT16_MAX)};
	launch->master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (launch->master < 0 || unlockpt(launch->master) < 0 ||
	    (launch->slave = ioctl(launch->master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
	    !make_raw(launch->slave, &(struct termios){0}) || ioctl(launch->master, TIOCSWINSZ, &window) < 0)
		return problem_set(problem, "cannot make a terminal: %m");
	launch->io = (struct container_io){{launch->slave, launch->slave, -1}, .adopts_terminal = true};
	return true;
}

static bool prepare(struct launch *launch, struct call *call, json_t *process, bool detaches)
{
	*launch = (struct launch){{{0, 1, 2}, .dies_with_caller = !detaches}, .master = -1, .slave = -1};
	launch->has_terminal = json_is_true(json_object_get(process, "terminal"));
	bool has_socket = flag_value(&call->flags, "console-socket");
	if (strtol(flag_value(&call->flags, "preserve-fds") ?: "0", NULL, 10) != 0)
		return problem_set(&call->problem, "--preserve-fds: a sandbox cannot be given host descriptors");
	if (detaches && launch->has_terminal && !has_socket)
		return problem_set(&call->problem,
				   "cannot allocate tty if runc will detach without setting console socket");
	if (has_socket && !(detaches && launch->has_terminal))
		return problem_set(&call->problem, "cannot use console socket if runc will not detach or allocate tty");
	return !has_socket || open_pty(launch, process, &call->problem);
}

static bool send_master(const char *path, int master, struct problem *problem)
{
	struct sockaddr_un address = {AF_UNIX};
	char name[] = "/dev/ptmx";
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof master)];
	} rights = {{CMSG_LEN(sizeof master), SOL_SOCKET, SCM_RIGHTS}};
	memcpy(CMSG_DATA(&rights.header), &master, sizeof master);
	struct msghdr packet = {.msg_iov = &(struct iovec){name, strlen(name)}, 1, &rights, sizeof rights};
	AUTO_CLOSE int file = open(path, O_PATH | O_CLOEXEC); /* The path may be too long for an address. */
	AUTO_CLOSE int peer = file < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", file);
	return (peer >= 0 && connect(peer, (struct sockaddr *)&address, sizeof address) == 0 &&
		sendmsg(peer, &packet, MSG_NOSIGNAL) > 0) ||
	       problem_set(problem, "--console-socket %s: %m", path);
}

static bool write_pid_file(const char *path, pid_t pid, struct problem *problem)
{
	AUTO_TEXT struct text draft = {0};
	text_printf(&draft, "%s.new", path);
	AUTO_CLOSE int file =
		draft.failed ? -1 : open(draft.bytes, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
	if (file >= 0 && dprintf(file, "%d", pid) > 0 && rename(draft.bytes, path) == 0)
		return true;
	problem_set(problem, "--pid-file %s: %m", path);
	if (file >= 0)
		unlink(draft.bytes);
	return false;
}

static void follow_size(const struct launch *launch)
{
	struct winsize size;
	if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0 || ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0)
		container_resize(&launch->process, size.ws_col, size.ws_row);
}

static bool announce(struct launch *launch, struct call *call)
{
	const char *socket = flag_value(&call->flags, "console-socket"),
		   *pid_file = flag_value(&call->flags, "pid-file");
	if ((!socket || send_master(socket, launch->master, &call->problem)) &&
	    (!pid_file || write_pid_file(pid_file, launch->process.pid, &call->problem)))
		return true;
	kill(launch->process.pid, SIGKILL);
	waitpid(launch->process.pid, NULL, 0);
	return false;
}

/* Before the process runs, so that no signal for it ends us instead. */
static void take_foreground(struct launch *launch)
{
	sigset_t all;
	sigfillset(&all);
	launch->is_raw = launch->has_terminal && make_raw(STDIN_FILENO, &launch->settings);
	sigprocmask(SIG_SETMASK, &all, NULL);
}

/* Passes signals on until the process ends. Returns its status as a shell would. */
static int attend(struct launch *launch)
{
	sigset_t all;
	sigfillset(&all);
	int status = 0;
	while (waitpid(launch->process.pid, &status, WNOHANG) == 0) {
		int number = sigwaitinfo(&all, NULL);
		if (number == SIGWINCH && launch->has_terminal)
			follow_size(launch);
		else if (number > 0 && number != SIGCHLD && number != SIGPIPE)
			kill(launch->process.pid, number);
	}
	if (launch->is_raw)
		tcsetattr(STDIN_FILENO, TCSANOW, &launch->settings);
	return WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

static bool create(struct launch *launch, struct call *call, bool detaches)
{
	const char *bundle = flag_value(&call->flags, "bundle") ?: ".";
	AUTO_TEXT struct text path = {0};
	text_printf(&path, "%s/config.json", bundle);
	json_t *config = read_json_file(path.bytes ?: "", &call->problem);
	bool is_ready = config && prepare(launch, call, json_object_get(config, "process"), detaches);
	json_decref(config);
	if (!is_ready ||
	    !container_create(&call->runtime, call->id, bundle, &launch->io, &launch->process, &call->problem))
		return false;
	if (announce(launch, call))
		return true;
	(void)!container_delete(&call->runtime, call->id, true, &(struct problem){0});
	return false;
}

static int run_create(struct call *call)
{
	return !create(&(struct launch){0}, call, true);
}

static int run_run(struct call *call)
{
	struct launch launch;
	bool detaches = flag_is_on(&call->flags, "detach");
	if (!create(&launch, call, detaches))
		return EXIT_FAILURE;
	if (!detaches)
		take_foreground(&launch);
	bool started = container_start(&call->runtime, call->id, &call->problem);
	if (started && detaches)
		return EXIT_SUCCESS;
	if (!started)
		kill(launch.process.pid, SIGKILL);
	int status = attend(&launch);
	if (!started || !flag_is_on(&call->flags, "keep"))
		(void)!container_delete(&call->runtime, call->id, true, &call->problem);
	return started ? status : EXIT_FAILURE;
}

static json_t *member_or_new(json_t *object, const char *key, json_t *(*make)(void))
{
	if (!json_object_get(object, key) || json_is_null(json_object_get(object, key)))
		json_object_set_new(object, key, make());
	return json_object_get(object, key);
}

static void set_variable(json_t *environment, json_t *assignment)
{
	const char *text = json_string_value(assignment);
	for (size_t i = json_array_size(environment); i--;)
		if (strncmp(json_string_value(json_array_get(environment, i)), text, strcspn(text, "=") + 1) == 0)
			json_array_remove(environment, i);
	json_array_append(environment, assignment);
}

/* What is no number stays text, which the library refuses by name. */
static json_t *number_or_text(const char *text, size_t length)
{
	return length && strspn(text, "0123456789") >= length ? json_real(strtod(text, NULL))
							      : json_stringn_nocheck(text, length);
}

static void set_user(json_t *user, const struct parsed_flags *flags)
{
	const char *uid = flag_value(flags, "user"), *colon = uid ? strchr(uid, ':') : NULL;
	if (uid)
		json_object_set_new(user, "uid", number_or_text(uid, strcspn(uid, ":")));
	if (colon)
		json_object_set_new(user, "gid", number_or_text(colon + 1, strlen(colon + 1)));
	size_t i;
	json_t *gid;
	json_array_foreach(flag_values(flags, "additional-gids"), i, gid)
	{
		json_array_append_new(member_or_new(user, "additionalGids", json_array),
				      number_or_text(json_string_value(gid), json_string_length(gid)));
	}
}

static json_t *describe_from_flags(struct call *call)
{
	static const char *const sets[] = {"bounding", "effective", "permitted", "ambient"};
	const struct parsed_flags *flags = &call->flags;
	json_t *process = container_first_process(&call->runtime, call->id, &call->problem), *value,
	       *arguments = json_array();
	for (char **word = call->rest; *word; word++)
		json_array_append_new(arguments, json_string_nocheck(*word));
	json_object_set_new(process, "args", arguments);
	json_object_set_new(process, "terminal", json_boolean(flag_is_on(flags, "tty")));
	if (flag_value(flags, "cwd"))
		json_object_set_new(process, "cwd", json_string_nocheck(flag_value(flags, "cwd")));
	if (flag_value(flags, "apparmor"))
		json_object_set_new(process, "apparmorProfile", json_string_nocheck(flag_value(flags, "apparmor")));
	if (flag_value(flags, "no-new-privs"))
		json_object_set_new(process, "noNewPrivileges", json_boolean(flag_is_on(flags, "no-new-privs")));
	size_t i;
	json_array_foreach(flag_values(flags, "env"), i, value)
	{
		set_variable(member_or_new(process, "env", json_array), value);
	}
	for (i = 0; flag_values(flags, "cap") && i < ARRAY_SIZE(sets); i++)
		json_array_extend(
			member_or_new(member_or_new(process, "capabilities", json_object), sets[i], json_array),
			flag_values(flags, "cap"));
	set_user(member_or_new(process, "user", json_object), flags);
	return process;
}

static int run_exec(struct call *call)
{
	const char *path = flag_value(&call->flags, "process");
	call->rest += *call->rest && strcmp(*call->rest, "--") == 0;
	if (!path && !*call->rest)
		problem_set(&call->problem, "exec needs a command, or --process");
	json_t *process = path ? read_json_file(path, &call->problem) : describe_from_flags(call);
	bool detaches = flag_is_on(&call->flags, "detach");
	struct launch launch;
	if (call->problem.exit_code || !prepare(&launch, call, process, detaches) ||
	    !container_exec(&call->runtime, call->id, process, &launch.io, &launch.process, &call->problem) ||
	    !announce(&launch, call))
		return EXIT_EXEC_FAILED;
	if (detaches)
		return EXIT_SUCCESS;
	take_foreground(&launch);
	return attend(&launch);
}

// clang-format off
#define PROCESS_FLAGS \
	{"console-socket", 0, "PATH", "a unix socket that is sent the terminal's master"}, \
	{"pid-file", 0, "FILE", "write the pid of the proxy process here"}, \
	{"preserve-fds", 0, "0", "must be 0"}
#define BUNDLE_FLAGS \
	{"bundle", 'b', "DIR", "the folder with config.json (the working folder)"}, {"no-pivot"}, {"no-new-keyring"}

static const struct option_spec create_flags[] = {BUNDLE_FLAGS, PROCESS_FLAGS, {0}};
static const struct option_spec run_flags[] = {
	BUNDLE_FLAGS, PROCESS_FLAGS,
	{"detach", 'd', NULL, "return once it has started"},
	{"keep", 0, NULL, "do not delete it when it ends"},
	{"no-subreaper"},
	{0},
};
static const struct option_spec exec_flags[] = {
	PROCESS_FLAGS,
	{"process", 'p', "FILE", "an OCI process object, in place of the command and the flags below"},
	{"detach", 'd', NULL, "return once it has started"},
	{"tty", 't', NULL, "give it a terminal"},
	{"cwd", 0, "DIR", "its working folder"},
	{"env", 'e', "NAME=VALUE", "set a variable; repeatable"},
	{"user", 'u', "UID[:GID]", "its user"},
	{"additional-gids", 'g', "GID", "add a group; repeatable"},
	{"cap", 'c', "CAP_NAME", "add a capability; repeatable"},
	{"no-new-privs", 0, NULL, "set no_new_privs"},
	{"process-label", 0, "LABEL"}, {"apparmor", 0, "PROFILE"},
	{0},
};
// clang-format on

const struct command create_command = {"create", "ID",	    "Create a container, and hold its process", create_flags, 1,
				       1,	 run_create};
const struct command run_command = {"run", "ID", "Create and start a container", run_flags, 1, 1, run_run};
const struct command exec_command = {"exec",  "ID [COMMAND...]", "Run another process in a container", exec_flags, 1,
				     INT_MAX, run_exec};
