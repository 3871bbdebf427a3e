#include "tests/fuzz/arguments.h"

#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/un.h>

#include "lib/util.h"
#include "tests/fuzz/guest.h"

enum { RESULTS = 4, MAX_FIELDS = 16, MAX_DEPTH = 2, STRUCTURE_BYTES = 256 };
#define PICK(input, table) ((table)[cursor_u8(input) % ARRAY_SIZE(table)])
#define EXAMPLE_HOST 0xc0000201
#define BUFFER (GUEST_DATA + GUEST_DATA_BYTES / 2)

static uint64_t results[RESULTS];
static unsigned result_count;

/* clang-format off */
static const uint64_t edges[] = {
	-1, -2, AT_FDCWD, 40, 41, 56, 64, 88, 110, 128, 255, 256, 0600, 0777, 01666, 1000, 4095, 4096, 4097, 8192, 65535,
	65536, 1 << 21, 999999999, 1000000000, INT32_MAX, (uint64_t)INT32_MIN, UINT32_MAX, INT64_MAX, INT64_MAX - 4095,
	(uint64_t)INT64_MIN, -4096, GUEST_FLOOR, GUEST_CEILING, GUEST_CEILING - 4096, 0x400000,
};
/* Families of requests and options, in which one more byte finds a member. */
static const uint32_t families[] = {
	0x5400, 0x8900, 0x80045400, 0x40045400, 0x400, 0x4200, 0x1000, 0x802c5400, 0x402c5400,
};
static const char *const names[] = {
	"a", "b", "c", "d", "a", "b", ".", "..", "", "p", "tmp", "l", "f", "share", "lower", "sealed", "out", "canary",
	"/", "/p", "/tmp", "/share", "/lower", "/sealed", "/dev", "/dev/null", "/dev/zero", "/dev/ptmx", "/dev/tty",
	"/dev/pts/0", "/proc", "/proc/self", "/proc/self/fd", "/proc/thread-self", "/proc/sys/kernel", "/proc/net", "/sys",
	"/sys/fs/cgroup", "0", "1", "2", "3", "4", "cwd", "root", "exe", "task", "fdinfo", "mem", "maps", "smaps", "status",
	"stat", "mountinfo", "cmdline", "comm", "ns", "tcp", "unix", "tmpfs", "proc", "devpts", "size=8k", "user.a",
	"trusted.b", "security.capability",
};
/* clang-format on */

void arguments_reset(void)
{
	memset(results, 0, sizeof results);
	result_count = 0;
	guest_rewind_data();
}

void arguments_remember(uint64_t result)
{
	results[result_count++ % RESULTS] = result;
}

static uint64_t recall(uint8_t age)
{
	return results[(result_count - 1 - age) % RESULTS];
}

uint64_t argument_address(struct cursor *input)
{
	uint8_t choice = cursor_u8(input);
	uint64_t pages = choice & 15;
	switch (choice >> 4) {
	case 0 ... 5:
		return BUFFER + pages * PAGE_BYTES;
	case 6 ... 11:
		return recall(choice >> 4) + pages * PAGE_BYTES;
	case 12:
		return GUEST_DATA + GUEST_DATA_BYTES - pages * 3;
	case 13:
		return 0x600000 + pages * HUGE_PAGE_BYTES / 4;
	case 14:
		return PICK(input, edges);
	default:
		return cursor_le64(input);
	}
}

uint64_t argument_number(struct cursor *input)
{
	uint8_t choice = cursor_u8(input);
	switch (choice) {
	case 0 ... 127:
		return choice & 7;
	case 128 ... 167:
		return choice - 128;
	case 168 ... 199:
		return 1UL << (choice - 168);
	case 200 ... 207:
		return recall(choice);
	case 208 ... 223:
		return PICK(input, edges);
	case 224 ... 231:
		return (choice - 223) * PAGE_BYTES;
	case 232 ... 239: {
		uint32_t family = PICK(input, families);
		return family + cursor_u8(input);
	}
	case 240 ... 245:
		return cursor_u8(input);
	case 246 ... 249:
		return cursor_le16(input);
	case 250 ... 252:
		return cursor_le32(input);
	default:
		return cursor_le64(input);
	}
}

