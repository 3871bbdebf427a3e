/* Socket options: the tables' machinery, and the level SOL_SOCKET. */
#include "net/socket/options.h"

#include <limits.h>
#include <linux/capability.h>
#include <sys/time.h>

#include "net/interface/interface.h"
#include "net/socket/family.h"

#define MIN_SEND_BUFFER 4608
#define MIN_RECEIVE_BUFFER 2304
#define HIGHEST_PLAIN_PRIORITY 6

static const struct int_option *find_option(const struct int_option *table, int name)
{
	for (; table->kind; table++)
		if (table->name == name)
			return table;
	return NULL;
}

int int_option_set(const struct int_option *table, void *store, int name, int number)
{
	const struct int_option *option = find_option(table, name);
	if (!option)
		return -ENOPROTOOPT;
	if (option->kind == OPTION_FLAG)
		number = number != 0;
	else if (option->kind == OPTION_RESET && number == -1)
		number = option->usual;
	else if (number < option->lowest || number > option->highest)
		return -EINVAL;
	memcpy((char *)store + option->offset, &number, sizeof number);
	return 0;
}

int int_option_get(const struct int_option *table, const void *store, int name, struct option_value *value)
{
	const struct int_option *option = find_option(table, name);
	return option ? option_write(value, (const char *)store + option->offset, sizeof(int)) : -ENOPROTOOPT;
}

int option_read_int(struct option_value value, int *number)
{
	if (value.size < sizeof *number)
		return -EINVAL;
	memcpy(number, value.bytes, sizeof *number);
	return 0;
}

int option_write(struct option_value *value, const void *bytes, size_t size)
{
	value->size = MIN(value->size, size);
	if (value->size)
		memcpy(value->bytes, bytes, value->size);
	return 0;
}

int option_write_int(struct option_value *value, int number)
{
	return option_write(value, &number, sizeof number);
}

#define FIELD(name) offsetof(struct socket_options, name)

static const struct int_option stored_options[] = {
	{SO_REUSEADDR, FIELD(reuse_address), OPTION_FLAG},
	{SO_REUSEPORT, FIELD(reuse_port), OPTION_FLAG},
	{SO_KEEPALIVE, FIELD(keep_alive), OPTION_FLAG},
	{SO_DEBUG, FIELD(debug), OPTION_FLAG},
	{SO_DONTROUTE, FIELD(dont_route), OPTION_FLAG},
	{SO_BROADCAST, FIELD(broadcast), OPTION_FLAG},
	{SO_OOBINLINE, FIELD(urgent_inline), OPTION_FLAG},
	{SO_NO_CHECK, FIELD(no_check), OPTION_FLAG},
	{SO_PASSCRED, FIELD(pass_credentials), OPTION_FLAG},
	{SO_TIMESTAMP, FIELD(timestamp_us), OPTION_FLAG},
	{SO_TIMESTAMPNS, FIELD(timestamp_ns), OPTION_FLAG},
	{SO_SNDBUF, FIELD(send_buffer), OPTION_RANGE, 0, INT_MAX},
	{SO_RCVBUF, FIELD(receive_buffer), OPTION_RANGE, 0, INT_MAX},
	{SO_RCVLOWAT, FIELD(receive_low_water), OPTION_RANGE, 1, INT_MAX},
	{SO_PRIORITY, FIELD(priority), OPTION_RANGE, INT_MIN, INT_MAX},
	{SO_MARK, FIELD(mark), OPTION_RANGE, INT_MIN, INT_MAX},
	{SO_INCOMING_CPU, FIELD(incoming_cpu), OPTION_RANGE, INT_MIN, INT_MAX},
	{SO_PEEK_OFF, FIELD(peek_offset), OPTION_RANGE, INT_MIN, INT_MAX},
	{SO_BINDTOIFINDEX, FIELD(bound_interface), OPTION_RANGE, 0, INT_MAX},
	{0},
};

/* Linux doubles the request to allow for its own bookkeeping, and programs expect to read that back. */
static int buffer_size(int request, int least, uint32_t most)
{
	return MAX(2 * (int)MIN((unsigned)request, most), least);
}

