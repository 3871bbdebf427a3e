/* The options of the level SOL_TCP. */
#include <limits.h>
#include <linux/tcp.h>

#include "net/inet/tcp.h"
#include "net/socket/options.h"

#define FIELD(name) offsetof(struct tcp_socket_options, name)
#define DEFAULT_SEGMENT 536
#define SMALLEST_SEGMENT 88
#define DEFAULT_ORPHAN_TIMEOUT 60
#define MAX_ORPHAN_TIMEOUT 120
#define MIN_WINDOW_CLAMP 1152
#define MAX_RETRANSMISSION_S 120
#define CONGESTION_NAME_BYTES 16
#define INITIAL_WINDOW 10
#define SHORTEST_TIMEOUT_US 200000

/* Those from TCP_QUICKACK on are hints, which no transport needs: docs/networking.md says why. */
static const struct int_option stored_options[] = {
	{TCP_NODELAY, FIELD(no_delay), OPTION_FLAG},
	{TCP_CORK, FIELD(cork), OPTION_FLAG},
	{TCP_KEEPIDLE, FIELD(keep_idle), OPTION_RANGE, 1, INT16_MAX},
	{TCP_KEEPINTVL, FIELD(keep_interval), OPTION_RANGE, 1, INT16_MAX},
	{TCP_KEEPCNT, FIELD(keep_count), OPTION_RANGE, 1, INT8_MAX},
	{TCP_SYNCNT, FIELD(syn_count), OPTION_RANGE, 1, INT8_MAX},
	{TCP_MAXSEG, FIELD(max_segment), OPTION_RANGE, 0, INT16_MAX},
	{TCP_USER_TIMEOUT, FIELD(user_timeout), OPTION_RANGE, 0, INT_MAX},
	{TCP_DEFER_ACCEPT, FIELD(defer_accept), OPTION_RANGE, 0, INT_MAX},
	{TCP_INQ, FIELD(tells_unread), OPTION_RANGE, 0, 1},
	{TCP_QUICKACK, FIELD(quick_ack), OPTION_FLAG},
	{TCP_LINGER2, FIELD(orphan_timeout), OPTION_RANGE, INT_MIN, INT_MAX},
	{TCP_WINDOW_CLAMP, FIELD(window_clamp), OPTION_RANGE, INT_MIN, INT_MAX},
	{TCP_NOTSENT_LOWAT, FIELD(unsent_low_water), OPTION_RANGE, INT_MIN, INT_MAX},
	{TCP_FASTOPEN, FIELD(fast_open_backlog), OPTION_RANGE, 0, INT_MAX},
	{0},
};

void tcp_socket_options_init(struct tcp_socket *self)
{
	self->inet.socket.options.send_buffer = TCP_FIRST_SEND_BUFFER;
	self->inet.socket.options.receive_buffer = TCP_RECEIVE_BUFFER;
	self->options = (struct tcp_socket_options){
		.quick_ack = 1,
		.keep_idle = (int)net_sysctls.keep_idle_s,
		.keep_interval = (int)net_sysctls.keep_interval_s,
		.keep_count = (int)net_sysctls.keep_count,
		.syn_count = 6,
		.orphan_timeout = DEFAULT_ORPHAN_TIMEOUT,
	};
}

struct connection_options tcp_socket_connection_options(const struct tcp_socket *self, const struct ip_address *peer)
{
	const struct socket_options *general = &self->inet.socket.options;
	const struct ip_options *ip = inet_options_for(&self->inet, peer);
	return (struct connection_options){
		.send_buffer = general->send_buffer_is_set ? general->send_buffer : TCP_GROWN_SEND_BUFFER,
		.receive_buffer = general->receive_buffer,
		.receive_buffer_is_set = general->receive_buffer_is_set,
		.keep_idle_s = self->options.keep_idle,
		.keep_interval_s = self->options.keep_interval,
		.keep_count = self->options.keep_count,
		.user_timeout_ms = self->options.user_timeout,
		.max_segment = self->options.max_segment,
		.syn_count = self->options.syn_count,
		.hop_limit = ip->hop_limit,
		.traffic_class = ip->traffic_class,
		.no_delay = self->options.no_delay,
		.cork = self->options.cork,
		.keep_alive = general->keep_alive,
		.urgent_inline = general->urgent_inline,
	};
}

