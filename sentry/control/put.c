/* Unpacks an archive into a guest folder. The monitor's replaces only an image's files; an errand's, any. */
#include <stdio.h>

#include "fs/rootfs.h"
#include "lib/charge.h"
#include "sentry/control/errands/errands.h"

struct unpacker {
	struct endpoint *stream;
	uint32_t uid, gid;
	bool replaces;
	struct path folders[ARCHIVE_MAX_DEPTH + 1];
	unsigned depth;
	char name[NAME_MAX + 1];
	struct cursor unread; /* of buffer */
	char buffer[65536];
};

/* Gives the next bytes, at most size of them. They turn bad at the end of the stream. */
static struct cursor next_bytes(struct unpacker *unpacker, uint64_t size)
{
	if (!unpacker->unread.left) {
		ssize_t count = endpoint_read(unpacker->stream, unpacker->buffer, sizeof unpacker->buffer);
		if (count <= 0)
			return (struct cursor){.bad = true};
		unpacker->unread = cursor_over(unpacker->buffer, count);
	}
	return cursor_take(&unpacker->unread, MIN(size, unpacker->unread.left));
}

static int read_exactly(struct unpacker *unpacker, void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		struct cursor part = next_bytes(unpacker, size - done);
		if (part.bad)
			return -EPIPE;
		memcpy((char *)bytes + done, part.at, part.left);
		done += part.left;
	}
	return 0;
}

static int read_text(struct unpacker *unpacker, char *text, size_t length)
{
	text[length] = '\0';
	return read_exactly(unpacker, text, length) ?: strlen(text) == length && length ? 0 : -EPROTO;
}

static int fill_file(struct unpacker *unpacker, uint64_t size)
{
	AUTO_FILE struct file *file = NULL;
	int error =
		vfs_open(&unpacker->folders[unpacker->depth], unpacker->name, O_WRONLY | O_CREAT | O_EXCL, 0600, &file);
	for (uint64_t done = 0; !error && done < size; fiber_yield_if_due()) {
		struct cursor part = next_bytes(unpacker, size - done);
		ssize_t count = part.bad ? -EPIPE : file_write_at(file, part.at, part.left, (int64_t)done);
		if (count != part.left)
			error = count < 0 ? (int)count : -ENOSPC;
		done += part.left;
	}
	return error;
}

static int create(struct unpacker *unpacker, const struct archive_entry *entry)
{
	const struct path *folder = &unpacker->folders[unpacker->depth];
	char target[PATH_MAX];
	if (entry->kind == ARCHIVE_FILE)
		return fill_file(unpacker, entry->size);
	if (entry->kind == ARCHIVE_FOLDER && unpacker->depth < ARCHIVE_MAX_DEPTH && !entry->size)
		return vfs_mkdir(folder, unpacker->name, 0700);
	if (entry->kind == ARCHIVE_LINK && entry->size < sizeof target)
		return read_text(unpacker, target, entry->size) ?: vfs_symlink(folder, unpacker->name, target);
	return -EPROTO;
}

/* Returns 1 after entering a folder that is there already, 0 once the name is free, or a negative errno. */
static int make_way(struct unpacker *unpacker, const struct archive_entry *entry)
{
	const struct path *folder = &unpacker->folders[unpacker->depth];
	if (entry->kind != ARCHIVE_FOLDER) {
		int error = vfs_unlink(folder, unpacker->name);
		return error == -ENOENT ? 0 : error;
	}
	if (unpacker->depth == ARCHIVE_MAX_DEPTH || entry->size)
		return -EPROTO;
	int error = vfs_lookup(folder, unpacker->name, LOOKUP_FOLLOW | LOOKUP_DIRECTORY,
			       &unpacker->folders[unpacker->depth + 1]);
	unpacker->depth += !error;
	return error == -ENOENT ? 0 : error ?: 1;
}

static bool name_is_the_images(const struct unpacker *unpacker, const struct archive_entry *entry)
{
	AUTO_PATH struct path found = {0};
	return !vfs_lookup(&unpacker->folders[unpacker->depth], unpacker->name, LOOKUP_NO_XDEV, &found) &&
	       found.dentry->hides && (entry->kind == ARCHIVE_FOLDER) == S_ISDIR(path_inode(&found)->mode);
}

