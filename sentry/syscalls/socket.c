/* Making, naming, connecting and tuning sockets. */
#include "sentry/syscalls/socket.h"

#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"

#define TYPE_MASK 0xf
#define FILE_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
/* Nearly every option fits in this, and so needs no allocation. */
#define SMALL_OPTION_BYTES 256

int fd_socket(struct task *t, int fd, struct file **file, struct socket **socket)
{
	*file = fd_file(t, fd);
	if (!*file)
		return -EBADF;
	*socket = socket_of_file(*file);
	return *socket ? 0 : -ENOTSOCK;
}

int address_in(struct task *t, struct socket_address *address, gaddr_t from, int size)
{
	if (size < 0 || (size_t)size > sizeof address->bytes)
		return -EINVAL;
	*address = (struct socket_address){.bytes = {0}, .size = size};
	return size ? copy_in(t->mm, address->bytes, from, size) : 0;
}

int address_out(struct task *t, gaddr_t to, gaddr_t size_at, const struct socket_address *address)
{
	int room;
	if (copy_in(t->mm, &room, size_at, sizeof room))
		return -EFAULT;
	if (room < 0)
		return -EINVAL;
	size_t size = MIN((uint32_t)room, address->size);
	if (size && copy_out(t->mm, to, address->bytes, size))
		return -EFAULT;
	return copy_out(t->mm, size_at, &address->size, sizeof address->size);
}

/* Takes the socket over. */
static int install_socket(struct task *t, struct socket *socket, int flags)
{
	AUTO_FILE struct file *file = socket_make_file(socket, flags);
	return file ? fd_install(t, file, flags) : -ENOMEM;
}

SYSCALL(socket, int, family, int, type, int, protocol)
{
	if (type & ~(TYPE_MASK | FILE_FLAGS))
		return -EINVAL;
	struct socket *socket;
	int error = socket_create(family, type & TYPE_MASK, protocol, &socket);
	return error ? error : install_socket(t, socket, type & FILE_FLAGS);
}

SYSCALL(socketpair, int, family, int, type, int, protocol, gaddr_t, result)
{
	if (type & ~(TYPE_MASK | FILE_FLAGS))
		return -EINVAL;
	struct socket *pair[2];
	int error = socket_create_pair(family, type & TYPE_MASK, protocol, pair);
	if (error)
		return error;
	AUTO_FILE struct file *first = socket_make_file(pair[0], type & FILE_FLAGS);
	AUTO_FILE struct file *second = socket_make_file(pair[1], type & FILE_FLAGS);
	return first && second ? fd_install_pair(t, first, second, type & FILE_FLAGS, result) : -ENOMEM;
}

SYSCALL(bind, int, fd, gaddr_t, name, int, size)
{
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	struct socket_address address;
	int error = fd_socket(t, fd, &file, &socket);
	if (!error)
		error = address_in(t, &address, name, size);
	return error ? error : socket_bind(socket, &address);
}

SYSCALL(listen, int, fd, int, backlog)
{
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	int error = fd_socket(t, fd, &file, &socket);
	return error ? error : socket_listen(socket, backlog);
}

SYSCALL(connect, int, fd, gaddr_t, name, int, size)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	struct socket_address address;
	int error = address_in(t, &address, name, size);
	if (error)
		return error;
	struct socket *socket = socket_of_file(file);
	return socket ? socket_connect(socket, &address, file->flags & O_NONBLOCK) : -ENOTSOCK;
}

static long accept_connection(struct task *t, int fd, gaddr_t name, gaddr_t size_at, int flags)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	if (flags & ~FILE_FLAGS)
		return -EINVAL;
	int error = fd_check_room(t);
	if (error)
		return error;
	struct socket *listener = socket_of_file(file), *accepted;
	if (!listener)
		return -ENOTSOCK;
	struct socket_address peer;
	error = socket_accept(listener, file->flags & O_NONBLOCK, &accepted, &peer);
	if (error)
		return error;
	if (name.va && (error = address_out(t, name, size_at, &peer))) {
		socket_close(accepted);
		return error;
	}
	return install_socket(t, accepted, flags);
}

SYSCALL(accept, int, fd, gaddr_t, name, gaddr_t, size_at)
{
	return accept_connection(t, fd, name, size_at, 0);
}

SYSCALL(accept4, int, fd, gaddr_t, name, gaddr_t, size_at, int, flags)
{
	return accept_connection(t, fd, name, size_at, flags);
}

SYSCALL(shutdown, int, fd, int, how)
{
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	int error = fd_socket(t, fd, &file, &socket);
	return error ? error : socket_shutdown(socket, how);
}

static long get_name(struct task *t, int fd, bool of_peer, gaddr_t name, gaddr_t size_at)
{
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	struct socket_address address;
	int error = fd_socket(t, fd, &file, &socket);
	if (!error)
		error = socket_name(socket, of_peer, &address);
	return error ? error : address_out(t, name, size_at, &address);
}

SYSCALL(getsockname, int, fd, gaddr_t, name, gaddr_t, size_at)
{
	return get_name(t, fd, false, name, size_at);
}

SYSCALL(getpeername, int, fd, gaddr_t, name, gaddr_t, size_at)
{
	return get_name(t, fd, true, name, size_at);
}

SYSCALL(setsockopt, int, fd, int, level, int, name, gaddr_t, bytes, int, size)
{
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	int error = fd_socket(t, fd, &file, &socket);
	if (error)
		return error;
	if (size < 0)
		return -EINVAL;
	/* No option that can be set is longer, and Linux ignores what follows a value. */
	uint8_t copy[SMALL_OPTION_BYTES];
	struct option_value value = {copy, MIN((size_t)size, sizeof copy)};
	if (size && copy_in(t->mm, copy, bytes, value.size))
		return -EFAULT;
	return socket_set_option(socket, level, name, value);
}

SYSCALL(getsockopt, int, fd, int, level, int, name, gaddr_t, bytes, gaddr_t, size_at)
{
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	int size, error = fd_socket(t, fd, &file, &socket);
	if (!error)
		error = copy_in(t->mm, &size, size_at, sizeof size);
	if (error)
		return error;
	if (size < 0)
		return -EINVAL;
	uint8_t small[SMALL_OPTION_BYTES];
	struct option_value value = {small, MIN((size_t)size, SOCKET_MAX_OPTION_BYTES)};
	AUTO_FREE void *large = NULL;
	if (value.size > sizeof small && !(value.bytes = large = heap_alloc_raw(value.size)))
		return -ENOMEM;
	error = socket_get_option(socket, level, name, &value);
	if (error && error != -ERANGE)
		return error;
	if (!error && value.size && copy_out(t->mm, bytes, value.bytes, value.size))
		return -EFAULT;
	size = (int)value.size;
	return copy_out(t->mm, size_at, &size, sizeof size) ? -EFAULT : error;
}
