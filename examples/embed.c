/*
 * Gives a sandbox a file, runs Python on it, and reads what that wrote.
 *
 *	cc examples/embed.c $(pkg-config --cflags --libs glovebox) -o embed
 */
#include <glovebox/glovebox.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char numbers[] = "3\n4\n5\n";
static const char code[] = "total = sum(map(int, open('numbers.txt')))\n"
			   "print('adding', flush=True)\n"
			   "open('total.txt', 'w').write(f'total: {total}\\n')\n";

static struct glovebox_error error;

/* The sandbox is owned by this process, so it ends with it. */
static void check(int succeeded)
{
	if (succeeded)
		return;
	fprintf(stderr, "embed: %s\n", error.message);
	exit(error.exit_code);
}

int main(void)
{
	const char *options[] = {"--memory", "256M", "--timeout", "1m", NULL};
	struct glovebox_config config = {.size = sizeof config, .options = options};
	struct glovebox *sandbox = glovebox_create(&config, &error);
	check(sandbox != NULL);

	struct glovebox_file *file = glovebox_file_create(sandbox, NULL, "numbers.txt", 0, &error);
	check(file && glovebox_file_write(file, numbers, strlen(numbers), &error) == 0);
	check(glovebox_file_close(file, &error) == 0);

	const char *arguments[] = {"python3", "-", NULL};
	struct glovebox_command command = {.size = sizeof command, .arguments = arguments, .timeout_ms = 30000};
	struct glovebox_result *result = glovebox_run(sandbox, &command, code, strlen(code), &error);
	check(result != NULL);
	printf("%s%s%s with status %d\n", result->output, result->errors, result->end.reason, result->end.exit_code);
	glovebox_result_free(result);

	file = glovebox_file_open(sandbox, NULL, "total.txt", NULL, &error);
	check(file != NULL);
	char bytes[4096];
	ssize_t count;
	while ((count = glovebox_file_read(file, bytes, sizeof bytes, &error)) > 0)
		fwrite(bytes, 1, count, stdout);
	check(count == 0);
	glovebox_file_close(file, NULL);

	glovebox_close(sandbox);
	return 0;
}
