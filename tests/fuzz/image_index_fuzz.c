/*
 * The input is an index without its checksums. The sentry's filesystem walks it, and a save starts from it.
 *
 * Covers: lib/image_index.c fs/memfs/image.c host/image/draft_base.c
 * Options: -max_len=8176 -close_fd_mask=2
 */
#include <fcntl.h>
#include <unistd.h>

#include "fs/memfs/image.h"
#include "fs/vfs/dentry.h"
#include "fs/vfs/mount.h"
#include "host/base/descriptor.h"
#include "host/image/draft.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_VISITS = 200 };

static int write_index(int folder, const uint8_t *data, size_t size)
{
	int fd = openat(folder, IMAGE_INDEX_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
	FUZZ_CHECK(fd >= 0);
	struct cursor rest = cursor_over(data, size);
	for (uint64_t number = 0; rest.left; number++) {
		struct image_block block = {0};
		cursor_copy(&rest, block.bytes, MIN(rest.left, sizeof block.bytes));
		block.checksum = image_block_checksum(&block, number);
		FUZZ_CHECK(write_all(fd, &block, sizeof block));
	}
	return fd;
}

static void visit_all(struct dentry *root)
{
	struct dentry *queue[MAX_VISITS] = {dentry_get(root)};
	size_t count = 1;
	for (size_t next = 0; next < count; dentry_put(queue[next++])) {
		struct host_listing listing = {0};
		struct inode *inode = queue[next]->inode;
		FUZZ_CHECK(S_ISLNK(inode->mode) == (inode->target && strlen(inode->target) == inode->size));
		bool is_listed = S_ISDIR(inode->mode) && lower_list(memfs_inode(inode)->origin, &listing) == 0;
		const struct linux_dirent64 *record;
		for (size_t i = 0; is_listed && count < MAX_VISITS && (record = host_listing_at(&listing, i)); i++) {
			struct name name = {record->name, strlen(record->name)};
			struct dentry *found;
			FUZZ_CHECK(name.length && !strchr(record->name, '/') && strcmp(record->name, "..") != 0);
			if (dentry_lookup(queue[next], name, &found) == 0)
				queue[count++] = dentry_get(found);
		}
		host_listing_free(&listing);
	}
}

static void use_in_sentry(int folder)
{
	struct mount *mount;
	FUZZ_CHECK(memfs_create(0755, 0, &mount) == 0 && lower_graft(mount->root, dup(folder), OWNERS_ROOT) == 0);
	if (image_layer_adopt(memfs_inode(mount->root->inode)) == 0)
		visit_all(mount->root);
	mount_put(mount);
}

static void use_as_base(int folder, int fd)
{
	struct image_index index;
	struct problem problem = {0};
	struct draft draft;
	FUZZ_CHECK(draft_init(&draft, folder, "base", &problem));
	if (image_index_open(&index, fd) == 0)
		FUZZ_CHECK(draft_load_base(&draft, &index, folder) == !problem.exit_code);
	draft_free(&draft);
	image_index_close(&index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int folder = open(fuzz_scratch(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO_CLOSE int fd = write_index(folder, data, size);
	use_in_sentry(folder);
	use_as_base(folder, fd);
	return 0;
}
