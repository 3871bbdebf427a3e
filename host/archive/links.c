#include "host/archive/links.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "host/archive/destination.h"
#include "host/base/descriptor.h"

/* A link may lead through an older one that a later link replaces, so those that fail are tried again. */
enum { MAX_ROUNDS = 8 };
/* The host follows up to 40 links to judge one, so longer targets would let a guest keep it busy for hours. */
enum { MAX_TARGET_PARTS = 100 };

struct pending_link {
	struct pending_link *next;
	struct timespec mtime;
	int error; /* of the last try; EXDEV if it does not stay inside */
	char *in_tree, *name, *target;
	char path[]; /* from the folder; in_tree and name are its tails, and the target follows it */
};

int open_beneath(int directory, const char *path, int flags, uint64_t resolve)
{
	return open_resolving(directory, path, flags, RESOLVE_BENEATH | resolve);
}

bool symlink_publish(int directory, const char *name, const char *target, struct timespec mtime)
{
	struct hidden_name hidden = hidden_name();
	if (symlinkat(target, directory, hidden.text) < 0)
		return false;
	utimensat(directory, hidden.text, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, mtime}, AT_SYMLINK_NOFOLLOW);
	if (renameat(directory, hidden.text, directory, name) == 0)
		return true;
	int error = errno;
	unlinkat(directory, hidden.text, 0);
	errno = error;
	return false;
}

/* What is left of an absolute path below a directory, or NULL. Repeated slashes and "." in the latter do not count. */
static const char *path_below(const char *directory, const char *path)
{
	for (size_t size; *path == '/' || (!*path && !*directory); directory += size) {
		directory += strspn(directory, "/");
		if (!(size = strcspn(directory, "/")))
			return path + strspn(path, "/");
		if (size == 1 && *directory == '.')
			continue;
		path += strspn(path, "/");
		if (strncmp(path, directory, size) != 0)
			break;
		path += size;
	}
	return NULL;
}

bool links_defer(struct links *links, const struct unpack_options *options, const struct archive_sink *sink,
		 const char *target, struct timespec mtime)
{
	if (options->top_name && !sink->depth) {
		errno = EINVAL; /* What the user named is followed in the guest, so it is no link. */
		return false;
	}
	const char *rest = path_below(options->source, target);
	size_t climbs = rest ? sink->depth - !!options->top_name : 0;
	target = !rest ? target : *rest ? rest : ".";
	struct pending_link *link = malloc(sizeof *link + strlen(sink->path) + 3 * climbs + strlen(target) + 2);
	if (!link)
		return false;
	*link = (struct pending_link){.mtime = mtime, .error = EXDEV};
	char *end = link->target = (char *)mempcpy(link->path, sink->path, strlen(sink->path) + 1);
	for (; climbs; climbs--)
		end = stpcpy(end, "../");
	memcpy(end, target, strlen(target) + 1);
	link->in_tree = link->path + (options->top_name ? strlen(options->top_name) + 1 : 0);
	link->name = link->path + (sink->name - sink->path);
	*(links->last ?: &links->first) = link;
	links->last = &link->next;
	return true;
}

/* Returns 0, EXDEV, or another errno if there is no telling. */
static int judge(const struct links *links, int tree, const struct pending_link *link)
{
	char path[PATH_MAX];
	int parent_size = (int)(link->name - link->in_tree);
	if (link->target[0] == '/')
		return EXDEV;
	size_t parts = 1;
	for (const char *at = link->target; (at = strchr(at, '/')); at++)
		parts++;
	if (parts > MAX_TARGET_PARTS ||
	    snprintf(path, sizeof path, "./%.*s%s", parent_size, link->in_tree, link->target) >= sizeof path)
		return ENAMETOOLONG;
	struct stat status;
	AUTO_CLOSE int found = open_beneath(tree, path, O_PATH, 0);
	if (found < 0 && errno != ENOENT && errno != ENOTDIR)
		return errno == ELOOP ? EXDEV : errno;
	if (found >= 0 && (fstat(found, &status) < 0 ||
			   (!S_ISDIR(status.st_mode) && !inodes_find(&links->written, status.st_dev, status.st_ino))))
		return EXDEV;
	char *last_climb_end = NULL;
	for (char *at = path; (at = strstr(at, "/..")); at += 3)
		if (at[3] == '/' || !at[3])
			last_climb_end = at + 3;
	if (!last_climb_end)
		return 0;
	*last_climb_end = '\0';
	AUTO_CLOSE int climbed = open_beneath(tree, path, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
	return climbed < 0 ? EXDEV : 0;
}

/* Makes or removes the link, and leaves its directory's time as the copy set it. Returns 0 or an errno. */
static int change(int tree, const struct pending_link *link, bool make)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "./%.*s", (int)(link->name - link->in_tree), link->in_tree);
	AUTO_CLOSE int directory = open_beneath(tree, path, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
	struct stat before, there;
	if (directory < 0 || fstat(directory, &before) < 0 ||
	    (make && !symlink_publish(directory, link->name, link->target, link->mtime)))
		return errno;
	if (!make && fstatat(directory, link->name, &there, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(there.st_mode))
		unlinkat(directory, link->name, 0);
	if (link->name != link->path)
		utimensat(directory, ".", (struct timespec[]){{.tv_nsec = UTIME_OMIT}, before.st_mtim}, 0);
	return 0;
}

void links_finish(struct links *links, const struct unpack_options *options)
{
	AUTO_CLOSE int tree = !links->first ? -1
					    : openat(options->folder, options->top_name ?: ".",
						     O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	bool made_some = true;
	for (unsigned round = 0; made_some && round < MAX_ROUNDS; round++) {
		made_some = false;
		for (struct pending_link *link = links->first; link; link = link->next)
			if (link->error)
				made_some |= !(link->error = judge(links, tree, link) ?: change(tree, link, true));
	}
	/* A link that led nowhere when it was made may lead out through a later one. A removal only ends paths. */
	for (struct pending_link *link; (link = links->first); free(link)) {
		links->first = link->next;
		if (!link->error && (link->error = judge(links, tree, link)))
			change(tree, link, false);
		if (link->error == EXDEV)
			copy_log_add(options->log, link->path, 0, "left %s/%s out: it links to %s, outside the copy",
				     options->label, link->path, link->target);
		else if (link->error)
			copy_log_add(options->log, link->path, link->error, "cannot write %s/%s: %s", options->label,
				     link->path, strerror(link->error));
		else if (options->written)
			options->written(options->log, link->path);
	}
	inodes_free(&links->written);
}
