/* Copies trees in and out. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "host/archive/pack.h"
#include "host/archive/unpack.h"
#include "host/base/descriptor.h"
#include "host/client/internal.h"

struct transfer {
	struct glovebox_copy copy;
	struct request request;
	char folder[PATH_MAX], name[NAME_MAX + 1]; /* where the copy goes */
	uint64_t bytes;
	struct copy_log log;
	struct glovebox_error failure; /* of the request */
	struct archive_encoder encoder;
	struct archive_decoder decoder;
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

static void note(struct copy_log *log, const char *path, int error, const char *line)
{
	const struct glovebox_copy *copy = &container_of(log, struct transfer, log)->copy;
	char shown[1024];
	printable(shown, sizeof shown, path, strlen(path));
	if (copy->left_out && !error)
		copy->left_out(shown, copy->argument);
	if (copy->not_copied)
		copy->not_copied(error, line, copy->argument);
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

static int transmit(struct archive_encoder *encoder, const void *bytes, size_t size)
{
	struct transfer *transfer = container_of(encoder, struct transfer, encoder);
	int result = request_write(&transfer->request, bytes, size, &transfer->failure);
	if (!result)
		count_bytes(transfer, size);
	return result;
}

/* Logs the files that the sentry could not write. */
static int take_failures(struct transfer *transfer)
{
	char *bytes = transfer->decoder.buffer, line[1024];
	ssize_t size = request_take(&transfer->request, bytes, REPLY_MAX_BYTES, &transfer->failure);
	if (size < 0)
		return (int)size;
	struct cursor reply = cursor_over(bytes, size);
	uint64_t count = cursor_le64(&reply);
	for (; count && reply.left; count--) {
		uint32_t code = cursor_le32(&reply);
		take_string(&reply, line, sizeof line);
		if (reply.bad || !code || code > ARCHIVE_MAX_ERRNO)
			return request_garbled(&transfer->failure);
		copy_log_add(&transfer->log, "", (int)code, "%s", line);
	}
	if (reply.bad || count > UINT32_MAX || (count && !transfer->log.failures))
		return request_garbled(&transfer->failure);
	transfer->log.failures += count;
	return 0;
}

static int conclude(struct transfer *transfer, struct glovebox_error *error)
{
	struct copy_log *log = &transfer->log;
	if (transfer->failure.code)
		copy_log_add(log, "", transfer->failure.code, "%s", transfer->failure.message);
	return copy_log_finish(log) ? 0 : library_fail(error, log->error, "%s", log->problem.line);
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
	struct request_order order = {REQUEST_PUT, "copy into", copy->user, transfer->folder,
				      .number = S_ISREG(source.st_mode)};
	result = choose_place(transfer, copy->host_path, source.st_mode, copy->guest_path, S_ISDIR(mode), error);
	result = result ?: request_begin(&transfer->request, sandbox, &order, error);
	result = result ?: request_expect(&transfer->request, NULL, 0, error);
	if (result < 0)
		return result;
	archive_encoder_init(&transfer->encoder, transmit);
	struct put_item item = {transfer->name, copy->host_path};
	result = pack_archive(&transfer->encoder.sink, &item, 1, NULL, &transfer->log) ?: take_failures(transfer);
	if (result < 0 && !transfer->failure.code)
		library_fail(&transfer->failure, -result, "cannot copy %s in: %s", copy->host_path, strerror(-result));
	return conclude(transfer, error);
}

static ssize_t receive(struct archive_decoder *decoder, void *bytes, size_t size)
{
	struct transfer *transfer = container_of(decoder, struct transfer, decoder);
	ssize_t count = request_receive(&transfer->request, bytes, size, &transfer->failure);
	count_bytes(transfer, MAX(count, 0));
	return MAX(count, 0);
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
	struct request_order order = {REQUEST_GET, "copy", copy->user, copy->guest_path};
	result = request_begin(&transfer->request, sandbox, &order, error)
			 ?: request_expect(&transfer->request, NULL, 0, error);
	if (result < 0)
		return result;
	struct unpack_options options = {
		folder,
		transfer->folder,
		&transfer->log,
		.top_name = transfer->name,
		.source = transfer->request.path,
		.max_bytes = copy->max_bytes ?: sandbox->welcome.memory_bytes,
		.may_use_free_space = !copy->max_bytes,
	};
	transfer->decoder.read = receive;
	(void)!unpack_stream(&options, &transfer->decoder); /* It has logged why, or the request has failed. */
	return conclude(transfer, error);
}

static int run_transfer(struct glovebox *sandbox, const struct glovebox_copy *given,
			int (*direction)(struct glovebox *, struct transfer *, struct glovebox_error *),
			struct glovebox_error *error)
{
	struct transfer *transfer = calloc(1, sizeof *transfer);
	if (!transfer)
		return library_fail(error, ENOMEM, "out of memory");
	const struct glovebox_copy *copy = &transfer->copy;
	transfer->request.stream = -1;
	transfer->log.note = note;
	int result = take_struct(&transfer->copy, sizeof *copy, given, error);
	if (!result && copy->host_path && copy->host_path[0] && copy->guest_path && copy->guest_path[0])
		result = direction(sandbox, transfer, error);
	else if (!result)
		result = library_fail(error, EINVAL, "a copy needs a path on the host and one in the sandbox");
	request_close(&transfer->request);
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
