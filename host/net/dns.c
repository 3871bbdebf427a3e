#include "host/net/dns.h"

#include <arpa/nameser.h>
#include <ctype.h>

#define FLAG_RESPONSE 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080
#define CODE_OFFSET 3
#define ANSWER_COUNT_OFFSET 7
#define TIME_TO_LIVE_S 30

/* A question is the first name in its message, so it has nothing to point back to. */
static bool parse_name(struct cursor *query, char name[NAME_BYTES])
{
	size_t size = 0;
	for (size_t label; (label = cursor_u8(query));) {
		if (label > NS_MAXLABEL || size + !!size + label >= NAME_BYTES)
			return false;
		if (size)
			name[size++] = '.';
		while (label--) {
			int letter = cursor_u8(query);
			bool plain = isascii(letter) && (isalnum(letter) || letter == '-' || letter == '_');
			name[size++] = (char)(plain ? tolower(letter) : '?');
		}
	}
	name[size] = '\0';
	return true;
}

bool dns_parse_query(struct cursor query, struct dns_question *question, struct dns_reply *reply)
{
	struct cursor whole = query;
	uint16_t id = cursor_be16(&query);
	uint16_t flags = cursor_be16(&query);
	uint16_t question_count = cursor_be16(&query);
	cursor_take(&query, DNS_HEADER_BYTES - 3 * sizeof id);
	if ((flags & (FLAG_RESPONSE | FLAG_OPCODE)) || question_count != 1 || !parse_name(&query, question->name))
		return false;
	question->type = cursor_be16(&query);
	if (cursor_be16(&query) != ns_c_in)
		return false;

	flags = FLAG_RESPONSE | FLAG_RECURSION_AVAILABLE | (flags & FLAG_RECURSION_DESIRED);
	uint8_t header[DNS_HEADER_BYTES] = {id >> 8, id, flags >> 8, flags, 0, 1};
	reply->size = whole.left - query.left;
	cursor_copy(&whole, reply->bytes, reply->size);
	memcpy(reply->bytes, header, sizeof header);
	return true;
}

void dns_reply_set_code(struct dns_reply *reply, int code)
{
	reply->bytes[CODE_OFFSET] |= code;
}

bool dns_reply_add_address(struct dns_reply *reply, const struct ip_address *ip)
{
	uint8_t size = ip_is_v4(ip) ? NS_INADDRSZ : NS_IN6ADDRSZ, type = ip_is_v4(ip) ? ns_t_a : ns_t_aaaa;
	/* It begins with a pointer to the question's name. */
	uint8_t record[] = {NS_CMPRSFLGS, DNS_HEADER_BYTES, 0, type, 0, ns_c_in, 0, 0, 0, TIME_TO_LIVE_S, 0, size};
	if (sizeof record + size > sizeof reply->bytes - reply->size)
		return false;
	memcpy(mempcpy(reply->bytes + reply->size, record, sizeof record), ip->bytes + sizeof *ip - size, size);
	reply->size += sizeof record + size;
	reply->bytes[ANSWER_COUNT_OFFSET]++;
	return true;
}
