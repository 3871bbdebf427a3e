/* Creating, finding and destroying sandboxes, and requests to their keepers. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "host/base/descriptor.h"
#include "host/base/keeper_address.h"
#include "host/base/state.h"
#include "host/client/internal.h"

/* A keeper welcomes at once unless it has been stopped. */
#define WELCOME_MS 10000

static int take_refusal(struct message *message, struct glovebox_error *error)
{
	struct glovebox_error refusal;
	cursor_copy(&message->rest, &refusal, sizeof refusal);
	if (message->header.type != KEEPER_REFUSAL || refusal.code <= 0)
		return library_fail(error, EPROTO, "libglovebox and the sandbox's keeper are not of one version");
	refusal.message[sizeof refusal.message - 1] = '\0';
	if (error)
		*error = refusal;
	return -refusal.code;
}

/* An upgrade has replaced its program, but the keeper still holds that open. */
static int refuse_other_release(const struct glovebox *sandbox, struct glovebox_error *error)
{
	struct ucred keeper = {0};
	getsockopt(sandbox->connection.socket, SOL_SOCKET, SO_PEERCRED, &keeper, &(socklen_t){sizeof keeper});
	return library_fail(
		error, EPROTO,
		"sandbox %s was made by another release; run /proc/%d/exe in place of glovebox to reach it, "
		"or 'kill %d' to end it and save its workspaces and --out",
		sandbox->welcome.id, keeper.pid, keeper.pid);
}

static int take_welcome(struct glovebox *sandbox, struct glovebox_error *error)
{
	struct message message;
	if (message_receive(sandbox->connection.socket, &message, 1) < 0)
		return library_ended(error);
	sandbox->keeper = message_take_fd(&message);
	if (message.header.type != KEEPER_WELCOME)
		return take_refusal(&message, error);
	cursor_copy(&message.rest, &sandbox->welcome, sizeof sandbox->welcome);
	sandbox->welcome.id[GLOVEBOX_ID_SIZE - 1] = '\0';
	if (sandbox->welcome.version != KEEPER_VERSION)
		return refuse_other_release(sandbox, error);
	if (!message_take_text(&message, sandbox->workdir, sizeof sandbox->workdir))
		return library_fail(error, EPROTO, "libglovebox and the sandbox's keeper are not of one version");
	return 0;
}

/* Takes connection over. */
static struct glovebox *enter(int connection, struct glovebox_error *error)
{
	struct glovebox *sandbox = calloc(1, sizeof *sandbox);
	if (!sandbox) {
		close_fd(&connection);
		library_fail(error, ENOMEM, "out of memory");
		return NULL;
	}
	news_open(&sandbox->connection, connection);
	sandbox->keeper = -1;
	if (take_welcome(sandbox, error) == 0)
		return sandbox;
	glovebox_close(sandbox);
	return NULL;
}

static int send_beginning(int connection, const char *const *options, uint64_t flags, struct glovebox_error *error)
{
	AUTO_CLOSE int strings = store_strings(&options, 1, error);
	if (strings < 0)
		return strings;
	AUTO_CLOSE int self = (int)syscall(SYS_pidfd_open, (long)getpid(), 0L);
	struct keeper_begin body = {KEEPER_VERSION, flags};
	struct outgoing begin = {KEEPER_BEGIN, 0, &body, .body_size = sizeof body, .fds = (int[]){strings, self}, 2};
	int result = self < 0 ? -errno : message_send(connection, &begin);
	return result ? library_fail(error, -result, "cannot start a sandbox: %s", strerror(-result)) : 0;
}

/* Returns our end of the first connection. */
static int found_keeper(const char *program, const char *const *options, uint64_t flags, struct glovebox_error *error)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return library_fail_errno(error, "cannot start a sandbox: %m");
	/* The caller may have closed its standard streams, whose numbers the keeper needs. */
	AUTO_CLOSE int theirs = fcntl(ends[1], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	close_fd(&ends[1]);
	int result = theirs < 0 ? library_fail_errno(error, "cannot start a sandbox: %m")
				: send_beginning(ends[0], options, flags, error);
	result = result ?: start_keeper(program, theirs, flags & (GLOVEBOX_LOG | KEEPER_LOG_AT_START), error);
	if (result < 0)
		close_fd(&ends[0]);
	return result ?: ends[0];
}

