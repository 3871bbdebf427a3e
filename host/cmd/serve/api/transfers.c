/* The agent's /files: downloads, uploads, and the signatures that can stand for the token. Nothing is held whole. */
#include <sodium.h>
#include <string.h>
#include <zlib.h>

#include "host/cmd/serve/api/caller.h"
#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/http/multipart.h"
#include "host/cmd/serve/state/settings.h"
#include "host/cmd/serve/state/tenants.h"

#define PIECE_BYTES (64 * 1024)
#define MAX_FILES_PER_UPLOAD 10000
#define GZIP_WINDOW (16 + MAX_WBITS)

/* All that a signed URL says. What comes before the token is hashed once, since every sandbox may be tried with it. */
struct claim {
	crypto_hash_sha256_state start;
	const char *expiry, *signature;
};

static void hash_text(crypto_hash_sha256_state *hash, const char *text, const char *more)
{
	crypto_hash_sha256_update(hash, (const unsigned char *)text, strlen(text));
	crypto_hash_sha256_update(hash, (const unsigned char *)more, strlen(more));
}

static bool take_claim(struct request *request, struct claim *claim)
{
	const char *user = http_query(request, "username") ?: "";
	claim->expiry = http_query(request, "signature_expiration");
	claim->signature = http_query(request, "signature");
	crypto_hash_sha256_init(&claim->start);
	hash_text(&claim->start, http_query(request, "path") ?: "",
		  strcmp(request->method, "GET") == 0 ? ":read:" : ":write:");
	hash_text(&claim->start, user, ":");
	/* With a colon in the name, one text could be read as two different requests. */
	return !strchr(user, ':') && (!claim->expiry || parse_digits(claim->expiry, INT64_MAX, &(uint64_t){0}));
}

static bool bears_out(const struct hosted *sandbox, void *context)
{
	const struct claim *claim = context;
	unsigned char digest[crypto_hash_sha256_BYTES];
	char signature[64] = "v1_";
	crypto_hash_sha256_state hash = claim->start;
	hash_text(&hash, sandbox->token, "");
	if (claim->expiry)
		hash_text(&hash, ":", claim->expiry);
	crypto_hash_sha256_final(&hash, digest);
	sodium_bin2base64(signature + strlen("v1_"), sizeof signature - strlen("v1_"), digest, sizeof digest,
			  sodium_base64_VARIANT_ORIGINAL_NO_PADDING);
	return token_matches(claim->signature, signature);
}

bool is_signed_by(struct request *request, const struct hosted *sandbox)
{
	struct claim claim;
	return take_claim(request, &claim) && bears_out(sandbox, &claim);
}

struct hosted *find_signer(struct request *request)
{
	struct claim claim;
	return take_claim(request, &claim) ? hosted_search(bears_out, &claim) : NULL;
}

static bool begin_transfer(struct request *request, struct caller *caller)
{
	uint64_t expiry = INT64_MAX;
	if (!query_count(request, "signature_expiration", INT64_MAX, &expiry) || expiry < realtime_ms() / 1000) {
		reply_error(request, 401, "the URL's signature has expired");
		return false;
	}
	return find_caller(request, caller);
}

static void download(struct request *request)
{
	struct caller caller;
	struct glovebox_error error;
	char path[PATH_MAX], piece[PIECE_BYTES];
	if (!begin_transfer(request, &caller) ||
	    !resolve_caller_path(request, &caller, http_query(request, "path"), path))
		return;
	struct glovebox_file *file = glovebox_file_open(caller.sandbox, caller.user, path, NULL, &error);
	ssize_t count = file ? glovebox_file_read(file, piece, sizeof piece, &error) : -1;
	if (count < 0)
		reply_failure(request, &error);
	else if (!count)
		http_answer(request, 200, "application/octet-stream", NULL, 0);
	else
		http_begin_stream(request, "application/octet-stream");
	while (count > 0 && http_write(request, piece, count))
		count = glovebox_file_read(file, piece, sizeof piece, &error);
	if (count)
		http_break_stream(request);
	glovebox_file_close(file, NULL);
}

static ssize_t read_plain(void *request, void *bytes, size_t size)
{
	return http_read(request, bytes, size);
}

struct unzipper {
	struct request *request;
	z_stream stream;
	uint64_t total;
	bool is_at_member_end;
	unsigned char input[PIECE_BYTES];
};

