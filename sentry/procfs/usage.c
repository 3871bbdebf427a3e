/* What the whole sandbox uses of its limits: memory, processor time and load. */
#include <math.h>

#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/procfs/files.h"
#include "sentry/procfs/procfs.h"
#include "sentry/time/time.h"

/* The process after this one in the caller's pid namespace; the first after NULL. */
static struct process *process_after(const struct process *process)
{
	struct task *caller = current_task();
	return caller ? process_next(caller->pids, process ? process->pid : 0) : NULL;
}

struct memory_totals memory_totals(void)
{
	const struct charge_usage *account = charge_usage();
	struct memory_totals totals = {.limit = account->limit, .used = account->used, .kernel = account->heap};
	for (struct process *process = NULL; (process = process_after(process));) {
		struct task *t = process_live_thread(process);
		struct mm_usage usage = {0};
		if (t && t->mm)
			mm_usage(t->mm, &usage);
		totals.anonymous += usage.anonymous_bytes;
		totals.kernel += usage.table_bytes;
	}
	/* Pages that a fork left shared were counted once for each process. */
	totals.kernel = MIN(totals.kernel, totals.used);
	totals.anonymous = MIN(totals.anonymous, totals.used - totals.kernel);
	totals.files = totals.used - totals.kernel - totals.anonymous;
	return totals;
}

struct usage usage_totals(void)
{
	/* A process that nobody waits for takes its figures with it, but counters must never fall. */
	static struct usage highest;
	struct usage sum = {0};
	for (struct process *process = NULL; (process = process_after(process));) {
		struct usage own = {0}, *children = &process->reaped_children;
		process_usage(process, &own);
		sum.system_time += own.system_time + children->system_time;
		sum.faults += own.faults + children->faults;
		sum.switches += own.switches + children->switches;
	}
	ktime_t user_time = platform_cpu_time();
	highest.user_time = MAX(highest.user_time, user_time);
	highest.system_time = MAX(highest.system_time, sum.system_time);
	highest.faults = MAX(highest.faults, sum.faults);
	highest.switches = MAX(highest.switches, sum.switches);
	return highest;
}

/* Files live in memory and cannot be dropped, so they show as Linux shows tmpfs: cached, shared and not available. */
void show_meminfo(const struct view *view, struct text *out)
{
	struct memory_totals memory = memory_totals();
	const struct {
		const char *name;
		uint64_t bytes;
	} lines[] = {
		{"MemTotal:", memory.limit},
		{"MemFree:", charge_room()},
		{"MemAvailable:", charge_room()},
		{"Buffers:", 0},
		{"Cached:", memory.files},
		{"SwapCached:", 0},
		{"Active:", memory.anonymous},
		{"Inactive:", memory.files},
		{"Active(anon):", memory.anonymous},
		{"Inactive(anon):", memory.files},
		{"Active(file):", 0},
		{"Inactive(file):", 0},
		{"Unevictable:", 0},
		{"SwapTotal:", 0},
		{"SwapFree:", 0},
		{"Dirty:", 0},
		{"Writeback:", 0},
		{"AnonPages:", memory.anonymous},
		{"Mapped:", 0},
		{"Shmem:", memory.files},
		{"Slab:", memory.kernel},
		{"SReclaimable:", 0},
		{"SUnreclaim:", memory.kernel},
		{"CommitLimit:", memory.limit},
		{"Committed_AS:", memory.used},
	};
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		text_printf(out, "%-16s%8lu kB\n", lines[i].name, lines[i].bytes / 1024);
}

void show_vmstat(const struct view *view, struct text *out)
{
	struct memory_totals memory = memory_totals();
	text_printf(out, "nr_free_pages %lu\nnr_anon_pages %lu\nnr_file_pages %lu\nnr_shmem %lu\n",
		    charge_room() / PAGE_BYTES, memory.anonymous / PAGE_BYTES, memory.files / PAGE_BYTES,
		    memory.files / PAGE_BYTES);
	text_printf(out, "pgpgin 0\npgpgout 0\npswpin 0\npswpout 0\npgfault %lu\npgmajfault 0\noom_kill %lu\n",
		    usage_totals().faults, task_totals()->memory_kills);
}

static ktime_t idle_time(const struct usage *busy)
{
	static ktime_t highest;
	ktime_t idle = clock_monotonic() * task_totals()->cpus - busy->user_time - busy->system_time;
	return highest = MAX(highest, idle);
}

static unsigned running_tasks(void)
{
	struct task *caller = current_task();
	unsigned count = 0;
	for (struct task *t = NULL; caller && (t = task_next(caller->pids, t ? t->tid : 0));)
		count += task_state_letter(t) == 'R';
	return count;
}

static void print_processor_times(const struct usage *busy, ktime_t idle, unsigned share, struct text *out)
{
	text_printf(out, " %ld 0 %ld %ld 0 0 0 0 0 0\n", ticks_from_ktime(busy->user_time / share),
		    ticks_from_ktime(busy->system_time / share), ticks_from_ktime(idle / share));
}

/* The host decides where a thread runs, so each processor shows an equal share. */
void show_system_stat(const struct view *view, struct text *out)
{
	const struct task_totals *totals = task_totals();
	struct usage busy = usage_totals();
	ktime_t idle = idle_time(&busy);
	text_printf(out, "cpu ");
	print_processor_times(&busy, idle, 1, out);
	for (unsigned cpu = 0; cpu < totals->cpus; cpu++) {
		text_printf(out, "cpu%u", cpu);
		print_processor_times(&busy, idle, totals->cpus, out);
	}
	text_printf(out, "intr 0\nctxt %lu\nbtime %ld\nprocesses %lu\nprocs_running %u\nprocs_blocked 0\n",
		    busy.switches, (clock_realtime() - clock_monotonic()) / NS_PER_SEC, totals->forks, running_tasks());
	text_printf(out, "softirq 0 0 0 0 0 0 0 0 0 0 0\n");
}

void show_uptime(const struct view *view, struct text *out)
{
	struct usage busy = usage_totals();
	long up = ticks_from_ktime(clock_monotonic()), idle = ticks_from_ktime(idle_time(&busy));
	text_printf(out, "%ld.%02ld %ld.%02ld\n", up / USER_HZ, up % USER_HZ, idle / USER_HZ, idle % USER_HZ);
}

/* Nothing samples the load, so an idle sandbox stays asleep: the time since the last question counts as one sample. */
void load_averages(double loads[3])
{
	static const int minutes[3] = {1, 5, 15};
	static double averages[3];
	static ktime_t asked, busy_by_then;
	ktime_t elapsed = clock_monotonic() - asked;
	if (elapsed >= NS_PER_SEC) {
		struct usage usage = usage_totals();
		ktime_t busy = usage.user_time + usage.system_time;
		double load = (double)(busy - busy_by_then) / elapsed;
		for (int i = 0; i < 3; i++)
			averages[i] = load + (averages[i] - load) * exp(-elapsed / (60.0 * NS_PER_SEC * minutes[i]));
		asked += elapsed;
		busy_by_then = busy;
	}
	memcpy(loads, averages, sizeof averages);
}

void show_loadavg(const struct view *view, struct text *out)
{
	double loads[3];
	load_averages(loads);
	text_printf(out, "%.2f %.2f %.2f %u/%u %d\n", loads[0], loads[1], loads[2], running_tasks(),
		    task_totals()->tasks + 1, current_task() ? current_task()->pids->last : 0);
}
