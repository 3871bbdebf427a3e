/* Sending and receiving on unix sockets. */
#include <linux/capability.h>

#include "net/unix/unix.h"
#include "runtime/clock.h"

/* The largest block that the heap serves from its per-thread cache. */
#define STREAM_MESSAGE_BYTES (32768 - sizeof(struct unix_message))
/* Linux keeps this much of the send buffer back from one datagram. */
#define DATAGRAM_RESERVE 32
#define OVERFLOW_ID 65534

static bool is_one_of(uint32_t id, uint32_t real, uint32_t effective, uint32_t saved)
{
	return id == real || id == effective || id == saved;
}

static int check_claim(const struct ucred *claim)
{
	const struct cred *cred = caller_cred();
	if (claim->uid == (uid_t)-1 || claim->gid == (gid_t)-1)
		return -EINVAL;
	if ((claim->pid != caller_pid() && !cred_capable(cred, CAP_SYS_ADMIN)) ||
	    (!is_one_of(claim->uid, cred->uid, cred->euid, cred->suid) && !cred_capable(cred, CAP_SETUID)) ||
	    (!is_one_of(claim->gid, cred->gid, cred->egid, cred->sgid) && !cred_capable(cred, CAP_SETGID)))
		return -EPERM;
	return claim->pid > 0 ? 0 : -ESRCH;
}

/* Gives the credentials that the caller may and does claim, or else nobody's. */
static int read_credentials(const struct socket_message *message, struct ucred *credentials)
{
	*credentials = (struct ucred){0, OVERFLOW_ID, OVERFLOW_ID};
	struct cursor rest = cursor_over(message->control.bytes, message->control.size);
	struct control_item item;
	int more;
	while ((more = control_next(&rest, &item)) > 0) {
		if (item.level != SOL_SOCKET || item.type == SCM_RIGHTS)
			continue;
		if (item.type != SCM_CREDENTIALS || item.data.left != sizeof *credentials)
			return item.type == SCM_CREDENTIALS ? -EINVAL : control_refuse(&item);
		cursor_copy(&item.data, credentials, sizeof *credentials);
		int error = check_claim(credentials);
		if (error)
			return error;
	}
	return more;
}

static int refuse_urgent_data(const struct socket *socket)
{
	if (socket->type == SOCK_STREAM)
		note_unsupported("MSG_OOB on a unix socket");
	return -EOPNOTSUPP;
}

static bool has_send_room(const struct unix_socket *self)
{
	return self->unread_cost < (size_t)self->socket.options.send_buffer;
}

/* Queues the next size bytes of the message, with its files. Returns 0 or a negative errno. */
static int post(struct unix_socket *self, struct unix_socket *receiver, struct socket_message *message, size_t size,
		const struct ucred *credentials)
{
	struct unix_message *queued = heap_alloc_raw(sizeof *queued + size);
	if (!queued)
		return -ENOBUFS;
	*queued = (struct unix_message){.files = message->files, .credentials = *credentials, .size = size};
	/* A receiver that is not accepted yet has had no chance to ask for them. */
	if (!credentials->pid &&
	    (self->socket.options.pass_credentials || receiver->socket.options.pass_credentials || receiver->listener))
		queued->credentials = (struct ucred){caller_pid(), caller_cred()->uid, caller_cred()->gid};
	int error = message_get(message, queued->bytes, size);
	if (!error && queued->files)
		error = unix_files_depart(queued, receiver);
	if (error) {
		heap_free(queued);
		return error;
	}
	message->files = NULL;
	if (receiver->socket.options.timestamp_us || receiver->socket.options.timestamp_ns)
		queued->arrival = clock_realtime();
	queued->sender = unix_get(self);
	self->unread_cost += size + MESSAGE_OVERHEAD;
	list_append(&receiver->messages, &queued->link);
	receiver->message_count++;
	receiver->queued_bytes += size;
	socket_wake(&receiver->socket, POLL_READABLE);
	return 0;
}

ssize_t unix_send_stream(struct socket *socket, struct socket_message *message)
{
	struct unix_socket *self = unix_of(socket);
	struct ucred credentials;
	int error = read_credentials(message, &credentials);
	if (error)
		return error;
	if (message->flags & MSG_OOB)
		return refuse_urgent_data(socket);
	if (message->address && message->address->size)
		return self->peer ? -EISCONN : -EOPNOTSUPP;
	if (!self->peer)
		return -ENOTCONN;
	struct timeout timeout = timeout_to_send(socket, message->flags & MSG_DONTWAIT);
	size_t total = message->data.left, sent = 0;
	do {
		/* Half the buffer at most, so that one message can be read while the next is written. */
		size_t size = MIN(total - sent, MIN(STREAM_MESSAGE_BYTES, (size_t)socket->options.send_buffer / 2));
		if (socket->shut & SHUT_WRITES)
			error = timeout.deadline && socket->error && !sent ? socket_take_error(socket) : -EPIPE;
		else if (size && !has_send_room(self))
			error = socket_wait(&socket->readiness, POLLOUT, &timeout);
		else if (size && !(error = post(self, self->peer, message, size, &credentials)))
			error = (sent += size) == total || message_goes_on(message, sent, size) ? 0 : -EINTR;
	} while (!error && sent < total);
	return sent ? (ssize_t)sent : error;
}

