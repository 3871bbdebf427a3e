#include "runtime/worker.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include "lib/list.h"
#include "runtime/cpu_time.h"
#include "runtime/fiber.h"
#include "runtime/loop.h"

enum { MAX_THREADS = 4, THREAD_STACK_BYTES = 128 * 1024 };

struct job {
	struct list link;
	void (*run)(void *argument);
	void *argument;
	struct fiber *fiber;
	ktime_t cpu_time;
	bool done; /* the kernel thread's */
};

/* The lock guards the two lists. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t job_queued = PTHREAD_COND_INITIALIZER;
static struct list queued = LIST_INIT(queued), finished = LIST_INIT(finished);
static int thread_count, jobs_in_flight;
static struct watch completion = {.fd = -1};

static void *work(void *unused)
{
	pthread_mutex_lock(&lock);
	for (;;) {
		struct job *job = list_first(&queued, struct job, link);
		if (!job) {
			pthread_cond_wait(&job_queued, &lock);
			continue;
		}
		list_remove(&job->link);
		pthread_mutex_unlock(&lock);
		ktime_t before = host_cpu_time(CLOCK_THREAD_CPUTIME_ID);
		job->run(job->argument);
		job->cpu_time = host_cpu_time(CLOCK_THREAD_CPUTIME_ID) - before;
		pthread_mutex_lock(&lock);
		list_append(&finished, &job->link);
		eventfd_write(completion.fd, 1);
	}
	return NULL;
}

static void collect_finished(struct watch *watch, uint32_t events)
{
	pthread_mutex_lock(&lock);
	list_for_each (job, &finished, struct job, link) {
		list_remove(&job->link);
		job->done = true;
		fiber_add_run_time(job->fiber, job->cpu_time);
		fiber_wake(job->fiber);
	}
	pthread_mutex_unlock(&lock);
}

int worker_init(void)
{
	completion = (struct watch){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .ready = collect_finished};
	return completion.fd < 0 ? -errno : loop_watch_input(&completion);
}

static void add_thread(void)
{
	pthread_attr_t attributes;
	pthread_t thread;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
	thread_count += pthread_create(&thread, &attributes, work, NULL) == 0;
	pthread_attr_destroy(&attributes);
}

void worker_run(void (*run)(void *argument), void *argument)
{
	FIBER_LOCAL(struct job, job);
	*job = (struct job){.run = run, .argument = argument, .fiber = fiber_current()};
	if (job->fiber && completion.fd >= 0 && jobs_in_flight >= thread_count && thread_count < MAX_THREADS)
		add_thread();
	if (!job->fiber || !thread_count) {
		run(argument);
		return;
	}
	jobs_in_flight++;
	pthread_mutex_lock(&lock);
	list_append(&queued, &job->link);
	pthread_mutex_unlock(&lock);
	pthread_cond_signal(&job_queued);
	while (!job->done)
		fiber_park();
	jobs_in_flight--;
}
