#include "host/base/state.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"

#define SHARED_RUNTIME "/tmp/glovebox-"
#define ADVICE "set GLOVEBOX_HOME to a folder of your own"

/* The XDG rules say to disregard a relative path. */
static const char *absolute_variable(const char *name)
{
	const char *value = getenv(name);
	return value && value[0] == '/' ? value : NULL;
}

static bool is_ours(const char *path)
{
	struct stat status;
	return stat(path, &status) == 0 && status.st_uid == geteuid();
}

/* These return as snprintf does, or -1 if there is no telling. */
static int print_chosen(const char *home, const char *name, char path[PATH_MAX])
{
	char here[PATH_MAX];
	if (home[0] == '/')
		return snprintf(path, PATH_MAX, "%s/%s", home, name);
	return getcwd(here, sizeof here) ? snprintf(path, PATH_MAX, "%s/%s/%s", here, home, name) : -1;
}

static int print_runtime(const char *name, char path[PATH_MAX])
{
	const char *base = absolute_variable("XDG_RUNTIME_DIR");
	if (base && is_ours(base))
		return snprintf(path, PATH_MAX, "%s/glovebox/%s", base, name);
	return snprintf(path, PATH_MAX, SHARED_RUNTIME "%u/%s", geteuid(), name);
}

static int print_stored(enum state_kind kind, const char *name, char path[PATH_MAX])
{
	const char *base = absolute_variable(kind == STATE_DATA ? "XDG_DATA_HOME" : "XDG_CONFIG_HOME");
	if (base)
		return snprintf(path, PATH_MAX, "%s/glovebox/%s", base, name);
	const char *home = absolute_variable("HOME"), *below = kind == STATE_DATA ? ".local/share" : ".config";
	return home ? snprintf(path, PATH_MAX, "%s/%s/glovebox/%s", home, below, name) : -1;
}

bool state_path(enum state_kind kind, const char *name, char path[PATH_MAX], struct problem *problem)
{
	const char *home = getenv("GLOVEBOX_HOME");
	int length;
	if (home && home[0])
		length = print_chosen(home, name, path);
	else
		length = kind == STATE_RUNTIME ? print_runtime(name, path) : print_stored(kind, name, path);
	return (length >= 0 && length < PATH_MAX) || problem_set(problem, "there is no place for %s; " ADVICE, name);
}

bool state_anchor(struct problem *problem)
{
	const char *home = getenv("GLOVEBOX_HOME");
	char path[PATH_MAX];
	if (!home || !home[0] || home[0] == '/')
		return true;
	if (!state_path(STATE_DATA, "glovebox's files", path, problem))
		return false;
	*strrchr(path, '/') = '\0';
	return setenv("GLOVEBOX_HOME", path, true) == 0 || problem_set(problem, "out of memory");
}

/* Anybody could have made this one, or a link of its name, ahead of us. */
static bool claim_shared_runtime(struct problem *problem)
{
	char path[64];
	struct stat status;
	snprintf(path, sizeof path, SHARED_RUNTIME "%u", geteuid());
	if ((mkdir(path, 0700) < 0 && errno != EEXIST) || lstat(path, &status) < 0)
		return problem_set(problem, "cannot make %s: %m; " ADVICE, path);
	return (S_ISDIR(status.st_mode) && status.st_uid == geteuid() && !(status.st_mode & 022)) ||
	       problem_set(problem, "%s is not yours alone; " ADVICE, path);
}

static bool make_private(int fd, const char *path, struct problem *problem)
{
	struct stat status;
	if (fstat(fd, &status) < 0 || status.st_uid != geteuid())
		return problem_set(problem, "%s belongs to another user; " ADVICE, path);
	return !(status.st_mode & 077) || fchmod(fd, 0700) == 0 ||
	       problem_set(problem, "cannot make %s private: %m; " ADVICE, path);
}

int state_open(enum state_kind kind, const char *name, struct problem *problem)
{
	char path[PATH_MAX];
	if (!state_path(kind, name, path, problem))
		return -1;
	char shared[64];
	int length = snprintf(shared, sizeof shared, SHARED_RUNTIME "%u/", geteuid());
	if (strncmp(path, shared, length) == 0 && !claim_shared_runtime(problem))
		return -1;
	int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC, fd = open(path, flags), error = errno;
	if (fd < 0 && error == ENOENT) {
		make_parent_folders(path, 0700);
		mkdir(path, 0700);
		error = errno;
		fd = open(path, flags);
	}
	if (fd < 0)
		problem_set(problem, "cannot use %s: %s; " ADVICE, path, strerror(error == ENOENT ? EACCES : error));
	else if (!make_private(fd, path, problem))
		close_fd(&fd);
	return fd;
}
