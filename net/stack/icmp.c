/* ICMP and ICMPv6: echo, the errors we send, and the errors that come back for what we sent. */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

#include "net/stack/internal.h"

#define ICMP_HEADER_BYTES 8
#define MAX_QUOTE_BYTES 512
#define ERROR_INTERVAL NS_PER_MS
#define ERROR_BURST 50

static void reply(struct stack *stack, const struct packet *cause, uint8_t type, uint8_t code, uint32_t word,
		  struct cursor body)
{
	struct outgoing_packet packet = {.source = cause->destination,
					 .destination = cause->source,
					 .protocol = ip_is_v4(&cause->source) ? IPPROTO_ICMP : IPPROTO_ICMPV6,
					 .header = {type, code},
					 .header_size = ICMP_HEADER_BYTES,
					 .checksum_at = 2};
	if (cause->to_group || ip_is_any(&cause->source))
		return;
	put_be32(packet.header + 4, word);
	outgoing_set_payload(&packet, body.at, body.left);
	ip_output(stack, &packet);
}

void icmp_send_port_unreachable(struct stack *stack, const struct packet *packet)
{
	ktime_t spent_until = MAX(stack->errors_spent_until, stack->now) + ERROR_INTERVAL;
	if (!packet->original.left || spent_until > stack->now + ERROR_BURST * ERROR_INTERVAL)
		return;
	stack->errors_spent_until = spent_until;
	struct cursor quote = cursor_over(packet->original.at, MIN(packet->original.left, MAX_QUOTE_BYTES));
	if (ip_is_v4(&packet->source))
		reply(stack, packet, ICMP_DEST_UNREACH, ICMP_PORT_UNREACH, 0, quote);
	else
		reply(stack, packet, ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOPORT, 0, quote);
}

void report_undeliverable(struct stack *stack, struct cursor quote, int error, uint32_t mtu)
{
	struct packet sent;
	if (!ip_parse_quote(quote, &sent) || !stack_owns(stack, &sent.source)) {
		stack->counters.malformed++;
		return;
	}
	if (sent.protocol == IPPROTO_TCP) {
		tcp_input_error(stack, &sent, error, mtu);
		return;
	}
	struct datagram_header header = datagram_header_of(&sent);
	struct cursor quoted = sent.payload;
	if (sent.protocol == IPPROTO_UDP) {
		header.source.port = cursor_be16(&sent.payload);
		header.destination.port = cursor_be16(&sent.payload);
		cursor_take(&quoted, sizeof(struct udphdr));
	} else {
		uint8_t type = cursor_be32(&sent.payload) >> 24;
		header.source.port = cursor_be16(&sent.payload);
		if (!(sent.protocol == IPPROTO_ICMP && type == ICMP_ECHO) &&
		    !(sent.protocol == IPPROTO_ICMPV6 && type == ICMP6_ECHO_REQUEST))
			return;
	}
	if (sent.payload.bad)
		return;
	if (error == EMSGSIZE)
		path_mtu_lower(stack, &sent.destination, mtu);
	stack->config.ops->undeliverable(stack->config.owner, &header, error, quoted);
}

/* These give 0 for a message that reports no error. */
static int ipv4_error(uint8_t type, uint8_t code)
{
	static const int unreachable[] = {
		[ICMP_NET_UNREACH] = ENETUNREACH,  [ICMP_HOST_UNREACH] = EHOSTUNREACH,
		[ICMP_PROT_UNREACH] = ENOPROTOOPT, [ICMP_PORT_UNREACH] = ECONNREFUSED,
		[ICMP_FRAG_NEEDED] = EMSGSIZE,	   [ICMP_SR_FAILED] = EOPNOTSUPP,
		[ICMP_NET_UNKNOWN] = ENETUNREACH,  [ICMP_HOST_UNKNOWN] = EHOSTDOWN,
		[ICMP_HOST_ISOLATED] = ENONET,	   [ICMP_NET_ANO] = ENETUNREACH,
		[ICMP_HOST_ANO] = EHOSTUNREACH,	   [ICMP_NET_UNR_TOS] = ENETUNREACH,
	};
	if (type == ICMP_DEST_UNREACH)
		return code < ARRAY_SIZE(unreachable) ? unreachable[code] : EHOSTUNREACH;
	return type == ICMP_TIME_EXCEEDED ? EHOSTUNREACH : type == ICMP_PARAMETERPROB ? EPROTO : 0;
}

static int ipv6_error(uint8_t type, uint8_t code)
{
	static const int unreachable[] = {ENETUNREACH, EACCES, EHOSTUNREACH, EHOSTUNREACH, ECONNREFUSED};
	if (type == ICMP6_DST_UNREACH)
		return code < ARRAY_SIZE(unreachable) ? unreachable[code] : EACCES;
	if (type == ICMP6_PACKET_TOO_BIG)
		return EMSGSIZE;
	return type == ICMP6_TIME_EXCEEDED ? EHOSTUNREACH : type == ICMP6_PARAM_PROB ? EPROTO : 0;
}

void icmp_input(struct stack *stack, const struct packet *packet)
{
	bool v4 = packet->protocol == IPPROTO_ICMP;
	struct cursor body = packet->payload;
	uint8_t type = cursor_u8(&body);
	uint8_t code = cursor_u8(&body);
	cursor_be16(&body);
	struct cursor after_checksum = body;
	uint32_t word = cursor_be32(&body);
	int error = v4 ? ipv4_error(type, code) : ipv6_error(type, code);

	if (body.bad || !packet_checksum_holds(packet)) {
		stack->counters.malformed++;
	} else if (error) {
		report_undeliverable(stack, body, error, v4 ? word & UINT16_MAX : word);
	} else if (type == (v4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST)) {
		reply(stack, packet, v4 ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY, 0, word, body);
	} else if (type == (v4 ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY)) {
		struct datagram_header header = datagram_header_of(packet);
		header.destination.port = word >> 16;
		stack->config.ops->deliver(stack->config.owner, &header, packet->payload.at, packet->payload.left);
	} else if (!v4 && !code && (type == ND_NEIGHBOR_SOLICIT || type == ND_NEIGHBOR_ADVERT)) {
		ndp_input(stack, packet, type, after_checksum);
	} else {
		stack->counters.ignored++;
	}
}
