#include "sentry/ipc/mqueue.h"

#include <linux/capability.h>
#include <string.h>

#include "fs/vfs/fdtable.h"
#include "fs/vfs/special.h"
#include "fs/vfs/vfs.h"
#include "net/netlink/netlink.h"
#include "runtime/charge.h"
#include "sentry/ipc/ipc.h"
#include "sentry/mm/mm.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"

/* These bind CAP_SYS_RESOURCE too. */
#define MAX_QUEUES 4096
#define MAX_MESSAGES 65536
#define MAX_MESSAGE_BYTES (16L << 20)
/* What Linux counts against RLIMIT_MSGQUEUE for each message, beside its text. */
#define MESSAGE_OVERHEAD 96

/* For SIGEV_THREAD libc passes a netlink socket and a cookie. The cookie comes back, with its last byte set. */
#define COOKIE_BYTES 32
enum { COOKIE_WOKEN = 1, COOKIE_REMOVED = 2 };

struct queued_message {
	struct tree_node node;
	size_t size;
	char text[];
};

struct listener {
	struct process *process; /* NULL: there is none */
	uint32_t exec_count;
	int fd; /* the descriptor that it asked through */
	struct abi_sigevent event;
	struct file *socket;
	uint8_t cookie[COOKIE_BYTES];
};

struct mqueue {
	struct list in_all;
	refcount_t open_files;
	bool linked;
	struct path path;
	uint32_t payer; /* the user whose RLIMIT_MSGQUEUE it uses */
	long max_messages, max_size;

	struct tree messages; /* most urgent first */
	long count, bytes;
	long waiting_receivers;
	struct waitq changes;
	struct listener listener;
	char name[];
};

static struct list queues = LIST_INIT(queues);

/* Only with a listener. May sleep, as it drops the socket. */
static void dismiss_listener(struct mqueue *queue, uint8_t reason)
{
	struct listener listener = queue->listener;
	queue->listener = (struct listener){0};
	process_put(listener.process);
	if (!listener.socket)
		return;
	listener.cookie[COOKIE_BYTES - 1] = reason;
	netlink_deliver(listener.socket, listener.cookie, sizeof listener.cookie);
	file_put(listener.socket);
}

/* A request ends when its descriptor is closed, and at exec: the next program may be another user's. */
static void dismiss_departed_listener(struct mqueue *queue)
{
	const struct listener *listener = &queue->listener;
	if (!listener->process)
		return;
	const struct task *thread = process_live_thread(listener->process);
	const struct file *file = thread && thread->fds ? fdtable_peek(thread->fds, listener->fd) : NULL;
	if (!file || !file_is_mqueue(file) || file->state != queue ||
	    listener->exec_count != listener->process->exec_count)
		dismiss_listener(queue, COOKIE_REMOVED);
}

static void tell_listener(struct task *sender, struct mqueue *queue)
{
	const struct listener *listener = &queue->listener;
	if (listener->event.notify == SIGEV_SIGNAL && listener->event.signal) {
		siginfo_t info = signal_info_from(sender, listener->event.signal);
		info.si_code = SI_MESGQ;
		info.si_ptr = (void *)listener->event.value;
		signal_send_process(listener->process, &info);
	}
	dismiss_listener(queue, COOKIE_WOKEN);
}

static struct queued_message *first_message(const struct mqueue *queue)
{
	return tree_entry(tree_first(&queue->messages), struct queued_message, node);
}

static void drop_message(struct mqueue *queue, struct queued_message *message)
{
	tree_remove(&queue->messages, &message->node);
	queue->count--;
	queue->bytes -= (long)message->size;
	heap_free(message);
}

static void destroy_if_unused(struct mqueue *queue)
{
	if (queue->linked || queue->open_files)
		return;
	list_remove(&queue->in_all);
	if (queue->listener.process)
		dismiss_listener(queue, COOKIE_REMOVED);
	while (queue->count)
		drop_message(queue, first_message(queue));
	path_put(&queue->path);
	heap_free(queue);
}

static ssize_t read_status(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct mqueue *queue = file->state;
	dismiss_departed_listener(queue);
	const struct listener *listener = &queue->listener;
	AUTO_TEXT struct text status = {0};
	text_printf(&status, "QSIZE:%-10ld NOTIFY:%-5d SIGNO:%-5d NOTIFY_PID:%-6d\n", queue->bytes,
		    listener->event.notify, listener->event.notify == SIGEV_SIGNAL ? listener->event.signal : 0,
		    listener->process ? listener->process->pid : 0);
	if (status.failed)
		return -ENOMEM;
	ssize_t moved = *position < status.size ? iter_put(to, status.bytes + *position, status.size - *position) : 0;
	*position += MAX(moved, 0);
	return moved;
}

static int64_t seek_status(struct file *file, int64_t offset, int whence)
{
	return file_seek_within(file, offset, whence, file->inode->size);
}

