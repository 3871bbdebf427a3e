#include "tests/fuzz/teardown.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fs/vfs/walk.h"
#include "lib/log.h"
#include "sentry/ipc/mqueue.h"
#include "sentry/ipc/object.h"
#include "tests/fuzz/wrap.h"

enum { MAX_QUEUES = 1024 };

static char queues[MAX_QUEUES][NAME_MAX + 1];
static size_t queue_count;

WRAP(mqueue_open);

/* Nothing lists the queues, so their names are noted as they are made. */
int __wrap_mqueue_open(struct task *t, const char *name, int flags, uint32_t mode, const struct mq_attr *wanted,
		       struct file **file)
{
	int error = queue_count < MAX_QUEUES ? __real_mqueue_open(t, name, flags, mode, wanted, file) : -ENOSPC;
	if (!error)
		snprintf(queues[queue_count++], sizeof *queues, "%s", name);
	return error;
}

static long control_semaphores(struct task *t, int id, int command, gaddr_t argument)
{
	return sysv_semctl(t, id, 0, command, argument);
}

/* After a heading, each line starts with a key and an id. */
static void remove_listed(struct task *t, void (*list)(struct text *),
			  long (*control)(struct task *, int, int, gaddr_t))
{
	AUTO_TEXT struct text table = {0};
	list(&table);
	for (char *line = table.bytes; (line = strchr(line, '\n')) && line[1];) {
		(void)strtol(line, &line, 10);
		INVARIANT(control(t, (int)strtol(line, NULL, 10), IPC_RMID, gaddr(0)) == 0);
	}
}

void teardown_sandbox(struct mount_namespace *mounts, struct pid_namespace *pids)
{
	struct task *init = pids->init->leader;
	remove_listed(init, sysv_print_shm, sysv_shmctl);
	remove_listed(init, sysv_print_msg, sysv_msgctl);
	remove_listed(init, sysv_print_sem, control_semaphores);
	while (queue_count)
		(void)!mqueue_unlink(init, queues[--queue_count]);
	path_put(&vfs_context()->root);
	path_put(&vfs_context()->cwd);
	mount_namespace_put(mounts);
	vfs_reclaim();
}
