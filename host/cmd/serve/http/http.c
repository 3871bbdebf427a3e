/*
 * libmicrohttpd pushes a body to callbacks and pulls an answer from others. So each handler runs on a stack of its own,
 * in its connection's thread, and switches back to the library whenever it needs either.
 */
#include "host/cmd/serve/http/http.h"

#include <microhttpd.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#include "host/base/events.h"
#include "host/cmd/serve/http/wire.h"
#include "lib/list.h"

/* Handlers keep their buffers on it. */
#define STACK_BYTES (1024 * 1024UL)
#define GUARD_BYTES (64 * 1024UL)
#define CONNECTION_BYTES (64 * 1024UL)
/* Of a body that nobody wants, so much is read to keep the connection. */
#define MAX_DISCARDED (1024 * 1024UL)
#define LINGER_MS 2000
#define LEAST_BODY_BYTES_PER_MS 1
#define MAX_WAITED_FDS 7
/* Connections that lost their place still count for the library, until their threads have ended. */
#define CLOSING_CONNECTIONS 1024
#define MAX_PASSED_OVER 32
#define NO_DEADLINE INT64_MAX

struct connection {
	struct list link;
	struct list idle; /* in strangers or known, unless a request is admitted; under connections_lock */
	bool is_stranger, is_evicted;
	int socket;
	int last_call; /* see http_close_after; under connections_lock */
	_Atomic int64_t deadline_ms;
	char *stack;
	char peer[NI_MAXHOST];
};

enum handler_state { UNSTARTED, READING, WRITING, FINISHED };

struct exchange {
	struct request request;
	struct MHD_Connection *library;
	struct connection *connection;
	enum handler_state state;
	ucontext_t handler_context, library_context;

	const char *input, *output;
	size_t input_size, output_size;
	uint64_t received, discarded;
	int64_t timeout_ms; /* what is left for waiting on the body */
	bool has_all_input, is_gone, is_streaming, is_broken, took_socket;

	const char *type, *header_name;
	char *header_value, *body;
	size_t body_size;
	char target[];
};

static struct http_config config;
static struct MHD_Daemon *server;
static pthread_mutex_t connections_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list connections = LIST_INIT(connections);
/* Those that have no admitted request, the longest idle first: that never had one, and the others. */
static struct list strangers = LIST_INIT(strangers), known = LIST_INIT(known);
static unsigned stranger_count;
static atomic_uint connection_count; /* without the evicted */
static _Thread_local struct exchange *starting;

int64_t monotonic_ms(void)
{
	return events_now() / NS_PER_MS;
}

static struct exchange *exchange_of(struct request *request)
{
	return container_of(request, struct exchange, request);
}

static void leave_idle_list(struct connection *connection)
{
	list_remove(&connection->idle);
	stranger_count -= connection->is_stranger;
	connection->is_stranger = false;
}

/* ---- On the handler's stack ---- */

static void run_handler(void)
{
	struct exchange *exchange = starting;
	config.handle(&exchange->request);
	exchange->state = FINISHED;
}

static void suspend(struct exchange *exchange, enum handler_state state)
{
	exchange->state = state;
	swapcontext(&exchange->handler_context, &exchange->library_context);
}

const char *http_header(struct request *request, const char *name)
{
	return MHD_lookup_connection_value(exchange_of(request)->library, MHD_HEADER_KIND, name);
}

const char *http_query(struct request *request, const char *name)
{
	const char *value = NULL;
	size_t size = 0;
	MHD_lookup_connection_value_n(exchange_of(request)->library, MHD_GET_ARGUMENT_KIND, name, strlen(name), &value,
				      &size);
	return value && strlen(value) == size ? value : NULL;
}

struct header_visit {
	void (*visit)(const char *name, const char *value, void *context);
	void *context;
};

