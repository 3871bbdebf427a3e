#include "lib/message.h"

#include <sys/socket.h>
#include <unistd.h>

#include "lib/util.h"

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(CONTROL_MAX_FDS * sizeof(int))];
};

int message_send(int socket, const struct outgoing *message)
{
	if (message->body_size + message->tail_size > CONTROL_MAX_BYTES || message->fd_count > CONTROL_MAX_FDS)
		return -EMSGSIZE;
	struct control_header header = {CONTROL_VERSION, message->type, message->id};
	struct iovec parts[] = {
		{&header, sizeof header},
		{(void *)message->body, message->body_size},
		{(void *)message->tail, message->tail_size},
	};
	struct msghdr packet = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};
	union rights rights = {.bytes = {0}};
	if (message->fd_count) {
		size_t size = message->fd_count * sizeof(int);
		rights.header.cmsg_len = CMSG_LEN(size);
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		memcpy(rights.bytes + CMSG_LEN(0), message->fds, size);
		packet.msg_control = &rights;
		packet.msg_controllen = CMSG_SPACE(size);
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

int message_receive(int socket, struct message *message, unsigned max_fds)
{
	struct iovec parts[] = {{&message->header, sizeof message->header}, {message->bytes, sizeof message->bytes}};
	struct msghdr packet = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};
	union rights rights = {.bytes = {0}};
	if (max_fds) {
		packet.msg_control = &rights;
		packet.msg_controllen = CMSG_LEN(MIN(max_fds, CONTROL_MAX_FDS) * sizeof(int));
	}
	message->fd_count = message->fds_taken = 0;
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &packet, MSG_CMSG_CLOEXEC));
	if (size < 0 && errno == ECONNRESET) /* The peer left mail unread; what it sent is still queued. */
		size = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
	if (size < 0)
		return -errno;
	if (packet.msg_controllen && rights.header.cmsg_level == SOL_SOCKET && rights.header.cmsg_type == SCM_RIGHTS) {
		message->fd_count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(message->fds, rights.bytes + CMSG_LEN(0), message->fd_count * sizeof(int));
	}
	if (size < sizeof message->header || packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC) ||
	    message->header.version != CONTROL_VERSION) {
		message_release(message);
		return size ? -EPROTO : -EPIPE;
	}
	message->rest = cursor_over(message->bytes, size - sizeof message->header);
	return 0;
}

int message_take_fd(struct message *message)
{
	return message->fds_taken < message->fd_count ? message->fds[message->fds_taken++] : -1;
}

bool message_take_text(struct message *message, char *text, size_t capacity)
{
	size_t size = message->rest.left;
	if (message->rest.bad || size >= capacity)
		return false;
	cursor_copy(&message->rest, text, size);
	text[size] = '\0';
	return strlen(text) == size;
}

void message_release(struct message *message)
{
	for (int fd; (fd = message_take_fd(message)) >= 0;)
		close(fd);
}
