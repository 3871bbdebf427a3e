/*
 * Talking to the monitor. Requests wait in one queue, and the monitor answers them in order, so submitting one fixes
 * its place among all changes to the workspace. Its data is read only when the socket has room for it. Answers are
 * delivered by the event loop, or by whoever is waiting for one.
 */
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "fs/workspace/internal.h"

enum { MAX_SENT = 16 };

static struct list channels = LIST_INIT(channels);
static struct waitq answers = WAITQ_INIT(answers);

static size_t fill_data(struct request *request, char *data)
{
	if (request->origin != FROM_CALL)
		return request->origin == FROM_CHUNK
			       ? chunk_request_data(container_of(request, struct chunk, request), data)
			       : 0;
	const struct call *call = container_of(request, struct call, request);
	char *end = data;
	for (size_t i = 0; i < ARRAY_SIZE(call->strings) && call->strings[i]; i++)
		end = mempcpy(end, call->strings[i], strlen(call->strings[i]) + 1);
	if (call->data && call->data->size) {
		INVARIANT(end == data && call->data->size <= CHUNK_BYTES);
		end = mempcpy(end, call->data->bytes, call->data->size);
	}
	return end - data;
}

/* A full socket has room again by the time of the next answer. */
static void send_queued(struct channel *channel)
{
	static struct workspace_request_packet packet;
	struct request *request;
	while (!channel->is_full && channel->sent_count < MAX_SENT &&
	       (request = list_first(&channel->queued, struct request, link))) {
		packet.head = request->head;
		size_t size = sizeof packet.head + fill_data(request, packet.data);
		if (!channel->is_broken && write(channel->watch.fd, &packet, size) < 0) {
			channel->is_full = errno == EAGAIN && channel->sent_count;
			if (channel->is_full)
				return;
			channel->is_broken = true;
		}
		list_remove(&request->link);
		list_append(&channel->sent, &request->link);
		channel->sent_count++;
		loop_expect_answers(1);
	}
}

static void deliver(struct request *request, int result, const struct workspace_reply_packet *reply)
{
	if (request->origin == FROM_CHUNK) {
		chunk_answered(container_of(request, struct chunk, request), result, reply->data);
	} else if (request->origin == FROM_INODE) {
		remote_inode_answered(container_of(request, struct remote_inode, request), result, &reply->head);
	} else {
		struct call *call = container_of(request, struct call, request);
		call->reply = reply->head;
		if (call->answer && result > 0)
			text_append(call->answer, reply->data, result);
		call->error = call->answer && call->answer->failed ? -ENOMEM : MIN(result, 0);
		if (call->finds_in && !call->error)
			call->known = remote_inode_find(call->finds_in, reply->head.status.number);
		if (call->waiter)
			fiber_wake(call->waiter);
	}
}

/* Takes the answers to what was sent before this call. Returns whether there were any. */
static bool receive(struct channel *channel)
{
	static struct workspace_reply_packet reply;
	unsigned count = 0;
	for (unsigned expected = channel->sent_count; count < expected; count++) {
		ssize_t size = channel->is_broken ? 0 : read(channel->watch.fd, &reply, sizeof reply);
		if (size < 0 && errno == EAGAIN)
			break;
		int64_t error = reply.head.error;
		channel->is_broken = size < (ssize_t)sizeof reply.head || error > 0 || error <= -ERESTARTSYS;
		struct request *request = list_first(&channel->sent, struct request, link);
		list_remove(&request->link);
		request->is_pending = channel->is_full = false;
		channel->sent_count--;
		loop_expect_answers(-1);
		deliver(request, channel->is_broken ? -EIO : (int)(error ?: size - sizeof reply.head), &reply);
	}
	if (count) {
		send_queued(channel);
		waitq_wake(&answers, WAKE_ANY);
	}
	return count;
}

static void channel_ready(struct watch *watch, uint32_t epoll_events)
{
	receive(container_of(watch, struct channel, watch));
}

int channel_open(struct channel *channel, int fd)
{
	*channel = (struct channel){.watch = {fd, channel_ready}, .poller = epoll_create1(EPOLL_CLOEXEC)};
	list_init(&channel->queued);
	list_init(&channel->sent);
	list_append(&channels, &channel->link);
	if (channel->poller < 0 || epoll_ctl(channel->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN}) < 0)
		return -errno;
	return loop_watch_input(&channel->watch);
}

void channel_submit(struct channel *channel, struct request *request)
{
	INVARIANT(!request->is_pending);
	request->is_pending = true;
	list_append(&channel->queued, &request->link);
	send_queued(channel);
}

void channel_wait(struct channel *channel, enum waiting waiting)
{
	if (receive(channel))
		return;
	if (waiting == MUST_BLOCK)
		epoll_wait(channel->poller, &(struct epoll_event){0}, 1, -1);
	else
		waitq_park(&answers);
}

void channels_wait(void)
{
	bool was_answered = false;
	list_for_each (channel, &channels, struct channel, link)
		was_answered |= receive(channel);
	if (!was_answered)
		waitq_park(&answers);
}

int call_wait(struct remote_fs *fs, struct call *call, enum waiting waiting)
{
	struct channel *channel = &fs->channel;
	call->waiter = waiting == MAY_SLEEP ? fiber_current() : NULL;
	while (call->request.is_pending) {
		if (!call->waiter)
			channel_wait(channel, MUST_BLOCK);
		else if (channel->is_broken)
			receive(channel);
		else
			fiber_park();
	}
	return call->error;
}

int call_make(struct remote_fs *fs, struct call *call)
{
	channel_submit(&fs->channel, &call->request);
	return call_wait(fs, call, MAY_SLEEP);
}
