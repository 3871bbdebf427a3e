#include "host/interpreter/interpreter.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "host/base/descriptor.h"
#include "host/base/json.h"
#include "host/client/client.h"
#include "host/interpreter/driver.h"
#include "host/interpreter/scanner.h"

#define CAUSE_SIZE 256
#define UNSTOPPABLE "killed, because its cell did not stop when it was interrupted"

/* A restart puts a new one in its place, so nothing has to wait for the cell that is running. */
struct context {
	char id[TOKEN_LENGTH + 1];
	const struct language *language;
	char *workdir;
	bool is_default;
	atomic_uint references;
	int retired; /* readable once it has left the table */

	int turn; /* a semaphore that can be polled, for the members below */
	struct driver *driver;
	char untold_end[CAUSE_SIZE]; /* of an earlier driver */
};

struct interpreter {
	struct glovebox *sandbox;
	char *workdir;
	pthread_mutex_t lock; /* for the table; never held while waiting for the sandbox */
	struct context *contexts[MAX_CONTEXTS];
	size_t count;
};

static void release(struct context **pointer)
{
	struct context *context = *pointer;
	if (!context || --context->references)
		return;
	driver_free(context->driver);
	close_fd(&context->turn);
	close_fd(&context->retired);
	free(context->workdir);
	free(context);
}
#define AUTO_CONTEXT __attribute__((cleanup(release)))

static void retire(struct context *context)
{
	eventfd_write(context->retired, 1);
	release(&context);
}

static struct context *make_context(const struct language *language, const char *workdir, struct glovebox_error *error)
{
	struct context *context = malloc(sizeof *context);
	if (context) {
		*context = (struct context){.language = language, .workdir = strdup(workdir), .references = 1};
		context->turn = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
		context->retired = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		if (context->workdir && context->turn >= 0 && context->retired >= 0 && make_token(context->id))
			return context;
	}
	library_fail_errno(error, "cannot make a context: %m");
	release(&context);
	return NULL;
}

/* These three need the lock. The table takes a reference of its own. */
static bool add_to_table(struct interpreter *interpreter, struct context *context, struct glovebox_error *error)
{
	if (interpreter->count == MAX_CONTEXTS)
		return !library_fail(error, EAGAIN, "a sandbox can have %d contexts; remove one", MAX_CONTEXTS);
	context->references++;
	interpreter->contexts[interpreter->count++] = context;
	return true;
}

static struct context **find_slot(struct interpreter *interpreter, const char *id, struct glovebox_error *error)
{
	for (size_t i = 0; i < interpreter->count; i++)
		if (strcmp(interpreter->contexts[i]->id, id) == 0)
			return &interpreter->contexts[i];
	library_fail(error, ENOENT, "the context '%s' was not found", id);
	return NULL;
}

static struct context *find_default(struct interpreter *interpreter, const char *name, struct glovebox_error *error)
{
	const struct language *language = language_find(name, error);
	if (!language)
		return NULL;
	for (size_t i = 0; i < interpreter->count; i++)
		if (interpreter->contexts[i]->is_default && interpreter->contexts[i]->language == language)
			return interpreter->contexts[i];
	AUTO_CONTEXT struct context *context = make_context(language, interpreter->workdir, error);
	if (!context || !add_to_table(interpreter, context, error))
		return NULL;
	context->is_default = true;
	return context;
}

static struct context *hold_context(struct interpreter *interpreter, const struct cell *cell,
				    struct glovebox_error *error)
{
	pthread_mutex_lock(&interpreter->lock);
	struct context **slot = cell->context ? find_slot(interpreter, cell->context, error) : NULL;
	struct context *context = slot		  ? *slot
				  : cell->context ? NULL
						  : find_default(interpreter, cell->language, error);
	if (context)
		context->references++;
	pthread_mutex_unlock(&interpreter->lock);
	return context;
}

struct interpreter *interpreter_create(struct glovebox *sandbox, const char *workdir)
{
	struct interpreter *interpreter = malloc(sizeof *interpreter);
	if (!interpreter)
		return NULL;
	*interpreter = (struct interpreter){sandbox, strdup(workdir ?: "."), PTHREAD_MUTEX_INITIALIZER};
	if (interpreter->workdir)
		return interpreter;
	free(interpreter);
	return NULL;
}

void interpreter_free(struct interpreter *interpreter)
{
	if (!interpreter)
		return;
	for (size_t i = 0; i < interpreter->count; i++)
		retire(interpreter->contexts[i]);
	free(interpreter->workdir);
	free(interpreter);
}

static bool ensure_driver(struct interpreter *interpreter, struct context *context, struct glovebox_error *error)
{
	if (context->driver && !driver_has_ended(context->driver, context->untold_end, sizeof context->untold_end))
		return true;
	driver_free(context->driver);
	context->driver = driver_start(interpreter->sandbox, context->language, context->workdir, error);
	if (context->driver && context->untold_end[0]) {
		char line[2 * CAUSE_SIZE];
		snprintf(line, sizeof line, "glovebox: the context had ended (%s), so this cell starts with no state\n",
			 context->untold_end);
		driver_add_notice(context->driver, line);
		context->untold_end[0] = '\0';
	}
	return context->driver;
}

