#include "sentry/exec/exec.h"

#include <stdio.h>
#include <string.h>
#include <sys/personality.h>

#include "fs/vfs/fdtable.h"
#include "fs/vfs/vfs.h"
#include "runtime/charge.h"
#include "sentry/debug/ptrace.h"
#include "sentry/mm/mm.h"
#include "sentry/task/lifecycle.h"

#define MAX_SCRIPTS_IN_A_CHAIN 5
#define SECURE_STACK_LIMIT (8UL << 20)
#define UNSAFE_PERSONALITY (READ_IMPLIES_EXEC | ADDR_NO_RANDOMIZE | ADDR_COMPAT_LAYOUT | MMAP_PAGE_ZERO)

static void close_file(struct exec *exec)
{
	if (exec->file)
		inode_allow_write(exec->file->inode);
	file_put(exec->file);
}

void exec_free(struct exec *exec)
{
	if (exec->fresh_context)
		context_destroy(exec->fresh_context);
	mm_put(exec->fresh_mm);
	cred_put(exec->cred);
	elf_free(&exec->interpreter);
	elf_free(&exec->program);
	heap_free(exec->strings.bytes);
	close_file(exec);
}

int exec_open(struct exec *exec, const struct path *start, const char *name, unsigned lookup_flags)
{
	struct file *file;
	int error = vfs_open_exec(start, name, lookup_flags, &file);
	if (error)
		return error;
	error = inode_deny_write(file->inode);
	if (error) {
		file_put(file);
		return error;
	}
	close_file(exec);
	exec->file = file;
	return 0;
}

/* Follows #! lines to the first file that has none, and reads its head. */
static int find_binary(struct exec *exec, struct file_head *head)
{
	for (int scripts = 0; scripts <= MAX_SCRIPTS_IN_A_CHAIN; scripts++) {
		int error = file_read_head(exec->file, head);
		if (error || head->bytes[0] != '#')
			return error;
		error = exec_follow_script(exec, head);
		if (!error)
			error = exec_open(exec, NULL, exec->interpreter_name, LOOKUP_FOLLOW);
		if (error)
			return error;
	}
	return -ELOOP;
}

static int prepare_interpreter(struct exec *exec, struct file_head *head)
{
	char name[PATH_MAX];
	int error = elf_interpreter(&exec->program, head, name);
	if (error || !name[0])
		return error;
	memcpy(exec->interpreter_name, name, strlen(name) + 1);
	AUTO_FILE struct file *file = NULL;
	error = vfs_open_exec(NULL, name, LOOKUP_FOLLOW, &file);
	if (!error)
		error = file_read_head(file, head);
	if (error)
		return error;
	if (head->size < sizeof(Elf64_Ehdr))
		return -EIO;
	error = elf_parse(&exec->interpreter, file, head);
	return error == -ENOEXEC ? -ELIBBAD : error;
}

int exec_prepare(struct exec *exec)
{
	struct file_head head;
	int error = find_binary(exec, &head);
	if (!error)
		error = elf_parse(&exec->program, exec->file, &head);
	if (!error)
		error = prepare_interpreter(exec, &head);
	if (!error)
		exec->interpreter_name[0] = '\0';
	return error;
}

/* The old program may have tampered with its host process, so a program that is trusted more gets a new one. */
static bool may_reuse_address_space(const struct exec *exec)
{
	const struct task *t = exec->task;
	return t->mm && !mm_is_shared(t->mm) && t->process->thread_count == 1 && !exec->is_secure &&
	       exec->is_readable && exec->cred->euid == t->cred->euid && exec->cred->egid == t->cred->egid &&
	       !(exec->cred->cap_permitted & ~t->cred->cap_permitted);
}

static int create_address_space(struct exec *exec)
{
	struct mm *mm;
	int error = mm_create(&mm);
	if (error)
		return error;
	exec->fresh_mm = mm;
	exec->fresh_context = context_create(mm_space(mm));
	return exec->fresh_context ? 0 : -ENOMEM;
}

static void enter_empty_address_space(struct exec *exec)
{
	struct task *t = exec->task;
	if (!exec->fresh_mm) {
		task_note_peak_memory(t);
		mm_reset(t->mm);
		return;
	}
	task_drop_address_space(t);
	t->mm = exec->fresh_mm;
	t->context = exec->fresh_context;
	exec->fresh_mm = NULL;
	exec->fresh_context = NULL;
}

static void take_identity(struct exec *exec)
{
	struct task *t = exec->task;
	struct mm_image *image = mm_image(t->mm);
	image->executable = file_get(exec->program.file);
	image->dumpable = exec->is_readable && t->cred->euid == t->cred->uid && t->cred->egid == t->cred->gid;
	task_set_cred(t, exec->cred);
	exec->cred = NULL;
	const char *slash = strrchr(exec->name, '/');
	memset(t->name, 0, sizeof t->name);
	snprintf(t->name, sizeof t->name, "%.*s", TASK_NAME_BYTES - 1, slash ? slash + 1 : exec->name);
	t->personality &= ~READ_IMPLIES_EXEC;
	if (exec->is_secure) {
		struct rlimit *stack = &t->process->rlimits[RLIMIT_STACK];
		stack->rlim_cur = MIN(stack->rlim_cur, SECURE_STACK_LIMIT);
		t->personality &= ~UNSAFE_PERSONALITY;
		t->parent_death_signal = 0;
	}
}

static int load_image(struct exec *exec)
{
	struct task *t = exec->task;
	struct process *process = t->process;
	process->has_execed = true;
	process->exit_signal = SIGCHLD;
	process->barriers = 0;
	bool was_dumpable = task_is_dumpable(t);
	enter_empty_address_space(exec);
	/* That slept with the old cred. What was opened in /proc meanwhile must not reach the new program. */
	process->exec_count++;
	take_identity(exec);
	/* What was hidden stays so until the old program's descriptors are closed. */
	struct mm_image *image = mm_image(t->mm);
	int dumpable = image->dumpable;
	image->dumpable = dumpable && was_dumpable;
	task_set_program(t, exec->program.file);
	int error = exec_build_image(exec);
	if (!error)
		error = fdtable_unshare(&t->fds);
	if (error)
		return error;
	fdtable_close_on_exec(t->fds);
	image->dumpable = dumpable;
	return 0;
}

int exec_load(struct exec *exec)
{
	int error = exec_choose_cred(exec);
	if (!error)
		error = create_address_space(exec);
	return error ? error : load_image(exec);
}

static int pass_point_of_no_return(struct exec *exec)
{
	struct task *t = exec->task;
	int error = task_become_only_thread(t);
	/* While this slept, other threads may have given reasons not to gain privilege. */
	if (!error && exec->fresh_mm)
		error = exec_choose_cred(exec);
	if (!error)
		error = signal_exec(t);
	if (error)
		return error;
	task_release_waiters(t);
	return load_image(exec);
}

int exec_replace(struct exec *exec)
{
	struct task *t = exec->task;
	/* From here on nobody may start to trace the task: the choice of cred depends on who does. */
	t->is_changing_program = true;
	int error = exec_choose_cred(exec);
	if (!error && !may_reuse_address_space(exec))
		error = create_address_space(exec);
	pid_t former_tid = t->tid;
	if (!error) {
		refill_memory_reserve();
		error = pass_point_of_no_return(exec);
		if (error && !t->killed && t->starved)
			kill_for_memory(t->process);
		else if (error && !t->killed)
			process_kill(t->process, SIGSEGV);
	}
	t->is_changing_program = false;
	if (!error && t->tracee)
		ptrace_report_exec(t, former_tid);
	return error;
}
