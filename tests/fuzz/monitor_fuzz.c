/*
 * A monitor runs a sandbox from start to finish, while the input plays its sentry on every socket and pipe.
 * The monitor must end, leak no descriptor, dial only what is allowed, write only plain files below its folder,
 * and show the user no control character.
 *
 * Covers: host/monitor/control.c host/monitor/get.c host/monitor/input.c host/monitor/output.c host/monitor/spawn.c
 * Covers: host/archive lib/archive.c host/net/channel.c host/net/dial.c host/net/dns.c host/net/gate.c
 * Covers: host/net/relay.c host/net/streams.c
 * Options: -max_len=512 -len_control=0
 */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "host/base/descriptor.h"
#include "host/confine/launch.h"
#include "host/monitor/monitor.h"
#include "host/monitor/output.h"
#include "host/net/addresses.h"
#include "host/net/routes.h"
#include "host/net/service.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/wire.h"
#include "tests/fuzz/wrap.h"

WRAP(launch_sentry);
WRAP(epoll_wait);
WRAP(clock_gettime);
WRAP(socket);
WRAP(connect);
WRAP(host_locate);
WRAP(output_create);
WRAP(write);

enum { MAX_FDS = 24, CONTROL = 0, LOG, CHANNEL, MAX_TURNS_TO_END = 5000 };

static struct cursor input;
static ktime_t now;
static int top, watcher, shown;
static char out[PATH_MAX];

static struct sentry {
	int fds[MAX_FDS], death;
	unsigned fd_count, silent_turns;
	struct pending_request {
		unsigned type, connection; /* its place in fds */
	} requests[MAX_FDS];
	unsigned asked, answered, started[2];
	bool hangs;
} sentry;

static void keep_fd(int fd)
{
	if (sentry.fd_count < MAX_FDS)
		sentry.fds[sentry.fd_count++] = fd;
	else
		close(fd);
}

bool __wrap_launch_sentry(struct launch *launch, struct problem *problem)
{
	keep_fd(dup(launch->sentry_end));
	keep_fd(dup(launch->log));
	launch->pidfd = eventfd(0, 0);
	launch->status = eventfd(1, 0);
	sentry.death = dup(launch->pidfd);
	return true;
}

static void hear_requests(void)
{
	for (struct message request; message_receive(sentry.fds[CONTROL], &request, CONTROL_MAX_FDS) == 0;) {
		if (request.header.type >= FIRST_REQUEST && sentry.fd_count < MAX_FDS)
			sentry.requests[sentry.asked++] =
				(struct pending_request){request.header.type, sentry.fd_count};
		if (request.header.type == REQUEST_SPAWN && sentry.fd_count < MAX_FDS) {
			sentry.started[1] = sentry.started[0];
			sentry.started[0] = sentry.fd_count;
		}
		for (int fd; (fd = message_take_fd(&request)) >= 0;)
			keep_fd(fd);
	}
}

static void reply(unsigned connection, struct reply head, const struct wire_bytes *body)
{
	struct wire_bytes bytes = {0};
	head.size = body->size;
	wire_append(&bytes, &head, sizeof head);
	wire_append(&bytes, body->bytes, body->size);
	wire_write(sentry.fds[connection], &bytes);
}

/* As a working sentry would. */
static void grant(struct pending_request request)
{
	if (request.type == REQUEST_REPORT)
		reply(request.connection, (struct reply){0}, &(struct wire_bytes){sizeof(struct reply_usage)});
	reply(request.connection, (struct reply){0},
	      &(struct wire_bytes){request.type == REQUEST_SPAWN ? sizeof(uint32_t) : 0});
}

static void close_all(void)
{
	while (sentry.fd_count)
		close_fd(&sentry.fds[--sentry.fd_count]);
}

