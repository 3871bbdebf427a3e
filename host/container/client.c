/* The front end's side of a connection to a pod. */
#include <fcntl.h>
#include <sys/socket.h>

#include "control/keeper.h"
#include "host/base/descriptor.h"
#include "host/base/keeper_address.h"
#include "host/container/internal.h"
#include "lib/util.h"

#define TIMEOUT_SECONDS 20

static bool report_error(int error, struct problem *problem)
{
	if (error == EPIPE || error == ECONNRESET || error == ECONNREFUSED || error == ENOENT || error == ESHUTDOWN)
		return fail_as(problem, CONTAINER_NOT_RUNNING, "container not running");
	if (error == EAGAIN)
		return problem_set(problem, "the pod's kernel has not answered for %d seconds", TIMEOUT_SECONDS);
	return problem_set(problem, "cannot talk to the pod's kernel: %s", strerror(error));
}

static bool set_timeout(int socket, int option)
{
	return setsockopt(socket, SOL_SOCKET, option, &(struct timeval){TIMEOUT_SECONDS}, sizeof(struct timeval)) == 0;
}

bool client_connect(struct client *client, int folder, uint32_t container, struct problem *problem)
{
	struct sockaddr_un address;
	client->container = container;
	client->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	return (client->socket >= 0 && address_in_folder(folder, POD_SOCKET, &address) &&
		set_timeout(client->socket, SO_SNDTIMEO) &&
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

static bool take_failure(const struct received_reply *reply, struct problem *problem)
{
	if (reply->head.cause == CAUSE_NOT_RUNNING || reply->head.cause == CAUSE_WRONG_STATE)
		return fail_as(problem,
			       reply->head.cause == CAUSE_NOT_RUNNING ? CONTAINER_NOT_RUNNING : CONTAINER_WRONG_STATE,
			       reply->bytes);
	if (!reply->head.size && reply->head.error == ESHUTDOWN)
		return report_error(ESHUTDOWN, problem);
	return problem_set(problem, "%s", reply->head.size ? reply->bytes : strerror(reply->head.error));
}

/* Its keeper's first word, which nobody reads otherwise, is then not the welcome of this release. */
static bool is_of_another_release(const struct client *client)
{
	struct {
		struct control_header header;
		struct keeper_welcome body;
	} first = {0};
	return recv(client->socket, &first, sizeof first, MSG_PEEK | MSG_DONTWAIT) > 0 &&
	       (first.header.type != KEEPER_WELCOME || first.body.version != KEEPER_VERSION);
}

int client_request(struct client *client, struct outgoing *request, struct problem *problem)
{
	struct connected_request connected;
	request->id = client->container;
	int connection = request_connect(request, SOCK_SEQPACKET, &connected), error = MIN(connection, 0);
	if (!error) {
		error = set_timeout(connection, SO_RCVTIMEO) ? message_send(client->socket, &connected.message)
							     : -errno;
		close_fd(&connected.fds[0]);
	}
	error = error ?: reply_receive(connection, &client->answer);
	if (!error && !client->answer.head.error)
		return connection;
	close_fd(&connection);
	if (!error)
		take_failure(&client->answer, problem);
	else if (is_of_another_release(client))
		problem_set(problem, "the pod was started by another release of glovebox; kill it and start it again");
	else
		report_error(-error, problem);
	return -1;
}

bool client_call(struct client *client, struct outgoing *request, struct problem *problem)
{
	AUTO_CLOSE int connection = client_request(client, request, problem);
	return connection >= 0;
}
