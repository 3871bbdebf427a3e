/* The names and attributes of a shared host tree. */
#include "fs/hostfs/hostfs.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fs/hostfs/syscall.h"
#include "fs/hostfs/watch.h"
#include "fs/vfs/mount.h"
#include "fs/vfs/notify.h"
#include "fs/vfs/regular.h"
#include "runtime/charge.h"

#define PRIVILEGE_BITS (S_ISUID | S_ISGID)

/*
 * Mounts from one host filesystem share this. So a file that two of them show has one device and inode number, as with
 * Linux's bind mounts, and programs such as cp and SQLite can tell that it is one file.
 */
struct host_filesystem {
	struct list link;
	refcount_t users;
	dev_t host_device, device;
	struct host_tree tree;
	struct tree overrides; /* by inode number */
};

/*
 * What the guest has set that the host must not get. The host may remove the file and give its number to another, which
 * the time of birth tells apart. That takes a call of its own, so it is asked for only when the ctime has changed.
 */
struct override {
	struct tree_node by_number;
	uint32_t uid, gid, privilege_bits;
	ktime_t birth; /* 0 if the filesystem keeps none */
	struct timespec ctime;
};

static struct list host_filesystems = LIST_INIT(host_filesystems);
static const struct inode_ops directory_ops, file_ops, other_ops;
static const struct file_ops directory_file_ops;

static struct hostfs *filesystem_of(const struct inode *inode)
{
	return container_of(inode->sb, struct hostfs, sb);
}

static bool has_real_owners(const struct inode *inode)
{
	return filesystem_of(inode)->shared->tree.owners == OWNERS_REAL;
}

static struct host_node *node_of(struct inode *inode)
{
	return hostfs_inode(inode)->node;
}

static struct override *find_override(const struct hostfs *fs, uint64_t ino)
{
	return tree_entry(tree_find(&fs->shared->overrides, ino), struct override, by_number);
}

static void forget_override(struct hostfs *fs, struct override *override)
{
	if (override)
		tree_remove(&fs->shared->overrides, &override->by_number);
	heap_free(override);
}

/* Of a name in the node, or with "" of the node itself. 0 if there is no telling. */
static ktime_t birth_of(struct host_node *near, const char *name, uint64_t host_ino)
{
	struct statx status;
	int fd = host_node_open(near, false);
	if (fd < 0 ||
	    HOST_SYSCALL(near, statx, fd, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_BTIME | STATX_INO,
			 &status) ||
	    !(status.stx_mask & STATX_BTIME) || status.stx_ino != host_ino)
		return 0;
	return (ktime_t)((uint64_t)status.stx_btime.tv_sec * NS_PER_SEC + status.stx_btime.tv_nsec);
}

/* Also forgets the override of an earlier file that had the same number. */
static int stat_child(struct inode *dir, const char *name, struct stat *status)
{
	struct hostfs *fs = filesystem_of(dir);
	int error = host_node_stat_child(node_of(dir), name, status);
	if (error || likely(!fs->shared->overrides.root))
		return error;
	uint64_t ino = host_tree_number(&fs->shared->tree, status->st_dev, status->st_ino);
	struct override *override = find_override(fs, ino);
	if (!override || !override->birth || memcmp(&override->ctime, &status->st_ctim, sizeof override->ctime) == 0)
		return 0;
	ktime_t birth = birth_of(node_of(dir), name, status->st_ino);
	if (!birth || !(override = find_override(fs, ino)))
		return 0;
	if (birth == override->birth)
		override->ctime = status->st_ctim;
	else
		forget_override(fs, override);
	return 0;
}

