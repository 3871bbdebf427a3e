/*
 * System V semaphores. Whoever changes a set carries out the requests that wait on it, so a sleeper cannot miss a
 * value that holds only for a moment. The threads of a process always share their undo records.
 */
#include <string.h>
#include <sys/sem.h>

#include "runtime/charge.h"
#include "runtime/refcount.h"
#include "sentry/ipc/object.h"
#include "sentry/mm/mm.h"
#include "sentry/time/time.h"

#define MAX_VALUE 32767
/* Whatever the limits say. */
#define MAX_SEMAPHORES 65536
#define MAX_OPERATIONS 1024
/* A result beside 0 and the errors. */
#define MUST_WAIT 1

struct semaphore {
	int value;
	pid_t last_user;
};

struct semaphore_set {
	struct ipc_object object;
	struct list waiting; /* of struct request, oldest first */
	struct tree undos;   /* by the address of their list */
	time_t operated;
	int count;
	struct semaphore semaphores[];
};

struct undo_list {
	refcount_t refs;
	struct list undos;
};

struct undo {
	struct tree_node in_set;
	struct list in_list;
	struct semaphore_set *set;
	int16_t adjustments[];
};

struct request {
	struct list in_set;
	struct task *task;
	const struct sembuf *operations, *blocked_on;
	unsigned count;
	bool alters;
	struct undo *undo;
	int result;
};

static struct ipc_table sets;
static uint64_t total_semaphores;

static struct semaphore_set *as_set(struct ipc_object *object)
{
	return (struct semaphore_set *)object;
}

static struct undo *undo_at(struct tree_node *node)
{
	return tree_entry(node, struct undo, in_set);
}

long sysv_semget(struct task *t, key_t key, int count, int flags)
{
	if (count < 0 || count > MIN(ipc_limits.semmsl, MAX_SEMAPHORES))
		return -EINVAL;
	struct ipc_object *found;
	int error = ipc_find_key(&sets, key, flags, &found);
	if (error)
		return error;
	if (found)
		return count > as_set(found)->count ? -EINVAL : ipc_join(t, found, flags);
	if (!count)
		return -EINVAL;
	if (total_semaphores + count > ipc_limits.semmns || ipc_is_full(&sets, ipc_limits.semmni))
		return -ENOSPC;
	struct semaphore_set *set = heap_alloc(sizeof *set + count * sizeof *set->semaphores);
	if (!set)
		return -ENOMEM;
	list_init(&set->waiting);
	set->count = count;
	total_semaphores += count;
	return ipc_add(&sets, &set->object, t, key, flags);
}

static int check_operation(const struct semaphore_set *set, const struct request *request, const struct sembuf *op)
{
	int value = set->semaphores[op->sem_num].value;
	if (op->sem_op ? value + op->sem_op < 0 : value != 0)
		return op->sem_flg & IPC_NOWAIT ? -EAGAIN : MUST_WAIT;
	int adjustment = op->sem_flg & SEM_UNDO ? request->undo->adjustments[op->sem_num] - op->sem_op : 0;
	return value + op->sem_op > MAX_VALUE || adjustment < INT16_MIN || adjustment > INT16_MAX ? -ERANGE : 0;
}

static void apply_operation(struct semaphore_set *set, const struct request *request, const struct sembuf *op, int sign)
{
	set->semaphores[op->sem_num].value += sign * op->sem_op;
	if (op->sem_flg & SEM_UNDO) {
		int16_t *adjustment = &request->undo->adjustments[op->sem_num];
		*adjustment = (int16_t)(*adjustment - sign * op->sem_op);
	}
}

/* Carries out all of the operations, or none. */
static int attempt(struct semaphore_set *set, struct request *request)
{
	const struct sembuf *first = request->operations, *end = first + request->count;
	for (const struct sembuf *op = first; op < end; op++) {
		int result = check_operation(set, request, op);
		if (result) {
			request->blocked_on = op;
			while (op > first)
				apply_operation(set, request, --op, -1);
			return result;
		}
		apply_operation(set, request, op, 1);
	}
	for (const struct sembuf *op = first; op < end; op++)
		set->semaphores[op->sem_num].last_user = request->task->process->pid;
	set->operated = ipc_now();
	return 0;
}