static uint32_t poll_queue(struct file *file)
{
	const struct mqueue *queue = file->state;
	return (queue->count ? POLL_READABLE : 0) | (queue->count < queue->max_messages ? POLL_WRITABLE : 0);
}

static void release_queue(struct file *file)
{
	struct mqueue *queue = file->state;
	const struct task *t = current_task();
	if (t && queue->listener.process == t->process)
		dismiss_listener(queue, COOKIE_REMOVED);
	refcount_put(&queue->open_files);
	destroy_if_unused(queue);
}

static const struct file_ops mqueue_ops = {
	.read = read_status,
	.seek = seek_status,
	.poll = poll_queue,
	.release = release_queue,
};

bool file_is_mqueue(const struct file *file)
{
	return file->ops == &mqueue_ops;
}

static void connect_file(struct file *file, struct mqueue *queue)
{
	file->state = queue;
	file->readiness = &queue->changes;
	refcount_get_from_zero(&queue->open_files);
}

/* Sets *found, to NULL if there is no such queue. */
static int find_queue(const char *name, struct mqueue **found)
{
	*found = NULL;
	if (!*name)
		return -ENOENT;
	if (strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, ".."))
		return -EACCES;
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	list_for_each (queue, &queues, struct mqueue, in_all)
		if (queue->linked && !strcmp(queue->name, name))
			*found = queue;
	return 0;
}

static uint64_t cost_of(long max_messages, long max_size)
{
	return max_messages * (max_size + MESSAGE_OVERHEAD);
}

static int check_limits(const struct task *t, const struct mq_attr *shape)
{
	bool privileged = cred_capable(t->cred, CAP_SYS_RESOURCE);
	uint64_t count = 0, cost = 0;
	list_for_each (queue, &queues, struct mqueue, in_all) {
		count++;
		cost += queue->payer == t->cred->uid ? cost_of(queue->max_messages, queue->max_size) : 0;
	}
	if (count >= MAX_QUEUES || (count >= ipc_limits.mqueue.queues_max && !privileged))
		return -ENOSPC;
	if (shape->mq_maxmsg <= 0 || shape->mq_maxmsg > MAX_MESSAGES || shape->mq_msgsize <= 0 ||
	    shape->mq_msgsize > MAX_MESSAGE_BYTES)
		return -EINVAL;
	if (!privileged &&
	    (shape->mq_maxmsg > ipc_limits.mqueue.msg_max || shape->mq_msgsize > ipc_limits.mqueue.msgsize_max))
		return -EINVAL;
	return cost + cost_of(shape->mq_maxmsg, shape->mq_msgsize) > task_rlimit(t, RLIMIT_MSGQUEUE) ? -EMFILE : 0;
}

static int create_queue(struct task *t, const char *name, int flags, uint32_t mode, const struct mq_attr *shape,
			struct file **file)
{
	int error = check_limits(t, shape);
	if (error)
		return error;
	size_t length = strlen(name);
	char shown[NAME_MAX + 2] = "/";
	memcpy(shown + 1, name, length + 1);
	struct mqueue *queue = heap_alloc(sizeof *queue + length + 1);
	*file = queue ? pseudo_file_create(PSEUDO_NAMED, shown, flags, &mqueue_ops) : NULL;
	if (!*file) {
		heap_free(queue);
		return -ENOMEM;
	}
	(*file)->inode->mode = S_IFREG | (mode & ALLPERMS & ~t->fs->umask);
	memcpy(queue->name, name, length + 1);
	queue->linked = true;
	queue->path = path_get(&(*file)->path);
	queue->payer = t->cred->uid;
	queue->max_messages = shape->mq_maxmsg;
	queue->max_size = shape->mq_msgsize;
	waitq_init(&queue->changes);
	list_append(&queues, &queue->in_all);
	connect_file(*file, queue);
	return 0;
}

static int reopen_queue(struct task *t, struct mqueue *queue, int flags, struct file **file)
{
	static const int access[] = {[O_RDONLY] = R_OK, [O_WRONLY] = W_OK, [O_RDWR] = R_OK | W_OK};
	if ((flags & O_ACCMODE) == O_ACCMODE)
		return -EINVAL;
	int error = inode_permission(path_inode(&queue->path), t->cred, access[flags & O_ACCMODE]);
	if (error)
		return error;
	*file = file_create(&queue->path, flags, &mqueue_ops);
	if (!*file)
		return -ENOMEM;
	connect_file(*file, queue);
	return 0;
}

