/* The summaries of a task that ps and its kin read: stat, statm, status and limits. */
#include <sched.h>

#include "fs/vfs/fdtable.h"
#include "sentry/mm/mm.h"
#include "sentry/procfs/files.h"
#include "sentry/time/time.h"
#include "sentry/tty/terminal.h"

/* Linux's flags of a task, as stat shows them. */
enum { PF_EXITING = 0x4, PF_FORKNOEXEC = 0x40 };

static const char *state_of(const struct task *t)
{
	if (t->state != LIFE_RUNNING)
		return "Z (zombie)";
	if (task_is_trace_stopped(t))
		return "t (tracing stop)";
	if (t->signals.stopped)
		return "T (stopped)";
	if (t->vfork_child)
		return "D (disk sleep)";
	bool waits = t != current_task() && !t->in_guest && t->syscall >= 0;
	return waits || process_is_init(t->process) ? "S (sleeping)" : "R (running)";
}

char task_state_letter(const struct task *t)
{
	return state_of(t)[0];
}

static pid_t parent_pid(const struct process *process)
{
	return process->parent ? process->parent->pid : 0;
}

static pid_t group_id(const struct process *process)
{
	return process->group ? process->group->id : 0;
}

static pid_t session_id(const struct process *process)
{
	return process->group ? process->group->session->id : 0;
}

/* A leader that has exited counts until the process is reaped. */
static uint32_t thread_count(const struct process *process)
{
	return MAX(process->thread_count + (process->leader->state != LIFE_RUNNING), 1);
}

static struct usage viewed_usage(const struct view *view)
{
	struct usage usage = {0};
	if (view->is_thread)
		task_usage(view->task, &usage);
	else
		process_usage(view->task->process, &usage);
	return usage;
}

static struct mm_usage memory_of(const struct task *t)
{
	struct mm_usage usage = {0};
	if (t->mm)
		mm_usage(t->mm, &usage);
	return usage;
}

static uint64_t resident_bytes(const struct mm_usage *usage)
{
	return usage->anonymous_bytes + usage->shared_bytes;
}

static uint64_t code_bytes(const struct task *t)
{
	const struct mm_image *image = t->mm ? mm_image(t->mm) : NULL;
	return image ? align_up(image->code_end, PAGE_BYTES) - align_down(image->code_start, PAGE_BYTES) : 0;
}

static int first_allowed_processor(const struct scheduling *scheduling)
{
	for (size_t word = 0; word < ARRAY_SIZE(scheduling->affinity); word++)
		if (scheduling->affinity[word])
			return word * 64 + __builtin_ctzl(scheduling->affinity[word]);
	return 0;
}

static void print_stat_times(const struct view *view, struct text *out)
{
	const struct task *t = view->task;
	const struct usage own = viewed_usage(view), *children = &t->process->reaped_children;
	const struct scheduling *scheduling = &t->scheduling;
	text_printf(out, " %lu %lu 0 0 %ld %ld %ld %ld", own.faults, children->faults, ticks_from_ktime(own.user_time),
		    ticks_from_ktime(own.system_time), ticks_from_ktime(children->user_time),
		    ticks_from_ktime(children->system_time));
	text_printf(out, " %d %d %u 0 %ld", 20 + scheduling->nice, scheduling->nice, thread_count(t->process),
		    ticks_from_ktime(view->is_thread ? t->start_time : t->process->start_time));
}