static int change_host_owner(struct inode *inode, uint32_t uid, uint32_t gid)
{
	struct host_node *node = node_of(inode);
	HOST_PLACE(place, node);
	struct host_node *near = node->file ? node : place.directory;
	int fd = host_node_open(near, false);
	if (fd >= 0)
		fd = (int)HOST_SYSCALL(near, fchownat, fd, near == node ? "" : place.name, uid, gid,
				       AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
	if (fd < 0)
		return fd;
	inode->uid = uid;
	inode->gid = gid;
	return 0;
}

static int set_override(struct inode *inode, uint32_t uid, uint32_t gid, uint32_t mode)
{
	bool reaches_host = has_real_owners(inode) && (uid != inode->uid || gid != inode->gid);
	int error = reaches_host ? change_host_owner(inode, uid, gid) : 0;
	if (error)
		return error;
	struct hostfs *fs = filesystem_of(inode);
	if (!find_override(fs, inode->ino) && uid == inode->uid && gid == inode->gid &&
	    !((mode | inode->mode) & PRIVILEGE_BITS))
		return 0;
	struct host_node *node = node_of(inode);
	HOST_PLACE(place, node);
	ktime_t birth = node->file ? birth_of(node, "", node->ino) : birth_of(place.directory, place.name, node->ino);
	struct override *override = find_override(fs, inode->ino);
	if (!override) {
		override = heap_alloc(sizeof *override);
		if (!override)
			return -ENOMEM;
		tree_insert(&fs->shared->overrides, &override->by_number, inode->ino);
	}
	override->birth = birth ?: override->birth;
	override->uid = inode->uid = uid;
	override->gid = inode->gid = gid;
	override->privilege_bits = mode & PRIVILEGE_BITS;
	inode->mode = (inode->mode & ~PRIVILEGE_BITS) | override->privilege_bits;
	return 0;
}

int hostfs_drop_privilege(struct hostfs_inode *self)
{
	if (self->host_mode & PRIVILEGE_BITS) {
		if (fchmod(host_file_fd(self->node->file), self->host_mode & (ACCESSPERMS | S_ISVTX)))
			return -errno;
		self->host_mode &= ~PRIVILEGE_BITS;
	}
	uint32_t mode = regular_mode_after_write(&self->inode);
	struct override *override =
		mode != self->inode.mode ? find_override(filesystem_of(&self->inode), self->inode.ino) : NULL;
	if (override)
		override->privilege_bits = mode & PRIVILEGE_BITS;
	self->inode.mode = mode;
	return 0;
}

/* asked_at is hostfs_resizes from before the host was asked. */
static void show(struct inode *inode, const struct stat *status, uint64_t asked_at)
{
	struct hostfs_inode *self = hostfs_inode(inode);
	int64_t size = self->resized_at > asked_at ? inode->size : status->st_size;
	host_tree_show(&filesystem_of(inode)->shared->tree, status, inode);
	self->host_mode = status->st_mode;
	hostfs_set_size(self, size);
	const struct override *override = find_override(filesystem_of(inode), inode->ino);
	if (!override)
		return;
	if (!has_real_owners(inode)) {
		inode->uid = override->uid;
		inode->gid = override->gid;
	}
	inode->mode = (inode->mode & ~PRIVILEGE_BITS) | override->privilege_bits;
}

int hostfs_refresh(struct inode *inode)
{
	struct stat status;
	uint64_t asked_at = hostfs_resizes;
	int error = host_node_stat(node_of(inode), &status);
	if (!error && (status.st_mode & S_IFMT) == (inode->mode & S_IFMT))
		show(inode, &status, asked_at);
	/* A file that has lost its name keeps what was last known of it. */
	return error == -ENOENT || error == -ESTALE ? 0 : error;
}

/* Takes node over, even on failure. */
static struct inode *make_inode(struct hostfs *fs, struct host_node *node, const struct stat *status)
{
	struct hostfs_inode *self = node && !hostfs_add_submount(fs, node) ? heap_alloc(sizeof *self) : NULL;
	if (!self) {
		host_node_put(node);
		return NULL;
	}
	bool is_regular = S_ISREG(status->st_mode);
	struct inode *inode = &self->inode;
	inode_init(inode, &fs->sb, status->st_mode,
		   is_regular		? &file_ops
		   : node->is_directory ? &directory_ops
					: &other_ops);
	inode->file_ops = is_regular ? &hostfs_file_ops : node->is_directory ? &directory_file_ops : NULL;
	inode->ino = host_tree_number(&fs->shared->tree, status->st_dev, status->st_ino);
	self->node = node;
	node->is_exact = true;
	mappable_init(&self->contents);
	if (is_regular)
		hash_insert(&fs->files, &self->by_number, hash_word(inode->ino, 0));
	show(inode, status, hostfs_resizes);
	return inode;
}

static void hostfs_destroy(struct inode *inode)
{
	struct hostfs_inode *self = hostfs_inode(inode);
	if (S_ISREG(inode->mode))
		hash_remove(&filesystem_of(inode)->files, &self->by_number);
	mappable_destroy(&self->contents);
	host_node_put(self->node);
	heap_free(self);
}

/* Reaches the file by this name from now on, since its other names may go. */
static void met_again(struct inode *inode, struct inode *dir, const char *name, const struct stat *status,
		      uint64_t asked_at)
{
	host_node_move(node_of(inode), node_of(dir), name);
	show(inode, status, asked_at);
}

static struct inode *inode_for(struct inode *dir, const char *name, const struct stat *status, uint64_t asked_at)
{
	struct hostfs *fs = filesystem_of(dir);
	uint64_t hash = hash_word(host_tree_number(&fs->shared->tree, status->st_dev, status->st_ino), 0);
	for (struct hash_node *at = hash_first(&fs->files, hash); at && S_ISREG(status->st_mode); at = hash_next(at)) {
		struct hostfs_inode *known = container_of(at, struct hostfs_inode, by_number);
		if (host_node_is(known->node, status)) {
			met_again(&known->inode, dir, name, status, asked_at);
			return inode_get(&known->inode);
		}
	}
	return make_inode(fs, host_node_create(node_of(dir), name, status), status);
}

static int hostfs_lookup(struct inode *dir, const char *name, struct inode **found)
{
	struct stat status;
	uint64_t asked_at = hostfs_resizes;
	int error = stat_child(dir, name, &status);
	if (error)
		return error;
	*found = inode_for(dir, name, &status, asked_at);
	return *found ? 0 : -ENOMEM;
}

static bool hostfs_revalidate(struct inode *dir, struct dentry *entry)
{
	struct inode *inode = entry->inode;
	struct stat status;
	uint64_t asked_at = hostfs_resizes;
	if (!inode || stat_child(dir, entry->name, &status) || !host_node_is(node_of(inode), &status) ||
	    (status.st_mode & S_IFMT) != (inode->mode & S_IFMT))
		return false;
	met_again(inode, dir, entry->name, &status, asked_at);
	return true;
}

/* For calls that go by name, on behalf of a descriptor: another file may have taken the name since. */
static int open_directory_of(struct host_node *node, const struct host_place *place)
{
	struct stat status;
	int error = node->parent ? host_node_stat_child(place->directory, place->name, &status) : 0;
	if (!error && node->parent && !host_node_is(node, &status))
		error = -ESTALE;
	return error ?: host_node_open(place->directory, false);
}

static int hostfs_readlink(struct inode *inode, struct text *target)
{
	struct host_node *node = node_of(inode);
	HOST_PLACE(place, node);
	int fd = open_directory_of(node, &place);
	return fd < 0 ? fd : host_node_readlink(place.directory, place.name, target);
}

static int hostfs_list(struct file *file, struct dir_sink *sink)
{
	struct host_node *node = node_of(file->inode);
	struct host_listing *listing;
	int error = host_listing_of_file(file, node, &listing);
	if (error || !dir_list_dots(file, sink))
		return error;
	for (const struct linux_dirent64 *record; (record = host_listing_at(listing, file->position - 2));) {
		uint64_t number =
			host_tree_number(&filesystem_of(file->inode)->shared->tree, node->device, record->ino);
		if (!sink->add(sink, record->name, strlen(record->name), number, record->type, file->position + 1))
			break;
		file->position++;
	}
	return 0;
}

/* Returns the new descriptor for a regular file: its mode may forbid opening it again. */
static int create_on_host(struct host_node *directory, const char *name, const struct inode_spec *spec)
{
	int dir_fd = host_node_open(directory, false);
	if (dir_fd < 0)
		return dir_fd;
	uint32_t mode = spec->mode & (ACCESSPERMS | S_ISVTX);
	switch (spec->mode & S_IFMT) {
	case S_IFREG:
		return (int)HOST_SYSCALL(directory, openat, dir_fd, name,
					 O_RDWR | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC, mode);
	case S_IFDIR:
		return (int)HOST_SYSCALL(directory, mkdirat, dir_fd, name, mode);
	case S_IFLNK:
		return (int)HOST_SYSCALL(directory, symlinkat, spec->target, dir_fd, name);
	case S_IFIFO:
	case S_IFSOCK:
		return (int)HOST_SYSCALL(directory, mknodat, dir_fd, name, (spec->mode & S_IFMT) | mode, 0);
	default:
		return -EPERM;
	}
}

static int adopt_created_file(struct inode *dir, const char *name, int fd, struct inode **made)
{
	struct stat status;
	int error = (int)host_result(fstatat(fd, "", &status, AT_EMPTY_PATH));
	*made = error ? NULL : inode_for(dir, name, &status, hostfs_resizes);
	if (*made && !node_of(*made)->file)
		return host_node_supply(node_of(*made), fd, true) < 0 ? -ENOMEM : 0;
	close(fd);
	return *made ? 0 : error ?: -ENOMEM;
}

static int hostfs_make(struct inode *dir, struct dentry *entry, const struct inode_spec *spec)
{
	if (!entry->linked)
		return -EOPNOTSUPP;
	int result = create_on_host(node_of(dir), entry->name, spec);
	if (result < 0)
		return result;
	struct inode *made = NULL;
	int error = S_ISREG(spec->mode) ? adopt_created_file(dir, entry->name, result, &made)
					: hostfs_lookup(dir, entry->name, &made);
	error = error ?: set_override(made, spec->uid, spec->gid, spec->mode);
	if (error)
		inode_put(made);
	else
		dentry_attach(entry, made);
	return error;
}

/* Runs linkat or renameat2 between two entries. */
static int between(struct dentry *from, struct dentry *to, unsigned flags, bool is_rename)
{
	if (!from->parent || !from->linked)
		return -ENOENT;
	struct host_node *from_directory = node_of(from->parent->inode);
	int from_fd = host_node_open(from_directory, false);
	if (from_fd < 0)
		return from_fd;
	struct host_file *kept = host_file_get(from_directory->file);
	struct host_node *to_directory = node_of(to->parent->inode);
	int result = host_node_open(to_directory, false);
	/* Replacing a file frees it, and some filesystems first flush the one that takes its place. */
	bool is_large = to->inode && MAX(to->inode->size, from->inode->size) >= LARGE_FILE_BYTES;
	if (result >= 0)
		result = (int)host_syscall(to_directory, is_large ? HOST_WAIT_ALWAYS : HOST_WAIT_IF_SLOW,
					   is_rename ? SYS_renameat2 : SYS_linkat,
					   HOST_ARGUMENTS(from_fd, from->name, result, to->name, flags, 0));
	host_file_put(kept);
	return result;
}

static int hostfs_link(struct inode *dir, struct dentry *entry, struct dentry *existing)
{
	struct inode *made = NULL;
	int error = between(existing, entry, 0, false) ?: hostfs_lookup(dir, entry->name, &made);
	if (!error)
		dentry_attach(entry, made);
	return error;
}

/* An open file cannot be opened again once its name is gone. Where it cannot be held, it may turn stale. */
static void before_losing_name(struct inode *inode)
{
	if (hostfs_inode(inode)->open_files)
		hostfs_hold(hostfs_inode(inode));
}

static void after_losing_name(struct inode *inode)
{
	inode->nlink = S_ISDIR(inode->mode) || !inode->nlink ? 0 : inode->nlink - 1;
	if (inode->nlink)
		return;
	forget_override(filesystem_of(inode), find_override(filesystem_of(inode), inode->ino));
	node_of(inode)->ino = 0; /* The host may give the number to another file. */
}

static int hostfs_remove(struct inode *dir, struct dentry *entry)
{
	before_losing_name(entry->inode);
	int fd = host_node_open(node_of(dir), false);
	int flags = S_ISDIR(entry->inode->mode) ? AT_REMOVEDIR : 0;
	enum host_wait wait = host_wait_for_contents(node_of(entry->inode));
	int error = fd < 0 ? fd : (int)HOST_SYSCALL_AS(wait, node_of(dir), unlinkat, fd, entry->name, flags);
	if (!error)
		after_losing_name(entry->inode);
	return error;
}

static int hostfs_rename(struct dentry *from, struct dentry *to, unsigned flags)
{
	bool replaces = to->inode && !(flags & RENAME_EXCHANGE);
	if (replaces)
		before_losing_name(to->inode);
	int error = between(from, to, flags, true);
	if (error)
		return error;
	host_node_move(node_of(from->inode), node_of(to->parent->inode), to->name);
	if (replaces)
		after_losing_name(to->inode);
	else if (to->inode)
		host_node_move(node_of(to->inode), node_of(from->parent->inode), from->name);
	return 0;
}

static int open_by_name(struct host_node *node, int flags)
{
	HOST_PLACE(place, node);
	int fd = open_directory_of(node, &place);
	return fd < 0 ? fd : (int)HOST_SYSCALL(place.directory, openat, fd, place.name, flags | O_NOFOLLOW | O_CLOEXEC);
}

/* Hosts before Linux 6.6 change a mode without following links only through a file that is really open. */
static int change_mode_by_opening(struct inode *inode, uint32_t mode)
{
	if (!S_ISREG(inode->mode) && !S_ISDIR(inode->mode))
		return -EPERM;
	int fd = open_by_name(node_of(inode), O_RDONLY | O_NONBLOCK | O_NOCTTY);
	if (fd < 0)
		return fd;
	int error = (int)HOST_SYSCALL(node_of(inode), fchmod, fd, mode);
	close(fd);
	return error;
}

static int change_mode(struct inode *inode, uint32_t mode)
{
	struct host_node *node = node_of(inode);
	bool is_setgid = mode & S_ISGID;
	mode &= ACCESSPERMS | S_ISVTX;
	int error = node->is_directory && is_setgid ? host_setgid_directory(node, mode) : -ENOTCONN;
	if (error != -ENOTCONN)
		return error;
	if (node->file && !node->is_directory)
		return (int)HOST_SYSCALL(node, fchmod, host_file_fd(node->file), mode);
	int fd = open_by_name(node, O_PATH);
	if (fd < 0)
		return fd;
	error = (int)host_syscall(node, HOST_WAIT_IF_SLOW, LINUX_SYS_FCHMODAT2,
				  HOST_ARGUMENTS(fd, "", mode, AT_EMPTY_PATH, 0, 0));
	close(fd);
	return error == -ENOSYS ? change_mode_by_opening(inode, mode) : error;
}

static struct timespec time_for_host(const struct attributes *change, unsigned which, struct timespec value)
{
	if (!(change->set & which))
		return (struct timespec){.tv_nsec = UTIME_OMIT};
	return change->set & ATTR_TOUCH ? (struct timespec){.tv_nsec = UTIME_NOW} : value;
}

static int change_times(struct host_node *node, const struct attributes *change)
{
	struct timespec times[] = {time_for_host(change, ATTR_ATIME, change->atime),
				   time_for_host(change, ATTR_MTIME, change->mtime)};
	if (node->file && !node->is_directory)
		return (int)HOST_SYSCALL(node, utimensat, host_file_fd(node->file), NULL, times, 0);
	HOST_PLACE(place, node);
	int fd = open_directory_of(node, &place);
	return fd < 0 ? fd : (int)HOST_SYSCALL(place.directory, utimensat, fd, place.name, times, AT_SYMLINK_NOFOLLOW);
}

static int hostfs_setattr(struct dentry *entry, const struct attributes *change)
{
	struct inode *inode = entry->inode;
	uint32_t mode = change->set & ATTR_MODE ? change->mode : inode->mode, old_uid = inode->uid,
		 old_gid = inode->gid;
	int error = change->set & ATTR_SIZE ? hostfs_truncate(hostfs_inode(inode), change->size) : 0;
	if (!error && (change->set & ATTR_MODE))
		error = change_mode(inode, mode);
	if (!error && (change->set & (ATTR_ATIME | ATTR_MTIME)))
		error = change_times(node_of(inode), change);
	if (!error && (change->set & (ATTR_MODE | ATTR_UID | ATTR_GID)))
		error = set_override(inode, change->set & ATTR_UID ? change->uid : inode->uid,
				     change->set & ATTR_GID ? change->gid : inode->gid, mode);
	if (error)
		return error;
	inode_apply(inode, change);
	bool host_saw_it = (change->set & (ATTR_SIZE | ATTR_MODE | ATTR_ATIME | ATTR_MTIME)) ||
			   (has_real_owners(inode) && (inode->uid != old_uid || inode->gid != old_gid));
	if (!host_saw_it && (change->set & (ATTR_UID | ATTR_GID)))
		notify_entry(entry, IN_ATTRIB | NOTIFY_UNSEEN_BY_HOST);
	return 0;
}

static const struct inode_ops directory_ops = {
	.lookup = hostfs_lookup,
	.revalidate = hostfs_revalidate,
	.refresh = hostfs_refresh,
	.setattr = hostfs_setattr,
	.create = hostfs_make,
	.link = hostfs_link,
	.remove = hostfs_remove,
	.rename = hostfs_rename,
	.destroy = hostfs_destroy,
};

static const struct inode_ops file_ops = {
	.refresh = hostfs_refresh,
	.open = hostfs_open,
	.forbids_exec = hostfs_forbids_exec,
	.setattr = hostfs_setattr,
	.destroy = hostfs_destroy,
};

/* A FIFO or socket here is the sandbox's own: the host's end of it is never opened. */
static const struct inode_ops other_ops = {
	.refresh = hostfs_refresh,
	.readlink = hostfs_readlink,
	.setattr = hostfs_setattr,
	.destroy = hostfs_destroy,
};

static const struct file_ops directory_file_ops = {
	.seek = dir_seek,
	.list = hostfs_list,
	.sync = hostfs_sync,
	.release = host_listing_release,
	.locks = &hostfs_lock_ops,
};

static int hostfs_statfs(struct superblock *sb, struct statfs *usage)
{
	struct statfs host;
	struct host_node *top = node_of(sb->root->inode);
	int error = (int)HOST_SYSCALL(top, fstatfs, host_file_fd(top->file), &host);
	if (error)
		return error;
	usage->f_bsize = host.f_bsize;
	usage->f_frsize = host.f_frsize;
	usage->f_blocks = host.f_blocks;
	usage->f_bfree = host.f_bfree;
	usage->f_bavail = host.f_bavail;
	usage->f_files = host.f_files;
	usage->f_ffree = host.f_ffree;
	return 0;
}

static void hostfs_destroy_filesystem(struct superblock *sb)
{
	struct hostfs *fs = container_of(sb, struct hostfs, sb);
	struct host_filesystem *shared = fs->shared;
	if (refcount_put(&shared->users)) {
		while (shared->overrides.root)
			forget_override(fs, container_of(shared->overrides.root, struct override, by_number));
		list_remove(&shared->link);
		heap_free(shared);
	}
	hostfs_forget_submounts(fs);
	hash_destroy(&fs->files);
	heap_free(fs);
}

/* Returns false without memory. */
static bool join_host_filesystem(struct hostfs *fs, dev_t host_device, enum host_owners owners)
{
	list_for_each (known, &host_filesystems, struct host_filesystem, link) {
		if (known->host_device == host_device && known->tree.owners == owners)
			fs->shared = known;
	}
	if (!fs->shared) {
		if (!(fs->shared = heap_alloc(sizeof *fs->shared)))
			return false;
		*fs->shared = (struct host_filesystem){.host_device = host_device, fs->sb.device, {owners}};
		list_append(&host_filesystems, &fs->shared->link);
	}
	refcount_get_from_zero(&fs->shared->users);
	fs->sb.device = fs->shared->device;
	return true;
}

int hostfs_create(int fd, bool writable, enum host_owners owners, struct mount **mount)
{
	struct stat status;
	struct host_node *node;
	int error = host_node_adopt(fd, writable, &status, &node);
	if (error)
		return error;
	struct hostfs *fs = heap_alloc(sizeof *fs);
	if (fs)
		superblock_init(&fs->sb, "hostfs", HOSTFS_SUPER_MAGIC);
	if (!fs || !join_host_filesystem(fs, node->device, owners)) {
		heap_free(fs);
		host_node_put(node);
		return -ENOMEM;
	}
	struct statfs filesystem;
	if (fstatfs(fd, &filesystem) == 0)
		host_device_identify(node->device, &filesystem);
	fs->sb.read_only = !writable;
	fs->sb.statfs = hostfs_statfs;
	fs->sb.destroy = hostfs_destroy_filesystem;
	fs->sb.sync = hostfs_sync_filesystem;
	fs->sb.notify = &hostfs_notify_ops;
	list_init(&fs->submounts);
	unsigned flags = MOUNT_NOSUID | MOUNT_NODEV | (writable ? 0 : MOUNT_READ_ONLY);
	return mount_new_filesystem(&fs->sb, make_inode(fs, node, &status), flags, mount);
}

int hostfs_allow_writing(struct superblock *sb, int fd)
{
	struct host_node *top = node_of(sb->root->inode);
	int result = host_node_supply(top, fd, !top->is_directory);
	if (result < 0)
		return result;
	host_nodes_close_all(); /* Those below were opened through the read-only mount. */
	sb->read_only = false;
	return 0;
}
