/* Copies trees in and out. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "host/descriptor.h"
#include "host/library/internal.h"
#include "host/monitor/pack.h"
#include "host/monitor/unpack.h"

struct transfer {
	struct glovebox_copy copy;
	struct errand errand;
	char folder[PATH_MAX], name[NAME_MAX + 1]; /* where the copy goes */
	uint64_t bytes;
	struct problem problem;	       /* with a host file */
	struct glovebox_error failure; /* of the errand */
	struct pack pack;
	struct unpack unpack;
};

/* As cp does. A destination that is no folder is the copy's own name. */
static int choose_place(struct transfer *transfer, const char *source, uint32_t source_mode, const char *destination,
			bool is_folder, struct glovebox_error *error)
{
	size_t length = strlen(destination);
	if (!S_ISREG(source_mode) && !S_ISDIR(source_mode))
		return library_fail(error, EINVAL, "cannot copy %s: it is not a plain file or a folder", source);
	if (!is_folder && !S_ISDIR(source_mode) && destination[length - 1] == '/')
		return library_fail(error, ENOTDIR, "cannot copy into %s: there is no such folder", destination);
	while (!is_folder && length && destination[length - 1] == '/')
		length--;
	size_t name_end = length;
	while (!is_folder && length && destination[length - 1] != '/')
		length--;
	if (length >= sizeof transfer->folder || name_end - length > NAME_MAX)
		return library_fail(error, ENAMETOOLONG, "%s: the name is too long", destination);
	last_name(is_folder ? source : destination, transfer->name);
	while (length > 1 && destination[length - 1] == '/')
		length--;
	snprintf(transfer->folder, sizeof transfer->folder, "%.*s", length ? (int)length : 1,
		 length ? destination : ".");
	return 0;
}

static void count_bytes(struct transfer *transfer, size_t size)
{
	transfer->bytes += size;
	if (transfer->copy.progress)
		transfer->copy.progress(transfer->bytes, transfer->copy.argument);
}

static void tell_left_out(struct transfer *transfer, const char *path)
{
	char shown[1024];
	printable(shown, sizeof shown, path, strlen(path));
	if (transfer->copy.left_out)
		transfer->copy.left_out(shown, transfer->copy.argument);
}

/* What a link leads to; 0 if there is nothing. */
static int find_guest_mode(struct glovebox *sandbox, const struct glovebox_copy *copy, uint32_t *mode,
			   struct glovebox_error *error)
{
	struct glovebox_entry entry = {.size = sizeof entry};
	int result = glovebox_stat(sandbox, copy->user, copy->guest_path, &entry, error);
	*mode = S_ISLNK(entry.mode) ? entry.target_mode : entry.mode;
	return result;
}

static bool transmit(struct pack *pack, const void *bytes, size_t size)
{
	struct transfer *transfer = container_of(pack, struct transfer, pack);
	if (errand_write(&transfer->errand, bytes, size, &transfer->failure) < 0)
		return false;
	count_bytes(transfer, size);
	return true;
}

static void pack_left_out(struct pack *pack, const char *path)
{
	tell_left_out(container_of(pack, struct transfer, pack), path);
}

static int put(struct glovebox *sandbox, struct transfer *transfer, struct glovebox_error *error)
{
	const struct glovebox_copy *copy = &transfer->copy;
	struct stat source;
	uint32_t mode;
	if (stat(copy->host_path, &source) < 0)
		return library_fail_errno(error, "cannot copy %s in: %m", copy->host_path);
	int result = find_guest_mode(sandbox, copy, &mode, error);
	if (result < 0 && result != -ENOENT)
		return result;
	struct errand_order order = {ERRAND_PUT, "copy into", copy->user, transfer->folder};
	result = choose_place(transfer, copy->host_path, source.st_mode, copy->guest_path, S_ISDIR(mode), error);
	result = result ?: errand_begin(&transfer->errand, sandbox, &order, error);
	result = result ?: errand_expect(&transfer->errand, NULL, 0, error);
	if (result < 0)
		return result;
	transfer->pack = (struct pack){transmit, pack_left_out, &transfer->problem};
	if (pack_archive(&transfer->pack, &(struct put_item){transfer->name, copy->host_path}, 1))
		return errand_expect(&transfer->errand, NULL, 0, error);
	if (transfer->pack.error)
		return library_fail(error, transfer->pack.error, "%s", transfer->problem.line);
	return library_fail(error, transfer->failure.code, "%s", transfer->failure.message);
}

