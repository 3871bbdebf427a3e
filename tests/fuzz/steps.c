#include "tests/fuzz/steps.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/ipc.h>
#include <sys/mman.h>
#include <sys/ptrace.h>

#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/table.h"
#include "sentry/task/task.h"
#include "tests/fuzz/arguments.h"

enum { SYSCALL_NUMBERS = 512, HANDLER_ADDRESS = 0x400010, HAS_RESTORER = 0x4000000 };

static struct cursor input;
static const uint16_t *choices;
static size_t choice_count;
static struct stop last_call;

const struct cursor *steps_begin(const uint8_t *data, size_t size, const uint16_t *calls, size_t call_count)
{
	input = cursor_over(data, size);
	choices = calls;
	choice_count = call_count;
	last_call = (struct stop){.kind = STOP_INTERRUPTED};
	arguments_reset();
	return &input;
}

static void catch_signal(uint8_t how)
{
	uint64_t flags =
		HAS_RESTORER | SA_SIGINFO | (how & 0x80 ? SA_RESTART : 0) | (how & 0x40 ? SA_ONSTACK : SA_NODEFER);
	guest_call(SYS_rt_sigaction, how & 0x3f, guest_words(HANDLER_ADDRESS, flags, HANDLER_ADDRESS, 0), 0, 8);
}

static void connect_sockets(uint8_t how)
{
	int family = how & 1 ? AF_INET6 : how & 2 ? AF_UNIX : AF_INET, type = how & 4 ? SOCK_DGRAM : SOCK_STREAM;
	uint32_t family_and_port = family | htons(1 + (how >> 3 & 1)) << 16;
	uint64_t address = guest_ints(family_and_port, 0, 0, 0, 0, 0, 0), size = sizeof(struct sockaddr_in6);
	long server = guest_call(SYS_socket, family, type | SOCK_NONBLOCK),
	     client = guest_call(SYS_socket, family, type);
	guest_call(SYS_bind, server, address, size);
	guest_call(SYS_listen, server, 2);
	if (how >= 192 && family == AF_INET) /* out of the sandbox, where it has a network */
		address = guest_ints(AF_INET | htons(80) << 16, htonl(0xc0000201), 0, 0, 0, 0, 0);
	guest_call(SYS_connect, client, address, size);
	if (how & 16)
		guest_call(SYS_accept, server);
	if (how & 32)
		guest_call(SYS_write, client, GUEST_DATA, 100);
}

/* Options that an accepted socket inherits, and that change how it waits or ends. */
static void set_inherited_option(long fd, uint8_t how)
{
	static const int options[][2] = {
		{SOL_SOCKET, SO_LINGER},     {SOL_SOCKET, SO_LINGER},	  {SOL_SOCKET, SO_RCVLOWAT},
		{SOL_SOCKET, SO_SNDBUF},     {SOL_SOCKET, SO_RCVBUF},	  {SOL_SOCKET, SO_OOBINLINE},
		{SOL_SOCKET, SO_KEEPALIVE},  {SOL_SOCKET, SO_TIMESTAMP},  {SOL_SOCKET, SO_PASSCRED},
		{SOL_SOCKET, SO_REUSEPORT},  {SOL_TCP, TCP_CORK},	  {SOL_TCP, TCP_DEFER_ACCEPT},
		{SOL_TCP, TCP_USER_TIMEOUT}, {SOL_TCP, TCP_WINDOW_CLAMP}, {SOL_TCP, TCP_LINGER2},
		{SOL_TCP, TCP_INQ},
	};
	const int *option = options[how % ARRAY_SIZE(options)];
	guest_call(SYS_setsockopt, fd, option[0], option[1], guest_ints(1 + (how >> 5), how >> 4 & 1), 8);
}

static void end_socket(long fd, uint8_t how)
{
	int carrier[2] = {-1, -1};
	uint64_t pair = guest_words(0);
	switch (how & 7) {
	case 0 ... 2:
		guest_call(SYS_shutdown, fd, how & 7);
		return;
	case 3:
		guest_call(SYS_connect, fd, guest_words(AF_UNSPEC, 0), sizeof(struct sockaddr));
		return;
	case 4: /* in flight, over a socket that is dropped or that carries itself too */
		guest_call(SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, pair);
		(void)!copy_in(current_task()->mm, carrier, gaddr(pair), sizeof carrier);
		uint64_t control = guest_ints(CMSG_LEN(how & 8 ? 8 : 4), 0, SOL_SOCKET, SCM_RIGHTS, fd, carrier[1]);
		guest_call(SYS_sendmsg, carrier[0],
			   guest_words(0, 0, guest_words(GUEST_DATA, 1), 1, control, CMSG_SPACE(8), 0));
		guest_call(SYS_close, fd);
		guest_call(SYS_close, carrier[1]);
		return;
	case 5: /* left to a later step, an exit or a kill */
		return;
	default:
		guest_call(SYS_close, fd);
	}
}

