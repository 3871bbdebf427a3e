/*
 * From a descriptor to a tar's entries: zlib undoes gzip, because libarchive does not check its CRC; one libarchive
 * reader undoes other compression; the plain bytes are counted and hashed; and a second reader parses them.
 */
#include <nettle/sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "host/image/import.h"
#include "lib/util.h"

enum { CHUNK_BYTES = 256 << 10, GZIP_ONLY = MAX_WBITS + 16 };

struct tar_stream {
	struct import *import;
	int fd;
	bool is_gzip, is_between_members, is_hashed, has_ended;
	z_stream gzip; /* its input is the source's next bytes, gzip or not */
	struct archive *decompressor;
	struct sha256_ctx hash;
	uint8_t packed[CHUNK_BYTES], plain[CHUNK_BYTES];
};

static struct digest finish_digest(struct sha256_ctx *hash)
{
	uint8_t bytes[SHA256_DIGEST_SIZE];
	sha256_digest(hash, sizeof bytes, bytes);
	struct digest digest = {"sha256:"};
	for (size_t i = 0; i < sizeof bytes; i++)
		snprintf(digest.text + strlen(digest.text), 3, "%02x", bytes[i]);
	return digest;
}

bool import_digest(struct import *import, int fd, struct digest *digest)
{
	uint8_t chunk[64 << 10];
	struct sha256_ctx hash;
	sha256_init(&hash);
	ssize_t count;
	for (off_t at = 0; (count = pread(fd, chunk, sizeof chunk, at)) > 0; at += count)
		sha256_update(&hash, count, chunk);
	*digest = finish_digest(&hash);
	return count == 0 || draft_fail(&import->draft, "%m");
}

bool import_has_room(struct import *import, uint64_t bytes)
{
	uint64_t most = IMPORT_FREE_BYTES + IMPORT_MAX_EXPANSION * MIN(import->packed_bytes, IMAGE_MAX_CONTENT_BYTES);
	return bytes <= most - MIN(most, import->unpacked_bytes) ||
	       draft_fail(&import->draft,
			  "it unpacks to more than the limit of %llu GiB and %d times its size; "
			  "if you trust it, import it uncompressed",
			  IMPORT_FREE_BYTES >> 30, IMPORT_MAX_EXPANSION);
}

static bool refill(struct tar_stream *stream)
{
	if (stream->gzip.avail_in)
		return true;
	size_t size = 0;
	for (ssize_t count = 1; count && size < sizeof stream->packed; size += count)
		if ((count = read(stream->fd, stream->packed + size, sizeof stream->packed - size)) < 0)
			return draft_fail(&stream->import->draft, "%m");
	stream->gzip.next_in = stream->packed;
	stream->gzip.avail_in = size;
	if (!stream->import->knows_size)
		stream->import->packed_bytes += size;
	return true;
}

static la_ssize_t inflate_some(struct tar_stream *stream)
{
	z_stream *gzip = &stream->gzip;
	gzip->next_out = stream->plain;
	gzip->avail_out = sizeof stream->plain;
	while (gzip->avail_out == sizeof stream->plain) {
		if (!refill(stream))
			return -1;
		if (stream->is_between_members && (!gzip->avail_in || !gzip->next_in[0])) /* Zeros may pad the end. */
			return 0;
		int result = inflate(gzip, Z_NO_FLUSH);
		stream->is_between_members = result == Z_STREAM_END;
		if ((stream->is_between_members ? inflateReset(gzip) : result) != Z_OK) {
			draft_fail(&stream->import->draft, "the gzip data is damaged: %s",
				   gzip->msg ?: "it ends early");
			return -1;
		}
	}
	return (la_ssize_t)(sizeof stream->plain - gzip->avail_out);
}

static la_ssize_t read_source(struct archive *reader, void *context, const void **bytes)
{
	struct tar_stream *stream = context;
	*bytes = stream->is_gzip ? stream->plain : stream->packed;
	if (stream->is_gzip)
		return inflate_some(stream);
	la_ssize_t size = refill(stream) ? (la_ssize_t)stream->gzip.avail_in : -1;
	stream->gzip.avail_in = 0;
	return size;
}

