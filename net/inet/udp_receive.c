/* Datagrams and errors, from their arrival to their receipt. */
#include <time.h>

#include <linux/errqueue.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "net/inet/udp.h"

/* What fits an ICMP error of 576 or 1,280 bytes, after both sets of headers. */
#define MAX_V4_QUOTED_BYTES 520U
#define MAX_V6_QUOTED_BYTES 1184U

static bool is_for_many(const struct ip_address *ip)
{
	return ip_is_multicast(ip) || ip_is_broadcast(ip);
}

static int deliver_to(struct inet_socket *inet, const struct datagram_header *header, const void *bytes, size_t size)
{
	struct datagram *datagram = datagram_append(&udp_of(&inet->socket)->received, &inet->socket, bytes, size);
	if (!datagram)
		return -ENOBUFS;
	datagram->header = *header;
	socket_wake(&inet->socket, POLL_READABLE);
	return 0;
}

static bool anyone_is_member(struct list *receivers, const struct datagram_header *header)
{
	list_for_each (inet, receivers, struct inet_socket, in_port)
		if (inet_is_member(inet, &header->destination.ip, header->interface_index))
			return true;
	return false;
}

void udp_deliver_to_all(const struct datagram_header *header, const void *bytes, size_t size)
{
	const struct ip_address *group = &header->destination.ip;
	struct list *receivers = port_receivers(header->protocol, header->destination.port);
	if (!receivers || (ip_is_multicast(group) && !anyone_is_member(receivers, header)))
		return;
	list_for_each (inet, receivers, struct inet_socket, in_port) {
		bool listens = !ip_is_multicast(group) || inet_options_for(inet, group)->multicast_all ||
			       inet_is_member(inet, group, header->interface_index);
		if (listens && port_match(inet, &header->destination, &header->source, header->interface_index))
			deliver_to(inet, header, bytes, size);
	}
}

int inet_deliver_datagram(const struct datagram_header *header, const void *bytes, size_t size)
{
	if (is_for_many(&header->destination.ip)) {
		udp_deliver_to_all(header, bytes, size);
		return 0;
	}
	struct inet_socket *inet =
		port_choose(header->protocol, &header->destination, &header->source, header->interface_index);
	return inet ? deliver_to(inet, header, bytes, size) : -ECONNREFUSED;
}

void inet_deliver_error(const struct datagram_header *sent, int error, const void *bytes, size_t size)
{
	struct inet_socket *inet =
		port_choose(sent->protocol, &sent->source, &sent->destination, sent->interface_index);
	if (!inet)
		return;
	if (inet_options_for(inet, &sent->destination.ip)->queue_errors) {
		size = MIN(size, ip_is_v4(&sent->destination.ip) ? MAX_V4_QUOTED_BYTES : MAX_V6_QUOTED_BYTES);
		struct datagram *report = datagram_append(&udp_of(&inet->socket)->errors, &inet->socket, bytes, size);
		if (report) {
			report->header = *sent;
			report->error = error;
		}
	} else if (!inet->remote.port && error != EACCES) {
		return;
	}
	inet->socket.error = error;
	socket_wake(&inet->socket, POLLERR);
}

static void put_endpoint(struct control *control, int family, int type, const struct endpoint *endpoint)
{
	struct socket_address address = socket_address_of(family, endpoint);
	control_put(control, family == AF_INET ? SOL_IP : SOL_IPV6, type, address.bytes, address.size);
}

static void describe_v4_arrival(const struct ip_options *options, const struct datagram_header *header,
				struct control *control)
{
	if (options->wants_packet_info) {
		struct next_hop back;
		struct in_addr destination = {htonl(ip_to_v4(&header->destination.ip))}, own = destination;
		if (is_for_many(&header->destination.ip) && !route_find(&header->source.ip, 0, &back))
			own.s_addr = htonl(ip_to_v4(&back.source));
		struct in_pktinfo info = {header->interface_index, own, destination};
		control_put(control, SOL_IP, IP_PKTINFO, &info, sizeof info);
	}
	if (options->wants_hop_limit)
		control_put_int(control, SOL_IP, IP_TTL, header->hop_limit);
	if (options->wants_traffic_class)
		control_put(control, SOL_IP, IP_TOS, &header->traffic_class, sizeof header->traffic_class);
	if (options->wants_destination)
		put_endpoint(control, AF_INET, IP_ORIGDSTADDR, &header->destination);
}