static enum MHD_Result visit_header(void *argument, enum MHD_ValueKind kind, const char *name, const char *value)
{
	const struct header_visit *visit = argument;
	visit->visit(name, value ?: "", visit->context);
	return MHD_YES;
}

void http_each_header(struct request *request, void (*visit)(const char *name, const char *value, void *context),
		      void *context)
{
	MHD_get_connection_values(exchange_of(request)->library, MHD_HEADER_KIND, visit_header,
				  &(struct header_visit){visit, context});
}

ssize_t http_read(struct request *request, void *bytes, size_t size)
{
	struct exchange *exchange = exchange_of(request);
	if (!exchange->received &&
	    strtoull(http_header(request, "Content-Length") ?: "", NULL, 10) > request->body_limit)
		return -EFBIG;
	while (!exchange->input_size && !exchange->has_all_input && !exchange->is_gone)
		suspend(exchange, READING);
	size = MIN(size, exchange->input_size);
	if (!size)
		return exchange->has_all_input ? 0 : -ECONNRESET;
	memcpy(bytes, exchange->input, size);
	exchange->input += size;
	exchange->input_size -= size;
	exchange->received += size;
	return exchange->received > request->body_limit ? -EFBIG : (ssize_t)size;
}

bool http_admit(struct request *request)
{
	struct connection *connection = exchange_of(request)->connection;
	pthread_mutex_lock(&connections_lock);
	leave_idle_list(connection);
	bool has_place = !connection->is_evicted;
	pthread_mutex_unlock(&connections_lock);
	return has_place;
}

void http_close_after(struct request *request, int fd)
{
	pthread_mutex_lock(&connections_lock);
	exchange_of(request)->connection->last_call = fd;
	pthread_mutex_unlock(&connections_lock);
}

void http_add_header(struct request *request, const char *name, const char *value)
{
	struct exchange *exchange = exchange_of(request);
	free(exchange->header_value);
	exchange->header_name = name;
	exchange->header_value = strdup(value);
}

void http_answer(struct request *request, unsigned status, const char *type, char *body, size_t size)
{
	struct exchange *exchange = exchange_of(request);
	if (request->status) {
		free(body);
		return;
	}
	request->status = status;
	exchange->type = type;
	exchange->body = body;
	exchange->body_size = body ? size : 0;
}

void http_begin_stream(struct request *request, const char *type)
{
	if (request->status)
		return;
	http_answer(request, MHD_HTTP_OK, type, NULL, 0);
	exchange_of(request)->is_streaming = true;
}

bool http_write(struct request *request, const void *bytes, size_t size)
{
	struct exchange *exchange = exchange_of(request);
	exchange->output = bytes;
	exchange->output_size = size;
	while (exchange->is_streaming && exchange->output_size && !exchange->is_gone)
		suspend(exchange, WRITING);
	exchange->output_size = 0;
	return exchange->is_streaming && !exchange->is_gone;
}

void http_break_stream(struct request *request)
{
	exchange_of(request)->is_broken = true;
}

int http_wait(struct request *request, struct pollfd *fds, size_t count, int wait_ms)
{
	struct exchange *exchange = exchange_of(request);
	struct pollfd all[1 + MAX_WAITED_FDS] = {{exchange->connection->socket, POLLRDHUP}};
	if (exchange->is_gone || count > MAX_WAITED_FDS)
		return -1;
	for (size_t i = 0; i < count; i++)
		all[1 + i] = fds[i];
	int ready = TEMP_FAILURE_RETRY(poll(all, 1 + count, wait_ms));
	for (size_t i = 0; i < count; i++)
		fds[i].revents = all[1 + i].revents;
	return all[0].revents ? -1 : ready;
}

