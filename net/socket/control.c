#include "net/socket/control.h"

#include <sys/socket.h>

#include "kernel/caller.h"
#include "lib/util.h"

int control_next(struct cursor *rest, struct control_item *item)
{
	struct cmsghdr header;
	if (rest->left < sizeof header)
		return 0;
	cursor_copy(rest, &header, sizeof header);
	if (header.cmsg_len < sizeof header)
		return -EINVAL;
	item->level = header.cmsg_level;
	item->type = header.cmsg_type;
	item->data = cursor_take(rest, header.cmsg_len - sizeof header);
	if (item->data.bad)
		return -EINVAL;
	size_t padding = CMSG_ALIGN(header.cmsg_len) - header.cmsg_len;
	cursor_take(rest, MIN(padding, rest->left));
	return 1;
}

int control_refuse(const struct control_item *item)
{
	note_unsupported("control message level %d type %d", item->level, item->type);
	return -EINVAL;
}

void control_put(struct control *control, int level, int type, const void *data, size_t size)
{
	size_t room = control->capacity - control->size;
	if (room < CMSG_LEN(size))
		control->truncated = true;
	if (room < sizeof(struct cmsghdr))
		return;
	struct cmsghdr header = {.cmsg_len = MIN(CMSG_LEN(size), room), .cmsg_level = level, .cmsg_type = type};
	size_t taken = MIN(CMSG_SPACE(size), room);
	uint8_t *at = control->bytes + control->size;
	memset(at, 0, taken);
	memcpy(at, &header, sizeof header);
	memcpy(at + sizeof header, data, header.cmsg_len - sizeof header);
	control->size += taken;
}

void control_put_int(struct control *control, int level, int type, int value)
{
	control_put(control, level, type, &value, sizeof value);
}
