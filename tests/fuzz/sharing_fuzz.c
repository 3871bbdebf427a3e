/*
 * A guest locks, watches and changes files through two mounts of one host folder, and so does an outsider. The
 * monitor's real code serves the watches, and also gets requests made of raw bytes. Each lock is taken on a twin file
 * too, by the host alone, and must fare the same there. In the end the host must hold no lock or watch for the guest.
 *
 * Covers: fs/vfs/locks.c fs/vfs/notify.c fs/hostfs/locks.c fs/hostfs/watch.c fs/hostfs/sync.c host/monitor/watches.c
 * Options: -max_len=384 -len_control=0
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "control/host_watch.h"
#include "fs/hostfs/watch.h"
#include "fs/root/rootfs.h"
#include "host/confine/steps.h"
#include "host/monitor/internal.h"
#include "host/monitor/watches.h"
#include "runtime/fiber.h"
#include "runtime/loop.h"
#include "sentry/task/task.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/guest.h"
#include "tests/fuzz/wrap.h"

WRAP(monitor_open_channel);
WRAP(monitor_abort);
WRAP(identity_number_in_proc);
WRAP(inotify_add_watch);
WRAP(inotify_rm_watch);
WRAP(pthread_create);
WRAP(pthread_detach);

enum { OWNERS = 4, OUTSIDER = 0, MAX_WATCH_NUMBER = 512 };

static const char *const names[] = {".", "a", "b", "d", "d/a", "d/d", "d/d/a", "locked"};
static struct cursor input;
static int top, share, sentry_end;
static struct monitor monitor;
static struct watch monitor_end_ready;
static bool is_watched[MAX_WATCH_NUMBER], sent_raw_bytes, job_has_ended;
static long notifier;
/* Each has the file open, and the twin. The outsider's fd is the host's, the others' the guest's. */
static struct owner {
	bool is_open;
	long fd;
	int twin;
} owners[OWNERS];

static void turn_monitor(struct watch *watch, uint32_t epoll_events)
{
	while (job_has_ended || recv(watch->fd, &(char){0}, 1, MSG_PEEK) > 0) {
		job_has_ended = false;
		events_run_once(monitor.events);
	}
}

/* The monitor's jobs run at once, so that an input always does the same. */
// NOLINTNEXTLINE(readability-non-const-parameter): libc sets the type.
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument)
{
	run(argument);
	job_has_ended = true;
	return 0;
}

int __wrap_pthread_detach(pthread_t thread)
{
	return 0;
}

int __wrap_monitor_open_channel(struct monitor *unused, enum channel_kind kind, const void *settings, size_t size)
{
	int ends[2];
	FUZZ_CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
	host_watch_attach(sentry_end = ends[1]);
	monitor_end_ready = (struct watch){ends[0], turn_monitor};
	FUZZ_CHECK(loop_watch_input(&monitor_end_ready) == 0);
	return ends[0];
}

void __wrap_monitor_abort(struct monitor *unused, const char *format, ...)
{
	FUZZ_CHECK(sent_raw_bytes);
}

pid_t __wrap_identity_number_in_proc(int pidfd)
{
	char number[16] = "";
	FUZZ_CHECK(readlink("/proc/self", number, sizeof number - 1) > 0);
	return (pid_t)strtol(number, NULL, 10);
}

int __wrap_inotify_add_watch(int fd, const char *path, uint32_t mask)
{
	int number = __real_inotify_add_watch(fd, path, mask);
	if (number >= 0 && number < MAX_WATCH_NUMBER)
		is_watched[number] = true;
	return number;
}

int __wrap_inotify_rm_watch(int fd, int number)
{
	if (number < MAX_WATCH_NUMBER)
		is_watched[number] = false;
	return __real_inotify_rm_watch(fd, number);
}

static uint64_t guest_path(uint8_t choice)
{
	char path[32];
	snprintf(path, sizeof path, "/%s/%s", choice & 8 ? "first" : "second", names[choice % ARRAY_SIZE(names)]);
	return guest_text(path);
}

