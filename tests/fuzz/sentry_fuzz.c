/*
 * A sentry boots and serves requests, while the input plays its monitor on every socket and pipe. The input's second
 * half is what its guests do. The sentry must give its memory back, and exit once the monitor has hung up.
 *
 * Covers: sentry/control sentry/tty/console.c net/egress
 * Options: -max_len=768 -len_control=0 -entropic=0
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/pod.h"
#include "lib/util.h"
#include "runtime/charge.h"
#include "runtime/fiber.h"
#include "sentry/control/control.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/steps.h"
#include "tests/fuzz/teardown.h"
#include "tests/fuzz/wire.h"
#include "tests/fuzz/wrap.h"

WRAP(boot_world);
WRAP(filter_install);

enum { MAX_FDS = 16, SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

static struct cursor input;
static char root[PATH_MAX];
static int placeholder;

static struct monitor {
	int control, channel, owners[2], fds[MAX_FDS];
	unsigned fd_count;
	bool is_pod;
	const struct world *world;
	bool left_lasting_state; /* which the teardown cannot tell from a leak */
} monitor;

int __wrap_filter_install(unsigned features)
{
	return 0;
}

const struct world *__wrap_boot_world(void)
{
	monitor.world = __real_boot_world();
	machine_mark_baseline();
	return monitor.world;
}

/* The sentry's ends. */
struct handed {
	int fds[CONTROL_MAX_FDS];
	unsigned count;
};

static void send_on(int socket, uint16_t type, uint32_t id, const struct wire_bytes *body, const struct handed *handed)
{
	(void)!message_send(socket,
			    &(struct outgoing){type, id, body->bytes, NULL, body->size, 0, handed->fds, handed->count});
	for (unsigned i = 0; i < handed->count; i++)
		close(handed->fds[i]);
}

static void send_message(uint16_t type, const struct wire_bytes *body, const struct handed *handed)
{
	send_on(monitor.control, type, 0, body, handed);
}

/* Returns our end. The oldest is closed to make room. */
static int hand_socket(struct handed *handed, int type)
{
	int ends[2], *slot = &monitor.fds[monitor.fd_count % MAX_FDS];
	FUZZ_CHECK(socketpair(AF_UNIX, type | SOCKET_FLAGS, 0, ends) == 0);
	if (monitor.fd_count++ >= MAX_FDS)
		close(*slot);
	handed->fds[handed->count++] = ends[1];
	return *slot = ends[0];
}

static int open_pair(struct handed *handed)
{
	int ends[2];
	FUZZ_CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0, ends) == 0);
	handed->fds[handed->count++] = ends[1];
	return ends[0];
}

static int *recent_fd(uint8_t age)
{
	static int none = -1;
	return age < MIN(monitor.fd_count, MAX_FDS) ? &monitor.fds[(monitor.fd_count - 1 - age) % MAX_FDS] : &none;
}

static void configure(uint8_t plan)
{
	struct control_configure settings = {
		"trap",
		GUEST_MEMORY_LIMIT,
		1 << 20,
		.max_tasks = 8,
		.cpus = 2,
		.max_descriptors = 32,
		.flags = (plan & 1 ? CONFIGURE_TRACE : 0) | (monitor.is_pod ? CONFIGURE_POD : 0),
	};
	settings.uid = settings.gid = plan & 2 ? 1000 : 0;
	struct wire_bytes body = {0};
	wire_append(&body, &settings, sizeof settings);
	send_message(CONTROL_CONFIGURE, &body, &(struct handed){0});
	send_message(CONTROL_ROOT, &(struct wire_bytes){0}, &(struct handed){{open(root, O_PATH)}, 1});
}

static void add_node_or_mount(void)
{
	static const uint32_t kinds[] = {NODE_FILE, NODE_LINK, NODE_COVER, UINT32_MAX};
	struct wire_bytes body = {0}, path = {0};
	uint8_t how = cursor_u8(&input);
	wire_take_path(&path, &input);
	if (how & 4)
		wire_append(&body, &(struct control_mount){0}, sizeof(struct control_mount));
	else
		wire_append(&body,
			    &(struct control_node){kinds[how & 3], how & 8 ? wire_take_number(&input) : path.size},
			    sizeof(struct control_node));
	wire_append(&body, path.bytes, path.size);
	if (!(how & 4))
		wire_take_path(&body, &input);
	send_message(how & 4 ? CONTROL_MOUNT : CONTROL_NODE, &body, &(struct handed){{open(root, O_PATH)}, 1});
	monitor.left_lasting_state = true;
}

