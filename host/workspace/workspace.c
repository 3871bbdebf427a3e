/* A workspace's life: making, opening, committing and deleting it. It exists while any of its files does. */
#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/state.h"
#include "host/base/words.h"
#include "host/workspace/locks.h"
#include "host/workspace/nodes.h"
#include "host/workspace/sealed.h"
#include "lib/cursor.h"

#define ROOT_FILE "root"

enum { FORMAT_VERSION = 2, ROOT_SLACK_BYTES = 16 << 10 };

/* What the root file holds. The garbage follows. */
struct __attribute__((packed)) root {
	uint64_t generation, end, stored_bytes, next_number;
	struct object_ref index;
};

static bool fail(int error)
{
	errno = error;
	return false;
}

/* Its folder's name, under which its root is sealed too. So a rename makes a volume of a workspace. */
static const char *base_name(const char *name)
{
	return skip_prefix(name, VOLUME_PREFIX);
}

static int open_parent(const char *name, struct problem *problem)
{
	return state_open(STATE_DATA, base_name(name) == name ? WORKSPACES_FOLDER : VOLUMES_FOLDER, problem);
}

static bool is_valid_name(const char *name)
{
	name = base_name(name);
	size_t length = strlen(name);
	for (size_t i = 0; i < length; i++)
		if (name[i] == '/' || name[i] == ':' || iscntrl((unsigned char)name[i]))
			return false;
	return length && length <= MAX_WORKSPACE_NAME_BYTES && name[0] != '.' && name[0] != '-';
}

static bool say_missing(const char *name, struct problem *problem)
{
	problem_set(problem, "there is no workspace '%s'; see 'glovebox workspace ls' and 'glovebox workspace create'",
		    name);
	return fail(ENOENT);
}

static bool has_root(int folder)
{
	return faccessat(folder, ROOT_FILE, F_OK, 0) == 0 || errno != ENOENT;
}

/* Without a root the packs are still the user's data, since a backup of the root opens them. */
static bool exists(int folder)
{
	DIR *listing = has_root(folder) ? NULL : folder_list(folder);
	if (!listing)
		return true;
	const struct dirent *entry;
	while ((entry = readdir(listing)) && (entry->d_name[0] == '.' || strcmp(entry->d_name, LOCK_FILE) == 0))
		;
	bool found = entry;
	closedir(listing);
	return found;
}

static bool check_root(const struct workspace *self, struct problem *problem)
{
	return has_root(self->folder) ||
	       problem_set(problem,
			   "workspace '%s' is damaged: its file '" ROOT_FILE "' is missing; restore that from a "
			   "backup, or give the workspace up with 'glovebox workspace rm'",
			   self->name);
}

static struct sealed_file root_file(const struct workspace *workspace)
{
	return (struct sealed_file){workspace->objects.key,	workspace->folder, ROOT_FILE, "workspace",
				    base_name(workspace->name), FORMAT_VERSION};
}