static void close_owner(struct owner *owner)
{
	if (!owner->is_open)
		return;
	FUZZ_CHECK((owner == &owners[OUTSIDER] ? close((int)owner->fd) : guest_call(SYS_close, owner->fd)) == 0);
	close(owner->twin);
	owner->is_open = false;
}

static void use_locks(uint8_t how)
{
	uint8_t who = cursor_u8(&input), range = cursor_u8(&input);
	struct owner *owner = &owners[who % OWNERS];
	bool is_guest = who % OWNERS != OUTSIDER;
	if (how % 8 == 0) {
		close_owner(owner);
		return;
	}
	if (!owner->is_open) {
		int flags = who & 4 ? O_RDONLY : O_RDWR;
		long fd =
			is_guest ? guest_call(SYS_open, guest_text(who & 8 ? "/first/locked" : "/second/locked"), flags)
				 : openat(share, "locked", flags);
		*owner = (struct owner){true, fd, openat(top, "twin", flags)};
		FUZZ_CHECK(fd >= 0);
	}
	long got, expected;
	if (how % 8 == 1) {
		int operation = (const int[]){LOCK_SH, LOCK_EX, LOCK_UN}[how / 8 % 3] | LOCK_NB;
		got = is_guest ? guest_call(SYS_flock, owner->fd, operation)
			       : host_result(flock((int)owner->fd, operation));
		expected = host_result(flock(owner->twin, operation));
	} else {
		struct flock lock = {.l_type = (short)(how / 8 % 3), .l_start = range & 15, .l_len = range >> 5};
		got = is_guest ? guest_call(SYS_fcntl, owner->fd, F_OFD_SETLK, guest_bytes(&lock, sizeof lock))
			       : host_result(fcntl((int)owner->fd, F_OFD_SETLK, &lock));
		expected = host_result(fcntl(owner->twin, F_OFD_SETLK, &lock));
	}
	if (got != expected)
		fuzz_fail("a lock gave %ld, and %ld on the twin", got, expected);
}

/* "locked" is the last name, and stays. */
static void change_on_host(uint8_t how, uint8_t which)
{
	const char *name = names[(which & 15) % (ARRAY_SIZE(names) - 1)],
		   *other = names[(which >> 4) % (ARRAY_SIZE(names) - 1)];
	if (how % 5 == 0)
		close(openat(share, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0644));
	else if (how % 5 == 1)
		mkdirat(share, name, 0755);
	else if (how % 5 == 2 && unlinkat(share, name, 0))
		unlinkat(share, name, AT_REMOVEDIR);
	else if (how % 5 == 3)
		renameat(share, name, share, other);
	else if (how % 5 == 4)
		(void)!symlinkat("nowhere", share, name);
}

static void change_in_guest(uint8_t how, uint8_t which)
{
	static const long calls[] = {SYS_creat, SYS_mkdir, SYS_unlink, SYS_rmdir, SYS_chmod, SYS_rename, SYS_link};
	long call = calls[how % ARRAY_SIZE(calls)];
	if (which % 8 == 7 || (which >> 4) % 8 == 7)
		return;
	long result = guest_call(call, guest_path(which),
				 call == SYS_rename || call == SYS_link ? guest_path(which >> 4) : 0755);
	if (call == SYS_creat && how & 0x80)
		guest_call(SYS_close, result);
}