static bool fail_to_decompress(struct tar_stream *stream)
{
	return draft_fail(&stream->import->draft, "the compressed data is damaged: %s",
			  archive_error_string(stream->decompressor) ?: "it ends early");
}

static la_ssize_t read_plain(struct archive *reader, void *context, const void **bytes)
{
	struct tar_stream *stream = context;
	size_t size = 0;
	la_int64_t offset;
	int result =
		stream->has_ended ? ARCHIVE_EOF : archive_read_data_block(stream->decompressor, bytes, &size, &offset);
	stream->has_ended = result == ARCHIVE_EOF;
	if (stream->has_ended)
		return 0;
	if (!(result == ARCHIVE_OK ? import_has_room(stream->import, size) : fail_to_decompress(stream)))
		return -1;
	stream->import->unpacked_bytes += size;
	progress_show(&stream->import->progress, stream->import->unpacked_bytes);
	if (stream->is_hashed)
		sha256_update(&stream->hash, size, *bytes);
	return (la_ssize_t)size;
}

static bool start_decompressing(struct tar_stream *stream)
{
	struct stat status;
	bool is_regular = fstat(stream->fd, &status) == 0 && S_ISREG(status.st_mode);
	if (is_regular && !stream->import->is_nested)
		stream->import->packed_bytes += status.st_size;
	stream->import->knows_size = is_regular;
	if (!refill(stream))
		return false;
	stream->is_gzip = stream->gzip.avail_in > 2 && memcmp(stream->packed, "\x1f\x8b\x08", 3) == 0;
	struct archive *reader = stream->decompressor;
	archive_read_support_filter_xz(reader);
	archive_read_support_filter_zstd(reader);
	archive_read_support_filter_bzip2(reader);
	archive_read_support_format_raw(reader);
	archive_read_support_format_empty(reader);
	struct archive_entry *whole;
	int result =
		archive_read_open(reader, stream, NULL, read_source, NULL) ?: archive_read_next_header(reader, &whole);
	stream->has_ended = result == ARCHIVE_EOF;
	return result >= ARCHIVE_OK || fail_to_decompress(stream);
}

static bool read_tar(struct tar_stream *stream, struct archive *tar, bool is_layer)
{
	archive_read_support_format_tar(tar);
	archive_read_support_format_empty(tar);
	if (archive_read_open(tar, stream, NULL, read_plain, NULL) != ARCHIVE_OK)
		return draft_fail(&stream->import->draft, "%s",
				  is_layer ? "a layer is not a tar archive"
					   : "not a tar archive, or a damaged one; give a folder, a tar, or what "
					     "'docker save' writes");
	if (!import_entries(stream->import, tar, is_layer))
		return false;
	/* What follows the last entry counts towards the digest, and the compression's own checksum comes last. */
	const void *bytes;
	la_ssize_t size;
	while ((size = read_plain(tar, stream, &bytes)) > 0)
		continue;
	return size == 0;
}

bool import_tar(struct import *import, int fd, struct digest *layer_digest)
{
	struct tar_stream *stream = calloc(1, sizeof *stream);
	if (!stream)
		return draft_fail(&import->draft, "out of memory");
	struct archive *tar = archive_read_new();
	stream->import = import;
	stream->fd = fd;
	stream->is_hashed = layer_digest;
	stream->decompressor = archive_read_new();
	sha256_init(&stream->hash);
	bool imported = tar && stream->decompressor && inflateInit2(&stream->gzip, GZIP_ONLY) == Z_OK
				? start_decompressing(stream) && read_tar(stream, tar, layer_digest)
				: draft_fail(&import->draft, "out of memory");
	if (layer_digest)
		*layer_digest = finish_digest(&stream->hash);
	archive_read_free(tar);
	archive_read_free(stream->decompressor);
	inflateEnd(&stream->gzip);
	free(stream);
	return imported;
}
