/* Runs a command to its end. Its streams are files in memory, so nothing has to be pumped meanwhile. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/client/internal.h"

#define DEFAULT_MAX_OUTPUT (64 << 20)

static int open_streams(struct glovebox_command *command, const void *input, size_t input_size,
			struct glovebox_error *error)
{
	for (int number = 0; number < 3; number++) {
		int fd = memfd_create("stream", MFD_CLOEXEC);
		command->streams[number] = (struct glovebox_stream){GLOVEBOX_FD, fd};
		if (fd < 0 || (number == 0 && (!write_all(fd, input, input_size) || lseek(fd, 0, SEEK_SET) < 0)))
			return library_fail_errno(error, "cannot make the command's streams: %m");
	}
	return 0;
}

static bool collect(struct glovebox *sandbox, const struct glovebox_command *command, struct glovebox_result *result,
		    struct glovebox_error *error)
{
	result->end.size = sizeof result->end;
	struct glovebox_process *process = library_spawn(sandbox, command, 0, -1, error);
	bool ended = process && glovebox_process_wait(process, -1, &result->end, error) == 0;
	glovebox_process_close(process);
	if (!ended)
		return false;
	result->output = load_file(command->streams[1].fd, &result->output_size);
	result->errors = load_file(command->streams[2].fd, &result->errors_size);
	return (result->output && result->errors) || !library_fail(error, ENOMEM, "no memory for the command's output");
}

struct glovebox_result *glovebox_run(struct glovebox *sandbox, const struct glovebox_command *given, const void *input,
				     size_t input_size, struct glovebox_error *error)
{
	struct glovebox_command command;
	if (take_struct(&command, sizeof command, given, error) < 0)
		return NULL;
	if (command.flags || command.streams[0].kind || command.streams[1].kind || command.streams[2].kind) {
		library_fail(error, EINVAL, "glovebox_run takes no streams or flags; use glovebox_spawn");
		return NULL;
	}
	command.max_output = command.max_output ?: DEFAULT_MAX_OUTPUT;
	struct glovebox_result *result = calloc(1, sizeof *result);
	if (!result) {
		library_fail(error, ENOMEM, "out of memory");
	} else if (open_streams(&command, input, input_size, error) < 0 || !collect(sandbox, &command, result, error)) {
		glovebox_result_free(result);
		result = NULL;
	}
	for (int number = 0; number < 3; number++)
		if (command.streams[number].kind == GLOVEBOX_FD)
			close_fd(&command.streams[number].fd);
	return result;
}

void glovebox_result_free(struct glovebox_result *result)
{
	if (!result)
		return;
	free(result->output);
	free(result->errors);
	free(result);
}
