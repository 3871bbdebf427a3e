/* A tracer's requests. */
#include "sentry/debug/ptrace.h"

#include <elf.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/ptrace.h>
#include <string.h>

#include "kernel/caller.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/x86/x86.h"

#define SUPPORTED_OPTIONS (PTRACE_O_MASK & ~PTRACE_O_SUSPEND_SECCOMP)
#define SYSCALL_TRAP (SIGTRAP | 0x80)

static int trace_me(struct task *t)
{
	struct process *parent = t->process->parent;
	struct task *tracer = task_find(t->pids, t->process->parent_tid);
	if (!tracer || tracer->process != parent || tracer->state != LIFE_RUNNING)
		tracer = process_live_thread(parent);
	if (t->tracee || process_is_init(parent))
		return -EPERM;
	if ((t->cred->cap_permitted & ~tracer->cred->cap_permitted) && !cred_capable(tracer->cred, CAP_SYS_PTRACE))
		return -EPERM;
	int error = ptrace_link(t, tracer);
	if (!error)
		t->tracee->tracer_is_privileged = cred_capable(t->cred, CAP_SYS_PTRACE);
	return error;
}

static int attach(struct task *t, struct task *target, bool seize, uint64_t options)
{
	if (target->process == t->process || !target->mm || target->tracee || !task_may_inspect(t, target, false))
		return -EPERM;
	if (target->is_changing_program) {
		fiber_yield();
		return -ERESTARTNOINTR;
	}
	int error = ptrace_link(target, t);
	if (error)
		return error;
	target->tracee->tracer_is_privileged = cred_capable(t->cred, CAP_SYS_PTRACE);
	target->tracee->is_seized = seize;
	target->tracee->options = options;
	if (!seize) {
		siginfo_t info = signal_info_from(NULL, SIGSTOP);
		signal_send_task(target, &info);
	}
	/* A job-control stop becomes the tracer's. */
	if (target->signals.stopped)
		fiber_wake(target->fiber);
	return 0;
}

static int word_out(struct task *t, gaddr_t to, uint64_t word)
{
	return copy_out(t->mm, to, &word, sizeof word);
}

static int access_memory(struct task *t, struct task *target, gaddr_t address, uint64_t *word, bool write)
{
	if (!task_is_dumpable(target) && !target->tracee->tracer_is_privileged)
		return -EIO;
	return mm_force_access(target->mm, address, word, sizeof *word, write) == sizeof *word ? 0 : -EIO;
}

static int access_register_set(struct task *t, struct task *target, unsigned set, gaddr_t vector, bool write)
{
	struct gvec buffer;
	if (copy_in(t->mm, &buffer, vector, sizeof buffer))
		return -EFAULT;
	if (buffer.size % sizeof(uint64_t))
		return -EINVAL;
	int error = x86_access_register_set(t, target, set, gaddr(buffer.base), &buffer.size, write);
	return error ? error : copy_out(t->mm, vector, &buffer, sizeof buffer);
}

static long get_syscall_info(struct task *t, struct task *target, size_t room, gaddr_t to)
{
	const struct user_regs_struct *regs = context_regs(target->context);
	const struct tracee *tracee = target->tracee;
	struct ptrace_syscall_info info;
	memset(&info, 0, sizeof info); /* padding too */
	info.arch = AUDIT_ARCH_X86_64;
	info.instruction_pointer = regs->rip;
	info.stack_pointer = regs->rsp;
	size_t size = offsetof(struct ptrace_syscall_info, entry);
	bool is_at_syscall = tracee->stop->has_info && tracee->stop->info.si_code == SYSCALL_TRAP;
	bool is_at_filter = tracee->stop->has_info && tracee->stop->info.si_code >> 8 == PTRACE_EVENT_SECCOMP;
	if (is_at_filter || (is_at_syscall && tracee->message == PTRACE_EVENTMSG_SYSCALL_ENTRY)) {
		const uint64_t args[6] = {regs->rdi, regs->rsi, regs->rdx, regs->r10, regs->r8, regs->r9};
		info.op = is_at_filter ? PTRACE_SYSCALL_INFO_SECCOMP : PTRACE_SYSCALL_INFO_ENTRY;
		info.seccomp.ret_data = tracee->message;
		info.entry.nr = regs->orig_rax;
		memcpy(info.entry.args, args, sizeof args);
		size += sizeof info.entry + (is_at_filter ? sizeof info.seccomp.ret_data : 0);
	} else if (is_at_syscall) {
		info.op = PTRACE_SYSCALL_INFO_EXIT;
		info.exit.rval = (int64_t)regs->rax;
		info.exit.is_error = regs->rax > -PAGE_BYTES;
		size = offsetof(struct ptrace_syscall_info, exit.is_error) + sizeof info.exit.is_error;
	}
	return copy_out(t->mm, to, &info, MIN(size, room)) ? -EFAULT : (long)size;
}

static int access_signal_info(struct task *t, struct trace_stop *stop, gaddr_t buffer, bool write)
{
	siginfo_t info;
	if (!stop->has_info)
		return -EINVAL;
	if (!write)
		return copy_out(t->mm, buffer, &stop->info, sizeof info);
	if (copy_in(t->mm, &info, buffer, sizeof info))
		return -EFAULT;
	stop->info = info;
	return 0;
}