static ssize_t read_gzip(void *context, void *bytes, size_t size)
{
	struct unzipper *unzipper = context;
	z_stream *stream = &unzipper->stream;
	stream->next_out = bytes;
	stream->avail_out = size;
	while (stream->avail_out == size) {
		if (!stream->avail_in) {
			ssize_t count = http_read(unzipper->request, unzipper->input, sizeof unzipper->input);
			if (count <= 0)
				return count || unzipper->is_at_member_end ? count : -EBADMSG;
			stream->next_in = unzipper->input;
			stream->avail_in = count;
		}
		int result = inflate(stream, Z_NO_FLUSH);
		unzipper->is_at_member_end = result == Z_STREAM_END;
		if ((unzipper->is_at_member_end ? inflateReset(stream) : result) != Z_OK)
			return -EBADMSG;
	}
	unzipper->total += size - stream->avail_out;
	return unzipper->total > serve_settings.max_upload ? -EFBIG : (ssize_t)(size - stream->avail_out);
}

/* The latest file is kept open, so that it is not replaced until what follows it in the body has proved sound. */
struct upload {
	struct request *request;
	struct caller caller;
	struct glovebox_file *latest;
	json_t *stored;
};

static bool commit_latest(struct upload *upload)
{
	struct glovebox_error error;
	int result = glovebox_file_close(upload->latest, &error);
	upload->latest = NULL;
	return !result || reply_failure(upload->request, &error);
}

static bool receive_file(struct upload *upload, const char *given, const struct source *contents)
{
	struct request *request = upload->request;
	struct glovebox_error error;
	char path[PATH_MAX], piece[PIECE_BYTES];
	if (!given || !*given)
		return reply_error(request, 400, "a file needs a path in the query, or a filename");
	if (json_array_size(upload->stored) == MAX_FILES_PER_UPLOAD)
		return reply_error(request, 413, "one request may hold %d files", MAX_FILES_PER_UPLOAD);
	if (!resolve_caller_path(request, &upload->caller, given, path) ||
	    !request_hold(request, SHARE_BUFFERS, 2 * strlen(path)) || !commit_latest(upload))
		return false;
	upload->latest = glovebox_file_create(upload->caller.sandbox, upload->caller.user, path, 0, &error);
	int result = upload->latest ? 0 : -1;
	ssize_t count = 0;
	while (!result && (count = contents->read(contents->context, piece, sizeof piece)) > 0)
		result = glovebox_file_write(upload->latest, piece, count, &error);
	if (result < 0 || count < 0)
		return result < 0 ? reply_failure(request, &error) : reply_unread(request, count);
	json_array_append_new(upload->stored, json_pack("{so so ss}", "name", json_lossy(strrchr(path, '/') + 1),
							"path", json_lossy(path), "type", "file"));
	return true;
}

static ssize_t read_part(void *form, void *bytes, size_t size)
{
	return multipart_read(form, bytes, size);
}

static bool receive_form(struct upload *upload, const struct source *body)
{
	struct request *request = upload->request;
	struct multipart form;
	const char *path = http_query(request, "path") ?: "";
	if (!multipart_begin(&form, http_header(request, "Content-Type"), body))
		return reply_error(request, 400, "the Content-Type names no boundary");
	int result;
	while ((result = multipart_next(&form)) > 0) {
		if (strcmp(form.name, "file") != 0)
			continue;
		if (*path && upload->latest)
			return reply_error(request, 400, "with a path in the query, the form may hold only one file");
		if (!receive_file(upload, *path ? path : form.filename, &(struct source){read_part, &form}))
			return false;
	}
	/* A gzip body's checksum comes after the form's end. */
	for (char rest[4096]; result >= 0 && (result = (int)body->read(body->context, rest, sizeof rest)) > 0;)
		continue;
	if (result < 0)
		return reply_unread(request, result);
	return upload->latest || reply_error(request, 400, "the form has no part named 'file'");
}

static void receive_upload(struct request *request)
{
	struct upload upload = {request};
	struct unzipper unzipper = {request};
	const char *encoding = http_header(request, "Content-Encoding") ?: "identity";
	bool is_zipped = strcasecmp(encoding, "gzip") == 0;
	bool is_form = strncasecmp(http_header(request, "Content-Type") ?: "", "multipart/", strlen("multipart/")) == 0;
	request->body_limit = serve_settings.max_upload;
	if (!begin_transfer(request, &upload.caller))
		return;
	if (is_zipped ? inflateInit2(&unzipper.stream, GZIP_WINDOW) != Z_OK : strcasecmp(encoding, "identity") != 0) {
		reply_error(request, 415, "cannot undo the Content-Encoding; use gzip or none");
		return;
	}
	json_auto_t *stored = upload.stored = json_array();
	struct source body = is_zipped ? (struct source){read_gzip, &unzipper} : (struct source){read_plain, request};
	if ((is_form ? receive_form(&upload, &body) : receive_file(&upload, http_query(request, "path"), &body)) &&
	    commit_latest(&upload))
		reply_json(request, 200, json_incref(stored));
	glovebox_file_discard(upload.latest);
	if (is_zipped)
		inflateEnd(&unzipper.stream);
}

const struct route transfer_routes[] = {{"GET", "/files", download}, {"POST", "/files", receive_upload}, {NULL}};
