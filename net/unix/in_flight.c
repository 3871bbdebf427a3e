/*
 * Files in flight, and the collection of sockets that only parcels still refer to.
 *
 * A socket can be sent over itself, or round a ring, and then no count ever falls to zero. The collector finds
 * the sockets whose every reference lies in the queue of another such socket, and drops those queues' files.
 */
#include <linux/capability.h>
#include <sys/resource.h>

#include "lib/clock.h"
#include "net/unix/unix.h"

/* Between passes the collector rests this many times as long as the last took, so it cannot hog the kernel. */
#define REST_FACTOR 10

static struct list flying_sockets = LIST_INIT(flying_sockets);
static size_t flying_files;
static bool collection_is_due, is_freeing;

struct passed_files *passed_files_create(size_t capacity)
{
	return heap_alloc(sizeof(struct passed_files) + capacity * sizeof(struct file *));
}

/* Closing a socket frees the sets in its queue, which close more sockets. Only the outermost call works. */
void passed_files_free(struct passed_files *set)
{
	static struct passed_files *doomed;
	for (struct passed_files *next; set; set = next) {
		next = set->next_to_free;
		set->next_to_free = doomed;
		doomed = set;
	}
	if (is_freeing || !doomed)
		return;
	is_freeing = true;
	while ((set = doomed)) {
		doomed = set->next_to_free;
		for (uint32_t i = 0; i < set->count; i++)
			file_put(set->files[i]);
		heap_free(set);
	}
	is_freeing = false;
	unix_collect_soon();
}

bool passed_files_are_being_freed(void)
{
	return is_freeing;
}

static struct unix_socket *unix_of_file(const struct file *file)
{
	struct socket *socket = socket_of_file(file);
	return socket && socket->family == AF_UNIX ? unix_of(socket) : NULL;
}

int unix_files_depart(const struct passed_files *set)
{
	const struct cred *cred = caller_cred();
	if (flying_files > caller_rlimit(RLIMIT_NOFILE) && !cred_capable(cred, CAP_SYS_RESOURCE) &&
	    !cred_capable(cred, CAP_SYS_ADMIN))
		return -ETOOMANYREFS;
	flying_files += set->count;
	for (uint32_t i = 0; i < set->count; i++) {
		struct unix_socket *passed = unix_of_file(set->files[i]);
		if (passed && !passed->in_flight++)
			list_append(&flying_sockets, &passed->in_collector);
	}
	unix_collect_soon();
	return 0;
}

void unix_files_arrive(const struct passed_files *set)
{
	flying_files -= set->count;
	for (uint32_t i = 0; i < set->count; i++) {
		struct unix_socket *passed = unix_of_file(set->files[i]);
		if (passed && !--passed->in_flight)
			list_remove(&passed->in_collector);
	}
}

typedef void parcel_visitor(struct parcel *parcel, void *argument);

static void visit_queue(struct unix_socket *holder, parcel_visitor *visit, void *argument)
{
	list_for_each (parcel, &holder->parcels, struct parcel, link)
		if (parcel->files)
			visit(parcel, argument);
}

/* Visits the parcels with files that a socket keeps alive: a listener's are in its unaccepted connections. */
static void visit_parcels(struct unix_socket *holder, parcel_visitor *visit, void *argument)
{
	visit_queue(holder, visit, argument);
	list_for_each (served, &holder->unaccepted, struct unix_socket, in_listener)
		visit_queue(served, visit, argument);
}

static void discount_references(struct parcel *parcel, void *unused)
{
	for (uint32_t i = 0; i < parcel->files->count; i++) {
		struct unix_socket *passed = unix_of_file(parcel->files->files[i]);
		if (passed)
			passed->held_from_outside--;
	}
}

static void move_to(struct list *list, struct unix_socket *moved)
{
	list_remove(&moved->in_collector);
	list_append(list, &moved->in_collector);
}

static void keep_alive(struct parcel *parcel, void *reachable)
{
	for (uint32_t i = 0; i < parcel->files->count; i++) {
		struct unix_socket *passed = unix_of_file(parcel->files->files[i]);
		if (passed && !passed->held_from_outside++)
			move_to(reachable, passed);
	}
}

static void confiscate_files(struct parcel *parcel, void *argument)
{
	struct passed_files **doomed = argument;
	parcel->files->next_to_free = *doomed;
	*doomed = parcel->files;
	parcel->files = NULL;
}

/* Returns the chain of sets that nobody can receive any more. */
static struct passed_files *find_garbage(void)
{
	list_for_each (flying, &flying_sockets, struct unix_socket, in_collector)
		flying->held_from_outside = flying->socket.file->refs;
	list_for_each (flying, &flying_sockets, struct unix_socket, in_collector)
		visit_parcels(flying, discount_references, NULL);

	struct list reachable = LIST_INIT(reachable);
	list_for_each (flying, &flying_sockets, struct unix_socket, in_collector)
		if (flying->held_from_outside)
			move_to(&reachable, flying);
	/* The list grows while it is walked. */
	for (struct list *link = reachable.next; link != &reachable; link = link->next)
		visit_parcels(container_of(link, struct unix_socket, in_collector), keep_alive, &reachable);

	struct passed_files *doomed = NULL;
	list_for_each (flying, &flying_sockets, struct unix_socket, in_collector)
		visit_parcels(flying, confiscate_files, &doomed);
	list_splice(&flying_sockets, &reachable);
	for (const struct passed_files *set = doomed; set; set = set->next_to_free)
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