static void take_step(void)
{
	struct wire_bytes bytes = {0};
	uint8_t step = cursor_u8(&input), detail = step >> 4;
	int *fd = &sentry.fds[sentry.fd_count - 1 - detail % sentry.fd_count];
	switch (step & 15) {
	case 0 ... 3:
		if (sentry.answered != sentry.asked)
			grant(sentry.requests[sentry.answered++]);
		break;
	case 4:
		wire_append(&bytes, &(struct reply_exit){wire_take_number(&input)}, sizeof(struct reply_exit));
		reply(sentry.started[detail / 8], (struct reply){0}, &bytes);
		break;
	case 5: {
		struct reply head = {wire_take_number(&input), detail};
		wire_take_raw(&bytes, &input);
		if (sentry.answered != sentry.asked)
			reply(sentry.requests[sentry.answered++].connection, head, &bytes);
		break;
	}
	case 6:
		wire_take_raw(&bytes, &input);
		if (detail < 4)
			(void)!message_send(sentry.fds[CONTROL],
					    &(struct outgoing){CONTROL_FAILED + detail / 3, 0, bytes.bytes,
							       .body_size = bytes.size});
		else if (sentry.asked)
			reply(sentry.requests[sentry.asked - 1].connection, (struct reply){0}, &bytes);
		break;
	case 7 ... 8:
		wire_take_raw(&bytes, &input);
		wire_write(*fd, &bytes);
		break;
	case 9 ... 11:
		wire_take_archive_entry(&bytes, &input);
		wire_write(sentry.fds[sentry.fd_count - 1], &bytes);
		break;
	case 12 ... 13:
		wire_take_network_message(&bytes, &input);
		for (int copies = detail == 15 ? 200 : 1; copies; copies--)
			wire_write(sentry.fds[CHANNEL], &bytes);
		break;
	case 14:
		wire_append(&bytes, &(uint32_t){wire_take_number(&input)}, sizeof(uint32_t));
		wire_drain(*fd);
		wire_write(*fd, &bytes);
		break;
	default:
		if (cursor_u8(&input) & 1)
			now += detail * NS_PER_SEC;
		else
			close_fd(fd);
	}
}

/* The sentry acts whenever the monitor would wait. With the input used up, it dies or hangs. */
int __wrap_epoll_wait(int epoll, struct epoll_event *events, int capacity, int milliseconds)
{
	if (input.left) {
		hear_requests();
		take_step();
	} else if (!sentry.silent_turns++ && !sentry.hangs) {
		close_all();
		eventfd_write(sentry.death, 1);
	}
	int count = __real_epoll_wait(epoll, events, capacity, 0);
	if (sentry.silent_turns > MAX_TURNS_TO_END || (sentry.silent_turns && !count && milliseconds < 0))
		fuzz_fail("the monitor waits for the sentry without end");
	if (sentry.silent_turns && !count)
		now += milliseconds * NS_PER_MS;
	return count;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	*time = (struct timespec){now / NS_PER_SEC, now % NS_PER_SEC};
	return 0;
}

/* The input plays the far end of each host socket too. */
int __wrap_socket(int family, int type, int protocol)
{
	int ends[2];
	if (socketpair(AF_UNIX, type, 0, ends) < 0)
		return -1;
	keep_fd(ends[1]);
	return ends[0];
}

int __wrap_connect(int fd, __CONST_SOCKADDR_ARG given, socklen_t size)
{
	struct host_address address = {.size = size};
	memcpy(&address.any, given.__sockaddr__, size);
	if (address.any.sa_family == AF_UNSPEC) /* a reset */
		return 0;
	struct endpoint dialled = endpoint_of(&address), allowed = WIRE_ALLOWED;
	FUZZ_CHECK(endpoint_equal(&dialled, &allowed));
	return 0;
}

void __wrap_host_locate(const struct ip_address *ip, struct destination *destination)
{
	destination->is_own = false;
}

struct output *__wrap_output_create(struct events *events, int destination, enum output_kind kind,
				    struct output_budget *budget, int *sentry_end)
{
	return __real_output_create(events, kind == OUTPUT_LOG ? shown : destination, kind, budget, sentry_end);
}

static void check_shown(const char *text, size_t size)
{
	for (size_t i = 0; i < size; i++)
		FUZZ_CHECK(text[i] == '\n' || ((uint8_t)text[i] >= ' ' && text[i] != 0x7f));
}

ssize_t __wrap_write(int fd, const void *bytes, size_t size)
{
	if (fd != STDERR_FILENO && fd != shown)
		return __real_write(fd, bytes, size);
	check_shown(bytes, size);
	return (ssize_t)size;
}

static void note_change(struct process_listener *listener)
{
	check_shown(listener->refusal.line, strlen(listener->refusal.line));
}

