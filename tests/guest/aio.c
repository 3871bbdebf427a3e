#include <linux/aio_abi.h>
#include <stdint.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include "tests/guest/io_support.h"

static aio_context_t make_context(void)
{
	aio_context_t context = 0;
	ASSERT_EQ(syscall(SYS_io_setup, 8L, &context), 0);
	return context;
}

static long submit(aio_context_t context, struct iocb *request)
{
	return syscall(SYS_io_submit, context, 1L, &request);
}

static struct io_event next_event(aio_context_t context)
{
	struct io_event event;
	ASSERT_EQ(syscall(SYS_io_getevents, context, 1L, 1L, &event, NULL), 1);
	return event;
}

TEST(aio_reads_writes_and_rings_an_eventfd)
{
	aio_context_t context = make_context();
	int fd = make_file("f", "abcdef"), doorbell = eventfd(0, 0);
	char bytes[9] = "";
	struct iocb request = {.aio_data = 77,
			       .aio_lio_opcode = IOCB_CMD_PWRITE,
			       .aio_fildes = fd,
			       .aio_buf = (uintptr_t) "XY",
			       .aio_nbytes = 2,
			       .aio_offset = 2,
			       .aio_flags = IOCB_FLAG_RESFD,
			       .aio_resfd = doorbell};
	EXPECT_EQ(submit(context, &request), 1);
	struct io_event event = next_event(context);
	EXPECT(event.data == 77 && event.obj == (uintptr_t)&request && event.res == 2);
	struct iovec vector[] = {{bytes, 1}, {bytes + 1, 7}};
	request.aio_lio_opcode = IOCB_CMD_PREADV;
	request.aio_buf = (uintptr_t)vector;
	EXPECT_EQ(submit(context, &request), 1);
	EXPECT_EQ(next_event(context).res, 4);
	EXPECT_STREQ(bytes, "XYef");
	EXPECT_EQ(submit(context, &(struct iocb){.aio_lio_opcode = IOCB_CMD_FSYNC, .aio_fildes = fd}), 1);
	EXPECT_EQ(next_event(context).res, 0);
	eventfd_t rings;
	EXPECT(eventfd_read(doorbell, &rings) == 0 && rings == 2);
}

TEST(aio_poll_finishes_when_ready_or_cancelled)
{
	aio_context_t context = make_context();
	struct ends ends = make_pipe(0);
	struct io_event event;
	struct iocb request = {.aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = ends.read, .aio_buf = POLLIN};
	EXPECT_EQ(submit(context, &request), 1);
	EXPECT_EQ(syscall(SYS_io_getevents, context, 1L, 1L, &event, &(struct timespec){0, 1000}), 0);
	EXPECT_ERRNO(syscall(SYS_io_cancel, context, &request, &event), EINPROGRESS);
	EXPECT_EQ(next_event(context).res, 0);
	EXPECT_EQ(submit(context, &request), 1);
	put(ends.write, "a");
	EXPECT(next_event(context).res & POLLIN);
	EXPECT_ERRNO(syscall(SYS_io_cancel, context, &request, &event), EINVAL);
}

TEST(aio_checks_contexts_and_requests)
{
	aio_context_t context = make_context(), fresh = 0;
	int fd = make_file("f", "");
	EXPECT_ERRNO(syscall(SYS_io_setup, 1L, &context), EINVAL);
	EXPECT_ERRNO(syscall(SYS_io_setup, 0L, &fresh), EINVAL);
	EXPECT_ERRNO(submit(context, NULL), EFAULT);
	EXPECT_ERRNO(submit(context, &(struct iocb){.aio_fildes = 500}), EBADF);
	EXPECT_ERRNO(submit(context, &(struct iocb){.aio_fildes = open("f", O_WRONLY)}), EBADF);
	EXPECT_ERRNO(submit(context, &(struct iocb){.aio_fildes = fd, .aio_lio_opcode = 99}), EINVAL);
	EXPECT_ERRNO(syscall(SYS_io_getevents, context, 2L, 1L, NULL, NULL), EINVAL);
	pid_t child = fork();
	if (child == 0) {
		EXPECT_ERRNO(syscall(SYS_io_destroy, context), EINVAL);
		_exit(0);
	}
	EXPECT_EQ(test_wait(child), 0);
	EXPECT_EQ(syscall(SYS_io_destroy, context), 0);
	EXPECT_ERRNO(syscall(SYS_io_destroy, context), EINVAL);
}
