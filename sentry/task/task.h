/*
 * task: guest threads (tasks), the processes they form, process groups and sessions.
 *
 * Numbers:   pid namespaces do not nest. A task has one number, valid in its own namespace, and sees no other.
 *            Pid 1 is the sentry's: it runs no code, takes no signals and reaps orphans. In a container's namespace
 *            that process has the number 0 and cannot be found, and pid 1 is a guest's.
 * Ownership: tasks, processes, groups and sessions are counted. Look-ups borrow: take a reference before sleeping.
 *            A reference keeps the memory only, so check `state` afterwards. A task holds its process, and a
 *            process holds its group, which holds its session.
 * Sleeping:  task_dump_core, refill_memory_reserve and relieve_starvation. The rest may be called from the event loop.
 */
#pragma once
#include <sys/resource.h>

#include "kernel/cred.h"
#include "lib/tree.h"
#include "runtime/refcount.h"
#include "runtime/wait.h"
#include "sentry/signal/signal.h"
#include "sentry/task/namespace.h"

#define TASK_NAME_BYTES 16
#define MAX_CPUS 1024
#define USER_ADDRESS_END 0x7ffffffff000UL /* no FS or GS base lies here or above */

struct cgroup;
struct context;
struct fdtable;
struct file;
struct fs_context;
struct mm;
struct seccomp_filter;
struct tracee;
struct tty;

struct session {
	refcount_t refs;
	pid_t id;
	struct list groups;
	struct tty *terminal; /* the controlling one, or NULL. The terminal code sets and clears it */
	/* Set with terminal. Called when the leader exits; must clear terminal and must not sleep. */
	void (*leader_exited)(struct session *session);
	struct pid_namespace *pids;
	struct tree_node by_id;
};

struct process_group {
	refcount_t refs;
	pid_t id;
	struct session *session;
	struct list members; /* of process.in_group, zombies included */
	struct list in_session;
	struct tree_node by_id;
};

struct usage {
	ktime_t user_time, system_time;
	uint64_t faults, switches, peak_resident_bytes;
};

enum life_state {
	LIFE_RUNNING,
	LIFE_ZOMBIE, /* ended, and not yet waited for */
	LIFE_REAPED, /* its number is free again */
};

struct process {
	refcount_t refs;
	pid_t pid;
	enum life_state state;
	struct task *leader;   /* stays, as a zombie if need be, until the process is reaped; then NULL */
	struct list threads;   /* of task.in_process: those that have not exited */
	uint32_t thread_count; /* of the same */
	struct pid_namespace *pids;

	struct process *parent; /* NULL for pid 1, and once reaped */
	pid_t parent_tid;	/* the parent's thread that counts as having made it */
	struct list children, in_parent;
	struct process_group *group; /* NULL once reaped */
	struct list in_group;
	int exit_signal; /* what the parent gets when it ends, or 0 */
	bool leads_session, is_subreaper, has_execed;
	bool terminal_detached; /* by TIOCNOTTY, or it joined before the session had a terminal; inherited */

	bool exiting;	 /* every thread has been told to end */
	int exit_status; /* as wait encodes it */
	bool killed_for_memory, got_sigkill;
	bool is_protected;	   /* a guest's pid 1: it takes only the signals that it handles, or is forced to */
	struct task *execing;	   /* the thread that waits for the others to exit */
	uint32_t traced_zombies;   /* threads that their tracers must wait for before the process can be reaped */
	bool stopped;		   /* by job control */
	int unreported_stop;	   /* the signal, until wait consumes it */
	bool unreported_continue;  /* likewise */
	struct waitq child_events; /* woken when a child or tracee changes state */
	struct waitq events;	   /* woken with POLLIN when a thread or the process ends, and POLLHUP once reaped */

	struct rlimit rlimits[RLIM_NLIMITS];
	struct usage ended_threads, reaped_children;
	ktime_t start_time; /* on the monotonic clock */
	int oom_score_adjust;
	bool huge_pages_disabled;
	uint32_t parent_exec_count; /* as it was when exit_signal was chosen */
	uint32_t exec_count, coredump_filter;
	int barriers; /* the membarrier commands it has registered for */
	struct process_signals signals;

	/* For a process that spawn() started. */
	void (*on_exit)(struct process *process, void *argument);
	void *on_exit_argument;
};

/* Recorded and reported; the host's scheduler decides what runs. */
struct scheduling {
	int policy, priority, nice, io_priority;
	bool reset_on_fork;
	uint64_t runtime, deadline, period; /* for SCHED_DEADLINE */
	uint64_t timer_slack, default_timer_slack;
	uint64_t affinity[MAX_CPUS / 64];
};

/* A result is what a syscall stores once it has had its effect. Other data can be copied again. */
enum copying { NOT_COPYING, COPYING_DATA, COPYING_RESULT };
enum starvation { NOT_STARVED, STARVED, STARVED_OF_RESULT };

struct task {
	/* NULL for pid 1, and from the moment the task lets go of each as it exits. */
	struct context *context;
	struct mm *mm;
	struct fdtable *fds;
	struct fs_context *fs;
	struct fiber *fiber;
	struct file *program; /* nobody may write to it meanwhile */

