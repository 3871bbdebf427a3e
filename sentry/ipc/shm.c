/*
 * System V shared memory. A segment is an unlinked in-memory file. Each shmat maps it through an open file of its
 * own, whose references are the mappings: so fork, munmap and exit need not know of segments.
 */
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "fs/memfs/memfs.h"
#include "kernel/caller.h"
#include "runtime/charge.h"
#include "sentry/ipc/object.h"
#include "sentry/mm/mm.h"

#define IPC_MAY_EXECUTE 1

struct segment {
	struct ipc_object object;
	struct file *contents;
	size_t size;
	struct list attachments;
	pid_t creator, last_user;
	time_t attached, detached;
};

struct attachment {
	struct list in_segment;
	struct segment *segment;
	struct file *file;
};

static struct ipc_table segments;
static uint64_t total_pages;

static struct segment *as_segment(struct ipc_object *object)
{
	return (struct segment *)object;
}

static uint64_t pages_in(size_t size)
{
	return align_up(size, PAGE_BYTES) >> PAGE_SHIFT;
}

static uint64_t resident_bytes(const struct segment *segment)
{
	return segment->contents->inode->blocks * S_BLKSIZE;
}

static uint64_t count_mappings(const struct segment *segment)
{
	uint64_t count = 0;
	list_for_each (attachment, &segment->attachments, struct attachment, in_segment)
		count += attachment->file->refs;
	return count;
}

static void destroy_if_abandoned(struct segment *segment)
{
	if (!(segment->object.permissions.mode & SHM_DEST) || !list_empty(&segment->attachments))
		return;
	struct file *contents = segment->contents;
	total_pages -= pages_in(segment->size);
	ipc_remove(&segments, &segment->object);
	file_put(contents);
}

static int create_segment(struct task *t, key_t key, size_t size, int flags)
{
	if (!size || size > ipc_limits.shmmax || size > INT64_MAX - PAGE_BYTES)
		return -EINVAL;
	if (total_pages > ipc_limits.shmall || pages_in(size) > ipc_limits.shmall - total_pages ||
	    ipc_is_full(&segments, ipc_limits.shmmni))
		return -ENOSPC;
	/* There are no reserved huge pages, and like Linux we refuse what could never fit. */
	if (flags & SHM_HUGETLB || (size > charge_usage()->limit && !(flags & SHM_NORESERVE)))
		return -ENOMEM;
	struct segment *segment = heap_alloc(sizeof *segment);
	if (!segment)
		return -ENOMEM;
	char name[sizeof "SYSV00000000"];
	snprintf(name, sizeof name, "SYSV%08x", (unsigned)key);
	int error = memfs_create_unlinked(name, size, &segment->contents);
	if (error) {
		heap_free(segment);
		return error;
	}
	segment->size = size;
	segment->creator = t->process->pid;
	list_init(&segment->attachments);
	total_pages += pages_in(size);
	return ipc_add(&segments, &segment->object, t, key, flags);
}

long sysv_shmget(struct task *t, key_t key, size_t size, int flags)
{
	struct ipc_object *found;
	int error = ipc_find_key(&segments, key, flags, &found);
	if (error)
		return error;
	if (!found)
		return create_segment(t, key, size, flags);
	return size > as_segment(found)->size ? -EINVAL : ipc_join(t, found, flags);
}

static struct file *backing_of(const struct file *file)
{
	return ((const struct attachment *)file->state)->segment->contents;
}

static int attachment_mappable(struct file *file, bool shared_write, struct mappable **contents)
{
	return backing_of(file)->ops->mappable(backing_of(file), shared_write, contents);
}

static int attachment_allocate(struct file *file, int mode, int64_t offset, int64_t size)
{
	return backing_of(file)->ops->allocate(backing_of(file), mode, offset, size);
}

static void note_detach(struct segment *segment)
{
	segment->detached = ipc_now();
	segment->last_user = caller_pid();
}

static void attachment_release(struct file *file)
{
	struct attachment *attachment = file->state;
	struct segment *segment = attachment->segment;
	list_remove(&attachment->in_segment);
	heap_free(attachment);
	note_detach(segment);
	destroy_if_abandoned(segment);
}

