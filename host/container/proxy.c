/*
 * Starts a proxy process, and has it spawn its guest process.
 *
 * A proxy process has a pid namespace of its own, so that nobody who enters it sees the host's processes. A pod's
 * keeper must outlive it, and so cannot be its child. The caller therefore forks a launcher, which connects to the pod
 * or founds it, clones the proxy process as its own sibling, reports that pid and exits. The caller tells the proxy
 * process its pid, awaits its verdict, and only then reaps the launcher (see namespaces.c).
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "host/base/descriptor.h"
#include "host/container/cgroups.h"
#include "host/container/internal.h"
#include "host/terminal/console.h"
#include "lib/log.h"

/* The proxy process's descriptors, after the three streams. The last two are /dev/null without a terminal. */
enum { LEASH_FD = 3, CONSOLE_FD, SENTRY_CONSOLE_FD, KEPT_FDS };

struct verdict {
	pid_t keeper, proxy;
	struct problem problem;
};

static bool keep_only(const int wanted[KEPT_FDS])
{
	int null = open("/dev/null", O_RDWR | O_CLOEXEC), moved[KEPT_FDS];
	for (int fd = 0; fd < KEPT_FDS; fd++)
		if ((moved[fd] = fcntl(wanted[fd] < 0 ? null : wanted[fd], F_DUPFD_CLOEXEC, KEPT_FDS)) < 0)
			return false;
	for (int fd = 0; fd < KEPT_FDS; fd++)
		if (dup3(moved[fd], fd, O_CLOEXEC) < 0)
			return false;
	return close_range(KEPT_FDS, ~0U, 0) == 0;
}

/* Every signal stays blocked, for the relay to pass on. */
static bool leave_the_caller(const struct container_io *io, struct problem *problem)
{
	prctl(PR_SET_NAME, PROXY_NAME, 0L, 0L, 0L);
	if (setsid() < 0 || (io->dies_with_caller && prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) < 0))
		return problem_set(problem, "cannot start a proxy process: %m");
	return !io->adopts_terminal || ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0 ||
	       problem_set(problem, "cannot adopt the terminal: %m");
}

static uint32_t append_strings(struct text *all, json_t *strings)
{
	for (size_t i = 0; i < json_array_size(strings); i++) {
		json_t *string = json_array_get(strings, i);
		text_append(all, json_string_value(string), json_string_length(string) + 1);
	}
	return json_array_size(strings);
}

static int pack_strings(const struct process_spec *spec, struct request_spawn *body, struct problem *problem)
{
	AUTO_TEXT struct text all = {0};
	text_append(&all, spec->workdir, strlen(spec->workdir) + 1);
	body->argument_count = append_strings(&all, spec->arguments);
	body->variable_count = append_strings(&all, spec->environment);
	body->string_bytes = all.size;
	errno = E2BIG;
	int fd = all.failed || all.size > SPAWN_MAX_STRING_BYTES ? -1 : memfd_create("strings", MFD_CLOEXEC);
	if (fd < 0 || !write_all(fd, all.bytes, all.size)) {
		problem_set(problem, "cannot pass the arguments and environment on: %m");
		close_fd(&fd);
	}
	return fd;
}

static struct relay *spawn_guest(struct proxy *self, struct client *client, int *connection, struct problem *problem)
{
	AUTO_CLOSE int own_fds = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (!leave_the_caller(self->io, problem) || !self->enter(self, client, problem))
		return NULL;
	const struct process_spec *spec = self->spec;
	struct request_spawn body = spec->spawn;
	body.proxy = self->pid;
	int fds[] = {pack_strings(spec, &body, problem), spec->has_terminal ? SENTRY_CONSOLE_FD : -1, -1, -1};
	struct relay *relay =
		fds[0] < 0 ? NULL
			   : relay_create(spec->has_terminal ? CONSOLE_FD : -1, own_fds, &body, fds + 1, problem);
	struct outgoing request = {
		REQUEST_SPAWN, 0, &body, spec->groups, sizeof body, spec->group_count * sizeof *spec->groups, fds};
	while (request.fd_count < ARRAY_SIZE(fds) && fds[request.fd_count] >= 0)
		request.fd_count++;
	bool spawned = relay && (*connection = client_request(client, &request, problem)) >= 0;
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		close_fd(&fds[i]);
	return spawned ? relay : NULL;
}