void show_stat(const struct view *view, struct text *out)
{
	static const struct mm_image hidden;
	struct task *t = view->task;
	const struct process *process = t->process;
	struct terminal_summary terminal = terminal_summarise(process);
	unsigned flags = (t->state != LIFE_RUNNING ? PF_EXITING : 0) | (process->has_execed ? 0 : PF_FORKNOEXEC);
	text_printf(out, "%d (%s) %c %d %d %d %lu %d %u", t->tid, t->name, task_state_letter(t), parent_pid(process),
		    group_id(process), session_id(process), terminal.device, terminal.foreground, flags);
	print_stat_times(view, out);

	bool may_inspect = current_task() && task_may_inspect(current_task(), t, true);
	const struct mm_image *image = t->mm && may_inspect ? mm_image(t->mm) : &hidden;
	struct mm_usage memory = memory_of(t);
	text_printf(out, " %lu %lu %lu %lu %lu %lu 0 0", memory.virtual_bytes, resident_bytes(&memory) / PAGE_BYTES,
		    task_rlimit(t, RLIMIT_RSS), image->code_start, image->code_end, image->stack_start);

	struct signal_summary signals;
	signal_summarise(t, &signals);
	text_printf(out, " %lu %lu %lu %lu %d 0 0 %d %d %d %d 0 0 0", signals.pending & INT32_MAX,
		    signals.blocked & INT32_MAX, signals.ignored & INT32_MAX, signals.caught & INT32_MAX,
		    may_inspect && task_state_letter(t) != 'R', t == process->leader ? process->exit_signal : -1,
		    first_allowed_processor(&t->scheduling), t->scheduling.priority, t->scheduling.policy);
	text_printf(out, " %lu %lu %lu %lu %lu %lu %lu %d\n", image->data_start, image->data_end, image->brk_start,
		    image->arg_start, image->arg_end, image->env_start, image->env_end,
		    may_inspect ? process->exit_status : 0);
}

void show_statm(const struct view *view, struct text *out)
{
	struct mm_usage memory = memory_of(view->task);
	text_printf(out, "%lu %lu %lu %lu 0 %lu 0\n", memory.virtual_bytes / PAGE_BYTES,
		    resident_bytes(&memory) / PAGE_BYTES, memory.shared_bytes / PAGE_BYTES,
		    code_bytes(view->task) / PAGE_BYTES, (memory.data_bytes + memory.stack_bytes) / PAGE_BYTES);
}

void show_schedstat(const struct view *view, struct text *out)
{
	struct usage usage = {0};
	task_usage(view->task, &usage);
	text_printf(out, "%ld 0 %lu\n", usage.user_time + usage.system_time, usage.switches);
}

static void print_name(const char *name, struct text *out)
{
	text_printf(out, "Name:\t");
	for (; *name; name++) {
		if (*name == '\n' || *name == '\\')
			text_append(out, "\\", 1);
		text_append(out, *name == '\n' ? "n" : name, 1);
	}
	text_append(out, "\n", 1);
}

static void print_identity(const struct task *t, struct text *out)
{
	const struct process *process = t->process;
	const struct cred *cred = t->cred;
	print_name(t->name, out);
	if (t->fs)
		text_printf(out, "Umask:\t%04o\n", t->fs->umask);
	text_printf(out, "State:\t%s\nTgid:\t%d\nNgid:\t0\nPid:\t%d\nPPid:\t%d\nTracerPid:\t%d\n", state_of(t),
		    process->pid, t->tid, parent_pid(process), task_tracer_pid(t));
	text_printf(out, "Uid:\t%u\t%u\t%u\t%u\nGid:\t%u\t%u\t%u\t%u\n", cred->uid, cred->euid, cred->suid, cred->fsuid,
		    cred->gid, cred->egid, cred->sgid, cred->fsgid);
	text_printf(out, "FDSize:\t%d\nGroups:\t", t->fds ? fdtable_capacity(t->fds) : 0);
	for (uint32_t i = 0; i < cred->group_count; i++)
		text_printf(out, "%s%u", i ? " " : "", cred->groups[i]);
	text_printf(out, " \nNStgid:\t%d\nNSpid:\t%d\nNSpgid:\t%d\nNSsid:\t%d\nKthread:\t0\n", process->pid, t->tid,
		    group_id(process), session_id(process));
}

static void print_memory(const struct task *t, struct text *out)
{
	struct mm_usage memory = memory_of(t);
	const struct {
		const char *name;
		uint64_t bytes;
	} lines[] = {
		{"VmPeak", MAX(memory.peak_virtual_bytes, memory.virtual_bytes)},
		{"VmSize", memory.virtual_bytes},
		{"VmLck", memory.locked_bytes},
		{"VmPin", 0},
		{"VmHWM", MAX(memory.peak_resident_bytes, resident_bytes(&memory))},
		{"VmRSS", resident_bytes(&memory)},
		{"RssAnon", memory.anonymous_bytes},
		{"RssFile", 0},
		{"RssShmem", memory.shared_bytes},
		{"VmData", memory.data_bytes},
		{"VmStk", memory.stack_bytes},
		{"VmExe", code_bytes(t)},
		{"VmLib", 0},
		{"VmPTE", memory.table_bytes},
		{"VmSwap", 0},
		{"HugetlbPages", 0},
	};
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		text_printf(out, "%s:\t%8lu kB\n", lines[i].name, lines[i].bytes / 1024);
	text_printf(out, "CoreDumping:\t0\nTHP_enabled:\t%d\n", !t->process->huge_pages_disabled);
}

