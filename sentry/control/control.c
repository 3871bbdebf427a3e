#include "sentry/control/control.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/log.h"
#include "net/egress/egress.h"
#include "net/link/link.h"
#include "sentry/control/request.h"

static struct host_stream monitor = {.watch.fd = SENTRY_CONTROL_FD, .changes = WAITQ_INIT(monitor.changes)};
static struct waitq all_released = WAITQ_INIT(all_released);
static unsigned holds;
static bool is_serving;

void control_hold(void)
{
	holds++;
}

void control_release(void)
{
	if (--holds == 0)
		waitq_wake(&all_released, WAKE_ANY);
}

bool control_is_full(void)
{
	return holds >= descriptor_share(sandbox_world.settings.max_descriptors);
}

/* A pod that is out of descriptors loses the request, whose client says so, and keeps its containers. */
bool control_receive(struct message *message)
{
	for (;;) {
		int error = message_receive(SENTRY_CONTROL_FD, message, CONTROL_MAX_FDS);
		if (!error || error == -EPIPE)
			return !error;
		if (error == -EAGAIN && fiber_current())
			waitq_park(&monitor.changes);
		else if (error != -EPROTO || !is_serving || !(sandbox_world.settings.flags & CONFIGURE_POD))
			boot_fail(
				"the sentry cannot read the monitor's message (%s); are both programs from one build?",
				strerror(-error));
	}
}

/* The sentry sends no descriptors, so write serves and its filter can do without sendmsg. */
void boot_fail(const char *format, ...)
{
	struct {
		struct control_header header;
		char line[1024];
	} packet = {{CONTROL_VERSION, CONTROL_FAILED}};
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(packet.line, sizeof packet.line, format, arguments);
	va_end(arguments);
	(void)!write(SENTRY_CONTROL_FD, &packet, sizeof packet.header + strlen(packet.line));
	_exit(EXIT_GLOVEBOX_FAILED);
}

void control_serve(void *unused)
{
	INVARIANT(host_stream_open(&monitor, SENTRY_CONTROL_FD) == 0);
	boot_world();
	is_serving = true;
	for (struct message request; control_receive(&request); fiber_yield_if_due())
		request_accept(&request);
	while (holds)
		waitq_park(&all_released);
	link_flush(egress_tell_unacknowledged);
	loop_stop();
}
