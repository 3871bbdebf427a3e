#include "sentry/control/command.h"

#include <string.h>
#include <unistd.h>

#include "control/protocol.h"
#include "lib/util.h"
#include "runtime/charge.h"

static bool read_strings(int fd, char *strings, size_t size)
{
	ssize_t count = 1;
	for (size_t done = 0; done < size && count > 0; done += MAX(count, 0))
		count = pread(fd, strings + done, size - done, (off_t)done);
	close(fd);
	return count > 0 && strings[size - 1] == '\0';
}

int command_read(struct command *command, struct message *request, size_t size, size_t arguments, size_t variables)
{
	size_t count = 1 + arguments + variables;
	if (request->rest.bad || !request->fd_count || !arguments || size > START_MAX_STRING_BYTES || count > size)
		return -EINVAL;
	char *strings = command->strings = heap_alloc_raw(size);
	const char **words = command->words = heap_array(count + 3, sizeof *words);
	if (!strings || !words)
		return -ENOMEM;
	if (!read_strings(message_take_fd(request), strings, size))
		return -EINVAL;
	for (size_t i = 0, at = 0; i < count; i++, at += strlen(strings + at) + 1) {
		if (at == size)
			return -EINVAL;
		words[i > arguments ? i + 1 : i] = strings + at;
	}
	command->directory = words[0];
	command->arguments = words + 1;
	command->environment = words + arguments + 2;
	return 0;
}

void command_free(struct command *command)
{
	heap_free(command->words);
	heap_free(command->strings);
}