uint64_t argument_path(struct cursor *input)
{
	char path[PATH_MAX + 8], *end = path;
	for (uint8_t choice = 0x80; choice & 0x80 && end < path + PATH_MAX - 2 * NAME_MAX;) {
		choice = cursor_u8(input);
		size_t index = choice & 0x7f, size = index < 120 ? 0 : cursor_u8(input) + 1;
		if (index < 120)
			end = stpcpy(end, names[index < 96 ? index % ARRAY_SIZE(names) : index % 4]);
		else if (index < 124)
			memset(end, 'n', size);
		else
			cursor_copy(input, end, size %= 32);
		end += size;
		if (choice & 0x80)
			*end++ = '/';
	}
	*end = '\0';
	return guest_text(path);
}

static uint64_t socket_address(struct cursor *input, uint64_t *size)
{
	static const uint32_t hosts[] = {INADDR_LOOPBACK, INADDR_ANY, EXAMPLE_HOST, INADDR_BROADCAST};
	union {
		struct sockaddr_un local;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} address = {0};
	uint8_t choice = cursor_u8(input), which = choice >> 3 & 3, host = choice >> 5 & 3;
	switch (choice & 7) {
	case 0 ... 1:
		address.v4 = (struct sockaddr_in){AF_INET, htons(which), {htonl(hosts[host])}};
		*size = sizeof address.v4;
		break;
	case 2 ... 3:
		address.v6 = (struct sockaddr_in6){AF_INET6, htons(which)};
		address.v6.sin6_addr.s6_addr32[2] = choice & 1 ? htonl(0xffff) : 0;
		address.v6.sin6_addr.s6_addr32[3] = htonl(choice & 1 ? hosts[host] : host);
		*size = sizeof address.v6;
		break;
	case 4 ... 5:
		address.local.sun_family = AF_UNIX;
		address.local.sun_path[choice & 1] = (char)('a' + which);
		*size = offsetof(struct sockaddr_un, sun_path) + 2;
		break;
	default:
		*size = cursor_u8(input);
		cursor_copy(input, &address, (size_t)which * 8);
	}
	return guest_bytes(&address, sizeof address);
}

static uint64_t pointer(struct cursor *input, int depth);

/* Fields of one width, and then zeros. */
static uint64_t structure(struct cursor *input, size_t width, size_t count, int depth)
{
	uint8_t bytes[STRUCTURE_BYTES] = {0};
	for (size_t i = 0; i < count; i++) {
		bool is_pointer =
			width == sizeof(uint64_t) && depth < MAX_DEPTH && input->left && *input->at % 16 == 15;
		uint64_t field = is_pointer && cursor_u8(input) ? pointer(input, depth + 1) : argument_number(input);
		memcpy(bytes + i * width, &field, width);
	}
	return guest_bytes(bytes, sizeof bytes);
}

static uint64_t vector(struct cursor *input, size_t count)
{
	uint64_t words[2 * MAX_FIELDS] = {0};
	for (size_t i = 0; i < count; i++) {
		words[2 * i] = argument_address(input);
		words[2 * i + 1] = argument_number(input);
	}
	return guest_bytes(words, sizeof words);
}

static uint64_t socket_message(struct cursor *input, uint8_t parts)
{
	uint64_t name_size = 0, name = parts & 1 ? socket_address(input, &name_size) : 0, data = vector(input, 1);
	uint32_t control[12] = {CMSG_LEN(sizeof(int)), 0, SOL_SOCKET, SCM_RIGHTS};
	for (size_t i = parts & 4 ? 0 : 4; parts & 2 && i < (parts & 8 ? 8 : 5); i++)
		control[i] = argument_number(input);
	return guest_words(name, name_size, data, 1, guest_bytes(control, sizeof control),
			   parts & 2 ? CMSG_ALIGN(control[0]) : 0, 0, 0);
}

