#include "fs/hostfs/node.h"

#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include "lib/charge.h"

enum { FEWEST_DESCRIPTORS = 16, BOUNCE_BYTES = 128 << 10 };

static struct list closable = LIST_INIT(closable); /* open and not held, oldest first */
static uint32_t budget = 512, open_count, held_count;
/* Gathers scattered guest pages, so that they take one host call. */
static char bounce[BOUNCE_BYTES];

void host_node_set_budget(uint32_t descriptors)
{
	budget = MAX(descriptors, FEWEST_DESCRIPTORS);
}

static void drop_descriptor(struct host_node *node)
{
	if (!node->file)
		return;
	list_remove(&node->by_age);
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

static void mark_used(struct host_node *node)
{
	list_remove(&node->by_age);
	if (!node->holds)
		list_append(&closable, &node->by_age);
}

int host_node_supply(struct host_node *node, int fd, bool writable)
{
	struct host_file *file = host_file_adopt(fd, writable);
	if (!file) {
		close(fd);
		return -ENOMEM;
	}
	drop_descriptor(node);
	if (open_count >= budget && !list_empty(&closable))
		drop_descriptor(container_of(closable.next, struct host_node, by_age));
	node->file = file;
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
	node->is_folder = S_ISDIR(status->st_mode);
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
	if (host_node_supply(top, fd, writable && !top->is_folder) < 0) {
		host_node_put(top);
		return -ENOMEM;
	}
	*node = top;
	return 0;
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

/* The name was a regular file when it was looked up. If the host has put a FIFO there since, this does not wait. */
static int open_below_parent(struct host_node *node, bool writable)
{
	int flags = node->is_folder ? O_PATH | O_DIRECTORY : (writable ? O_RDWR : O_RDONLY) | O_NONBLOCK | O_NOCTTY;
	int fd = openat(host_file_fd(node->parent->file), node->name, flags | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return errno == EMFILE ? -ENFILE : errno == ELOOP ? -ESTALE : -errno;
	if (!node->is_folder || node->is_exact) {
		struct stat status;
		if (stat_descriptor(fd, &status) || (!node->is_folder && !S_ISREG(status.st_mode)) ||
		    (node->is_exact && !host_node_is(node, &status))) {
			close(fd);
			return -ESTALE;
		}
		node->size = status.st_size;
	}
	mark_used(node->parent);
	return host_node_supply(node, fd, writable);
}

int host_node_open(struct host_node *node, bool writable)
{
	if (likely(node->file && (!writable || host_file_is_writable(node->file)))) {
		mark_used(node);
		return host_file_fd(node->file);
	}
	if (!node->parent)
		return -EROFS;
	struct host_node *at = node;
	for (; !at->parent->file; at = at->parent)
		at->parent->below = at;
	for (; at != node; at = at->below) {
		int fd = open_below_parent(at, false);
		if (fd < 0)
			return fd;
	}
	return open_below_parent(node, writable);
}

int host_node_hold(struct host_node *node)
{
	if (!node->holds && held_count >= budget - budget / 4)
		return -ENFILE;
	int fd = host_node_open(node, false);
	if (fd < 0)
		return fd;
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
	if (fd >= 0 && fstatfs(fd, &filesystem) == 0) {
		node->knows_mount = true;
		node->is_on_noexec_mount = filesystem.f_flags & ST_NOEXEC;
	}
	return node->is_on_noexec_mount;
}

/* A host procfs inside a granted tree would show the sentry itself, memory and all. */
static int check_filesystem(int dir_fd, const char *name, dev_t device)
{
	static dev_t last_allowed;
	if (device == last_allowed)
		return 0;
	int fd = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	struct stat status;
	struct statfs filesystem;
	bool is_allowed = stat_descriptor(fd, &status) == 0 && status.st_dev == device &&
			  fstatfs(fd, &filesystem) == 0 && filesystem.f_type != PROC_SUPER_MAGIC;
	close(fd);
	if (is_allowed)
		last_allowed = device;
	return is_allowed ? 0 : -EACCES;
}

int host_node_stat_child(struct host_node *folder, const char *name, struct stat *status)
{
	int fd = host_node_open(folder, false);
	int error = fd < 0 ? fd : (int)host_result(fstatat(fd, name, status, AT_SYMLINK_NOFOLLOW));
	return error || status->st_dev == folder->device ? error : check_filesystem(fd, name, status->st_dev);
}

int host_node_stat(struct host_node *node, struct stat *status)
{
	if (node->file)
		return stat_descriptor(host_file_fd(node->file), status);
	int error = host_node_stat_child(node->parent, node->name, status);
	return !error && !host_node_is(node, status) ? -ESTALE : error;
}

int host_node_readlink(struct host_node *folder, const char *name, struct text *target)
{
	int fd = host_node_open(folder, false);
	long length = fd < 0 ? fd : host_result(readlinkat(fd, name, bounce, PATH_MAX - 1));
	if (length <= 0)
		return (int)length ?: -ENOENT;
	text_append(target, bounce, length);
	return target->failed ? -ENOMEM : 0;
}

/* Sets *wanted to how much it asked the host for. */
static ssize_t read_some(int fd, struct iter *to, int64_t offset, size_t *wanted)
{
	void *span;
	ssize_t size = iter_span(to, to->left, true, &span);
	bool in_place = size > 0 && size >= MIN(to->left, BOUNCE_BYTES / 4);
	*wanted = in_place ? size : MIN(to->left, BOUNCE_BYTES);
	size = host_result(pread(fd, in_place ? span : bounce, *wanted, offset));
	if (size <= 0)
		return size;
	if (!in_place)
		return iter_put(to, bounce, size);
	iter_advance(to, size);
	return size;
}

ssize_t host_node_read(struct host_node *node, struct iter *to, int64_t offset)
{
	int fd = host_node_open(node, false);
	if (fd < 0)
		return fd;
	ssize_t total = 0;
	while (to->left) {
		size_t wanted = 0;
		ssize_t size = read_some(fd, to, offset + total, &wanted);
		if (size < 0)
			return total ?: size;
		total += size;
		if (!size || size < wanted)
			break;
	}
	return total;
}

ssize_t host_node_write(struct host_node *node, struct iter *from, int64_t offset, bool append)
{
	int fd = host_node_open(node, true);
	if (fd < 0)
		return fd;
	ssize_t total = 0;
	while (from->left) {
		struct iter ahead = *from;
		ssize_t wanted = iter_get(&ahead, bounce, MIN(from->left, BOUNCE_BYTES));
		if (wanted <= 0)
			return total ?: wanted;
		struct iovec buffer = {bounce, wanted};
		ssize_t size = host_result(pwritev2(fd, &buffer, 1, offset + total, append ? RWF_APPEND : 0));
		if (size < 0)
			return total ?: size;
		iter_advance(from, size);
		total += size;
		if (size < wanted)
			break;
	}
	return total;
}
