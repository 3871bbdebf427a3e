#include "host/vault/objects.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "host/descriptor.h"
#include "host/vault/sealed.h"
#include "lib/util.h"

#define PACK_BYTES (64ULL << 20)
#define PACK_PREFIX "pack-"

enum { BLOCK_BYTES = 4096 };

struct pack_name {
	char text[32];
};

static struct pack_name pack_name(uint64_t number)
{
	struct pack_name name;
	snprintf(name.text, sizeof name.text, PACK_PREFIX "%" PRIu64, number);
	return name;
}

void objects_init(struct objects *objects, int folder, bool writable)
{
	objects->folder = folder;
	objects->writable = writable;
	objects->most_bytes = UINT64_MAX;
	for (size_t i = 0; i < OPEN_PACKS; i++)
		objects->packs[i].fd = -1;
}

static void close_packs(struct objects *objects)
{
	for (size_t i = 0; i < OPEN_PACKS; i++)
		close_fd(&objects->packs[i].fd);
}

void objects_destroy(struct objects *objects)
{
	close_packs(objects);
	text_free(&objects->garbage);
}

int objects_fail(struct objects *objects, int error)
{
	objects->error = objects->error ?: error;
	return error;
}

/* Returns a borrowed descriptor, or -1 with errno set. */
static int open_pack(struct objects *objects, uint64_t number, int flags)
{
	__auto_type pack = &objects->packs[number % OPEN_PACKS];
	if (pack->fd < 0 || pack->number != number) {
		close_fd(&pack->fd);
		pack->number = number;
		pack->fd = openat(objects->folder, pack_name(number).text,
				  flags | (objects->writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NOFOLLOW, 0600);
	}
	return pack->fd;
}

/* The last pack stays, as the place to write. */
static void remove_if_empty(struct objects *objects, uint64_t number)
{
	int fd = number < objects->end / PACK_BYTES ? open_pack(objects, number, 0) : -1;
	if (fd >= 0 && lseek(fd, 0, SEEK_DATA) < 0 && errno == ENXIO) {
		unlinkat(objects->folder, pack_name(number).text, 0);
		close_fd(&objects->packs[number % OPEN_PACKS].fd);
	}
}

/* Starts writing the full pack out, so that the commit has less to wait for. */
static void start_next_pack(struct objects *objects)
{
	uint64_t full = objects->end / PACK_BYTES;
	int fd = open_pack(objects, full, 0);
	if (fd >= 0)
		sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	objects->end = (full + 1) * PACK_BYTES;
	remove_if_empty(objects, full);
}

int object_write(struct objects *objects, const void *bytes, size_t size, struct object_ref *ref)
{
	size_t padded = align_up(size, BLOCK_BYTES);
	if (objects->stored_bytes + padded > objects->most_bytes)
		return objects_fail(objects, -EDQUOT);
	if (objects->end % PACK_BYTES + padded >= PACK_BYTES)
		start_next_pack(objects);
	struct object_ref made = {.address = objects->end, .size = size};
	uint8_t *buffer = objects->buffer;
	memcpy(buffer, bytes, size);
	memset(buffer + size, 0, padded - size);
	randombytes_buf(made.nonce, sizeof made.nonce);
	crypto_aead_xchacha20poly1305_ietf_encrypt_detached(buffer, made.tag, NULL, buffer, padded, NULL, 0, NULL,
							    made.nonce, objects->key->objects);
	int fd = open_pack(objects, made.address / PACK_BYTES, O_CREAT);
	if (fd < 0 || lseek(fd, (off_t)(made.address % PACK_BYTES), SEEK_SET) < 0 || !write_all(fd, buffer, padded))
		return objects_fail(objects, errno == EDQUOT ? -ENOSPC : -errno);
	objects->end += padded;
	objects->stored_bytes += padded;
	*ref = made;
	return 0;
}

const uint8_t *object_read(struct objects *objects, const struct object_ref *ref)
{
	size_t padded = MIN(align_up(ref->size, BLOCK_BYTES), sizeof objects->buffer);
	uint8_t *buffer = objects->buffer;
	int fd = open_pack(objects, ref->address / PACK_BYTES, 0);
	ssize_t size = fd < 0 ? -1 : TEMP_FAILURE_RETRY(pread(fd, buffer, padded, (off_t)(ref->address % PACK_BYTES)));
	if (size == padded && ref->size <= padded &&
	    crypto_aead_xchacha20poly1305_ietf_decrypt_detached(buffer, NULL, buffer, padded, ref->tag, NULL, 0,
								ref->nonce, objects->key->objects) == 0)
		return buffer;
	objects_fail(objects, size < 0 && errno != ENOENT ? -errno : -EBADMSG);
	return NULL;
}

/* A range lies in one pack, since none is filled to its last block. */
static void punch(struct objects *objects, uint64_t address, uint64_t size)
{
	int fd = open_pack(objects, address / PACK_BYTES, 0);
	if (fd >= 0 &&
	    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(address % PACK_BYTES), (off_t)size) == 0)
		remove_if_empty(objects, address / PACK_BYTES);
}

