/* The arguments and environment, on their way from the old address space to the new one. */
#include <string.h>

#include "runtime/charge.h"
#include "sentry/exec/exec.h"
#include "sentry/mm/mm.h"

/* Linux's limits. */
#define MAX_STRING_BYTES (128UL << 10)
#define LEAST_ALLOWANCE (128UL << 10)
#define MAX_ALLOWANCE (6UL << 20)

#define FIRST_CAPACITY 4096
#define SCRIPT_LINE_BYTES 256

/* The strings and a pointer to each share a quarter of the stack. */
static int check_size(const struct exec *exec)
{
	const struct exec_strings *strings = &exec->strings;
	uint64_t quarter = task_rlimit(exec->task, RLIMIT_STACK) / 4;
	size_t pointers = (strings->argument_count + strings->variable_count) * sizeof(uint64_t);
	return strings->size + pointers >= MAX(MIN(quarter, MAX_ALLOWANCE), LEAST_ALLOWANCE) ? -E2BIG : 0;
}

static int reserve(struct exec_strings *strings, size_t room)
{
	if (strings->capacity - strings->size >= room)
		return 0;
	size_t capacity = MAX(MAX(strings->capacity * 2, FIRST_CAPACITY), strings->size + room);
	char *bytes = heap_resize(strings->bytes, capacity);
	if (!bytes)
		return -ENOMEM;
	strings->bytes = bytes;
	strings->capacity = capacity;
	return 0;
}

static int append(struct exec_strings *strings, const char *string)
{
	size_t size = strlen(string) + 1;
	int error = size > MAX_STRING_BYTES ? -E2BIG : reserve(strings, size);
	if (error)
		return error;
	memcpy(strings->bytes + strings->size, string, size);
	strings->size += size;
	return 0;
}

static int append_from_guest(struct exec_strings *strings, struct mm *mm, gaddr_t string)
{
	for (size_t room = 1;; room++) {
		int error = reserve(strings, room);
		if (error)
			return error;
		room = MIN(strings->capacity - strings->size, MAX_STRING_BYTES);
		ssize_t length = copy_string_in(mm, strings->bytes + strings->size, string, room);
		if (length >= 0) {
			strings->size += length + 1;
			return 0;
		}
		if (length != -ENAMETOOLONG)
			return (int)length;
		if (room == MAX_STRING_BYTES)
			return -E2BIG;
	}
}

static int gather_from_guest(struct exec *exec, gaddr_t vector, size_t *count)
{
	struct mm *mm = exec->task->mm;
	for (bool more = vector.va; more; vector = gaddr_add(vector, sizeof(gaddr_t))) {
		gaddr_t string;
		int error = copy_in(mm, &string, vector, sizeof string);
		if (error || !string.va)
			return error;
		++*count;
		error = append_from_guest(&exec->strings, mm, string);
		if (!error)
			error = check_size(exec);
		if (error)
			return error;
		fiber_yield_if_due();
	}
	return 0;
}

static int gather_from_sentry(struct exec *exec, const char *const *vector, size_t *count)
{
	int error = 0;
	for (; *vector && !error; vector++, ++*count)
		error = append(&exec->strings, *vector);
	return error ? error : check_size(exec);
}

/* Programs count on having a first argument, so Linux makes up an empty one. */
static int ensure_first_argument(struct exec_strings *strings)
{
	if (strings->argument_count)
		return 0;
	strings->argument_count = 1;
	return append(strings, "");
}

int exec_strings_from_guest(struct exec *exec, gaddr_t arguments, gaddr_t environment)
{
	int error = gather_from_guest(exec, arguments, &exec->strings.argument_count);
	if (!error)
		error = ensure_first_argument(&exec->strings);
	return error ? error : gather_from_guest(exec, environment, &exec->strings.variable_count);
}

int exec_strings_from_sentry(struct exec *exec, const char *const *arguments, const char *const *environment)
{
	int error = gather_from_sentry(exec, arguments, &exec->strings.argument_count);
	if (!error)
		error = ensure_first_argument(&exec->strings);
	return error ? error : gather_from_sentry(exec, environment, &exec->strings.variable_count);
}

static int replace_first_argument(struct exec *exec, const char *const *with, size_t count)
{
	struct exec_strings *strings = &exec->strings;
	size_t removed = strlen(strings->bytes) + 1, added = 0;
	for (size_t i = 0; i < count; i++)
		added += strlen(with[i]) + 1;
	int error = reserve(strings, added);
	if (error)
		return error;
	memmove(strings->bytes + added, strings->bytes + removed, strings->size - removed);
	char *at = strings->bytes;
	for (size_t i = 0; i < count; i++)
		at = stpcpy(at, with[i]) + 1;
	strings->size += added - removed;
	strings->argument_count += count - 1;
	return check_size(exec);
}

/* Only the first line counts. It may be cut short in the argument, but not in the interpreter's name. */
int exec_follow_script(struct exec *exec, const struct file_head *head)
{
	char line[SCRIPT_LINE_BYTES + 1] = {0};
	memcpy(line, head->bytes, SCRIPT_LINE_BYTES);
	if (line[0] != '#' || line[1] != '!')
		return -ENOEXEC;
	char *name = line + 2 + strspn(line + 2, " \t");
	char *name_end = name + strcspn(name, " \t\n");
	if (name_end == name || name_end == line + SCRIPT_LINE_BYTES)
		return -ENOEXEC;
	char *end = strchr(name, '\n');
	end = end ? end : line + SCRIPT_LINE_BYTES - 1;
	while (end[-1] == ' ' || end[-1] == '\t')
		end--;
	*end = '\0';
	const char *argument = name_end + strspn(name_end, " \t");
	*name_end = '\0';
	if (exec->name_dies_with_exec)
		return -ENOENT;

	const char *with[3] = {name};
	size_t count = 1;
	if (*argument)
		with[count++] = argument;
	with[count++] = exec->interpreter_name[0] ? exec->interpreter_name : exec->name;
	int error = replace_first_argument(exec, with, count);
	if (!error)
		memcpy(exec->interpreter_name, name, name_end - name + 1);
	return error;
}