void tcp_socket_configure(struct socket *socket)
{
	struct connection *connection = tcp_of(socket)->connection;
	if (!connection || !connection->ops->configure)
		return;
	struct connection_options options = tcp_socket_connection_options(tcp_of(socket), &connection->remote.ip);
	connection->ops->configure(connection, &options);
}

static int set_congestion_control(struct option_value value)
{
	char name[CONGESTION_NAME_BYTES] = {0};
	if (!value.size)
		return -EINVAL;
	memcpy(name, value.bytes, MIN(value.size, sizeof name - 1));
	return strcmp(name, TCP_CONGESTION_CONTROL) ? -ENOENT : 0;
}

/* Linux counts the wait in retransmissions of the SYN-ACK, each after twice as long as the last. */
static int round_deferral(int seconds)
{
	int total = 0;
	for (int count = 0, gap = 1; total < seconds && count < UINT8_MAX; count++) {
		total += gap;
		gap = MIN(2 * gap, MAX_RETRANSMISSION_S);
	}
	return total;
}

int tcp_socket_set_option(struct socket *socket, int level, int name, struct option_value value)
{
	if (level != IPPROTO_TCP)
		return inet_set_option(socket, level, name, value);
	if (name == TCP_CONGESTION)
		return set_congestion_control(value);
	int number;
	if (option_read_int(value, &number) || (name == TCP_MAXSEG && number && number < SMALLEST_SEGMENT))
		return -EINVAL;
	if (name == TCP_LINGER2)
		number = number ? MIN(MAX(number, -1), MAX_ORPHAN_TIMEOUT) : DEFAULT_ORPHAN_TIMEOUT;
	if (name == TCP_DEFER_ACCEPT)
		number = round_deferral(number);
	if (name == TCP_WINDOW_CLAMP && !number && tcp_of(socket)->state != STATE_CLOSE)
		return -EINVAL;
	if (name == TCP_WINDOW_CLAMP && number)
		number = MAX(number, MIN_WINDOW_CLAMP);
	if (name == TCP_FASTOPEN && tcp_of(socket)->state != STATE_CLOSE && !socket->listening)
		return -EINVAL;
	if (name == TCP_FASTOPEN)
		number = MIN(number, (int)net_sysctls.max_backlog);
	return int_option_set(stored_options, &tcp_of(socket)->options, name, number);
}

static struct tcp_info describe(const struct tcp_socket *self)
{
	struct connection_status status = tcp_socket_status(self, true);
	struct tcp_info info = {
		.tcpi_state = self->state,
		.tcpi_rto = SHORTEST_TIMEOUT_US,
		.tcpi_snd_mss = self->options.max_segment ? self->options.max_segment : DEFAULT_SEGMENT,
		.tcpi_snd_ssthresh = INT_MAX,
		.tcpi_snd_cwnd = INITIAL_WINDOW,
		.tcpi_rcv_space = self->inet.socket.options.receive_buffer,
		.tcpi_bytes_sent = self->bytes_sent,
		.tcpi_bytes_acked = self->bytes_sent - MIN(status.unacknowledged, self->bytes_sent),
		.tcpi_bytes_received = self->bytes_received + status.readable,
	};
	if (self->inet.socket.listening) {
		info.tcpi_unacked = self->unaccepted_count;
		info.tcpi_sacked = self->backlog;
	}
	if (self->connection && self->connection->ops->describe)
		self->connection->ops->describe(self->connection, &info);
	return info;
}

int tcp_socket_get_option(struct socket *socket, int level, int name, struct option_value *value)
{
	const struct tcp_socket *self = tcp_of(socket);
	if (level != IPPROTO_TCP)
		return inet_get_option(socket, level, name, value);
	switch (name) {
	case TCP_INFO: {
		struct tcp_info info = describe(self);
		return option_write(value, &info, sizeof info);
	}
	case TCP_MAXSEG:
		return option_write_int(value, (int)describe(self).tcpi_snd_mss);
	case TCP_CONGESTION:
		return option_write(value, (const char[CONGESTION_NAME_BYTES]){TCP_CONGESTION_CONTROL},
				    CONGESTION_NAME_BYTES);
	default:
		return int_option_get(stored_options, &self->options, name, value);
	}
}
