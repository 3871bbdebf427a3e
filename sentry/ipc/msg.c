/* System V message queues. */
#include <limits.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/msg.h>

#include "runtime/charge.h"
#include "sentry/ipc/object.h"
#include "sentry/mm/mm.h"

/* Whatever the limits say: a copy and a search of a queue do not yield. */
#define MAX_MESSAGE_BYTES (16UL << 20)
#define MAX_MESSAGES (1UL << 17)

enum { MESSAGE_ARRIVED = 1, ROOM_MADE = 2 };

struct queued_message {
	struct list in_queue;
	size_t size;
	/* From here on it is the guest's struct msgbuf. */
	long type;
	char text[];
};

struct message_queue {
	struct ipc_object object;
	struct list messages;
	struct waitq changes;
	uint64_t count, bytes, capacity;
	pid_t last_sender, last_receiver;
	time_t sent, received;
};

static struct ipc_table queues;

static struct message_queue *as_queue(struct ipc_object *object)
{
	return (struct message_queue *)object;
}

long sysv_msgget(struct task *t, key_t key, int flags)
{
	struct ipc_object *found;
	int error = ipc_find_key(&queues, key, flags, &found);
	if (error)
		return error;
	if (found)
		return ipc_join(t, found, flags);
	if (ipc_is_full(&queues, ipc_limits.msgmni))
		return -ENOSPC;
	struct message_queue *queue = heap_alloc(sizeof *queue);
	if (!queue)
		return -ENOMEM;
	list_init(&queue->messages);
	waitq_init(&queue->changes);
	queue->capacity = ipc_limits.msgmnb;
	return ipc_add(&queues, &queue->object, t, key, flags);
}

/* Returns 0 if the queue is still there, and still open to t. */
static int await_change(struct task *t, struct message_queue *queue, uint32_t change)
{
	refcount_get(&queue->object.refs);
	int error = waitq_sleep(&queue->changes, change, NO_DEADLINE);
	if (queue->object.removed)
		error = -EIDRM;
	else if (error)
		error = -ERESTARTNOHAND;
	else if (!ipc_permits(t, &queue->object, change == ROOM_MADE ? IPC_MAY_WRITE : IPC_MAY_READ))
		error = -EACCES;
	ipc_put(&queue->object);
	return error;
}

static bool has_room(const struct message_queue *queue, size_t size)
{
	return queue->bytes + size <= queue->capacity && queue->count < MIN(queue->capacity, MAX_MESSAGES);
}

/* Takes the message over on success. */
static int enqueue(struct task *t, int id, struct queued_message *message, int flags)
{
	struct ipc_object *object;
	int error = ipc_open(&queues, t, id, IPC_MAY_WRITE, &object);
	struct message_queue *queue = as_queue(object);
	while (!error && !has_room(queue, message->size))
		error = flags & IPC_NOWAIT ? -EAGAIN : await_change(t, queue, ROOM_MADE);
	if (error)
		return error;
	list_append(&queue->messages, &message->in_queue);
	queue->count++;
	queue->bytes += message->size;
	queue->last_sender = t->process->pid;
	queue->sent = ipc_now();
	waitq_wake(&queue->changes, MESSAGE_ARRIVED);
	return 0;
}

long sysv_msgsnd(struct task *t, int id, gaddr_t buffer, size_t size, int flags)
{
	long type;
	if (copy_in(t->mm, &type, buffer, sizeof type))
		return -EFAULT;
	if (size > MIN(ipc_limits.msgmax, MAX_MESSAGE_BYTES) || id < 0 || type < 1)
		return -EINVAL;
	struct queued_message *message = heap_alloc_raw(sizeof *message + size);
	if (!message)
		return -ENOMEM;
	*message = (struct queued_message){.size = size, .type = type};
	int error = copy_in(t->mm, message->text, gaddr_add(buffer, sizeof type), size);
	if (!error)
		error = enqueue(t, id, message, flags);
	if (error)
		heap_free(message);
	return error;
}

static struct queued_message *lowest_type_up_to(const struct message_queue *queue, long highest)
{
	struct queued_message *best = NULL;
	list_for_each (message, &queue->messages, struct queued_message, in_queue) {
		if (message->type <= highest) {
			best = message;
			highest = message->type - 1;
		}
	}
	return best;
}

static struct queued_message *select_message(const struct message_queue *queue, long type, int flags)
{
	if (type < 0 && !(flags & MSG_COPY))
		return lowest_type_up_to(queue, type == LONG_MIN ? LONG_MAX : -type);
	long position = 0;
	list_for_each (message, &queue->messages, struct queued_message, in_queue) {
		if (flags & MSG_COPY ? position++ == type : !type || (message->type == type) == !(flags & MSG_EXCEPT))
			return message;
	}
	return NULL;
}

static void dequeue(struct task *t, struct message_queue *queue, struct queued_message *message)
{
	list_remove(&message->in_queue);
	queue->count--;
	queue->bytes -= message->size;
	queue->last_receiver = t->process->pid;
	queue->received = ipc_now();
	heap_free(message);
	waitq_wake(&queue->changes, ROOM_MADE);
}

