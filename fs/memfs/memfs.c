/* In-memory filesystems, their inodes, and the disk limit. */
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>

#include "fs/memfs/internal.h"
#include "fs/vfs/dentry.h"
#include "fs/vfs/vfs.h"
#include "fs/vfs/xattr.h"
#include "kernel/caller.h"
#include "runtime/charge.h"

enum { RECORD_BYTES = 1024 }; /* about what an inode, its name and its first chunk of pages take */

#define ALL_SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE | F_SEAL_EXEC)
#define EXEC_BITS (S_IXUSR | S_IXGRP | S_IXOTH)

static uint64_t disk_limit = UINT64_MAX, disk_pages, disk_records, resident_pages;

static const struct inode_ops regular_ops = {
	.open = lower_open,
	.setattr = memfs_setattr,
	.destroy = memfs_inode_destroy,
};

static const struct inode_ops other_ops = {
	.setattr = memfs_setattr,
	.destroy = memfs_inode_destroy,
};

void memfs_set_disk_limit(uint64_t bytes)
{
	disk_limit = bytes;
}

uint64_t memfs_resident_bytes(void)
{
	return resident_pages * PAGE_BYTES;
}

uint64_t memfs_disk_bytes(void)
{
	return disk_pages * PAGE_BYTES + disk_records * RECORD_BYTES;
}

static uint64_t disk_room(void)
{
	return disk_limit - MIN(disk_limit, memfs_disk_bytes());
}

static uint64_t own_room(const struct memfs *fs)
{
	return fs->page_limit - MIN(fs->page_limit, fs->pages);
}

void memfs_set_size(struct superblock *sb, uint64_t bytes)
{
	container_of(sb, struct memfs, sb)->page_limit = (bytes - 1) / PAGE_BYTES + 1;
}

uint64_t memfs_page_room(const struct memfs_inode *self)
{
	const struct memfs *fs = memfs_of(&self->inode);
	return fs->is_disk ? MIN(disk_room() / PAGE_BYTES, own_room(fs)) : UINT64_MAX / PAGE_BYTES;
}

void memfs_count_pages(struct memfs_inode *self, uint64_t before)
{
	memfs_of(&self->inode)->pages += self->pages.count - before;
	resident_pages += self->pages.count - before;
	if (memfs_of(&self->inode)->is_disk)
		disk_pages += self->pages.count - before;
	self->inode.blocks = self->pages.count * (PAGE_BYTES / 512);
}

int memfs_add_record(struct memfs_inode *self)
{
	if (MIN(disk_room(), caller_room_for_files()) < RECORD_BYTES)
		return -ENOSPC;
	self->record_count++;
	disk_records++;
	return 0;
}

void memfs_drop_record(struct memfs_inode *self)
{
	if (self->record_count <= 1)
		return;
	self->record_count--;
	disk_records--;
}

struct memfs_inode *memfs_inode_create(struct memfs *fs, uint32_t mode)
{
	struct memfs_inode *self = heap_alloc(sizeof *self);
	if (!self)
		return NULL;
	inode_init(&self->inode, &fs->sb, mode, S_ISREG(mode) ? &regular_ops : &other_ops);
	self->inode.has_xattrs = true;
	self->seals = F_SEAL_SEAL;
	if (S_ISREG(mode)) {
		memfs_contents_init(self);
	} else if (S_ISDIR(mode)) {
		self->inode.ops = &memfs_directory_ops;
		self->inode.file_ops = &memfs_directory_file_ops;
		self->inode.size = PAGE_BYTES;
	}
	return self;
}

void memfs_inode_destroy(struct inode *inode)
{
	struct memfs_inode *self = memfs_inode(inode);
	if (S_ISREG(inode->mode))
		memfs_contents_destroy(self);
	lower_forget(self);
	disk_records -= self->record_count;
	heap_free((char *)inode->target);
	heap_free(self);
}

int memfs_setattr(struct dentry *entry, const struct attributes *change)
{
	struct memfs_inode *self = memfs_inode(entry->inode);
	if ((self->seals & F_SEAL_EXEC) && (change->set & ATTR_MODE) && ((change->mode ^ self->inode.mode) & EXEC_BITS))
		return -EPERM;
	int error = change->set & ATTR_SIZE ? memfs_truncate(self, change->size) : 0;
	if (error)
		return error;
	if ((change->set & (ATTR_SIZE | ATTR_CHOWN)) && !S_ISDIR(self->inode.mode))
		xattr_drop_capabilities(&self->inode);
	entry->pinned = true;
	inode_apply(&self->inode, change);
	return 0;
}

int memfs_sync(struct file *file, bool data_only)
{
	return 0; /* Memory is all the storage there is. */
}

