/* Requests about single files and folders. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>

#include "host/client/internal.h"

#define DEFAULT_MODE 0644

struct glovebox_file {
	struct request request;
	bool is_written, is_over;
	size_t unread;		       /* of the reply in hand */
	struct glovebox_error failure; /* the first stays */
};

struct glovebox_watch {
	struct request request;
	struct glovebox_error failure;
};

void last_name(const char *path, char name[NAME_MAX + 1])
{
	size_t end = strlen(path);
	while (end && path[end - 1] == '/')
		end--;
	const char *slash = memrchr(path, '/', end), *start = slash ? slash + 1 : path;
	snprintf(name, NAME_MAX + 1, "%.*s", (int)(path + end - start), start);
	if (!name[0] || strcmp(name, "..") == 0)
		memcpy(name, ".", sizeof ".");
}

int request_take_entry(struct request *request, struct glovebox_entry *entry, struct glovebox_error *error)
{
	char bytes[sizeof *entry];
	ssize_t size = request_take(request, bytes, sizeof bytes, error);
	if (size <= 0)
		return (int)size ?: 1;
	struct cursor reply = cursor_over(bytes, size);
	struct reply_entry body;
	cursor_copy(&reply, &body, sizeof body);
	*entry = (struct glovebox_entry){sizeof *entry, body.bytes,	  body.mtime, body.mtime_ns,
					 body.mode,	body.target_mode, body.uid,   body.gid};
	take_string(&reply, entry->name, sizeof entry->name);
	take_string(&reply, entry->owner, sizeof entry->owner);
	take_string(&reply, entry->group, sizeof entry->group);
	take_string(&reply, entry->target, sizeof entry->target);
	if (reply.bad || body.mtime_ns >= NS_PER_SEC || strchr(entry->name, '/') || strcmp(entry->name, "..") == 0)
		return request_garbled(error);
	if (!entry->name[0])
		last_name(request->path, entry->name);
	return 0;
}

/* entry may be NULL. */
static int take_only_entry(struct request *request, struct glovebox_entry *entry, struct glovebox_error *error)
{
	struct glovebox_entry ours;
	int result = request_take_entry(request, &ours, error);
	if (result)
		return result < 0 ? result : request_garbled(error);
	return entry ? give_struct(entry, &ours, sizeof ours, error) : 0;
}

int glovebox_stat(struct glovebox *sandbox, const char *user, const char *path, struct glovebox_entry *entry,
		  struct glovebox_error *error)
{
	AUTO_REQUEST struct request request = {.stream = -1};
	return request_begin(&request, sandbox, &(struct request_order){REQUEST_STAT, "find", user, path}, error)
		       ?: take_only_entry(&request, entry, error);
}

int glovebox_list_folder(struct glovebox *sandbox, const char *user, const char *path,
			 int (*visit)(const struct glovebox_entry *entry, void *argument), void *argument,
			 struct glovebox_error *error)
{
	AUTO_REQUEST struct request request = {.stream = -1};
	int result = request_begin(&request, sandbox, &(struct request_order){REQUEST_LIST, "list", user, path}, error);
	for (struct glovebox_entry entry; !result && !(result = request_take_entry(&request, &entry, error));)
		if (visit(&entry, argument))
			return library_fail(error, ECANCELED, "the listing of %s was stopped", request.path);
	return MIN(result, 0);
}

int glovebox_make_folder(struct glovebox *sandbox, const char *user, const char *path, struct glovebox_error *error)
{
	AUTO_REQUEST struct request request = {.stream = -1};
	uint8_t made = 0;
	int result = request_begin(&request, sandbox,
				   &(struct request_order){REQUEST_MAKE_DIRECTORY, "make", user, path}, error)
			     ?: request_expect(&request, &made, sizeof made, error);
	return result ?: made != 0;
}

static int run_plain_request(struct glovebox *sandbox, const struct request_order *order, struct glovebox_error *error)
{
	AUTO_REQUEST struct request request = {.stream = -1};
	return request_begin(&request, sandbox, order, error) ?: request_expect(&request, NULL, 0, error);
}

int glovebox_rename(struct glovebox *sandbox, const char *user, const char *from, const char *to,
		    struct glovebox_error *error)
{
	return run_plain_request(sandbox, &(struct request_order){REQUEST_RENAME, "rename", user, from, to}, error);
}

int glovebox_remove(struct glovebox *sandbox, const char *user, const char *path, struct glovebox_error *error)
{
	return run_plain_request(sandbox, &(struct request_order){REQUEST_REMOVE, "remove", user, path}, error);
}

/* Returns 0 if there is none. */
static int repeat_failure(const struct glovebox_error *failure, struct glovebox_error *error)
{
	if (failure->code && error)
		*error = *failure;
	return -failure->code;
}

static struct glovebox_file *open_file(struct glovebox *sandbox, const struct request_order *order,
				       struct glovebox_entry *entry, struct glovebox_error *error)
{
	struct glovebox_file *file = calloc(1, sizeof *file);
	if (!file) {
		library_fail(error, ENOMEM, "out of memory");
		return NULL;
	}
	struct request *request = &file->request;
	file->is_written = order->kind == REQUEST_WRITE;
	if (request_begin(request, sandbox, order, error) == 0 &&
	    (file->is_written ? request_expect(request, NULL, 0, error) : take_only_entry(request, entry, error)) == 0)
		return file;
	request_close(request);
	free(file);
	return NULL;
}

