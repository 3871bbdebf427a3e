/* Listens on the host for --publish, and hands each connection to the sentry. */
#include <stdlib.h>

#include "host/base/descriptor.h"
#include "host/net/network.h"

#define ACCEPTS_PER_TURN 32
#define PAUSE (10 * NS_PER_MS)

struct published {
	struct list link;
	struct event_watch watch;
	struct event_alarm resume;
	struct network *network;
	struct endpoint on_host;
	uint16_t guest_port;
};

static bool parse(const char *text, struct published *port)
{
	char front[INET6_ADDRSTRLEN + 16] = "", address[INET6_ADDRSTRLEN];
	const char *colon = strrchr(text, ':');
	if (!colon || colon - text >= sizeof front || !port_parse(colon + 1, &port->guest_port))
		return false;
	memcpy(front, text, colon - text);
	port->on_host.ip = HOST_LOOPBACK_IPV4;
	if (port_parse(front, &port->on_host.port))
		return true;
	return split_host_and_port(front, address, sizeof address, &port->on_host.port) && port->on_host.port &&
	       (!strcmp(address, "localhost") || ip_parse(address, &port->on_host.ip));
}

bool publish_add(struct network *network, const char *text, struct problem *problem)
{
	struct published parsed = {.watch.fd = -1, .network = network};
	if (!parse(text, &parsed))
		return problem_set(problem, "--publish '%s': expected [ADDR:]HOSTPORT:PORT of TCP, as in 8080:80",
				   text);
	struct published *port = malloc(sizeof *port);
	if (!port)
		return problem_set(problem, "--publish: %m");
	*port = parsed;
	list_append(&network->published, &port->link);
	return true;
}

/* While the sentry or the descriptor table is full, connections wait in the host's backlog. */
static void pause_accepting(struct published *port)
{
	events_unwatch(port->network->events, &port->watch);
	events_set_alarm(port->network->events, &port->resume, events_now() + PAUSE);
}

static void resume_accepting(struct event_alarm *alarm)
{
	struct published *port = container_of(alarm, struct published, resume);
	if (events_watch(port->network->events, &port->watch, EPOLLIN) < 0)
		pause_accepting(port);
}

static void accept_ready(struct event_watch *watch, uint32_t events)
{
	struct published *port = container_of(watch, struct published, watch);
	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		struct host_address peer = {.size = sizeof peer.v6};
		bool full = port->network->outbox_count || port->network->stream_count == port->network->max_streams;
		int fd = full ? -1 : accept4(watch->fd, &peer.any, &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC);
		if (fd < 0) {
			if (full || errno != EAGAIN)
				pause_accepting(port);
			return;
		}
		struct network_message message = {
			.type = NETWORK_ACCEPTED, .local.port = port->guest_port, .remote = endpoint_of(&peer)};
		message.remote.ip = ip_in_guest(&message.remote.ip);
		if (!stream_hand_over(port->network, message, fd, NULL)) {
			pause_accepting(port);
			return;
		}
	}
}

static bool start_listening(struct published *port)
{
	int on = 1;
	struct host_address address = host_address_of(&port->on_host);
	int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	port->watch = (struct event_watch){fd, accept_ready};
	port->resume.ring = resume_accepting;
	if (fd < 0)
		return false;
	stream_prepare(fd, NETWORK_PUBLISHED_BUFFER); /* accepted sockets inherit it */
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
	if (address.any.sa_family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
	return !bind(fd, &address.any, address.size) && !listen(fd, SOMAXCONN) &&
	       !events_watch(port->network->events, &port->watch, EPOLLIN);
}

bool publish_start(struct network *network, struct problem *problem)
{
	list_for_each (port, &network->published, struct published, link) {
		if (start_listening(port))
			continue;
		int error = errno;
		return problem_set(problem, "--publish: cannot listen on %s:%u: %s; choose another host %s",
				   ip_format(&port->on_host.ip).text, port->on_host.port, strerror(error),
				   error == EADDRINUSE || error == EACCES ? "port" : "address");
	}
	return true;
}

void publish_free(struct network *network)
{
	list_for_each (port, &network->published, struct published, link) {
		if (port->watch.fd >= 0)
			events_unwatch(network->events, &port->watch);
		events_cancel_alarm(&port->resume);
		close_fd(&port->watch.fd);
		list_remove(&port->link);
		free(port);
	}
}