static void print_signals(const struct task *t, struct text *out)
{
	struct signal_summary signals;
	signal_summarise(t, &signals);
	text_printf(out, "Threads:\t%u\nSigQ:\t%lu/%lu\n", thread_count(t->process), signals.queued,
		    task_rlimit(t, RLIMIT_SIGPENDING));
	text_printf(out, "SigPnd:\t%016lx\nShdPnd:\t%016lx\nSigBlk:\t%016lx\nSigIgn:\t%016lx\nSigCgt:\t%016lx\n",
		    signals.pending, signals.shared_pending, signals.blocked, signals.ignored, signals.caught);
}

void show_status(const struct view *view, struct text *out)
{
	struct task *t = view->task;
	const struct cred *cred = t->cred;
	print_identity(t, out);
	if (t->mm)
		print_memory(t, out);
	print_signals(t, out);
	text_printf(out, "CapInh:\t%016lx\nCapPrm:\t%016lx\nCapEff:\t%016lx\nCapBnd:\t%016lx\nCapAmb:\t%016lx\n",
		    cred->cap_inheritable, cred->cap_permitted, cred->cap_effective, cred->cap_bounding,
		    cred->cap_ambient);
	text_printf(out, "NoNewPrivs:\t%d\nSeccomp:\t%u\nSeccomp_filters:\t%u\nCpus_allowed:\t", t->no_new_privileges,
		    t->seccomp.mode, t->seccomp.filter_count);
	print_processor_mask(t->scheduling.affinity, out);
	text_printf(out, "Cpus_allowed_list:\t");
	print_processor_list(t->scheduling.affinity, out);
	struct usage usage = {0};
	task_usage(t, &usage);
	text_printf(out, "Mems_allowed:\t1\nMems_allowed_list:\t0\n");
	text_printf(out, "voluntary_ctxt_switches:\t%lu\nnonvoluntary_ctxt_switches:\t0\n", usage.switches);
}

static void print_limit(uint64_t limit, struct text *out)
{
	if (limit == RLIM_INFINITY)
		text_printf(out, "%-20s ", "unlimited");
	else
		text_printf(out, "%-20lu ", limit);
}

void show_limits(const struct view *view, struct text *out)
{
	static const struct {
		const char *name, *unit;
	} resources[RLIM_NLIMITS] = {
		[RLIMIT_CPU] = {"cpu time", "seconds"},		[RLIMIT_FSIZE] = {"file size", "bytes"},
		[RLIMIT_DATA] = {"data size", "bytes"},		[RLIMIT_STACK] = {"stack size", "bytes"},
		[RLIMIT_CORE] = {"core file size", "bytes"},	[RLIMIT_RSS] = {"resident set", "bytes"},
		[RLIMIT_NPROC] = {"processes", "processes"},	[RLIMIT_NOFILE] = {"open files", "files"},
		[RLIMIT_MEMLOCK] = {"locked memory", "bytes"},	[RLIMIT_AS] = {"address space", "bytes"},
		[RLIMIT_LOCKS] = {"file locks", "locks"},	[RLIMIT_SIGPENDING] = {"pending signals", "signals"},
		[RLIMIT_MSGQUEUE] = {"msgqueue size", "bytes"}, [RLIMIT_NICE] = {"nice priority", ""},
		[RLIMIT_RTPRIO] = {"realtime priority", ""},	[RLIMIT_RTTIME] = {"realtime timeout", "us"},
	};
	text_printf(out, "%-25s %-20s %-20s %-10s\n", "Limit", "Soft Limit", "Hard Limit", "Units");
	for (int i = 0; i < RLIM_NLIMITS; i++) {
		text_printf(out, "Max %-21s ", resources[i].name);
		print_limit(view->task->process->rlimits[i].rlim_cur, out);
		print_limit(view->task->process->rlimits[i].rlim_max, out);
		text_printf(out, "%-*s\n", resources[i].unit[0] ? 10 : 0, resources[i].unit);
	}
}