int http_take_socket(struct request *request, unsigned status)
{
	struct exchange *exchange = exchange_of(request);
	request->status = status;
	exchange->took_socket = true;
	setsockopt(exchange->connection->socket, IPPROTO_TCP, TCP_CORK, &(int){0}, sizeof(int));
	setsockopt(exchange->connection->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	return exchange->connection->socket;
}

bool http_send_all(int socket, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = send(socket, (const char *)bytes + done, size - done, MSG_NOSIGNAL | MSG_DONTWAIT);
		if (count >= 0)
			done += count;
		else if (errno != EAGAIN ||
			 poll(&(struct pollfd){socket, POLLOUT}, 1, (int)config.client_timeout_ms) != 1)
			return false;
	}
	return true;
}

/* ---- On the library's stack ---- */

static void expect_progress(struct connection *connection, int64_t milliseconds)
{
	connection->deadline_ms = monotonic_ms() + milliseconds;
}

static void resume(struct exchange *exchange)
{
	exchange->connection->deadline_ms = NO_DEADLINE;
	swapcontext(&exchange->library_context, &exchange->handler_context);
	expect_progress(exchange->connection, config.client_timeout_ms);
}

static bool make_stack(struct connection *connection)
{
	char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (stack == MAP_FAILED)
		return false;
	connection->stack = stack;
	return mprotect(stack, GUARD_BYTES, PROT_NONE) == 0;
}

static bool start_handler(struct exchange *exchange)
{
	if ((!exchange->connection->stack && !make_stack(exchange->connection)) ||
	    getcontext(&exchange->handler_context) < 0)
		return false;
	exchange->handler_context.uc_stack = (stack_t){.ss_sp = exchange->connection->stack, .ss_size = STACK_BYTES};
	exchange->handler_context.uc_link = &exchange->library_context;
	makecontext(&exchange->handler_context, run_handler, 0);
	starting = exchange;
	resume(exchange);
	return true;
}

/* The library cannot answer in the middle of a body. Closing with unread bytes would reset the connection. */
static enum MHD_Result answer_early(struct exchange *exchange)
{
	char head[256], unwanted[16384];
	unsigned status = exchange->request.status;
	int socket = exchange->connection->socket;
	int size = snprintf(head, sizeof head,
			    "HTTP/1.1 %u %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n",
			    status, MHD_get_reason_phrase_for(status), exchange->type ?: "text/plain",
			    exchange->body_size);
	if (exchange->is_streaming || !http_send_all(socket, head, size) ||
	    !http_send_all(socket, exchange->body, exchange->body_size))
		return MHD_NO;
	shutdown(socket, SHUT_WR);
	for (int64_t end = monotonic_ms() + LINGER_MS, left = LINGER_MS; left > 0; left = end - monotonic_ms())
		if (poll(&(struct pollfd){socket, POLLIN}, 1, (int)left) != 1 ||
		    recv(socket, unwanted, sizeof unwanted, 0) <= 0)
			break;
	return MHD_NO;
}

static ssize_t give_output(void *argument, uint64_t position, char *bytes, size_t size)
{
	struct exchange *exchange = argument;
	if (!exchange->output_size && exchange->state != FINISHED)
		resume(exchange);
	if (exchange->state == FINISHED)
		return exchange->is_broken ? MHD_CONTENT_READER_END_WITH_ERROR : MHD_CONTENT_READER_END_OF_STREAM;
	size = MIN(size, exchange->output_size);
	memcpy(bytes, exchange->output, size);
	exchange->output += size;
	exchange->output_size -= size;
	expect_progress(exchange->connection, config.client_timeout_ms);
	return (ssize_t)size;
}

static enum MHD_Result queue_answer(struct exchange *exchange)
{
	if (exchange->took_socket || !exchange->request.status)
		return MHD_NO;
	struct MHD_Response *response =
		exchange->is_streaming
			? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 4096, give_output, exchange, NULL)
			: MHD_create_response_from_buffer(exchange->body_size, exchange->body, MHD_RESPMEM_PERSISTENT);
	if (!response)
		return MHD_NO;
	if (exchange->type)
		MHD_add_response_header(response, "Content-Type", exchange->type);
	if (exchange->header_value)
		MHD_add_response_header(response, exchange->header_name, exchange->header_value);
	MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
	enum MHD_Result result = MHD_queue_response(exchange->library, exchange->request.status, response);
	MHD_destroy_response(response);
	expect_progress(exchange->connection, config.client_timeout_ms);
	return result;
}

