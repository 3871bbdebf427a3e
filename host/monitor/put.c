/* Sends host files to a guest folder. */
#include <sys/socket.h>

#include "host/base/descriptor.h"
#include "host/monitor/internal.h"

struct upload {
	struct monitor *monitor;
	int socket;
	struct archive_encoder encoder;
};

static int transmit(struct archive_encoder *encoder, const void *bytes, size_t size)
{
	struct upload *upload = container_of(encoder, struct upload, encoder);
	for (size_t sent = 0; sent < size;) {
		/* Waiting first gives the deadline and signals their turn however fast the sentry reads. */
		if (!monitor_await_fd(upload->monitor, upload->socket, EPOLLOUT))
			return -EPIPE;
		ssize_t count = send(upload->socket, (const char *)bytes + sent, size - sent, MSG_NOSIGNAL);
		if (count < 0 && errno != EAGAIN)
			return -EPIPE; /* The sentry's answer says why. */
		sent += MAX(count, 0);
	}
	return 0;
}

/* Every file that cannot be read is named. No program then runs, since its result would be wrong. */
bool monitor_put(struct monitor *monitor, const char *guest_folder, const struct put_item *items, size_t count)
{
	struct copy_log log = {copy_log_tell};
	struct upload upload;
	upload.monitor = monitor;
	upload.socket = control_ask_transfer(monitor, CONTROL_PUT, guest_folder);
	archive_encoder_init(&upload.encoder, transmit);
	bool ok = upload.socket >= 0 && pack_archive(&upload.encoder.sink, items, count, NULL, &log) == 0;
	if (!copy_log_finish(&log))
		ok = monitor_fail(monitor, "%s", log.problem.line);
	close_fd(&upload.socket);
	return control_await(monitor) && ok;
}
