#include "fs/hostfs/node.h"

#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "fs/hostfs/syscall.h"
#include "runtime/charge.h"

enum { FEWEST_DESCRIPTORS = 16 };

static struct list closable = LIST_INIT(closable); /* open and not held, oldest first */
static uint32_t budget = 512, open_count, held_count, writable_count;

void host_node_set_budget(uint32_t descriptors)
{
	budget = MAX(descriptors, FEWEST_DESCRIPTORS);
}

uint32_t host_node_budget(void)
{
	return budget;
}

static void drop_descriptor(struct host_node *node)
{
	if (!node->file)
		return;
	list_remove(&node->by_age);
	writable_count -= host_file_is_writable(node->file);
	host_file_put(node->file);
	node->file = NULL;
	open_count--;
}

void host_node_close(struct host_node *node)
{
	if (!node->holds)
		drop_descriptor(node);
}

void host_nodes_close_all(void)
{
	while (!list_empty(&closable))
		drop_descriptor(container_of(closable.next, struct host_node, by_age));
}

void host_nodes_close_removed(void)
{
	AUTO_FREE struct host_node **directories = heap_array(open_count, sizeof(struct host_node *));
	size_t count = 0;
	list_for_each (node, &closable, struct host_node, by_age) {
		if (directories && node->is_directory)
			directories[count++] = host_node_get(node);
	}
	while (count--) {
		AUTO_HOST_NODE struct host_node *node = directories[count];
		struct stat status;
		if (node->file && host_node_stat(node, &status) == 0 && !status.st_nlink)
			host_node_close(node);
	}
}

static void mark_used(struct host_node *node)
{
	list_remove(&node->by_age);
	if (!node->holds)
		list_append(&closable, &node->by_age);
}

/* Closing a writable descriptor tells the host's watchers that the file is finished, so those go last. */
static void close_oldest(void)
{
	bool spares_writers = held_count + writable_count < budget - budget / 8;
	struct host_node *oldest;
	while (oldest = container_of(closable.next, struct host_node, by_age),
	       spares_writers && host_file_is_writable(oldest->file))
		mark_used(oldest);
	drop_descriptor(oldest);
}

int host_node_supply(struct host_node *node, int fd, bool writable)
{
	struct host_file *file = host_file_adopt(fd, writable);
	if (!file) {
		close(fd);
		return -ENOMEM;
	}
	if (host_device_is_slow(node->device))
		host_file_mark_slow(file);
	drop_descriptor(node);
	if (open_count >= budget && !list_empty(&closable))
		close_oldest();
	node->file = file;
	writable_count += writable;
	open_count++;
	mark_used(node);
	return fd;
}

struct host_node *host_node_create(struct host_node *parent, const char *name, const struct stat *status)
{
	struct host_node *node = heap_alloc(sizeof *node);
	if (!node)
		return NULL;
	node->name = heap_strndup(name, NAME_MAX);
	if (!node->name) {
		heap_free(node);
		return NULL;
	}
	node->refs = 1;
	node->parent = parent;
	if (parent)
		refcount_get(&parent->refs);
	list_init(&node->by_age);
	node->is_directory = S_ISDIR(status->st_mode);
	node->is_public_only = parent && parent->is_public_only;
	node->others_may = status->st_mode & S_IRWXO;
	node->device = status->st_dev;
	node->ino = status->st_ino;
	node->size = status->st_size;
	return node;
}

static int stat_descriptor(int fd, struct stat *status)
{
	return (int)host_result(fstatat(fd, "", status, AT_EMPTY_PATH));
}

int host_node_adopt(int fd, bool writable, struct stat *status, struct host_node **node)
{
	int error = stat_descriptor(fd, status);
	if (!error && !S_ISDIR(status->st_mode) && !S_ISREG(status->st_mode))
		error = -EINVAL;
	struct host_node *top = error ? NULL : host_node_create(NULL, "", status);
	if (!top) {
		close(fd);
		return error ?: -ENOMEM;
	}
	top->holds = 1;
	held_count++;
	if (host_node_supply(top, fd, writable && !top->is_directory) < 0) {
		host_node_put(top);
		return -ENOMEM;
	}
	*node = top;
	return 0;
}

