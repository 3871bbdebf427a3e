#include "host/workspace/objects.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/workspace/locks.h"
#include "host/workspace/sealed.h"
#include "lib/util.h"

#define PACK_BYTES (64ULL << 20)
#define PACK_PREFIX "pack-"

enum { BLOCK_BYTES = 4096, MIN_SPARE_BYTES = 768 << 10 };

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
	objects->max_bytes = UINT64_MAX;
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

/* Frees what a pack has from an address on. */
static void cut_pack(struct objects *objects, uint64_t address)
{
	int fd = open_pack(objects, address / PACK_BYTES, 0);
	off_t size = (off_t)(address % PACK_BYTES);
	if (fd >= 0 && lseek(fd, 0, SEEK_END) > size)
		(void)!ftruncate(fd, size);
}

/* Starts writing the full pack out, so that the commit has less to wait for. */
static void start_next_pack(struct objects *objects)
{
	uint64_t full = objects->end / PACK_BYTES;
	cut_pack(objects, objects->end);
	int fd = open_pack(objects, full, 0);
	if (fd >= 0)
		sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	objects->end = (full + 1) * PACK_BYTES;
	remove_if_empty(objects, full);
}

int object_write(struct objects *objects, const void *bytes, size_t size, bool doubled, struct object_ref *ref)
{
	size_t padded = align_up(size, BLOCK_BYTES), total = padded << doubled;
	if (objects->stored_bytes + total > objects->max_bytes)
		return objects_fail(objects, -EDQUOT);
	if (objects->end % PACK_BYTES + total >= PACK_BYTES)
		start_next_pack(objects);
	struct object_ref made = {.address = objects->end, .size = size, .is_doubled = doubled};
	uint8_t *buffer = objects->buffer;
	memcpy(buffer, bytes, size);
	memset(buffer + size, 0, padded - size);
	randombytes_buf(made.nonce, sizeof made.nonce);
	crypto_aead_xchacha20poly1305_ietf_encrypt_detached(buffer, made.tag, NULL, buffer, padded, NULL, 0, NULL,
							    made.nonce, objects->key->objects);
	memcpy(buffer + padded, buffer, total - padded);
	int fd = open_pack(objects, made.address / PACK_BYTES, O_CREAT);
	if (fd < 0 || lseek(fd, (off_t)(made.address % PACK_BYTES), SEEK_SET) < 0 || !write_all(fd, buffer, total))
		return objects_fail(objects, errno == EDQUOT ? -ENOSPC : -errno);
	objects->end += total;
	objects->stored_bytes += total;
	*ref = made;
	return 0;
}

static int read_copy(struct objects *objects, const struct object_ref *ref, unsigned copy)
{
	size_t padded = align_up((size_t)ref->size, BLOCK_BYTES);
	uint8_t *buffer = objects->buffer;
	if (padded > sizeof objects->buffer)
		return -EBADMSG;
	int fd = open_pack(objects, ref->address / PACK_BYTES, 0);
	off_t offset = (off_t)(ref->address % PACK_BYTES + copy * padded);
	ssize_t size = fd < 0 ? -1 : TEMP_FAILURE_RETRY(pread(fd, buffer, padded, offset));
	if (size == padded &&
	    crypto_aead_xchacha20poly1305_ietf_decrypt_detached(buffer, NULL, buffer, padded, ref->tag, NULL, 0,
								ref->nonce, objects->key->objects) == 0)
		return 0;
	return size < 0 && errno != ENOENT ? -errno : -EBADMSG;
}

const uint8_t *object_read(struct objects *objects, const struct object_ref *ref)
{
	int error = read_copy(objects, ref, 0);
	if (error && ref->is_doubled)
		error = read_copy(objects, ref, 1);
	objects->read_error = objects->read_error ?: error;
	return error ? NULL : objects->buffer;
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
	if (last && last->last_end == more.last_end && last->address + last->size == more.address)
		last->size += more.size;
	else
		text_append(all, &more, sizeof more);
	if (all->failed)
		objects_fail(objects, -ENOMEM);
}

void object_release(struct objects *objects, struct object_ref *ref)
{
	uint64_t padded = align_up((uint64_t)ref->size, BLOCK_BYTES) << ref->is_doubled;
	if (padded && ref->address >= objects->committed_end)
		punch(objects, ref->address, padded);
	else if (padded)
		add_garbage(objects, (struct garbage){objects->committed_end, ref->address, padded});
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

int objects_reserve(struct objects *objects, uint64_t bytes)
{
	/* An object that does not fit into a pack leaves the rest of it unused. */
	uint64_t packs_ended = (objects->end % PACK_BYTES + bytes + MAX_OBJECT_BYTES) / PACK_BYTES;
	uint64_t goal = objects->end + bytes + packs_ended * MAX_OBJECT_BYTES;
	for (uint64_t at; (at = MAX(objects->reserved_end, objects->end)) < goal;) {
		uint64_t size = MIN(goal - at, PACK_BYTES - at % PACK_BYTES);
		int fd = open_pack(objects, at / PACK_BYTES, O_CREAT);
		int error = fd < 0 ? errno : posix_fallocate(fd, (off_t)(at % PACK_BYTES), (off_t)size);
		if (error == EINTR)
			continue;
		if (error)
			return error == EDQUOT || error == EFBIG ? -ENOSPC : -error;
		objects->reserved_end = at + size;
	}
	return 0;
}

void objects_unreserve(struct objects *objects, uint64_t bytes)
{
	uint64_t end = MAX(objects->reserved_end, objects->end);
	objects->reserved_end = end - MIN(bytes, end - objects->end);
	for (uint64_t at = objects->reserved_end; at < end; at = align_down(at, PACK_BYTES) + PACK_BYTES)
		cut_pack(objects, at);
}

/* Removing everything lists each object as garbage in the root. */
uint64_t objects_spare_bytes(const struct objects *objects)
{
	return MIN_SPARE_BYTES + align_up(objects->stored_bytes / 1024, BLOCK_BYTES);
}

static bool is_left_over(const char *name, uint64_t last_pack)
{
	if (strncmp(name, PACK_PREFIX, strlen(PACK_PREFIX)) == 0)
		return strtoull(name + strlen(PACK_PREFIX), NULL, 10) > last_pack;
	return strncmp(name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0;
}

void objects_discard(struct objects *objects)
{
	uint64_t kept_end = objects->committed_end + objects_spare_bytes(objects), last = kept_end / PACK_BYTES;
	close_packs(objects);
	objects->end = objects->reserved_end = objects->committed_end;
	cut_pack(objects, kept_end);
	DIR *folder = folder_list(objects->folder);
	for (struct dirent *entry; folder && (entry = readdir(folder));)
		if (is_left_over(entry->d_name, last))
			unlinkat(objects->folder, entry->d_name, 0);
	if (folder)
		closedir(folder);
}

/* Addresses only grow, so a state that ends before an object is older than it. */
void objects_collect(struct objects *objects, int lock)
{
	struct garbage *all = (struct garbage *)objects->garbage.bytes;
	if (!objects->garbage.size || lock_holds_all_states(lock))
		return;
	uint64_t reader = lock_find_reader(lock, 1, objects->end);
	size_t kept = 0;
	for (size_t i = 0; i < objects->garbage.size / sizeof *all; i++) {
		uint64_t first = all[i].address + 1, last = all[i].last_end;
		if ((first <= reader && reader <= last) || (reader && lock_find_reader(lock, first, last)))
			all[kept++] = all[i];
		else
			punch(objects, all[i].address, all[i].size);
	}
	objects->garbage.size = kept * sizeof *all;
}
