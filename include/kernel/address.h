/* address: IP addresses of both versions in one form. An IPv4 address is kept as ::ffff:a.b.c.d. */
#pragma once
#include <endian.h>
#include <string.h>

#include "kernel/types.h"

struct ip_address {
	uint8_t bytes[16];
};

struct endpoint {
	struct ip_address ip;
	uint16_t port; /* host byte order */
};

/* An IPv4 prefix of n bits is one of IP_V4_PREFIX + n bits in the mapped form. */
#define IP_V4_PREFIX 96
#define IP_V6_ANY ((struct ip_address){{0}})
#define IP_V6_LOOPBACK ((struct ip_address){{[15] = 1}})

/* These take and give host byte order: 127.0.0.1 is 0x7f000001. */
static inline struct ip_address ip_from_v4(uint32_t v4)
{
	return (struct ip_address){{[10] = 0xff, 0xff, v4 >> 24, v4 >> 16, v4 >> 8, v4}};
}

static inline uint32_t ip_to_v4(const struct ip_address *ip)
{
	uint32_t v4;
	memcpy(&v4, ip->bytes + 12, sizeof v4);
	return be32toh(v4);
}

static inline bool ip_equal(const struct ip_address *a, const struct ip_address *b)
{
	return !memcmp(a, b, sizeof *a);
}

static inline bool ip_is_v4(const struct ip_address *ip)
{
	return !memcmp(ip->bytes, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
}

/* 0.0.0.0 or :: */
static inline bool ip_is_any(const struct ip_address *ip)
{
	return ip_is_v4(ip) ? !ip_to_v4(ip) : ip_equal(ip, &IP_V6_ANY);
}

static inline bool ip_is_loopback(const struct ip_address *ip)
{
	return ip_is_v4(ip) ? ip->bytes[12] == 127 : ip_equal(ip, &IP_V6_LOOPBACK);
}

static inline bool ip_is_multicast(const struct ip_address *ip)
{
	return ip_is_v4(ip) ? ip->bytes[12] >> 4 == 0xe : ip->bytes[0] == 0xff;
}

/* fe80::/10 */
static inline bool ip_is_v6_link_local(const struct ip_address *ip)
{
	return ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

/* bits counts from the top of the mapped form, up to 128. */
static inline bool ip_shares_prefix(const struct ip_address *a, const struct ip_address *b, unsigned bits)
{
	unsigned whole = bits / 8, rest = bits % 8;
	return !memcmp(a, b, whole) && (!rest || !((a->bytes[whole] ^ b->bytes[whole]) >> (8 - rest)));
}

static inline bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
	return a->port == b->port && ip_equal(&a->ip, &b->ip);
}
