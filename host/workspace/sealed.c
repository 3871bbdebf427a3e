#include "host/workspace/sealed.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "lib/cursor.h"

#define SEALED_MAGIC "glovebox"

enum { MAX_SEALED_BYTES = 1 << 30, TAG_BYTES = crypto_aead_xchacha20poly1305_ietf_ABYTES };

struct sealed_header {
	char magic[sizeof SEALED_MAGIC - 1];
	uint32_t version;
	uint8_t key_id[KEY_ID_BYTES];
	uint8_t nonce[crypto_aead_xchacha20poly1305_ietf_NPUBBYTES];
};

int file_publish(int folder, const char *name, const void *bytes, size_t size, bool replace)
{
	char draft[32];
	snprintf(draft, sizeof draft, DRAFT_PREFIX "%08x", randombytes_random());
	AUTO_CLOSE int fd = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return -errno;
	bool done = write_all(fd, bytes, size) && fsync(fd) == 0 &&
		    (replace ? renameat(folder, draft, folder, name) : linkat(folder, draft, folder, name, 0)) == 0;
	int error = done ? 0 : -errno;
	if (!done || !replace)
		unlinkat(folder, draft, 0);
	return error;
}

int folder_sync_with_parents(int folder)
{
	static const char *const parents[] = {"..", "../.."};
	for (size_t i = 0; i < sizeof parents / sizeof *parents; i++) {
		AUTO_CLOSE int parent = openat(folder, parents[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (parent >= 0)
			fsync(parent);
	}
	return fsync(folder) < 0 ? -errno : 0;
}

DIR *folder_list(int folder)
{
	int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);
	if (!listing)
		close_fd(&fd);
	return listing;
}

/* What is authenticated beside the contents. */
static void describe(const struct sealed_file *file, uint32_t version, struct text *label)
{
	text_printf(label, "%u %s %s", version, file->kind, file->name);
}

int sealed_write(const struct sealed_file *file, const void *bytes, size_t size)
{
	AUTO_TEXT struct text label = {0};
	uint32_t version = file->version ?: 1;
	describe(file, version, &label);
	size_t total = sizeof(struct sealed_header) + size + TAG_BYTES;
	if (total > MAX_SEALED_BYTES)
		return -EFBIG;
	struct sealed_header *header = label.failed ? NULL : malloc(total);
	if (!header)
		return -ENOMEM;
	memcpy(header->magic, SEALED_MAGIC, sizeof header->magic);
	header->version = version;
	memcpy(header->key_id, file->key->id, sizeof header->key_id);
	randombytes_buf(header->nonce, sizeof header->nonce);
	crypto_aead_xchacha20poly1305_ietf_encrypt((uint8_t *)(header + 1), NULL, bytes, size, (uint8_t *)label.bytes,
						   label.size, NULL, header->nonce, file->key->files);
	int error = file_publish(file->folder, file->file_name, header, total, true);
	free(header);
	return error;
}

/* Decrypts contents in place. */
static bool unseal(const struct sealed_file *file, struct text *contents, struct problem *problem)
{
	struct cursor sealed = cursor_over(contents->bytes, contents->size);
	struct sealed_header header;
	cursor_copy(&sealed, &header, sizeof header);
	bool is_ours = sealed.left >= TAG_BYTES && memcmp(header.magic, SEALED_MAGIC, sizeof header.magic) == 0;
	AUTO_TEXT struct text label = {0};
	uint32_t newest = file->version ?: 1;
	describe(file, header.version, &label);
	uint8_t *body = (uint8_t *)sealed.at;
	bool opens = is_ours && crypto_aead_xchacha20poly1305_ietf_decrypt(body, NULL, NULL, body, sealed.left,
									   (uint8_t *)label.bytes, label.size,
									   header.nonce, file->key->files) == 0;
	bool same_key = memcmp(header.key_id, file->key->id, sizeof header.key_id) == 0;
	if (is_ours && header.version > newest)
		return problem_set(problem, "%s '%s' has format %u, and this glovebox reads format %u; upgrade it",
				   file->kind, file->name, header.version, newest);
	if (is_ours && !opens && !same_key)
		return problem_set(problem,
				   "%s '%s' was encrypted with another key than %s; name that one in GLOVEBOX_KEY_FILE",
				   file->kind, file->name, file->key->path);
	if (!opens || !same_key)
		return problem_set(problem, "%s '%s' is damaged, or was renamed; restore it from a backup", file->kind,
				   file->name);
	if (file->version_read)
		*file->version_read = header.version;
	size_t size = sealed.left - TAG_BYTES;
	memmove(contents->bytes, body, size);
	sodium_memzero(contents->bytes + size, contents->size - size);
	contents->size = size;
	return true;
}

bool sealed_read(const struct sealed_file *file, struct text *contents, struct problem *problem)
{
	if (!read_file_at(file->folder, file->file_name, contents, MAX_SEALED_BYTES))
		return problem_set(problem, "cannot read %s '%s': %m", file->kind, file->name);
	return unseal(file, contents, problem);
}

bool sealed_key_id(const char *path, uint8_t id[KEY_ID_BYTES])
{
	struct sealed_header header;
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0 || read(fd, &header, sizeof header) != sizeof header ||
	    memcmp(header.magic, SEALED_MAGIC, sizeof header.magic) != 0)
		return false;
	memcpy(id, header.key_id, sizeof header.key_id);
	return true;
}
