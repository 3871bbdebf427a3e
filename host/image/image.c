#include "host/image/image.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/image/path_walk.h"

static const char *take_string(struct cursor *rest)
{
	const char *string = (const char *)rest->at;
	cursor_take(rest, rest->left ? strnlen(string, rest->left) + 1 : 0);
	return string && !rest->bad && *string ? string : NULL;
}

static int load_settings(struct image *image)
{
	int error = image_index_settings(&image->index, &image->settings);
	if (error || !image->settings.size)
		return error;
	struct cursor rest = cursor_over(image->settings.bytes, image->settings.size);
	image->user = take_string(&rest);
	image->workdir = take_string(&rest);
	image->variables = (const char *)rest.at;
	while (rest.left) {
		const char *variable = take_string(&rest);
		rest.bad |= !variable || variable[0] == '=' || !strchr(variable, '=');
	}
	return rest.bad || (image->workdir && (image->workdir[0] != '/' || strlen(image->workdir) >= PATH_MAX)) ? -EIO
														: 0;
}

static bool open_index(struct image *image, struct problem *problem)
{
	int fd = openat(image->version.folder, IMAGE_INDEX_NAME, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	image->has_index = fd >= 0;
	int error = fd < 0 ? -errno : image_index_open(&image->index, fd) ?: load_settings(image);
	if (error == -EPROTONOSUPPORT)
		return problem_set(problem,
				   "the image %s has format version %u, and this glovebox knows only %d; "
				   "upgrade glovebox, or import the image again",
				   image->name, image->index.header.version, IMAGE_VERSION);
	if (error == -EIO || error == -ENOENT)
		return problem_set(problem, "the image %s is damaged; import it again", image->name);
	return !error || problem_set(problem, "cannot open the image %s: %s", image->name, strerror(-error));
}

static bool is_oci_layout(const char *path)
{
	AUTO_CLOSE int folder = open(path, O_PATH | O_CLOEXEC);
	return faccessat(folder, "oci-layout", F_OK, 0) == 0;
}

static bool open_folder(struct image *image, struct problem *problem)
{
	const char *name = image->name;
	struct stat status;
	if (!realpath(name, image->version.path) || stat(image->version.path, &status) < 0)
		return errno == ENOENT
			       ? problem_set(problem, "no image or folder is called %s; " STORE_LIST_ADVICE, name)
			       : problem_set(problem, "--image %s: %m", name);
	return (S_ISDIR(status.st_mode) && !is_oci_layout(image->version.path)) ||
	       problem_set(problem, "--image %s: not a root folder; import it first: glovebox image import NAME %s",
			   name, name);
}

bool image_acquire(struct image *image, const char *name_or_folder, struct problem *problem)
{
	*image = (struct image){.name = name_or_folder, .variables = ""};
	return store_find(image->name, &image->version, problem) &&
	       (image->version.is_held ? open_index(image, problem) : open_folder(image, problem));
}

void image_release(struct image *image)
{
	if (image->has_index) {
		image_index_close(&image->index);
		close_fd(&image->index.fd);
	}
	text_free(&image->settings);
	bool may_be_last_user = image->version.is_held;
	store_release(&image->version);
	if (may_be_last_user && !store_is_current(image->name, &image->version))
		store_sweep();
	*image = (struct image){0};
}

static int open_stored_file(struct image *image, const char *path)
{
	struct image_index *index = &image->index;
	uint32_t trail[PATH_WALK_MAX_DEPTH] = {IMAGE_ROOT};
	struct image_inode inode;
	struct path_walk walk;
	for (path_walk_start(&walk, path); path_walk_next(&walk);) {
		uint32_t number = trail[walk.depth];
		AUTO_TEXT struct text target = {0};
		if (image_index_inode(index, number, &inode) || image_index_step(index, walk.name, &number, &inode) ||
		    (S_ISLNK(inode.mode) && image_index_target(index, &inode, &target)))
			return -1;
		if (S_ISLNK(inode.mode))
			path_walk_follow(&walk, target.bytes);
		else
			trail[path_walk_enter(&walk)] = number;
	}
	if (walk.error || image_index_inode(index, trail[walk.depth], &inode) || !S_ISREG(inode.mode) || !inode.size)
		return -1;
	return openat(image->version.folder, image_file_name(inode.data).text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
}

static int open_in_root(int root, const char *path, int flags)
{
	return open_resolving(root, path, flags, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

/* Looks first, because merely opening a device may do something. */
static int open_plain_file(const struct image *image, const char *path)
{
	AUTO_CLOSE int root = open(image->version.path, O_PATH | O_CLOEXEC);
	AUTO_CLOSE int place = open_in_root(root, path, O_PATH);
	struct stat status;
	bool is_regular = place >= 0 && fstat(place, &status) == 0 && S_ISREG(status.st_mode);
	return is_regular ? open_in_root(root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY) : -1;
}

bool image_read_file(struct image *image, const char *path, size_t most, struct text *contents)
{
	AUTO_CLOSE int fd = image->has_index ? open_stored_file(image, path) : open_plain_file(image, path);
	return fd >= 0 && read_all(fd, contents, most) && contents->size;
}
