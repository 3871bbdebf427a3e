/* Requests that make, move and remove names, and the reading of directories. */
#include "runtime/charge.h"
#include "sentry/control/request.h"

struct name_sink {
	struct dir_sink sink;
	char *name;
};

static bool take_one_name(struct dir_sink *sink, const char *name, size_t length, uint64_t ino, uint8_t type,
			  int64_t next_position)
{
	char *taken = container_of(sink, struct name_sink, sink)->name;
	if (taken[0])
		return false;
	bool is_dots = length <= 2 && memcmp(name, "..", length) == 0;
	if (!is_dots && length <= NAME_MAX) {
		memcpy(taken, name, length);
		taken[length] = '\0';
	}
	return true;
}

int next_name(struct file *directory, char name[NAME_MAX + 1])
{
	FIBER_LOCAL(struct name_sink, sink);
	*sink = (struct name_sink){{take_one_name}, name};
	name[0] = '\0';
	int error = directory->ops->list ? directory->ops->list(directory, &sink->sink) : 0;
	return name[0] ? 1 : MIN(error, 0);
}

/* What is in the way of a parent shows when the last name is made. */
int make_parents(char *path)
{
	int error = 0;
	for (char *slash = path; !error && *slash && (slash = strchr(slash + 1, '/')) && slash[strspn(slash, "/")];) {
		*slash = '\0';
		error = vfs_mkdir(NULL, path, 0777);
		*slash = '/';
		if (error == -EEXIST)
			error = 0;
	}
	return error;
}

int serve_make_directory(struct request *request)
{
	AUTO_PATH struct path existing = {0};
	int error = make_parents(request->path) ?: vfs_mkdir(NULL, request->path, 0777);
	uint8_t made = !error;
	if (error == -EEXIST && vfs_lookup(NULL, request->path, LOOKUP_FOLLOW | LOOKUP_DIRECTORY, &existing) == 0)
		error = 0;
	return error ?: request_reply(request, &made, sizeof made);
}

int serve_rename(struct request *request)
{
	return vfs_rename(NULL, request->path, NULL, request->second_path, 0);
}

/* A directory that is being emptied. The guest chooses how deep these go, so they are on the heap. */
struct level {
	struct level *parent;
	struct file *directory;
	char name[]; /* in its parent; for the first, a whole path */
};

static const struct path *directory_of(const struct level *level)
{
	return level ? &level->directory->path : NULL;
}

static int descend(struct level **top, const char *name)
{
	struct level *level = heap_alloc(sizeof *level + strlen(name) + 1);
	int error =
		level ? vfs_open(directory_of(*top), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0, &level->directory)
		      : -ENOMEM;
	if (error) {
		heap_free(level);
		return error;
	}
	level->parent = *top;
	memcpy(level->name, name, strlen(name) + 1);
	*top = level;
	return 0;
}

static void ascend(struct level **top)
{
	struct level *level = *top;
	*top = level->parent;
	file_put(level->directory);
	heap_free(level);
}

/* rmdir refuses ".", the root and mount points by other errors, so those are never emptied. Nor is "..". */
static int remove_or_descend(struct level **top, const char *name)
{
	AUTO_PATH struct path path = {0};
	int error = vfs_lookup(directory_of(*top), name, 0, &path);
	if (error || !S_ISDIR(path_inode(&path)->mode))
		return error ?: vfs_unlink(directory_of(*top), name);
	error = vfs_rmdir(directory_of(*top), name);
	const char *last = strrchr(name, '/');
	bool names_parent = last && strncmp(last, "/..", 4) == 0;
	return error == -ENOTEMPTY && !names_parent ? descend(top, name) : error;
}

static int remove_next(struct level **top)
{
	char name[NAME_MAX + 1];
	int result = next_name((*top)->directory, name);
	if (result > 0) {
		result = remove_or_descend(top, name);
	} else if (result == 0) {
		result = vfs_rmdir(directory_of((*top)->parent), (*top)->name);
		ascend(top);
	}
	return result == -ENOENT ? 0 : result; /* The guest was quicker. */
}

int serve_remove(struct request *request)
{
	/* With a final slash, a link would be followed. */
	for (size_t end = strlen(request->path); end > 1 && request->path[end - 1] == '/';)
		request->path[--end] = '\0';
	struct level *top = NULL;
	int error = remove_or_descend(&top, request->path);
	while (!error && top)
		error = request_goes_on(request) ? remove_next(&top) : -ECANCELED;
	while (top)
		ascend(&top);
	return error;
}
