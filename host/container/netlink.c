#include "host/container/netlink.h"

#include <sys/socket.h>
#include <unistd.h>

#define BATCH_BYTES 32768

struct nlmsghdr *netlink_next(const struct text *messages, size_t *offset)
{
	if (*offset >= messages->size)
		return NULL;
	struct nlmsghdr *message = (void *)(messages->bytes + *offset);
	if (!NLMSG_OK(message, messages->size - *offset))
		return NULL;
	*offset += NLMSG_ALIGN(message->nlmsg_len);
	return message;
}

const void *netlink_attribute(const struct nlmsghdr *message, size_t header_size, uint16_t type, size_t least)
{
	int left = (int)message->nlmsg_len - (int)NLMSG_SPACE(header_size);
	const struct rtattr *at = (const void *)((const char *)message + NLMSG_SPACE(header_size));
	for (; RTA_OK(at, left); at = RTA_NEXT(at, left))
		if (at->rta_type == type && RTA_PAYLOAD(at) >= least)
			return RTA_DATA(at);
	return NULL;
}

static bool converse(int socket, const struct nlmsghdr *request, struct text *messages)
{
	_Alignas(struct nlmsghdr) char bytes[BATCH_BYTES];
	if (send(socket, request, request->nlmsg_len, 0) < 0)
		return false;
	for (ssize_t size; (size = TEMP_FAILURE_RETRY(recv(socket, bytes, sizeof bytes, 0))) > 0;) {
		struct text batch = {bytes, size};
		size_t offset = 0;
		for (const struct nlmsghdr *message; (message = netlink_next(&batch, &offset));) {
			if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR)
				return !(errno = messages->failed ? ENOMEM : -*(const int *)NLMSG_DATA(message));
			text_append(messages, message, NLMSG_ALIGN(message->nlmsg_len));
		}
	}
	return false;
}

bool netlink_dump(int socket, uint16_t type, struct text *messages)
{
	struct {
		struct nlmsghdr header;
		struct ifinfomsg every_family;
	} request = {{sizeof request, type, NLM_F_REQUEST | NLM_F_DUMP}};
	return converse(socket, &request.header, messages);
}

bool netlink_replay(int socket, struct nlmsghdr *message, uint16_t type, uint16_t flags)
{
	AUTO_TEXT struct text ignored = {0};
	*message = (struct nlmsghdr){message->nlmsg_len, type, NLM_F_REQUEST | NLM_F_ACK | flags};
	return converse(socket, message, &ignored);
}