void await_sandbox_if_ending(struct glovebox *sandbox)
{
	enum { WIND_DOWN_MS = 30000 };
	if (glovebox_info(sandbox, &(struct glovebox_info){sizeof(struct glovebox_info)}, NULL) < 0)
		glovebox_wait(sandbox, WIND_DOWN_MS, &(struct glovebox_end){sizeof(struct glovebox_end)}, NULL);
}

static void report_end(struct context *context, enum cell_outcome outcome, struct audience *audience)
{
	char how[CAUSE_SIZE] = "glovebox ran out of memory", line[2 * CAUSE_SIZE];
	if (outcome == CELL_ENDED_DRIVER)
		driver_has_ended(context->driver, how, sizeof how);
	else if (outcome != CELL_NO_MEMORY)
		snprintf(how, sizeof how, "%s", outcome == CELL_RETIRED ? "restarted or removed" : UNSTOPPABLE);
	driver_free(context->driver);
	context->driver = NULL;
	snprintf(line, sizeof line, "the %s context ended (%s), and its state is lost", context->language->name, how);
	json_auto_t *event = json_pack("{ss ss so ss}", "type", "error", "name", "ContextEnded", "value",
				       utf8_to_json(line, strlen(line)), "traceback", "");
	/* The audience of a cell that was interrupted may have left. */
	if (!event || !audience->hear(audience, event) || outcome == CELL_UNSTOPPABLE)
		memcpy(context->untold_end, how, sizeof how);
}

/* Returns ESTALE if the context has left the table. */
static int await_turn(struct context *context, struct audience *audience, struct glovebox_error *error)
{
	for (;;) {
		struct pollfd fds[] = {{context->turn, POLLIN}, {context->retired, POLLIN}};
		eventfd_t count;
		if (audience->wait(audience, fds, ARRAY_SIZE(fds), -1) < 0)
			return library_fail(error, ECANCELED, "the cell was given up before it began");
		if (fds[1].revents)
			return -ESTALE;
		if (eventfd_read(context->turn, &count) == 0)
			return 0;
	}
}

static int run_in_turn(struct interpreter *interpreter, const struct cell *cell, struct audience *audience,
		       struct glovebox_error *error)
{
	AUTO_CONTEXT struct context *context = hold_context(interpreter, cell, error);
	int result = context ? await_turn(context, audience, error) : -error->code;
	if (!context || result < 0)
		return result;
	if (ensure_driver(interpreter, context, error)) {
		enum cell_outcome outcome = driver_run(context->driver, cell, audience, context->retired);
		if (outcome == CELL_ENDED_DRIVER)
			await_sandbox_if_ending(interpreter->sandbox);
		if (outcome != CELL_FINISHED)
			report_end(context, outcome, audience);
	} else {
		result = -error->code;
	}
	eventfd_write(context->turn, 1);
	return result;
}

int interpreter_run(struct interpreter *interpreter, const struct cell *cell, struct audience *audience,
		    struct glovebox_error *error)
{
	int result;
	do
		result = run_in_turn(interpreter, cell, audience, error);
	while (result == -ESTALE);
	return result;
}

static json_t *describe(const struct context *context)
{
	return json_pack("{ss ss so}", "id", context->id, "language", context->language->name, "cwd",
			 utf8_to_json(context->workdir, strlen(context->workdir)));
}

json_t *interpreter_add_context(struct interpreter *interpreter, const char *name, const char *workdir,
				struct glovebox_error *error)
{
	const struct language *language = language_find(name, error);
	AUTO_CONTEXT struct context *context =
		language ? make_context(language, workdir ?: interpreter->workdir, error) : NULL;
	if (!context || !ensure_driver(interpreter, context, error))
		return NULL;
	pthread_mutex_lock(&interpreter->lock);
	bool is_added = add_to_table(interpreter, context, error);
	pthread_mutex_unlock(&interpreter->lock);
	json_t *description = is_added ? describe(context) : NULL;
	if (is_added && !description)
		library_fail(error, ENOMEM, "out of memory");
	return description;
}

json_t *interpreter_list_contexts(struct interpreter *interpreter)
{
	json_t *list = json_array();
	pthread_mutex_lock(&interpreter->lock);
	for (size_t i = 0; i < interpreter->count; i++)
		json_array_append_new(list, describe(interpreter->contexts[i]));
	pthread_mutex_unlock(&interpreter->lock);
	return list;
}

int interpreter_restart_context(struct interpreter *interpreter, const char *id, struct glovebox_error *error)
{
	pthread_mutex_lock(&interpreter->lock);
	struct context **slot = find_slot(interpreter, id, error), *old = slot ? *slot : NULL;
	struct context *fresh = old ? make_context(old->language, old->workdir, error) : NULL;
	if (fresh) {
		memcpy(fresh->id, old->id, sizeof fresh->id);
		fresh->is_default = old->is_default;
		*slot = fresh;
	}
	pthread_mutex_unlock(&interpreter->lock);
	if (!fresh)
		return -error->code;
	retire(old);
	return 0;
}

int interpreter_remove_context(struct interpreter *interpreter, const char *id, struct glovebox_error *error)
{
	pthread_mutex_lock(&interpreter->lock);
	struct context **slot = find_slot(interpreter, id, error), *old = slot ? *slot : NULL;
	if (old)
		memmove(slot, slot + 1, (interpreter->contexts + --interpreter->count - slot) * sizeof *slot);
	pthread_mutex_unlock(&interpreter->lock);
	if (!old)
		return -ENOENT;
	retire(old);
	return 0;
}