static int set_signal_mask(struct task *t, struct task *target, size_t size, gaddr_t from)
{
	sigmask_t mask;
	int error = signal_mask_in(t, &mask, from, size);
	if (!error)
		signal_set_mask(target, mask);
	return error;
}

static int resume(struct task *target, unsigned mode, uint64_t signal)
{
	if (signal > SIGNAL_COUNT)
		return -EIO;
	target->tracee->mode = mode;
	ptrace_resume(target, (int)signal);
	return 0;
}

static int listen_for_events(struct task *target)
{
	struct tracee *tracee = target->tracee;
	if (!tracee->is_seized || !tracee->stop->has_info || tracee->stop->info.si_code >> 8 != PTRACE_EVENT_STOP)
		return -EIO;
	tracee->stop->listening = true;
	if (tracee->wants_event_stop)
		ptrace_resume(target, 0);
	return 0;
}

static long control(struct task *target, long request, uint64_t data)
{
	switch (request) {
	case PTRACE_CONT:
		return resume(target, TRACE_RUN, data);
	case PTRACE_SYSCALL:
		return resume(target, TRACE_SYSCALLS, data);
	case PTRACE_SINGLESTEP:
		return resume(target, TRACE_STEP, data);
	case PTRACE_SYSEMU:
		return resume(target, TRACE_EMULATE, data);
	case PTRACE_SYSEMU_SINGLESTEP:
		return resume(target, TRACE_EMULATE | TRACE_STEP, data);
	case PTRACE_LISTEN:
		return listen_for_events(target);
	case PTRACE_DETACH:
		if (resume(target, TRACE_RUN, data))
			return -EIO;
		ptrace_detach(target);
		return 0;
	case PTRACE_SETOPTIONS:
	case PTRACE_OLDSETOPTIONS:
		if (data & ~(uint64_t)SUPPORTED_OPTIONS)
			return -EINVAL;
		target->tracee->options = data;
		return 0;
	default:
		note_unsupported("ptrace request %#lx", request);
		return -EIO;
	}
}

static long serve_stopped(struct task *t, struct task *target, long request, uint64_t address, uint64_t data)
{
	uint64_t word;
	int error;
	uint64_t whole = UINT64_MAX; /* the size of a register set that is copied whole */
	switch (request) {
	case PTRACE_PEEKTEXT:
	case PTRACE_PEEKDATA:
		error = access_memory(t, target, gaddr(address), &word, false);
		return error ? error : word_out(t, gaddr(data), word);
	case PTRACE_POKETEXT:
	case PTRACE_POKEDATA:
		return access_memory(t, target, gaddr(address), &data, true);
	case PTRACE_PEEKUSR:
		error = x86_access_user_area(target, address, &word, false);
		return error ? error : word_out(t, gaddr(data), word);
	case PTRACE_POKEUSR:
		return x86_access_user_area(target, address, &data, true);
	case PTRACE_GETREGS:
	case PTRACE_SETREGS:
		return x86_access_register_set(t, target, NT_PRSTATUS, gaddr(data), &whole, request == PTRACE_SETREGS);
	case PTRACE_GETFPREGS:
	case PTRACE_SETFPREGS:
		return x86_access_register_set(t, target, NT_PRFPREG, gaddr(data), &whole, request == PTRACE_SETFPREGS);
	case PTRACE_GETREGSET:
	case PTRACE_SETREGSET:
		return access_register_set(t, target, address, gaddr(data), request == PTRACE_SETREGSET);
	case PTRACE_GETSIGINFO:
	case PTRACE_SETSIGINFO:
		return access_signal_info(t, target->tracee->stop, gaddr(data), request == PTRACE_SETSIGINFO);
	case PTRACE_GETSIGMASK:
		return address == sizeof(sigmask_t) ? word_out(t, gaddr(data), target->signals.blocked) : -EINVAL;
	case PTRACE_SETSIGMASK:
		return set_signal_mask(t, target, address, gaddr(data));
	case PTRACE_GETEVENTMSG:
		return word_out(t, gaddr(data), target->tracee->message);
	case PTRACE_GET_SYSCALL_INFO:
		return get_syscall_info(t, target, address, gaddr(data));
	default:
		return control(target, request, data);
	}
}

SYSCALL(ptrace, long, request, pid_t, tid, uint64_t, address, uint64_t, data)
{
	if (request == PTRACE_TRACEME)
		return trace_me(t);
	struct task *target = task_find(t->pids, tid);
	if (!target)
		return -ESRCH;
	if (request == PTRACE_ATTACH)
		return attach(t, target, false, 0);
	if (request == PTRACE_SEIZE)
		return address || (data & ~(uint64_t)SUPPORTED_OPTIONS) ? -EIO : attach(t, target, true, data);
	const struct tracee *tracee = target->tracee;
	if (!tracee || tracee->tracer != t)
		return -ESRCH;
	if (request == PTRACE_KILL) {
		process_kill(target->process, SIGKILL);
		return 0;
	}
	if (request == PTRACE_INTERRUPT) {
		if (tracee->is_seized)
			ptrace_interrupt(target);
		return tracee->is_seized ? 0 : -EIO;
	}
	if (!tracee->stop || tracee->stop->listening)
		return -ESRCH;
	return serve_stopped(t, target, request, address, data);
}
