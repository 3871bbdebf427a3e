/* Either end of the control socket may send anything. */
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/message.h"
#include "tests/support/harness.h"

static int ends[2];
static struct message message;

static void connect_ends(void)
{
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), 0);
}

static int lowest_free_descriptor(void)
{
	int fd = dup(ends[0]);
	close(fd);
	return fd;
}

TEST(message_carries_a_body_a_tail_and_descriptors)
{
	connect_ends();
	uint32_t body = 7;
	char text[8];
	ASSERT_EQ(message_send(ends[0], &(struct outgoing){CONTROL_MOUNT, 9, &body, "/data", sizeof body, 5, ends, 2}),
		  0);
	ASSERT_EQ(message_receive(ends[1], &message, 2), 0);
	EXPECT(message.header.type == CONTROL_MOUNT && message.header.id == 9 && message.fd_count == 2);
	EXPECT_EQ(cursor_le32(&message.rest), 7);
	EXPECT(!message_take_text(&message, text, 5) && message_take_text(&message, text, 6));
	EXPECT_STREQ(text, "/data");
	int taken = message_take_fd(&message);
	message_release(&message);
	EXPECT_EQ(fcntl(taken, F_GETFD), FD_CLOEXEC);
	EXPECT_ERRNO(fcntl(message.fds[1], F_GETFD), EBADF);
}

TEST(message_with_unwanted_descriptors_is_refused_and_leaks_none)
{
	connect_ends();
	int next = lowest_free_descriptor();
	for (unsigned wanted = 0; wanted < 2; wanted++) {
		ASSERT_EQ(message_send(ends[0], &(struct outgoing){CONTROL_SEAL, .fds = ends, .fd_count = 2}), 0);
		EXPECT_EQ(message_receive(ends[1], &message, wanted), -EPROTO);
		EXPECT_EQ(lowest_free_descriptor(), next);
	}
}

TEST(message_of_a_wrong_size_or_version_is_refused)
{
	connect_ends();
	static struct {
		struct control_header header;
		char rest[CONTROL_MAX_BYTES + 4];
	} packet = {{CONTROL_VERSION}};
	EXPECT_EQ(write(ends[0], &packet, 3), 3);
	EXPECT_EQ(write(ends[0], &packet, sizeof packet), sizeof packet);
	packet.header.version++;
	EXPECT_EQ(write(ends[0], &packet, sizeof packet.header), sizeof packet.header);
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(message_receive(ends[1], &message, 0), -EPROTO);
	EXPECT_EQ(message_receive(ends[1], &message, 0), -EAGAIN);
}

TEST(message_sent_last_by_a_peer_that_died_still_arrives)
{
	connect_ends();
	ASSERT_EQ(message_send(ends[1], &(struct outgoing){CONTROL_SEAL}), 0);
	ASSERT_EQ(message_send(ends[0], &(struct outgoing){CONTROL_FAILED}), 0);
	close(ends[0]);
	EXPECT_EQ(message_receive(ends[1], &message, 0), 0);
	EXPECT_EQ(message.header.type, CONTROL_FAILED);
	EXPECT_EQ(message_receive(ends[1], &message, 0), -EPIPE);
}
