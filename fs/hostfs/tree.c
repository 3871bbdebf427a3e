#include "fs/hostfs/tree.h"

#include <string.h>
#include <unistd.h>

#include "fs/hostfs/syscall.h"
#include "runtime/charge.h"

enum {
	OVERFLOW_ID = 65534, /* how a user namespace shows the owners that it does not map */
	HOST_NUMBER_BITS = 40,
	LISTING_BATCH_BYTES = 32 << 10,
};

static struct {
	uint32_t host_uid, host_gid, guest_uid, guest_gid;
} invoker;

void host_tree_set_owners(uint32_t host_uid, uint32_t host_gid, uint32_t guest_uid, uint32_t guest_gid)
{
	invoker = (typeof(invoker)){host_uid, host_gid, guest_uid, guest_gid};
}

uint64_t host_tree_number(struct host_tree *tree, dev_t device, uint64_t host_ino)
{
	static uint64_t last_base;
	uint32_t i = 0;
	while (i < tree->device_count && tree->devices[i].device != device)
		i++;
	if (i == tree->device_count && i < HOST_TREE_DEVICES) {
		tree->device_count++;
		tree->devices[i].device = device;
		tree->devices[i].base = last_base += 1UL << HOST_NUMBER_BITS;
	}
	/* The first base stands for the tree, whose address the guest must not learn. */
	if (i == HOST_TREE_DEVICES || host_ino >> HOST_NUMBER_BITS)
		return hash_word(host_ino, hash_word(device, tree->devices[0].base)) >> 2 | 1UL << 62;
	return tree->devices[i].base + host_ino;
}

static uint32_t shown_id(const struct host_tree *tree, uint32_t id, uint32_t invoker_id, uint32_t guest_id)
{
	if (tree->owners == OWNERS_REAL)
		return id;
	if (tree->owners == OWNERS_GUEST && id == invoker_id)
		return guest_id;
	return id == OVERFLOW_ID || id == invoker_id ? 0 : id;
}

void host_tree_show(const struct host_tree *tree, const struct stat *status, struct inode *inode)
{
	inode->mode = status->st_mode;
	inode->uid = shown_id(tree, status->st_uid, invoker.host_uid, invoker.guest_uid);
	inode->gid = shown_id(tree, status->st_gid, invoker.host_gid, invoker.guest_gid);
	inode->nlink = status->st_nlink;
	inode->rdev = status->st_rdev;
	inode->size = status->st_size;
	inode->blocks = status->st_blocks;
	inode->atime = status->st_atim;
	inode->mtime = status->st_mtim;
	inode->ctime = status->st_ctim;
	inode->btime = (struct timespec){0};
}

static int read_records(struct host_node *directory, int fd, struct text *records)
{
	AUTO_FREE char *batch = heap_alloc_raw(LISTING_BATCH_BYTES);
	if (!batch)
		return -ENOMEM;
	long size = 0;
	while (!records->failed && (size = HOST_SYSCALL(directory, getdents64, fd, batch, LISTING_BATCH_BYTES)) > 0) {
		const struct linux_dirent64 *record;
		for (long at = 0; at < size; at += record->size) {
			record = (const void *)(batch + at);
			if (strcmp(record->name, ".") != 0 && strcmp(record->name, "..") != 0)
				text_append(records, record, record->size);
		}
	}
	return records->failed ? -ENOMEM : (int)size;
}

/* Another thread may use the listing while this one sleeps, so it is replaced only at the end. */
int host_listing_load(struct host_listing *listing, struct host_node *directory)
{
	int fd = host_node_denies(directory, S_IROTH) ? -EACCES : host_node_open(directory, false);
	if (fd >= 0)
		fd = (int)HOST_SYSCALL(directory, openat, fd, ".", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct text records = {0};
	int error = fd < 0 ? fd : read_records(directory, fd, &records);
	if (fd >= 0)
		close(fd);
	host_listing_free(listing);
	*listing = (struct host_listing){records, .is_loaded = !error};
	return error;
}

const struct linux_dirent64 *host_listing_at(struct host_listing *listing, size_t index)
{
	if (index < listing->index)
		listing->index = listing->offset = 0;
	for (; listing->offset < listing->records.size; listing->index++) {
		const struct linux_dirent64 *record = (const void *)(listing->records.bytes + listing->offset);
		if (listing->index == index)
			return record;
		listing->offset += record->size;
	}
	return NULL;
}

void host_listing_free(struct host_listing *listing)
{
	text_free(&listing->records);
	*listing = (struct host_listing){0};
}

int host_listing_of_file(struct file *file, struct host_node *directory, struct host_listing **listing)
{
	*listing = file->state = file->state ?: heap_alloc(sizeof **listing);
	if (!*listing)
		return -ENOMEM;
	return (*listing)->is_loaded && file->position ? 0 : host_listing_load(*listing, directory);
}

void host_listing_release(struct file *file)
{
	if (file->state)
		host_listing_free(file->state);
	heap_free(file->state);
}
