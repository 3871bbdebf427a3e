#include "fs/dev/devices.h"

#include <linux/major.h>
#include <linux/random.h>

#include "fs/vfs/special.h"
#include "fs/vfs/vfs.h"
#include "kernel/caller.h"
#include "runtime/random.h"

enum { MINOR_NULL = 3, MINOR_ZERO = 5, MINOR_FULL = 7, MINOR_RANDOM = 8, MINOR_URANDOM = 9 };

#define ZERO_STEP (256 * 1024UL)
#define ENTROPY_BITS 256 /* what Linux reports once it is seeded, as the host is */

/* Repeats step until the buffers end, giving others their turn and stopping for a signal. */
static ssize_t in_steps(struct iter *it, ssize_t (*step)(struct iter *it))
{
	ssize_t total = 0;
	while (it->left) {
		ssize_t done = step(it);
		if (done <= 0)
			return total ? total : done;
		total += done;
		if (it->left)
			fiber_yield_if_due();
		if (fiber_interrupted())
			break;
	}
	return total;
}

static ssize_t put_zeros(struct iter *to)
{
	return iter_zero(to, ZERO_STEP);
}

static ssize_t put_random(struct iter *to)
{
	UNINITIALIZED char bytes[PAGE_BYTES];
	size_t size = MIN(to->left, sizeof bytes);
	random_fill(bytes, size);
	return iter_put(to, bytes, size);
}

/* Linux mixes what is written into its pool and credits nothing for it. The host's pool is not the guest's to stir. */
static ssize_t take_seed(struct iter *from)
{
	char bytes[PAGE_BYTES];
	return iter_get(from, bytes, sizeof bytes);
}

ssize_t random_read(struct iter *to)
{
	return in_steps(to, put_random);
}

static ssize_t read_nothing(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	return 0;
}

static ssize_t read_zeros(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	return in_steps(to, put_zeros);
}

static ssize_t read_random(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	return random_read(to);
}

static ssize_t write_nowhere(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	size_t size = from->left;
	iter_advance(from, size);
	return (ssize_t)size;
}

static ssize_t write_full(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	return -ENOSPC;
}

static ssize_t write_random(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	return in_steps(from, take_seed);
}

static int64_t seek_to_start(struct file *file, int64_t offset, int whence)
{
	return 0;
}

static int map_zeros(struct file *file, bool shared_write, struct mappable **contents)
{
	return 1;
}

static uint32_t poll_random(struct file *file)
{
	return POLL_READABLE;
}

static long ioctl_random(struct file *file, unsigned request, gaddr_t argument)
{
	switch (request) {
	case RNDGETENTCNT:
		return caller_copy_out(argument, &(int){ENTROPY_BITS}, sizeof(int));
	case RNDADDTOENTCNT:
	case RNDADDENTROPY:
	case RNDZAPENTCNT:
	case RNDCLEARPOOL:
	case RNDRESEEDCRNG:
		return -EPERM;
	default:
		return -EINVAL;
	}
}

static const struct file_ops memory_devices[] = {
	[MINOR_NULL] = {.read = read_nothing, .write = write_nowhere, .seek = seek_to_start},
	[MINOR_ZERO] = {.read = read_zeros, .write = write_nowhere, .seek = seek_to_start, .mappable = map_zeros},
	[MINOR_FULL] = {.read = read_zeros, .write = write_full, .seek = seek_to_start},
	[MINOR_RANDOM] = {.read = read_random,
			  .write = write_random,
			  .seek = seek_to_start,
			  .poll = poll_random,
			  .ioctl = ioctl_random,
			  .signals_io = true},
	[MINOR_URANDOM] = {.read = read_random,
			   .write = write_random,
			   .seek = seek_to_start,
			   .ioctl = ioctl_random,
			   .signals_io = true},
};

static int open_memory_device(struct file *file)
{
	static struct waitq never_changes = WAITQ_INIT(never_changes);
	const struct file_ops *ops = &memory_devices[minor(file->inode->rdev)];
	if (!ops->read)
		return -ENXIO;
	file->ops = ops;
	file->readiness = ops->poll ? &never_changes : NULL;
	return 0;
}

int devices_register(void)
{
	static struct char_driver driver = {MEM_MAJOR, 0, ARRAY_SIZE(memory_devices), open_memory_device};
	char_driver_register(&driver);
	return 0;
}

static const struct {
	const char *name;
	uint32_t mode;
	uint8_t major, minor;
	const char *target;
} dev_entries[] = {
	{"null", S_IFCHR | 0666, MEM_MAJOR, MINOR_NULL},
	{"zero", S_IFCHR | 0666, MEM_MAJOR, MINOR_ZERO},
	{"full", S_IFCHR | 0666, MEM_MAJOR, MINOR_FULL},
	{"random", S_IFCHR | 0666, MEM_MAJOR, MINOR_RANDOM},
	{"urandom", S_IFCHR | 0666, MEM_MAJOR, MINOR_URANDOM},
	{"tty", S_IFCHR | 0666, TTYAUX_MAJOR, 0},
	{"ptmx", S_IFCHR | 0666, TTYAUX_MAJOR, 2},
	{"fd", .target = "/proc/self/fd"},
	{"stdin", .target = "/proc/self/fd/0"},
	{"stdout", .target = "/proc/self/fd/1"},
	{"stderr", .target = "/proc/self/fd/2"},
	{"pts", S_IFDIR | 0755},
	{"shm", S_IFDIR | 01777},
	{"mqueue", S_IFDIR | 01777},
};

int devices_populate(const struct path *dev)
{
	int error = 0;
	for (size_t i = 0; !error && i < ARRAY_SIZE(dev_entries); i++) {
		const char *name = dev_entries[i].name;
		uint32_t mode = dev_entries[i].mode;
		if (dev_entries[i].target)
			error = vfs_symlink(dev, name, dev_entries[i].target);
		else if (S_ISDIR(mode))
			error = vfs_mkdir(dev, name, mode & ~S_IFMT);
		else
			error = vfs_mknod(dev, name, mode, makedev(dev_entries[i].major, dev_entries[i].minor), NULL);
	}
	return error;
}
