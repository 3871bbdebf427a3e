/* Usage: growth KIND COUNT. Makes COUNT things of a kind, then prints the seconds that one operation among them takes.
 */
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "line %d: %s: %m\n", __LINE__, #condition); \
			exit(1); \
		} \
	} while (0)

enum { PAGE = 4096, OPERATIONS = 10000, MOST = 100000 };

static const char *name_of(long index)
{
	static char name[32];
	snprintf(name, sizeof name, "file-%ld", index);
	return name;
}

static void make_file(long index)
{
	CHECK(close(creat(name_of(index), 0600)) == 0);
}

static void replace_file(long index)
{
	struct stat status;
	CHECK(stat(name_of(index), &status) == 0 && unlink(name_of(index)) == 0);
	make_file(index);
}

static char *areas[MOST];

/* Two pages with different rights, so that neighbours never merge. */
static void make_mapping(long index)
{
	areas[index] = mmap(NULL, 2L * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(areas[index] != MAP_FAILED && mprotect(areas[index], PAGE, PROT_NONE) == 0);
	areas[index][PAGE] = 1;
}

static void replace_mapping(long index)
{
	CHECK(munmap(areas[index], 2L * PAGE) == 0);
	make_mapping(index);
}

static int fds[MOST], set = -1;

static void make_descriptor(long index)
{
	fds[index] = eventfd(0, 0);
	CHECK(fds[index] >= 0);
}

static void replace_descriptor(long index)
{
	CHECK(close(fds[index]) == 0);
	make_descriptor(index);
}

static void make_epoll_entry(long index)
{
	if (set < 0)
		set = epoll_create1(0);
	make_descriptor(index);
	CHECK(epoll_ctl(set, EPOLL_CTL_ADD, fds[index], &(struct epoll_event){EPOLLIN, {.u64 = index}}) == 0);
}

static void use_epoll_entry(long index)
{
	struct epoll_event event;
	CHECK(eventfd_write(fds[index], 1) == 0 && epoll_wait(set, &event, 1, -1) == 1 && event.data.u64 == index);
	CHECK(close(fds[index]) == 0);
	make_epoll_entry(index);
}

static sem_t turns[MOST], answered;

static void *answer(void *turn)
{
	for (;;)
		CHECK(sem_post(&answered) == 0 && sem_wait(turn) == 0);
}

static void make_thread(long index)
{
	pthread_t thread;
	pthread_attr_t small;
	CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 16L * PAGE) == 0);
	CHECK((index || sem_init(&answered, 0, 0) == 0) && sem_init(&turns[index], 0, 0) == 0);
	CHECK(pthread_create(&thread, &small, answer, &turns[index]) == 0 && sem_wait(&answered) == 0);
}

static void wake_thread(long index)
{
	CHECK(sem_post(&turns[index]) == 0 && sem_wait(&answered) == 0);
}

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*make)(long), (*use)(long);
	} kinds[] = {
		{"files", make_file, replace_file},
		{"mappings", make_mapping, replace_mapping},
		{"descriptors", make_descriptor, replace_descriptor},
		{"threads", make_thread, wake_thread},
		{"epoll", make_epoll_entry, use_epoll_entry},
	};
	long count = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
	struct rlimit files;
	CHECK(count > 0 && count <= MOST && getrlimit(RLIMIT_NOFILE, &files) == 0);
	CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0);
	for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
		if (strcmp(argv[1], kinds[i].name) != 0)
			continue;
		for (long index = 0; index < count; index++)
			kinds[i].make(index);
		unsigned seed = 1;
		double began = now();
		for (int done = 0; done < OPERATIONS; done++)
			kinds[i].use(rand_r(&seed) % count);
		printf("%g\n", (now() - began) / OPERATIONS);
		return 0;
	}
	return 2;
}
