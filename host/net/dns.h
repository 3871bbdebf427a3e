/* dns: reads the guest's DNS questions, which are hostile, and writes the replies (RFC 1035). */
#pragma once
#include "host/net/policy.h"
#include "lib/cursor.h"

#define DNS_HEADER_BYTES 12
/* The most that any asker takes over UDP. */
#define DNS_REPLY_BYTES 512

struct dns_question {
	char name[NAME_BYTES]; /* in lower case; any byte that no host name has is a question mark */
	uint16_t type;
};

struct dns_reply {
	uint8_t bytes[DNS_REPLY_BYTES];
	size_t size;
};

/* Starts a reply that repeats the question. Returns false unless the query is one question about the Internet. */
MUST_CHECK bool dns_parse_query(struct cursor query, struct dns_question *question, struct dns_reply *reply);
/* code is one of ns_r_*. */
void dns_reply_set_code(struct dns_reply *reply, int code);
/* Returns false if it does not fit. */
bool dns_reply_add_address(struct dns_reply *reply, const struct ip_address *ip);
/*
 * Writes to out the reply, followed by the CNAME, MX, NS, SOA, SRV and TXT records of the answer section of a server's
 * message. All else is left out, since it may hold addresses. Returns the size, or 0 if it is malformed or too large.
 */
MUST_CHECK size_t dns_copy_records(const struct dns_reply *reply, struct cursor message, uint8_t *out, size_t capacity);
