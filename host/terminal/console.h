/*
 * console: the host's end of a guest's terminal, which speaks control/console.h. The relay of a user's terminal, a
 * container's proxy process and the library all go through here. No byte is changed.
 */
#pragma once
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "control/console.h"
#include "lib/util.h"

/* Sends at most CONSOLE_MAX_BODY bytes. Takes flags and returns as send does. */
static inline ssize_t console_send(int console, unsigned char type, const void *body, size_t size, int flags)
{
	struct iovec parts[] = {{&type, 1}, {(void *)body, MIN(size, CONSOLE_MAX_BODY)}};
	ssize_t count = sendmsg(console, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL | flags);
	return count < 0 ? -1 : count - 1;
}

/* Never waits. Returns whether it was sent, and sets errno if not. */
static inline bool console_resize(int console, uint16_t columns, uint16_t rows)
{
	struct winsize size = {rows, columns};
	return console_send(console, CONSOLE_SIZE, &size, sizeof size, MSG_DONTWAIT) >= 0;
}

/*
 * Reads output into room for CONSOLE_MAX_BODY bytes, and returns as read does. Anything else that leaves the terminal
 * open is EAGAIN. Sets *is_claimed, unless that is NULL, when the guest asks for the keyboard.
 */
static inline ssize_t console_receive(int console, void *bytes, bool *is_claimed)
{
	unsigned char type = 0;
	ssize_t count = readv(console, (struct iovec[]){{&type, 1}, {bytes, CONSOLE_MAX_BODY}}, 2);
	if (count > 1 && type == CONSOLE_BYTES)
		return count - 1;
	if (count > 0 && type == CONSOLE_CLAIM && is_claimed)
		*is_claimed = true;
	/* A reset only says that keys went unread: output may still be waiting behind it. */
	if (count > 0 || (count < 0 && (errno == ECONNRESET || errno == EINTR)))
		errno = EAGAIN;
	return count ? -1 : 0;
}
