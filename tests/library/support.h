/* support: what the tests of libglovebox share. $GLOVEBOX_PLATFORM chooses the platform. */
#pragma once
#include <errno.h>
#include <poll.h>

#include "glovebox/glovebox.h"
#include "tests/support/harness.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define NO_OPTIONS ((const char *const[]){NULL})
#define TIMEOUT_MS 20000
#define SHELL(code, ...) \
	(&(struct glovebox_command){sizeof(struct glovebox_command), WORDS("sh", "-c", code), __VA_ARGS__})
#define PIPES .streams = {{GLOVEBOX_PIPE}, {GLOVEBOX_PIPE}, {GLOVEBOX_PIPE}}

extern _Thread_local struct glovebox_error error;

/* These end the test on failure. The sandbox is owned, so it ends with the test. */
struct glovebox *new_sandbox(const char *const *options);
struct glovebox_process *start(struct glovebox *sandbox, const struct glovebox_command *command);
/* What a shell command printed. The text lasts until the thread's next call. */
const char *shell(struct glovebox *sandbox, const char *code);
/* Reads stream 1 until it has shown this text. */
void await_text(struct glovebox_process *process, const char *text);
struct glovebox_end end_of(struct glovebox_process *process);

static inline bool becomes_readable(int fd, int wait_ms)
{
	return poll(&(struct pollfd){fd, POLLIN}, 1, wait_ms) == 1;
}
