/* io_setup, io_submit and the rest of Linux's asynchronous I/O. */
#include "fs/anon/aio.h"

#include <sys/mman.h>

#include "fs/anon/eventfd.h"
#include "fs/vfs/poll.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/read_write.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"
#include "sentry/time/time.h"

#define ABSURD_CAPACITY (1U << 22) /* Linux calls more than this invalid, and less than this too many */

/* Returns a new reference, or NULL. */
static struct file *find_context(struct task *t, uint64_t id)
{
	struct mapping_info mapping;
	bool found = mm_next_mapping(t->mm, id, &mapping) && mapping.start == id && mapping.file;
	return found && aio_belongs_to(mapping.file, t->mm) ? file_get(mapping.file) : NULL;
}

SYSCALL(io_setup, unsigned, capacity, gaddr_t, result)
{
	uint64_t id;
	if (copy_in(t->mm, &id, result, sizeof id))
		return -EFAULT;
	if (id || !capacity || capacity > ABSURD_CAPACITY)
		return -EINVAL;
	AUTO_FILE struct file *context = NULL;
	int error = aio_create(t->mm, capacity, &context);
	if (error)
		return error;
	long address = mm_map(t->mm, &(struct map_request){0, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, context});
	if (address < 0)
		return -ENOMEM;
	error = copy_out(t->mm, result, &address, sizeof address);
	if (error)
		mm_unmap(t->mm, address, PAGE_BYTES);
	return error;
}

SYSCALL(io_destroy, uint64_t, id)
{
	AUTO_FILE struct file *context = find_context(t, id);
	if (!context)
		return -EINVAL;
	mm_unmap(t->mm, id, PAGE_BYTES);
	aio_end(context);
	return 0;
}

static enum direction direction_of(const struct iocb *iocb)
{
	return iocb->aio_lio_opcode == IOCB_CMD_PREAD || iocb->aio_lio_opcode == IOCB_CMD_PREADV ? READING : WRITING;
}

static int check_transfer(struct task *t, const struct iocb *iocb, struct file *file, struct guest_vector *vector)
{
	int io_flags = io_flags_from_guest(iocb->aio_rw_flags);
	if (io_flags < 0)
		return io_flags;
	if (!allows(file, direction_of(iocb)))
		return -EBADF;
	if (direction_of(iocb) == READING ? !file->ops->read : !file->ops->write)
		return -EINVAL;
	int error = iocb->aio_lio_opcode == IOCB_CMD_PREAD || iocb->aio_lio_opcode == IOCB_CMD_PWRITE
			    ? import_buffer(t, &vector->iter, gaddr(iocb->aio_buf), iocb->aio_nbytes)
			    : import_vector(t, vector, gaddr(iocb->aio_buf), (unsigned)iocb->aio_nbytes);
	return !error && iocb->aio_offset < 0 ? -EINVAL : error;
}

static int check_request(struct task *t, const struct iocb *iocb, struct file *file, struct guest_vector *vector)
{
	bool has_range = iocb->aio_offset || iocb->aio_nbytes || iocb->aio_rw_flags;
	switch (iocb->aio_lio_opcode) {
	case IOCB_CMD_PREAD:
	case IOCB_CMD_PWRITE:
	case IOCB_CMD_PREADV:
	case IOCB_CMD_PWRITEV:
		return check_transfer(t, iocb, file, vector);
	case IOCB_CMD_FSYNC:
	case IOCB_CMD_FDSYNC:
		return has_range || iocb->aio_buf || !file->ops->sync ? -EINVAL : 0;
	case IOCB_CMD_POLL:
		return has_range || iocb->aio_buf > UINT16_MAX || !file->ops->poll || !file->readiness ? -EINVAL : 0;
	default:
		return -EINVAL;
	}
}

