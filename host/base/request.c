#include "host/base/request.h"

#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "lib/log.h"
#include "lib/util.h"

int request_connect(const struct outgoing *request, int socket_type, struct connected_request *connected)
{
	int ends[2];
	if (request->fd_count >= CONTROL_MAX_FDS)
		return -EMSGSIZE;
	if (socketpair(AF_UNIX, socket_type | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	*connected = (struct connected_request){*request, {ends[1]}};
	for (unsigned i = 0; i < request->fd_count; i++)
		connected->fds[i + 1] = request->fds[i];
	connected->message.fds = connected->fds;
	connected->message.fd_count++;
	return ends[0];
}

/* readv takes no descriptors: the host closes any that the sentry sent. */
int reply_receive(int connection, struct received_reply *reply)
{
	struct iovec parts[] = {{&reply->head, sizeof reply->head}, {reply->bytes, sizeof reply->bytes}};
	ssize_t size = TEMP_FAILURE_RETRY(readv(connection, parts, ARRAY_SIZE(parts)));
	if (size < 0 && errno == ECONNRESET) /* The sentry left a signal unread; its replies are still queued. */
		size = readv(connection, parts, ARRAY_SIZE(parts));
	if (size <= 0)
		return size ? -errno : -EPIPE;
	if (size < sizeof reply->head || size - sizeof reply->head != reply->head.size ||
	    reply->head.size > CONTROL_MAX_BYTES || reply->head.error > REPLY_MAX_ERRNO)
		return -EPROTO;
	reply->bytes[reply->head.size] = '\0';
	reply->rest = cursor_over(reply->bytes, reply->head.size);
	return 0;
}

int reply_exit_code(const struct reply *refusal)
{
	if (refusal->cause == CAUSE_NOT_FOUND)
		return EXIT_NOT_FOUND;
	return refusal->cause == CAUSE_CANNOT_RUN ? EXIT_CANNOT_RUN : EXIT_GLOVEBOX_FAILED;
}
