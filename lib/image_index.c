#include "lib/image_index.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/heap.h"
#include "lib/util.h"

#define PAYLOAD_BYTES sizeof(((struct image_block *)0)->bytes)

/* Each step can be undone, so a change to any one word changes the sum. */
uint64_t image_block_checksum(const struct image_block *block, uint64_t number)
{
	uint64_t sum = number + 1;
	for (struct cursor words = cursor_over(block->bytes, sizeof block->bytes); words.left;) {
		sum = (sum ^ cursor_le64(&words)) * 0x9e3779b97f4a7c15;
		sum ^= sum >> 32;
	}
	return sum;
}

static const struct image_block *load_block(struct image_index *index, uint64_t number)
{
	size_t slot = number % IMAGE_CACHED_BLOCKS;
	struct image_block *block = &index->blocks[slot];
	if (index->held[slot] == number + 1)
		return block;
	bool is_sound = pread(index->fd, block, sizeof *block, (off_t)(number * sizeof *block)) == sizeof *block &&
			block->checksum == image_block_checksum(block, number);
	index->held[slot] = is_sound ? number + 1 : 0;
	return is_sound ? block : NULL;
}

static bool lies_within(const struct image_index *index, uint64_t offset, uint64_t size)
{
	uint64_t end = index->header.block_count * PAYLOAD_BYTES;
	return offset <= end && size <= end - offset;
}

static int read_bytes(struct image_index *index, uint64_t offset, void *to, size_t size)
{
	if (!lies_within(index, offset, size))
		return -EIO;
	while (size) {
		const struct image_block *block = load_block(index, offset / PAYLOAD_BYTES);
		if (!block)
			return -EIO;
		size_t within = offset % PAYLOAD_BYTES, part = MIN(size, PAYLOAD_BYTES - within);
		to = mempcpy(to, block->bytes + within, part);
		offset += part;
		size -= part;
	}
	return 0;
}

static int read_text(struct image_index *index, uint64_t offset, size_t size, struct text *text)
{
	char part[1024];
	for (size_t done = 0; done < size; done += sizeof part) {
		size_t count = MIN(size - done, sizeof part);
		int error = read_bytes(index, offset + done, part, count);
		if (error)
			return error;
		text_append(text, part, count);
	}
	return text->failed ? -ENOMEM : 0;
}

int image_index_open(struct image_index *index, int fd)
{
	*index = (struct image_index){.fd = fd};
	struct image_header *header = &index->header;
	if (pread(fd, header, sizeof *header, 0) < (ssize_t)offsetof(struct image_header, inode_count) ||
	    memcmp(header->magic, IMAGE_MAGIC, sizeof header->magic) != 0)
		return -EIO;
	if (header->version > IMAGE_VERSION)
		return -EPROTONOSUPPORT;
	index->blocks = heap_alloc_raw(IMAGE_CACHED_BLOCKS * sizeof *index->blocks);
	if (!index->blocks)
		return -ENOMEM;
	struct stat status;
	const struct image_block *first = load_block(index, 0);
	if (!first || fstatat(fd, "", &status, AT_EMPTY_PATH) < 0)
		return -EIO;
	memcpy(header, first->bytes, sizeof *header);
	if (header->version != IMAGE_VERSION || header->block_count != status.st_size / sizeof *first ||
	    header->inode_count > IMAGE_MAX_NAMES + 1 || header->settings_size > IMAGE_MAX_SETTINGS_BYTES ||
	    !lies_within(index, sizeof *header, header->inode_count * sizeof(struct image_inode)))
		return -EIO;
	struct image_inode root;
	return image_index_inode(index, IMAGE_ROOT, &root) ?: S_ISDIR(root.mode) ? 0 : -EIO;
}

void image_index_close(struct image_index *index)
{
	heap_free(index->blocks);
	index->blocks = NULL;
}

bool image_inode_is_valid(const struct image_inode *inode)
{
	if (inode->mode & ~(S_IFMT | ALLPERMS) || inode->uid == UINT32_MAX || inode->gid == UINT32_MAX ||
	    inode->mtime_ns >= NS_PER_SEC || inode->xattr_size > IMAGE_MAX_XATTR_BYTES)
		return false;
	switch (inode->mode & S_IFMT) {
	case S_IFREG:
		return inode->size <= IMAGE_MAX_CONTENT_BYTES;
	case S_IFDIR:
		return inode->size <= IMAGE_MAX_NAMES;
	case S_IFLNK:
		return inode->size && inode->size < PATH_MAX;
	case S_IFCHR:
	case S_IFBLK:
	case S_IFIFO:
	case S_IFSOCK:
		return !inode->size;
	default:
		return false;
	}
}