struct host_node *host_node_get(struct host_node *node)
{
	refcount_get(&node->refs);
	return node;
}

void host_node_put(struct host_node *node)
{
	while (node && refcount_put(&node->refs)) {
		struct host_node *parent = node->parent;
		held_count -= node->holds > 0;
		drop_descriptor(node);
		heap_free(node->name);
		heap_free(node);
		node = parent;
	}
}

void host_node_move(struct host_node *node, struct host_node *parent, const char *name)
{
	if (node->parent == parent && strcmp(node->name, name) == 0)
		return;
	char *copy = heap_strndup(name, NAME_MAX);
	if (copy) {
		heap_free(node->name);
		node->name = copy;
	}
	/* The parent changes regardless: a node left behind could become its own ancestor. */
	refcount_get(&parent->refs);
	host_node_put(node->parent);
	node->parent = parent;
}

bool host_node_is(const struct host_node *node, const struct stat *status)
{
	return node->ino == status->st_ino && node->device == status->st_dev;
}

void host_place_init(struct host_place *place, struct host_node *node)
{
	place->directory = host_node_get(node->parent ?: node);
	const char *name = node->parent ? node->name : ".";
	memcpy(place->name, name, strlen(name) + 1);
}

void host_place_end(struct host_place *place)
{
	host_node_put(place->directory);
}

static bool is_open(const struct host_node *node, bool writable)
{
	return node->file && (!writable || host_file_is_writable(node->file));
}

/*
 * Gives a new descriptor for a node whose directory is open. The name was a regular file when it was looked up. If the
 * host has put a FIFO there since, this does not wait.
 */
static int open_at_place(struct host_node *node, const struct host_place *place, bool writable, struct stat *status)
{
	int flags = node->is_directory ? O_PATH | O_DIRECTORY : (writable ? O_RDWR : O_RDONLY) | O_NONBLOCK | O_NOCTTY;
	mark_used(place->directory);
	int fd = (int)HOST_SYSCALL(place->directory, openat, host_file_fd(place->directory->file), place->name,
				   flags | O_NOFOLLOW | O_CLOEXEC);
	if (fd >= 0 && (!node->is_directory || node->is_exact) &&
	    (HOST_SYSCALL(node, newfstatat, fd, "", status, AT_EMPTY_PATH) ||
	     (!node->is_directory && !S_ISREG(status->st_mode)) || (node->is_exact && !host_node_is(node, status)))) {
		close(fd);
		return -ESTALE;
	}
	return fd;
}

static int open_below_parent(struct host_node *node, bool writable)
{
	if (host_node_denies(node, node->is_directory ? S_IXOTH : S_IROTH))
		return -EACCES;
	HOST_PLACE(place, node);
	struct stat status = {.st_size = node->size};
	int fd = open_at_place(node, &place, writable, &status);
	/* Another fiber may have opened it meanwhile, or moved it: then the caller tries again. */
	if (is_open(node, writable) ||
	    (fd < 0 && (node->parent != place.directory || strcmp(node->name, place.name) != 0))) {
		if (fd >= 0)
			close(fd);
		return 0;
	}
	if (fd < 0)
		return fd == -EMFILE ? -ENFILE : fd == -ELOOP ? -ESTALE : fd;
	node->size = status.st_size;
	return host_node_supply(node, fd, writable);
}

int host_node_open(struct host_node *node, bool writable)
{
	while (unlikely(!is_open(node, writable))) {
		if (!node->parent)
			return -EROFS;
		struct host_node *highest = node;
		while (!highest->parent->file)
			highest = highest->parent;
		AUTO_HOST_NODE struct host_node *held = host_node_get(highest);
		int result = open_below_parent(highest, writable && highest == node);
		if (result < 0)
			return result;
	}
	mark_used(node);
	return host_file_fd(node->file);
}