static size_t receive(struct unpack *unpack, void *bytes, size_t size)
{
	struct transfer *transfer = container_of(unpack, struct transfer, unpack);
	ssize_t count = errand_read(&transfer->errand, bytes, size, &transfer->failure);
	count_bytes(transfer, MAX(count, 0));
	return MAX(count, 0);
}

static void note_entry(struct unpack *unpack, const char *path, bool was_written)
{
	if (!was_written)
		tell_left_out(container_of(unpack, struct transfer, unpack), path);
}

/* A file is replaced, so a link that the caller named is followed first, and a device is never touched. */
static int choose_host_place(struct transfer *transfer, uint32_t source_mode, struct glovebox_error *error)
{
	const char *destination = transfer->copy.host_path;
	char real[PATH_MAX];
	struct stat status = {0};
	if (stat(destination, &status) == 0 && !S_ISDIR(status.st_mode)) {
		if (!S_ISREG(status.st_mode) || !realpath(destination, real))
			return library_fail(error, EINVAL, "cannot copy to %s: it is not a plain file or a folder",
					    destination);
		destination = real;
	}
	return choose_place(transfer, transfer->copy.guest_path, source_mode, destination, S_ISDIR(status.st_mode),
			    error);
}

static int get(struct glovebox *sandbox, struct transfer *transfer, struct glovebox_error *error)
{
	const struct glovebox_copy *copy = &transfer->copy;
	uint32_t mode;
	int result = find_guest_mode(sandbox, copy, &mode, error) ?: choose_host_place(transfer, mode, error);
	if (result < 0)
		return result;
	AUTO_CLOSE int folder = open(transfer->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (folder < 0)
		return library_fail_errno(error, "cannot copy into %s: %m", transfer->folder);
	struct errand_order order = {ERRAND_GET, "copy", copy->user, copy->guest_path};
	result = errand_begin(&transfer->errand, sandbox, &order, error)
			 ?: errand_expect(&transfer->errand, NULL, 0, error);
	if (result < 0)
		return result;
	uint64_t budget = copy->max_bytes ?: sandbox->welcome.memory_bytes;
	transfer->unpack = (struct unpack){receive,    folder,	      transfer->folder, budget, &transfer->problem,
					   note_entry, transfer->name};
	bool complete = unpack_archive(&transfer->unpack);
	if (transfer->problem.exit_code)
		return library_fail(error, transfer->unpack.error ?: EPROTO, "%s", transfer->problem.line);
	return complete ? errand_expect(&transfer->errand, NULL, 0, error) : library_ended(error);
}

static int run_transfer(struct glovebox *sandbox, const struct glovebox_copy *given,
			int (*direction)(struct glovebox *, struct transfer *, struct glovebox_error *),
			struct glovebox_error *error)
{
	struct transfer *transfer = calloc(1, sizeof *transfer);
	if (!transfer)
		return library_fail(error, ENOMEM, "out of memory");
	const struct glovebox_copy *copy = &transfer->copy;
	transfer->errand.stream = -1;
	int result = take_struct(&transfer->copy, sizeof *copy, given, error);
	if (!result && copy->host_path && copy->host_path[0] && copy->guest_path && copy->guest_path[0])
		result = direction(sandbox, transfer, error);
	else if (!result)
		result = library_fail(error, EINVAL, "a copy needs a path on the host and one in the sandbox");
	errand_close(&transfer->errand);
	free(transfer);
	return result;
}

int glovebox_put(struct glovebox *sandbox, const struct glovebox_copy *copy, struct glovebox_error *error)
{
	return run_transfer(sandbox, copy, put, error);
}

int glovebox_get(struct glovebox *sandbox, const struct glovebox_copy *copy, struct glovebox_error *error)
{
	return run_transfer(sandbox, copy, get, error);
}
