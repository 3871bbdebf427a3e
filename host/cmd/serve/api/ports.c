/*
 * Requests for a guest's own ports. Each gets a connection to the guest and is the last on the client's, so only the
 * response's head needs reading: its body, or a WebSocket, is passed on as bytes.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "host/base/descriptor.h"
#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/http/wire.h"
#include "host/cmd/serve/state/hosted.h"
#include "host/cmd/serve/state/settings.h"
#include "host/cmd/serve/state/tenants.h"

#define PIECE_BYTES (64 * 1024)
/* Long polls take minutes. */
#define RESPONSE_TIMEOUT_MS (10 * 60 * 1000)
#define MAX_INTERIM_RESPONSES 16

/* Bytes on their way in one direction. */
struct lane {
	int from, to;
	size_t start, end;
	bool has_ended;
	char bytes[PIECE_BYTES];
};

struct head_writer {
	FILE *out;
	const struct hosted *sandbox;
};

static void copy_header(const char *name, const char *value, void *context)
{
	static const char *const ours[] = {"Connection",     "Keep-Alive",	  "Expect",
					   "Content-Length", "Transfer-Encoding", "Proxy-Authorization",
					   "E2b-Sandbox-Id", "E2b-Sandbox-Port",  "E2B-Traffic-Access-Token"};
	const struct head_writer *writer = context;
	for (size_t i = 0; i < ARRAY_SIZE(ours); i++)
		if (strcasecmp(name, ours[i]) == 0)
			return;
	const char *last_word = strrchr(value, ' ') ? strrchr(value, ' ') + 1 : value; /* as after "Bearer" */
	if (!token_matches(last_word, writer->sandbox->token) && !tenant_with_key(last_word))
		fprintf(writer->out, "%s: %s\r\n", name, value);
}

static bool send_head(struct request *request, int guest, bool is_chunked)
{
	char *head = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&head, &size);
	if (!out)
		return false;
	const char *length = http_header(request, "Content-Length");
	fprintf(out, "%s %s %s\r\n", request->method, request->target, request->version);
	http_each_header(request, copy_header, &(struct head_writer){out, request->sandbox});
	if (is_chunked)
		fputs("Transfer-Encoding: chunked\r\n", out);
	else if (length)
		fprintf(out, "Content-Length: %s\r\n", length);
	fprintf(out, "Connection: %s\r\n\r\n", http_header(request, "Upgrade") ? "Upgrade" : "close");
	bool is_sent = fclose(out) == 0 && http_send_all(guest, head, size);
	free(head);
	return is_sent;
}

/* A guest may answer without reading it all, so only the client's side can fail. */
static bool send_request(struct request *request, int guest)
{
	char piece[PIECE_BYTES], length[32];
	bool is_chunked = http_header(request, "Transfer-Encoding");
	bool is_heard = send_head(request, guest, is_chunked);
	for (;;) {
		ssize_t count = http_read(request, piece, sizeof piece);
		if (count < 0)
			return reply_unread(request, count);
		int size = snprintf(length, sizeof length, "%zx\r\n", (size_t)count);
		is_heard = is_heard && (!is_chunked || http_send_all(guest, length, size)) &&
			   http_send_all(guest, piece, count) && (!is_chunked || http_send_all(guest, "\r\n", 2));
		if (!count)
			return true;
	}
}

/* Skips interim responses. What follows the head stays in the lane. */
static bool receive_head(struct request *request, struct lane *lane, struct response_head *head)
{
	for (unsigned interim = 0; interim <= MAX_INTERIM_RESPONSES;) {
		int result = parse_response_head(lane->bytes, lane->end, head);
		if (!result) {
			lane->end -= head->taken;
			memmove(lane->bytes, lane->bytes + head->taken, lane->end);
			if (head->status >= 200 || (head->status == 101 && http_header(request, "Upgrade")))
				return true;
			free(head->text);
			interim++;
			continue;
		}
		if (result != -EAGAIN || lane->end == sizeof lane->bytes ||
		    http_wait(request, &(struct pollfd){lane->from, POLLIN}, 1, RESPONSE_TIMEOUT_MS) <= 0)
			return false;
		ssize_t count = recv(lane->from, lane->bytes + lane->end, sizeof lane->bytes - lane->end, 0);
		if (count <= 0)
			return false;
		lane->end += count;
	}
	return false;
}

static struct pollfd awaited_by(const struct lane *lane)
{
	if (lane->start < lane->end)
		return (struct pollfd){lane->to, POLLOUT};
	return (struct pollfd){lane->has_ended ? -1 : lane->from, POLLIN};
}

static void advance_lane(struct lane *lane)
{
	bool is_sending = lane->start < lane->end;
	ssize_t count = is_sending ? send(lane->to, lane->bytes + lane->start, lane->end - lane->start,
					  MSG_DONTWAIT | MSG_NOSIGNAL)
				   : recv(lane->from, lane->bytes, sizeof lane->bytes, MSG_DONTWAIT);
	if (count < 0 && errno == EAGAIN)
		return;
	lane->has_ended = count <= 0;
	lane->start = is_sending && count > 0 ? lane->start + count : 0;
	if (!is_sending || count <= 0)
		lane->end = MAX(count, 0);
}

/* Unless the protocol was switched, what the client sends next is another request, which the guest must not see. */
static void relay(struct lane *down, bool is_two_way)
{
	struct lane up = {down->to, down->from};
	while (!down->has_ended && !up.has_ended) {
		bool awaits_client = down->start < down->end;
		struct pollfd fds[] = {awaited_by(down), awaited_by(&up), {down->to, POLLRDHUP}};
		if (up.start == up.end)
			fds[2].fd = -1;
		if (poll(fds, ARRAY_SIZE(fds), awaits_client ? (int)serve_settings.client_timeout_ms : -1) <= 0 ||
		    (fds[2].revents && !fds[1].revents))
			return;
		if (fds[0].revents)
			advance_lane(down);
		if (fds[1].revents)
			advance_lane(&up);
		if (!is_two_way)
			up.end = 0;
	}
}

void forward_to_port(struct request *request, uint16_t port)
{
	struct glovebox_error error;
	struct response_head head;
	request->body_limit = serve_settings.max_upload;
	AUTO_CLOSE int guest = glovebox_connect(request->sandbox->handle, port, &error);
	if (guest == -ECONNREFUSED)
		reply_error(request, 502, "the sandbox is running, but its port is not open: nothing listens on %u",
			    port);
	else if (guest < 0)
		reply_failure(request, &error);
	if (guest < 0 || !send_request(request, guest))
		return;
	struct lane down = {guest};
	if (!receive_head(request, &down, &head)) {
		reply_error(request, 502, "port %u of the sandbox did not answer in HTTP", port);
		return;
	}
	down.to = http_take_socket(request, head.status);
	if (http_send_all(down.to, head.text, head.size))
		relay(&down, head.status == 101);
	free(head.text);
}
