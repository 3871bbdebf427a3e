#include "host/image/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/state.h"

#define STORE_NAME "images"
/* Versions lie beside the names, which never start with a dot. */
#define VERSION_PREFIX ".version-"
#define NEW_LINK ".new-name"
#define DEFAULT_TAG ":latest"
#define STORED_SLASH '%'

enum { MAX_NAME_BYTES = 200, FOLDERS_OPEN_AT_ONCE = 8, MAX_ATTEMPTS = 100 };

struct file_name {
	char text[NAME_MAX + 1];
};

static bool is_valid_name(const char *name)
{
	char shown[4 * MAX_NAME_BYTES + 8];
	size_t length = strlen(name);
	return length && length <= MAX_NAME_BYTES && !strchr("./-:", name[0]) && !strchr(name, STORED_SLASH) &&
	       printable(shown, sizeof shown, name, length) == length && memcmp(shown, name, length) == 0;
}

bool store_check_name(const char *name, struct problem *problem)
{
	return is_valid_name(name) ||
	       problem_set(problem,
			   "'%.300s' cannot name an image: use up to %d printable bytes without '%c', "
			   "and do not start with '.', '/', '-' or ':'",
			   name, MAX_NAME_BYTES, STORED_SLASH);
}

static void replace_all(char *text, char from, char to)
{
	while ((text = strchr(text, from)))
		*text = to;
}

static struct file_name link_name(const char *name)
{
	struct file_name link;
	snprintf(link.text, sizeof link.text, "%s", name);
	char *tag = strrchr(link.text, ':');
	if (tag && strcmp(tag, DEFAULT_TAG) == 0)
		*tag = '\0';
	replace_all(link.text, '/', STORED_SLASH);
	return link;
}

static bool read_link(int store, const char *link, struct file_name *version)
{
	ssize_t length = readlinkat(store, link, version->text, sizeof version->text - 1);
	version->text[length < 0 ? 0 : length] = '\0';
	return length > 0;
}

static bool path_in_store(const char *name, char path[PATH_MAX], struct problem *problem)
{
	if (!state_path(STATE_DATA, STORE_NAME, path, problem))
		return false;
	size_t length = strlen(path);
	return snprintf(path + length, PATH_MAX - length, "/%s", name) < PATH_MAX - length ||
	       problem_set(problem, "the path of the image store is too long; set GLOVEBOX_HOME to a shorter one");
}

static bool lock(int fd, int how)
{
	while (flock(fd, how) < 0)
		if (errno != EINTR)
			return false;
	return true;
}

/* Names change, and versions come and go, only under this lock. */
static int lock_store(struct problem *problem)
{
	int store = state_open(STATE_DATA, STORE_NAME, problem);
	if (store >= 0 && !lock(store, LOCK_EX)) {
		problem_set(problem, "cannot lock the image store: %m");
		close_fd(&store);
	}
	return store;
}

static bool hold(struct image_version *version)
{
	version->folder = open(version->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (version->folder >= 0 && !lock(version->folder, LOCK_SH))
		close_fd(&version->folder);
	return version->is_held = version->folder >= 0;
}

void store_release(struct image_version *version)
{
	if (version->is_held)
		close_fd(&version->folder);
	version->is_held = false;
}

static const char *folder_name(const struct image_version *version)
{
	return strrchr(version->path, '/') + 1;
}

bool store_is_current(const char *name, const struct image_version *version)
{
	char link[PATH_MAX];
	struct file_name current;
	return path_in_store(link_name(name).text, link, &(struct problem){0}) && read_link(AT_FDCWD, link, &current) &&
	       strcmp(current.text, folder_name(version)) == 0;
}

/* It does without the store's lock, so that no sandbox waits for a sweep. One that still has its name is whole. */
bool store_find(const char *name, struct image_version *version, struct problem *problem)
{
	char link[PATH_MAX];
	version->is_held = false;
	if (!is_valid_name(name))
		return true;
	if (!path_in_store(link_name(name).text, link, problem))
		return false;
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		struct file_name folder;
		if (!read_link(AT_FDCWD, link, &folder))
			return errno == ENOENT || problem_set(problem, "cannot read %s: %m", link);
		if (!path_in_store(folder.text, version->path, problem))
			return false;
		int error = hold(version) ? 0 : errno;
		if (store_is_current(name, version))
			return !error || problem_set(problem, "cannot open the image %s (%s); import it again", name,
						     strerror(error));
		store_release(version);
	}
	return problem_set(problem, "the image %s keeps being replaced; try again", name);
}