int host_node_open_again(struct host_node *node)
{
	HOST_PLACE(place, node);
	struct stat status;
	int fd = host_node_open(place.directory, false);
	return fd < 0 ? fd : open_at_place(node, &place, false, &status);
}

int host_node_get_file(struct host_node *node, bool writable, struct host_file **file)
{
	int fd = host_node_open(node, writable);
	if (fd >= 0 && node->is_directory)
		fd = (int)HOST_SYSCALL(node, openat, fd, ".", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return fd == -EMFILE ? -ENFILE : fd;
	*file = node->is_directory ? host_file_adopt(fd, false) : host_file_get(node->file);
	if (!*file)
		close(fd);
	return *file ? 0 : -ENOMEM;
}

int host_node_hold(struct host_node *node)
{
	int fd = host_node_open(node, false);
	if (fd < 0)
		return fd;
	if (!node->holds && held_count >= budget - budget / 4)
		return -ENFILE;
	held_count += node->holds++ == 0;
	mark_used(node);
	return fd;
}

void host_node_unhold(struct host_node *node)
{
	held_count -= --node->holds == 0;
	mark_used(node);
}

bool host_node_forbids_exec(struct host_node *node)
{
	struct statfs filesystem;
	int fd = node->knows_mount ? -1 : host_node_open(node, false);
	if (fd >= 0 && HOST_SYSCALL(node, fstatfs, fd, &filesystem) == 0) {
		node->knows_mount = true;
		node->is_on_noexec_mount = filesystem.f_flags & ST_NOEXEC;
	}
	return node->is_on_noexec_mount;
}

/* A host procfs inside a granted tree would show the sentry itself, memory and all. */
static int check_filesystem(struct host_node *directory, const char *name, dev_t device)
{
	static dev_t last_allowed;
	if (device == last_allowed)
		return 0;
	int fd = host_node_open(directory, false);
	fd = fd < 0 ? fd : (int)HOST_SYSCALL(directory, openat, fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return fd;
	struct stat status;
	struct statfs filesystem;
	bool is_allowed = stat_descriptor(fd, &status) == 0 && status.st_dev == device &&
			  HOST_SYSCALL(directory, fstatfs, fd, &filesystem) == 0 &&
			  filesystem.f_type != PROC_SUPER_MAGIC;
	close(fd);
	if (!is_allowed)
		return -EACCES;
	last_allowed = device;
	host_device_identify(device, &filesystem);
	return 0;
}

int host_node_stat_child(struct host_node *directory, const char *name, struct stat *status)
{
	int fd = host_node_open(directory, false);
	int error = fd < 0 ? fd : (int)HOST_SYSCALL(directory, newfstatat, fd, name, status, AT_SYMLINK_NOFOLLOW);
	return error || status->st_dev == directory->device ? error : check_filesystem(directory, name, status->st_dev);
}

int host_node_stat(struct host_node *node, struct stat *status)
{
	if (node->file)
		return (int)HOST_SYSCALL(node, newfstatat, host_file_fd(node->file), "", status, AT_EMPTY_PATH);
	HOST_PLACE(place, node);
	int error = host_node_stat_child(place.directory, place.name, status);
	return !error && !host_node_is(node, status) ? -ESTALE : error;
}

int host_node_readlink(struct host_node *directory, const char *name, struct text *target)
{
	char text[PATH_MAX];
	int fd = host_node_open(directory, false);
	long length = fd < 0 ? fd : HOST_SYSCALL(directory, readlinkat, fd, name, text, sizeof text - 1);
	if (length <= 0)
		return (int)length ?: -ENOENT;
	text_append(target, text, length);
	return target->failed ? -ENOMEM : 0;
}
