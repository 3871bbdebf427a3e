/* Seeded runs of arbitrary socket calls. The sanitizers watch each step, and all memory must come back at the end. */
#include <linux/rtnetlink.h>
#include <netinet/tcp.h>
#include <sys/un.h>

#include "net/socket/family.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/timer.h"
#include "tests/support/harness.h"

#define SLOTS 10
#define STEPS 40000
#define SEEDS 8

static struct file *slots[SLOTS];
static uint64_t state;
static uint8_t buffer[70000];
static size_t accepted, bytes_received, files_received;

static uint32_t pick(uint32_t choices)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	return (state >> 33) % choices;
}

#define ONE_OF(...) (((const int[]){__VA_ARGS__})[pick(ARRAY_SIZE(((const int[]){__VA_ARGS__})))])

static void keep(struct file *file)
{
	struct file **slot = &slots[pick(SLOTS)], *former = *slot;
	*slot = file;
	file_put(former);
}

static void create(void)
{
	struct socket *pair[2];
	int family = ONE_OF(AF_UNIX, AF_UNIX, AF_INET, AF_INET, AF_INET6, AF_NETLINK);
	int type = ONE_OF(SOCK_STREAM, SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET);
	if (!pick(2) && !socket_create_pair(family, type, 0, pair)) {
		keep(socket_make_file(pair[0], 0));
		keep(socket_make_file(pair[1], 0));
	} else if (!socket_create(family, type, ONE_OF(0, 0, 0, IPPROTO_ICMP), pair)) {
		keep(socket_make_file(pair[0], 0));
	}
}

/* Mostly one of a few good addresses, so that sockets meet. */
static struct socket_address some_address(const struct socket *socket)
{
	struct socket_address address = {.bytes = {0}};
	if (socket->family == AF_INET || socket->family == AF_INET6) {
		struct endpoint endpoint = {ip_from_v4(ONE_OF(0, INADDR_LOOPBACK, 0x7fffffff)),
					    ONE_OF(0, 7000, 7000, 7001)};
		if (pick(2))
			endpoint.ip = pick(2) ? IP_V6_ANY : IP_V6_LOOPBACK;
		address = socket_address_of(socket->family, &endpoint);
	} else {
		address.family = socket->family;
		address.bytes[3] = pick(2);
		address.size = sizeof(struct sockaddr_nl);
	}
	if (!pick(10))
		address.size = pick(sizeof address.bytes + 1);
	if (!pick(10))
		address.family = AF_UNSPEC;
	return address;
}

static void scramble(void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)bytes)[i] = ONE_OF(0, 0, 0, 1, 8, 20, 255, pick(256));
}

static int some_flags(void)
{
	return MSG_DONTWAIT | MSG_NOSIGNAL |
	       ONE_OF(0, 0, 0, MSG_PEEK, MSG_OOB, MSG_MORE, MSG_TRUNC, MSG_WAITALL, MSG_ERRQUEUE);
}

static void send_something(struct socket *socket)
{
	struct socket_address address = some_address(socket);
	uint8_t control[64];
	struct socket_message message = {.data = iter_sentry(buffer, ONE_OF(0, 1, 8, 64, 5000, sizeof buffer)),
					 .flags = some_flags(),
					 .address = pick(2) ? &address : NULL};
	scramble(buffer, 64);
	if (socket->family == AF_NETLINK) {
		struct nlmsghdr header = {pick(70), RTM_BASE + pick(16),
					  NLM_F_REQUEST | ONE_OF(0, NLM_F_DUMP, NLM_F_ACK)};
		memcpy(buffer, &header, sizeof header);
	}
	if (!pick(4)) {
		struct cmsghdr header = {pick(sizeof control), ONE_OF(SOL_SOCKET, SOL_IP, SOL_IPV6), pick(70)};
		scramble(control, sizeof control);
		memcpy(control, &header, sizeof header);
		message.control = (struct control){control, pick(sizeof control), sizeof control};
	}
	struct file *passed = slots[pick(SLOTS)];
	if (socket->family == AF_UNIX && passed && pick(2) && (message.files = passed_files_create(1)))
		message.files->files[message.files->count++] = file_get(passed);
	size_t size = message.data.left;
	EXPECT(socket_send(socket, &message) <= (ssize_t)size);
	passed_files_free(message.files);
}

