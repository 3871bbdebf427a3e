#include "net/link/link.h"

#include <linux/virtio_net.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/network.h"
#include "kernel/caller.h"
#include "lib/log.h"
#include "net/stack/stack.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/fiber.h"
#include "runtime/loop.h"
#include "runtime/random.h"
#include "runtime/timer.h"

#ifndef VIRTIO_NET_HDR_GSO_UDP_L4
#define VIRTIO_NET_HDR_GSO_UDP_L4 5
#endif
#define TCP_CHECKSUM_OFFSET 16
/* After this much input, readers get their turn while the bytes are still in the cache. */
#define BYTES_PER_TURN (256 * 1024UL)
#define FRAMES_PER_TURN 64
/* How long the sandbox's end waits for peers that lack only a FIN, and the longest pause between looks. */
#define FIN_TIMEOUT NS_PER_SEC
#define MAX_FLUSH_PAUSE (32 * NS_PER_MS)

struct link {
	struct stack *stack;
	struct interface *interface;
	struct watch watch;
	struct timer stack_timer, next_turn;
	struct {
		struct virtio_net_hdr header;
		uint8_t frame[FRAME_MAX_BYTES];
	} input;
};

struct link_connection {
	struct connection connection;
	struct tcp *tcp;
};

static struct link *the_link;

static struct tcp *tcp_of(struct connection *connection)
{
	return container_of(connection, struct link_connection, connection)->tcp;
}

static ssize_t connection_send(struct connection *connection, struct iter *from, int flags)
{
	if (!(flags & MSG_OOB))
		return tcp_send(tcp_of(connection), from, flags);
	note_unsupported("urgent data beyond the sandbox");
	return -EOPNOTSUPP;
}

static ssize_t connection_receive(struct connection *connection, struct iter *to, int flags)
{
	return tcp_receive(tcp_of(connection), to, flags);
}

static void connection_status(struct connection *connection, bool exact, struct connection_status *status)
{
	struct tcp_status now = tcp_status(tcp_of(connection));
	status->readable = now.readable;
	status->unacknowledged = now.unacknowledged;
	status->in_flight = now.unacknowledged - MIN(now.unsent, now.unacknowledged);
	status->writable = now.writable;
}

static void connection_finish(struct connection *connection)
{
	tcp_finish(tcp_of(connection));
}

static void connection_close(struct connection *connection, bool reset)
{
	tcp_release(tcp_of(connection), reset);
	heap_free(container_of(connection, struct link_connection, connection));
}

static void connection_configure(struct connection *connection, const struct connection_options *options)
{
	tcp_configure(tcp_of(connection), options);
}

static void connection_describe(struct connection *connection, struct tcp_info *info)
{
	tcp_describe(tcp_of(connection), info);
}

static struct link_connection *create_connection(const struct endpoint *local, const struct endpoint *remote)
{
	static const struct connection_ops ops = {.send = connection_send,
						  .receive = connection_receive,
						  .status = connection_status,
						  .finish = connection_finish,
						  .close = connection_close,
						  .configure = connection_configure,
						  .describe = connection_describe};
	struct link_connection *made = heap_alloc(sizeof *made);
	if (made)
		made->connection = (struct connection){.ops = &ops, .local = *local, .remote = *remote};
	return made;
}

static int transport_connect(const struct next_hop *hop, const struct endpoint *local, const struct endpoint *remote,
			     const struct connection_options *options, struct connection **connection)
{
	struct link *link = hop->interface->state;
	struct link_connection *made = create_connection(local, remote);
	int result = made ? tcp_connect(link->stack, local, remote, options, &made->connection, &made->tcp) : -ENOBUFS;
	if (result < 0) {
		heap_free(made);
		return result;
	}
	*connection = &made->connection;
	return -EINPROGRESS;
}

static int transport_send_datagram(const struct next_hop *hop, const struct datagram_header *header, const void *bytes,
				   size_t size)
{
	struct link *link = hop->interface->state;
	return stack_send_datagram(link->stack, header, bytes, size);
}

static ktime_t now(void *owner)
{
	return clock_monotonic();
}

static uint32_t random_word(void *owner)
{
	return random_u64();
}

static void stack_timer_fired(struct timer *timer)
{
	stack_advance(container_of(timer, struct link, stack_timer)->stack);
}

static void wake_at(void *owner, ktime_t deadline)
{
	timer_arm(&((struct link *)owner)->stack_timer, deadline, stack_timer_fired);
}

