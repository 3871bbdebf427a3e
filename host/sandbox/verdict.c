#include "host/sandbox/verdict.h"

#include <signal.h>
#include <sys/wait.h>

#include "lib/log.h"

#define EXIT_KILLED (EXIT_SIGNAL_BASE + SIGKILL)

struct amount {
	double number;
	const char *unit;
};

static struct amount amount_of(uint64_t bytes)
{
	static const char *const units[] = {" bytes", "K", "M", "G"};
	size_t power = 0;
	while (power + 1 < ARRAY_SIZE(units) && bytes >> 10 * (power + 1))
		power++;
	return (struct amount){(double)bytes / (double)(1ULL << 10 * power), units[power]};
}

static struct verdict judge_exit(const struct sandbox_config *config, const struct reply_exit *end)
{
	int status = (int)end->wait_status;
	struct verdict verdict = {WEXITSTATUS(status), "exited"};
	if (WIFSIGNALED(status))
		verdict = (struct verdict){EXIT_SIGNAL_BASE + WTERMSIG(status), "signaled"};
	/* A shell passes on the status of a child that was killed. */
	if (end->killed_for_memory || (end->memory_kills && verdict.exit_code == EXIT_KILLED)) {
		struct amount limit = amount_of(config->memory_bytes);
		verdict = (struct verdict){EXIT_KILLED, "memory"};
		problem_set(&verdict.why, "killed: out of memory at %g%s; raise --memory", limit.number, limit.unit);
	}
	return verdict;
}

struct verdict verdict_reach(const struct sandbox_config *config, const struct outcome *outcome,
			     const struct guest_process *process, int interrupted_by)
{
	struct verdict verdict = {outcome->problem.exit_code ? outcome->problem.exit_code : EXIT_GLOVEBOX_FAILED,
				  "failed"};
	if (outcome->ending == ENDING_TIMEOUT) {
		verdict = (struct verdict){EXIT_TIMED_OUT, "timeout"};
		problem_set(&verdict.why, "timed out after %gs; raise --timeout, or lift it with 0",
			    (double)config->timeout / NS_PER_SEC);
	} else if (outcome->ending == ENDING_CPU_TIME) {
		verdict = (struct verdict){EXIT_KILLED, "cpu-time"};
		problem_set(&verdict.why,
			    "killed: more than %gs of processor time; raise --cpu-time, or lift it with 0",
			    (double)config->cpu_time / NS_PER_SEC);
	} else if (outcome->ending == ENDING_OUTPUT) {
		struct amount limit = amount_of(config->max_output_bytes);
		verdict = (struct verdict){EXIT_KILLED, "output"};
		problem_set(&verdict.why, "killed: more than %g%s of output; raise --max-output, or lift it with 0",
			    limit.number, limit.unit);
	} else if (outcome->ending == ENDING_INTERRUPTED && interrupted_by) {
		verdict = (struct verdict){EXIT_SIGNAL_BASE + interrupted_by, "signaled"};
	} else if (outcome->ending == ENDING_INTERRUPTED && !outcome->problem.exit_code) {
		verdict = (struct verdict){0, "destroyed"};
	} else if (outcome->ending == ENDING_NONE && process && process->exited) {
		verdict = judge_exit(config, &process->end);
	}
	return verdict;
}