/* Stores a new reference to the socket that a datagram is for. */
static int find_receiver(struct unix_socket *self, const struct socket_message *message, struct unix_socket **receiver)
{
	if (self->socket.type == SOCK_DGRAM && message->address && message->address->size)
		return unix_find(message->address, SOCK_DGRAM, receiver);
	if (!self->peer)
		return -ENOTCONN;
	*receiver = unix_get(self->peer);
	return 0;
}

static int check_receiver(struct unix_socket *self, struct unix_socket *receiver)
{
	if (self->socket.shut & SHUT_WRITES)
		return -EPIPE;
	if (receiver->closed) {
		if (self->peer == receiver)
			unix_redirect(self, NULL);
		return -ECONNREFUSED;
	}
	if (!unix_hears(receiver, self))
		return -EPERM;
	return receiver->socket.shut & SHUT_READS ? -EPIPE : 0;
}

ssize_t unix_send_datagram(struct socket *socket, struct socket_message *message)
{
	struct unix_socket *self = unix_of(socket);
	struct ucred credentials;
	int error = read_credentials(message, &credentials);
	if (error)
		return error;
	if (message->flags & MSG_OOB)
		return refuse_urgent_data(socket);
	size_t size = message->data.left;
	if (size > (size_t)socket->options.send_buffer - DATAGRAM_RESERVE)
		return -EMSGSIZE;
	struct timeout timeout = timeout_to_send(socket, message->flags & MSG_DONTWAIT);
	error = unix_name_for_credentials(self);
	while (!error) {
		if (socket->error)
			return socket_take_error(socket);
		AUTO_UNIX struct unix_socket *receiver = NULL;
		error = find_receiver(self, message, &receiver);
		if (!error)
			error = check_receiver(self, receiver);
		if (error)
			return error;
		if (!has_send_room(self))
			error = socket_wait(&socket->readiness, POLLOUT, &timeout);
		else if (unix_is_full_for(receiver, self))
			error = socket_wait(&receiver->room, POLLOUT, &timeout);
		else if (!(error = post(self, receiver, message, size, &credentials)))
			return (ssize_t)size;
	}
	return error;
}

static struct passed_files *take_files(struct unix_message *queued)
{
	struct passed_files *files = queued->files;
	if (files)
		unix_files_arrive(files);
	queued->files = NULL;
	return files;
}

/* The message's files are gone already. */
static void remove_message(struct unix_socket *self, struct unix_message *queued)
{
	struct unix_socket *sender = queued->sender;
	list_remove(&queued->link);
	self->queued_bytes -= queued->size - queued->consumed;
	if (self->message_count-- > UNIX_MAX_DATAGRAMS)
		waitq_wake(&self->room, POLLOUT);
	bool was_writable = unix_is_writable(sender);
	sender->unread_cost -= queued->size + MESSAGE_OVERHEAD;
	if (!was_writable && unix_is_writable(sender))
		socket_wake(&sender->socket, SOCKET_WRITABLE);
	unix_put(sender);
	heap_free(queued);
}

void unix_discard_messages(struct unix_socket *self)
{
	struct passed_files *doomed = NULL;
	list_for_each (queued, &self->messages, struct unix_message, link) {
		struct passed_files *files = take_files(queued);
		remove_message(self, queued);
		if (files) {
			files->next_to_free = doomed;
			doomed = files;
		}
	}
	passed_files_free(doomed);
}

/* Hands the receiver a message's files; a peek gets references of its own. */
static void give_files(struct unix_message *queued, struct socket_message *message)
{
	const struct passed_files *files = queued->files;
	if (!files)
		return;
	if (!(message->flags & MSG_PEEK)) {
		message->files = take_files(queued);
		return;
	}
	message->files = passed_files_create(files->count);
	if (!message->files) {
		message->control.truncated = true;
		return;
	}
	for (uint32_t i = 0; i < files->count; i++)
		message->files->files[message->files->count++] = file_get(files->files[i]);
}

static void describe_sender(const struct socket *socket, const struct unix_message *queued,
			    struct socket_message *message)
{
	if (message->address && queued->sender->name.size)
		unix_address(queued->sender, message->address);
	if (socket->options.pass_credentials)
		control_put(&message->control, SOL_SOCKET, SCM_CREDENTIALS, &queued->credentials,
			    sizeof queued->credentials);
}