static int memfs_statfs(struct superblock *sb, struct statfs *usage)
{
	uint64_t total = MIN(disk_limit, charge_usage()->limit), room = total - MIN(total, memfs_disk_bytes());
	const struct memfs *fs = container_of(sb, struct memfs, sb);
	usage->f_blocks = MIN(total / PAGE_BYTES, fs->page_limit);
	usage->f_bfree = usage->f_bavail = MIN(room / PAGE_BYTES, own_room(fs));
	usage->f_ffree = room / RECORD_BYTES;
	usage->f_files = usage->f_ffree + disk_records;
	return 0;
}

static void memfs_destroy(struct superblock *sb)
{
	struct memfs *fs = container_of(sb, struct memfs, sb);
	lower_destroy_layers(fs);
	heap_free(fs);
}

int memfs_create(uint32_t mode, unsigned mount_flags, struct mount **mount)
{
	struct memfs *fs = heap_alloc(sizeof *fs);
	if (!fs)
		return -ENOMEM;
	superblock_init(&fs->sb, "tmpfs", TMPFS_MAGIC);
	fs->sb.statfs = memfs_statfs;
	fs->sb.destroy = memfs_destroy;
	fs->is_disk = true;
	fs->page_limit = UINT64_MAX;
	list_init(&fs->layers);
	struct memfs_inode *root = memfs_inode_create(fs, S_IFDIR | (mode & ALLPERMS));
	return mount_new_filesystem(&fs->sb, root ? &root->inode : NULL, mount_flags, mount);
}

static void print_unlinked_name(const struct dentry *entry, struct text *out)
{
	text_printf(out, "/%s (deleted)", entry->name);
}

int memfs_create_unlinked(const char *name, uint64_t size, struct file **file)
{
	static struct memfs fs = {.sb.print_name = print_unlinked_name};
	static struct mount mount = {.refs = 1, .id = 1, .sb = &fs.sb};
	if (!fs.sb.type)
		superblock_init(&fs.sb, "tmpfs", TMPFS_MAGIC);
	if (size > INT64_MAX)
		return -EINVAL;
	AUTO_DENTRY struct dentry *entry = dentry_create(NULL, (struct name){name, strnlen(name, NAME_MAX)});
	struct memfs_inode *self = entry ? memfs_inode_create(&fs, S_IFREG | ACCESSPERMS) : NULL;
	if (!self)
		return -ENOMEM;
	self->inode.nlink = 0;
	self->inode.uid = caller_cred()->fsuid;
	self->inode.gid = caller_cred()->fsgid;
	self->contents.size = self->inode.size = (int64_t)size;
	dentry_attach(entry, &self->inode);
	*file = file_create(&(struct path){&mount, entry}, O_RDWR | LINUX_O_LARGEFILE, &memfs_file_ops);
	return *file ? 0 : -ENOMEM;
}

int memfs_create_memfd(const char *name, unsigned flags, struct file **file)
{
	char full_name[NAME_MAX + 1];
	snprintf(full_name, sizeof full_name, "memfd:%s", name);
	int error = memfs_create_unlinked(full_name, 0, file);
	if (error)
		return error;
	struct memfs_inode *self = memfs_inode((*file)->inode);
	if (flags & MFD_NOEXEC_SEAL) {
		self->inode.mode &= ~EXEC_BITS;
		self->seals = F_SEAL_EXEC;
	} else if (flags & MFD_ALLOW_SEALING) {
		self->seals = 0;
	}
	return 0;
}

uint64_t memfs_pages_within(struct file *file, uint64_t first, uint64_t end)
{
	return file->ops == &memfs_file_ops ? pages_count(&memfs_inode(file->inode)->pages, first, end) : 0;
}

int memfs_get_seals(struct file *file)
{
	return file->ops == &memfs_file_ops ? (int)memfs_inode(file->inode)->seals : -EINVAL;
}

int memfs_add_seals(struct file *file, unsigned seals)
{
	if (!file_is_writable(file))
		return -EPERM;
	if ((seals & ~ALL_SEALS) || file->ops != &memfs_file_ops)
		return -EINVAL;
	struct memfs_inode *self = memfs_inode(file->inode);
	AUTO_UNLOCK struct mutex *writing = mutex_lock(&self->inode.writing);
	if (self->seals & F_SEAL_SEAL)
		return -EPERM;
	if ((seals & F_SEAL_EXEC) && (self->inode.mode & EXEC_BITS))
		seals |= F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;
	if ((seals & ~self->seals & F_SEAL_WRITE) && self->contents.shared_writers)
		return -EBUSY;
	self->seals |= seals;
	return 0;
}
