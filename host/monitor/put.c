/* Sends host files to a guest folder. */
#include <sys/socket.h>

#include "host/descriptor.h"
#include "host/monitor/internal.h"

struct upload {
	struct pack pack;
	struct monitor *monitor;
	int socket;
};

static bool transmit(struct pack *pack, const void *bytes, size_t size)
{
	struct upload *upload = container_of(pack, struct upload, pack);
	for (size_t sent = 0; sent < size;) {
		/* Waiting first gives the deadline and signals their turn however fast the sentry reads. */
		if (!monitor_await_fd(upload->monitor, upload->socket, EPOLLOUT))
			return false;
		ssize_t count = send(upload->socket, (const char *)bytes + sent, size - sent, MSG_NOSIGNAL);
		if (count < 0 && errno != EAGAIN)
			return false; /* The sentry's answer says why. */
		sent += MAX(count, 0);
	}
	return true;
}

static void note_left_out(struct pack *pack, const char *path)
{
	tell_user("left %s out: it is not a file, folder or link", path);
}

bool monitor_put(struct monitor *monitor, const char *guest_folder, const struct put_item *items, size_t count)
{
	struct upload upload = {
		.pack = {transmit, note_left_out, &monitor->outcome.problem},
		.monitor = monitor,
		.socket = control_ask_transfer(monitor, CONTROL_PUT, guest_folder),
	};
	bool ok = upload.socket >= 0 && pack_archive(&upload.pack, items, count);
	if (upload.pack.error)
		monitor_end(monitor, ENDING_FAILURE);
	close_fd(&upload.socket);
	return control_await(monitor) && ok;
}
