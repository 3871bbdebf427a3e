#include "tests/fuzz/wire.h"

#include <poll.h>
#include <unistd.h>

#include "control/protocol.h"
#include "lib/archive.h"
#include "lib/util.h"

void wire_append(struct wire_bytes *to, const void *bytes, size_t size)
{
	size = MIN(size, sizeof to->bytes - to->size);
	if (size)
		memcpy(to->bytes + to->size, bytes, size);
	to->size += size;
}

void wire_take_raw(struct wire_bytes *to, struct cursor *input)
{
	size_t size = cursor_u8(input);
	struct cursor part = cursor_take(input, MIN(size < 224 ? size % 32 : size, input->left));
	wire_append(to, part.at, part.left);
}

uint32_t wire_take_number(struct cursor *input)
{
	uint8_t choice = cursor_u8(input);
	return choice < 192 ? choice % 4 : choice < 240 ? cursor_u8(input) : cursor_le32(input);
}

void wire_take_path(struct wire_bytes *to, struct cursor *input)
{
	static const char *const paths[] = {
		"a",	       "b",	     "c",	   "out",	"canary",     "..",
		".",	       "/",	     "/p",	   "/work",	"/work/a",    "/tmp/a/b",
		"/etc/passwd", "/etc/group", "/proc/self", "/dev/null", "../outside", "a:b",
	};
	uint8_t choice = cursor_u8(input);
	if (choice < 224)
		wire_append(to, paths[choice % ARRAY_SIZE(paths)], strlen(paths[choice % ARRAY_SIZE(paths)]));
	else
		wire_take_raw(to, input);
}

/* Most often a whole entry, such as a file with its data and its end. Otherwise any one record. */
void wire_take_archive_entry(struct wire_bytes *to, struct cursor *input)
{
	struct wire_bytes name = {0}, contents = {0};
	uint8_t how = cursor_u8(input);
	bool is_whole = how < 128;
	struct archive_record record = {how & (is_whole ? 3 : 7), .mode = how & 8 ? cursor_le16(input) : 0755};
	record.number = how & 16 ? wire_take_number(input) : 0;
	if (record.kind != ARCHIVE_END && record.kind != ARCHIVE_DATA && (record.kind != ARCHIVE_ERROR || how & 32))
		wire_take_path(&name, input);
	if (record.kind >= ARCHIVE_FILE && record.kind <= ARCHIVE_DATA)
		wire_take_path(&contents, input);
	bool is_file = record.kind == ARCHIVE_FILE;
	record.name_length = name.size;
	record.size = is_file ? 0 : contents.size;
	if (how >= 224)
		cursor_copy(input, &record, sizeof record);
	wire_append(to, &record, sizeof record);
	wire_append(to, name.bytes, name.size);
	if (is_file)
		wire_append(to, &(struct archive_record){ARCHIVE_DATA, .size = contents.size}, sizeof record);
	wire_append(to, contents.bytes, contents.size);
	if (is_file && is_whole)
		wire_append(to, &(struct archive_record){ARCHIVE_END, .number = contents.size}, sizeof record);
}

static struct endpoint take_endpoint(struct cursor *input)
{
	const struct endpoint known[] = {WIRE_ALLOWED,	    RESOLVER_ENDPOINT, {GUEST_IPV4, 1},
					 {GATEWAY_IPV4, 1}, {GUEST_IPV6, 2},   {GATEWAY_IPV6, 2}};
	uint8_t choice = cursor_u8(input);
	struct endpoint endpoint = known[choice % ARRAY_SIZE(known)];
	if (choice >= 224)
		cursor_copy(input, &endpoint.ip, sizeof endpoint.ip);
	if (choice >= 192)
		endpoint.port = cursor_le16(input);
	return endpoint;
}

void wire_take_network_message(struct wire_bytes *to, struct cursor *input)
{
	static const uint8_t query_header[12] = {[2] = 1, [5] = 1};
	uint8_t how = cursor_u8(input);
	struct network_message message = {.type = how & 15};
	message.stream = message.slot = wire_take_number(input);
	message.buffer = message.error = how & 16 ? (int32_t)wire_take_number(input) : 0;
	message.local = take_endpoint(input);
	message.remote = take_endpoint(input);
	wire_append(to, &message, sizeof message);
	if (how & 32 && message.type == NETWORK_DATAGRAM)
		wire_append(to, query_header, sizeof query_header);
	if (how >= 192 || message.type == NETWORK_DATAGRAM)
		wire_take_raw(to, input);
}

static bool is_ready(int fd, short events)
{
	return poll(&(struct pollfd){fd, events}, 1, 0) == 1;
}

void wire_write(int fd, const struct wire_bytes *bytes)
{
	if (is_ready(fd, POLLOUT))
		(void)!write(fd, bytes->bytes, bytes->size);
}

void wire_drain(int fd)
{
	static char discarded[65536];
	while (is_ready(fd, POLLIN) && read(fd, discarded, sizeof discarded) > 0)
		continue;
}