struct glovebox_file *glovebox_file_open(struct glovebox *sandbox, const char *user, const char *path,
					 struct glovebox_entry *entry, struct glovebox_error *error)
{
	return open_file(sandbox, &(struct request_order){REQUEST_READ, "read", user, path}, entry, error);
}

struct glovebox_file *glovebox_file_create(struct glovebox *sandbox, const char *user, const char *path, uint32_t mode,
					   struct glovebox_error *error)
{
	struct request_order order = {REQUEST_WRITE, "write", user, path, .number = mode ?: DEFAULT_MODE};
	return open_file(sandbox, &order, NULL, error);
}

ssize_t glovebox_file_read(struct glovebox_file *file, void *bytes, size_t size, struct glovebox_error *error)
{
	if (file->is_written)
		return library_fail(error, EBADF, "%s is open for writing", file->request.path);
	if (!file->unread && !file->is_over) {
		ssize_t next = request_next(&file->request, &file->failure);
		file->unread = MAX(next, 0);
		file->is_over = next <= 0;
	}
	if (file->is_over || !size)
		return repeat_failure(&file->failure, error);
	ssize_t count = request_receive(&file->request, bytes, MIN(size, file->unread), error);
	file->unread -= MAX(count, 0);
	return count;
}

int glovebox_file_write(struct glovebox_file *file, const void *bytes, size_t size, struct glovebox_error *error)
{
	if (!file->is_written)
		return library_fail(error, EBADF, "%s is open for reading", file->request.path);
	for (size_t done = 0; done < size && !file->failure.code;) {
		uint32_t piece = MIN(size - done, REPLY_MAX_BYTES);
		if (request_write(&file->request, &piece, sizeof piece, &file->failure) == 0)
			(void)!request_write(&file->request, (const char *)bytes + done, piece, &file->failure);
		done += piece;
	}
	return repeat_failure(&file->failure, error);
}

int glovebox_file_close(struct glovebox_file *file, struct glovebox_error *error)
{
	if (!file)
		return 0;
	if (file->is_written && !file->failure.code &&
	    request_write(&file->request, &(uint32_t){0}, sizeof(uint32_t), &file->failure) == 0)
		(void)!request_expect(&file->request, NULL, 0, &file->failure);
	int result = file->is_written ? repeat_failure(&file->failure, error) : 0;
	glovebox_file_discard(file);
	return result;
}

void glovebox_file_discard(struct glovebox_file *file)
{
	if (file)
		request_close(&file->request);
	free(file);
}

struct glovebox_watch *glovebox_watch_open(struct glovebox *sandbox, const char *user, const char *folder,
					   int recursive, struct glovebox_error *error)
{
	struct glovebox_watch *watch = calloc(1, sizeof *watch);
	if (!watch) {
		library_fail(error, ENOMEM, "out of memory");
		return NULL;
	}
	struct request_order order = {REQUEST_WATCH, "watch", user, folder, .number = recursive != 0};
	if (request_begin(&watch->request, sandbox, &order, error) == 0 &&
	    request_expect(&watch->request, NULL, 0, error) == 0)
		return watch;
	glovebox_watch_close(watch);
	return NULL;
}

int glovebox_watch_fd(const struct glovebox_watch *watch)
{
	return watch->request.stream;
}

static enum glovebox_change change_of(uint32_t mask)
{
	static const struct {
		uint32_t mask;
		enum glovebox_change change;
	} changes[] = {
		{IN_CREATE | IN_MOVED_TO, GLOVEBOX_CREATED},
		{IN_MODIFY, GLOVEBOX_WRITTEN},
		{IN_DELETE, GLOVEBOX_REMOVED},
		{IN_MOVED_FROM, GLOVEBOX_RENAMED},
		{IN_ATTRIB, GLOVEBOX_CHANGED},
	};
	for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
		if (mask & changes[i].mask)
			return changes[i].change;
	return GLOVEBOX_MISSED;
}

int glovebox_watch_next(struct glovebox_watch *watch, int wait_ms, struct glovebox_event *event,
			struct glovebox_error *error)
{
	int result = repeat_failure(&watch->failure, error)
			     ?: await_fd(watch->request.stream, POLLIN, deadline_after_ms(wait_ms), error);
	if (result < 0)
		return result;
	struct glovebox_event ours = {sizeof ours};
	char bytes[sizeof ours];
	ssize_t size = request_take(&watch->request, bytes, sizeof bytes, &watch->failure);
	struct cursor reply = cursor_over(bytes, MAX(size, 0));
	struct reply_event body;
	cursor_copy(&reply, &body, sizeof body);
	take_string(&reply, ours.path, sizeof ours.path);
	/* To our caller, EAGAIN would mean to ask again. */
	if (size == -EAGAIN || (size >= 0 && reply.bad))
		request_garbled(&watch->failure);
	ours.change = change_of(body.mask);
	ours.is_folder = (body.mask & IN_ISDIR) != 0;
	return repeat_failure(&watch->failure, error) ?: give_struct(event, &ours, sizeof ours, error);
}

void glovebox_watch_close(struct glovebox_watch *watch)
{
	if (watch)
		request_close(&watch->request);
	free(watch);
}