/* Time spent waiting for the body uses the timeout up and bytes earn it back, so that a trickle does not last. */
static void give_input(struct exchange *exchange, const char *bytes, size_t size)
{
	int64_t left = MIN(exchange->connection->deadline_ms - monotonic_ms(), config.client_timeout_ms);
	exchange->timeout_ms = MIN(left + (int64_t)size / LEAST_BODY_BYTES_PER_MS, config.client_timeout_ms);
	exchange->input = bytes;
	exchange->input_size = size;
	if (exchange->state == READING)
		resume(exchange);
	exchange->discarded += exchange->input_size;
	exchange->input_size = 0;
}

static void check_header(const char *name, const char *value, void *check)
{
	head_check_add(check, name, value);
}

/* The library lets these through. A proxy that splits requests elsewhere would show one client another's key. */
static bool is_ambiguous(struct request *request)
{
	struct head_check check = head_check_begin(request->method, request->target, request->version);
	http_each_header(request, check_header, &check);
	return check.is_ambiguous;
}

static enum MHD_Result advance(void *unused, struct MHD_Connection *library, const char *path, const char *method,
			       const char *version, const char *input, size_t *input_size, void **state)
{
	struct exchange *exchange = *state;
	if (!exchange)
		return MHD_NO;
	struct request *request = &exchange->request;
	if (exchange->state == UNSTARTED) {
		*request = (struct request){method, version, exchange->target, path, exchange->connection->peer};
		request->is_ambiguous = is_ambiguous(request);
		if (!start_handler(exchange))
			return MHD_NO;
	} else if (*input_size) {
		give_input(exchange, input, *input_size);
		*input_size = 0;
	} else {
		exchange->has_all_input = true;
		if (exchange->state == READING)
			resume(exchange);
		return queue_answer(exchange);
	}
	if (exchange->state != READING &&
	    (request->is_ambiguous || request->is_conversation || exchange->discarded > MAX_DISCARDED ||
	     request->status == MHD_HTTP_CONTENT_TOO_LARGE))
		return answer_early(exchange);
	if (request->is_conversation)
		exchange->connection->deadline_ms = NO_DEADLINE;
	else
		expect_progress(exchange->connection, exchange->timeout_ms);
	return MHD_YES;
}