static bool open_and_lock(struct workspace *self, int all, bool writable, bool may_create, struct problem *problem)
{
	if (!may_create || mkdirat(all, base_name(self->name), 0700) == 0 || errno == EEXIST)
		self->folder = openat(all, base_name(self->name), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (self->folder >= 0)
		self->lock =
			openat(self->folder, LOCK_FILE, (writable ? O_RDWR : O_RDONLY) | O_CREAT | O_CLOEXEC, 0600);
	if (self->lock < 0 && errno == ENOENT && !may_create)
		return say_missing(self->name, problem);
	if (self->lock < 0)
		return problem_set(problem, "cannot open workspace '%s': %m", self->name) || fail(EIO);
	if (!(writable ? lock_for_writing : lock_for_reading)(self->lock, self->name, problem))
		return false;
	struct stat status;
	bool was_deleted = fstat(self->lock, &status) == 0 && !status.st_nlink;
	self->objects.folder = self->folder;
	return !was_deleted || say_missing(self->name, problem);
}

/* Gives a workspace that is locked, with nothing read yet. */
static struct workspace *acquire(const char *name, bool writable, bool may_create, struct problem *problem)
{
	if (!is_valid_name(name)) {
		problem_set(
			problem,
			"'%s' cannot name a workspace: use up to %d bytes without '/' or ':', and no '.' or '-' first",
			name, MAX_WORKSPACE_NAME_BYTES);
		errno = EINVAL;
		return NULL;
	}
	AUTO_CLOSE int all = open_parent(name, problem);
	struct workspace *self = all < 0 ? NULL : calloc(1, sizeof *self);
	if (!self) {
		problem_set(problem, "cannot open workspace '%s': %m", name);
		errno = EIO;
		return NULL;
	}
	snprintf(self->name, sizeof self->name, "%s", name);
	pthread_mutex_init(&self->mutex, NULL);
	self->folder = self->lock = -1;
	objects_init(&self->objects, -1, writable);
	index_init(&self->index, &self->objects, &(struct object_ref){0});
	if (open_and_lock(self, all, writable, may_create, problem))
		return self;
	workspace_close(self);
	return NULL;
}

void workspace_close(struct workspace *self)
{
	if (!self)
		return;
	int error = errno;
	if (self->objects.writable && self->objects.generation) {
		objects_discard(&self->objects);
		objects_reserve(&self->objects, objects_spare_bytes(&self->objects));
	}
	index_destroy(&self->index);
	objects_destroy(&self->objects);
	close_fd(&self->lock);
	close_fd(&self->folder);
	pthread_mutex_destroy(&self->mutex);
	free(self);
	errno = error;
}

bool workspace_say_unsaved(const struct workspace *self, int error, struct problem *problem)
{
	return problem_set(problem, "cannot save workspace '%s': %s; it keeps its last saved state", self->name,
			   error == -EDQUOT ? "it grew by more than --workspace-growth allows" : strerror(-error));
}

static bool check(const struct workspace *self, struct problem *problem)
{
	int error = self->objects.read_error;
	if (self->objects.error)
		return workspace_say_unsaved(self, self->objects.error, problem);
	if (error == -EBADMSG)
		return problem_set(
			problem,
			"workspace '%s' is damaged: part of it fails authentication; 'glovebox workspace get' "
			"names the files, which can be removed or replaced",
			self->name);
	return !error || problem_set(problem, "cannot read workspace '%s': %s", self->name, strerror(-error));
}

bool workspace_check(struct workspace *self, struct problem *problem)
{
	pthread_mutex_lock(&self->mutex);
	bool sound = check(self, problem);
	pthread_mutex_unlock(&self->mutex);
	return sound;
}

/* Garbage may go only once the root that drops it is sure to last. */
static int sync_and_collect(struct workspace *self)
{
	if (fsync(self->folder) < 0)
		return -errno;
	objects_collect(&self->objects, self->lock);
	return 0;
}

static int switch_root(struct workspace *self)
{
	struct objects *objects = &self->objects;
	struct root root = {objects->generation + 1, objects->end, objects->stored_bytes, self->next_number,
			    self->index.stored};
	AUTO_TEXT struct text contents = {0};
	text_append(&contents, &root, sizeof root);
	if (objects->garbage.size)
		text_append(&contents, objects->garbage.bytes, objects->garbage.size);
	struct sealed_file file = root_file(self);
	int error = contents.failed ? -ENOMEM : sealed_write(&file, contents.bytes, contents.size);
	if (error == -ENOSPC || error == -EDQUOT) {
		objects_unreserve(objects, contents.size + ROOT_SLACK_BYTES);
		error = sealed_write(&file, contents.bytes, contents.size);
	}
	if (error)
		return error == -EDQUOT ? -ENOSPC : error;
	objects->generation = root.generation;
	objects->committed_end = root.end;
	self->changed = false;
	return 0;
}

int workspace_checkpoint(struct workspace *self)
{
	if (self->objects.error)
		return self->objects.error;
	if (!self->changed) {
		objects_collect(&self->objects, self->lock); /* a reader may have left */
		return 0;
	}
	/* A root that could not be written leaves all else as it was, so it is no lasting failure. */
	int error = index_flush(&self->index) ?: objects_sync(&self->objects) ?: switch_root(self);
	return error ?: objects_fail(&self->objects, sync_and_collect(self));
}

static bool commit(struct workspace *self, struct problem *problem)
{
	uint64_t generation = self->objects.generation;
	int error = (self->changed ? nodes_forget_all(self) : 0) ?: workspace_checkpoint(self);
	if (error && self->objects.generation != generation)
		return problem_set(problem, "workspace '%s' was saved, but that may not outlast a power cut: %s",
				   self->name, strerror(-error));
	return !error || workspace_say_unsaved(self, error, problem);
}

bool workspace_commit(struct workspace *self, struct problem *problem)
{
	pthread_mutex_lock(&self->mutex);
	bool committed = commit(self, problem);
	pthread_mutex_unlock(&self->mutex);
	return committed;
}

static bool load_root(struct workspace *self, struct problem *problem)
{
	struct objects *objects = &self->objects;
	if (!check_root(self, problem) || !(objects->key = key_load(false, problem)))
		return false;
	AUTO_TEXT struct text contents = {0};
	struct sealed_file file = root_file(self);
	uint32_t version;
	file.version_read = &version;
	if (!sealed_read(&file, &contents, problem))
		return false;
	struct cursor bytes = cursor_over(contents.bytes, contents.size);
	struct root root;
	cursor_copy(&bytes, &root, sizeof root);
	if (bytes.bad || bytes.left % sizeof(struct garbage))
		return problem_set(problem, "workspace '%s' is damaged: its root is malformed", self->name);
	objects->generation = root.generation;
	objects->end = objects->committed_end = root.end;
	objects->stored_bytes = root.stored_bytes;
	self->next_number = root.next_number;
	self->index.stored = root.index;
	if (!objects->writable) {
		/* Format 1 does not say which states need its garbage. */
		if (version > 1)
			lock_narrow(self->lock, root.end);
		return true;
	}
	text_append(&objects->garbage, bytes.at, bytes.left);
	objects_discard(objects);
	objects_fail(objects, objects->garbage.failed ? -ENOMEM : sync_and_collect(self));
	/* Files that were open and had no name when a sandbox was killed. */
	int error = nodes_forget_all(self);
	return !error || workspace_say_unsaved(self, error, problem);
}

struct workspace *workspace_open(const char *name, bool writable, struct problem *problem)
{
	struct workspace *self = acquire(name, writable, false, problem);
	if (!self || (exists(self->folder) ? load_root(self, problem) || fail(EIO) : say_missing(name, problem)))
		return self;
	workspace_close(self);
	return NULL;
}

/* Removes all but the lock. */
static bool empty_folder(int folder)
{
	DIR *listing = folder_list(folder);
	if (!listing)
		return false;
	for (struct dirent *entry; (entry = readdir(listing));)
		if (strcmp(entry->d_name, LOCK_FILE) != 0)
			unlinkat(folder, entry->d_name, 0);
	closedir(listing);
	return true;
}

static bool fill_new(struct workspace *self, struct problem *problem)
{
	if (!(self->objects.key = key_load(true, problem)))
		return false;
	struct node_time now = node_now();
	struct node_status top = {WORKSPACE_ROOT, .size = PAGE_BYTES, .mode = S_IFDIR | 0755, .links = 2, .atime = now,
				  .mtime = now,	  .ctime = now};
	self->next_number = WORKSPACE_ROOT + 1;
	objects_discard(&self->objects);
	objects_fail(&self->objects, node_save(self, &top) ?: folder_sync_with_parents(self->folder));
	if (commit(self, problem))
		return true;
	if (!has_root(self->folder))
		empty_folder(self->folder);
	return false;
}

bool workspace_create(const char *name, struct problem *problem)
{
	struct workspace *self = acquire(name, true, true, problem);
	if (!self)
		return false;
	bool is_new = !exists(self->folder);
	if (!is_new && check_root(self, problem))
		problem_set(problem, "workspace '%s' exists already", name);
	bool created = is_new ? fill_new(self, problem) || fail(EIO) : fail(EEXIST);
	workspace_close(self);
	return created;
}

/* The root goes first, so that a crash leaves no half of a workspace. */
static bool delete_files(struct workspace *self, struct problem *problem)
{
	AUTO_CLOSE int all = open_parent(self->name, problem);
	bool ok =
		all >= 0 && (unlinkat(self->folder, ROOT_FILE, 0) == 0 || errno == ENOENT) && fsync(self->folder) == 0;
	ok = ok && empty_folder(self->folder);
	return (ok && unlinkat(self->folder, LOCK_FILE, 0) == 0 &&
		unlinkat(all, base_name(self->name), AT_REMOVEDIR) == 0) ||
	       problem_set(problem, "cannot remove workspace '%s': %m", self->name) || fail(EIO);
}

bool workspace_delete(const char *name, struct problem *problem)
{
	struct workspace *self = acquire(name, true, false, problem);
	bool deleted = self && lock_out_readers(self->lock, name, problem) && delete_files(self, problem);
	workspace_close(self);
	return deleted;
}

static uint64_t bytes_on_disk(int folder)
{
	uint64_t bytes = 0;
	struct stat status;
	DIR *listing = folder_list(folder);
	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if (fstatat(folder, entry->d_name, &status, 0) == 0 && S_ISREG(status.st_mode))
			bytes += status.st_blocks * S_BLKSIZE;
	if (listing)
		closedir(listing);
	return bytes;
}

uint64_t workspace_disk_bytes(const char *name)
{
	AUTO_CLOSE int all = open_parent(name, &(struct problem){0});
	AUTO_CLOSE int folder = openat(all, base_name(name), O_PATH | O_DIRECTORY | O_CLOEXEC);
	return folder < 0 ? 0 : bytes_on_disk(folder);
}

bool workspace_failure(const char *name, struct save_failure *failure)
{
	AUTO_CLOSE int all = open_parent(name, &(struct problem){0});
	AUTO_CLOSE int folder = openat(all, base_name(name), O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_CLOSE int lock = openat(folder, LOCK_FILE, O_RDONLY | O_CLOEXEC);
	return lock_read_failure(lock, failure);
}

bool workspaces_list(const char *place, void (*each)(void *context, const char *name, uint64_t bytes), void *context,
		     struct problem *problem)
{
	AUTO_CLOSE int all = state_open(STATE_DATA, place, problem);
	struct dirent **entries;
	int count = all < 0 ? -1 : scandirat(all, ".", &entries, NULL, alphasort);
	if (count < 0)
		return problem_set(problem, "cannot list the workspaces: %m");
	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;
		AUTO_CLOSE int folder = is_valid_name(name) ? openat(all, name, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
		if (folder >= 0 && exists(folder))
			each(context, name, bytes_on_disk(folder));
		free(entries[i]);
	}
	free(entries);
	return true;
}