static void transmit(void *owner, const struct frame *frame)
{
	struct link *link = owner;
	struct virtio_net_hdr header = {.hdr_len = frame->parts[0].iov_len};
	if (frame->checksum_start) {
		header.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
		header.csum_start = frame->checksum_start;
		header.csum_offset = TCP_CHECKSUM_OFFSET;
	}
	if (frame->segment_size) {
		bool v4 = ((const uint8_t *)frame->parts[0].iov_base)[ETHERNET_HEADER_BYTES] >> 4 == 4;
		header.gso_type = v4 ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_TCPV6;
		header.gso_size = frame->segment_size;
	}
	struct iovec parts[1 + FRAME_MAX_PARTS] = {{&header, sizeof header}};
	memcpy(parts + 1, frame->parts, frame->part_count * sizeof *parts);
	struct interface_counters *sent = &link->interface->sent;
	if (writev(link->watch.fd, parts, 1 + (int)frame->part_count) < 0) {
		sent->dropped++;
		return;
	}
	sent->packets++;
	sent->bytes += frame->size;
}

static bool route(void *owner, const struct ip_address *destination, struct ip_address *neighbour)
{
	struct interface *interface = ((struct link *)owner)->interface;
	struct next_hop hop;
	if (route_find(destination, interface->index, &hop) < 0 || hop.interface != interface)
		return false;
	*neighbour = hop.neighbour;
	return true;
}

static int deliver(void *owner, const struct datagram_header *header, const void *bytes, size_t size)
{
	struct datagram_header arrived = *header;
	arrived.interface_index = ((struct link *)owner)->interface->index;
	return inet_deliver_datagram(&arrived, bytes, size);
}

static void undeliverable(void *owner, const struct datagram_header *header, int error, struct cursor quoted)
{
	struct datagram_header sent = *header;
	sent.interface_index = ((struct link *)owner)->interface->index;
	inet_deliver_error(&sent, error, quoted.at, quoted.left);
}

static int probe_listener(void *owner, const struct endpoint *local, const struct endpoint *remote,
			  struct connection_options *options)
{
	return inet_probe_listener(local, remote, ((struct link *)owner)->interface->index, options);
}

static int offer(void *owner, struct tcp *tcp, void **user)
{
	struct tcp_status status = tcp_status(tcp);
	struct link_connection *made = create_connection(&status.local, &status.remote);
	if (!made)
		return -ENOMEM;
	made->tcp = tcp;
	*user = &made->connection;
	int result = inet_offer_connection(&made->connection, ((struct link *)owner)->interface->index);
	if (result < 0)
		heap_free(made);
	return result;
}

static void changed(void *user, unsigned events)
{
	struct connection *connection = user;
	uint32_t ready = (events & TCP_EVENT_READABLE ? POLLIN : 0) | (events & TCP_EVENT_WRITABLE ? POLLOUT : 0);
	if (events & TCP_EVENT_ESTABLISHED)
		connection_established(connection);
	if (ready)
		connection_ready(connection, ready);
	if (events & TCP_EVENT_PEER_FINISHED)
		connection_peer_finished(connection);
	if (events & TCP_EVENT_FAILED)
		connection_failed(connection, tcp_status(tcp_of(connection)).error);
}

static void take_frame(struct link *link, size_t size)
{
	const struct virtio_net_hdr *header = &link->input.header;
	struct frame_hints hints = {
		.checksum_trusted = header->flags & (VIRTIO_NET_HDR_F_NEEDS_CSUM | VIRTIO_NET_HDR_F_DATA_VALID),
		.datagram_size = header->gso_type == VIRTIO_NET_HDR_GSO_UDP_L4 ? header->gso_size : 0,
	};
	link->interface->received.packets++;
	link->interface->received.bytes += size;
	stack_input(link->stack, link->input.frame, size, hints);
}

static void read_frames(struct timer *timer)
{
	struct link *link = container_of(timer, struct link, next_turn);
	bool more = true;
	for (size_t frames = 0, bytes = 0; more && frames < FRAMES_PER_TURN && bytes < BYTES_PER_TURN; frames++) {
		ssize_t size = read(link->watch.fd, &link->input, sizeof link->input);
		/* EINVAL is a frame that the header cannot describe, and ENETDOWN is told once. */
		more = size > 0 || (size < 0 && (errno == EINVAL || errno == ENETDOWN));
		if (size >= (ssize_t)sizeof link->input.header) {
			take_frame(link, MIN(size, sizeof link->input) - sizeof link->input.header);
			bytes += size;
		}
	}
	stack_flush(link->stack);
	link->interface->received.errors = stack_counters(link->stack)->malformed;
	link->interface->received.dropped = stack_counters(link->stack)->dropped;
	if (more)
		timer_arm(timer, deadline_after(1), read_frames);
}