static void run_processes(struct monitor *monitor, uint8_t plan, const int files[2], struct process_listener *listener)
{
	struct process_config config = {
		.arguments = (const char *[]){"program", NULL},
		.environment = (const char *[]){NULL},
		.workdir = "/",
		.streams = {files[0], files[1], files[1]},
		.flags = plan & 4 ? SPAWN_ENDS_STREAMS : 0,
	};
	if (plan & 1 && !monitor_put(monitor, "/work", &(struct put_item){"a", NULL, "text", 4}, 1))
		return;
	if (plan & 2)
		(void)!monitor_launch(monitor, &config, listener);
	struct guest_process *process = plan & 8 ? NULL : monitor_spawn(monitor, &config);
	if (!process)
		return;
	monitor_signal(monitor, process, SIGINT, false);
	monitor_wait(monitor, process);
}

static void run_sandbox(uint8_t plan, int out_fd)
{
	struct problem problem = {0};
	struct process_listener listener = {.changed = note_change, .max_output_bytes = 64};
	struct sandbox_config config = {
		.platform = "trap",
		.memory_bytes = 4096,
		.max_output_bytes = plan & 16 ? 100 : 0,
		.timeout = 60 * NS_PER_SEC,
		.services = {network_service_create()},
		.service_count = 1,
	};
	FUZZ_CHECK(plan & 32 || network_service_option(config.services[0], "allow-net", WIRE_ALLOWED_RULE, &problem));
	int files[] = {memfd_create("input", 0), memfd_create("output", 0)};
	FUZZ_CHECK(pwrite(files[0], "abc", 3, 0) == 3);
	struct monitor *monitor = monitor_create(&config);
	if (monitor_start(monitor))
		run_processes(monitor, plan, files, &listener);
	if (monitor_stop(monitor))
		monitor_get(monitor, "/out", out_fd, "out");
	const char *line = monitor_finish(monitor)->problem.line;
	check_shown(line, strlen(line));
	json_t *report = json_object();
	monitor_report(monitor, report);
	FUZZ_CHECK(json_dumpb(report, NULL, 0, 0) > 0);
	json_decref(report);
	monitor_destroy(monitor);
	close(files[0]);
	close(files[1]);
}

static int check_written(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	bool is_ours =
		place->level == 1 && (!strcmp(path + place->base, "out") || !strcmp(path + place->base, "canary"));
	char real[PATH_MAX];
	FUZZ_CHECK(S_ISDIR(status->st_mode) || S_ISREG(status->st_mode) || S_ISLNK(status->st_mode));
	FUZZ_CHECK(is_ours || !realpath(path, real) ||
		   (strncmp(real, out, strlen(out)) == 0 && strchr("/", real[strlen(out)])));
	FUZZ_CHECK(!(status->st_mode & (S_ISUID | S_ISGID | S_ISVTX)));
	return 0;
}

static uint64_t open_descriptors(void)
{
	uint64_t open = 0;
	for (int fd = 0; fd < 2 * MAX_FDS; fd++)
		open |= (uint64_t)(fcntl(fd, F_GETFD) >= 0) << fd;
	return open;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *scratch = fuzz_scratch();
	top = open(scratch, O_DIRECTORY);
	FUZZ_CHECK(!mkdirat(top, "outside", 0755) && !mknodat(top, "outside/canary", S_IFREG | 0644, 0));
	snprintf(out, sizeof out, "%s/outside", scratch);
	watcher = inotify_init1(IN_NONBLOCK);
	FUZZ_CHECK(inotify_add_watch(watcher, out, IN_ALL_EVENTS) >= 0);
	snprintf(out, sizeof out, "%s/out", scratch);
	shown = memfd_create("shown", 0);
	signal(SIGPIPE, SIG_IGN);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint64_t open_before = open_descriptors();
	input = cursor_over(data, size);
	uint8_t plan = cursor_u8(&input);
	sentry = (struct sentry){.hangs = plan & 64};
	now = NS_PER_SEC;
	FUZZ_CHECK(!mkdirat(top, "out", 0755) && !symlinkat("../outside", top, "out/out") &&
		   !symlinkat("../outside/canary", top, "out/canary"));
	int out_fd = open(out, O_DIRECTORY);
	run_sandbox(plan, out_fd);
	close(out_fd);
	close(sentry.death);
	close_all();

	char event[sizeof(struct inotify_event) + NAME_MAX + 1];
	FUZZ_CHECK(read(watcher, event, sizeof event) < 0);
	nftw(out, check_written, 4, FTW_PHYS);
	fuzz_remove_folder(top, "out");
	FUZZ_CHECK(open_descriptors() == open_before);
	return 0;
}
