/* Sending and receiving on sockets, and turning descriptors into passed files and back. */
#include <limits.h>
#include <linux/capability.h>

#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/socket.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"
#include "sentry/time/time.h"

/* Linux's mark for a 32-bit caller's message; a 64-bit one may not pass it. */
#define MSG_CMSG_COMPAT 0x80000000U
/* More than all the control messages of one receive, with a full set of descriptors. */
#define RECEIVED_CONTROL_BYTES 2048

/* struct msghdr and struct mmsghdr. */
struct guest_message {
	gaddr_t name;
	int32_t name_size;
	gaddr_t vector;
	uint64_t vector_count;
	gaddr_t control;
	uint64_t control_size;
	int32_t flags;
};

struct guest_batch_entry {
	struct guest_message header;
	uint32_t size;
};

static int with_file_flags(const struct file *file, int flags)
{
	return file->flags & O_NONBLOCK ? flags | MSG_DONTWAIT : flags;
}

SYSCALL(sendto, int, fd, gaddr_t, buffer, size_t, size, int, flags, gaddr_t, name, int, name_size)
{
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	struct socket_address address;
	struct socket_message message = {.address = name.va ? &address : NULL};
	int error = import_buffer(t, &message.data, buffer, size);
	if (!error)
		error = fd_socket(t, fd, &file, &socket);
	if (!error && name.va)
		error = address_in(t, &address, name, name_size);
	if (error)
		return error;
	message.flags = with_file_flags(file, flags);
	iter_fetch(&message.data);
	return socket_send(socket, &message);
}

SYSCALL(recvfrom, int, fd, gaddr_t, buffer, size_t, size, int, flags, gaddr_t, name, gaddr_t, name_size_at)
{
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	struct socket_address address;
	struct socket_message message = {.address = name.va ? &address : NULL};
	int error = import_buffer(t, &message.data, buffer, size);
	if (!error)
		error = fd_socket(t, fd, &file, &socket);
	if (error)
		return error;
	message.flags = with_file_flags(file, flags);
	ssize_t received = socket_receive(socket, &message);
	if (message.files)
		passed_files_free(message.files);
	if (received >= 0 && name.va)
		error = address_out(t, name, name_size_at, &address);
	return error ? error : received;
}

static int header_in(struct task *t, struct guest_message *header, gaddr_t from, struct guest_vector *vector)
{
	if (copy_in(t->mm, header, from, sizeof *header))
		return -EFAULT;
	if (!header->name.va)
		header->name_size = 0;
	if (header->name_size < 0)
		return -EINVAL;
	if (header->vector_count > MAX_IO_VECTORS)
		return -EMSGSIZE;
	return import_vector(t, vector, header->vector, header->vector_count);
}

static int add_passed_files(struct task *t, struct socket_message *message, struct cursor descriptors)
{
	size_t count = descriptors.left / sizeof(int), before = message->files ? message->files->count : 0;
	if (!count)
		return 0;
	if (count > SOCKET_MAX_PASSED_FILES - before)
		return -EINVAL;
	struct passed_files *set = passed_files_create(before + count);
	if (!set)
		return -ENOMEM;
	for (; set->count < before; set->count++)
		set->files[set->count] = message->files->files[set->count];
	heap_free(message->files);
	message->files = set;
	for (; count; count--) {
		struct file *file = fd_file_or_path(t, (int)cursor_le32(&descriptors));
		if (!file)
			return -EBADF;
		set->files[set->count++] = file;
	}
	return 0;
}

/* Whether an administrator's credentials name a process that is gone. The socket layer checks the rest. */
static bool names_no_process(struct task *t, struct control_item item)
{
	return item.type == SCM_CREDENTIALS && item.data.left == sizeof(struct ucred) &&
	       cred_capable(t->cred, CAP_SYS_ADMIN) && !task_find(t->process->pids, (pid_t)cursor_le32(&item.data));
}

static int collect_passed_files(struct task *t, struct socket_message *message)
{
	struct cursor rest = cursor_over(message->control.bytes, message->control.size);
	struct control_item item;
	int more;
	while ((more = control_next(&rest, &item)) > 0) {
		if (item.level == SOL_SOCKET && names_no_process(t, item))
			return -ESRCH;
		if (item.level != SOL_SOCKET || item.type != SCM_RIGHTS)
			continue;
		int error = add_passed_files(t, message, item.data);
		if (error)
			return error;
	}
	return more;
}

/* *unsent gets the number of bytes that a short send left. */
static ssize_t send_message(struct task *t, struct socket *socket, gaddr_t header_at, int flags, size_t *unsent)
{
	GUEST_VECTOR(vector);
	struct guest_message header;
	struct socket_address address;
	int error = header_in(t, &header, header_at, &vector);
	if (!error && header.name_size)
		error = address_in(t, &address, header.name, MIN(header.name_size, (int)sizeof address.bytes));
	if (error)
		return error;
	struct socket_message message = {
		.data = vector.iter, .flags = flags, .address = header.name_size ? &address : NULL};
	AUTO_FREE uint8_t *control = NULL;
	if (header.control_size) {
		if (header.control_size > SOCKET_MAX_OPTION_BYTES || !(control = heap_alloc_raw(header.control_size)))
			return -ENOBUFS;
		message.control = (struct control){control, header.control_size, header.control_size};
		error = copy_in(t->mm, control, header.control, header.control_size);
		if (!error && socket_family(socket) == AF_UNIX)
			error = collect_passed_files(t, &message);
	}
	iter_fetch(&message.data);
	ssize_t sent = error ? error : socket_send(socket, &message);
	if (message.files)
		passed_files_free(message.files);
	*unsent = message.data.left;
	return sent;
}