static uint64_t raw_bytes(struct cursor *input, uint64_t *size)
{
	uint8_t bytes[UINT8_MAX];
	*size = cursor_u8(input) % 64;
	cursor_copy(input, bytes, *size);
	return guest_bytes(bytes, *size);
}

static uint64_t pointer(struct cursor *input, int depth)
{
	uint8_t choice = cursor_u8(input), count = choice % MAX_FIELDS;
	uint64_t size;
	switch (choice / MAX_FIELDS) {
	case 0 ... 1:
		return choice & 1 ? 0 : BUFFER;
	case 2 ... 4:
		return argument_address(input);
	case 5 ... 7:
		return structure(input, sizeof(uint64_t), count % 12, depth);
	case 8 ... 9:
		return structure(input, sizeof(uint32_t), count, depth);
	case 10:
		return structure(input, sizeof(uint16_t), count, depth);
	case 11:
		return vector(input, 1 + count % 3);
	case 12 ... 13:
		return socket_message(input, count);
	case 14:
		return count & 1 ? argument_path(input) : socket_address(input, &size);
	default:
		return raw_bytes(input, &size);
	}
}

/* One byte says which of these bits are set. With its top bit, any others may be. */
static uint64_t flags(struct cursor *input, const uint64_t bits[7])
{
	uint8_t choice = cursor_u8(input);
	uint64_t value = choice & 0x80 ? argument_number(input) : 0;
	for (int i = 0; i < 7; i++)
		value ^= choice >> i & 1 ? bits[i] : 0;
	return value;
}

static uint64_t single(struct cursor *input, char kind)
{
	static const uint64_t open_bits[] = {O_RDWR, O_CREAT, O_TRUNC, O_NONBLOCK, O_NOFOLLOW, O_APPEND, O_DIRECTORY};
	static const uint64_t map_bits[] = {MAP_SHARED | MAP_PRIVATE,
					    MAP_ANONYMOUS,
					    MAP_FIXED,
					    MAP_POPULATE,
					    MAP_GROWSDOWN,
					    MAP_LOCKED,
					    MAP_NORESERVE};
	static const uint64_t clone_bits[] = {SIGCHLD,
					      CLONE_VM | CLONE_SIGHAND | CLONE_THREAD,
					      CLONE_FILES,
					      CLONE_FS | CLONE_SYSVSEM,
					      CLONE_VM,
					      CLONE_VFORK,
					      CLONE_CHILD_CLEARTID};
	switch (kind) {
	case 's':
		return argument_path(input);
	case 'v':
		return guest_words(argument_path(input), 0);
	case 'D': {
		uint8_t choice = cursor_u8(input);
		return choice & 0x80 ? choice & 7 : (uint64_t)AT_FDCWD;
	}
	case 'F':
	case 'B':
		return argument_address(input);
	case 'O':
		return flags(input, open_bits);
	case 'M':
		return flags(input, map_bits) ^ MAP_PRIVATE;
	case 'C':
		return flags(input, clone_bits);
	case 'o':
		return cursor_le16(input) ^ 0777;
	case 'S':
		return cursor_u8(input) % 66;
	case 't':
		return cursor_u8(input) & 1 ? 0 : structure(input, sizeof(uint64_t), 2, MAX_DEPTH);
	case 'p':
		return pointer(input, 0);
	case 'x':
		return cursor_u8(input) & 1 ? pointer(input, 0) : argument_number(input);
	default:
		return argument_number(input);
	}
}

void arguments_take(struct cursor *input, const char *kinds, uint64_t args[6])
{
	for (size_t i = 0; i < 6 && kinds[i] && kinds[i] != '>'; i++) {
		bool brings_size = kinds[i] == 'a' || (kinds[i] == 'b' && cursor_u8(input) & 1);
		if (!brings_size) {
			args[i] = single(input, kinds[i] == 'b' ? 'B' : kinds[i]);
			continue;
		}
		args[i] = (kinds[i] == 'a' ? socket_address : raw_bytes)(input, &args[i + 1]);
		i++;
	}
}
