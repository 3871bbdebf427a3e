#include "host/container/record.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/json.h"
#include "host/base/keeper_address.h"
#include "host/container/fields.h"
#include "host/container/internal.h"
#include "lib/util.h"

#define RECORD_VERSION 1
#define STATE_FILE "state.json"
#define NEW_STATE_FILE "state.json.new"
#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-."
#define MAX_DOCUMENT_BYTES (32 << 20)
/* In /proc/PID/stat, counted from the one after the name. */
#define START_TIME_FIELD 20

void record_close(struct record *record)
{
	close_fd(&record->root);
	close_fd(&record->folder);
	json_decref(record->json);
	record->json = NULL;
}

bool make_folders(const char *path, mode_t mode)
{
	if (mkdir(path, mode) == 0 || errno == EEXIST)
		return true;
	return make_parent_folders(path, mode) && (mkdir(path, mode) == 0 || errno == EEXIST);
}

bool fail_as(struct problem *problem, enum container_failure failure, const char *line)
{
	if (!problem->exit_code) {
		problem_set(problem, "%s", line);
		problem->exit_code = (int)failure;
	}
	return false;
}

json_t *container_read_json(int fd, const char *label, struct problem *problem)
{
	AUTO_TEXT struct text text = {0};
	if (fd >= 0 && read_all(fd, &text, MAX_DOCUMENT_BYTES))
		return container_parse_json(text.bytes, text.size, label, problem);
	problem_set(problem, "cannot read %s: %m", label);
	return NULL;
}

static bool check_id(const char *id, struct problem *problem)
{
	size_t length = strlen(id);
	return (length && length <= NAME_MAX && strspn(id, ID_CHARACTERS) == length && strspn(id, ".") != length) ||
	       problem_set(problem, "invalid container ID format: \"%.100s\"; use letters, digits and _+-.", id);
}

static void open_folders(const struct container_runtime *runtime, struct record *record)
{
	record->root = open(runtime->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (record->root >= 0)
		record->folder = openat(record->root, record->id, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

bool record_create(const struct container_runtime *runtime, const char *id, struct record *record,
		   struct problem *problem)
{
	char path[PATH_MAX];
	record->id = id;
	if (!check_id(id, problem))
		return false;
	errno = ENAMETOOLONG;
	if (snprintf(path, sizeof path, "%s/%s", runtime->root, id) < sizeof path &&
	    make_folders(runtime->root, 0711) && mkdir(path, 0700) == 0)
		open_folders(runtime, record);
	if (record->folder < 0 && errno == EEXIST)
		return fail_as(problem, CONTAINER_EXISTS, "container with given ID already exists");
	if (record->folder < 0)
		return problem_set(problem, "cannot make %s: %m", path);
	record->json = json_pack("{si}", "version", RECORD_VERSION);
	return true;
}

bool record_open(const struct container_runtime *runtime, const char *id, struct record *record,
		 struct problem *problem)
{
	record->id = id;
	if (!check_id(id, problem))
		return false;
	open_folders(runtime, record);
	AUTO_CLOSE int file = record->folder < 0 ? -1 : openat(record->folder, STATE_FILE, O_RDONLY | O_CLOEXEC);
	if (file < 0 && errno == ENOENT)
		return fail_as(problem, CONTAINER_MISSING, "container does not exist");
	if (!(record->json = container_read_json(file, "the container's " STATE_FILE, problem)))
		return false;
	return json_number_value(json_object_get(record->json, "version")) == RECORD_VERSION ||
	       problem_set(problem, "container %s was made by another version of glovebox; delete it with that one",
			   id);
}

bool record_save(const struct record *record, struct problem *problem)
{
	char *text = json_dumps(record->json, JSON_COMPACT);
	AUTO_CLOSE int file = openat(record->folder, NEW_STATE_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	bool saved = text && file >= 0 && write_all(file, text, strlen(text)) &&
		     renameat(record->folder, NEW_STATE_FILE, record->folder, STATE_FILE) == 0;
	if (!saved)
		problem_set(problem, "cannot save the container's state: %m");
	free(text);
	return saved;
}

bool record_remove(const struct record *record, struct problem *problem)
{
	static const char *const names[] = {
		POD_SOCKET, (DRAFT_PREFIX POD_SOCKET), POD_LOG, POD_INTERFACE, NEW_STATE_FILE, STATE_FILE};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		unlinkat(record->folder, names[i], 0);
	return unlinkat(record->root, record->id, AT_REMOVEDIR) == 0 || errno == ENOENT ||
	       problem_set(problem, "cannot remove the container's state: %m");
}

const char *record_string(const struct record *record, const char *key)
{
	return json_text_or_empty(record->json, key);
}

bool record_is_founder(const struct record *record)
{
	return strcmp(record_string(record, "pod"), record->id) == 0;
}

bool record_limits_host(const struct record *record)
{
	return json_is_true(json_object_get(record->json, "limits_host"));
}

/* In clock ticks since boot, or -1. */
static int64_t start_time(pid_t pid)
{
	char path[32], line[1024];
	snprintf(path, sizeof path, "/proc/%d/stat", pid);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, line, sizeof line - 1);
	line[MAX(size, 0)] = '\0';
	const char *at = strrchr(line, ')');
	for (int field = 0; at && field < START_TIME_FIELD; field++)
		at = strchr(at + 1, ' ');
	return at ? strtoll(at, NULL, 10) : -1;
}

void record_set_process(struct record *record, const char *role, pid_t pid)
{
	json_object_set_new(record->json, role, json_pack("{sisI}", "pid", pid, "start", (json_int_t)start_time(pid)));
}

static int64_t process_number(const struct record *record, const char *role, const char *key, int64_t most)
{
	int64_t number;
	return json_whole_number(json_object_get(json_object_get(record->json, role), key), 0, most, &number) ? number
													      : 0;
}

pid_t record_pid(const struct record *record, const char *role)
{
	return (pid_t)process_number(record, role, "pid", INT32_MAX);
}

bool pidfd_kill(int pidfd)
{
	return pidfd >= 0 && syscall(SYS_pidfd_send_signal, (long)pidfd, (long)SIGKILL, NULL, 0L) == 0;
}

int record_open_process(const struct record *record, const char *role)
{
	pid_t pid = record_pid(record, role);
	int pidfd = pid ? (int)syscall(SYS_pidfd_open, (long)pid, 0L) : -1;
	if (pidfd >= 0 &&
	    (start_time(pid) != process_number(record, role, "start", INT64_MAX) || becomes_readable(pidfd, 0)))
		close_fd(&pidfd);
	return pidfd;
}

bool record_is_alive(const struct record *record, const char *role)
{
	AUTO_CLOSE int pidfd = record_open_process(record, role);
	return pidfd >= 0;
}

json_t *container_ids(const struct container_runtime *runtime, struct problem *problem)
{
	struct dirent **entries = NULL;
	int count = scandir(runtime->root, &entries, NULL, alphasort);
	if (count < 0 && errno != ENOENT) {
		problem_set(problem, "cannot list %s: %m", runtime->root);
		return NULL;
	}
	json_t *ids = json_array();
	for (int i = 0; i < count; i++) {
		if (check_id(entries[i]->d_name, &(struct problem){0}))
			json_array_append_new(ids, json_string(entries[i]->d_name));
		free(entries[i]);
	}
	free(entries);
	return ids;
}
