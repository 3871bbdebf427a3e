/* The front end's side of a connection to a pod. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

#include "host/base/descriptor.h"
#include "host/container/internal.h"

#define TIMEOUT_SECONDS 20

/* By descriptor, since the folder's own path may be too long for an address. */
struct sockaddr_un pod_address(int folder)
{
	struct sockaddr_un address = {AF_UNIX};
	snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" POD_SOCKET, folder);
	return address;
}

static bool report_error(int error, struct problem *problem)
{
	if (error == EPIPE || error == ECONNRESET || error == ECONNREFUSED || error == ENOENT)
		return fail_as(problem, CONTAINER_NOT_RUNNING, "container not running");
	if (error == EAGAIN)
		return problem_set(problem, "the pod's kernel has not answered for %d seconds", TIMEOUT_SECONDS);
	return problem_set(problem, "cannot talk to the pod's kernel: %s", strerror(error));
}

bool client_connect(struct client *client, int folder, uint32_t container, struct problem *problem)
{
	struct sockaddr_un address = pod_address(folder);
	struct timeval timeout = {TIMEOUT_SECONDS};
	client->container = container;
	client->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	return (client->socket >= 0 && !setsockopt(client->socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) &&
		!setsockopt(client->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) &&
		!connect(client->socket, (struct sockaddr *)&address, sizeof address)) ||
	       report_error(errno, problem);
}

bool client_open(struct client *client, const struct record *record, struct problem *problem)
{
	if (!record_is_alive(record, "stand_in"))
		return report_error(ENOENT, problem);
	AUTO_CLOSE int folder = openat(record->root, record_string(record, "pod"), O_PATH | O_DIRECTORY | O_CLOEXEC);
	return folder < 0 ? report_error(errno, problem)
			  : client_connect(client, folder, record_pid(record, "stand_in"), problem);
}

static bool take_failure(struct message *answer, struct problem *problem)
{
	char line[sizeof problem->line];
	uint32_t failure = cursor_le32(&answer->rest);
	if (!message_take_text(answer, line, sizeof line))
		return report_error(EPROTO, problem);
	if (failure == POD_NOT_RUNNING || failure == POD_WRONG_STATE)
		return fail_as(problem, failure == POD_NOT_RUNNING ? CONTAINER_NOT_RUNNING : CONTAINER_WRONG_STATE,
			       line);
	return problem_set(problem, "%s", line);
}

bool client_call(struct client *client, struct outgoing *request, struct problem *problem)
{
	request->id = client->container;
	int error = message_send(client->socket, request) ?: message_receive(client->socket, &client->answer, 0);
	if (error)
		return report_error(-error, problem);
	if (client->answer.header.type == POD_FAILED)
		return take_failure(&client->answer, problem);
	return client->answer.header.type == POD_DONE || report_error(EPROTO, problem);
}
