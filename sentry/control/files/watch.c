/* The request that reports changes below a directory, through an inotify file of its own. */
#include "fs/vfs/notify.h"
#include "lib/tree.h"
#include "runtime/charge.h"
#include "sentry/control/request.h"

#define ARRIVALS (IN_CREATE | IN_MOVED_TO)
#define CHANGES (ARRIVALS | IN_MOVED_FROM | IN_DELETE | IN_MODIFY | IN_ATTRIB)
#define DEPARTURES (IN_DELETE_SELF | IN_MOVE_SELF)

struct directory {
	struct tree_node by_number;
	struct list unread; /* linked until it has been searched for directories */
	char prefix[];	    /* its path below the top with a final slash; empty for the top */
};

struct watcher {
	struct request *request;
	struct path top;
	struct file *inotify;
	struct tree directories;
	struct list unread;
};

static int report(struct watcher *watcher, uint32_t mask, const char *path)
{
	return request_reply_with_strings(watcher->request, &(struct reply_event){mask}, sizeof(struct reply_event),
					  &path, 1);
}

/* Leaves room for a final slash. */
static bool join(const struct directory *directory, const char *name, char path[PATH_MAX])
{
	if (strlen(directory->prefix) + strlen(name) + 2 > PATH_MAX)
		return false;
	stpcpy(stpcpy(path, directory->prefix), name);
	return true;
}

static int find_directory(struct watcher *watcher, const char *below, struct path *path)
{
	return vfs_lookup(&watcher->top, below, LOOKUP_EMPTY | LOOKUP_NO_SYMLINKS | LOOKUP_DIRECTORY, path);
}

static int add_directory(struct watcher *watcher, const char *below)
{
	AUTO_PATH struct path path = {0};
	uint32_t mask = CHANGES | IN_MASK_CREATE | IN_EXCL_UNLINK | (below[0] ? 0 : DEPARTURES);
	int number =
		find_directory(watcher, below, &path) ?: inotify_watch(watcher->inotify, &path, IN_EXCL_UNLINK | mask);
	if (number < 0)
		return number;
	struct directory *directory = heap_alloc(sizeof *directory + strlen(below) + 2);
	if (!directory)
		return -ENOMEM;
	if (below[0])
		*stpcpy(directory->prefix, below) = '/';
	tree_insert(&watcher->directories, &directory->by_number, number);
	list_init(&directory->unread);
	if (watcher->request->number)
		list_append(&watcher->unread, &directory->unread);
	return 0;
}

/* One that has gone, is watched already or is closed to the user is no failure. */
static int add_subdirectory(struct watcher *watcher, const char *below)
{
	int error = add_directory(watcher, below);
	return error == -ENOMEM || error == -ENOSPC ? error : 0;
}

static void drop_directory(struct watcher *watcher, struct directory *directory)
{
	tree_remove(&watcher->directories, &directory->by_number);
	list_remove(&directory->unread);
	heap_free(directory);
}

static void drop_tree(struct watcher *watcher, const char *below)
{
	size_t length = strlen(below);
	for (struct tree_node *node = tree_first(&watcher->directories), *next; node; node = next) {
		next = tree_next(node);
		struct directory *directory = container_of(node, struct directory, by_number);
		if (strncmp(directory->prefix, below, length) == 0 && directory->prefix[length] == '/') {
			(void)!inotify_unwatch(watcher->inotify, (int)node->key);
			drop_directory(watcher, directory);
		}
	}
}

static int search(struct watcher *watcher, const struct directory *directory, bool is_news)
{
	AUTO_PATH struct path path = {0};
	AUTO_FILE struct file *file = NULL;
	if (find_directory(watcher, directory->prefix, &path) < 0 || vfs_open_path(&path, O_RDONLY, &file) < 0)
		return 0;
	int error = 0;
	for (char name[NAME_MAX + 1], below[PATH_MAX]; !error && next_name(file, name) > 0;) {
		AUTO_PATH struct path entry = {0};
		if (!request_goes_on(watcher->request))
			return -ECANCELED;
		if (!join(directory, name, below) || vfs_lookup(&path, name, 0, &entry) < 0)
			continue;
		bool is_directory = S_ISDIR(path_inode(&entry)->mode);
		error = is_directory ? add_subdirectory(watcher, below) : 0;
		if (!error && is_news)
			error = report(watcher, IN_CREATE | (is_directory ? IN_ISDIR : 0), below);
	}
	return error;
}

/* A new directory may have been filled before its watch began, so what it holds is news. */
static int search_unread(struct watcher *watcher, bool is_news)
{
	int error = 0;
	for (struct directory *directory;
	     !error && (directory = list_first(&watcher->unread, struct directory, unread));) {
		list_remove(&directory->unread);
		error = search(watcher, directory, is_news);
	}
	return error;
}

static int take_event(struct watcher *watcher, const struct inotify_event *event)
{
	if (event->mask & IN_Q_OVERFLOW)
		return report(watcher, IN_Q_OVERFLOW, "");
	struct directory *directory =
		tree_entry(tree_find(&watcher->directories, event->wd), struct directory, by_number);
	if (!directory)
		return 0;
	if (event->mask & (DEPARTURES | IN_IGNORED) && !directory->prefix[0])
		return -ENOENT;
	if (event->mask & IN_IGNORED) {
		drop_directory(watcher, directory);
		return 0;
	}
	char below[PATH_MAX];
	if (!event->len || strncmp(event->name, UPLOAD_DRAFT_PREFIX, strlen(UPLOAD_DRAFT_PREFIX)) == 0)
		return 0;
	if (!join(directory, event->name, below))
		return report(watcher, IN_Q_OVERFLOW, "");
	bool follows = watcher->request->number && event->mask & IN_ISDIR;
	if (follows && event->mask & IN_MOVED_FROM)
		drop_tree(watcher, below);
	int error = follows && event->mask & ARRIVALS ? add_subdirectory(watcher, below) : 0;
	return error ?: report(watcher, event->mask, below) ?: search_unread(watcher, true);
}

static int pass_events_on(struct watcher *watcher)
{
	char events[4096] __attribute__((aligned(8)));
	int error = 0;
	while (!error && request_goes_on(watcher->request)) {
		struct iter to = iter_sentry(events, sizeof events);
		ssize_t size = file_read(watcher->inotify, &to, NULL, IO_NONBLOCK);
		if (size < 0)
			request_await(watcher->request, watcher->inotify->readiness);
		for (ssize_t at = 0; !error && at < size;) {
			const struct inotify_event *event = (const struct inotify_event *)(events + at);
			at += (ssize_t)(sizeof *event + event->len);
			error = take_event(watcher, event);
		}
	}
	return error;
}

int serve_watch(struct request *request)
{
	FIBER_LOCAL(struct watcher, watcher);
	*watcher = (struct watcher){request, .unread = LIST_INIT(watcher->unread)};
	int error = vfs_lookup(NULL, request->path, LOOKUP_FOLLOW | LOOKUP_DIRECTORY, &watcher->top);
	error = error ?: inotify_create(O_NONBLOCK, &watcher->inotify);
	error = error ?: add_directory(watcher, "") ?: search_unread(watcher, false);
	error = error ?: request_reply(request, NULL, 0) ?: pass_events_on(watcher);
	while (watcher->directories.root)
		drop_directory(watcher, container_of(watcher->directories.root, struct directory, by_number));
	file_put(watcher->inotify);
	path_put(&watcher->top);
	return error;
}