static void end_tuned_connection(uint8_t how)
{
	uint64_t address = guest_ints(AF_INET | htons(3) << 16, 0, 0, 0);
	long ends[3] = {guest_call(SYS_socket, AF_INET, SOCK_STREAM | SOCK_NONBLOCK),
			guest_call(SYS_socket, AF_INET, SOCK_STREAM | SOCK_NONBLOCK), -1};
	for (int i = 0; i < 3; i++)
		set_inherited_option(ends[i / 2], cursor_u8(&input));
	guest_call(SYS_bind, ends[0], address, sizeof(struct sockaddr_in));
	guest_call(SYS_listen, ends[0], how & 1);
	guest_call(SYS_connect, ends[1], address, sizeof(struct sockaddr_in));
	if (how & 2)
		guest_call(SYS_write, ends[1], GUEST_DATA, how & 4 ? GUEST_DATA_BYTES : 1);
	if (how & 8)
		ends[2] = guest_call(SYS_accept4, ends[0], 0, 0, SOCK_NONBLOCK);
	for (int i = 0; i < how >> 6; i++)
		guest_call(SYS_write, ends[2], GUEST_DATA, GUEST_DATA_BYTES);
	for (int i = 0; i < 3; i++)
		end_socket(ends[(i + (how >> 4 & 3)) % 3], cursor_u8(&input));
}

static void open_terminal(uint8_t how)
{
	long master = guest_call(SYS_open, guest_text("/dev/ptmx"), O_RDWR | O_NOCTTY);
	guest_call(SYS_ioctl, master, TIOCSPTLCK, guest_ints(0));
	long slave = guest_call(SYS_ioctl, master, TIOCGPTPEER, O_RDWR | O_NOCTTY);
	if (how & 1)
		guest_call(SYS_ioctl, slave, TIOCSCTTY);
}

static void map_file(uint8_t how)
{
	long fd = how & 1 ? guest_call(SYS_memfd_create, guest_text("m"), MFD_ALLOW_SEALING)
			  : guest_call(SYS_open, argument_path(&input), O_RDWR | O_CREAT | O_NONBLOCK, 0777);
	guest_call(SYS_pwrite64, fd, GUEST_DATA, 5000, (how >> 4) * PAGE_BYTES);
	if (how & 2)
		arguments_remember(guest_call(SYS_mmap, 0, 16 * PAGE_BYTES, PROT_READ | PROT_WRITE,
					      how & 4 ? MAP_SHARED : MAP_PRIVATE, fd));
}

/* Opens an entry of a folder by its place, which finds every name in /proc and /sys. */
static void open_listed(uint8_t how)
{
	char listing[2048] = {0};
	uint64_t fd = how & 7, buffer = guest_bytes(listing, sizeof listing);
	if (how & 8)
		fd = guest_call(SYS_open, argument_path(&input), O_DIRECTORY);
	guest_call(SYS_lseek, fd, 0, SEEK_SET);
	long size = guest_call(SYS_getdents64, fd, buffer, sizeof listing);
	if (size <= 0 || copy_in(current_task()->mm, listing, gaddr(buffer), size))
		return;
	size_t at = 0;
	for (uint8_t place = cursor_u8(&input) % 64; place; place--) {
		struct cursor length = cursor_over(listing + at + offsetof(struct dirent, d_reclen), sizeof(uint16_t));
		at += cursor_le16(&length);
		at = at + offsetof(struct dirent, d_name) < size ? at : 0;
	}
	long entry = guest_call(SYS_openat, fd, buffer + at + offsetof(struct dirent, d_name),
				O_NONBLOCK | (how & 16 ? O_RDWR : O_RDONLY));
	guest_call(SYS_read, entry, buffer, sizeof listing);
}

static void watch_events(uint8_t how)
{
	if (how & 8)
		guest_call(SYS_inotify_add_watch, guest_call(SYS_inotify_init), argument_path(&input), IN_ALL_EVENTS);
	else
		guest_call(SYS_epoll_ctl, guest_call(SYS_epoll_create1), EPOLL_CTL_ADD, how & 7,
			   guest_ints(EPOLLIN | EPOLLOUT | (uint32_t)(how >> 4) << 28, 0, 0));
}

static void make_ipc_objects(uint8_t how)
{
	guest_call(SYS_semget, IPC_PRIVATE, 4, 0600);
	guest_call(SYS_msgget, IPC_PRIVATE, 0600);
	arguments_remember(guest_call(SYS_shmat, guest_call(SYS_shmget, IPC_PRIVATE, 4 * PAGE_BYTES, 0600)));
	guest_call(SYS_mq_open, guest_text("a"), O_RDWR | O_CREAT, 0600, guest_words(0, 2, 4, 0));
}

static void install_filter(uint8_t how)
{
	struct sock_filter code[8];
	size_t count = how % ARRAY_SIZE(code);
	for (size_t i = 0; i < count; i++) {
		uint8_t operation = cursor_u8(&input), jumps = cursor_u8(&input);
		code[i] = (struct sock_filter){operation, jumps & 1, jumps >> 7, argument_number(&input)};
	}
	code[count] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, how & 8 ? cursor_le32(&input) : SECCOMP_RET_ALLOW);
	guest_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, how >> 7,
		   guest_words(count + 1, guest_bytes(code, sizeof code)));
}

