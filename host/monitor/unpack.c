#include "host/monitor/unpack.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/protocol.h"
#include "host/descriptor.h"
#include "host/destination.h"
#include "lib/util.h"

struct level {
	int fd; /* -1: the folder could not be made, so what it holds is passed over */
	size_t path_size;
};

struct unpacker {
	struct unpack *unpack;
	struct level levels[ARCHIVE_MAX_DEPTH + 1];
	unsigned depth;
	bool has_top;
	char path[(ARCHIVE_MAX_DEPTH + 1) * (NAME_MAX + 1)]; /* of the entry in hand */
	char buffer[65536];
};

static bool read_exactly(struct unpack *unpack, void *bytes, size_t size)
{
	for (size_t done = 0, count; done < size; done += count) {
		count = unpack->read(unpack, (char *)bytes + done, size - done);
		if (!count)
			return false;
	}
	return true;
}

static void cannot_write(struct unpacker *unpacker)
{
	unpacker->unpack->error = unpacker->unpack->error ?: errno;
	problem_set(unpacker->unpack->problem, "cannot write %s/%s: %m", unpacker->unpack->label, unpacker->path);
}

/* Reads an entry's contents, and writes them to the file until that fails and closes it. */
static bool copy_contents(struct unpacker *unpacker, struct new_file *file, uint64_t size)
{
	while (size) {
		size_t count =
			unpacker->unpack->read(unpacker->unpack, unpacker->buffer, MIN(size, sizeof unpacker->buffer));
		if (!count)
			return false;
		if (file->fd >= 0 && !write_all(file->fd, unpacker->buffer, count)) {
			cannot_write(unpacker);
			new_file_close(file);
		}
		size -= count;
	}
	return true;
}

static void note(struct unpacker *unpacker, bool was_written)
{
	if (unpacker->unpack->note)
		unpacker->unpack->note(unpacker->unpack, unpacker->path, was_written);
}

static bool take_file(struct unpacker *unpacker, const struct archive_entry *entry, const char *name)
{
	int parent = unpacker->levels[unpacker->depth].fd;
	AUTO_NEW_FILE struct new_file file = {.fd = -1};
	if (parent >= 0 && !new_file_begin(&file, parent, (entry->mode & 0777) | 0600))
		cannot_write(unpacker);
	if (!copy_contents(unpacker, &file, entry->size))
		return false;
	if (file.fd < 0)
		return true;
	/* A time that the host refuses leaves the present one. */
	struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {entry->mtime, entry->mtime_ns}};
	futimens(file.fd, times);
	if (new_file_publish(&file, name))
		note(unpacker, true);
	else
		cannot_write(unpacker);
	return true;
}

static void enter_folder(struct unpacker *unpacker, const struct archive_entry *entry, const char *name)
{
	int parent = unpacker->levels[unpacker->depth].fd, fd = -1;
	if (parent >= 0 && (mkdirat(parent, name, (entry->mode & 0777) | 0700) == 0 || errno == EEXIST))
		fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (parent >= 0 && fd < 0)
		cannot_write(unpacker);
	size_t size = strlen(unpacker->path);
	unpacker->path[size] = '/';
	unpacker->levels[++unpacker->depth] = (struct level){fd, size + 1};
}

static bool pass_over_link(struct unpacker *unpacker, const struct archive_entry *entry)
{
	note(unpacker, false);
	return copy_contents(unpacker, &(struct new_file){.fd = -1}, entry->size);
}

static bool is_valid(const struct unpacker *unpacker, const struct archive_entry *entry, const char *name)
{
	if (!name[0] || strlen(name) != entry->name_length || strchr(name, '/') || strcmp(name, ".") == 0 ||
	    strcmp(name, "..") == 0)
		return false;
	if (unpacker->unpack->only_name && !unpacker->depth && unpacker->has_top)
		return false;
	if (entry->kind == ARCHIVE_FOLDER)
		return unpacker->depth < ARCHIVE_MAX_DEPTH && !entry->size;
	return entry->kind == ARCHIVE_FILE || entry->kind == ARCHIVE_LINK;
}

static bool take_entry(struct unpacker *unpacker, const struct archive_entry *entry)
{
	struct unpack *unpack = unpacker->unpack;
	char *name = unpacker->path + unpacker->levels[unpacker->depth].path_size;
	if (!read_exactly(unpack, name, entry->name_length))
		return false;
	name[entry->name_length] = '\0';
	if (!is_valid(unpacker, entry, name))
		return problem_set(unpack->problem, "the sentry sent a malformed entry for %s", unpack->label);
	if (unpack->only_name && !unpacker->depth)
		snprintf(name, NAME_MAX + 1, "%s", unpack->only_name);
	unpacker->has_top = true;
	if (unpack->budget < UNPACK_ENTRY_COST || entry->size > unpack->budget - UNPACK_ENTRY_COST) {
		unpack->error = unpack->error ?: EFBIG;
		return problem_set(unpack->problem,
				   "stopped copying out at %s/%s: the files come to more than --memory", unpack->label,
				   unpacker->path);
	}
	unpack->budget -= UNPACK_ENTRY_COST + entry->size;
	if (entry->kind == ARCHIVE_FILE)
		return take_file(unpacker, entry, name);
	if (entry->kind == ARCHIVE_LINK)
		return pass_over_link(unpacker, entry);
	enter_folder(unpacker, entry, name);
	return true;
}

static bool take_entries(struct unpacker *unpacker)
{
	for (struct archive_entry entry; read_exactly(unpacker->unpack, &entry, sizeof entry);) {
		if (entry.kind != ARCHIVE_END) {
			if (!take_entry(unpacker, &entry))
				return false;
		} else if (unpacker->depth) {
			close_fd(&unpacker->levels[unpacker->depth--].fd);
		} else {
			return true;
		}
	}
	return false;
}

bool unpack_archive(struct unpack *unpack)
{
	struct unpacker *unpacker = malloc(sizeof *unpacker);
	if (!unpacker)
		return problem_set(unpack->problem, "out of memory");
	memset(unpacker, 0, offsetof(struct unpacker, path));
	unpacker->unpack = unpack;
	unpacker->levels[0].fd = unpack->folder;
	bool complete = take_entries(unpacker);
	while (unpacker->depth)
		close_fd(&unpacker->levels[unpacker->depth--].fd);
	free(unpacker);
	return complete;
}
