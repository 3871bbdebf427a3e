#include "sentry/control/dial.h"

#include "net/socket/socket.h"

int dial_begin(int family, uint16_t port, struct file **connection)
{
	struct socket_address address = {.v4 = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}},
					 .size = sizeof address.v4};
	if (family == AF_INET6)
		address = (struct socket_address){.v6 = {AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT},
						  .size = sizeof address.v6};
	struct socket *socket;
	int error = socket_create(family, SOCK_STREAM, 0, &socket);
	if (error)
		return error;
	error = socket_connect(socket, &address, true);
	if (error && error != -EINPROGRESS) {
		socket_close(socket);
		return error;
	}
	*connection = socket_make_file(socket, O_NONBLOCK);
	return *connection ? 0 : -ENOMEM;
}

int dial_result(struct file *connection)
{
	int error = 0;
	struct option_value value = {&error, sizeof error};
	return socket_get_option(socket_of_file(connection), SOL_SOCKET, SO_ERROR, &value) ?: -error;
}

void dial_end_sending(struct file *connection)
{
	(void)!socket_shutdown(socket_of_file(connection), SHUT_WR);
}
