/* The life of a stub: forked ahead of need, handed out once, killed, reaped. */
#include "platform/stub/stub.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/log.h"
#include "platform/mailbox/mailbox.h"
#include "platform/mailbox/pacing.h"
#include "platform/stub/filter.h"
#include "platform/stub/ring.h"
#include "platform/stub/spawner.h"
#include "runtime/charge.h"
#include "runtime/loop.h"

/* What the host spends on an empty process: the mapper, its address space, page tables and first mappings. */
#define HOST_PROCESS_BYTES (HOST_THREAD_BYTES + 64 * 1024UL)
enum { SPARE_STUBS = 2 };
/* Carriers that wait for an answer spin for well under a millisecond. */
#define MAX_IDLE_USER_TIME (100 * NS_PER_MS)
/* A host that was itself stopped may charge the whole stop to a thread that spun, so no one reading is proof. */
#define MAX_IDLE_USER_TIME_PER_CHECK (MAX_IDLE_USER_TIME / 2)
/* The mapper works for an idle process too, when others change files that it maps. Far more than a call takes. */
#define USER_TIME_PER_TICKET (10 * NS_PER_US)
/* The host's kinds of processor clock. */
enum { CPUCLOCK_VIRT = 1, CPUCLOCK_SCHED = 2 };

struct stub_status *stub_status;
static const struct stub_user *user;
static struct stub spawner;
static struct tree by_pid;
static struct stub *forking; /* the spawner makes one at a time */
static struct list spares = LIST_INIT(spares);
static unsigned spare_count, dying_count, customers, handed_out;
static int fork_error;
static ktime_t host_tick, reaped_cpu_time;
static struct waiter spawner_waiter;
static struct waitq stubs_changed = WAITQ_INIT(stubs_changed);

static clockid_t process_clock(pid_t pid, int kind)
{
	return (clockid_t)(~(uint32_t)pid << 3 | kind);
}

static void free_stub(struct stub *stub)
{
	user->dispose(stub);
	ring_close(stub);
	uncharge(HOST_PROCESS_BYTES);
	heap_free(stub);
}

static struct stub *new_stub(void)
{
	if (!charge(HOST_PROCESS_BYTES))
		return NULL;
	struct stub *stub = heap_alloc(user->size);
	if (!stub) {
		uncharge(HOST_PROCESS_BYTES);
		return NULL;
	}
	list_init(&stub->link);
	guest_meter_init(&stub->meter);
	stub->meter.lag = host_tick;
	if (ring_open(stub) && user->prepare(stub)) {
		stub_leave_waking_to_carrier(stub); /* the mapper is born awake */
		list_remove(&stub->busy_link);
		return stub;
	}
	free_stub(stub);
	return NULL;
}

/* A sandbox that never forks pays for no spares. */
static void fork_if_wanted(void)
{
	unsigned wanted = MAX(customers, handed_out > 1 ? SPARE_STUBS : !handed_out);
	if (forking || spare_count >= wanted || fork_error)
		return;
	forking = new_stub();
	if (!forking) {
		fork_error = -ENOMEM;
		return;
	}
	spawner.progress->child = 0;
	uint64_t pid_address = STUB_BASE + STUB_PROGRESS + offsetof(struct stub_progress, child);
	uint64_t ring_offset = (uint64_t)forking->ring_page << PAGE_SHIFT;
	ring_push(&spawner, (struct host_call){SYS_clone,
					       {CLONE_AS_STUB, 0, pid_address, 0, pool_fd(), ring_offset},
					       .child = CHILD_STUB});
	ring_ask_for_receipt(&spawner);
}

/* The host writes the pid before the child can run, let alone die. No guest can reach that page. */
static void learn_pid(void)
{
	pid_t pid = forking && !forking->pid ? __atomic_load_n(&spawner.progress->child, __ATOMIC_ACQUIRE) : 0;
	if (pid) {
		forking->pid = pid;
		forking->meter.clock = process_clock(pid, CPUCLOCK_SCHED);
		tree_insert(&by_pid, &forking->by_pid, pid);
	}
}

static void finish_fork(struct waiter *waiter, uint32_t events)
{
	if (!forking || !ring_is_settled(&spawner))
		return;
	learn_pid();
	if (forking->pid && !forking->reaped) {
		list_append(&spares, &forking->link);
		spare_count++;
	} else {
		free_stub(forking);
		fork_error = -EAGAIN;
	}
	forking = NULL;
	fork_if_wanted();
	waitq_wake(&stubs_changed, WAKE_ANY);
}

int stub_create(struct space **space)
{
	customers++;
	fork_error = 0;
	for (fork_if_wanted(); list_empty(&spares) && !fork_error; fork_if_wanted()) {
		waitq_park(&stubs_changed);
		if (fork_error == -ENOMEM) /* the event loop's try: ours may use the reserve */
			fork_error = 0;
	}
	customers--;
	struct stub *stub = list_first(&spares, struct stub, link);
	if (!stub)
		return fork_error;
	list_remove(&stub->link);
	spare_count--;
	handed_out++;
	fork_if_wanted();
	*space = &stub->space;
	return 0;
}

void stub_kill(struct stub *stub)
{
	if (!stub->reaped)
		kill(stub->pid, SIGKILL);
}

void stub_destroy(struct space *space)
{
	struct stub *stub = stub_of(space);
	if (stub->reaped) {
		free_stub(stub);
		return;
	}
	stub->destroyed = space->lost = true;
	dying_count++;
	stub_kill(stub);
}

