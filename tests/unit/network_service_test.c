/* The monitor's network service against a sentry that breaks the protocol. The test plays the sentry. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/net/addresses.h"
#include "host/net/service.h"
#include "tests/support/harness.h"

static struct events *events;
static struct service *service;
static int sentry, listener;
static struct endpoint listener_in_guest;
static bool aborted;

struct events *monitor_events(struct monitor *monitor)
{
	return events;
}

int monitor_open_channel(struct monitor *monitor, enum channel_kind kind, const void *settings, size_t size)
{
	int pair[2];
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair), 0);
	sentry = pair[1];
	return pair[0];
}

void monitor_abort(struct monitor *monitor, const char *format, ...)
{
	aborted = true;
}

/* Requests name only the test's own listener, which is allowed or not. */
static void start(bool allows_listener)
{
	struct host_address address = host_address_of(&(struct endpoint){HOST_LOOPBACK_IPV4});
	listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	ASSERT(!bind(listener, &address.any, address.size) && !listen(listener, 8));
	ASSERT_EQ(getsockname(listener, &address.any, &address.size), 0);
	listener_in_guest = (struct endpoint){GATEWAY_IPV4, endpoint_of(&address).port};
	char rule[32];
	snprintf(rule, sizeof rule, "127.0.0.1:%u", listener_in_guest.port);

	struct problem problem = {0};
	ASSERT(freopen("hints", "w", stderr));
	aborted = false;
	events = events_create();
	service = network_service_create();
	ASSERT(events && service);
	ASSERT(!allows_listener || network_service_option(service, "allow-net", rule, &problem));
	ASSERT(service->ops->start(service, NULL, &problem));
}

static void stop(void)
{
	service->ops->finish(service);
	service->ops->destroy(service);
	events_destroy(events);
	close(sentry);
	close(listener);
}

static void request(const void *bytes, size_t size)
{
	ASSERT_EQ(write(sentry, bytes, size), size);
	events_run_once(events);
}

TEST(network_service_ends_the_sandbox_for_a_malformed_request)
{
	struct {
		struct network_message message;
		int extra_bytes;
	} cases[] = {
		{{0}},
		{{NETWORK_DIALLED}},
		{{NETWORK_LINK}},
		{{NETWORK_CANCEL, NETWORK_MAX_DIALS}},
		{{NETWORK_CANCEL}, -1},
		{{NETWORK_CANCEL}, 1},
		{{NETWORK_DATAGRAM}, NETWORK_MAX_PAYLOAD + 1},
	};
	static uint8_t bytes[sizeof(struct network_message) + NETWORK_MAX_PAYLOAD + 1];
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		start(false);
		cases[i].message.remote = listener_in_guest;
		memcpy(bytes, &cases[i].message, sizeof cases[i].message);
		request(bytes, sizeof(struct network_message) + cases[i].extra_bytes);
		EXPECT(aborted);
		stop();
	}
}

TEST(network_service_takes_no_descriptor)
{
	int ends[2];
	start(false);
	ASSERT_EQ(pipe2(ends, O_NONBLOCK), 0);
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} rights = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
	memcpy(rights.bytes + CMSG_LEN(0), &ends[1], sizeof(int));
	struct iovec part = {&(struct network_message){NETWORK_CANCEL}, sizeof(struct network_message)};
	ASSERT(sendmsg(sentry, &(struct msghdr){NULL, 0, &part, 1, &rights, sizeof rights}, 0) > 0);
	close(ends[1]);
	events_run_once(events);
	EXPECT(aborted);
	EXPECT_EQ(read(ends[0], rights.bytes, 1), 0); /* no writer is left */
	stop();
}

TEST(network_service_judges_a_dial_whatever_the_sentry_was_told)
{
	start(false);
	struct network_message message = {NETWORK_DIAL, .remote = listener_in_guest};
	const struct ip_address spellings[] = {GATEWAY_IPV4, HOST_LOOPBACK_IPV4, ip_from_v4(0xf0000001)};
	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		struct network_message answer;
		message.remote.ip = spellings[i];
		request(&message, sizeof message);
		ASSERT_EQ(read(sentry, &answer, sizeof answer), sizeof answer);
		EXPECT_EQ(answer.error, EACCES);
	}
	EXPECT_ERRNO(accept(listener, NULL, NULL), EAGAIN);
	stop();
}

TEST(network_service_refuses_a_second_dial_in_one_slot)
{
	start(true);
	struct network_message message = {NETWORK_DIAL, .remote = listener_in_guest};
	ASSERT_EQ(write(sentry, &message, sizeof message), sizeof message);
	request(&message, sizeof message);
	EXPECT(aborted);
	stop();
}

TEST(network_service_does_not_queue_answers_without_end)
{
	start(false);
	struct network_message message = {NETWORK_DIAL, .remote = listener_in_guest};
	for (int i = 0; i < 100000 && !aborted; i++)
		request(&message, sizeof message);
	EXPECT(aborted);
	stop();
}
