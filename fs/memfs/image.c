/* An image as the lower layer. Names and attributes come from its index on demand, and contents from host files. */
#include "fs/memfs/image.h"

#include <string.h>
#include <unistd.h>

#include "fs/vfs/xattr.h"
#include "lib/image_index.h"
#include "lib/log.h"
#include "runtime/charge.h"

struct image_layer {
	struct image_index index;
	bool damage_is_told;
};

int image_layer_damaged(struct layer *layer)
{
	if (!layer->image->damage_is_told)
		log_line("the image is damaged, so some files give I/O errors; import it again");
	layer->image->damage_is_told = true;
	return -EIO;
}

static int checked(struct layer *layer, int error)
{
	return error == -EIO || error == -ENOTDIR ? image_layer_damaged(layer) : error;
}

void image_layer_free(struct image_layer *image)
{
	if (!image)
		return;
	image_index_close(&image->index);
	close(image->index.fd);
	heap_free(image);
}

static int load_xattrs(struct image_index *index, const struct image_inode *stored, struct inode *inode)
{
	AUTO_TEXT struct text all = {0};
	int error = image_index_xattrs(index, stored, &all);
	struct cursor rest = cursor_over(all.bytes, all.size);
	for (struct image_xattr xattr; !error && image_xattr_next(&rest, &xattr);)
		error = xattr_restore(inode, xattr.name, xattr.value, xattr.size);
	return error;
}

/* Gives an inode that has its origin all that the index says of it. */
static int show(struct memfs_inode *self, uint32_t number, const struct image_inode *stored)
{
	struct inode *inode = &self->inode;
	struct image_index *index = &self->origin->layer->image->index;
	self->origin->image_number = number;
	inode->mode = stored->mode;
	inode->uid = stored->uid;
	inode->gid = stored->gid;
	inode->nlink = stored->nlink;
	inode->rdev = S_ISCHR(stored->mode) || S_ISBLK(stored->mode) ? stored->data : 0;
	inode->size = (int64_t)(S_ISDIR(stored->mode) ? PAGE_BYTES : stored->size);
	inode->blocks = S_ISLNK(stored->mode) ? 0 : align_up(inode->size, PAGE_BYTES) / 512;
	inode->atime = inode->mtime = inode->ctime = (struct timespec){stored->mtime, stored->mtime_ns};
	if (S_ISLNK(stored->mode)) {
		AUTO_TEXT struct text target = {0};
		int error = image_index_target(index, stored, &target);
		inode->target = error ? NULL : heap_strndup(target.bytes, target.size);
		if (!inode->target)
			return error ?: -ENOMEM;
	}
	return load_xattrs(index, stored, inode);
}

/* Every directory's node is the image's own host directory. */
static int describe(struct memfs_inode *self, const struct origin *directory, uint32_t number,
		    const struct image_inode *stored)
{
	struct stat status = {.st_mode = stored->mode, .st_size = (off_t)stored->size};
	struct host_node *node = NULL;
	if (S_ISDIR(stored->mode)) {
		node = directory->node;
		refcount_get(&node->refs);
	} else if (S_ISREG(stored->mode) && stored->size) {
		node = host_node_create(directory->node, image_file_name(stored->data).text, &status);
		if (!node)
			return -ENOMEM;
	}
	if (lower_set_origin(self, directory->layer, node, &status)) {
		host_node_put(node);
		return -ENOMEM;
	}
	return show(self, number, stored);
}

int image_layer_lookup(const struct origin *directory, const char *name, struct inode **found)
{
	struct layer *layer = directory->layer;
	uint32_t number = directory->image_number;
	struct image_inode stored;
	int error = image_index_inode(&layer->image->index, number, &stored)
			    ?: image_index_step(&layer->image->index, name, &number, &stored);
	if (error)
		return checked(layer, error);
	uint64_t ino = host_tree_number(&layer->tree, directory->node->device, number);
	bool is_linked = !S_ISDIR(stored.mode) && stored.nlink > 1;
	if (is_linked && (*found = lower_find_linked(layer, ino)))
		return 0;
	struct memfs_inode *self = memfs_inode_create(memfs_of(&directory->owner->inode), stored.mode);
	if (!self)
		return -ENOMEM;
	error = describe(self, directory, number, &stored);
	if (error) {
		inode_put(&self->inode);
		return checked(layer, error);
	}
	lower_set_number(self, ino, is_linked);
	*found = &self->inode;
	return 0;
}

static void add_record(struct text *records, const struct image_name *entry)
{
	_Alignas(struct linux_dirent64) char bytes[sizeof(struct linux_dirent64) + sizeof entry->name] = {0};
	struct linux_dirent64 *record = (void *)bytes;
	size_t name_size = strlen(entry->name) + 1, name_offset = offsetof(struct linux_dirent64, name);
	record->ino = entry->number;
	record->type = entry->type;
	record->size = align_up(name_offset + name_size, _Alignof(struct linux_dirent64));
	memcpy(bytes + name_offset, entry->name, name_size);
	text_append(records, bytes, record->size);
}

int image_layer_list(const struct origin *directory, struct host_listing *listing)
{
	struct image_index *index = &directory->layer->image->index;
	struct image_inode stored;
	host_listing_free(listing);
	int error = image_index_inode(index, directory->image_number, &stored);
	for (uint64_t position = 0; !error && position < stored.size; position++) {
		struct image_name entry;
		error = image_index_entry(index, &stored, position, &entry);
		if (!error)
			add_record(&listing->records, &entry);
		if (listing->records.failed)
			error = -ENOMEM;
	}
	listing->is_loaded = !error;
	return checked(directory->layer, error);
}

int image_layer_adopt(struct memfs_inode *root)
{
	struct origin *origin = root->origin;
	int directory = host_node_open(origin->node, false);
	if (directory < 0)
		return directory;
	int fd = openat(directory, IMAGE_INDEX_NAME, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	struct image_layer *image = origin->layer->image = heap_alloc(sizeof *image);
	if (!image) {
		close(fd);
		return -ENOMEM;
	}
	struct image_inode stored;
	int error = image_index_open(&image->index, fd) ?: image_index_inode(&image->index, IMAGE_ROOT, &stored);
	return error ?: show(root, IMAGE_ROOT, &stored);
}