static void start_tracee(uint8_t how)
{
	long child = guest_call(SYS_fork);
	guest_call(SYS_ptrace, PTRACE_SEIZE, child, 0, how);
	guest_call(SYS_ptrace, PTRACE_INTERRUPT, child);
}

static void submit_aio(uint8_t how)
{
	uint64_t where = guest_words(0), id = 0;
	guest_call(SYS_io_setup, 4, where);
	(void)!copy_in(current_task()->mm, &id, gaddr(where), sizeof id);
	arguments_remember(id);
	uint64_t request[8] = {0, 0, (how & 15) | (uint64_t)(how >> 4) << 32, argument_address(&input)};
	for (size_t i = 4; i < ARRAY_SIZE(request); i++)
		request[i] = argument_number(&input);
	guest_call(SYS_io_submit, id, 1, guest_words(guest_bytes(request, sizeof request)));
}

static void make_pair(uint8_t how)
{
	static const int types[] = {SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET};
	if (how % 4 == 3)
		guest_call(SYS_pipe, guest_words(0));
	else
		guest_call(SYS_socketpair, AF_UNIX, types[how % 4], 0, guest_words(0));
}

static void map_memory(uint8_t how)
{
	int flags = MAP_ANONYMOUS | (how & 1 ? MAP_SHARED : MAP_PRIVATE) | (how & 2 ? MAP_POPULATE : 0);
	arguments_remember(guest_call(SYS_mmap, 0, PAGE_BYTES << (how >> 2) % 11, PROT_READ | PROT_WRITE, flags, -1));
}

static void squeeze_memory(uint8_t how)
{
	size_t room = (size_t)(how & 31) << (4 + (how >> 5));
	charge_set_limit(how == UINT8_MAX ? GUEST_MEMORY_LIMIT : MIN(charge_usage()->used + room, GUEST_MEMORY_LIMIT));
}

static void let_others_run(uint8_t how)
{
	if (how & 1)
		fiber_yield();
	else
		fiber_pause((how >> 1) * NS_PER_US * 100);
}

/* The stack is where signal frames lie. */
static void scribble(uint8_t how)
{
	struct task *t = current_task();
	uint64_t address = how & 0x80 ? argument_address(&input) : context_regs(t->context)->rsp + (how & 127UL) * 8;
	uint64_t word = argument_number(&input);
	(void)!copy_out(t->mm, gaddr(address), &word, sizeof word);
}

static void fault(struct stop *stop)
{
	uint8_t how = cursor_u8(&input);
	uint64_t address =
		how & 1 ? context_regs(current_task()->context)->rsp - how * PAGE_BYTES : argument_address(&input);
	*stop = (struct stop){STOP_FAULT, .fault = {SIGSEGV, SEGV_MAPERR, address, TRAP_PAGE_FAULT,
						    how & (PAGE_FAULT_WRITE | PAGE_FAULT_FETCH)}};
}

static void call(struct stop *stop, uint64_t number)
{
	const struct syscall_description *description = syscall_describe((long)number);
	*stop = (struct stop){STOP_SYSCALL, .syscall.number = number};
	arguments_take(&input, description ? description->arguments : "", stop->syscall.args);
	if (number == SYS_rt_sigreturn) /* The handler's `ret` has popped this much. */
		context_regs(current_task()->context)->rsp += sizeof(uint64_t);
	last_call = *stop;
}

void steps_take(struct context *context, struct stop *stop)
{
	static void (*const set_ups[])(uint8_t how) = {
		map_file,	 open_listed,	watch_events, squeeze_memory,	let_others_run,
		connect_sockets, open_terminal, catch_signal, make_ipc_objects, install_filter,
		start_tracee,	 submit_aio,	make_pair,    map_memory,	scribble,
	};
	enum { FILE_SET_UPS = 5 };
	uint64_t result = context_regs(context)->rax;
	if (!current_task()->stops)
		catch_signal(SIGUSR1);
	else if ((int64_t)result >= (int64_t)GUEST_FLOOR)
		arguments_remember(result);
	context_set_result(context, 0);

	uint8_t step = cursor_u8(&input), detail = cursor_u8(&input);
	if (input.bad)
		*stop = (struct stop){STOP_SYSCALL, .syscall.number = SYS_exit};
	else if (step < 192)
		call(stop, choices ? choices[detail % choice_count] : (step << 8 | detail) % SYSCALL_NUMBERS);
	else if (step < 195 && !choices)
		end_tuned_connection(detail);
	else if (step < 244)
		set_ups[step % (choices ? FILE_SET_UPS : ARRAY_SIZE(set_ups))](detail);
	else if (step < 250)
		fault(stop);
	else
		*stop = last_call;
}
