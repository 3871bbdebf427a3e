/*
 * Volumes used to be made among the user's workspaces, and no record says which those are. One is moved in without
 * being asked for only on two signs together: its name is TENANT.NAME, and its lock file names the service as its last
 * writer. The operator names the others in --adopt. A move is one rename, so a crash leaves a volume whole.
 */
#include "host/cmd/serve/state/storage.h"

#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/state.h"
#include "host/cmd/serve/state/settings.h"
#include "host/cmd/serve/state/shares.h"
#include "host/workspace/locks.h"
#include "host/workspace/sealed.h"
#include "lib/util.h"

#define SERIAL_FILE "serial-1" /* with its format's version */
#define SERVICE_SIGNATURE "(glovebox-serve)"

static int workspaces_folder = -1, volumes_folder = -1;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *sizes; /* by id, as last measured */

bool is_volume_name(const char *name)
{
	return *name && *name != '-' && strlen(name) <= MAX_VOLUME_NAME && !name[strspn(name, NAME_CHARACTERS)];
}

const char *volume_name(const char *id)
{
	return strchr(id, '.') ? strchr(id, '.') + 1 : id;
}

const struct tenant *volume_owner(const char *id)
{
	const char *name = volume_name(id);
	const struct tenant *default_tenant = tenant_named(DEFAULT_TENANT, strlen(DEFAULT_TENANT));
	if (!is_volume_name(name))
		return NULL;
	if (name == id)
		return default_tenant;
	const struct tenant *owner = tenant_named(id, name - 1 - id);
	return owner == default_tenant ? NULL : owner;
}

const char *volume_workspace(char name[sizeof VOLUME_PREFIX + VOLUME_ID_SIZE], const char *id)
{
	snprintf(name, sizeof VOLUME_PREFIX + VOLUME_ID_SIZE, VOLUME_PREFIX "%.*s", VOLUME_ID_SIZE - 1, id);
	return name;
}

