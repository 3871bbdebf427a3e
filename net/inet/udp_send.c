/* Addressing, gathering and sending datagrams. */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

#include "net/inet/udp.h"

#define V4_HEADER_BYTES 20
#define V6_HEADER_BYTES 40

/* Reads a control message that holds one byte's worth. -1 keeps the socket's own setting where that is allowed. */
static int read_byte_setting(struct cursor data, int lowest, uint8_t *setting)
{
	if (data.left != sizeof(int))
		return -EINVAL;
	int number = (int)cursor_le32(&data);
	if (number < lowest || number > UINT8_MAX)
		return -EINVAL;
	if (number >= 0)
		*setting = number;
	return 0;
}

static int apply_v4_control(struct control_item *item, struct datagram_header *header)
{
	switch (item->type) {
	case IP_TTL:
		return read_byte_setting(item->data, 1, &header->hop_limit);
	case IP_TOS:
		if (item->data.left != 1)
			return read_byte_setting(item->data, 0, &header->traffic_class);
		header->traffic_class = cursor_u8(&item->data);
		return 0;
	case IP_PKTINFO:
		if (item->data.left != sizeof(struct in_pktinfo))
			return -EINVAL;
		header->interface_index = (int)cursor_le32(&item->data);
		header->source.ip = ip_from_v4(cursor_be32(&item->data));
		return 0;
	default:
		return control_refuse(item);
	}
}

static int apply_v6_control(struct control_item *item, struct datagram_header *header)
{
	switch (item->type) {
	case IPV6_HOPLIMIT:
		return read_byte_setting(item->data, -1, &header->hop_limit);
	case IPV6_TCLASS:
		return read_byte_setting(item->data, -1, &header->traffic_class);
	case IPV6_DONTFRAG:
		header->dont_fragment = cursor_le32(&item->data);
		return item->data.bad ? -EINVAL : 0;
	case IPV6_PKTINFO:
		cursor_copy(&item->data, &header->source.ip, sizeof header->source.ip);
		header->interface_index = (int)cursor_le32(&item->data);
		return item->data.bad ? -EINVAL : 0;
	default:
		return control_refuse(item);
	}
}

static int apply_control(const struct control *control, struct datagram_header *header)
{
	bool is_v4 = ip_is_v4(&header->destination.ip);
	struct cursor rest = cursor_over(control->bytes, control->size);
	struct control_item item;
	int result;
	while ((result = control_next(&rest, &item)) > 0) {
		if (item.level == SOL_IP && is_v4)
			result = apply_v4_control(&item, header);
		else if (item.level == SOL_IPV6 && (!is_v4 || item.type == IPV6_PKTINFO))
			result = apply_v6_control(&item, header);
		else if (item.level == SOL_UDP || (item.level == SOL_SOCKET && item.type > SCM_CREDENTIALS))
			result = control_refuse(&item);
		if (result < 0)
			break;
	}
	return result;
}

static int choose_destination(const struct inet_socket *inet, const struct socket_address *given,
			      struct datagram_header *header, int *index)
{
	struct socket_address address = given ? *given : (struct socket_address){.bytes = {0}};
	if (given && address.family == AF_UNSPEC && inet->socket.family == AF_INET)
		address.family = AF_INET;
	if (address.family == AF_UNSPEC) {
		header->destination = inet->remote;
		*index = inet->socket.options.bound_interface;
		return udp_is_connected(inet) ? 0 : -EDESTADDRREQ;
	}
	int error = inet_parse_destination(inet, &address, &header->destination, index);
	return !error && !header->destination.port && header->protocol == IPPROTO_UDP ? -EINVAL : error;
}

