#include <capstone/capstone.h>
#include <string.h>
#include <sys/wait.h>

#include "lib/log.h"
#include "runtime/clock.h"
#include "sentry/debug/backtrace.h"
#include "sentry/debug/image.h"
#include "sentry/debug/unwind.h"
#include "sentry/task/dispatch.h"
#include "sentry/task/task.h"

#define MAX_INSTRUCTION_BYTES 15
#define MAX_TIMEOUT_THREADS 3
#define FREEZE_TIMEOUT (100 * NS_PER_MS)
/* Crashes of processes that the user did not start get one part in this many of the sentry's time. */
#define CHILD_CRASH_SHARE 10
#define SHELL_SIGNAL_STATUS 128

static struct {
	int signal;
	struct text text;
	ktime_t next_child_crash;
} note;

static void append_instruction(struct mm *mm, uint64_t address, struct text *out)
{
	uint8_t code[MAX_INSTRUCTION_BYTES];
	size_t size = mm_force_access(mm, gaddr(address), code, sizeof code, false);
	csh decoder;
	cs_insn *instruction;
	if (!size || cs_open(CS_ARCH_X86, CS_MODE_64, &decoder) != CS_ERR_OK)
		return;
	if (cs_disasm(decoder, code, size, address, 1, &instruction)) {
		text_printf(out, "  instruction: %s%s%s\n", instruction->mnemonic, *instruction->op_str ? " " : "",
			    instruction->op_str);
		cs_free(instruction, 1);
	}
	cs_close(&decoder);
}

static void append_frame(struct mm *mm, size_t depth, uint64_t address, struct text *out)
{
	/* A return address may lie past the end of its function; the call does not. */
	uint64_t within = depth ? address - 1 : address;
	struct image image;
	text_printf(out, "  #%zu %#lx ", depth, address);
	if (image_open(&image, mm, within))
		image_describe(&image, within, out);
	else
		text_printf(out, "is not mapped");
	image_close(&image);
	text_printf(out, "\n");
}

/* t is not in the guest. It may go on, or exit, while this sleeps. */
static void append_position(struct task *t, bool with_instruction, struct text *out)
{
	struct user_regs_struct regs = *context_regs(t->context);
	struct mm *mm = mm_get(t->mm);
	if (with_instruction)
		append_instruction(mm, regs.rip, out);
	uint64_t frames[UNWIND_MAX_FRAMES];
	size_t count = unwind_guest(mm, &regs, frames);
	for (size_t depth = 0; depth < count; depth++)
		append_frame(mm, depth, frames[depth], out);
	mm_put(mm);
}

static void append_identity(const struct task *t, struct text *out)
{
	if (t->tid != t->process->pid)
		text_printf(out, "thread %d of ", t->tid);
	text_printf(out, "process %d (", t->process->pid);
	text_append_escaped(out, t->name, strnlen(t->name, sizeof t->name));
	text_printf(out, ")");
}

static void log_text(const struct text *text)
{
	for (const char *line = text->bytes, *end; line && (end = strchr(line, '\n')); line = end + 1)
		log_line("%.*s", (int)(end - line), line);
}

static bool is_exception(const siginfo_t *info)
{
	return info->si_code > 0 && info->si_signo != SIGABRT;
}

/* A fault, or one that a handler passed on with raise, or abort. */
static bool is_own_doing(const struct task *t, const siginfo_t *info)
{
	const sigmask_t crashes = SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) |
				  SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGABRT);
	return SIGNAL_BIT(info->si_signo) & crashes &&
	       (is_exception(info) || (info->si_code == SI_TKILL && info->si_pid == t->process->pid));
}

static void append_cause(const siginfo_t *info, struct text *out)
{
	int signal = info->si_signo, code = info->si_code;
	uint64_t address = (uintptr_t)info->si_addr;
	text_printf(out, " died of SIG%s", sigabbrev_np(signal));
	if (signal == SIGSEGV && code == SEGV_MAPERR)
		text_printf(out, ": address 0x%lx is not mapped", address);
	else if (signal == SIGSEGV && code == SEGV_ACCERR)
		text_printf(out, ": address 0x%lx does not allow that access", address);
	else if (signal == SIGBUS && code == BUS_ADRERR)
		text_printf(out, ": the mapped file has no page for address 0x%lx", address);
	else if (signal == SIGFPE && code == FPE_INTDIV)
		text_printf(out, ": integer division by zero, or overflow");
	text_printf(out, "\n");
}

void backtrace_note_crash(struct task *t, const siginfo_t *info)
{
	if (!is_own_doing(t, info))
		return;
	text_free(&note.text);
	note.signal = 0;
	ktime_t began = clock_monotonic();
	if (!t->process->on_exit && began < note.next_child_crash)
		return;
	struct text text = {0};
	append_identity(t, &text);
	append_cause(info, &text);
	append_position(t, is_exception(info), &text);
	text_free(&note.text);
	note.text = text;
	note.signal = info->si_signo;
	note.next_child_crash = began + (clock_monotonic() - began) * CHILD_CRASH_SHARE;
}

void backtrace_at_exit(const struct process *process)
{
	int status = process->exit_status;
	int signal = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - SHELL_SIGNAL_STATUS;
	if (!process->on_exit || signal != note.signal)
		return;
	log_text(&note.text);
	text_free(&note.text);
	note.signal = 0;
}

/* A thread that waits for a child says less than that child does. */
static int interest(const struct task *t)
{
	if (t->in_guest || (t->syscall == NOT_IN_SYSCALL && !t->signals.stopped))
		return 3;
	if (!list_empty(&t->process->children))
		return 0;
	return t == t->process->leader ? 2 : 1;
}

static bool is_examinable(const struct task *t)
{
	return t->context && t->mm && t->fiber && !t->killed;
}

/* Returns how many it chose, each with a reference. */
static size_t choose_threads(struct pid_namespace *pids, struct task *chosen[MAX_TIMEOUT_THREADS])
{
	size_t count = 0;
	for (int wanted = 3; wanted >= 0 && !count; wanted--)
		for (struct task *t = task_next(pids, 0); t && count < MAX_TIMEOUT_THREADS; t = task_next(pids, t->tid))
			if (is_examinable(t) && interest(t) == wanted)
				chosen[count++] = task_get(t);
	return count;
}

/* Returns false if the thread will not leave the guest. */
static bool freeze(struct task *t)
{
	t->signals.frozen = true;
	if (t->in_guest)
		signal_interrupt(t);
	ktime_t deadline = deadline_after(FREEZE_TIMEOUT);
	while (t->in_guest && clock_monotonic() < deadline && fiber_sleep(deadline_after(NS_PER_MS)) != -ERESTARTSYS)
		continue;
	return !t->in_guest;
}

static void log_position(struct task *t)
{
	if (!freeze(t) || !is_examinable(t))
		return;
	const struct syscall_description *call = syscall_describe(t->syscall);
	AUTO_TEXT struct text text = {0};
	append_identity(t, &text);
	if (call)
		text_printf(&text, " was waiting in %s\n", call->name);
	else
		text_printf(&text, " was %s\n", t->signals.stopped ? "stopped" : "running");
	append_position(t, !call && !t->signals.stopped, &text);
	log_text(&text);
}

void backtrace_log_timeout(struct pid_namespace *pids)
{
	struct task *chosen[MAX_TIMEOUT_THREADS];
	size_t count = choose_threads(pids, chosen);
	for (size_t i = 0; i < count; i++) {
		log_position(chosen[i]);
		task_put(chosen[i]);
	}
}