static void use_watches(uint8_t how, uint8_t which)
{
	if (notifier < 0)
		notifier = guest_call(SYS_inotify_init1, IN_NONBLOCK);
	uint32_t flags =
		(how & 16 ? IN_ONESHOT : 0) | (how & 32 ? IN_DONT_FOLLOW : 0) | (how & 64 ? IN_EXCL_UNLINK : 0);
	if (how % 8 < 4) {
		guest_call(SYS_inotify_add_watch, notifier, guest_path(which), IN_ALL_EVENTS | flags);
	} else if (how % 8 == 4) {
		guest_call(SYS_inotify_rm_watch, notifier, which % 8);
	} else if (how % 8 == 5) {
		guest_call(SYS_read, notifier, GUEST_DATA, which * 16UL);
	} else if (how % 8 == 6) {
		guest_call(SYS_rt_sigprocmask, SIG_BLOCK, guest_words(UINT64_MAX), 0, 8);
		guest_call(SYS_fcntl, guest_call(SYS_open, guest_path(which), O_DIRECTORY), F_NOTIFY, how >> 3);
	} else {
		guest_call(SYS_close, notifier);
		notifier = -1;
	}
}

static void take_step(struct context *context, struct stop *stop)
{
	uint8_t step = cursor_u8(&input) % 16, how = cursor_u8(&input);
	*stop = (struct stop){STOP_SYSCALL, .syscall.number = input.bad ? SYS_exit : SYS_getpid};
	if (input.bad)
		return;
	if (step < 6)
		use_locks(how);
	else if (step < 9)
		change_on_host(how, cursor_u8(&input));
	else if (step < 11)
		change_in_guest(how, cursor_u8(&input));
	else if (step < 15)
		use_watches(how, cursor_u8(&input));
	else if (how & 1)
		guest_call(SYS_sync);
	else
		fiber_pause(how * NS_PER_US * 100);
}

static void check_nothing_is_left(void)
{
	close_owner(&owners[OUTSIDER]);
	for (struct owner *owner = owners; owner < owners + OWNERS; owner++)
		if (owner->is_open)
			close(owner->twin);
	int fd = openat(share, "locked", O_RDWR);
	FUZZ_CHECK(!flock(fd, LOCK_EX | LOCK_NB) && !fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}));
	close(fd);
	FUZZ_CHECK(!memchr(is_watched, true, sizeof is_watched));
}

static void direct(void *unused)
{
	static const struct sandbox_config config = {.is_pod = true};
	struct cursor raw = cursor_take(&input, MIN(input.left, 12));
	guest_boot();
	rootfs_set_owners(getuid(), getgid(), 0, 0);
	rootfs_set_descriptor_budget(16);
	monitor = (struct monitor){.config = &config, .events = events_create()};
	FUZZ_CHECK(watches_start(&monitor));
	FUZZ_CHECK(rootfs_mount_host("/first", openat(top, "share", O_PATH), true) == 0);
	FUZZ_CHECK(rootfs_mount_host("/second", openat(top, "share", O_PATH), true) == 0);
	FUZZ_CHECK(guest_start_program(GUEST_PROGRAM) == 0);
	while (task_totals()->tasks)
		machine_pause(NS_PER_MS);
	machine_pause(NS_PER_SEC);
	check_nothing_is_left();

	uint16_t type = cursor_u8(&raw) % 4;
	sent_raw_bytes = true;
	FUZZ_CHECK(message_send(sentry_end, &(struct outgoing){type, .body = raw.at, .body_size = raw.left}) == 0);
	events_run_once(monitor.events);
	loop_unwatch(&monitor_end_ready);
	watches_destroy(&monitor);
	events_destroy(monitor.events);
	guest_shut_down();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	top = open(fuzz_scratch(), O_DIRECTORY);
	FUZZ_CHECK(mknodat(top, "twin", S_IFREG | 0644, 0) == 0);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	FUZZ_CHECK(!mkdirat(top, "share", 0755) && !mkdirat(top, "share/d", 0755));
	FUZZ_CHECK(!mknodat(top, "share/a", S_IFREG | 0644, 0) && !mknodat(top, "share/locked", S_IFREG | 0644, 0));
	share = openat(top, "share", O_DIRECTORY);
	input = cursor_over(data, size);
	memset(owners, 0, sizeof owners);
	memset(is_watched, 0, sizeof is_watched);
	notifier = -1;
	sent_raw_bytes = job_has_ended = false;
	machine_run(direct, take_step);
	close(share);
	fuzz_remove_folder(top, "share");
	return 0;
}