static int set_timeout(ktime_t *timeout, struct option_value value)
{
	struct timeval time;
	if (value.size < sizeof time)
		return -EINVAL;
	memcpy(&time, value.bytes, sizeof time);
	if (time.tv_usec < 0 || time.tv_usec >= NS_PER_SEC / NS_PER_US)
		return -EDOM;
	if (time.tv_sec < 0)
		*timeout = 0;
	else if (!timerisset(&time) || time.tv_sec >= NO_DEADLINE / NS_PER_SEC)
		*timeout = NO_DEADLINE;
	else
		*timeout = time.tv_sec * NS_PER_SEC + time.tv_usec * NS_PER_US;
	return 0;
}

static int get_timeout(ktime_t timeout, struct option_value *value)
{
	struct timeval time = {0};
	if (timeout != NO_DEADLINE)
		time = (struct timeval){timeout / NS_PER_SEC, timeout % NS_PER_SEC / NS_PER_US};
	return option_write(value, &time, sizeof time);
}

static int set_linger(struct socket_options *options, struct option_value value)
{
	struct linger linger;
	if (value.size < sizeof linger)
		return -EINVAL;
	memcpy(&linger, value.bytes, sizeof linger);
	options->linger.l_onoff = linger.l_onoff != 0;
	if (linger.l_onoff)
		options->linger.l_linger = linger.l_linger;
	return 0;
}

static int set_device(struct socket_options *options, struct option_value value)
{
	char name[INTERFACE_NAME_BYTES] = {0};
	if (value.size)
		memcpy(name, value.bytes, MIN(value.size, sizeof name - 1));
	const struct interface *interface = interface_by_name(name);
	if (name[0] && !interface)
		return -ENODEV;
	if (options->bound_interface && !cred_capable(caller_cred(), CAP_NET_RAW))
		return -EPERM;
	options->bound_interface = interface ? interface->index : 0;
	return 0;
}

static int get_device(const struct socket_options *options, struct option_value *value)
{
	if (!options->bound_interface)
		return option_write(value, "", 0);
	if (value->size < INTERFACE_NAME_BYTES)
		return -EINVAL;
	const struct interface *interface = interface_by_index(options->bound_interface);
	return interface ? option_write(value, interface->name, strlen(interface->name) + 1) : -ENODEV;
}

/* Returns 0, or the error for a setting that this caller or this kind of socket may not make. */
static int check_allowed(const struct socket *socket, int name, int number)
{
	bool is_admin = cred_capable(caller_cred(), CAP_NET_ADMIN);
	bool is_raw = is_admin || cred_capable(caller_cred(), CAP_NET_RAW);
	switch (name) {
	case SO_DEBUG:
		return number && !is_admin ? -EACCES : 0;
	case SO_SNDBUFFORCE:
	case SO_RCVBUFFORCE:
		return is_admin ? 0 : -EPERM;
	case SO_MARK:
		return is_raw ? 0 : -EPERM;
	case SO_PRIORITY:
		return is_raw || (number >= 0 && number <= HIGHEST_PLAIN_PRIORITY) ? 0 : -EPERM;
	case SO_BINDTOIFINDEX:
		return is_raw || !socket->options.bound_interface ? 0 : -EPERM;
	case SO_PEEK_OFF:
		return socket->family == AF_UNIX ? 0 : -EOPNOTSUPP;
	default:
		return 0;
	}
}

static int set_socket_option(struct socket *socket, int name, struct option_value value)
{
	struct socket_options *options = &socket->options;
	if (name == SO_BINDTODEVICE)
		return set_device(options, value);
	int number;
	int error = option_read_int(value, &number);
	if (!error)
		error = check_allowed(socket, name, number);
	if (error)
		return error;
	switch (name) {
	case SO_SNDBUFFORCE:
	case SO_SNDBUF:
		options->send_buffer = buffer_size(name == SO_SNDBUF ? number : MAX(number, 0), MIN_SEND_BUFFER,
						   net_sysctls.max_send_buffer);
		options->send_buffer_is_set = true;
		socket_wake(socket, POLL_WRITABLE);
		return 0;
	case SO_RCVBUFFORCE:
	case SO_RCVBUF:
		options->receive_buffer = buffer_size(name == SO_RCVBUF ? number : MAX(number, 0), MIN_RECEIVE_BUFFER,
						      net_sysctls.max_receive_buffer);
		options->receive_buffer_is_set = true;
		return 0;
	case SO_RCVLOWAT:
		options->receive_low_water = number < 0 ? INT_MAX : MAX(number, 1);
		socket_wake(socket, POLL_READABLE);
		return 0;
	case SO_LINGER:
		return set_linger(options, value);
	case SO_RCVTIMEO_OLD:
	case SO_RCVTIMEO_NEW:
		return set_timeout(&options->receive_timeout, value);
	case SO_SNDTIMEO_OLD:
	case SO_SNDTIMEO_NEW:
		return set_timeout(&options->send_timeout, value);
	case SO_BSDCOMPAT: /* Linux ignores it too. */
		return 0;
	case SO_TYPE:
	case SO_ERROR:
	case SO_DOMAIN:
	case SO_PROTOCOL:
	case SO_SNDLOWAT:
		return -ENOPROTOOPT;
	case SO_TIMESTAMP:
	case SO_TIMESTAMPNS:
		options->timestamp_us = options->timestamp_ns = 0;
		break;
	default:
		break;
	}
	return int_option_set(stored_options, options, name, number);
}