static const struct file_ops attachment_ops = {
	.mappable = attachment_mappable,
	.allocate = attachment_allocate,
	.release = attachment_release,
};

static struct file *open_attachment(struct segment *segment, bool read_only)
{
	struct attachment *attachment = heap_alloc(sizeof *attachment);
	struct file *file =
		attachment ? file_create(&segment->contents->path, read_only ? O_RDONLY : O_RDWR, &attachment_ops)
			   : NULL;
	if (!file) {
		heap_free(attachment);
		return NULL;
	}
	*attachment = (struct attachment){.segment = segment, .file = file};
	list_append(&segment->attachments, &attachment->in_segment);
	file->state = attachment;
	return file;
}

long sysv_shmat(struct task *t, int id, uint64_t address, int flags)
{
	struct map_request request = {
		.address = align_down(address, PAGE_BYTES), .prot = PROT_READ, .flags = MAP_SHARED};
	if ((request.address != address && !(flags & SHM_RND)) || (!request.address && flags & SHM_REMAP))
		return -EINVAL;
	if (address)
		request.flags |= flags & SHM_REMAP ? MAP_FIXED : MAP_FIXED_NOREPLACE;
	int access = IPC_MAY_READ;
	if (!(flags & SHM_RDONLY)) {
		access |= IPC_MAY_WRITE;
		request.prot |= PROT_WRITE;
	}
	if (flags & SHM_EXEC) {
		access |= IPC_MAY_EXECUTE;
		request.prot |= PROT_EXEC;
	}
	struct ipc_object *object;
	int error = ipc_open(&segments, t, id, access, &object);
	if (error)
		return error;
	struct segment *segment = as_segment(object);
	AUTO_FILE struct file *file = open_attachment(segment, flags & SHM_RDONLY);
	if (!file)
		return -ENOMEM;
	request.size = segment->size;
	request.file = file;
	long result = mm_map(t->mm, &request);
	if (result < 0)
		return result == -EEXIST ? -EINVAL : result;
	segment->attached = ipc_now();
	segment->last_user = t->process->pid;
	return result;
}

/* Finds a mapping that begins at or above from, and is what is left of a segment attached at base. */
static bool find_piece(struct mm *mm, uint64_t base, uint64_t from, struct mapping_info *piece)
{
	for (; mm_next_mapping(mm, from, piece); from = piece->end)
		if (piece->file && piece->file->ops == &attachment_ops && piece->start >= base &&
		    piece->start - base == piece->offset)
			return true;
	return false;
}

long sysv_shmdt(struct task *t, uint64_t address)
{
	struct mapping_info piece;
	if (address % PAGE_BYTES || !find_piece(t->mm, address, address, &piece))
		return -EINVAL;
	AUTO_FILE struct file *file = file_get(piece.file);
	struct segment *segment = ((struct attachment *)file->state)->segment;
	note_detach(segment);
	do {
		if (piece.file == file)
			mm_unmap(t->mm, piece.start, piece.end - piece.start);
	} while (piece.end - address < segment->size && find_piece(t->mm, address, piece.end, &piece));
	return 0;
}

static int report_limits(struct task *t, gaddr_t buffer)
{
	struct shminfo limits = {
		.shmmax = ipc_limits.shmmax,
		.shmmin = 1,
		.shmmni = ipc_limits.shmmni,
		.shmseg = ipc_limits.shmmni,
		.shmall = ipc_limits.shmall,
	};
	return copy_out(t->mm, buffer, &limits, sizeof limits) ? -EFAULT : ipc_highest_index(&segments);
}

static int report_usage(struct task *t, gaddr_t buffer)
{
	struct shm_info usage;
	memset(&usage, 0, sizeof usage);
	usage.used_ids = (int)segments.count;
	usage.shm_tot = total_pages;
	for (struct ipc_object *object = NULL; (object = ipc_next(&segments, object));)
		usage.shm_rss += pages_in(resident_bytes(as_segment(object)));
	return copy_out(t->mm, buffer, &usage, sizeof usage) ? -EFAULT : ipc_highest_index(&segments);
}

