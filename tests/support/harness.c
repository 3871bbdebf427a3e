#include "tests/support/harness.h"

#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_CASES = 4096, SECONDS_PER_CASE = 30 };

static struct test_case {
	const char *name;
	void (*run)(void);
	int (*helper)(int argc, char **argv);
} cases[MAX_CASES];
static int case_count;
static char binary[PATH_MAX];

/* Shared, so that a case's children count too. A helper has its own and reports through its status. */
static struct outcome {
	bool failed;
	char skipped[200];
} own_outcome, *outcome = &own_outcome;

static void add_case(struct test_case added)
{
	if (case_count == MAX_CASES)
		abort();
	cases[case_count++] = added;
}

void test_register(const char *name, void (*run)(void))
{
	add_case((struct test_case){.name = name, .run = run});
}

void test_register_helper(const char *name, int (*run)(int argc, char **argv))
{
	add_case((struct test_case){.name = name, .helper = run});
}

const char *test_binary(void)
{
	return binary;
}

void test_skip(const char *why)
{
	snprintf(outcome->skipped, sizeof outcome->skipped, "%s", why);
	_exit(0);
}

void test_fail(const char *file, int line, const char *format, ...)
{
	int error = errno;
	char message[1000];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(message, sizeof message, format, arguments);
	va_end(arguments);
	outcome->failed = true;
	dprintf(STDOUT_FILENO, "# %s:%d: %s (errno: %s)\n", file, line, message, strerror(error));
	errno = error;
}

void test_abandon(void)
{
	_exit(1);
}

bool test_equal(const char *file, int line, const char *what, long long got, long long want)
{
	if (got != want)
		test_fail(file, line, "%s is %lld (%#llx), not %lld (%#llx)", what, got, got, want, want);
	return got == want;
}

bool test_equal_text(const char *file, int line, const char *what, const char *got, const char *want)
{
	bool equal = got && strcmp(got, want) == 0;
	if (!equal)
		test_fail(file, line, "%s is \"%s\", not \"%s\"", what, got ? got : "(null)", want);
	return equal;
}

bool test_errno(const char *file, int line, const char *what, long long result, int want)
{
	bool equal = result == -1 && errno == want;
	if (!equal)
		test_fail(file, line, "%s gave %lld, not -1 with %s", what, result, strerrorname_np(want));
	return equal;
}

int test_wait(int pid)
{
	int status;
	while (waitpid(pid, &status, 0) < 0)
		if (errno != EINTR)
			return -1;
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
	(void)info, (void)type, (void)walk;
	remove(path);
	return 0;
}

static volatile pid_t running_case;

static void end_running_case(int signal)
{
	(void)signal;
	kill(running_case, SIGKILL);
}

/* Returns the case's status. */
static int run_in_child(const struct test_case *test, const char *folder)
{
	pid_t child = fork();
	if (child < 0)
		return -1;
	if (child == 0) {
		signal(SIGALRM, SIG_DFL);
		ASSERT(setpgid(0, 0) == 0 && chdir(folder) == 0);
		test->run();
		exit(0);
	}
	running_case = child;
	signal(SIGALRM, end_running_case);
	alarm(SECONDS_PER_CASE);
	/* The child stays unreaped until its group is gone, so the number cannot be reused. */
	siginfo_t info;
	while (waitid(P_PID, child, &info, WEXITED | WNOWAIT) < 0 && errno == EINTR)
		continue;
	alarm(0);
	kill(-child, SIGKILL);
	return test_wait(child);
}

static bool run_case(const struct test_case *test)
{
	char folder[] = "/tmp/glovebox-test-XXXXXX";
	*outcome = (struct outcome){0};
	int status = mkdtemp(folder) && chmod(folder, 0755) == 0 ? run_in_child(test, folder) : -1;
	nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
	if (status != 0 || outcome->failed) {
		dprintf(STDOUT_FILENO, "# status %d\nFAIL %s\n", status, test->name);
		return false;
	}
	if (outcome->skipped[0])
		dprintf(STDOUT_FILENO, "skip %s: %s\n", test->name, outcome->skipped);
	else
		dprintf(STDOUT_FILENO, "ok %s\n", test->name);
	return true;
}

static bool is_chosen(const char *name, int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (strncmp(name, argv[i], strlen(argv[i])) == 0)
			return true;
	return argc == 1;
}

static bool names_a_case(const char *prefix)
{
	for (int i = 0; i < case_count; i++)
		if (cases[i].run && strncmp(cases[i].name, prefix, strlen(prefix)) == 0)
			return true;
	dprintf(STDERR_FILENO, "no test's name starts with '%s'; --list shows them\n", prefix);
	return false;
}

static int run_helper(int argc, char **argv)
{
	for (int i = 0; i < case_count; i++) {
		if (cases[i].helper && strcmp(cases[i].name, argv[0]) == 0) {
			int status = cases[i].helper(argc, argv);
			return outcome->failed ? 1 : status;
		}
	}
	return 127;
}

int main(int argc, char **argv)
{
	if (readlink("/proc/self/exe", binary, sizeof binary - 1) < 0 && !realpath(argv[0], binary))
		binary[0] = '\0';
	if (argc > 2 && strcmp(argv[1], "--helper") == 0)
		return run_helper(argc - 2, argv + 2);
	outcome = mmap(NULL, sizeof *outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (outcome == MAP_FAILED)
		return 2;
	bool list = argc == 2 && strcmp(argv[1], "--list") == 0, passed = true;
	for (int i = 1; i < argc && !list; i++)
		if (!names_a_case(argv[i]))
			return 2;
	for (int i = 0; i < case_count; i++) {
		if (cases[i].run && list)
			dprintf(STDOUT_FILENO, "%s\n", cases[i].name);
		else if (cases[i].run && is_chosen(cases[i].name, argc, argv))
			passed &= run_case(&cases[i]);
	}
	return passed ? 0 : 1;
}