/* Fills in where a message goes, and how. */
static int address_outgoing(const struct inet_socket *inet, const struct socket_message *message, struct outgoing *out)
{
	struct datagram_header *header = &out->header;
	const struct ip_address *to = &header->destination.ip, *from = &header->source.ip;
	*header = (struct datagram_header){.protocol = inet->socket.protocol, .source.port = inet->local.port};
	int index, error = choose_destination(inet, message->address, header, &index);
	if (error)
		return error;
	if (header->protocol == IPPROTO_ICMPV6 && ip_is_v4(to))
		return -EINVAL;
	const struct ip_options *options = inet_options_for(inet, to);
	header->hop_limit = ip_is_multicast(to) ? options->multicast_hop_limit : options->hop_limit;
	header->traffic_class = options->traffic_class;
	header->dont_fragment = options->path_discovery == IP_PMTUDISC_DO ||
				options->path_discovery == IP_PMTUDISC_PROBE ||
				(inet->options.dont_fragment && !ip_is_v4(to));
	error = apply_control(&message->control, header);
	if (error)
		return error;
	if (!ip_is_any(from) && (!interface_owning(from) || ip_is_v4(from) != ip_is_v4(to)))
		return ip_is_v4(to) ? -ENETUNREACH : -EINVAL;
	struct next_hop hop;
	error = udp_route(inet, to, header->interface_index ? header->interface_index : index, &hop);
	if (error == -ENETUNREACH && inet_fallback.unreachable)
		inet_fallback.unreachable(&header->destination);
	if (error)
		return error;
	if (message->flags & MSG_DONTROUTE && inet_needs_gateway(&hop, to))
		return -ENETUNREACH;
	if (!ip_is_any(from))
		hop.source = *from;
	out->hop = hop;
	header->source.ip = hop.source;
	header->interface_index = hop.interface->index;
	return ip_is_loopback(from) && header->interface_index != LOOPBACK_INDEX ? -EINVAL : 0;
}

static size_t largest_payload(const struct outgoing *out)
{
	bool is_v4 = ip_is_v4(&out->header.destination.ip);
	size_t ip_header = is_v4 ? V4_HEADER_BYTES : V6_HEADER_BYTES;
	size_t largest = is_v4 ? UINT16_MAX - ip_header : UINT16_MAX;
	if (out->header.dont_fragment)
		largest = MIN(largest, out->hop.interface->mtu - ip_header);
	return out->header.protocol == IPPROTO_UDP ? largest - sizeof(struct udphdr) : largest;
}

static int stamp_echo_request(struct outgoing *out)
{
	struct icmphdr echo;
	if (out->size < sizeof echo)
		return -EINVAL;
	memcpy(&echo, out->bytes, sizeof echo);
	if (echo.type != (out->header.protocol == IPPROTO_ICMP ? ICMP_ECHO : ICMP6_ECHO_REQUEST) || echo.code)
		return -EINVAL;
	echo.checksum = 0;
	echo.un.echo.id = htons(out->header.source.port);
	memcpy(out->bytes, &echo, sizeof echo);
	out->header.destination.port = 0;
	return 0;
}

int udp_transmit(struct udp_socket *self)
{
	AUTO_FREE struct outgoing *out = self->corked;
	self->corked = NULL;
	const struct ip_address *to = &out->header.destination.ip;
	int error = out->header.protocol == IPPROTO_UDP ? 0 : stamp_echo_request(out);
	if (error)
		return error;
	bool loops = ip_is_multicast(to) ? inet_options_for(&self->inet, to)->multicast_loop : ip_is_broadcast(to);
	if (loops && out->header.protocol == IPPROTO_UDP)
		udp_deliver_to_all(&out->header, out->bytes, out->size);
	return out->hop.interface->transport->send_datagram(&out->hop, &out->header, out->bytes, out->size);
}

/* Adds the message's bytes to self->corked, which starts as a copy of *out. On failure the datagram is lost. */
static int gather(struct udp_socket *self, const struct outgoing *out, struct socket_message *message)
{
	size_t before = out->size, added = message->data.left;
	int error = before + added > largest_payload(out) ? -EMSGSIZE : 0;
	struct outgoing *grown = error ? NULL : heap_alloc_raw(sizeof *out + before + added);
	if (grown) {
		memcpy(grown, out, sizeof *out + before);
		grown->size += added;
		error = message_get(message, grown->bytes + before, added);
	} else if (!error) {
		error = -ENOBUFS;
	}
	heap_free(self->corked);
	self->corked = error ? NULL : grown;
	if (error)
		heap_free(grown);
	return error;
}

ssize_t udp_socket_send(struct socket *socket, struct socket_message *message)
{
	struct udp_socket *self = udp_of(socket);
	size_t size = message->data.left;
	if (size > UINT16_MAX)
		return -EMSGSIZE;
	if (message->flags & MSG_OOB)
		return -EOPNOTSUPP;
	struct outgoing fresh = {0};
	int error = udp_bind_if_needed(&self->inet);
	if (!error && !self->corked)
		error = address_outgoing(&self->inet, message, &fresh);
	if (!error)
		error = socket_take_error(socket);
	if (!error && socket->shut & SHUT_WRITES)
		error = -EPIPE;
	if (!error)
		error = gather(self, self->corked ? self->corked : &fresh, message);
	if (!error && (socket->protocol != IPPROTO_UDP || !(self->cork || message->flags & MSG_MORE)))
		error = udp_transmit(self);
	return error ? error : (ssize_t)size;
}
