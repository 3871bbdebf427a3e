/*
 * Reads what a guest directory holds into an archive for the monitor, or a file or a tree for a client.
 *
 * Any step may sleep, and the guest may change the tree meanwhile, so all that is in use is held open.
 */
#include "kernel/caller.h"
#include "lib/archive.h"
#include "lib/tree.h"
#include "runtime/charge.h"
#include "sentry/control/request.h"

/* The client chooses the real one. */
#define TOP_NAME "contents"

struct linked_file {
	struct tree_node node; /* by inode number */
	struct identity {
		uint64_t device, size;
		struct timespec ctime; /* the inode's number may go to another file meanwhile */
	} identity;
	uint64_t number;
};

struct packer {
	struct host_stream *stream;
	/* An image's files do not show that they have holes. But a monitor that is waiting takes silence for a hang. */
	bool always_finds_holes;
	struct tree linked;
	unsigned open_directories;
	struct file *directories[ARCHIVE_MAX_DEPTH + 1];
	struct archive_encoder encoder;
	char buffer[ARCHIVE_MAX_DATA];
};

static int transmit(struct archive_encoder *encoder, const void *bytes, size_t size)
{
	return host_stream_write(container_of(encoder, struct packer, encoder)->stream, bytes, size);
}

static int take_turn(const struct packer *packer)
{
	fiber_yield_if_due();
	return packer->stream->broken || packer->stream->abandoned ? -ECANCELED : 0;
}

/* The size that stat gives is no guide: it is 0 in /proc. */
static int add_contents(struct packer *packer, struct file *file, const struct stat *status)
{
	struct archive_sink *sink = &packer->encoder.sink;
	bool is_sparse = status->st_blocks * S_BLKSIZE < status->st_size;
	for (int64_t at = 0;;) {
		int64_t data = is_sparse ? file_seek(file, at, SEEK_DATA) : at;
		if (data == -ENXIO)
			data = file_seek(file, 0, SEEK_END);
		at = MAX(at, data);
		struct iter to = iter_sentry(packer->buffer, MIN(sizeof packer->buffer, INT64_MAX - at));
		ssize_t count = file_read(file, &to, NULL, 0);
		if (count <= 0)
			return archive_close(sink, count ?: at);
		int error = archive_send_data(sink, at, packer->buffer, count, is_sparse || packer->always_finds_holes);
		if (error || (error = take_turn(packer)))
			return error;
		at += count;
	}
}

/* Without memory for the note, each name gets a copy. */
static int add_file(struct packer *packer, struct file *file, const char *name, const struct stat *status)
{
	struct archive_sink *sink = &packer->encoder.sink;
	struct archive_record record = archive_describe(status);
	struct identity identity = {status->st_dev, status->st_size, status->st_ctim};
	struct tree_node *node = status->st_nlink > 1 ? tree_find(&packer->linked, status->st_ino) : NULL;
	for (; node && node->key == status->st_ino; node = tree_next(node)) {
		struct linked_file *known = container_of(node, struct linked_file, node);
		if (memcmp(&known->identity, &identity, sizeof identity) == 0) {
			record.kind = ARCHIVE_HARD_LINK;
			record.number = known->number;
			return archive_send(sink, record, name, "");
		}
	}
	struct linked_file *note = status->st_nlink > 1 ? heap_alloc(sizeof *note) : NULL;
	if (note) {
		note->identity = identity;
		note->number = record.number = sink->linked_files + 1;
		tree_insert(&packer->linked, &note->node, status->st_ino);
	}
	return archive_send(sink, record, name, "") ?: add_contents(packer, file, status);
}

static int add_link(struct archive_sink *sink, const struct path *path, const char *name, struct archive_record record)
{
	AUTO_TEXT struct text target = {0};
	int error = vfs_readlink(path, &target) ?: target.failed ? -ENOMEM : 0;
	if (error || !target.size || target.size >= PATH_MAX)
		return archive_send_error(sink, name, error ?: -ENAMETOOLONG);
	record.size = target.size;
	return archive_send(sink, record, name, target.bytes);
}