static void add_garbage(struct objects *objects, struct garbage more)
{
	struct text *all = &objects->garbage;
	struct garbage *last = all->size ? (struct garbage *)(all->bytes + all->size) - 1 : NULL;
	if (last && last->generation == more.generation && last->address + last->size == more.address)
		last->size += more.size;
	else
		text_append(all, &more, sizeof more);
	if (all->failed)
		objects_fail(objects, -ENOMEM);
}

void object_release(struct objects *objects, struct object_ref *ref)
{
	uint64_t padded = align_up(ref->size, BLOCK_BYTES);
	if (padded && ref->address >= objects->committed_end)
		punch(objects, ref->address, padded);
	else if (padded)
		add_garbage(objects, (struct garbage){objects->generation + 1, ref->address, padded});
	objects->stored_bytes -= padded;
	*ref = (struct object_ref){0};
}

int objects_sync(struct objects *objects)
{
	uint64_t first = objects->committed_end / PACK_BYTES;
	for (uint64_t number = first; number <= objects->end / PACK_BYTES; number++) {
		int fd = open_pack(objects, number, 0);
		if (fd < 0 ? errno != ENOENT : fdatasync(fd) < 0)
			return objects_fail(objects, -errno);
	}
	/* A new pack's name must last before a root refers to it. */
	bool has_new_pack = !objects->committed_end || first != objects->end / PACK_BYTES;
	return has_new_pack && fsync(objects->folder) < 0 ? objects_fail(objects, -errno) : 0;
}

static bool is_left_over(const char *name, uint64_t last_pack)
{
	if (strncmp(name, PACK_PREFIX, strlen(PACK_PREFIX)) == 0)
		return strtoull(name + strlen(PACK_PREFIX), NULL, 10) > last_pack;
	return strncmp(name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0;
}

void objects_discard(struct objects *objects)
{
	uint64_t last = objects->committed_end / PACK_BYTES;
	off_t size = (off_t)(objects->committed_end % PACK_BYTES);
	close_packs(objects);
	objects->end = objects->committed_end;
	int fd = open_pack(objects, last, 0);
	if (fd >= 0 && lseek(fd, 0, SEEK_END) > size && ftruncate(fd, size) < 0)
		objects_fail(objects, -errno);
	DIR *folder = folder_list(objects->folder);
	for (struct dirent *entry; folder && (entry = readdir(folder));)
		if (is_left_over(entry->d_name, last))
			unlinkat(objects->folder, entry->d_name, 0);
	if (folder)
		closedir(folder);
}

void objects_collect(struct objects *objects, uint64_t oldest_generation)
{
	struct garbage *all = (struct garbage *)objects->garbage.bytes;
	size_t kept = 0;
	for (size_t i = 0; i < objects->garbage.size / sizeof *all; i++) {
		if (all[i].generation <= oldest_generation)
			punch(objects, all[i].address, all[i].size);
		else
			all[kept++] = all[i];
	}
	objects->garbage.size = kept * sizeof *all;
}