static void receive_something(struct socket *socket)
{
	struct socket_address address;
	uint8_t control[128];
	struct socket_message message = {.data = iter_sentry(buffer, ONE_OF(0, 1, 100, sizeof buffer)),
					 .flags = some_flags(),
					 .address = &address,
					 .control = {.bytes = control, .capacity = pick(sizeof control)}};
	ssize_t received = socket_receive(socket, &message);
	bytes_received += MAX(received, 0);
	EXPECT(address.size <= sizeof address.bytes && message.control.size <= message.control.capacity);
	if (message.files) {
		files_received++;
		keep(file_get(message.files->files[0]));
	}
	passed_files_free(message.files);
}

static void use_option(struct socket *socket)
{
	int level = ONE_OF(SOL_SOCKET, SOL_SOCKET, SOL_IP, SOL_IPV6, SOL_TCP, IPPROTO_UDP, SOL_NETLINK),
	    name = pick(80);
	struct option_value value = {.size = ONE_OF(0, 1, 4, 4, 4, 8, 12, 20, 136, 256)};
	value.bytes = buffer + sizeof buffer - value.size;
	scramble(value.bytes, value.size);
	int error = pick(2) ? socket_set_option(socket, level, name, value)
			    : socket_get_option(socket, level, name, &value);
	EXPECT(error <= 0);
}

static void step(void)
{
	if (!slots[pick(SLOTS)] || !pick(30))
		create();
	AUTO_FILE struct file *file = slots[pick(SLOTS)];
	if (!file)
		return;
	struct socket *socket = socket_of_file(file_get(file)), *served;
	struct socket_address address = some_address(socket);
	int action = (int)pick(100), result = 0;
	if (action < 10) {
		result = socket_bind(socket, &address);
	} else if (action < 15) {
		result = socket_listen(socket, (int)pick(3));
	} else if (action < 30) {
		result = socket_connect(socket, &address, true);
	} else if (action < 40 && !socket_accept(socket, true, &served, &address)) {
		accepted++;
		keep(socket_make_file(served, 0));
	} else if (action < 60) {
		send_something(socket);
	} else if (action < 80) {
		receive_something(socket);
	} else if (action < 81) {
		result = socket_shutdown(socket, (int)pick(3));
	} else if (action < 85) {
		result = socket_name(socket, pick(2), &address);
	} else {
		use_option(socket);
	}
	EXPECT(result <= 0 && !(socket_poll(socket) & POLLNVAL));
}

static void run_background_work(void)
{
	timers_fire(NO_DEADLINE - 1);
	fibers_run();
}

static void run_seed(uint64_t seed, bool starved)
{
	state = seed;
	for (int i = 0; i < STEPS; i++) {
		charge_set_limit(starved && !pick(4) ? charge_usage()->used + pick(2000) : SIZE_MAX / 2);
		step();
		if (!pick(200))
			run_background_work();
	}
	charge_set_limit(SIZE_MAX / 2);
	for (int i = 0; i < SLOTS; i++) {
		struct file *file = slots[i];
		slots[i] = NULL;
		file_put(file);
	}
	for (ktime_t deadline = deadline_after(10 * NS_PER_SEC); !list_empty(&all_sockets); run_background_work())
		ASSERT(clock_monotonic() < deadline);
}

TEST(socket_calls_in_any_order_leave_no_socket_behind)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++)
		run_seed(seed, false);
	EXPECT(accepted > 50 && bytes_received > 1 << 20 && files_received > 50);
}

TEST(socket_calls_survive_running_out_of_memory_at_any_point)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++)
		run_seed(seed, true);
	EXPECT(charge_usage()->refusals > 1000);
}