struct glovebox *library_create(const char *program, const char *const *options, uint64_t flags,
				struct glovebox_error *error)
{
	int connection = found_keeper(program, options, flags, error);
	struct glovebox *sandbox = connection < 0 ? NULL : enter(connection, error);
	if (sandbox && !(flags & GLOVEBOX_NAMED))
		sandbox->owner = getpid();
	if (!sandbox && error && error->code == ESHUTDOWN)
		library_fail(error, ESHUTDOWN, "%s ended before it had made a sandbox", program);
	return sandbox;
}

struct glovebox *glovebox_create(const struct glovebox_config *given, struct glovebox_error *error)
{
	struct glovebox_config config = {0};
	char program[PATH_MAX];
	if ((given && take_struct(&config, sizeof config, given, error) < 0) || find_program(program, error) < 0)
		return NULL;
	if (!(config.flags & ~(uint64_t)(GLOVEBOX_NAMED | GLOVEBOX_LOG)))
		return library_create(program, config.options, config.flags, error);
	library_fail(error, EINVAL, "the configuration has an unknown flag");
	return NULL;
}

/* Returns a connected socket or a negative errno. */
static int connect_to_keeper(int folder, const char *name)
{
	struct sockaddr_un address;
	int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (connection >= 0 && address_in_folder(folder, name, &address) &&
	    connect(connection, (struct sockaddr *)&address, sizeof address) == 0 && fcntl(connection, F_SETFL, 0) == 0)
		return connection;
	int error = errno;
	close_fd(&connection);
	if (error != ECONNREFUSED)
		return -error;
	unlinkat(folder, name, 0);
	return -ENOENT;
}

static int no_such_sandbox(const char *id, struct glovebox_error *error)
{
	return library_fail(error, ENOENT, "there is no sandbox '%s'; it may have ended: see 'glovebox ls'", id);
}

static int check_keeper(int connection, const char *name, struct glovebox_error *error)
{
	if (connection < 0)
		return connection == -ENOENT ? no_such_sandbox(name, error)
					     : library_fail(error, -connection, "cannot reach sandbox %s: %s", name,
							    strerror(-connection));
	if (!peer_is_us(connection))
		return library_fail(error, EACCES, "sandbox %s is another user's", name);
	if (await_fd(connection, POLLIN, deadline_after_ms(WELCOME_MS), NULL) == 0)
		return 0;
	struct ucred keeper = {0};
	getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &keeper, &(socklen_t){sizeof keeper});
	return library_fail(error, ETIMEDOUT, "sandbox %s does not answer; continue or kill its keeper, process %d",
			    name, keeper.pid);
}

struct glovebox *library_open_at(int folder, const char *name, struct glovebox_error *error)
{
	int connection = connect_to_keeper(folder, name);
	if (check_keeper(connection, name, error) == 0)
		return enter(connection, error);
	close_fd(&connection);
	return NULL;
}

static int open_sandboxes(struct glovebox_error *error)
{
	struct problem problem = {0};
	int folder = state_open(STATE_RUNTIME, KEEPER_FOLDER, &problem);
	return folder >= 0 ? folder : library_fail(error, EACCES, "%s", problem.line);
}

static bool is_id(const char *text)
{
	size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789");
	return length && length < GLOVEBOX_ID_SIZE && !text[length];
}

struct glovebox *glovebox_open(const char *id, struct glovebox_error *error)
{
	if (!id || !is_id(id)) {
		no_such_sandbox(id ?: "", error);
		return NULL;
	}
	AUTO_CLOSE int folder = open_sandboxes(error);
	return folder < 0 ? NULL : library_open_at(folder, id, error);
}

static int has_id_as_name(const struct dirent *entry)
{
	return is_id(entry->d_name);
}

