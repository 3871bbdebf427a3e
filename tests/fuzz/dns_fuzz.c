/*
 * A guest's question and a name server's answer to it. The first byte is the question's size, and the second limits
 * the reply's. What the guest gets must be well formed and hold only the types of record that carry no address.
 *
 * Covers: host/net/dns.c
 * Options: -max_len=2048
 */
#include <arpa/nameser.h>
#include <stdlib.h>

#include "host/net/dns.h"
#include "tests/fuzz/fuzz.h"

/* Pointers may lead only into the question's name. */
static void skip_name(struct cursor *rest, const struct dns_reply *reply)
{
	size_t label;
	while ((label = cursor_u8(rest)) && label <= NS_MAXLABEL)
		cursor_take(rest, label);
	if (!label)
		return;
	size_t offset = (label ^ NS_CMPRSFLGS) << 8 | cursor_u8(rest);
	FUZZ_CHECK(offset >= DNS_HEADER_BYTES && offset < reply->size - NS_QFIXEDSZ);
}

static void check_record(struct cursor *rest, const struct dns_reply *reply)
{
	skip_name(rest, reply);
	uint16_t type = cursor_be16(rest);
	cursor_take(rest, NS_INT16SZ + NS_INT32SZ);
	struct cursor data = cursor_take(rest, cursor_be16(rest));
	if (type == ns_t_txt)
		return;
	FUZZ_CHECK(type == ns_t_ns || type == ns_t_cname || type == ns_t_soa || type == ns_t_mx || type == ns_t_srv);
	cursor_take(&data, type == ns_t_mx ? NS_INT16SZ : type == ns_t_srv ? 3 * NS_INT16SZ : 0);
	skip_name(&data, reply);
	if (type == ns_t_soa) {
		skip_name(&data, reply);
		cursor_take(&data, 5UL * NS_INT32SZ);
	}
	FUZZ_CHECK(!data.bad && !data.left);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over(data, size);
	size_t query_size = cursor_u8(&input);
	size_t capacity = 1 + 16UL * cursor_u8(&input);
	struct dns_question question;
	struct dns_reply reply;
	if (!dns_parse_query(cursor_take(&input, query_size), &question, &reply))
		return 0;
	uint8_t *out = malloc(capacity);
	size_t written = dns_copy_records(&reply, input, out, capacity);
	FUZZ_CHECK(written <= capacity);
	if (written) {
		struct cursor rest = cursor_over(out, written), header = cursor_take(&rest, reply.size);
		cursor_take(&header, 3UL * NS_INT16SZ);
		for (unsigned count = cursor_be16(&header); count; count--)
			check_record(&rest, &reply);
		FUZZ_CHECK(!cursor_be32(&header) && !rest.bad && !rest.left);
	}
	free(out);
	return 0;
}