__attribute__((noreturn)) static void be_proxy(struct proxy *self, struct client *client)
{
	struct verdict verdict = {self->keeper};
	if (recv(LEASH_FD, &self->pid, sizeof self->pid, 0) != sizeof self->pid)
		_exit(EXIT_GLOVEBOX_FAILED);
	int connection = -1;
	struct relay *relay = spawn_guest(self, client, &connection, &verdict.problem);
	char released;
	if (send(LEASH_FD, &verdict, sizeof verdict, MSG_NOSIGNAL) < 0 || !relay ||
	    recv(LEASH_FD, &released, 1, 0) != 1)
		_exit(EXIT_GLOVEBOX_FAILED);
	close(LEASH_FD);
	relay_run(relay, connection, client->owner, self->has_private_root);
}

__attribute__((noreturn)) static void be_launcher(struct proxy *self, const int fds[KEPT_FDS], struct verdict *verdict)
{
	struct client client = {-1};
	if (!keep_only(fds) || chdir("/") < 0)
		_exit(EXIT_GLOVEBOX_FAILED);
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	self->launcher = getpid();
	if (!verdict->problem.exit_code && self->connect(self, &client, &verdict->problem)) {
		verdict->proxy =
			(pid_t)syscall(SYS_clone, (long)(CLONE_PARENT | CLONE_NEWPID | SIGCHLD), 0L, 0L, 0L, 0L);
		if (verdict->proxy == 0)
			be_proxy(self, &client);
		if (verdict->proxy < 0)
			problem_set(&verdict->problem, "cannot start a proxy process: %m");
	}
	verdict->keeper = self->keeper;
	send(LEASH_FD, verdict, sizeof *verdict, MSG_NOSIGNAL);
	_exit(EXIT_SUCCESS);
}

static pid_t fork_launcher(struct proxy *self, int leash, const int console[2])
{
	const int *streams = self->io->streams;
	const int fds[KEPT_FDS] = {streams[0], streams[1], console[0] < 0 ? streams[2] : -1,
				   leash,      console[0], console[1]};
	struct verdict verdict = {0};
	sigset_t all, before;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	pid_t pid = cgroups_fork(self->cgroups, &verdict.problem);
	if (pid == 0)
		be_launcher(self, fds, &verdict);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return pid;
}

static bool await_verdict(struct proxy *self, struct problem *problem)
{
	struct verdict verdict;
	if (TEMP_FAILURE_RETRY(recv(self->leash, &verdict, sizeof verdict, 0)) != sizeof verdict)
		return problem_set(problem, "the container's proxy process was killed as it started");
	self->keeper = verdict.keeper;
	self->pid = self->pid ?: verdict.proxy;
	*problem = verdict.problem;
	return !problem->exit_code;
}

bool proxy_start(struct proxy *self, struct container_process *process, struct problem *problem)
{
	int leash[2] = {-1, -1}, console[2] = {-1, -1};
	bool has_sockets =
		socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, leash) == 0 &&
		(!self->spec->has_terminal || (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, console) == 0 &&
					       fcntl(console[1], F_SETFL, O_NONBLOCK) == 0));
	if (has_sockets && self->spec->rows)
		console_resize(console[0], self->spec->columns, self->spec->rows);
	pid_t launcher = has_sockets ? fork_launcher(self, leash[1], console) : -1;
	self->leash = leash[0];
	close_fd(&leash[1]);
	close_fd(&console[1]);
	bool ok =
		launcher < 0 ? problem_set(problem, "cannot start a proxy process: %m") : await_verdict(self, problem);
	*process = (struct container_process){self->pid, ok ? (int)syscall(SYS_pidfd_open, (long)self->pid, 0L) : -1,
					      console[0]};
	if (ok && (process->pidfd < 0 || send(self->leash, &self->pid, sizeof self->pid, MSG_NOSIGNAL) < 0))
		ok = problem_set(problem, "cannot start a proxy process: %m");
	ok = ok && await_verdict(self, problem);
	if (launcher > 0)
		TEMP_FAILURE_RETRY(waitpid(launcher, NULL, 0));
	if (!ok)
		proxy_abandon(self, process);
	return ok;
}

void proxy_release(struct proxy *self)
{
	send(self->leash, "", 1, MSG_NOSIGNAL);
	close_fd(&self->leash);
}

void proxy_abandon(struct proxy *self, struct container_process *process)
{
	if (process->pid > 0) {
		kill(process->pid, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(process->pid, NULL, 0));
	}
	close_fd(&self->leash);
	close_fd(&process->pidfd);
	close_fd(&process->console);
}