bool image_name_is_valid(const char *name, size_t length)
{
	bool is_dots = length <= 2 && memcmp(name, "..", length) == 0;
	return !is_dots && length <= NAME_MAX && !memchr(name, '/', length) && !memchr(name, '\0', length);
}

int image_index_inode(struct image_index *index, uint32_t number, struct image_inode *inode)
{
	if (number < IMAGE_ROOT || number > index->header.inode_count)
		return -EIO;
	int error =
		read_bytes(index, sizeof index->header + (number - IMAGE_ROOT) * sizeof *inode, inode, sizeof *inode);
	if (error || !image_inode_is_valid(inode) || !inode->nlink || inode->nlink > IMAGE_MAX_NAMES + 2)
		return -EIO;
	return !S_ISDIR(inode->mode) || lies_within(index, inode->data, inode->size * sizeof(struct image_entry))
		       ? 0
		       : -EIO;
}

int image_index_entry(struct image_index *index, const struct image_inode *directory, uint64_t position,
		      struct image_name *entry)
{
	struct image_entry stored;
	if (read_bytes(index, directory->data + position * sizeof stored, &stored, sizeof stored) ||
	    stored.name_length > NAME_MAX || read_bytes(index, stored.name_offset, entry->name, stored.name_length) ||
	    !image_name_is_valid(entry->name, stored.name_length) || stored.number <= IMAGE_ROOT ||
	    stored.number > index->header.inode_count)
		return -EIO;
	entry->name[stored.name_length] = '\0';
	entry->number = stored.number;
	entry->type = stored.type;
	return 0;
}

static int find_entry(struct image_index *index, const struct image_inode *directory, const char *name,
		      struct image_name *entry)
{
	for (uint64_t low = 0, high = directory->size; low < high;) {
		uint64_t middle = low + (high - low) / 2;
		int error = image_index_entry(index, directory, middle, entry);
		if (error)
			return error;
		int order = strcmp(name, entry->name);
		if (!order)
			return 0;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return -ENOENT;
}

int image_index_step(struct image_index *index, const char *name, uint32_t *number, struct image_inode *inode)
{
	struct image_name entry;
	int error = S_ISDIR(inode->mode) ? find_entry(index, inode, name, &entry) : -ENOTDIR;
	if (error)
		return error;
	if (image_index_inode(index, entry.number, inode) || (S_ISDIR(inode->mode) && entry.number <= *number))
		return -EIO;
	*number = entry.number;
	return 0;
}

int image_index_target(struct image_index *index, const struct image_inode *link, struct text *target)
{
	int error = read_text(index, link->data, link->size, target);
	return error ?: strlen(target->bytes) == target->size ? 0 : -EIO;
}

int image_index_xattrs(struct image_index *index, const struct image_inode *inode, struct text *xattrs)
{
	int error = read_text(index, inode->xattr_offset, inode->xattr_size, xattrs);
	return error ?: image_xattrs_are_valid(xattrs) ? 0 : -EIO;
}

int image_index_settings(struct image_index *index, struct text *settings)
{
	return read_text(index, index->header.settings_offset, index->header.settings_size, settings);
}

bool image_xattr_next(struct cursor *xattrs, struct image_xattr *xattr)
{
	if (!xattrs->left)
		return false;
	xattr->name = (const char *)xattrs->at;
	size_t length = strnlen(xattr->name, xattrs->left);
	cursor_take(xattrs, length + 1);
	xattr->size = cursor_le32(xattrs);
	xattr->value = cursor_take(xattrs, xattr->size).at;
	xattrs->bad |= !length || length > XATTR_NAME_MAX || xattr->size > XATTR_SIZE_MAX;
	return !xattrs->bad;
}

bool image_xattrs_are_valid(const struct text *xattrs)
{
	struct cursor rest = cursor_over(xattrs->bytes, xattrs->size);
	for (struct image_xattr xattr; image_xattr_next(&rest, &xattr);)
		continue;
	return !rest.bad && xattrs->size <= IMAGE_MAX_XATTR_BYTES;
}

void image_xattr_append(struct text *xattrs, const struct image_xattr *xattr)
{
	uint32_t size = MIN(xattr->size, UINT32_MAX);
	text_append(xattrs, xattr->name, strlen(xattr->name) + 1);
	text_append(xattrs, &size, sizeof size);
	if (size)
		text_append(xattrs, xattr->value, size);
}

struct image_file_name image_file_name(uint64_t number)
{
	struct image_file_name name;
	snprintf(name.text, sizeof name.text, "%lu", number);
	return name;
}