static void finish(struct request *request, int result)
{
	request->result = result;
	list_remove(&request->in_set);
	fiber_wake(request->task->fiber);
}

/* Serves the waiting requests of one kind, up to the first that alters the set. Returns whether one did. */
static bool serve_some(struct semaphore_set *set, bool altering)
{
	list_for_each (request, &set->waiting, struct request, in_set) {
		int result = request->alters == altering ? attempt(set, request) : MUST_WAIT;
		if (result != MUST_WAIT)
			finish(request, result);
		if (result == 0 && altering)
			return true;
	}
	return false;
}

static void serve_waiting(struct semaphore_set *set)
{
	do
		serve_some(set, false);
	while (serve_some(set, true));
}

static struct undo_list *undo_list_of(struct process *process)
{
	if (process->signals.semaphore_undos)
		return process->signals.semaphore_undos;
	struct undo_list *list = heap_alloc(sizeof *list);
	if (!list)
		return NULL;
	list->refs = 1;
	list_init(&list->undos);
	process->signals.semaphore_undos = list;
	return list;
}

int semaphores_share_undos(struct process *child, struct process *parent)
{
	struct undo_list *list = undo_list_of(parent);
	if (!list)
		return -ENOMEM;
	refcount_get(&list->refs);
	child->signals.semaphore_undos = list;
	return 0;
}

/* Finds or makes the process's record. NULL without memory. */
static struct undo *undo_for(struct semaphore_set *set, struct process *process)
{
	struct undo_list *list = undo_list_of(process);
	if (!list)
		return NULL;
	struct undo *undo = undo_at(tree_find(&set->undos, (uintptr_t)list));
	if (undo)
		return undo;
	undo = heap_alloc(sizeof *undo + set->count * sizeof *undo->adjustments);
	if (!undo)
		return NULL;
	undo->set = set;
	tree_insert(&set->undos, &undo->in_set, (uintptr_t)list);
	list_append(&list->undos, &undo->in_list);
	return undo;
}

static void free_undo(struct undo *undo)
{
	tree_remove(&undo->set->undos, &undo->in_set);
	list_remove(&undo->in_list);
	heap_free(undo);
}

void semaphores_undo(struct process *process)
{
	struct undo_list *list = process->signals.semaphore_undos;
	process->signals.semaphore_undos = NULL;
	if (!list || !refcount_put(&list->refs))
		return;
	list_for_each (undo, &list->undos, struct undo, in_list) {
		struct semaphore_set *set = undo->set;
		for (int i = 0; i < set->count; i++) {
			int value = set->semaphores[i].value + undo->adjustments[i];
			if (undo->adjustments[i])
				set->semaphores[i] = (struct semaphore){MIN(MAX(value, 0), MAX_VALUE), process->pid};
		}
		free_undo(undo);
		serve_waiting(set);
	}
	heap_free(list);
}

/* The set may be gone when this returns. */
static int await_service(struct semaphore_set *set, struct request *request, ktime_t deadline)
{
	int error = 0;
	request->result = MUST_WAIT;
	list_append(&set->waiting, &request->in_set);
	while (request->result == MUST_WAIT && !error)
		error = fiber_sleep(deadline);
	list_remove(&request->in_set);
	if (request->result != MUST_WAIT)
		return request->result;
	return error == -ETIMEDOUT ? -EAGAIN : -EINTR;
}

static int submit(struct semaphore_set *set, struct request *request, ktime_t deadline)
{
	bool undoes = false;
	for (const struct sembuf *op = request->operations; op < request->operations + request->count; op++) {
		if (op->sem_num >= set->count)
			return -EFBIG;
		request->alters |= op->sem_op != 0;
		undoes |= (op->sem_flg & SEM_UNDO) != 0;
	}
	if (!ipc_permits(request->task, &set->object, request->alters ? IPC_MAY_WRITE : IPC_MAY_READ))
		return -EACCES;
	request->undo = undoes ? undo_for(set, request->task->process) : NULL;
	if (undoes && !request->undo)
		return -ENOMEM;
	int result = attempt(set, request);
	if (result == 0 && request->alters)
		serve_waiting(set);
	return result == MUST_WAIT ? await_service(set, request, deadline) : result;
}