static void run_request(struct aio_request *request, const struct iocb *iocb, struct file *file, struct iter *it)
{
	if (iocb->aio_lio_opcode == IOCB_CMD_POLL) {
		aio_finish_when_ready(request, file, iocb->aio_buf);
		return;
	}
	int64_t offset = iocb->aio_offset;
	long result =
		iocb->aio_lio_opcode == IOCB_CMD_FSYNC || iocb->aio_lio_opcode == IOCB_CMD_FDSYNC
			? file_sync(file, iocb->aio_lio_opcode == IOCB_CMD_FDSYNC)
			: transfer(file, direction_of(iocb), it, &offset, io_flags_from_guest(iocb->aio_rw_flags));
	aio_finish(request, signal_is_restart(result) ? -EINTR : result);
}

static int submit_one(struct task *t, struct file *context, gaddr_t slot)
{
	gaddr_t address;
	struct iocb iocb;
	if (copy_in(t->mm, &address, slot, sizeof address) || copy_in(t->mm, &iocb, address, sizeof iocb))
		return -EFAULT;
	if (iocb.aio_reserved2 || iocb.aio_nbytes > INT64_MAX)
		return -EINVAL;
	bool rings = iocb.aio_flags & IOCB_FLAG_RESFD;
	AUTO_FILE struct file *file = fd_file(t, (int)iocb.aio_fildes);
	AUTO_FILE struct file *doorbell = rings ? fd_file(t, (int)iocb.aio_resfd) : NULL;
	if (!file || (rings && !doorbell))
		return -EBADF;
	if (rings && !file_is_eventfd(doorbell))
		return -EINVAL;
	if (copy_out(t->mm, gaddr_add(address, offsetof(struct iocb, aio_key)), &(uint32_t){0}, sizeof(uint32_t)))
		return -EFAULT;
	GUEST_VECTOR(vector);
	int error = check_request(t, &iocb, file, &vector);
	if (error)
		return error;
	struct aio_request *request = aio_begin(context, address.va, iocb.aio_data, doorbell);
	if (!request)
		return -EAGAIN;
	run_request(request, &iocb, file, &vector.iter);
	return 0;
}

SYSCALL(io_submit, uint64_t, id, long, count, gaddr_t, list)
{
	AUTO_FILE struct file *context = find_context(t, id);
	if (count < 0 || !context)
		return -EINVAL;
	long done = 0;
	int error = 0;
	while (done < MIN(count, AIO_MAX_REQUESTS) &&
	       !(error = submit_one(t, context, gaddr_add(list, done * sizeof(gaddr_t))))) {
		done++;
		fiber_yield_if_due();
	}
	return done ? done : error;
}

SYSCALL(io_cancel, uint64_t, id, gaddr_t, iocb)
{
	uint32_t key;
	if (copy_in(t->mm, &key, gaddr_add(iocb, offsetof(struct iocb, aio_key)), sizeof key))
		return -EFAULT;
	AUTO_FILE struct file *context = find_context(t, id);
	return !key && context && aio_cancel(context, iocb.va) ? -EINPROGRESS : -EINVAL;
}

SYSCALL(io_getevents, uint64_t, id, long, least, long, most, gaddr_t, events, gaddr_t, timeout)
{
	ktime_t duration = NO_DEADLINE;
	int error = timeout.va ? timespec_in(t, &duration, timeout) : 0;
	if (error)
		return error;
	AUTO_FILE struct file *context = find_context(t, id);
	if (!context || least < 0 || least > most)
		return -EINVAL;
	size_t room = MIN((size_t)most, MAX_IO_BYTES) * sizeof(struct io_event);
	struct iter to = iter_guest(t->mm, events, room);
	return aio_collect(context, &to, least, poll_deadline(duration));
}

SYSCALL(io_pgetevents, uint64_t, id, long, least, long, most, gaddr_t, events, gaddr_t, timeout, gaddr_t, mask_and_size)
{
	struct gvec mask = {0};
	if (mask_and_size.va && copy_in(t->mm, &mask, mask_and_size, sizeof mask))
		return -EFAULT;
	int error = signal_push_mask(t, gaddr(mask.base), mask.size);
	if (error)
		return error;
	long result = sys_io_getevents(t, id, least, most, events, timeout);
	return signal_pop_mask(t, result == -EINTR ? -ERESTARTNOHAND : result);
}
