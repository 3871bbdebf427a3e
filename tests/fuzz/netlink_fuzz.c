/*
 * A guest sends any bytes to netlink sockets, reads the answers in any way, and sets any option.
 *
 * Covers: net/netlink
 * Options: -max_len=512 -len_control=0
 */
#include <linux/netlink.h>
#include <sys/socket.h>

#include "lib/util.h"
#include "net/interface/interface.h"
#include "runtime/charge.h"
#include "tests/fuzz/arguments.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/guest.h"

static struct cursor input;

static void add_interface(void)
{
	struct interface *interface = interface_add("eth0", (const uint8_t[6]){2}, 1500, NULL);
	struct ip_address v4 = ip_from_v4(0xc0000202), v6 = {{0xfd, [15] = 2}};
	FUZZ_CHECK(interface && !interface_add_address(interface, &v4, 24) &&
		   !interface_add_address(interface, &v6, 64));
	FUZZ_CHECK(!route_add(&(struct route){ip_from_v4(0), 0, ip_from_v4(0xc0000201), 100, interface}));
}

static uint64_t take_address(void)
{
	uint32_t port = argument_number(&input);
	return guest_ints(AF_NETLINK, port, argument_number(&input));
}

static void send_bytes(uint64_t fd, bool with_true_length, bool with_address)
{
	uint8_t bytes[UINT8_MAX];
	uint32_t size = cursor_u8(&input);
	size = MIN(size, input.left);
	cursor_copy(&input, bytes, size);
	if (with_true_length)
		memcpy(bytes, &size, sizeof size);
	guest_call(SYS_sendto, fd, guest_bytes(bytes, size), size, 0, with_address ? take_address() : 0,
		   sizeof(struct sockaddr_nl));
}

static void take_step(void)
{
	static const uint16_t others[] = {SYS_getsockname, SYS_getpeername, SYS_recvmsg,
					  SYS_sendmsg,	   SYS_ioctl,	    SYS_poll};
	uint8_t step = cursor_u8(&input);
	uint64_t fd = step >> 7, call[8] = {others[step % ARRAY_SIZE(others)], fd};
	switch (step & 15) {
	case 0:
		guest_call(SYS_close, fd);
		guest_call(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, step >> 4 & 7);
		break;
	case 1 ... 6:
		send_bytes(fd, !(step & 16), step & 32);
		break;
	case 7 ... 8:
		guest_call(SYS_recvfrom, fd, GUEST_DATA, step & 16 ? 20 : 32768, cursor_u8(&input), GUEST_DATA,
			   guest_ints(sizeof(struct sockaddr_nl)));
		break;
	case 9:
		guest_call(step & 16 ? SYS_bind : SYS_connect, fd, take_address(),
			   cursor_u8(&input) ^ sizeof(struct sockaddr_nl));
		break;
	case 10 ... 11: {
		uint64_t name = cursor_u8(&input), value = guest_words(argument_number(&input), 0);
		guest_call(step & 1 ? SYS_getsockopt : SYS_setsockopt, fd, step & 16 ? SOL_SOCKET : SOL_NETLINK, name,
			   value, step & 1 ? guest_ints(step >> 3) : sizeof(int));
		break;
	}
	case 12:
		charge_set_limit(step & 16 ? charge_usage()->used + cursor_le16(&input) : GUEST_MEMORY_LIMIT);
		break;
	default:
		arguments_take(&input, "xx", call + 2);
		guest_call_with(call);
	}
}

static void play_guest(struct context *context, struct stop *stop)
{
	for (int i = 0; i < 2; i++)
		guest_call(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_ROUTE);
	while (input.left)
		take_step();
	*stop = (struct stop){STOP_SYSCALL, .syscall.number = SYS_exit};
}

static void direct(void *unused)
{
	guest_boot();
	add_interface();
	guest_run_input(&input);
	guest_shut_down();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	input = cursor_over(data, size);
	arguments_reset();
	machine_run(direct, play_guest);
	return 0;
}
