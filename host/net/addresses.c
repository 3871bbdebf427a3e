#include "host/net/addresses.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#define LOOPBACK_NETWORK 127
#define LOOPBACK_ALIAS_NETWORK 240

bool ip_parse(const char *text, struct ip_address *ip)
{
	*ip = ip_from_v4(0);
	return inet_pton(AF_INET, text, ip->bytes + 12) == 1 || inet_pton(AF_INET6, text, ip) == 1;
}

static bool number_parse(const char *text, unsigned most, unsigned *number)
{
	size_t digits = strspn(text, "0123456789");
	*number = strtoul(text, NULL, 10);
	return digits && digits <= 5 && !text[digits] && *number <= most;
}

bool prefix_parse(const char *text, struct link_prefix *prefix)
{
	char address[INET6_ADDRSTRLEN] = "";
	size_t size = strcspn(text, "/");
	if (size >= sizeof address || !ip_parse(memcpy(address, text, size), &prefix->ip))
		return false;
	bool written_as_v6 = strchr(address, ':');
	prefix->bits = written_as_v6 ? 128 : 32;
	if (text[size] && !number_parse(text + size + 1, prefix->bits, &prefix->bits))
		return false;
	if (!written_as_v6 || !ip_is_v4(&prefix->ip))
		return true;
	return !__builtin_sub_overflow(prefix->bits, IP_V4_PREFIX, &prefix->bits);
}

bool port_parse(const char *text, uint16_t *port)
{
	unsigned number;
	bool valid = number_parse(text, UINT16_MAX, &number);
	*port = number;
	return valid && number;
}

bool split_host_and_port(const char *text, char *host, size_t capacity, uint16_t *port)
{
	bool bracketed = *text == '[', bare_v6 = strchr(text, ':') != strrchr(text, ':');
	text += bracketed;
	size_t size = strcspn(text, bracketed ? "]" : bare_v6 ? "" : ":");
	if (size >= capacity || (bracketed && !text[size]))
		return false;
	*(char *)mempcpy(host, text, size) = '\0';
	const char *rest = text + size + bracketed;
	*port = 0;
	return !*rest || (*rest == ':' && port_parse(rest + 1, port));
}

struct ip_text ip_format(const struct ip_address *ip)
{
	struct ip_text result;
	char v6[INET6_ADDRSTRLEN];
	if (ip_is_v4(ip))
		inet_ntop(AF_INET, ip->bytes + 12, result.text, sizeof result.text);
	else
		snprintf(result.text, sizeof result.text, "[%s]", inet_ntop(AF_INET6, ip, v6, sizeof v6));
	return result;
}

struct host_address host_address_of(const struct endpoint *endpoint)
{
	struct host_address address = {.v6 = {AF_INET6, htons(endpoint->port)}, .size = sizeof address.v6};
	if (ip_is_v4(&endpoint->ip)) {
		address.v4.sin_family = AF_INET;
		address.v4.sin_addr.s_addr = htonl(ip_to_v4(&endpoint->ip));
		address.size = sizeof address.v4;
	} else {
		memcpy(&address.v6.sin6_addr, &endpoint->ip, sizeof endpoint->ip);
	}
	return address;
}

struct endpoint endpoint_of(const struct host_address *address)
{
	struct endpoint endpoint = {ip_from_v4(ntohl(address->v4.sin_addr.s_addr)), ntohs(address->v4.sin_port)};
	if (address->any.sa_family == AF_INET6)
		memcpy(&endpoint.ip, &address->v6.sin6_addr, sizeof endpoint.ip);
	return endpoint;
}

struct ip_address ip_on_host(const struct ip_address *in_guest)
{
	struct ip_address ip = *in_guest, gateway = GATEWAY_IPV4;
	if (ip_equal(&ip, &gateway))
		return HOST_LOOPBACK_IPV4;
	if (ip_equal(&ip, &GATEWAY_IPV6))
		return IP_V6_LOOPBACK;
	if (ip_is_v4(&ip) && ip.bytes[12] == LOOPBACK_ALIAS_NETWORK)
		ip.bytes[12] = LOOPBACK_NETWORK;
	return ip;
}

struct ip_address ip_in_guest(const struct ip_address *on_host)
{
	struct ip_address ip = *on_host;
	if (!ip_is_loopback(&ip))
		return ip;
	if (!ip_is_v4(&ip))
		return GATEWAY_IPV6;
	if (ip_to_v4(&ip) == INADDR_LOOPBACK)
		return GATEWAY_IPV4;
	ip.bytes[12] = LOOPBACK_ALIAS_NETWORK;
	return ip;
}