/* The host reports a process only when all its threads are gone. */
static void bury(struct stub *stub, const struct rusage *usage)
{
	ktime_t used = (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * NS_PER_SEC +
		       (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * NS_PER_US;
	stub->meter.clock = 0;
	stub->meter.reading = MAX(stub->meter.reading, used);
	reaped_cpu_time += stub->meter.reading;
	tree_remove(&by_pid, &stub->by_pid);
	stub->reaped = stub->space.lost = true;
	bool is_spare = !list_empty(&stub->link);
	list_remove(&stub->link);
	spare_count -= is_spare;
	dying_count -= stub->destroyed;
	user->lost(stub);
	waitq_wake(&stub->progressed, WAKE_ANY);
	if (stub->destroyed || is_spare)
		free_stub(stub);
	waitq_wake(&stubs_changed, WAKE_ANY);
}

static void reap(void)
{
	int status;
	struct rusage usage;
	for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0;) {
		if (pid == spawner.pid)
			panic("the host ended the stub spawner (status %#x); Linux 5.11 or later is needed", status);
		learn_pid();
		struct stub *stub = tree_entry(tree_find(&by_pid, pid), struct stub, by_pid);
		if (stub)
			bury(stub, &usage);
		else if (user->thread_changed)
			user->thread_changed(pid, status);
	}
}

bool stubs_reclaim(void)
{
	enum { MAX_ROUNDS = 2000 };
	bool waited = false;
	for (int round = 0; round < MAX_ROUNDS && (rings_hurry_pages() || dying_count); round++) {
		waited = true;
		fiber_pause(NS_PER_MS / 4);
	}
	return waited;
}

void stub_measure(struct space *space)
{
	struct cpu_meter *meter = &stub_of(space)->meter;
	cpu_meter_update(meter);
	space->surplus += meter->surplus;
	meter->surplus = 0;
}

ktime_t stubs_measure(void)
{
	ktime_t total = reaped_cpu_time + host_cpu_time(process_clock(spawner.pid, CPUCLOCK_SCHED));
	for (struct tree_node *node = tree_first(&by_pid); node; node = tree_next(node)) {
		struct cpu_meter *meter = &tree_entry(node, struct stub, by_pid)->meter;
		cpu_meter_update(meter);
		total += meter->reading;
	}
	return total;
}

/* Stopping the process instead would stop its mapper, which other processes' syscalls may be waiting for. */
bool stub_enforce_idle(struct space *space)
{
	struct stub *stub = stub_of(space);
	if (space->lost)
		return true;
	ktime_t user_time = host_cpu_time(process_clock(stub->pid, CPUCLOCK_VIRT));
	ktime_t gain = MIN(user_time - stub->checked_user_time, MAX_IDLE_USER_TIME_PER_CHECK);
	gain -= (ktime_t)(stub->last_ticket - stub->checked_ticket) * USER_TIME_PER_TICKET;
	stub->idle_user_time = space->has_run ? 0 : MAX(stub->idle_user_time + gain, 0);
	stub->checked_user_time = user_time;
	stub->checked_ticket = stub->last_ticket;
	space->has_run = space->running != 0;
	if (stub->idle_user_time <= MAX_IDLE_USER_TIME)
		return true;
	stub_kill(stub);
	return false;
}

static void reap_children(struct watch *watch, uint32_t events)
{
	doorbell_drain(watch, events);
	reap();
}

static bool watch_doorbell_and_children(void)
{
	static struct watch children = {.ready = reap_children};
	sigset_t child_signal;
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &child_signal, NULL);
	int ends[2];
	if (!doorbell_open(ends) || ends[0] == DOORBELL_FD || dup2(ends[1], DOORBELL_FD) < 0 ||
	    fcntl(DOORBELL_FD, F_SETPIPE_SZ, DOORBELL_BYTES) < 0)
		return false;
	close(ends[1]);
	children.fd = signalfd(-1, &child_signal, SFD_NONBLOCK | SFD_CLOEXEC);
	return children.fd >= 0 && loop_watch_input(&children) == 0;
}

/* The host often leaves a new process waiting behind its parent while another processor idles. */
static void push_spawner_aside(void)
{
	cpu_set_t others = stub_status->host_cpus;
	CPU_CLR(sched_getcpu(), &others);
	move_host_thread(spawner.pid, &others, &stub_status->host_cpus);
}

const char *stubs_start(const struct stub_user *stub_user)
{
	user = stub_user;
	struct timespec tick = {0};
	clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
	host_tick = tick.tv_nsec;
	pool_start_small();
	pfn_t status_page = pool_alloc(POOL_ZEROED);
	if (!status_page || !ring_open(&spawner))
		return "the memory limit is too small to start; raise --memory";
	stub_status = pool_bytes(status_page);
	sched_getaffinity(0, sizeof stub_status->host_cpus, &stub_status->host_cpus);
	if (!watch_doorbell_and_children())
		return "the host has no descriptors to spare; raise the limit on open files";
	ring_push(&spawner, (struct host_call){SYS_munmap, {0, GUEST_CEILING}}); /* its scaffold */
	spawner_waiter = (struct waiter){.events = WAKE_ANY, .notify = finish_fork};
	waitq_add(&spawner.progressed, &spawner_waiter);
	fork_if_wanted();
	spawner.pid = spawner_start(status_page, spawner.ring_page, user->traced);
	if (spawner.pid < 0)
		return "the host refused a new process; raise the limit on processes";
	push_spawner_aside();
	return NULL;
}
