/* The shim's queue of events, while containerd is away and when it is back. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "host/base/descriptor.h"
#include "host/cmd/shim/publisher.h"
#include "host/cmd/shim/wire.h"
#include "tests/support/harness.h"
#include "ttrpc.pb-c.h"

enum { EXITS = 2000 };

static void publish_about(struct publisher *publisher, const char *topic, char *id, uint32_t pid)
{
	Pb__StartEvent event = PB__START_EVENT__INIT;
	event.id = id;
	event.pid = pid;
	publish(publisher, topic, "Start", &event.base);
}

/* Notes each event that has come as "TOPIC ID PID;", and answers it. */
static void play_containerd(int socket, struct wire *wire, struct text *seen)
{
	ASSERT(wire_receive(wire, socket));
	for (struct wire_frame frame; wire_next(wire, &frame);) {
		AUTO_MESSAGE Pb__Request *request =
			wire_unpack(&pb__request__descriptor,
				    (ProtobufCBinaryData){frame.payload.left, (uint8_t *)frame.payload.at});
		AUTO_MESSAGE Pb__Forward *forward = wire_unpack(&pb__forward__descriptor, request->payload);
		AUTO_MESSAGE Pb__StartEvent *event =
			wire_unpack(&pb__start_event__descriptor, forward->envelope->event->value);
		text_printf(seen, "%s %s %u;", forward->envelope->topic, event->id, event->pid);
		Pb__Response response = PB__RESPONSE__INIT;
		wire_queue(wire, frame.stream, WIRE_RESPONSE, &response.base);
	}
	ASSERT(wire_send(wire, socket));
}

TEST(a_long_queue_keeps_its_order_and_drops_only_repeated_oom_events)
{
	struct events *events = events_create();
	struct publisher *publisher = publisher_create(events, "containerd", "default");
	AUTO_TEXT struct text expected = {0}, seen = {0};
	for (uint32_t pid = 1; pid <= EXITS; pid++) {
		publish_about(publisher, "exit", "a", pid);
		text_printf(&expected, "/tasks/exit a %u;", pid);
	}
	for (int i = 0; i < 10; i++)
		publish_about(publisher, "oom", i % 2 ? "b" : "a", 0);
	text_printf(&expected, "/tasks/oom a 0;/tasks/oom b 0;");

	AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM, 0);
	struct sockaddr_un address = {AF_UNIX, "containerd"};
	ASSERT(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
	events_run_once(events);
	AUTO_CLOSE int connection = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
	struct wire wire = {0};
	while (!publisher_is_idle(publisher)) {
		play_containerd(connection, &wire, &seen);
		events_run_once(events);
	}
	EXPECT(strcmp(seen.bytes, expected.bytes) == 0);
	wire_free(&wire);
	publisher_destroy(publisher);
	events_destroy(events);
}
