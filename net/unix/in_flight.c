/*
 * Files in flight, and the collection of sockets that only messages still refer to.
 *
 * A socket can be sent over itself, or round a ring, and then no count ever falls to zero. The collector finds
 * the sockets whose every reference lies in the queue of another such socket, and drops those queues' files.
 * A pass cannot yield, so it looks only at files in flight, whose number is bounded.
 */
#include <linux/capability.h>
#include <sys/resource.h>

#include "net/unix/unix.h"
#include "runtime/clock.h"

/* Between passes the collector rests this many times as long as the last took, so it cannot hog the kernel. */
#define REST_FACTOR 10
#define MAX_FLYING_FILES 32768

/* A fiber that is inside passed_files_free. */
struct freeing {
	struct list link;
	struct fiber *fiber;
	struct passed_files *doomed;
};

static struct list flying_sockets = LIST_INIT(flying_sockets), flying_sets = LIST_INIT(flying_sets);
static struct list freeings = LIST_INIT(freeings);
static size_t flying_files;
static bool collection_is_due;

struct passed_files *passed_files_create(size_t capacity)
{
	return heap_alloc(sizeof(struct passed_files) + capacity * sizeof(struct file *));
}

/* Closing a socket frees the sets in its queue, which close more sockets. Only a fiber's outermost call works. */
void passed_files_free(struct passed_files *set)
{
	if (!set)
		return;
	struct freeing own = {.fiber = fiber_current()}, *outermost = &own;
	list_for_each (freeing, &freeings, struct freeing, link)
		if (freeing->fiber == own.fiber)
			outermost = freeing;
	for (struct passed_files *next; set; set = next) {
		next = set->next_to_free;
		set->next_to_free = outermost->doomed;
		outermost->doomed = set;
	}
	if (outermost != &own)
		return;
	list_append(&freeings, &own.link);
	while ((set = own.doomed)) {
		own.doomed = set->next_to_free;
		for (uint32_t i = 0; i < set->count; i++) {
			file_put(set->files[i]);
			if (own.doomed || i + 1 < set->count)
				fiber_yield_if_due();
		}
		heap_free(set);
	}
	list_remove(&own.link);
	unix_collect_soon();
}

static struct unix_socket *unix_of_file(const struct file *file)
{
	struct socket *socket = socket_of_file(file);
	return socket && socket->family == AF_UNIX ? unix_of(socket) : NULL;
}

int unix_files_depart(struct unix_message *queued, struct unix_socket *receiver)
{
	struct passed_files *set = queued->files;
	const struct cred *cred = caller_cred();
	if (flying_files + set->count > MAX_FLYING_FILES ||
	    (flying_files > caller_rlimit(RLIMIT_NOFILE) && !cred_capable(cred, CAP_SYS_RESOURCE) &&
	     !cred_capable(cred, CAP_SYS_ADMIN))) {
		unix_collect_soon(); /* Some may be garbage. */
		return -ETOOMANYREFS;
	}
	flying_files += set->count;
	set->receiver = receiver;
	set->slot = &queued->files;
	list_append(&flying_sets, &set->in_flight);
	for (uint32_t i = 0; i < set->count; i++) {
		struct unix_socket *passed = unix_of_file(set->files[i]);
		if (passed && !passed->in_flight++)
			list_append(&flying_sockets, &passed->in_collector);
	}
	unix_collect_soon();
	return 0;
}

void unix_files_arrive(struct passed_files *set)
{
	list_remove(&set->in_flight);
	flying_files -= set->count;
	for (uint32_t i = 0; i < set->count; i++) {
		struct unix_socket *passed = unix_of_file(set->files[i]);
		if (passed && !--passed->in_flight)
			list_remove(&passed->in_collector);
	}
}

static void move_to(struct list *list, struct unix_socket *moved)
{
	list_remove(&moved->in_collector);
	list_append(list, &moved->in_collector);
}

/* Leaves in each flying socket the sets that it holds, and the count of its references that no such set explains. */
static void count_outside_references(void)
{
	list_for_each (flying, &flying_sockets, struct unix_socket, in_collector) {
		flying->held_from_outside = flying->socket.file->refs;
		flying->held_sets = NULL;
	}
	list_for_each (set, &flying_sets, struct passed_files, in_flight) {
		struct unix_socket *holder = set->receiver->listener ?: set->receiver;
		if (!holder->in_flight)
			continue;
		set->next_held = holder->held_sets;
		holder->held_sets = set;
		for (uint32_t i = 0; i < set->count; i++) {
			struct unix_socket *passed = unix_of_file(set->files[i]);
			if (passed)
				passed->held_from_outside--;
		}
	}
}

static void keep_alive(const struct unix_socket *holder, struct list *reachable)
{
	for (const struct passed_files *set = holder->held_sets; set; set = set->next_held) {
		for (uint32_t i = 0; i < set->count; i++) {
			struct unix_socket *passed = unix_of_file(set->files[i]);
			if (passed && !passed->held_from_outside++)
				move_to(reachable, passed);
		}
	}
}

/* Returns the chain of sets that nobody can receive any more. */
static struct passed_files *find_garbage(void)
{
	count_outside_references();
	struct list reachable = LIST_INIT(reachable);
	list_for_each (flying, &flying_sockets, struct unix_socket, in_collector)
		if (flying->held_from_outside)
			move_to(&reachable, flying);
	/* The list grows while it is walked. */
	for (struct list *link = reachable.next; link != &reachable; link = link->next)
		keep_alive(container_of(link, struct unix_socket, in_collector), &reachable);

	struct passed_files *doomed = NULL;
	list_for_each (flying, &flying_sockets, struct unix_socket, in_collector) {
		for (struct passed_files *set = flying->held_sets; set; set = set->next_held) {
			*set->slot = NULL;
			set->next_to_free = doomed;
			doomed = set;
		}
	}
	list_splice(&flying_sockets, &reachable);
	for (struct passed_files *set = doomed; set; set = set->next_to_free)
		unix_files_arrive(set);
	return doomed;
}

static void collect(void *unused)
{
	static ktime_t last_duration;
	ktime_t start = deadline_after(NS_PER_MS + REST_FACTOR * last_duration);
	while (fiber_sleep(start) == 0)
		continue;
	collection_is_due = false;
	start = clock_monotonic();
	struct passed_files *doomed = find_garbage();
	last_duration = clock_monotonic() - start;
	passed_files_free(doomed);
}

void unix_collect_soon(void)
{
	if (!collection_is_due && !list_empty(&flying_sockets))
		collection_is_due = fiber_start(collect, NULL) != NULL;
}
