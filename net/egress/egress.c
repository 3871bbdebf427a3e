/* The channel to the monitor, the made-up interface, and datagrams. */
#include "net/egress/egress.h"

#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "kernel/caller.h"
#include "lib/log.h"
#include "net/egress/internal.h"
#include "net/link/link.h"
#include "runtime/clock.h"
#include "runtime/loop.h"
#include "runtime/timer.h"

#define MTU 1500
#define HOP_LIMIT 64
#define MAX_ERRNO 4095
#define MESSAGES_PER_TURN 64

struct interface *egress_interface;
static struct watch channel;
static bool awaits_link;
static uint8_t relayed_ports[(UINT16_MAX + 1) / 8];

int egress_request(const struct network_message *message, const void *payload, size_t size)
{
	/* In one piece, because a sandbox with no network is not allowed writev. */
	static uint8_t whole[sizeof *message + NETWORK_MAX_PAYLOAD];
	if (size > NETWORK_MAX_PAYLOAD)
		return -EMSGSIZE;
	memcpy(whole, message, sizeof *message);
	if (size)
		memcpy(whole + sizeof *message, payload, size);
	if (write(channel.fd, whole, sizeof *message + size) >= 0)
		return 0;
	return errno == EAGAIN ? -EAGAIN : -ENETDOWN;
}

bool egress_tell_unacknowledged(size_t bytes)
{
	struct network_message message = {.type = NETWORK_UNACKNOWLEDGED, .buffer = MIN(bytes, UINT32_MAX)};
	return channel.ready && !egress_request(&message, NULL, 0);
}

/* A datagram that finds the channel full is lost, as it would be in any full queue. */
static int relay(const struct datagram_header *header, const void *bytes, size_t size)
{
	struct network_message message = {
		.type = NETWORK_DATAGRAM, .local = header->source, .remote = header->destination};
	int result = egress_request(&message, bytes, size);
	return result == -EAGAIN ? 0 : result;
}

static int send_datagram(const struct next_hop *hop, const struct datagram_header *header, const void *bytes,
			 size_t size)
{
	if (header->protocol != IPPROTO_UDP) {
		note_unsupported("ping beyond the sandbox");
		return -ENETUNREACH;
	}
	relayed_ports[header->source.port / 8] |= 1 << header->source.port % 8;
	egress_interface->sent.packets++;
	egress_interface->sent.bytes += size;
	return relay(header, bytes, size);
}

static void port_released(struct interface *interface, int protocol, uint16_t port)
{
	if (protocol != IPPROTO_UDP || !(relayed_ports[port / 8] >> port % 8 & 1))
		return;
	relayed_ports[port / 8] &= ~(1 << port % 8);
	egress_request(&(struct network_message){.type = NETWORK_RELEASE, .local.port = port}, NULL, 0);
}

static bool ask_resolver(const struct datagram_header *header, const void *bytes, size_t size)
{
	struct endpoint resolver = RESOLVER_ENDPOINT;
	return header->protocol == IPPROTO_UDP && endpoint_equal(&header->destination, &resolver) &&
	       !relay(header, bytes, size);
}

static void report_unreachable(const struct endpoint *remote)
{
	egress_request(&(struct network_message){.type = NETWORK_UNREACHABLE, .remote = *remote}, NULL, 0);
}

static void take_datagram(const struct network_message *message, const void *payload, size_t size)
{
	bool relayed = egress_interface && !ip_is_loopback(&message->remote.ip);
	struct datagram_header header = {.protocol = IPPROTO_UDP,
					 .source = message->error ? message->local : message->remote,
					 .destination = message->error ? message->remote : message->local,
					 .interface_index = relayed ? egress_interface->index : LOOPBACK_INDEX,
					 .hop_limit = HOP_LIMIT};
	if (message->error) {
		inet_deliver_error(&header, message->error, payload, size);
	} else if (!inet_deliver_datagram(&header, payload, size) && relayed) {
		egress_interface->received.packets++;
		egress_interface->received.bytes += size;
	}
}

