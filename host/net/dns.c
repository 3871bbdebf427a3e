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
#define POINTER_OFFSET 0x3fff
#define SOA_NUMBERS_BYTES 20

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

/* A reply that is being made from a server's message. A failure is sticky. */
struct rewriting {
	struct cursor message;
	uint8_t *out;
	size_t size, capacity, question_name_size;
	bool failed;
};

static void put(struct rewriting *r, struct cursor bytes)
{
	r->failed |= bytes.bad || bytes.left > r->capacity - r->size;
	if (r->failed || !bytes.left)
		return;
	memcpy(r->out + r->size, bytes.at, bytes.left);
	r->size += bytes.left;
}

/* Reads a name, following its pointers. Returns its size with the last zero; a bad one turns the cursor bad. */
static size_t expand_name(struct cursor message, struct cursor *from, uint8_t name[NS_MAXCDNAME])
{
	struct cursor elsewhere, *at = from;
	for (size_t size = 0, steps = 0; steps < NS_MAXCDNAME; steps++) {
		size_t label = cursor_u8(at);
		if (label >= NS_CMPRSFLGS) {
			size_t offset = (label << 8 | cursor_u8(at)) & POINTER_OFFSET;
			elsewhere = message;
			cursor_take(&elsewhere, offset);
			at = &elsewhere;
			continue;
		}
		if (at->bad || label > NS_MAXLABEL || size + 1 + label > NS_MAXCDNAME)
			break;
		name[size++] = label;
		if (!label)
			return size;
		cursor_copy(at, name + size, label);
		size += label;
	}
	*from = (struct cursor){.bad = true};
	return 0;
}

/* What the name has in common with the question's becomes a pointer, which keeps most replies within 512 bytes. */
static void put_name(struct rewriting *r, const uint8_t *name, size_t size)
{
	const uint8_t *asked = r->out + DNS_HEADER_BYTES;
	for (size_t at = 0, shared = 0; at + 1 < size; at += 1 + name[at]) {
		while (r->question_name_size - shared > size - at)
			shared += 1 + asked[shared];
		if (r->question_name_size - shared == size - at && !memcmp(asked + shared, name + at, size - at)) {
			size_t offset = DNS_HEADER_BYTES + shared;
			put(r, cursor_over(name, at));
			put(r, cursor_over((uint8_t[]){NS_CMPRSFLGS | offset >> 8, offset}, 2));
			return;
		}
	}
	put(r, cursor_over(name, size));
}

/* Returns whether the record was kept. */
static bool copy_record(struct rewriting *r, struct cursor *rest)
{
	static const struct layout {
		bool is_kept;
		uint8_t bytes_before, names;
	} layouts[] = {[ns_t_ns] = {true, 0, 1}, [ns_t_cname] = {true, 0, 1}, [ns_t_soa] = {true, 0, 2},
		       [ns_t_mx] = {true, 2, 1}, [ns_t_txt] = {true, 0, 0},   [ns_t_srv] = {true, 6, 1}};
	uint8_t name[NS_MAXCDNAME];
	size_t name_size = expand_name(r->message, rest, name);
	struct cursor fixed = cursor_take(rest, NS_RRFIXEDSZ), fields = fixed;
	uint16_t type = cursor_be16(&fields);
	cursor_take(&fields, NS_INT16SZ + NS_INT32SZ);
	struct cursor data = cursor_take(rest, cursor_be16(&fields));
	if (rest->bad || type > ns_t_srv || !layouts[type].is_kept)
		return false;
	put_name(r, name, name_size);
	put(r, fixed);
	size_t start = r->size;
	put(r, cursor_take(&data, layouts[type].bytes_before));
	for (int i = 0; i < layouts[type].names; i++) {
		name_size = expand_name(r->message, &data, name);
		if (type == ns_t_srv) /* RFC 2782 forbids pointers there. */
			put(r, cursor_over(name, name_size));
		else
			put_name(r, name, name_size);
	}
	put(r, cursor_take(&data, type == ns_t_txt ? data.left : type == ns_t_soa ? SOA_NUMBERS_BYTES : 0));
	if (r->failed)
		return false;
	r->out[start - 2] = (r->size - start) >> 8;
	r->out[start - 1] = r->size - start;
	return true;
}

size_t dns_copy_records(const struct dns_reply *reply, struct cursor message, uint8_t *out, size_t capacity)
{
	struct rewriting r = {message, out, 0, capacity, reply->size - DNS_HEADER_BYTES - NS_QFIXEDSZ};
	put(&r, cursor_over(reply->bytes, reply->size));
	struct cursor rest = message, header = cursor_take(&rest, DNS_HEADER_BYTES);
	cursor_take(&header, NS_INT32SZ);
	unsigned questions = cursor_be16(&header);
	unsigned answers = cursor_be16(&header), kept = 0;
	uint8_t name[NS_MAXCDNAME];
	expand_name(message, &rest, name);
	cursor_take(&rest, NS_QFIXEDSZ);
	for (; answers && !rest.bad && !r.failed; answers--)
		kept += copy_record(&r, &rest);
	if (questions != 1 || rest.bad || r.failed)
		return 0;
	out[ANSWER_COUNT_OFFSET - 1] = kept >> 8;
	out[ANSWER_COUNT_OFFSET] = kept;
	return r.size;
}
