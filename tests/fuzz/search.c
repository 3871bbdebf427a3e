/* Stands between libFuzzer and a fuzzer: confines it, and counts its budget and its hangs in processor time. */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "tests/fuzz/cage.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_SECONDS_PER_INPUT = 20 };

int __llvm_profile_write_file(void);
__attribute__((weak)) int __real_LLVMFuzzerInitialize(int *argc, char ***argv);
int __wrap_LLVMFuzzerInitialize(int *argc, char ***argv);
int __real_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int __wrap_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static volatile sig_atomic_t seconds_on_input;
static long budget_seconds;
static unsigned long executions;

static void count_second(int signal)
{
	if (++seconds_on_input > MAX_SECONDS_PER_INPUT)
		fuzz_fail("one input has taken %d seconds", MAX_SECONDS_PER_INPUT);
}

int __wrap_LLVMFuzzerInitialize(int *argc, char ***argv)
{
	if (!cage_enter(*argc, *argv))
		errx(EXIT_FAILURE, "fuzzing needs both user namespaces and Landlock, to keep its inputs off this host");
	const char *budget = getenv("FUZZ_SECONDS");
	budget_seconds = budget ? strtol(budget, NULL, 10) : 0;
	sigaction(SIGPROF, &(struct sigaction){.sa_handler = count_second, .sa_flags = SA_RESTART}, NULL);
	setitimer(ITIMER_PROF, &(struct itimerval){.it_interval.tv_sec = 1, .it_value.tv_sec = 1}, NULL);
	return __real_LLVMFuzzerInitialize ? __real_LLVMFuzzerInitialize(argc, argv) : 0;
}

static void finish_if_due(void)
{
	long seconds = clock() / CLOCKS_PER_SEC;
	if (!budget_seconds || seconds < budget_seconds)
		return;
	fprintf(stderr, "finished: %ld processor seconds, %lu executions\n", seconds, executions);
	_exit(__llvm_profile_write_file() ? EXIT_FAILURE : EXIT_SUCCESS);
}

int __wrap_LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (seconds_on_input)
		finish_if_due();
	seconds_on_input = 0;
	executions++;
	return __real_LLVMFuzzerTestOneInput(data, size);
}