long sysv_msgrcv(struct task *t, int id, gaddr_t buffer, size_t size, long type, int flags)
{
	if (size > LONG_MAX || (flags & MSG_COPY && (flags & MSG_EXCEPT || !(flags & IPC_NOWAIT))))
		return -EINVAL;
	struct ipc_object *object;
	int error = ipc_open(&queues, t, id, IPC_MAY_READ, &object);
	struct message_queue *queue = as_queue(object);
	struct queued_message *message = NULL;
	while (!error && !(message = select_message(queue, type, flags)))
		error = flags & IPC_NOWAIT ? -ENOMSG : await_change(t, queue, MESSAGE_ARRIVED);
	if (error)
		return error;
	if (message->size > size && !(flags & MSG_NOERROR))
		return -E2BIG;
	size = MIN(size, message->size);
	error = copy_out(t->mm, buffer, &message->type, sizeof message->type + size);
	if (!(flags & MSG_COPY))
		dequeue(t, queue, message);
	return error ? error : (long)size;
}

static int report_limits(struct task *t, bool with_usage, gaddr_t buffer)
{
	struct msginfo info;
	memset(&info, 0, sizeof info);
	info.msgmax = ipc_limit_as_int(ipc_limits.msgmax);
	info.msgmnb = ipc_limit_as_int(ipc_limits.msgmnb);
	info.msgmni = ipc_limit_as_int(ipc_limits.msgmni);
	/* Linux reports these, and uses none of them. */
	info.msgssz = 16;
	info.msgseg = USHRT_MAX;
	info.msgpool = 512000;
	info.msgmap = info.msgtql = 16384;
	if (with_usage) {
		uint64_t count = 0, bytes = 0;
		for (struct ipc_object *object = NULL; (object = ipc_next(&queues, object));) {
			count += as_queue(object)->count;
			bytes += as_queue(object)->bytes;
		}
		info.msgpool = (int)queues.count;
		info.msgmap = ipc_limit_as_int(count);
		info.msgtql = ipc_limit_as_int(bytes);
	}
	return copy_out(t->mm, buffer, &info, sizeof info) ? -EFAULT : ipc_highest_index(&queues);
}

static int report_queue(struct task *t, int id, enum ipc_stat_way way, gaddr_t buffer)
{
	struct ipc_object *object;
	int result = ipc_open_to_stat(&queues, t, id, way, &object);
	if (result < 0)
		return result;
	const struct message_queue *queue = as_queue(object);
	struct msqid_ds status = {
		.msg_perm = object->permissions,
		.msg_stime = queue->sent,
		.msg_rtime = queue->received,
		.msg_ctime = object->changed,
		.msg_cbytes = queue->bytes,
		.msg_qnum = queue->count,
		.msg_qbytes = queue->capacity,
		.msg_lspid = queue->last_sender,
		.msg_lrpid = queue->last_receiver,
	};
	return copy_out(t->mm, buffer, &status, sizeof status) ? -EFAULT : result;
}

static int change_queue(struct task *t, int id, gaddr_t buffer)
{
	struct msqid_ds wanted;
	struct ipc_object *object;
	if (copy_in(t->mm, &wanted, buffer, sizeof wanted))
		return -EFAULT;
	int error = ipc_open_to_change(&queues, t, id, &object);
	if (error)
		return error;
	if (wanted.msg_qbytes > ipc_limits.msgmnb && !cred_capable(t->cred, CAP_SYS_RESOURCE))
		return -EPERM;
	error = ipc_set_permissions(object, &wanted.msg_perm);
	if (error)
		return error;
	as_queue(object)->capacity = wanted.msg_qbytes;
	waitq_wake(&as_queue(object)->changes, WAKE_ANY);
	return 0;
}

static int remove_queue(struct task *t, int id)
{
	struct ipc_object *object;
	int error = ipc_open_to_change(&queues, t, id, &object);
	if (error)
		return error;
	list_for_each (message, &as_queue(object)->messages, struct queued_message, in_queue)
		heap_free(message);
	waitq_wake(&as_queue(object)->changes, WAKE_ANY);
	ipc_remove(&queues, object);
	return 0;
}

long sysv_msgctl(struct task *t, int id, int command, gaddr_t buffer)
{
	if (id < 0)
		return -EINVAL;
	switch (command) {
	case IPC_INFO:
	case MSG_INFO:
		return report_limits(t, command == MSG_INFO, buffer);
	case IPC_STAT:
		return report_queue(t, id, STAT_BY_ID, buffer);
	case MSG_STAT:
		return report_queue(t, id, STAT_BY_INDEX, buffer);
	case MSG_STAT_ANY:
		return report_queue(t, id, STAT_ANY_BY_INDEX, buffer);
	case IPC_SET:
		return change_queue(t, id, buffer);
	case IPC_RMID:
		return remove_queue(t, id);
	default:
		return -EINVAL;
	}
}

void sysv_print_msg(struct text *out)
{
	text_printf(out, "%10s %10s %5s %11s %10s %5s %5s %5s %5s %5s %5s %10s %10s %10s\n", "key", "msqid", "perms",
		    "cbytes", "qnum", "lspid", "lrpid", "uid", "gid", "cuid", "cgid", "stime", "rtime", "ctime");
	for (struct ipc_object *object = NULL; (object = ipc_next(&queues, object));) {
		const struct message_queue *queue = as_queue(object);
		const struct ipc_perm *p = &object->permissions;
		text_printf(out, "%10d %10d  %4o  %10lu %10lu %5d %5d %5u %5u %5u %5u %10ld %10ld %10ld\n", p->__key,
			    object->id, p->mode, queue->bytes, queue->count, queue->last_sender, queue->last_receiver,
			    p->uid, p->gid, p->cuid, p->cgid, queue->sent, queue->received, object->changed);
	}
}
