/* Sends host files to a guest folder. */
#include <sys/socket.h>

#include "host/monitor/internal.h"

struct upload {
	struct monitor_transfer transfer;
	struct archive_encoder encoder;
};

static int transmit(struct archive_encoder *encoder, const void *bytes, size_t size)
{
	struct upload *upload = container_of(encoder, struct upload, encoder);
	for (size_t sent = 0; sent < size;) {
		/* Waiting first gives the deadline and signals their turn however fast the sentry reads. */
		if (!monitor_await_fd(upload->transfer.monitor, upload->transfer.stream, EPOLLOUT))
			return -EPIPE;
		ssize_t count = send(upload->transfer.stream, (const char *)bytes + sent, size - sent, MSG_NOSIGNAL);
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
	archive_encoder_init(&upload.encoder, transmit);
	bool ok = monitor_begin_transfer(monitor, REQUEST_COPY_IN, guest_folder, &upload.transfer) &&
		  pack_archive(&upload.encoder.sink, items, count, NULL, &log) == 0;
	if (!copy_log_finish(&log))
		ok = monitor_fail(monitor, "%s", log.problem.line);
	return monitor_end_transfer(&upload.transfer) && ok;
}