static int get_peer_credentials(const struct socket *socket, struct option_value *value)
{
	struct ucred peer = {.uid = (uid_t)-1, .gid = (gid_t)-1};
	if (socket->peer_cred)
		peer = (struct ucred){socket->peer_pid, socket->peer_cred->euid, socket->peer_cred->egid};
	return option_write(value, &peer, sizeof peer);
}

static int get_peer_groups(const struct socket *socket, struct option_value *value)
{
	if (!socket->peer_cred)
		return -ENODATA;
	size_t size = socket->peer_cred->group_count * sizeof socket->peer_cred->groups[0];
	if (value->size >= size)
		return option_write(value, socket->peer_cred->groups, size);
	value->size = size;
	return -ERANGE;
}

static int get_peer_name(struct socket *socket, struct option_value *value)
{
	struct socket_address peer;
	if (socket_name(socket, true, &peer))
		return -ENOTCONN;
	return value->size > peer.size ? -EINVAL : option_write(value, peer.bytes, peer.size);
}

static int get_socket_option(struct socket *socket, int name, struct option_value *value)
{
	const struct socket_options *options = &socket->options;
	switch (name) {
	case SO_ERROR:
		return option_write_int(value, -socket_take_error(socket));
	case SO_TYPE:
		return option_write_int(value, socket->type);
	case SO_DOMAIN:
		return option_write_int(value, socket->family);
	case SO_PROTOCOL:
		return option_write_int(value, socket->protocol);
	case SO_ACCEPTCONN:
		return option_write_int(value, socket->listening);
	case SO_SNDLOWAT:
		return option_write_int(value, 1);
	case SO_BSDCOMPAT:
	case SO_INCOMING_NAPI_ID:
		return option_write_int(value, 0);
	case SO_COOKIE:
		if (value->size < sizeof socket->cookie)
			return -EINVAL;
		return option_write(value, &socket->cookie, sizeof socket->cookie);
	case SO_LINGER:
		return option_write(value, &options->linger, sizeof options->linger);
	case SO_RCVTIMEO_OLD:
	case SO_RCVTIMEO_NEW:
		return get_timeout(options->receive_timeout, value);
	case SO_SNDTIMEO_OLD:
	case SO_SNDTIMEO_NEW:
		return get_timeout(options->send_timeout, value);
	case SO_BINDTODEVICE:
		return get_device(options, value);
	case SO_PEERCRED:
		return get_peer_credentials(socket, value);
	case SO_PEERGROUPS:
		return get_peer_groups(socket, value);
	case SO_PEERNAME:
		return get_peer_name(socket, value);
	default:
		return int_option_get(stored_options, options, name, value);
	}
}

int socket_set_option(struct socket *socket, int level, int name, struct option_value value)
{
	int error = -EOPNOTSUPP;
	if (level == SOL_SOCKET)
		error = set_socket_option(socket, name, value);
	else if (socket->ops->set_option)
		error = socket->ops->set_option(socket, level, name, value);
	if (error == -ENOPROTOOPT)
		note_unsupported("setsockopt level %d option %d", level, name);
	if (!error && socket->ops->options_changed)
		socket->ops->options_changed(socket);
	return error;
}

int socket_get_option(struct socket *socket, int level, int name, struct option_value *value)
{
	int error = -EOPNOTSUPP;
	if (level == SOL_SOCKET)
		error = get_socket_option(socket, name, value);
	else if (socket->ops->get_option)
		error = socket->ops->get_option(socket, level, name, value);
	if (error == -ENOPROTOOPT)
		note_unsupported("getsockopt level %d option %d", level, name);
	return error;
}
