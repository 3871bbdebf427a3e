/* Packs what a guest folder holds into an archive for the monitor, or a file or a tree for an errand. */
#include <stdio.h>

#include "kernel/caller.h"
#include "lib/charge.h"
#include "sentry/control/errands/errands.h"

/* The asker of an errand chooses the real one. */
#define TOP_NAME "contents"

struct packer {
	struct endpoint *stream;
	struct file *folders[ARCHIVE_MAX_DEPTH + 1];
	unsigned open_folders, most_folders;
	char name[NAME_MAX + 1]; /* of the entry in hand */
	int skipped;		 /* why the first entry that could not be read was left out */
	char skipped_name[NAME_MAX + 1];
	size_t used;
	char buffer[65536];
};

static int flush(struct packer *packer)
{
	size_t size = packer->used;
	packer->used = 0;
	return endpoint_write(packer->stream, packer->buffer, size);
}

static int add_entry(struct packer *packer, enum archive_kind kind, const struct stat *status)
{
	struct archive_entry entry = {
		.kind = kind,
		.name_length = kind == ARCHIVE_END ? 0 : strlen(packer->name),
		.mode = status->st_mode & 0777,
		.mtime = status->st_mtim.tv_sec,
		.mtime_ns = status->st_mtim.tv_nsec,
		.size = kind == ARCHIVE_FILE ? status->st_size : 0,
	};
	int error = sizeof packer->buffer - packer->used < sizeof entry + NAME_MAX ? flush(packer) : 0;
	memcpy(packer->buffer + packer->used, &entry, sizeof entry);
	memcpy(packer->buffer + packer->used + sizeof entry, packer->name, entry.name_length);
	packer->used += sizeof entry + entry.name_length;
	return error;
}

static int skip(struct packer *packer, int error)
{
	if (!packer->skipped) {
		packer->skipped = error;
		memcpy(packer->skipped_name, packer->name, sizeof packer->name);
	}
	return 0;
}

/* The size has been promised, so zeros stand in for what cannot be read, as when the file shrinks. */
static int add_contents(struct packer *packer, struct file *file, int64_t size)
{
	for (int64_t done = 0; done < size; fiber_yield_if_due()) {
		int error = packer->used == sizeof packer->buffer ? flush(packer) : 0;
		if (error)
			return error;
		size_t room = MIN(sizeof packer->buffer - packer->used, size - done);
		ssize_t count = file_read_at(file, packer->buffer + packer->used, room, done);
		if (count <= 0) {
			skip(packer, count ? (int)count : -EIO);
			memset(packer->buffer + packer->used, 0, room);
			count = (ssize_t)room;
		}
		packer->used += count;
		done += count;
	}
	return 0;
}

/* Whatever is no file or folder goes as an empty link, which the other side names and leaves out. */
static int add_found(struct packer *packer, const struct path *path)
{
	AUTO_FILE struct file *file = NULL;
	struct stat status;
	int error = vfs_stat(path, &status);
	if (error)
		return skip(packer, error);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
		return add_entry(packer, ARCHIVE_LINK, &status);
	if (S_ISDIR(status.st_mode) && packer->open_folders == packer->most_folders)
		return skip(packer, -ENAMETOOLONG);
	error = vfs_open_path(path, O_RDONLY | O_NONBLOCK, &file);
	if (error)
		return skip(packer, error);
	if (S_ISREG(status.st_mode))
		return add_entry(packer, ARCHIVE_FILE, &status) ?: add_contents(packer, file, status.st_size);
	packer->folders[packer->open_folders++] = file_get(file);
	return add_entry(packer, ARCHIVE_FOLDER, &status);
}

/* A name that went meanwhile is no loss. */
static int add_named(struct packer *packer, const struct file *folder)
{
	AUTO_PATH struct path path = {0};
	int error = vfs_lookup(&folder->path, packer->name, 0, &path);
	if (error)
		return error == -ENOENT ? 0 : skip(packer, error);
	return add_found(packer, &path);
}

static int add_end(struct packer *packer)
{
	return add_entry(packer, ARCHIVE_END, &(struct stat){0});
}

/* Packs what the open folders hold, unless there is an error already, and closes them. */
static int add_folders(struct packer *packer, int error)
{
	for (; !error && packer->open_folders; fiber_yield_if_due()) {
		struct file *folder = packer->folders[packer->open_folders - 1];
		int found = next_name(folder, packer->name);
		if (found > 0) {
			error = add_named(packer, folder);
		} else {
			skip(packer, found);
			file_put(packer->folders[--packer->open_folders]);
			error = add_end(packer);
		}
	}
	while (packer->open_folders)
		file_put(packer->folders[--packer->open_folders]);
	return error;
}

bool serve_get(const struct world *world, struct message *request, struct refusal *refusal)
{
	/* Requests come one at a time, and this one must work when the guest has filled its memory. */
	static struct packer packer;
	struct endpoint stream;
	char folder[PATH_MAX];
	if (!message_take_text(request, folder, sizeof folder) || endpoint_open(&stream, message_take_fd(request)) < 0)
		return refuse(refusal, "the monitor sent a malformed request to copy out");
	packer.stream = &stream;
	packer.most_folders = ARCHIVE_MAX_DEPTH + 1;
	packer.used = packer.skipped = 0;
	int error = vfs_open(NULL, folder, O_RDONLY | O_DIRECTORY, 0, &packer.folders[0]);
	packer.open_folders = !error;
	if (error == -ENOENT) /* The guest removed it. */
		error = add_end(&packer);
	error = add_folders(&packer, error) ?: flush(&packer);
	endpoint_close(&stream);
	packer.stream = NULL;
	if (error)
		return refuse(refusal, "cannot copy %.400s out: %s", folder, strerror(-error));
	return !packer.skipped || refuse(refusal, "cannot copy %s out of %.400s: %s", packer.skipped_name, folder,
					 strerror(-packer.skipped));
}

int run_get(struct errand *errand)
{
	AUTO_PATH struct path path = {0};
	AUTO_FREE struct packer *packer = heap_alloc(sizeof *packer);
	if (!packer)
		return -ENOMEM;
	int error = vfs_lookup(NULL, errand->path, LOOKUP_FOLLOW, &path) ?: vfs_access(&path, caller_cred(), R_OK);
	if (error || (error = errand_reply(errand, NULL, 0)))
		return error;
	packer->stream = &errand->stream;
	packer->most_folders = ARCHIVE_MAX_DEPTH;
	memcpy(packer->name, TOP_NAME, sizeof TOP_NAME);
	error = add_folders(packer, add_found(packer, &path)) ?: add_end(packer) ?: flush(packer);
	if (!error && packer->skipped)
		snprintf(errand->line, sizeof errand->line, "cannot copy %s out of %.400s: %s", packer->skipped_name,
			 errand->path, strerror(-packer->skipped));
	return error ?: packer->skipped ?: errand_reply(errand, NULL, 0);
}
