/*
 * image_format: an image as it is stored, and the stream in which a sentry saves one. docs/images.md describes both.
 *
 * An image is a folder: the index, and the contents of each regular file in a host file named by a decimal number.
 * The index is cut into blocks that each end in a checksum; offsets count only the bytes between the checksums.
 * It starts with the header, which the inodes follow, numbered from IMAGE_ROOT. Numbers are little-endian.
 */
#pragma once
#include <stdint.h>

#define IMAGE_INDEX_NAME "index"
#define IMAGE_MAGIC "gbximage"
#define IMAGE_VERSION 1
#define IMAGE_ROOT 1

#define IMAGE_MAX_NAMES 2000000
#define IMAGE_MAX_CONTENT_BYTES (64ULL << 30)
#define IMAGE_MAX_METADATA_BYTES (256 << 20) /* names, link targets and attributes together */
#define IMAGE_MAX_XATTR_BYTES (128 << 10)    /* of one inode */
#define IMAGE_MAX_SETTINGS_BYTES (1 << 20)

struct image_block {
	uint8_t bytes[4088];
	uint64_t checksum;
};

/* Every version starts with the magic and the version. */
struct image_header {
	char magic[8];
	uint32_t version, inode_count;
	uint64_t block_count, content_bytes;
	int64_t created;
	/* NUL-ended strings: the user and the working folder, which may be empty, then each NAME=VALUE. */
	uint64_t settings_offset, settings_size;
};

struct image_inode {
	uint32_t mode, uid, gid, nlink;
	int64_t mtime;
	uint32_t mtime_ns;
	uint32_t xattr_size; /* each is a NUL-ended name, a uint32_t size and the value */
	uint64_t xattr_offset;
	uint64_t size; /* of a file or a link's target; a folder's count of entries */
	uint64_t data; /* a file's host file, unless it is empty; the offset of a target or of entries; a device */
};

/* A folder's entries are sorted as by strcmp. A folder has a higher number than the one that holds it. */
struct image_entry {
	uint64_t name_offset;
	uint32_t number;
	uint16_t name_length;
	uint16_t type; /* DT_* */
};

/*
 * The save stream changes the image that the sandbox started from, or an empty one. It begins with the root, a
 * SAVE_INODE without a name. What follows a folder lies inside it, up to the matching SAVE_END. Any other
 * SAVE_INODE without a name changes a file of the first image where it stands.
 */
enum save_kind {
	SAVE_END,
	SAVE_REMOVE, /* then the name */
	SAVE_LINK,   /* then the name: one more for the earlier inode with this identity */
	SAVE_INODE,  /* then the name, the attributes, and a link's target or, with has_contents, a file's runs */
};

#define SAVE_MAX_DEPTH 2048

struct save_record {
	uint8_t kind, name_length;
	uint16_t has_contents;	  /* else a file keeps those of its base */
	uint32_t base;		  /* the inode of the first image that it started as, or 0 */
	uint64_t identity;	  /* 0 if it has one name only */
	struct image_inode inode; /* without nlink and offsets */
};

/* Followed by its bytes. Runs ascend, the gaps are holes, and an empty run ends the file. */
struct save_run {
	uint64_t offset, size;
};