static void open_network(uint8_t plan)
{
	struct network_settings settings = {plan & 4 ? NETWORK_ISOLATED : NETWORK_RELAYED};
	if (plan >= 224) {
		struct wire_bytes changes = {0};
		wire_take_raw(&changes, &input);
		memcpy(&settings, changes.bytes, changes.size);
		monitor.left_lasting_state = true;
	}
	struct handed handed = {0};
	monitor.channel = open_pair(&handed);
	struct control_channel body = {CHANNEL_NETWORK};
	(void)!message_send(monitor.control, &(struct outgoing){CONTROL_CHANNEL, 0, &body, &settings, sizeof body,
								sizeof settings, handed.fds, 1});
	close(handed.fds[0]);
}

/* Returns their size: a folder, one argument and one variable. */
static uint32_t hand_strings(struct handed *handed, bool any_program)
{
	struct wire_bytes strings = {0};
	wire_append(&strings, "/", sizeof "/");
	if (any_program)
		wire_take_path(&strings, &input);
	else
		wire_append(&strings, GUEST_PROGRAM, strlen(GUEST_PROGRAM));
	wire_append(&strings, "\0PATH=/:a", sizeof "\0PATH=/:a");
	handed->fds[handed->count] = memfd_create("strings", 0);
	wire_write(handed->fds[handed->count++], &strings);
	return strings.size;
}

static void start_process(uint8_t how)
{
	struct wire_bytes bytes = {0};
	struct handed handed = {0};
	hand_socket(&handed, SOCK_SEQPACKET);
	uint32_t size = hand_strings(&handed, how & 1);
	uint8_t kinds = cursor_u8(&input);
	struct request_spawn body = {.uid = how & 2 ? 1000 : 0,
				     .argument_count = 1,
				     .variable_count = 1,
				     .string_bytes = size,
				     .streams = {kinds & 3, kinds >> 2 & 3, kinds >> 4 & 3},
				     .flags = kinds >> 6 | (how & 12)};
	for (int i = 0; i < 3; i++)
		if (body.streams[i] == STREAM_RELAYED)
			hand_socket(&handed, i ? SOCK_STREAM : SOCK_SEQPACKET);
	if (memchr(body.streams, STREAM_TERMINAL, sizeof body.streams))
		hand_socket(&handed, SOCK_SEQPACKET);
	if (how == 15)
		cursor_copy(&input, &body, sizeof body);
	wire_append(&bytes, &body, sizeof body);
	send_message(REQUEST_SPAWN, &bytes, &handed);
}

static void start_file_request(uint8_t kind)
{
	struct wire_bytes body = {0};
	struct handed handed = {0};
	wire_append(&body, &(struct request_file){wire_take_number(&input)}, sizeof(struct request_file));
	uint8_t how = cursor_u8(&input);
	for (int i = 0; i < 3; i++) {
		if ((how ^ 2) >> i & 1)
			wire_take_path(&body, &input);
		wire_append(&body, "", how < 248 || cursor_u8(&input) & 1);
	}
	hand_socket(&handed, SOCK_STREAM);
	send_message(REQUEST_USAGE + kind, &body, &handed);
}

static void start_transfer(uint8_t how)
{
	static const uint16_t types[] = {REQUEST_COPY_IN, REQUEST_COPY_OUT, REQUEST_SAVE};
	struct wire_bytes path = {0};
	struct handed handed = {0};
	if (types[how % 3] != REQUEST_SAVE)
		wire_take_path(&path, &input);
	hand_socket(&handed, SOCK_SEQPACKET);
	hand_socket(&handed, SOCK_STREAM);
	send_message(types[how % 3], &path, &handed);
}

static void send_other_request(uint8_t how)
{
	static const uint16_t types[] = {REQUEST_PROCESSES, REQUEST_KILL, REQUEST_STOP, REQUEST_REPORT};
	struct wire_bytes body = {0};
	struct handed handed = {0};
	for (int i = 0; i < 3; i++)
		wire_append(&body, &(uint32_t){wire_take_number(&input)}, sizeof(uint32_t));
	if (how < 4) { /* A signal, if that is the connection of a process. */
		body.size = sizeof(struct request_signal);
		wire_write(*recent_fd(how), &body);
		return;
	}
	if (how < 12) {
		hand_socket(&handed, SOCK_SEQPACKET);
		send_message(types[how % 4], &body, &handed);
		return;
	}
	wire_take_raw(&body, &input);
	while (handed.count < how % 4)
		hand_socket(&handed, SOCK_STREAM);
	send_message(cursor_u8(&input), &body, &handed);
	monitor.left_lasting_state = true;
}