static int add_found(struct packer *packer, const struct path *path, const char *name)
{
	struct archive_sink *sink = &packer->encoder.sink;
	AUTO_FILE struct file *file = NULL;
	struct stat status;
	int error = vfs_stat(path, &status);
	if (error)
		return archive_send_error(sink, name, error);
	struct archive_record record = archive_describe(&status);
	if (record.kind == ARCHIVE_SYMLINK)
		return add_link(sink, path, name, record);
	if (record.kind == ARCHIVE_SPECIAL)
		return archive_send(sink, record, name, "");
	bool is_too_deep = record.kind == ARCHIVE_DIRECTORY && sink->depth == ARCHIVE_MAX_DEPTH;
	error = is_too_deep ? -ENAMETOOLONG : vfs_open_path(path, O_RDONLY | O_NONBLOCK, &file);
	if (error)
		return archive_send_error(sink, name, error);
	if (record.kind == ARCHIVE_FILE)
		return add_file(packer, file, name, &status);
	packer->directories[packer->open_directories++] = file_get(file);
	return archive_send(sink, record, name, "");
}

/* A name that went meanwhile is no loss. */
static int add_next(struct packer *packer)
{
	struct file *directory = packer->directories[packer->open_directories - 1];
	char name[NAME_MAX + 1];
	int result = next_name(directory, name);
	if (result <= 0) {
		file_put(packer->directories[--packer->open_directories]);
		return archive_close(&packer->encoder.sink, result);
	}
	AUTO_PATH struct path path = {0};
	int error = vfs_lookup(&directory->path, name, 0, &path);
	if (error)
		return error == -ENOENT ? 0 : archive_send_error(&packer->encoder.sink, name, error);
	return add_found(packer, &path, name);
}

/* Unless there is an error already, sends what the open directories hold and closes the archive. Releases all. */
static int finish(struct packer *packer, int error)
{
	while (!error && packer->open_directories)
		error = add_next(packer) ?: packer->open_directories ? take_turn(packer) : 0;
	if (!error && !packer->encoder.sink.at_end)
		error = archive_close(&packer->encoder.sink, 0);
	while (packer->open_directories)
		file_put(packer->directories[--packer->open_directories]);
	for (struct linked_file *note; (note = tree_entry(packer->linked.root, struct linked_file, node));) {
		tree_remove(&packer->linked, &note->node);
		heap_free(note);
		fiber_yield_if_due();
	}
	return error;
}

int serve_copy_out(struct request *request)
{
	/* The control fiber serves this itself, since it must work when the guest has filled its memory. */
	static struct packer packer;
	static struct host_stream stream;
	char directory[PATH_MAX];
	if (!message_take_text(&request->message, directory, sizeof directory) ||
	    host_stream_open(&stream, message_take_fd(&request->message)) < 0)
		return refuse_malformed(request);
	packer.stream = &stream;
	archive_encoder_init(&packer.encoder, transmit);
	int error = vfs_open(NULL, directory, O_RDONLY | O_DIRECTORY, 0, &packer.directories[0]);
	packer.open_directories = !error;
	error = finish(&packer, error == -ENOENT ? 0 : error); /* The guest may have removed it. */
	host_stream_close(&stream);
	return error ? refuse(request, error, "cannot copy %.400s out: %s", directory, strerror(-error)) : 0;
}

int serve_get(struct request *request)
{
	AUTO_PATH struct path path = {0};
	AUTO_FREE struct packer *packer = heap_alloc(sizeof *packer);
	if (!packer)
		return -ENOMEM;
	int error = vfs_lookup(NULL, request->path, LOOKUP_FOLLOW, &path) ?: vfs_access(&path, caller_cred(), R_OK);
	if (error || (error = request_reply(request, NULL, 0)))
		return error;
	packer->stream = &request->stream;
	packer->always_finds_holes = true;
	archive_encoder_init(&packer->encoder, transmit);
	return finish(packer, add_found(packer, &path, TOP_NAME));
}
