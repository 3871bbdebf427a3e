#include "net/interface/checksum.h"

static uint16_t fold(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

/* Sums little-endian words: the order of bytes only swaps the two halves of the result. */
void checksum_add(struct checksum *checksum, const void *bytes, size_t size)
{
	const uint8_t *at = bytes;
	uint64_t sum = 0;
	size_t done = 0;
	for (; size - done >= sizeof(uint32_t); done += sizeof(uint32_t)) {
		uint32_t word;
		memcpy(&word, at + done, sizeof word);
		sum += le32toh(word);
	}
	for (; done < size; done++)
		sum += (uint32_t)at[done] << (done % 2 * 8);
	checksum->sum += checksum->odd ? fold(sum) : __builtin_bswap16(fold(sum));
	checksum->odd ^= size % 2;
}

/* The ffff of a mapped address is a zero in ones' complement, so both versions sum alike. */
struct checksum checksum_pseudo_header(const struct ip_address *source, const struct ip_address *destination,
				       uint8_t protocol, uint32_t size)
{
	struct checksum checksum = {.sum = (uint64_t)protocol + size};
	checksum_add(&checksum, source, sizeof *source);
	checksum_add(&checksum, destination, sizeof *destination);
	return checksum;
}

uint16_t checksum_finish(const struct checksum *checksum)
{
	return ~fold(checksum->sum);
}

uint16_t checksum_of(const void *bytes, size_t size)
{
	struct checksum checksum = {0};
	checksum_add(&checksum, bytes, size);
	return checksum_finish(&checksum);
}