SYSCALL(sendmsg, int, fd, gaddr_t, header, int, flags)
{
	if (flags & MSG_CMSG_COMPAT)
		return -EINVAL;
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	size_t unsent;
	int error = fd_socket(t, fd, &file, &socket);
	return error ? error : send_message(t, socket, header, with_file_flags(file, flags), &unsent);
}

/* Stores one result of a batch. Returns 0 or a negative errno. */
static int finish_entry(struct task *t, gaddr_t entry, ssize_t result)
{
	uint32_t size = result;
	if (result < 0)
		return (int)result;
	return copy_out(t->mm, gaddr_add(entry, offsetof(struct guest_batch_entry, size)), &size, sizeof size);
}

SYSCALL(sendmmsg, int, fd, gaddr_t, entries, unsigned, count, int, flags)
{
	if (flags & MSG_CMSG_COMPAT)
		return -EINVAL;
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	int error = fd_socket(t, fd, &file, &socket);
	unsigned done = 0;
	for (size_t unsent = 0; !error && !unsent && done < MIN(count, MAX_IO_VECTORS); done += !error) {
		gaddr_t entry = gaddr_add(entries, done * sizeof(struct guest_batch_entry));
		error = finish_entry(t, entry, send_message(t, socket, entry, with_file_flags(file, flags), &unsent));
		fiber_yield_if_due();
	}
	return done ? (long)done : error;
}

/* Gives descriptors to as many of the passed files as the control buffer can name, and drops the rest. */
static void install_passed_files(struct task *t, struct socket_message *message)
{
	struct control *control = &message->control;
	size_t room = control->capacity - control->size, count = 0;
	size_t most = room > sizeof(struct cmsghdr) ? (room - sizeof(struct cmsghdr)) / sizeof(int) : 0;
	int descriptors[SOCKET_MAX_PASSED_FILES];
	for (; count < MIN(most, message->files->count); count++) {
		descriptors[count] =
			fd_install(t, message->files->files[count], message->flags & MSG_CMSG_CLOEXEC ? O_CLOEXEC : 0);
		if (descriptors[count] < 0)
			break;
	}
	if (count)
		control_put(control, SOL_SOCKET, SCM_RIGHTS, descriptors, count * sizeof(int));
	if (count < message->files->count)
		message->result_flags |= MSG_CTRUNC;
	passed_files_free(message->files);
}

static int results_out(struct task *t, gaddr_t header_at, const struct guest_message *header,
		       struct socket_message *message)
{
	if (message->control.size && copy_out(t->mm, header->control, message->control.bytes, message->control.size))
		message->control.size = 0; /* Linux keeps the data, too. */
	if (message->address) {
		gaddr_t size_at = gaddr_add(header_at, offsetof(struct guest_message, name_size));
		int error = address_out(t, header->name, size_at, message->address);
		if (error)
			return error;
	}
	struct guest_message result = {
		.control_size = message->control.size,
		.flags = message->result_flags | (message->flags & MSG_CMSG_CLOEXEC),
	};
	return copy_out(t->mm, gaddr_add(header_at, offsetof(struct guest_message, control_size)), &result.control_size,
			sizeof result.control_size + sizeof result.flags);
}

static ssize_t receive_message(struct task *t, struct socket *socket, gaddr_t header_at, int flags)
{
	GUEST_VECTOR(vector);
	struct guest_message header;
	int error = header_in(t, &header, header_at, &vector);
	if (error)
		return error;
	struct socket_address address;
	uint8_t control[RECEIVED_CONTROL_BYTES];
	struct socket_message message = {
		.data = vector.iter,
		.flags = flags,
		.address = header.name.va ? &address : NULL,
		.control = {.bytes = control,
			    .capacity = header.control.va ? MIN(header.control_size, sizeof control) : 0},
	};
	ssize_t received = socket_receive(socket, &message);
	if (received < 0) {
		passed_files_free(message.files);
		return received;
	}
	if (message.files)
		install_passed_files(t, &message);
	error = results_out(t, header_at, &header, &message);
	return error ? error : received;
}

SYSCALL(recvmsg, int, fd, gaddr_t, header, int, flags)
{
	if (flags & MSG_CMSG_COMPAT)
		return -EINVAL;
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	int error = fd_socket(t, fd, &file, &socket);
	return error ? error : receive_message(t, socket, header, with_file_flags(file, flags));
}

/* As on Linux, the timeout is looked at only after each message. */
SYSCALL(recvmmsg, int, fd, gaddr_t, entries, unsigned, count, int, flags, gaddr_t, timeout)
{
	if (flags & MSG_CMSG_COMPAT)
		return -EINVAL;
	AUTO_FILE struct file *file = NULL;
	struct socket *socket;
	ktime_t deadline;
	int error = timeout_in(t, &deadline, timeout);
	if (!error)
		error = fd_socket(t, fd, &file, &socket);
	if (error)
		return error;
	unsigned done = 0;
	while (done < MIN(count, INT_MAX)) {
		gaddr_t entry = gaddr_add(entries, done * sizeof(struct guest_batch_entry));
		error = finish_entry(t, entry, receive_message(t, socket, entry, with_file_flags(file, flags)));
		if (error)
			break;
		done++;
		if (flags & MSG_WAITFORONE)
			flags |= MSG_DONTWAIT;
		if (flags & MSG_OOB || fiber_interrupted() || (timeout.va && !time_until(deadline)))
			break;
		fiber_yield_if_due();
	}
	if (!done)
		return error;
	if (error && error != -EAGAIN && error != -ERESTARTSYS && error != -EINTR)
		socket_set_error(socket, -error);
	return timeout.va && timespec_out(t, timeout, time_until(deadline)) ? -EFAULT : (long)done;
}