static void send_network_message(bool with_socket)
{
	struct wire_bytes bytes = {0};
	struct handed handed = {0};
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} rights = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
	wire_take_network_message(&bytes, &input);
	if (with_socket)
		hand_socket(&handed, SOCK_STREAM);
	memcpy(rights.bytes + CMSG_LEN(0), handed.fds, sizeof(int));
	struct iovec part = {bytes.bytes, bytes.size};
	sendmsg(monitor.channel, &(struct msghdr){NULL, 0, &part, 1, &rights, with_socket ? sizeof rights : 0}, 0);
	if (with_socket)
		close(handed.fds[0]);
}

static void take_pod_spawn(struct wire_bytes *bytes, struct handed *handed)
{
	uint8_t how = cursor_u8(&input);
	struct request_spawn body = {monitor.fd_count, .argument_count = 1, .variable_count = 1,
				     .flags = SPAWN_AS_RUNC};
	memset(body.streams, how & 1 ? STREAM_TERMINAL : STREAM_RELAYED, sizeof body.streams);
	body.effective = body.permitted = body.bounding = how & 2 ? 0 : UINT32_MAX;
	body.string_bytes = hand_strings(handed, how & 4);
	for (int i = 0; i < (how & 1 ? 1 : 3); i++)
		hand_socket(handed, i ? SOCK_STREAM : SOCK_SEQPACKET);
	wire_append(bytes, &body, sizeof body);
}

static void send_pod_request(uint8_t choice)
{
	static const uint16_t types[16] = {0,
					   0,
					   REQUEST_CREATE,
					   REQUEST_MOUNT,
					   REQUEST_SYSCTL,
					   REQUEST_SPAWN,
					   REQUEST_SECCOMP,
					   REQUEST_LINK,
					   REQUEST_START,
					   REQUEST_KILL,
					   REQUEST_PAUSE,
					   REQUEST_RESUME,
					   REQUEST_UPDATE,
					   REQUEST_STATS,
					   REQUEST_PROCESSES,
					   REQUEST_MEMORY_KILLS};
	struct wire_bytes body = {0};
	struct handed handed = {0};
	uint16_t type = types[choice];
	uint8_t how = cursor_u8(&input);
	int *owner = &monitor.owners[how & 1];
	if (!type || type == REQUEST_CREATE) {
		close(*owner);
		*owner = type ? open_pair(&handed) : -1;
	} else {
		hand_socket(&handed, SOCK_SEQPACKET);
	}
	if (type == REQUEST_SPAWN) {
		take_pod_spawn(&body, &handed);
	} else if (type == REQUEST_MOUNT || type == REQUEST_SYSCTL) {
		wire_append(&body, &(struct pod_mount){cursor_u8(&input) % 10, MS_RDONLY},
			    type == REQUEST_MOUNT ? sizeof(struct pod_mount) : 0);
		wire_take_path(&body, &input);
	} else {
		body.size = type == REQUEST_CREATE ? sizeof(struct pod_create) : sizeof(struct pod_limits);
	}
	/* Nothing may make a host folder writable, or one input would change the next. */
	for (int changes = type == REQUEST_MOUNT ? 0 : how >> 6; changes; changes--) {
		uint8_t place = cursor_u8(&input);
		body.bytes[place] = cursor_u8(&input);
	}
	if (type == REQUEST_CREATE || type == REQUEST_MOUNT)
		handed.fds[handed.count++] = open(root, O_PATH);
	send_on(monitor.control, type, 1 + (how >> 1 & 1), &body, &handed);
}

static void end_stream(int *fd, bool only_writing)
{
	if (only_writing) {
		shutdown(*fd, SHUT_WR);
		return;
	}
	close(*fd);
	*fd = -1;
}