static int is_draft(const struct dirent *entry)
{
	return strncmp(entry->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0;
}

/* Those of keepers that were killed as they made their sockets. */
static void remove_drafts(int folder)
{
	struct dirent **entries = NULL;
	int count = scandirat(folder, ".", &entries, is_draft, NULL);
	bool are_abandoned = count > 0 && flock(folder, LOCK_EX | LOCK_NB) == 0;
	for (int i = 0; i < count; free(entries[i++]))
		if (are_abandoned)
			unlinkat(folder, entries[i]->d_name, 0);
	if (are_abandoned)
		flock(folder, LOCK_UN);
	free(entries);
}

char **glovebox_list(struct glovebox_error *error)
{
	AUTO_CLOSE int folder = open_sandboxes(error);
	if (folder < 0)
		return NULL;
	remove_drafts(folder);
	struct dirent **entries = NULL;
	int count = scandirat(folder, ".", &entries, has_id_as_name, NULL);
	char **ids = count < 0 ? NULL : calloc(count + 1, sizeof *ids + GLOVEBOX_ID_SIZE);
	if (!ids)
		library_fail_errno(error, "cannot list the sandboxes: %m");
	for (size_t i = 0, alive = 0; i < MAX(count, 0); free(entries[i++])) {
		AUTO_CLOSE int connection = connect_to_keeper(folder, entries[i]->d_name);
		if (!ids || connection == -ENOENT)
			continue;
		ids[alive] = (char *)(ids + count + 1) + alive * GLOVEBOX_ID_SIZE;
		memcpy(ids[alive++], entries[i]->d_name, strlen(entries[i]->d_name));
	}
	free(entries);
	return ids;
}

const char *glovebox_id(const struct glovebox *sandbox)
{
	return sandbox->welcome.id;
}

int glovebox_end_fd(const struct glovebox *sandbox)
{
	return sandbox->connection.socket;
}

int glovebox_wait(struct glovebox *sandbox, int wait_ms, struct glovebox_end *end, struct glovebox_error *error)
{
	return news_await(&sandbox->connection, wait_ms, end, error);
}

/* The keeper is an orphan, and so our child if we are the one who adopts orphans. */
static void reap_if_ours(int pidfd)
{
	siginfo_t end;
	TEMP_FAILURE_RETRY(syscall(SYS_waitid, (long)P_PIDFD, (long)pidfd, &end, (long)(WEXITED | WNOHANG), NULL));
}

int glovebox_destroy(struct glovebox *sandbox, char **report, struct glovebox_error *error)
{
	if (report)
		*report = NULL;
	int result = message_send(sandbox->connection.socket, &(struct outgoing){KEEPER_DESTROY});
	if (result && result != -EPIPE && result != -ECONNRESET)
		return library_fail(error, -result, "cannot reach the sandbox: %s", strerror(-result));
	result = news_await(&sandbox->connection, -1, NULL, error);
	if (!result && sandbox->keeper >= 0)
		result = await_fd(sandbox->keeper, POLLIN, NO_DEADLINE, error);
	if (result < 0)
		return result;
	if (report)
		*report = load_file(sandbox->connection.report, &(size_t){0});
	const struct keeper_ended *ended = &sandbox->connection.ended;
	return ended->lost_something ? library_fail(error, EIO, "%s", ended->end.message) : 0;
}

void glovebox_close(struct glovebox *sandbox)
{
	if (!sandbox)
		return;
	if (sandbox->owner == getpid())
		glovebox_destroy(sandbox, NULL, NULL);
	if (sandbox->keeper >= 0)
		reap_if_ours(sandbox->keeper);
	news_close(&sandbox->connection);
	close_fd(&sandbox->keeper);
	free(sandbox);
}

int glovebox_info(struct glovebox *sandbox, struct glovebox_info *info, struct glovebox_error *error)
{
	struct glovebox_info answer;
	return library_call(sandbox, &(struct outgoing){KEEPER_INFO}, &answer, sizeof answer, error)
		       ?: give_struct(info, &answer, sizeof answer, error);
}

int glovebox_set_timeout(struct glovebox *sandbox, uint64_t milliseconds, struct glovebox_error *error)
{
	struct outgoing request = {KEEPER_SET_TIMEOUT, .body = &milliseconds, .body_size = sizeof milliseconds};
	return library_call(sandbox, &request, NULL, 0, error);
}

int glovebox_narrow_network(struct glovebox *sandbox, const char *const *rules, struct glovebox_error *error)
{
	AUTO_CLOSE int strings = store_strings(&rules, 1, error);
	struct outgoing request = {KEEPER_NARROW, .fds = &strings, .fd_count = rules != NULL};
	return strings < 0 ? strings : library_call(sandbox, &request, NULL, 0, error);
}