static bool is_in_order(const struct network_message *message, int fd)
{
	if (message->error < 0 || message->error > MAX_ERRNO || message->stream > NETWORK_MAX_STREAMS)
		return false;
	switch (message->type) {
	case NETWORK_DIALLED:
	case NETWORK_ACCEPTED:
		return egress_interface;
	case NETWORK_LINK:
		return awaits_link;
	case NETWORK_DATAGRAM:
	case NETWORK_UNDELIVERABLE:
	case NETWORK_CLOSED:
		return fd < 0;
	default:
		return false;
	}
}

static void take_link(int fd)
{
	awaits_link = false;
	link_start(fd);
}

static void discard_message(int fd)
{
	log_line("ignored a network message that breaks the protocol; are both programs from one build?");
	if (fd >= 0)
		close(fd);
}

/* Returns false once there is none. */
static bool receive_message(void)
{
	static uint8_t payload[NETWORK_MAX_PAYLOAD];
	struct network_message message;
	struct iovec parts[] = {{&message, sizeof message}, {payload, sizeof payload}};
	int fd = -1;
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof fd)];
	} rights;
	struct msghdr packet = {.msg_iov = parts,
				.msg_iovlen = ARRAY_SIZE(parts),
				.msg_control = &rights,
				.msg_controllen = CMSG_LEN(sizeof fd)};
	ssize_t size = recvmsg(channel.fd, &packet, MSG_CMSG_CLOEXEC);
	if (size < (ssize_t)sizeof message)
		return false;
	if (packet.msg_controllen >= CMSG_LEN(sizeof fd)) /* not so when our descriptor table is full */
		memcpy(&fd, rights.bytes + CMSG_LEN(0), sizeof fd);

	if (!is_in_order(&message, fd))
		discard_message(fd);
	else if (message.type == NETWORK_DIALLED)
		stream_dialled(&message, fd);
	else if (message.type == NETWORK_ACCEPTED)
		stream_accepted(&message, fd);
	else if (message.type == NETWORK_CLOSED)
		stream_closed(message.stream);
	else if (message.type == NETWORK_LINK)
		take_link(fd);
	else
		take_datagram(&message, payload, size - sizeof message);
	return true;
}

static void serve_channel(struct timer *unused)
{
	static struct timer next_turn;
	int count = 0;
	while (count < MESSAGES_PER_TURN && receive_message())
		count++;
	if (count == MESSAGES_PER_TURN)
		timer_arm(&next_turn, deadline_after(1), serve_channel);
	streams_send_requests();
}

static void channel_ready(struct watch *watch, uint32_t events)
{
	if (events & EPOLLIN)
		serve_channel(NULL);
	else
		streams_send_requests();
	if (events & EPOLLHUP)
		streams_forget_closing();
}

static int add_family(struct ip_address own, unsigned prefix, struct ip_address gateway)
{
	int result = interface_add_address(egress_interface, &own, prefix);
	struct ip_address everywhere = ip_is_v4(&own) ? ip_from_v4(0) : IP_V6_ANY;
	struct route route = {.destination = everywhere, .gateway = gateway, .interface = egress_interface};
	return result < 0 ? result : route_add(&route);
}

static int add_interface(void)
{
	static const struct transport transport = {stream_connect, send_datagram, port_released};
	egress_interface = interface_add("eth0", (const uint8_t[]){0x02, 'g', 'l', 'o', 'v', 'e'}, MTU, &transport);
	if (!egress_interface)
		return -ENOSPC;
	int result = add_family(GUEST_IPV4, GUEST_IPV4_PREFIX, GATEWAY_IPV4);
	return result < 0 ? result : add_family(GUEST_IPV6, GUEST_IPV6_PREFIX, GATEWAY_IPV6);
}

int egress_attach(int fd, const void *bytes, size_t size)
{
	static const struct inet_fallback fallback = {.unclaimed_datagram = ask_resolver,
						      .unreachable = report_unreachable};
	struct network_settings settings;
	if (size != sizeof settings)
		return -EPROTO;
	memcpy(&settings, bytes, size);
	int result = 0;
	awaits_link = settings.mode == NETWORK_LINKED;
	if (awaits_link)
		result = link_configure(&settings.link);
	else
		inet_set_fallback(&fallback);
	if (settings.mode == NETWORK_RELAYED)
		result = add_interface();
	channel = (struct watch){fd, channel_ready};
	return result < 0 ? result : loop_watch(&channel);
}