static void take_step(void)
{
	struct wire_bytes bytes = {0};
	uint8_t step = cursor_u8(&input), detail = step >> 4;
	int *fd = recent_fd(detail % 4);
	if (monitor.is_pod && (step & 15) < 6) {
		send_pod_request(detail);
		return;
	}
	switch (step & 15) {
	case 0:
		start_process(detail);
		break;
	case 1 ... 3:
		start_file_request(detail);
		break;
	case 4:
		start_transfer(detail);
		break;
	case 5:
		send_other_request(detail);
		break;
	case 6 ... 7:
		wire_take_archive_entry(&bytes, &input);
		wire_write(*fd, &bytes);
		break;
	case 8 ... 9:
		wire_take_raw(&bytes, &input);
		wire_write(*fd, &bytes);
		break;
	case 10:
		send_network_message(detail & 1);
		break;
	case 11:
		end_stream(fd, detail & 4);
		break;
	case 12:
		if (detail < 2)
			charge_set_limit(detail ? charge_usage()->used + 4UL * cursor_le16(&input)
						: GUEST_MEMORY_LIMIT);
		wire_drain(*fd);
		break;
	default:
		machine_pause(detail == 15 ? NS_PER_SEC : 0);
		wire_drain(monitor.control);
		wire_drain(monitor.channel);
	}
}

static void settle(void)
{
	for (int i = 0; i < 4; i++) {
		machine_pause(1000 * NS_PER_SEC);
		wire_drain(monitor.control);
		wire_drain(monitor.channel);
	}
}

static void wind_down(void)
{
	charge_set_limit(2 * GUEST_MEMORY_LIMIT);
	for (unsigned i = 0; i < MAX_FDS; i++)
		end_stream(recent_fd(i), false);
	end_stream(&monitor.owners[0], false);
	end_stream(&monitor.owners[1], false);
	settle();
	struct handed handed = {0};
	close(open_pair(&handed));
	send_message(REQUEST_STOP, &(struct wire_bytes){sizeof(struct request_stop)}, &handed);
	settle();
	close(monitor.channel);
	monitor.channel = -1;
	settle();
	if (!monitor.left_lasting_state) {
		teardown_sandbox(monitor.world->mounts, monitor.world->pids);
		machine_check_baseline();
	}
	shutdown(monitor.control, SHUT_WR);
	settle();
	fuzz_fail("the sentry does not exit");
}

static void direct(void *unused)
{
	uint8_t plan = cursor_u8(&input);
	monitor.is_pod = monitor.left_lasting_state = plan >> 3 == 2;
	configure(plan);
	for (int count = plan & 8 ? plan >> 4 & 3 : 0; count; count--)
		add_node_or_mount();
	open_network(plan);
	send_message(CONTROL_SEAL, &(struct wire_bytes){0}, &(struct handed){0});
	boot_machine();
	FUZZ_CHECK(fiber_start(control_serve, NULL));
	machine_pause(0);
	while (input.left)
		take_step();
	wind_down();
}

static void add_file(const char *name, const void *bytes, size_t size)
{
	int folder = open(root, O_PATH), fd = openat(folder, name, O_WRONLY | O_CREAT, 0755);
	FUZZ_CHECK(write(fd, bytes, size) == size);
	close(fd);
	close(folder);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	static const char users[] = "root:x:0:0::/root:/p\na:x:1000:1000::/work:/p\n",
			  groups[] = "a:x:1000:\nb:x:5:a\n";
	FUZZ_CHECK(dup2(STDERR_FILENO, SENTRY_CONTROL_FD) == SENTRY_CONTROL_FD);
	placeholder = dup(STDERR_FILENO);
	snprintf(root, sizeof root, "%s/etc", fuzz_scratch());
	FUZZ_CHECK(mkdir(root, 0755) == 0);
	*strrchr(root, '/') = '\0';
	struct cursor program = guest_program();
	add_file("." GUEST_PROGRAM, program.at, program.left);
	add_file("etc/passwd", users, strlen(users));
	add_file("etc/group", groups, strlen(groups));
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int ends[2];
	FUZZ_CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0, ends) == 0);
	dup2(ends[1], SENTRY_CONTROL_FD);
	close(ends[1]);
	monitor = (struct monitor){.control = ends[0], .owners = {-1, -1}};
	input = cursor_over(data, size / 2);
	steps_begin(data + size / 2, size - size / 2, NULL, 0);
	machine_run(direct, steps_take);
	close(monitor.control);
	dup2(placeholder, SENTRY_CONTROL_FD);
	return 0;
}