static void frames_ready(struct watch *watch, uint32_t events)
{
	read_frames(&container_of(watch, struct link, watch)->next_turn);
}

void link_start(int fd)
{
	INVARIANT(the_link);
	the_link->watch = (struct watch){fd, frames_ready};
	int result = loop_watch_input(&the_link->watch);
	if (result < 0)
		log_line("cannot watch the network link: %s", strerror(-result));
}

void link_flush(bool (*tell)(size_t bytes))
{
	ktime_t give_up = 0, pause = NS_PER_MS;
	for (size_t before = SIZE_MAX, told = 0; the_link; pause = MIN(2 * pause, MAX_FLUSH_PAUSE)) {
		size_t fins, bytes = stack_unacknowledged(the_link->stack, &fins);
		if (bytes != told && tell(bytes))
			told = bytes;
		if (bytes + fins < before)
			give_up = deadline_after(bytes ? NETWORK_LAST_STALL_TIMEOUT : FIN_TIMEOUT);
		before = bytes + fins;
		if (before && clock_monotonic() < give_up && fiber_sleep(deadline_after(pause)) != -ERESTARTSYS)
			continue;
		if (bytes && !told)
			log_line(NETWORK_LOSS_FORMAT, bytes);
		return;
	}
}

static int add_address(struct link *link, const struct link_prefix *address)
{
	int result = interface_add_address(link->interface, &address->ip, address->bits);
	return result < 0 ? result : stack_add_address(link->stack, &address->ip, address->bits);
}

/* Made from the MAC address (RFC 4291, appendix A). IPv6 routers speak from, and to, such addresses. */
static struct link_prefix link_local_address(const uint8_t *mac)
{
	return (struct link_prefix){
		{{0xfe, 0x80, [8] = mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}}, 64};
}

static int add_addresses_and_routes(struct link *link, const struct link_settings *settings)
{
	int result = 0;
	bool has_v6 = false, has_link_local = false;
	for (size_t i = 0; !result && i < MIN(settings->address_count, LINK_MAX_ADDRESSES); i++) {
		result = add_address(link, &settings->addresses[i]);
		has_v6 |= !ip_is_v4(&settings->addresses[i].ip);
		has_link_local |= ip_is_v6_link_local(&settings->addresses[i].ip);
	}
	struct link_prefix link_local = link_local_address(settings->mac);
	if (!result && has_v6 && !has_link_local)
		result = add_address(link, &link_local);
	for (size_t i = 0; !result && i < MIN(settings->route_count, LINK_MAX_ROUTES); i++) {
		const struct link_route *given = &settings->routes[i];
		result = route_add(&(struct route){.destination = given->destination.ip,
						   .prefix = given->destination.bits,
						   .gateway = given->gateway,
						   .interface = link->interface});
	}
	return result;
}

int link_configure(const struct link_settings *settings)
{
	static const struct transport transport = {.connect = transport_connect,
						   .send_datagram = transport_send_datagram};
	static const struct stack_ops ops = {now,     random_word,   wake_at,	     transmit, route,
					     deliver, undeliverable, probe_listener, offer,    changed};
	if (the_link || settings->mtu < STACK_MIN_MTU)
		return -EINVAL;
	/* The host queues frames for us, and counts each twice. */
	struct link *link = the_link = heap_alloc(sizeof *link);
	if (!link || !charge(2 * (size_t)LINK_QUEUE_BYTES))
		return -ENOMEM;
	struct stack_config config = {.mtu = settings->mtu, .offload = true, .ops = &ops, .owner = link};
	memcpy(config.mac, settings->mac, MAC_BYTES);
	link->watch.fd = -1;
	link->stack = stack_create(&config);
	link->interface = interface_add("eth0", settings->mac, settings->mtu, &transport);
	if (!link->stack || !link->interface)
		return -ENOMEM;
	link->interface->state = link;
	return add_addresses_and_routes(link, settings);
}