static int report_segment(struct task *t, int id, enum ipc_stat_way way, gaddr_t buffer)
{
	struct ipc_object *object;
	int result = ipc_open_to_stat(&segments, t, id, way, &object);
	if (result < 0)
		return result;
	const struct segment *segment = as_segment(object);
	struct shmid_ds status = {
		.shm_perm = object->permissions,
		.shm_segsz = segment->size,
		.shm_atime = segment->attached,
		.shm_dtime = segment->detached,
		.shm_ctime = object->changed,
		.shm_cpid = segment->creator,
		.shm_lpid = segment->last_user,
		.shm_nattch = count_mappings(segment),
	};
	return copy_out(t->mm, buffer, &status, sizeof status) ? -EFAULT : result;
}

static int change_segment(struct task *t, int id, gaddr_t buffer)
{
	struct shmid_ds wanted;
	struct ipc_object *object;
	if (copy_in(t->mm, &wanted, buffer, sizeof wanted))
		return -EFAULT;
	int error = ipc_open_to_change(&segments, t, id, &object);
	return error ? error : ipc_set_permissions(object, &wanted.shm_perm);
}

static int remove_segment(struct task *t, int id)
{
	struct ipc_object *object;
	int error = ipc_open_to_change(&segments, t, id, &object);
	if (error)
		return error;
	object->permissions.mode |= SHM_DEST;
	ipc_forget_key(&segments, object);
	destroy_if_abandoned(as_segment(object));
	return 0;
}

/* The sandbox has no swap, so every segment is as good as locked. */
static int lock_segment(struct task *t, int id, bool lock)
{
	struct ipc_object *object = ipc_find(&segments, id);
	if (!object)
		return -EINVAL;
	if (!cred_capable(t->cred, CAP_IPC_LOCK)) {
		uint64_t limit = task_rlimit(t, RLIMIT_MEMLOCK);
		if (!ipc_is_owner(t, object) || (lock && !limit))
			return -EPERM;
		if (lock && pages_in(as_segment(object)->size) > limit >> PAGE_SHIFT)
			return -ENOMEM;
	}
	object->permissions.mode = (object->permissions.mode & ~SHM_LOCKED) | (lock ? SHM_LOCKED : 0);
	return 0;
}

long sysv_shmctl(struct task *t, int id, int command, gaddr_t buffer)
{
	if (id < 0)
		return -EINVAL;
	switch (command) {
	case IPC_INFO:
		return report_limits(t, buffer);
	case SHM_INFO:
		return report_usage(t, buffer);
	case IPC_STAT:
		return report_segment(t, id, STAT_BY_ID, buffer);
	case SHM_STAT:
		return report_segment(t, id, STAT_BY_INDEX, buffer);
	case SHM_STAT_ANY:
		return report_segment(t, id, STAT_ANY_BY_INDEX, buffer);
	case IPC_SET:
		return change_segment(t, id, buffer);
	case IPC_RMID:
		return remove_segment(t, id);
	case SHM_LOCK:
	case SHM_UNLOCK:
		return lock_segment(t, id, command == SHM_LOCK);
	default:
		return -EINVAL;
	}
}

void sysv_print_shm(struct text *out)
{
	text_printf(out, "%10s %10s %5s %21s %5s %5s %6s %5s %5s %5s %5s %10s %10s %10s %21s %21s\n", "key", "shmid",
		    "perms", "size", "cpid", "lpid", "nattch", "uid", "gid", "cuid", "cgid", "atime", "dtime", "ctime",
		    "rss", "swap");
	for (struct ipc_object *object = NULL; (object = ipc_next(&segments, object));) {
		const struct segment *segment = as_segment(object);
		const struct ipc_perm *p = &object->permissions;
		text_printf(out, "%10d %10d  %4o %21zu %5d %5d  %5lu %5u %5u %5u %5u %10ld %10ld %10ld %21lu %21d\n",
			    p->__key, object->id, p->mode, segment->size, segment->creator, segment->last_user,
			    count_mappings(segment), p->uid, p->gid, p->cuid, p->cgid, segment->attached,
			    segment->detached, object->changed, resident_bytes(segment), 0);
	}
}