long sysv_semop(struct task *t, int id, gaddr_t operations, unsigned count, gaddr_t timeout)
{
	struct sembuf copied[MAX_OPERATIONS];
	if (count > MIN(ipc_limits.semopm, MAX_OPERATIONS))
		return -E2BIG;
	if (!count)
		return -EINVAL;
	ktime_t deadline;
	int error = copy_in(t->mm, copied, operations, count * sizeof *copied);
	if (!error)
		error = timeout_in(t, &deadline, timeout);
	if (error)
		return error;
	struct ipc_object *object = ipc_find(&sets, id);
	struct request request = {.task = t, .operations = copied, .count = count};
	return object ? submit(as_set(object), &request, deadline) : -EINVAL;
}

static int count_waiting(const struct semaphore_set *set, int number, bool for_zero)
{
	int count = 0;
	list_for_each (request, &set->waiting, struct request, in_set)
		count += request->blocked_on->sem_num == number && (request->blocked_on->sem_op == 0) == for_zero;
	return count;
}

static int inspect_one(struct task *t, int id, int number, int command)
{
	struct ipc_object *object;
	int error = ipc_open(&sets, t, id, IPC_MAY_READ, &object);
	if (error)
		return error;
	const struct semaphore_set *set = as_set(object);
	if (number < 0 || number >= set->count)
		return -EINVAL;
	if (command == GETNCNT || command == GETZCNT)
		return count_waiting(set, number, command == GETZCNT);
	return command == GETVAL ? set->semaphores[number].value : set->semaphores[number].last_user;
}

static int get_all(struct task *t, int id, gaddr_t buffer)
{
	struct ipc_object *object;
	int error = ipc_open(&sets, t, id, IPC_MAY_READ, &object);
	for (int i = 0; !error && i < as_set(object)->count; i++) {
		uint16_t value = as_set(object)->semaphores[i].value;
		error = copy_out(t->mm, gaddr_add(buffer, i * sizeof value), &value, sizeof value);
	}
	return error;
}

/* Setting a value cancels what there was to undo. */
static void set_values(struct task *t, struct semaphore_set *set, int first, int count, const uint16_t *values)
{
	for (int i = 0; i < count; i++)
		set->semaphores[first + i] = (struct semaphore){values[i], t->process->pid};
	for (struct tree_node *node = tree_first(&set->undos); node; node = tree_next(node))
		memset(undo_at(node)->adjustments + first, 0, count * sizeof(int16_t));
	set->object.changed = ipc_now();
	serve_waiting(set);
}

static int set_one(struct task *t, int id, int number, int value)
{
	if (value < 0 || value > MAX_VALUE)
		return -ERANGE;
	struct ipc_object *object = ipc_find(&sets, id);
	if (!object || number < 0 || number >= as_set(object)->count)
		return -EINVAL;
	if (!ipc_permits(t, object, IPC_MAY_WRITE))
		return -EACCES;
	set_values(t, as_set(object), number, 1, &(uint16_t){value});
	return 0;
}

static int set_all(struct task *t, int id, gaddr_t buffer)
{
	struct ipc_object *object;
	int error = ipc_open(&sets, t, id, IPC_MAY_WRITE, &object);
	if (error)
		return error;
	struct semaphore_set *set = as_set(object);
	AUTO_FREE uint16_t *values = heap_array(set->count, sizeof *values);
	if (!values)
		return -ENOMEM;
	if (copy_in(t->mm, values, buffer, set->count * sizeof *values))
		return -EFAULT;
	for (int i = 0; i < set->count; i++)
		if (values[i] > MAX_VALUE)
			return -ERANGE;
	set_values(t, set, 0, set->count, values);
	return 0;
}

