/* The default world's files, one by one, from a monitor that could not mount them together. */
#include <fcntl.h>

#include "fs/root/rootfs.h"
#include "sentry/control/control.h"

static int write_file(const char *path, const char *contents)
{
	AUTO_FILE struct file *file = NULL;
	int error = vfs_open(NULL, path, O_WRONLY | O_CREAT | O_EXCL, 0644, &file);
	ssize_t size = (ssize_t)strlen(contents), written = error ?: file_write_at(file, contents, size, 0);
	return written == size ? 0 : written < 0 ? (int)written : -ENOSPC;
}

static int graft(const char *path, bool is_directory)
{
	int fd = open(path, (is_directory ? O_PATH | O_DIRECTORY : O_RDONLY | O_NONBLOCK) | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	return rootfs_graft_public(path, is_directory, fd);
}

int boot_add_node(struct message *message)
{
	struct control_node body;
	char path[PATH_MAX] = "", text[CONTROL_MAX_BYTES];
	cursor_copy(&message->rest, &body, sizeof body);
	if (body.path_length >= sizeof path)
		return -EPROTO;
	cursor_copy(&message->rest, path, body.path_length);
	if (!message_take_text(message, text, sizeof text))
		return -EPROTO;
	switch (body.kind) {
	case NODE_FILE:
		return rootfs_make_parents(path) ?: write_file(path, text);
	case NODE_LINK:
		return rootfs_make_parents(path) ?: vfs_symlink(NULL, path, text);
	case NODE_COVER:
		return rootfs_cover_file(path, text);
	case NODE_HOST_FILE:
	case NODE_HOST_DIRECTORY:
		return graft(path, body.kind == NODE_HOST_DIRECTORY);
	default:
		return -EPROTO;
	}
}