/* The message where a receive starts, and the offset in it. A peek skips what SO_PEEK_OFF says. */
static struct unix_message *first_unread(struct unix_socket *self, int flags, size_t *offset)
{
	size_t skip = flags & MSG_PEEK ? MAX(self->socket.options.peek_offset, 0) : 0;
	list_for_each (queued, &self->messages, struct unix_message, link) {
		size_t unread = queued->size - queued->consumed;
		if (!skip || skip < unread) {
			*offset = queued->consumed + skip;
			return queued;
		}
		skip -= unread;
	}
	return NULL;
}

static void move_peek_offset(struct socket *socket, int flags, size_t size)
{
	int64_t offset = socket->options.peek_offset;
	if (offset < 0)
		return;
	offset += flags & MSG_PEEK ? (int64_t)size : -(int64_t)size;
	socket->options.peek_offset = (int)MIN(MAX(offset, 0), INT32_MAX);
}

ssize_t unix_receive_datagram(struct socket *socket, struct socket_message *message)
{
	struct unix_socket *self = unix_of(socket);
	if (socket->type == SOCK_SEQPACKET && !self->peer)
		return -ENOTCONN;
	if (message->flags & MSG_OOB)
		return refuse_urgent_data(socket);
	struct timeout timeout = timeout_to_receive(socket, message->flags & MSG_DONTWAIT);
	struct unix_message *queued;
	size_t offset;
	for (;;) {
		if (socket->error)
			return socket_take_error(socket);
		if ((queued = first_unread(self, message->flags, &offset)))
			break;
		if (socket->shut & SHUT_READS && (socket->type == SOCK_SEQPACKET || timeout.duration))
			return 0;
		int error = socket_wait(&socket->readiness, POLLIN, &timeout);
		if (error)
			return error;
	}
	size_t fits = MIN(queued->size - offset, message->data.left);
	ssize_t result = message_put_datagram(message, queued->bytes + offset, queued->size - offset);
	message_put_timestamp(message, socket, queued->arrival);
	describe_sender(socket, queued, message);
	give_files(queued, message);
	move_peek_offset(socket, message->flags, message->flags & MSG_PEEK ? fits : queued->size);
	if (!(message->flags & MSG_PEEK))
		remove_message(self, queued);
	return result;
}

/* One receive on a stream, which may span sleeps. */
struct reading {
	size_t copied;
	struct ucred writer;
	bool at_boundary; /* files, or another writer's credentials, end it */
	bool is_paused;	  /* after a whole step, with more queued */
};

/* Copies what is queued now. Returns 0 or -EFAULT. */
static int read_messages(struct unix_socket *self, struct socket_message *message, struct reading *reading)
{
	size_t offset, before = reading->copied;
	struct unix_message *queued = first_unread(self, message->flags, &offset);
	reading->is_paused = false;
	for (struct unix_message *next; queued && !reading->at_boundary; queued = next, offset = 0) {
		next = list_next(&self->messages, queued, struct unix_message, link);
		reading->is_paused = reading->copied - before >= ITER_STEP_BYTES && !(message->flags & MSG_PEEK);
		if (reading->is_paused)
			break;
		if (reading->copied && self->socket.options.pass_credentials &&
		    memcmp(&reading->writer, &queued->credentials, sizeof reading->writer) != 0) {
			reading->at_boundary = true;
			break;
		}
		size_t size = MIN(queued->size - offset, message->data.left);
		if (size && iter_put(&message->data, queued->bytes + offset, size) != (ssize_t)size)
			return -EFAULT;
		if (!reading->copied)
			describe_sender(&self->socket, queued, message);
		reading->writer = queued->credentials;
		reading->copied += size;
		reading->at_boundary = queued->files || !message->data.left;
		give_files(queued, message);
		move_peek_offset(&self->socket, message->flags, size);
		if (message->flags & MSG_PEEK)
			continue;
		queued->consumed += size;
		self->queued_bytes -= size;
		if (queued->consumed == queued->size)
			remove_message(self, queued);
	}
	return 0;
}

ssize_t unix_receive_stream(struct socket *socket, struct socket_message *message)
{
	struct unix_socket *self = unix_of(socket);
	if (!self->peer)
		return -EINVAL;
	if (message->flags & MSG_OOB)
		return refuse_urgent_data(socket);
	size_t wanted = message->flags & MSG_WAITALL ? SIZE_MAX : (size_t)socket->options.receive_low_water;
	if (message->flags & MSG_PEEK)
		wanted = 1;
	struct timeout timeout = timeout_to_receive(socket, message->flags & MSG_DONTWAIT);
	struct reading reading = {0};
	int error;
	while (!(error = read_messages(self, message, &reading)) && !reading.at_boundary) {
		if (reading.is_paused && iter_next_step(&message->data))
			continue;
		if (reading.is_paused || reading.copied >= wanted)
			break;
		if (socket->error && !reading.copied)
			return socket_take_error(socket);
		if (socket->shut & SHUT_READS || (error = socket_wait(&socket->readiness, POLLIN, &timeout)))
			break;
	}
	return reading.copied ? (ssize_t)reading.copied : error;
}
