/* Talking to the monitor, and mounting what it serves. */
#include <limits.h>
#include <linux/magic.h>
#include <unistd.h>

#include "fs/rootfs.h"
#include "fs/workspace.h"
#include "fs/workspace/internal.h"
#include "lib/charge.h"
#include "lib/log.h"

enum { BYTES_PER_FILE = 256 };	/* about what a name and its node take */
enum { MOST_LATE_REPLIES = 8 }; /* the socket holds them all, so the monitor never waits for us while we wait for it */

struct workspace_reply_packet monitor_reply;
static struct workspace_request_packet request;
static size_t request_size;
static struct list filesystems = LIST_INIT(filesystems);

struct workspace_request_packet *request_begin(enum workspace_operation operation, const struct inode *about)
{
	request.head = (struct workspace_request){operation, .node = about ? about->ino : WORKSPACE_ROOT};
	request_size = 0;
	return &request;
}

void request_add(const void *bytes, size_t size)
{
	INVARIANT(size <= sizeof request.data - request_size);
	if (bytes)
		memcpy(request.data + request_size, bytes, size);
	else
		memset(request.data + request_size, 0, size);
	request_size += size;
}

void request_add_name(const char *name)
{
	request_add(name, strlen(name) + 1);
}

static int take_reply(struct remote_fs *fs)
{
	ssize_t size = TEMP_FAILURE_RETRY(read(fs->channel, &monitor_reply, sizeof monitor_reply));
	int64_t error = monitor_reply.head.error;
	if (size < (ssize_t)sizeof monitor_reply.head || error > 0 || error <= -ERESTARTSYS)
		return -EIO;
	return (int)(error ?: size - sizeof monitor_reply.head);
}

/* A chunk that was read ahead is dropped, since this request may change it. */
static int transmit(struct remote_fs *fs)
{
	if (fs->ahead.is_requested)
		take_reply(fs);
	fs->ahead.is_requested = false;
	fs->ahead.node = 0;
	return TEMP_FAILURE_RETRY(write(fs->channel, &request, sizeof request.head + request_size)) < 0 ? -EIO : 0;
}

static void take_late_replies(struct remote_fs *fs, unsigned most_left)
{
	for (; fs->late_replies > most_left; fs->late_replies--) {
		int result = take_reply(fs);
		fs->write_error = fs->write_error ?: MIN(result, 0);
	}
}

int requests_await(struct remote_fs *fs)
{
	take_late_replies(fs, 0);
	return fs->write_error;
}

int request_send(struct remote_fs *fs)
{
	int error = transmit(fs);
	requests_await(fs);
	return error ?: take_reply(fs);
}

int request_ask(struct remote_fs *fs)
{
	int result = request_send(fs);
	return MIN(result, 0);
}

void request_send_late(struct remote_fs *fs)
{
	take_late_replies(fs, MOST_LATE_REPLIES - 1);
	fs->write_error = fs->write_error ?: transmit(fs);
	fs->late_replies += !fs->write_error;
}

int request_chunk(struct remote_inode *file, uint64_t index)
{
	struct remote_fs *fs = remote_fs(&file->inode);
	bool is_next = fs->ahead.node == file->inode.ino && fs->ahead.index == index;
	struct workspace_request *head = &request_begin(WORKSPACE_READ, &file->inode)->head;
	head->argument = index;
	int size = is_next && fs->ahead.is_requested ? take_reply(fs) : request_send(fs);
	fs->ahead.is_requested = false;
	head->argument = index + 1;
	if (is_next && size >= 0 && head->argument * CHUNK_BYTES < file->stored_size)
		fs->ahead.is_requested = transmit(fs) == 0;
	fs->ahead.node = head->node;
	fs->ahead.index = head->argument;
	return size;
}

static int remote_statfs(struct superblock *sb, struct statfs *usage)
{
	request_begin(WORKSPACE_SPACE, NULL);
	int result = request_send(container_of(sb, struct remote_fs, sb));
	if (result < 0)
		return result;
	usage->f_bfree = usage->f_bavail = monitor_reply.head.value / PAGE_BYTES;
	usage->f_blocks = usage->f_bfree + monitor_reply.head.status.size / PAGE_BYTES;
	usage->f_ffree = usage->f_bfree * (PAGE_BYTES / BYTES_PER_FILE);
	usage->f_files = usage->f_blocks * (PAGE_BYTES / BYTES_PER_FILE);
	return 0;
}

int workspace_attach(int channel, struct cursor settings, uint32_t uid, uint32_t gid)
{
	struct workspace_settings body;
	char path[PATH_MAX] = "";
	cursor_copy(&settings, &body, sizeof body);
	cursor_copy(&settings, path, MIN(settings.left, sizeof path - 1));
	int error = settings.bad || settings.left ? -EINVAL : fcntl(channel, F_SETFL, 0) < 0 ? -errno : 0;
	struct remote_fs *fs = error ? NULL : heap_alloc(sizeof *fs);
	if (!fs) {
		close(channel);
		return error ?: -ENOMEM;
	}
	*fs = (struct remote_fs){.sb.statfs = remote_statfs, .channel = channel, .uid = uid, .gid = gid};
	superblock_init(&fs->sb, "workspace", V9FS_MAGIC);
	list_init(&fs->inodes);
	list_append(&filesystems, &fs->link);
	struct inode *root = NULL;
	request_begin(WORKSPACE_STAT, NULL);
	error = request_ask(fs) ?: remote_inode_from_reply(fs, &root) ?: superblock_set_root(&fs->sb, root);
	unsigned flags = MOUNT_NOSUID | MOUNT_NODEV | MOUNT_NOATIME | (body.writable ? 0 : MOUNT_READ_ONLY);
	return error ?: rootfs_mount(path, &fs->sb, flags);
}

void workspaces_settle(void)
{
	list_for_each (fs, &filesystems, struct remote_fs, link) {
		list_for_each (self, &fs->inodes, struct remote_inode, link)
			remote_inode_save(self);
		/* After a lost change there must be no commit, so the monitor hears of no settling. */
		requests_await(fs);
		request_begin(WORKSPACE_SETTLE, NULL);
		request_send_late(fs);
		requests_await(fs);
		fs->write_error = -EROFS;
	}
}
