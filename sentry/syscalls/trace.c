/* Prints a syscall as strace would, one line when it returns. Guest text is escaped and cut short. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/un.h>

#include "lib/text.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/table.h"
#include "sentry/task/task.h"

#define MAX_BYTES 32
#define MAX_STRING_BYTES 256
#define MAX_STRINGS 16
#define MAX_ERRNO 4095

/* Applies when the value, masked, equals `value`. Lists end with a NULL name. */
struct flag {
	uint64_t mask, value;
	const char *name;
};

// clang-format off
#define FLAG(name) {name, name, #name}
#define CHOICE(mask, name) {mask, name, #name}

static const struct flag open_flags[] = {
	CHOICE(O_ACCMODE, O_RDONLY), CHOICE(O_ACCMODE, O_WRONLY), CHOICE(O_ACCMODE, O_RDWR), FLAG(O_CREAT),
	FLAG(O_EXCL), FLAG(O_NOCTTY), FLAG(O_TRUNC), FLAG(O_APPEND), FLAG(O_NONBLOCK), FLAG(O_SYNC), FLAG(O_DSYNC),
	FLAG(O_DIRECT), FLAG(O_TMPFILE), FLAG(O_DIRECTORY), FLAG(O_NOFOLLOW), FLAG(O_NOATIME), FLAG(O_CLOEXEC),
	FLAG(O_PATH), {0},
};
static const struct flag protections[] = {
	CHOICE(UINT32_MAX, PROT_NONE), FLAG(PROT_READ), FLAG(PROT_WRITE), FLAG(PROT_EXEC), FLAG(PROT_GROWSDOWN), {0},
};
static const struct flag map_flags[] = {
	FLAG(MAP_SHARED_VALIDATE), FLAG(MAP_SHARED), FLAG(MAP_PRIVATE), FLAG(MAP_FIXED), FLAG(MAP_ANONYMOUS),
	FLAG(MAP_32BIT), FLAG(MAP_GROWSDOWN), FLAG(MAP_DENYWRITE), FLAG(MAP_LOCKED), FLAG(MAP_NORESERVE),
	FLAG(MAP_POPULATE), FLAG(MAP_STACK), FLAG(MAP_HUGETLB), FLAG(MAP_FIXED_NOREPLACE), {0},
};
static const struct flag clone_flags[] = {
	FLAG(CLONE_VM), FLAG(CLONE_FS), FLAG(CLONE_FILES), FLAG(CLONE_SIGHAND), FLAG(CLONE_PIDFD), FLAG(CLONE_PTRACE),
	FLAG(CLONE_VFORK), FLAG(CLONE_PARENT), FLAG(CLONE_THREAD), FLAG(CLONE_NEWNS), FLAG(CLONE_SYSVSEM),
	FLAG(CLONE_SETTLS), FLAG(CLONE_PARENT_SETTID), FLAG(CLONE_CHILD_CLEARTID), FLAG(CLONE_CHILD_SETTID),
	FLAG(CLONE_NEWUTS), FLAG(CLONE_NEWIPC), FLAG(CLONE_NEWUSER), FLAG(CLONE_NEWPID), FLAG(CLONE_NEWNET),
	CHOICE(CSIGNAL, SIGCHLD), {0},
};
// clang-format on

struct line {
	struct text text;
	struct task *task;
	const uint64_t *args;
	long result;
};

static void print_flags(struct text *text, const struct flag *flags, uint64_t value)
{
	const char *separator = "";
	uint64_t left = value;
	for (; flags->name; flags++) {
		if ((value & flags->mask) != flags->value || (left & flags->value) != flags->value)
			continue;
		text_printf(text, "%s%s", separator, flags->name);
		left &= ~flags->value;
		separator = "|";
	}
	if (left || !*separator)
		text_printf(text, "%s%#" PRIx64, separator, left);
}

static void print_pointer(struct text *text, uint64_t address)
{
	if (address)
		text_printf(text, "%#" PRIx64, address);
	else
		text_printf(text, "NULL");
}

static void print_quoted(struct text *text, const void *bytes, size_t size, bool cut)
{
	text_printf(text, "\"");
	text_append_escaped(text, bytes, size);
	text_printf(text, "\"%s", cut ? "..." : "");
}

/* Copies guest bytes, or prints their address and returns false. */
static bool fetch(struct line *line, void *to, uint64_t address, size_t size)
{
	if (line->task->mm && address && copy_in(line->task->mm, to, gaddr(address), size) == 0)
		return true;
	print_pointer(&line->text, address);
	return false;
}

static void print_bytes(struct line *line, uint64_t address, uint64_t size)
{
	char bytes[MAX_BYTES];
	if (fetch(line, bytes, address, MIN(size, sizeof bytes)))
		print_quoted(&line->text, bytes, MIN(size, sizeof bytes), size > sizeof bytes);
}

static void print_string(struct line *line, uint64_t address)
{
	char string[MAX_STRING_BYTES];
	ssize_t length = copy_string_in(line->task->mm, string, gaddr(address), sizeof string);
	if (length >= 0)
		print_quoted(&line->text, string, length, false);
	else if (fetch(line, string, address, sizeof string))
		print_quoted(&line->text, string, sizeof string, true);
}