	struct cred *cred; /* never NULL */
	struct process *process;
	struct cgroup *cgroup;	 /* NULL outside a pod */
	bool killed;		 /* must exit without running guest code again: its sleeps stay interrupted */
	bool in_guest;		 /* inside context_run; otherwise it is in a syscall, or stopped */
	bool awaits_freeze;	 /* its call mapped a page that a workspace's commit is taking away */
	enum copying copying;	 /* set while it makes a page for a copy to or from guest memory */
	bool used_reserve;	 /* of memory: it must see to room before it runs guest code again */
	enum starvation starved; /* even the reserve was not enough, but room can be made */
	long syscall;		 /* the number being served, or -1 */
	uint64_t stops;		 /* how often context_run has returned */
	struct tracee *tracee;	 /* set while another task traces this one */
	struct {
		uint32_t mode, filter_count;   /* mode is SECCOMP_MODE_* */
		struct seccomp_filter *filter; /* the newest */
	} seccomp;

	refcount_t refs;
	pid_t tid;
	enum life_state state;
	int exit_status;
	char name[TASK_NAME_BYTES];
	struct mount_namespace *mounts;
	struct pid_namespace *pids;
	struct uts_namespace *uts;
	struct list in_process, in_cgroup;
	struct tree_node by_id;

	gaddr_t clear_tid;
	struct task *vfork_parent; /* asleep until this task execs or exits */
	struct task *vfork_child;
	struct list tracees;
	int parent_death_signal;
	uint32_t personality;
	bool no_new_privileges, is_changing_program;
	bool was_undumpable; /* the address space that it last let go of */
	uint8_t machine_check_policy;
	struct usage usage; /* what task_usage cannot read from the context and fiber */
	ktime_t start_time;
	struct scheduling scheduling;
	struct task_signals signals;
};

/* NULL on a fiber that is no task's, and on the event loop. */
static inline struct task *current_task(void)
{
	return fiber_current_owner();
}

/* The soft limit. */
static inline uint64_t task_rlimit(const struct task *t, int resource)
{
	return t->process->rlimits[resource].rlim_cur;
}

static inline bool process_is_init(const struct process *process)
{
	return process == process->pids->init;
}

/* The puts accept NULL. */
struct task *task_get(struct task *t);
void task_put(struct task *t);
struct process *process_get(struct process *process);
void process_put(struct process *process);
struct process_group *group_get(struct process_group *group);
void group_put(struct process_group *group);
struct session *session_get(struct session *session);
void session_put(struct session *session);

/* These find zombies too, and give NULL where there is none. */
struct task *task_find(struct pid_namespace *pids, pid_t tid);
struct process *process_find(struct pid_namespace *pids, pid_t pid);
struct process_group *group_find(struct pid_namespace *pids, pid_t id); /* only one with members */
/* The one with the lowest number above `after`: start from 0. */
struct task *task_next(struct pid_namespace *pids, pid_t after);
struct process *process_next(struct pid_namespace *pids, pid_t after);
/* Every process of every namespace, but for the sentry's own: start from NULL. */
struct process *process_next_anywhere(const struct process *after);
/* A thread that has not exited, the leader if it can; else NULL. */
struct task *process_live_thread(struct process *process);

/* Whether no member has a parent in another group of the same session. */
bool group_is_orphaned(const struct process_group *group);
bool task_is_dumpable(const struct task *t);
/* Linux's ptrace access check, which also guards /proc/PID and process_vm_readv. */
bool task_may_inspect(const struct task *t, struct task *target, bool by_filesystem_ids);

pid_t task_tracer_pid(const struct task *t); /* 0 if it is not traced */
bool task_is_trace_stopped(const struct task *t);

/* Takes cred over. A change of identity makes the address space undumpable. */
void task_set_cred(struct task *t, struct cred *cred);

void usage_add(struct usage *sum, const struct usage *part);
void task_usage(struct task *t, struct usage *usage);
void process_usage(struct process *process, struct usage *usage); /* all its threads, past and present */
/* User plus system time. */
ktime_t task_cpu_time(struct task *t);
ktime_t process_cpu_time(struct process *process);

/*
 * These mark and interrupt, then return; each thread exits when it gets back to its loop. status is as wait
 * encodes it: code << 8, or a signal's number. The first status given to a process wins.
 */
void task_kill(struct task *t, int status);
void process_kill(struct process *process, int status);

/* After process_kill for a signal that dumps core, on t's fiber: writes ./core if RLIMIT_CORE allows. Sleeps. */
void task_dump_core(struct task *t, const siginfo_t *cause);

/* From now on, a full sandbox keeps a reserve of memory for syscalls, and refills it by killing the largest process. */
void memory_pressure_init(void);
/* For long work, where it may sleep: refills the reserve if the caller has used it. It may kill the caller. */
void refill_memory_reserve(void);
/*
 * Call it when something failed and t->starved is set, counting attempts from 1, and then try again. It clears the
 * flag and makes room. Sleeps. Returns false if t was killed.
 */
MUST_CHECK bool relieve_starvation(struct task *t, unsigned attempts);

/* Job control calls these once every thread has stopped, and on SIGCONT. They tell the parent: wait and SIGCHLD. */
void process_report_stop(struct process *process, int signal);
void process_report_continue(struct process *process);

struct task_totals {
	uint32_t tasks, task_limit; /* pid 1 is not counted */
	uint32_t cpus;		    /* as the guest sees them */
	uint64_t forks, syscalls;
	uint64_t memory_kills; /* processes killed because memory ran out */
};

const struct task_totals *task_totals(void);

/* Returns a user's cred, with every capability if uid is 0, or NULL. */
MUST_CHECK struct cred *cred_create(uint32_t uid, uint32_t gid, const uint32_t *groups, uint32_t group_count);

/* The features that guests asked for and we lack, in order; NULL past the last. Counts are in task_totals(). */
const char *unsupported_feature(size_t index);