static void describe_arrival(const struct inet_options *options, const struct datagram_header *header,
			     struct control *control)
{
	if (options->v6.wants_packet_info) {
		struct in6_pktinfo info = {.ipi6_ifindex = header->interface_index};
		memcpy(&info.ipi6_addr, &header->destination.ip, sizeof info.ipi6_addr);
		control_put(control, SOL_IPV6, IPV6_PKTINFO, &info, sizeof info);
	}
	if (ip_is_v4(&header->source.ip)) {
		describe_v4_arrival(&options->v4, header, control);
		return;
	}
	if (options->v6.wants_hop_limit)
		control_put_int(control, SOL_IPV6, IPV6_HOPLIMIT, header->hop_limit);
	if (options->v6.wants_traffic_class)
		control_put_int(control, SOL_IPV6, IPV6_TCLASS, header->traffic_class);
	if (options->v6.wants_destination)
		put_endpoint(control, AF_INET6, IPV6_ORIGDSTADDR, &header->destination);
}

/* The ICMP message that such an error stands for. */
static struct sock_extended_err explain(const struct datagram *report)
{
	bool is_refusal = report->error == ECONNREFUSED;
	if (ip_is_v4(&report->header.destination.ip))
		return (struct sock_extended_err){report->error, SO_EE_ORIGIN_ICMP, ICMP_DEST_UNREACH,
						  is_refusal ? ICMP_PORT_UNREACH : ICMP_HOST_UNREACH};
	return (struct sock_extended_err){report->error, SO_EE_ORIGIN_ICMP6, ICMP6_DST_UNREACH,
					  is_refusal ? ICMP6_DST_UNREACH_NOPORT : ICMP6_DST_UNREACH_ADDR};
}

static ssize_t receive_error(struct udp_socket *self, struct socket_message *message)
{
	struct socket *socket = &self->inet.socket;
	struct datagram *report = datagram_first(&self->errors);
	if (!report)
		return -EAGAIN;
	size_t fits = MIN(report->size, message->data.left);
	ssize_t result = message_put_datagram(message, report->bytes, report->size);
	message_put_timestamp(message, socket, report->arrival);
	struct socket_address offender =
		socket_address_of(socket->family, &(struct endpoint){report->header.destination.ip});
	struct {
		struct sock_extended_err error;
		struct sockaddr_in6 offender;
	} item = {explain(report), offender.v6};
	bool is_v4 = socket->family == AF_INET;
	control_put(&message->control, is_v4 ? SOL_IP : SOL_IPV6, is_v4 ? IP_RECVERR : IPV6_RECVERR, &item,
		    sizeof item.error + offender.size);
	if (message->address)
		*message->address =
			inet_address(&self->inet, &report->header.destination, report->header.interface_index);
	message->result_flags |= MSG_ERRQUEUE;
	datagram_remove(&self->errors, report);
	report = datagram_first(&self->errors);
	socket->error = report ? report->error : 0;
	return result < 0 ? result : (ssize_t)fits;
}

ssize_t udp_socket_receive(struct socket *socket, struct socket_message *message)
{
	struct udp_socket *self = udp_of(socket);
	if (message->flags & MSG_ERRQUEUE)
		return receive_error(self, message);
	int arrived = datagram_wait(&self->received, socket, message->flags);
	if (arrived <= 0)
		return arrived;
	struct datagram *datagram = datagram_first(&self->received);
	ssize_t result = message_put_datagram(message, datagram->bytes, datagram->size);
	if (message->address)
		*message->address =
			inet_address(&self->inet, &datagram->header.source, datagram->header.interface_index);
	socket->last_arrival = datagram->arrival;
	message_put_timestamp(message, socket, datagram->arrival);
	describe_arrival(&self->inet.options, &datagram->header, &message->control);
	if (!(message->flags & MSG_PEEK))
		datagram_remove(&self->received, datagram);
	return result;
}
