/* Sends the monitor the root filesystem, to be kept as an image. */
#include "fs/memfs/save.h"

#include "fs/vfs/mount.h"
#include "sentry/control/request.h"

struct sender {
	struct save_sink sink;
	struct host_stream stream;
};

static int send_bytes(struct save_sink *sink, const void *bytes, size_t size)
{
	return host_stream_write(&container_of(sink, struct sender, sink)->stream, bytes, size);
}

int serve_save(struct request *request)
{
	FIBER_LOCAL(struct sender, sender);
	*sender = (struct sender){.sink.write = send_bytes};
	if (host_stream_open(&sender->stream, message_take_fd(&request->message)) < 0)
		return refuse_malformed(request);
	int error = memfs_save(request->container->mounts->root->root, &sender->sink);
	host_stream_close(&sender->stream);
	const char *reason = error == -ENAMETOOLONG ? "folders nest too deep"
			     : error == -E2BIG	    ? "a file has too many extended attributes"
						    : strerror(-error);
	/* A monitor that hangs up knows why. */
	if (!error || error == -EPIPE || error == -ECONNRESET)
		return 0;
	return refuse(request, error, "--save-image: %s", reason);
}