static int report_limits(struct task *t, bool with_usage, gaddr_t buffer)
{
	const int linux_undo_bytes = 20;
	int most = ipc_limit_as_int(ipc_limits.semmns), max_operations = ipc_limit_as_int(ipc_limits.semopm);
	struct seminfo info = {
		.semmap = most,
		.semmni = ipc_limit_as_int(ipc_limits.semmni),
		.semmns = most,
		.semmnu = most,
		.semmsl = ipc_limit_as_int(ipc_limits.semmsl),
		.semopm = max_operations,
		.semume = max_operations,
		.semusz = with_usage ? (int)sets.count : linux_undo_bytes,
		.semvmx = MAX_VALUE,
		.semaem = with_usage ? ipc_limit_as_int(total_semaphores) : MAX_VALUE,
	};
	return copy_out(t->mm, buffer, &info, sizeof info) ? -EFAULT : ipc_highest_index(&sets);
}

static int report_set(struct task *t, int id, enum ipc_stat_way way, gaddr_t buffer)
{
	struct ipc_object *object;
	int result = ipc_open_to_stat(&sets, t, id, way, &object);
	if (result < 0)
		return result;
	struct semid_ds status = {
		.sem_perm = object->permissions,
		.sem_otime = as_set(object)->operated,
		.sem_ctime = object->changed,
		.sem_nsems = as_set(object)->count,
	};
	return copy_out(t->mm, buffer, &status, sizeof status) ? -EFAULT : result;
}

static int change_set(struct task *t, int id, gaddr_t buffer)
{
	struct semid_ds wanted;
	struct ipc_object *object;
	if (copy_in(t->mm, &wanted, buffer, sizeof wanted))
		return -EFAULT;
	int error = ipc_open_to_change(&sets, t, id, &object);
	return error ? error : ipc_set_permissions(object, &wanted.sem_perm);
}

static int remove_set(struct task *t, int id)
{
	struct ipc_object *object;
	int error = ipc_open_to_change(&sets, t, id, &object);
	if (error)
		return error;
	struct semaphore_set *set = as_set(object);
	list_for_each (request, &set->waiting, struct request, in_set)
		finish(request, -EIDRM);
	while (set->undos.root)
		free_undo(undo_at(set->undos.root));
	total_semaphores -= set->count;
	ipc_remove(&sets, object);
	return 0;
}

long sysv_semctl(struct task *t, int id, int number, int command, gaddr_t argument)
{
	if (id < 0)
		return -EINVAL;
	switch (command) {
	case IPC_INFO:
	case SEM_INFO:
		return report_limits(t, command == SEM_INFO, argument);
	case IPC_STAT:
		return report_set(t, id, STAT_BY_ID, argument);
	case SEM_STAT:
		return report_set(t, id, STAT_BY_INDEX, argument);
	case SEM_STAT_ANY:
		return report_set(t, id, STAT_ANY_BY_INDEX, argument);
	case GETVAL:
	case GETPID:
	case GETNCNT:
	case GETZCNT:
		return inspect_one(t, id, number, command);
	case GETALL:
		return get_all(t, id, argument);
	case SETVAL:
		return set_one(t, id, number, (int)argument.va);
	case SETALL:
		return set_all(t, id, argument);
	case IPC_SET:
		return change_set(t, id, argument);
	case IPC_RMID:
		return remove_set(t, id);
	default:
		return -EINVAL;
	}
}

void sysv_print_sem(struct text *out)
{
	text_printf(out, "%10s %10s %5s %10s %5s %5s %5s %5s %10s %10s\n", "key", "semid", "perms", "nsems", "uid",
		    "gid", "cuid", "cgid", "otime", "ctime");
	for (struct ipc_object *object = NULL; (object = ipc_next(&sets, object));) {
		const struct ipc_perm *p = &object->permissions;
		text_printf(out, "%10d %10d  %4o %10d %5u %5u %5u %5u %10ld %10ld\n", p->__key, object->id, p->mode,
			    as_set(object)->count, p->uid, p->gid, p->cuid, p->cgid, as_set(object)->operated,
			    object->changed);
	}
}
