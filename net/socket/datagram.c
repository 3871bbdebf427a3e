#include "net/socket/datagram.h"

#include "runtime/clock.h"

void datagram_queue_init(struct datagram_queue *queue)
{
	*queue = (struct datagram_queue){.datagrams = LIST_INIT(queue->datagrams)};
}

void datagram_queue_clear(struct datagram_queue *queue)
{
	list_for_each (datagram, &queue->datagrams, struct datagram, link)
		datagram_remove(queue, datagram);
}

struct datagram *datagram_append(struct datagram_queue *queue, const struct socket *socket, const void *bytes,
				 size_t size)
{
	bool has_room = queue->cost <= (size_t)socket->options.receive_buffer;
	struct datagram *datagram = has_room ? heap_alloc_raw(sizeof *datagram + size) : NULL;
	if (!datagram) {
		queue->drops++;
		return NULL;
	}
	*datagram = (struct datagram){.arrival = clock_realtime(), .size = size};
	if (size)
		memcpy(datagram->bytes, bytes, size);
	list_append(&queue->datagrams, &datagram->link);
	queue->cost += size + MESSAGE_OVERHEAD;
	return datagram;
}

void datagram_remove(struct datagram_queue *queue, struct datagram *datagram)
{
	queue->cost -= datagram->size + MESSAGE_OVERHEAD;
	list_remove(&datagram->link);
	heap_free(datagram);
}

int datagram_wait(const struct datagram_queue *queue, struct socket *socket, int flags)
{
	struct timeout timeout = timeout_to_receive(socket, flags & MSG_DONTWAIT);
	for (;;) {
		if (socket->error)
			return socket_take_error(socket);
		if (datagram_first(queue))
			return 1;
		if (socket->shut & SHUT_READS && timeout.duration)
			return 0;
		int error = socket_wait(&socket->readiness, POLLIN, &timeout);
		if (error)
			return error;
	}
}
