/* Packs what a guest folder holds into an archive for the monitor. */
#include "fs/vfs.h"
#include "sentry/control/control.h"
#include "sentry/control/endpoint.h"

struct packer {
	struct endpoint stream;
	struct file *folders[ARCHIVE_MAX_DEPTH + 1];
	unsigned open_folders;
	struct dir_sink sink;
	char name[NAME_MAX + 1]; /* the entry that the sink took; empty if none */
	int skipped;		 /* why the first entry that could not be read was left out */
	char skipped_name[NAME_MAX + 1];
	size_t used;
	char buffer[65536];
};

static int flush(struct packer *packer)
{
	size_t size = packer->used;
	packer->used = 0;
	return endpoint_write(&packer->stream, packer->buffer, size);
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

static int add_contents(struct packer *packer, struct file *file, int64_t size)
{
	for (int64_t done = 0; done < size;) {
		int error = packer->used == sizeof packer->buffer ? flush(packer) : 0;
		if (error)
			return error;
		size_t room = MIN(sizeof packer->buffer - packer->used, size - done);
		ssize_t count = file_read_at(file, packer->buffer + packer->used, room, done);
		if (count <= 0)
			return count ? (int)count : -EIO;
		packer->used += count;
		done += count;
	}
	return 0;
}

static int skip(struct packer *packer, int error)
{
	if (!packer->skipped) {
		packer->skipped = error;
		memcpy(packer->skipped_name, packer->name, sizeof packer->name);
	}
	return 0;
}

/* Whatever is no file or folder goes as an empty link, which the monitor names and leaves out. */
static int add_named(struct packer *packer, const struct file *folder)
{
	AUTO_PATH struct path path = {0};
	AUTO_FILE struct file *file = NULL;
	struct stat status;
	int error = vfs_lookup(&folder->path, packer->name, 0, &path) ?: vfs_stat(&path, &status);
	if (error)
		return skip(packer, error);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
		return add_entry(packer, ARCHIVE_LINK, &status);
	if (S_ISDIR(status.st_mode) && packer->open_folders == ARRAY_SIZE(packer->folders))
		return skip(packer, -ENAMETOOLONG);
	error = vfs_open_unchecked(&path, O_RDONLY, &file);
	if (error)
		return skip(packer, error);
	if (S_ISREG(status.st_mode))
		return add_entry(packer, ARCHIVE_FILE, &status) ?: add_contents(packer, file, status.st_size);
	packer->folders[packer->open_folders++] = file_get(file);
	return add_entry(packer, ARCHIVE_FOLDER, &status);
}

static bool take_one_name(struct dir_sink *sink, const char *name, size_t length, uint64_t ino, uint8_t type,
			  int64_t next_position)
{
	struct packer *packer = container_of(sink, struct packer, sink);
	if (packer->name[0])
		return false;
	bool is_dots = length <= 2 && memcmp(name, "..", length) == 0;
	if (!is_dots && length <= NAME_MAX) {
		memcpy(packer->name, name, length);
		packer->name[length] = '\0';
	}
	return true;
}

static int add_folders(struct packer *packer)
{
	int error = 0;
	for (; !error && packer->open_folders; fiber_yield_if_due()) {
		struct file *folder = packer->folders[packer->open_folders - 1];
		packer->name[0] = '\0';
		error = folder->ops->list ? folder->ops->list(folder, &packer->sink) : 0;
		if (packer->name[0]) {
			error = add_named(packer, folder);
		} else if (error >= 0) {
			file_put(packer->folders[--packer->open_folders]);
			error = add_entry(packer, ARCHIVE_END, &(struct stat){0});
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
	char folder[PATH_MAX];
	if (!message_take_text(request, folder, sizeof folder) ||
	    endpoint_open(&packer.stream, message_take_fd(request)) < 0)
		return refuse(refusal, "the monitor sent a malformed request to copy out");
	packer.sink.add = take_one_name;
	packer.used = packer.skipped = 0;
	int error = vfs_open(NULL, folder, O_RDONLY | O_DIRECTORY, 0, &packer.folders[0]);
	packer.open_folders = !error;
	if (error == -ENOENT) /* The guest removed it. */
		error = add_entry(&packer, ARCHIVE_END, &(struct stat){0});
	error = error ?: add_folders(&packer) ?: flush(&packer);
	endpoint_close(&packer.stream);
	if (error)
		return refuse(refusal, "cannot copy %.400s out: %s", folder, strerror(-error));
	return !packer.skipped || refuse(refusal, "cannot copy %s out of %.400s: %s", packer.skipped_name, folder,
					 strerror(-packer.skipped));
}