static int take_entry(struct unpacker *unpacker, const struct archive_entry *entry)
{
	int error = read_text(unpacker, unpacker->name, entry->name_length);
	if (error || strchr(unpacker->name, '/') || entry->mtime_ns >= NS_PER_SEC)
		return error ?: -EPROTO;
	if ((unpacker->replaces || name_is_the_images(unpacker, entry)) && (error = make_way(unpacker, entry)))
		return MIN(error, 0);
	bool must_stay_open = entry->kind == ARCHIVE_FOLDER && unpacker->replaces;
	struct attributes attributes = {
		.set = ATTR_UID | ATTR_GID | ATTR_MTIME | (entry->kind == ARCHIVE_LINK ? 0 : ATTR_MODE),
		.mode = (entry->mode & 0777) | (must_stay_open ? 0700 : 0),
		.uid = unpacker->uid,
		.gid = unpacker->gid,
		.mtime = {entry->mtime, entry->mtime_ns},
	};
	AUTO_PATH struct path made = {0};
	error = create(unpacker, entry) ?: vfs_lookup(&unpacker->folders[unpacker->depth], unpacker->name, 0, &made) ?: vfs_setattr(&made, &attributes);
	if (!error && entry->kind == ARCHIVE_FOLDER)
		unpacker->folders[++unpacker->depth] = path_get(&made);
	return error;
}

static int take_entries(struct unpacker *unpacker)
{
	for (;; fiber_yield_if_due()) {
		struct archive_entry entry;
		int error = read_exactly(unpacker, &entry, sizeof entry);
		if (error || (entry.kind == ARCHIVE_END && !unpacker->depth))
			return error;
		if (entry.kind == ARCHIVE_END)
			path_put(&unpacker->folders[unpacker->depth--]);
		else if ((error = take_entry(unpacker, &entry)) < 0)
			return error;
	}
}

static int open_folder(const char *name, struct path *folder)
{
	unsigned flags = LOOKUP_FOLLOW | LOOKUP_DIRECTORY;
	int error = vfs_lookup(NULL, name, flags, folder);
	return error == -ENOENT ? rootfs_add_folder(name, 0755) ?: vfs_lookup(NULL, name, flags, folder) : error;
}

/* Unless there is an error already, fills the first folder. Releases it, and explains a failure in line. */
static int unpack(struct unpacker *unpacker, int error, const char *folder, char *line, size_t capacity)
{
	unpacker->unread = cursor_over(NULL, 0);
	unpacker->name[0] = '\0';
	error = error ?: take_entries(unpacker);
	for (; unpacker->depth; unpacker->depth--)
		path_put(&unpacker->folders[unpacker->depth]);
	path_put(&unpacker->folders[0]);
	unpacker->stream = NULL;
	if (error == -ENOSPC || error == -ENOMEM)
		snprintf(line, capacity,
			 "no room for %s in the sandbox; raise --memory or --disk, or share it with --mount",
			 unpacker->name);
	else if (error)
		snprintf(line, capacity, "cannot copy %s into %.400s: %s", unpacker->name, folder, strerror(-error));
	return error;
}

bool serve_put(const struct world *world, struct message *request, struct refusal *refusal)
{
	static struct unpacker unpacker; /* Requests come one at a time. */
	struct endpoint stream;
	char folder[PATH_MAX], line[sizeof refusal->line];
	if (!message_take_text(request, folder, sizeof folder) || endpoint_open(&stream, message_take_fd(request)) < 0)
		return refuse(refusal, "the monitor sent a malformed request to copy in");
	unpacker.stream = &stream;
	unpacker.uid = world->settings.uid;
	unpacker.gid = world->settings.gid;
	int error = unpack(&unpacker, open_folder(folder, &unpacker.folders[0]), folder, line, sizeof line);
	endpoint_close(&stream);
	return !error || refuse(refusal, "%s", line);
}

int run_put(struct errand *errand)
{
	AUTO_FREE struct unpacker *unpacker = heap_alloc(sizeof *unpacker);
	if (!unpacker)
		return -ENOMEM;
	int error = vfs_lookup(NULL, errand->path, LOOKUP_FOLLOW | LOOKUP_DIRECTORY, &unpacker->folders[0]);
	if (error)
		return error;
	unpacker->stream = &errand->stream;
	unpacker->uid = errand->user.uid;
	unpacker->gid = errand->user.gid;
	unpacker->replaces = true;
	return unpack(unpacker, errand_reply(errand, NULL, 0), errand->path, errand->line, sizeof errand->line)
		       ?: errand_reply(errand, NULL, 0);
}