static int open_lock(const char *id, int flags)
{
	AUTO_CLOSE int folder = openat(workspaces_folder, id, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return folder < 0 ? -1 : openat(folder, LOCK_FILE, flags | O_CLOEXEC, 0600);
}

static bool adopt(const char *id, struct problem *problem)
{
	AUTO_CLOSE int fd = open_lock(id, O_RDWR | O_CREAT);
	if (fd < 0)
		return problem_set(problem, "cannot open workspace '%s': %m", id);
	if (!lock_out_readers(fd, id, problem) || !lock_for_writing(fd, id, problem))
		return false;
	/* This replaces nothing but an empty folder. */
	if (renameat(workspaces_folder, id, volumes_folder, id) < 0 || fsync(volumes_folder) < 0 ||
	    fsync(workspaces_folder) < 0)
		return problem_set(problem, "cannot make a volume of workspace '%s': %m", id);
	tell_user("workspace '%s' is now a volume of the tenant %s", id, volume_owner(id)->name);
	return true;
}

static bool exists(int folder, const char *id)
{
	return faccessat(folder, id, F_OK, 0) == 0;
}

/* The option may stay in a unit's settings, so one that was moved before is no mistake. */
static bool adopt_named(struct problem *problem)
{
	for (size_t i = 0; i < serve_settings.adopted.count; i++) {
		const char *id = serve_settings.adopted.all[i];
		if (!volume_owner(id))
			return problem_set(problem,
					   "--adopt %s: that is no tenant's volume; write TENANT.NAME, or NAME for the "
					   "tenant default, and give that tenant a key",
					   id);
		if (exists(volumes_folder, id) && exists(workspaces_folder, id))
			return problem_set(
				problem,
				"--adopt %s: there is such a volume already; leave the option out, or first save "
				"its files with 'glovebox workspace get " VOLUME_PREFIX "%s DIR' and remove it",
				id, id);
		if (!exists(workspaces_folder, id) && !exists(volumes_folder, id))
			tell_user("--adopt %s: there is no such workspace; see 'glovebox workspace ls'", id);
		else if (exists(workspaces_folder, id) && !adopt(id, problem))
			return false;
	}
	return true;
}

void storage_note_missing(const char *id)
{
	if (exists(workspaces_folder, id))
		tell_user("workspace '%s' is not served; if it is a volume of the tenant %s, start with --adopt %s", id,
			  volume_owner(id)->name, id);
}

static void adopt_if_certain(void *is_first_start, const char *id, uint64_t bytes)
{
	char holder[128] = "";
	struct problem problem = {0};
	if (!volume_owner(id))
		return;
	AUTO_CLOSE int fd = open_lock(id, O_RDONLY);
	if (strchr(id, '.') && read(fd, holder, sizeof holder - 1) > 0 && strstr(holder, SERVICE_SIGNATURE)) {
		if (!adopt(id, &problem))
			tell_user("%s", problem.line);
	} else if (*(bool *)is_first_start) {
		storage_note_missing(id);
	}
}

int storage_make_serial(const char *id)
{
	char serial[VOLUME_SERIAL_SIZE];
	random_token(serial, sizeof serial);
	AUTO_CLOSE int folder = openat(volumes_folder, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int error = folder < 0 ? -errno : file_publish(folder, SERIAL_FILE, serial, strlen(serial), true);
	return error ?: fsync(folder) < 0 ? -errno : 0;
}

int storage_read_serial(const char *id, char serial[VOLUME_SERIAL_SIZE])
{
	char path[VOLUME_ID_SIZE + sizeof "/" SERIAL_FILE];
	snprintf(path, sizeof path, "%s/" SERIAL_FILE, id);
	memset(serial, 0, VOLUME_SERIAL_SIZE);
	AUTO_CLOSE int fd = openat(volumes_folder, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || read(fd, serial, VOLUME_SERIAL_SIZE - 1) < 0)
		return errno == ENOENT ? 0 : -errno;
	serial[strspn(serial, NAME_CHARACTERS)] = '\0';
	return 0;
}

void storage_measure(const char *id)
{
	const struct tenant *owner = volume_owner(id);
	if (!owner)
		return;
	pthread_mutex_lock(&lock);
	json_int_t before = json_integer_value(json_object_get(sizes, id)), now = 0;
	if (exists(volumes_folder, id))
		now = (json_int_t)MAX(workspace_disk_bytes(VOLUME_WORKSPACE(id)), LEAST_VOLUME_BYTES);
	if (!now)
		json_object_del(sizes, id);
	else if (json_object_set_new(sizes, id, json_integer(now)) < 0)
		now = before;
	share_adjust(owner, SHARE_STORAGE, now - before);
	pthread_mutex_unlock(&lock);
}

uint64_t storage_room(const struct tenant *tenant)
{
	struct statvfs disk;
	if (serve_settings.max_storage == NOT_GIVEN && tenant_count() > 1 && fstatvfs(volumes_folder, &disk) == 0 &&
	    disk.f_blocks)
		share_set_capacity(SHARE_STORAGE, disk.f_bavail * disk.f_frsize + share_held(NULL, SHARE_STORAGE));
	return share_room(tenant, SHARE_STORAGE);
}

void storage_note_failure(const char *id)
{
	struct save_failure failure;
	if (workspace_failure(VOLUME_WORKSPACE(id), &failure))
		tell_user("the last sandbox of volume '%s' could not save it: %s", id, failure.line);
}

static void take_stock(void *unused, const char *id, uint64_t bytes)
{
	storage_measure(id);
	storage_note_failure(id);
}

bool storage_start(struct problem *problem)
{
	char path[PATH_MAX];
	struct problem no_place = {0};
	bool is_first_start = state_path(STATE_DATA, VOLUMES_FOLDER, path, &no_place) && access(path, F_OK) < 0;
	sizes = json_object();
	workspaces_folder = state_open(STATE_DATA, WORKSPACES_FOLDER, &no_place);
	volumes_folder = state_open(STATE_DATA, VOLUMES_FOLDER, &no_place);
	/* Sandboxes need no such place. A request for a volume will say what is wrong. */
	if (workspaces_folder < 0 || volumes_folder < 0)
		return !serve_settings.adopted.count || problem_set(problem, "%s", no_place.line);
	return adopt_named(problem) && workspaces_list(WORKSPACES_FOLDER, adopt_if_certain, &is_first_start, problem) &&
	       workspaces_list(VOLUMES_FOLDER, take_stock, NULL, problem);
}