static void print_strings(struct line *line, uint64_t address)
{
	uint64_t string;
	if (!fetch(line, &string, address, sizeof string))
		return;
	text_printf(&line->text, "[");
	for (size_t i = 1; string; i++) {
		print_string(line, string);
		if (copy_in(line->task->mm, &string, gaddr(address + i * sizeof string), sizeof string) || !string)
			break;
		text_printf(&line->text, i < MAX_STRINGS ? ", " : ", ...");
		if (i == MAX_STRINGS)
			break;
	}
	text_printf(&line->text, "]");
}

static void print_socket_address(struct line *line, uint64_t address, uint32_t size)
{
	union {
		struct sockaddr_un local;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} name = {0};
	char host[INET6_ADDRSTRLEN];
	size = MIN(size, sizeof name.local);
	if (!fetch(line, &name, address, size))
		return;
	sa_family_t family = name.local.sun_family;
	if (family == AF_INET && inet_ntop(family, &name.v4.sin_addr, host, sizeof host)) {
		text_printf(&line->text, "%s:%u", host, ntohs(name.v4.sin_port));
	} else if (family == AF_INET6 && inet_ntop(family, &name.v6.sin6_addr, host, sizeof host)) {
		text_printf(&line->text, "[%s]:%u", host, ntohs(name.v6.sin6_port));
	} else if (family == AF_UNIX && size >= sizeof family) {
		const char *path = name.local.sun_path;
		size -= sizeof family;
		print_quoted(&line->text, path, path[0] ? strnlen(path, size) : size, false);
	} else {
		text_printf(&line->text, "{family %u}", family);
	}
}

static void print_signal(struct text *text, int signal)
{
	const char *name = signal > 0 ? sigabbrev_np(signal) : NULL;
	if (name)
		text_printf(text, "SIG%s", name);
	else
		text_printf(text, "%d", signal);
}

static void print_value(struct text *text, char kind, uint64_t value)
{
	if (kind == 'D' && (int)value == AT_FDCWD)
		text_printf(text, "AT_FDCWD");
	else if (kind == 'd' || kind == 'D')
		text_printf(text, "%d", (int)value);
	else if (kind == 'l')
		text_printf(text, "%" PRId64, (int64_t)value);
	else if (kind == 'u')
		text_printf(text, "%" PRIu64, value);
	else if (kind == 'i' || kind == 'x')
		text_printf(text, "%#" PRIx64, kind == 'i' ? (uint32_t)value : value);
	else if (kind == 'o')
		text_printf(text, "%#o", (unsigned)value);
	else if (kind == 'S')
		print_signal(text, (int)value);
	else if (kind == 'O' || kind == 'P')
		print_flags(text, kind == 'O' ? open_flags : protections, (uint32_t)value);
	else if (kind == 'M' || kind == 'C')
		print_flags(text, kind == 'M' ? map_flags : clone_flags, (uint32_t)value);
	else
		print_pointer(text, value);
}

static void print_argument(struct line *line, char kind, size_t index)
{
	uint64_t value = line->args[index];
	if (index)
		text_printf(&line->text, ", ");
	if (kind == 's') {
		print_string(line, value);
	} else if (kind == 'v') {
		print_strings(line, value);
	} else if (kind == 'a') {
		print_socket_address(line, value, line->args[index + 1]);
	} else if (kind == 'b') {
		print_bytes(line, value, line->args[index + 1]);
	} else if (kind == 'B' && line->result >= 0) {
		print_bytes(line, value, line->result);
	} else if (kind == 'F' && line->result >= 0) {
		int pair[2];
		if (fetch(line, pair, value, sizeof pair))
			text_printf(&line->text, "[%d, %d]", pair[0], pair[1]);
	} else if (kind == 't') {
		struct timespec time;
		if (fetch(line, &time, value, sizeof time))
			text_printf(&line->text, "{%ld s, %ld ns}", time.tv_sec, time.tv_nsec);
	} else {
		print_value(&line->text, kind, value);
	}
}

static void print_result(struct line *line, bool is_address)
{
	long result = line->result;
	const char *error = result < 0 && result >= -MAX_ERRNO ? strerrorname_np((int)-result) : NULL;
	if (line->task->killed)
		text_printf(&line->text, ") = ?\n");
	else if (signal_is_restart(result))
		text_printf(&line->text, ") = ? (interrupted)\n");
	else if (error)
		text_printf(&line->text, ") = -1 %s (%s)\n", error, strerrordesc_np((int)-result));
	else if (is_address)
		text_printf(&line->text, ") = %#lx\n", (unsigned long)result);
	else
		text_printf(&line->text, ") = %ld\n", result);
}

long syscall_traced(struct task *t, long number, const uint64_t args[6], void (*receive)(const char *, size_t))
{
	struct line line = {.task = t, .args = args};
	const struct syscall_description *call = syscall_describe(number);
	const char *kinds = call ? call->arguments : "xxxxxx";
	if (call)
		text_printf(&line.text, "[%d] %s(", t->tid, call->name);
	else
		text_printf(&line.text, "[%d] syscall_%ld(", t->tid, number);

	/* Inputs are read before the call, which may overwrite or unmap them. */
	size_t index = 0;
	for (; index < strcspn(kinds, "BF>"); index++)
		print_argument(&line, kinds[index], index);
	line.result = syscall_untraced(t, number, args);
	for (; index < strcspn(kinds, ">"); index++)
		print_argument(&line, kinds[index], index);
	print_result(&line, kinds[index] == '>');

	if (!line.text.failed)
		receive(line.text.bytes, line.text.size);
	text_free(&line.text);
	return line.result;
}