int mqueue_open(struct task *t, const char *name, int flags, uint32_t mode, const struct mq_attr *wanted,
		struct file **file)
{
	struct mqueue *queue;
	int error = find_queue(name, &queue);
	if (error)
		return error;
	int kept_flags = flags & (O_ACCMODE | O_NONBLOCK);
	if (queue)
		return flags & O_CREAT && flags & O_EXCL ? -EEXIST : reopen_queue(t, queue, kept_flags, file);
	if (!(flags & O_CREAT))
		return -ENOENT;
	struct mq_attr usual = {
		.mq_maxmsg = (long)MIN(ipc_limits.mqueue.msg_default, ipc_limits.mqueue.msg_max),
		.mq_msgsize = (long)MIN(ipc_limits.mqueue.msgsize_default, ipc_limits.mqueue.msgsize_max),
	};
	return create_queue(t, name, kept_flags, mode, wanted ? wanted : &usual, file);
}

int mqueue_unlink(struct task *t, const char *name)
{
	struct mqueue *queue;
	int error = find_queue(name, &queue);
	if (error || !queue)
		return error ? error : -ENOENT;
	struct inode *inode = path_inode(&queue->path);
	if (!inode_is_owner(inode, t->cred)) /* as in a sticky directory */
		return -EPERM;
	inode->nlink = 0;
	queue->linked = false;
	destroy_if_unused(queue);
	return 0;
}

static int await_event(struct file *file, uint32_t event, struct deadline deadline)
{
	if (poll_queue(file) & event)
		return 0;
	int error;
	do
		error = file->flags & O_NONBLOCK ? -EAGAIN : file_wait(file, event, deadline_next_look(deadline));
	while (error == -ETIMEDOUT && !deadline_has_passed(deadline));
	return error;
}

int mqueue_send(struct task *t, struct file *file, gaddr_t text, size_t size, unsigned priority,
		struct deadline deadline)
{
	struct mqueue *queue = file->state;
	if (size > queue->max_size)
		return -EMSGSIZE;
	struct queued_message *message = heap_alloc_raw(sizeof *message + size);
	if (!message)
		return -ENOMEM;
	*message = (struct queued_message){.size = size};
	int error = copy_in(t->mm, message->text, text, size);
	if (!error)
		error = await_event(file, POLLOUT, deadline);
	if (error) {
		heap_free(message);
		return error;
	}
	tree_insert(&queue->messages, &message->node, MQUEUE_PRIORITIES - priority);
	queue->count++;
	queue->bytes += (long)size;
	waitq_wake(&queue->changes, POLL_READABLE);
	/* Messages that waiting receivers are about to take do not count. */
	if (queue->count != queue->waiting_receivers + 1)
		return 0;
	dismiss_departed_listener(queue);
	if (queue->listener.process)
		tell_listener(t, queue);
	return 0;
}

ssize_t mqueue_receive(struct task *t, struct file *file, gaddr_t text, size_t capacity, unsigned *priority,
		       struct deadline deadline)
{
	struct mqueue *queue = file->state;
	if (capacity < queue->max_size)
		return -EMSGSIZE;
	queue->waiting_receivers++;
	int error = await_event(file, POLLIN, deadline);
	queue->waiting_receivers--;
	if (error)
		return error;
	struct queued_message *message = first_message(queue);
	ssize_t result = copy_out(t->mm, text, message->text, message->size) ? -EFAULT : (ssize_t)message->size;
	*priority = MQUEUE_PRIORITIES - message->node.key;
	drop_message(queue, message);
	waitq_wake(&queue->changes, POLL_WRITABLE);
	return result;
}

struct mq_attr mqueue_attributes(const struct file *file)
{
	const struct mqueue *queue = file->state;
	return (struct mq_attr){
		.mq_flags = file->flags & O_NONBLOCK,
		.mq_maxmsg = queue->max_messages,
		.mq_msgsize = queue->max_size,
		.mq_curmsgs = queue->count,
	};
}

/* The event's value points at the cookie, and its signal is the socket. */
static int take_cookie(struct task *t, struct listener *listener)
{
	if (copy_in(t->mm, listener->cookie, gaddr(listener->event.value), sizeof listener->cookie))
		return -EFAULT;
	AUTO_FILE struct file *socket = fd_file(t, listener->event.signal);
	int error = socket ? netlink_check_file(socket) : -EBADF;
	if (!error)
		listener->socket = file_get(socket);
	return error;
}

int mqueue_notify(struct task *t, int fd, struct file *file, const struct abi_sigevent *event)
{
	struct mqueue *queue = file->state;
	dismiss_departed_listener(queue);
	if (!event && queue->listener.process == t->process)
		dismiss_listener(queue, COOKIE_REMOVED);
	if (!event)
		return 0;
	struct listener listener = {.exec_count = t->process->exec_count, .fd = fd, .event = *event};
	int error = event->notify == SIGEV_THREAD ? take_cookie(t, &listener) : 0;
	if (error)
		return error;
	if (queue->listener.process) {
		file_put(listener.socket);
		return -EBUSY;
	}
	listener.process = process_get(t->process);
	queue->listener = listener;
	return 0;
}