static void *begin_exchange(void *unused, const char *target, struct MHD_Connection *library)
{
	struct connection *connection =
		MHD_get_connection_info(library, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
	struct exchange *exchange = connection && target ? calloc(1, sizeof *exchange + strlen(target) + 1) : NULL;
	if (!exchange)
		return NULL;
	exchange->library = library;
	exchange->connection = connection;
	exchange->timeout_ms = config.client_timeout_ms;
	memcpy(exchange->target, target, strlen(target) + 1);
	return exchange;
}

static void end_exchange(void *unused, struct MHD_Connection *library, void **state,
			 enum MHD_RequestTerminationCode why)
{
	struct exchange *exchange = *state;
	if (!exchange)
		return;
	exchange->is_gone = true;
	if (exchange->state == READING || exchange->state == WRITING)
		resume(exchange);
	expect_progress(exchange->connection, config.client_timeout_ms);
	pthread_mutex_lock(&connections_lock);
	if (list_empty(&exchange->connection->idle) && !exchange->connection->is_evicted)
		list_append(&known, &exchange->connection->idle);
	pthread_mutex_unlock(&connections_lock);
	config.finish(&exchange->request);
	free(exchange->header_value);
	free(exchange->body);
	free(exchange);
	*state = NULL;
}

/* The longest idle, but not one whose request has come and only waits for its thread to run. */
static struct connection *choose_to_evict(struct list *idle)
{
	unsigned passed_over = 0;
	list_for_each (connection, idle, struct connection, idle) {
		int unread = 0;
		if (ioctl(connection->socket, FIONREAD, &unread) < 0 || !unread)
			return connection;
		if (++passed_over == MAX_PASSED_OVER)
			break;
	}
	return list_first(idle, struct connection, idle);
}

/* Strangers keep a quarter of the places, so that one has time to show its key while tenants' connections idle. */
static void evict_one(void)
{
	bool takes_stranger = list_empty(&known) || stranger_count > MAX(config.max_connections / 4, 1);
	struct connection *connection = choose_to_evict(takes_stranger ? &strangers : &known);
	leave_idle_list(connection);
	connection->is_evicted = true;
	connection_count--;
	shutdown(connection->socket, SHUT_RDWR);
}

static struct connection *open_connection(struct MHD_Connection *library)
{
	struct connection *connection = calloc(1, sizeof *connection);
	if (!connection)
		return NULL;
	connection->last_call = -1;
	connection->socket = MHD_get_connection_info(library, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	const struct sockaddr *peer = MHD_get_connection_info(library, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
	getnameinfo(peer, peer->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6),
		    connection->peer, sizeof connection->peer, NULL, 0, NI_NUMERICHOST);
	expect_progress(connection, config.client_timeout_ms);
	pthread_mutex_lock(&connections_lock);
	list_append(&connections, &connection->link);
	list_append(&strangers, &connection->idle);
	connection->is_stranger = true;
	stranger_count++;
	if (++connection_count > config.max_connections)
		evict_one();
	pthread_mutex_unlock(&connections_lock);
	return connection;
}

static void notice_connection(void *unused, struct MHD_Connection *library, void **state,
			      enum MHD_ConnectionNotificationCode what)
{
	struct connection *connection = *state;
	*state = what == MHD_CONNECTION_NOTIFY_STARTED ? open_connection(library) : NULL;
	if (what == MHD_CONNECTION_NOTIFY_STARTED || !connection)
		return;
	pthread_mutex_lock(&connections_lock);
	list_remove(&connection->link);
	leave_idle_list(connection);
	connection_count -= !connection->is_evicted;
	pthread_mutex_unlock(&connections_lock);
	if (connection->stack)
		munmap(connection->stack, STACK_BYTES);
	free(connection);
}

bool http_start(const struct http_config *given, struct problem *problem)
{
	config = *given;
	server = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL,
				  NULL, advance, NULL, MHD_OPTION_LISTEN_SOCKET, config.listener,
				  MHD_OPTION_CONNECTION_LIMIT, config.max_connections + CLOSING_CONNECTIONS,
				  MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES, MHD_OPTION_THREAD_STACK_SIZE,
				  STACK_BYTES / 4, MHD_OPTION_URI_LOG_CALLBACK, begin_exchange, NULL,
				  MHD_OPTION_NOTIFY_COMPLETED, end_exchange, NULL, MHD_OPTION_NOTIFY_CONNECTION,
				  notice_connection, NULL, MHD_OPTION_END);
	return server || problem_set(problem, "cannot start the HTTP server: %m");
}

void http_close_slow_clients(void)
{
	int64_t now = monotonic_ms();
	pthread_mutex_lock(&connections_lock);
	list_for_each (connection, &connections, struct connection, link)
		if (connection->deadline_ms < now ||
		    (connection->last_call >= 0 && poll(&(struct pollfd){connection->last_call, POLLIN}, 1, 0) == 1))
			shutdown(connection->socket, SHUT_RDWR);
	pthread_mutex_unlock(&connections_lock);
}

unsigned http_connection_count(void)
{
	return connection_count;
}

void http_stop(void)
{
	MHD_stop_daemon(server);
}
