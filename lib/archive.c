#include "lib/archive.h"

#include <string.h>

#include "lib/util.h"

struct archive_record archive_describe(const struct stat *status)
{
	return (struct archive_record){
		.kind = S_ISREG(status->st_mode)   ? ARCHIVE_FILE
			: S_ISDIR(status->st_mode) ? ARCHIVE_DIRECTORY
			: S_ISLNK(status->st_mode) ? ARCHIVE_SYMLINK
						   : ARCHIVE_SPECIAL,
		.mode = status->st_mode & ALLPERMS,
		.mtime = status->st_mtim.tv_sec,
		.mtime_ns = status->st_mtim.tv_nsec,
	};
}

static bool may_begin(const struct archive_sink *sink, const struct archive_record *record, const char *name,
		      const char *bytes)
{
	if (sink->in_file || !*name || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
	    record->mtime_ns >= NS_PER_SEC || (sink->top_name && !sink->depth && sink->name))
		return false;
	switch (record->kind) {
	case ARCHIVE_DIRECTORY:
		return sink->depth < ARCHIVE_MAX_DEPTH;
	case ARCHIVE_FILE:
		return !record->number || record->number == sink->linked_files + 1;
	case ARCHIVE_SYMLINK:
		return record->size && record->size < PATH_MAX && strlen(bytes) == record->size;
	case ARCHIVE_HARD_LINK:
		return record->number && record->number <= sink->linked_files;
	default:
		return record->kind == ARCHIVE_SPECIAL || record->kind == ARCHIVE_ERROR;
	}
}

static bool is_valid(const struct archive_sink *sink, const struct archive_record *record, const char *name,
		     const char *bytes)
{
	bool has_bytes = record->kind == ARCHIVE_DATA || record->kind == ARCHIVE_SYMLINK;
	if (sink->at_end || record->size > (has_bytes ? ARCHIVE_MAX_DATA : 0) ||
	    (record->kind == ARCHIVE_ERROR && (!record->number || record->number > ARCHIVE_MAX_ERRNO)))
		return false;
	bool ascends = record->number >= sink->offset && record->number <= INT64_MAX - record->size;
	if (record->kind == ARCHIVE_DATA)
		return sink->in_file && !*name && record->size && ascends;
	if (archive_closes(record))
		return !*name && (!sink->in_file || record->kind == ARCHIVE_ERROR || ascends);
	return may_begin(sink, record, name, bytes);
}

int archive_send(struct archive_sink *sink, struct archive_record record, const char *name, const char *bytes)
{
	record.name_length = strlen(name);
	if (record.name_length != strlen(name) || !is_valid(sink, &record, name, bytes))
		return -EPROTO;
	size_t start = sink->name_starts[sink->depth];
	if (*name) {
		if (start)
			sink->path[start - 1] = '/';
		name = sink->top_name && !sink->depth ? sink->top_name : name;
		*(char *)mempcpy(sink->path + start, name, strnlen(name, NAME_MAX)) = '\0';
	} else if (!sink->in_file) {
		sink->path[start ? start - 1 : 0] = '\0';
		sink->at_end = !sink->depth;
		sink->depth -= !sink->at_end;
	}
	sink->name = sink->path + sink->name_starts[sink->depth];
	int error = sink->add(sink, &record, bytes);
	sink->in_file = record.kind == ARCHIVE_FILE || record.kind == ARCHIVE_DATA;
	sink->offset = record.kind == ARCHIVE_DATA ? record.number + record.size : 0;
	sink->linked_files += record.kind == ARCHIVE_FILE && record.number;
	if (record.kind == ARCHIVE_DIRECTORY)
		sink->name_starts[++sink->depth] = start + strlen(sink->name) + 1;
	return error;
}

int archive_send_data(struct archive_sink *sink, uint64_t offset, const char *bytes, size_t size, bool find_holes)
{
	int error = 0;
	for (size_t start = 0, end; !error && start < size; start = end + PAGE_BYTES) {
		for (end = find_holes ? start : size; end < size; end = MIN(end + PAGE_BYTES, size))
			if (!bytes[end] && memcmp(bytes + end, bytes + end + 1, MIN(PAGE_BYTES, size - end) - 1) == 0)
				break;
		struct archive_record record = {ARCHIVE_DATA, .number = offset + start, .size = end - start};
		error = record.size ? archive_send(sink, record, "", bytes + start) : 0;
	}
	return error;
}

int archive_send_error(struct archive_sink *sink, const char *name, int negative_errno)
{
	return archive_send(sink, (struct archive_record){ARCHIVE_ERROR, .number = -negative_errno}, name, "");
}

int archive_close(struct archive_sink *sink, int64_t result)
{
	return result < 0 ? archive_send_error(sink, "", (int)result)
			  : archive_send(sink, (struct archive_record){ARCHIVE_END, .number = result}, "", "");
}

static int flush(struct archive_encoder *encoder)
{
	size_t size = encoder->used;
	encoder->used = 0;
	return encoder->write(encoder, encoder->buffer, size);
}

static int encode(struct archive_sink *sink, const struct archive_record *record, const char *bytes)
{
	struct archive_encoder *encoder = container_of(sink, struct archive_encoder, sink);
	size_t size = sizeof *record + record->name_length + record->size;
	int error = size > sizeof encoder->buffer - encoder->used ? flush(encoder) : 0;
	char *end = mempcpy(encoder->buffer + encoder->used, record, sizeof *record);
	memcpy(mempcpy(end, sink->name, record->name_length), bytes, record->size);
	encoder->used += size;
	return error ?: sink->at_end ? flush(encoder) : 0;
}

void archive_encoder_init(struct archive_encoder *encoder, typeof(encoder->write) write)
{
	memset(encoder, 0, offsetof(struct archive_encoder, sink.path));
	encoder->write = write;
	encoder->sink.add = encode;
}

static int read_exactly(struct archive_decoder *decoder, void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = decoder->read(decoder, (char *)bytes + done, size - done);
		if (count <= 0)
			return count ? (int)count : -EPIPE;
		done += count;
	}
	return 0;
}

int archive_decode(struct archive_decoder *decoder, struct archive_sink *sink)
{
	int error = 0;
	while (!error && !sink->at_end) {
		struct archive_record record = {0};
		error = read_exactly(decoder, &record, sizeof record);
		if (error || record.size > ARCHIVE_MAX_DATA)
			return error ?: -EPROTO;
		error = read_exactly(decoder, decoder->buffer, record.name_length + record.size);
		char name[NAME_MAX + 1] = "", *bytes = decoder->buffer + record.name_length;
		memcpy(name, decoder->buffer, record.name_length);
		bytes[record.size] = '\0';
		error = error ?: strlen(name) != record.name_length ? -EPROTO : archive_send(sink, record, name, bytes);
	}
	return error;
}
