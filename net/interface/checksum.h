/* checksum: the Internet checksum (RFC 1071), over pieces of any length. A zeroed one is empty. */
#pragma once
#include "kernel/address.h"

struct checksum {
	uint64_t sum;
	bool odd; /* an odd number of bytes went in so far */
};

void checksum_add(struct checksum *checksum, const void *bytes, size_t size);
/* Starts with the pseudo-header of TCP, UDP or ICMPv6. */
struct checksum checksum_pseudo_header(const struct ip_address *source, const struct ip_address *destination,
				       uint8_t protocol, uint32_t size);
/* The value for a header's field, in host byte order. It is 0 over bytes that include a correct field. */
uint16_t checksum_finish(const struct checksum *checksum);
uint16_t checksum_of(const void *bytes, size_t size);