bool store_begin(struct image_version *version, struct problem *problem)
{
	version->is_held = false;
	AUTO_CLOSE int store = lock_store(problem);
	return store >= 0 && path_in_store(VERSION_PREFIX "XXXXXX", version->path, problem) &&
	       ((mkdtemp(version->path) && hold(version)) || problem_set(problem, "cannot make %s: %m", version->path));
}

bool store_commit(const struct image_version *version, const char *name, struct problem *problem)
{
	AUTO_CLOSE int store = store_check_name(name, problem) ? lock_store(problem) : -1;
	if (store < 0)
		return false;
	unlinkat(store, NEW_LINK, 0);
	return (symlinkat(folder_name(version), store, NEW_LINK) == 0 && fsync(store) == 0 &&
		renameat(store, NEW_LINK, store, link_name(name).text) == 0 && fsync(store) == 0) ||
	       problem_set(problem, "cannot store the image %s: %m", name);
}

bool store_remove(const char *name, struct problem *problem)
{
	AUTO_CLOSE int store = store_check_name(name, problem) ? lock_store(problem) : -1;
	if (store < 0)
		return false;
	if (unlinkat(store, link_name(name).text, 0) == 0 && fsync(store) == 0)
		return true;
	return errno == ENOENT ? problem_set(problem, "no image is called %s; " STORE_LIST_ADVICE, name)
			       : problem_set(problem, "cannot remove the image %s: %m", name);
}

struct listing {
	struct dirent **entries;
	int count;
};

static void free_listing(struct listing *listing)
{
	for (int i = 0; i < listing->count; i++)
		free(listing->entries[i]);
	free(listing->entries);
}
#define AUTO_LISTING __attribute__((cleanup(free_listing)))

static int is_name(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static int is_version(const struct dirent *entry)
{
	return strncmp(entry->d_name, VERSION_PREFIX, strlen(VERSION_PREFIX)) == 0;
}

static bool list(int store, int (*wanted)(const struct dirent *), struct listing *listing)
{
	listing->count = scandirat(store, ".", &listing->entries, wanted, alphasort);
	return listing->count >= 0;
}

bool store_list(void (*visit)(const char *name, void *context), void *context, struct problem *problem)
{
	AUTO_CLOSE int store = state_open(STATE_DATA, STORE_NAME, problem);
	AUTO_LISTING struct listing names = {0};
	if (store < 0 || !list(store, is_name, &names))
		return problem_set(problem, "cannot list the images: %m");
	for (int i = 0; i < names.count; i++) {
		replace_all(names.entries[i]->d_name, STORED_SLASH, '/');
		visit(names.entries[i]->d_name, context);
	}
	return true;
}

/* What cannot be removed now is left for the next sweep. */
static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)remove(path);
	return 0;
}

static void remove_if_unused(int store, const char *name)
{
	char path[PATH_MAX];
	AUTO_CLOSE int folder = openat(store, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (folder >= 0 && lock(folder, LOCK_EX | LOCK_NB) && path_in_store(name, path, &(struct problem){0}))
		nftw(path, remove_one, FOLDERS_OPEN_AT_ONCE, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void store_sweep(void)
{
	AUTO_CLOSE int store = lock_store(&(struct problem){0});
	AUTO_LISTING struct listing names = {0}, versions = {0};
	if (store < 0 || !list(store, is_name, &names) || !list(store, is_version, &versions))
		return;
	unlinkat(store, NEW_LINK, 0);
	for (int i = 0; i < names.count; i++) {
		struct file_name named;
		if (!read_link(store, names.entries[i]->d_name, &named) && errno != EINVAL)
			return;
		for (int j = 0; j < versions.count; j++)
			if (strcmp(versions.entries[j]->d_name, named.text) == 0)
				versions.entries[j]->d_name[0] = '\0';
	}
	for (int j = 0; j < versions.count; j++)
		if (versions.entries[j]->d_name[0])
			remove_if_unused(store, versions.entries[j]->d_name);
}
