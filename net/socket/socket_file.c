/* A socket as an open file. */
#include <limits.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "fs/vfs/special.h"
#include "net/socket/family.h"

static int message_flags(unsigned io_flags)
{
	return (io_flags & IO_NONBLOCK ? MSG_DONTWAIT : 0) | (io_flags & IO_NOSIGNAL ? MSG_NOSIGNAL : 0);
}

static ssize_t socket_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	if (!to->left)
		return 0;
	struct socket *socket = file->state;
	if (io_flags & IO_HURRIED && socket->family == AF_UNIX && socket->type == SOCK_STREAM)
		io_flags |= IO_NONBLOCK;
	struct socket_message message = {.data = *to, .flags = message_flags(io_flags)};
	ssize_t received = socket_receive(socket, &message);
	*to = message.data;
	if (message.files)
		passed_files_free(message.files);
	return received;
}

static ssize_t socket_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	struct socket_message message = {.data = *from, .flags = message_flags(io_flags)};
	ssize_t sent = socket_send(file->state, &message);
	*from = message.data;
	return sent;
}

static uint32_t socket_file_poll(struct file *file)
{
	return socket_poll(file->state);
}

static long copy_arrival_out(const struct socket *socket, ktime_t unit, gaddr_t argument)
{
	int64_t time[2] = {socket->last_arrival / NS_PER_SEC, socket->last_arrival % NS_PER_SEC / unit};
	return socket->last_arrival ? caller_copy_out(argument, time, sizeof time) : -ENOENT;
}

static long copy_measure_out(struct socket *socket, unsigned request, gaddr_t argument)
{
	long result = socket->ops->measure ? socket->ops->measure(socket, request) : -ENOTTY;
	int number = (int)MIN(result, INT_MAX);
	return result < 0 ? result : caller_copy_out(argument, &number, sizeof number);
}

static long socket_ioctl(struct file *file, unsigned request, gaddr_t argument)
{
	struct socket *socket = file->state;
	switch (request) {
	case SIOCINQ:
	case SIOCOUTQ:
	case SIOCOUTQNSD:
	case SIOCATMARK:
		return copy_measure_out(socket, request, argument);
	case SIOCGSTAMP_OLD:
		return copy_arrival_out(socket, NS_PER_US, argument);
	case SIOCGSTAMPNS_OLD:
		return copy_arrival_out(socket, 1, argument);
	default:
		return interface_ioctl(socket, request, argument);
	}
}

static void socket_release(struct file *file)
{
	socket_close(file->state);
}

static const struct file_ops socket_file_ops = {
	.read = socket_read,
	.write = socket_write,
	.poll = socket_file_poll,
	.ioctl = socket_ioctl,
	.release = socket_release,
	.signals_io = true,
};

struct file *socket_make_file(struct socket *socket, int flags)
{
	struct file *file = pseudo_file_create(PSEUDO_SOCKET, NULL, O_RDWR | (flags & O_NONBLOCK), &socket_file_ops);
	if (!file) {
		socket_close(socket);
		return NULL;
	}
	file->inode->mode = S_IFSOCK | ACCESSPERMS;
	file->state = socket;
	file->readiness = &socket->readiness;
	socket->file = file;
	return file;
}

struct socket *socket_of_file(const struct file *file)
{
	return file->ops == &socket_file_ops ? file->state : NULL;
}

void socket_allow_lingering(struct file *file)
{
	struct socket *socket = file ? socket_of_file(file) : NULL;
	if (socket && file->refs == 1)
		socket->may_linger = true;
}

uint64_t socket_inode_number(const struct socket *socket)
{
	return socket->file ? socket->file->inode->ino : 0;
}

void socket_signal_urgent(struct socket *socket)
{
	if (socket->file)
		file_signal_owner(socket->file, OWNER_URGENT);
}
