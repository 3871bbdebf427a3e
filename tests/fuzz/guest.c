#include "tests/fuzz/guest.h"

#include <elf.h>
#include <stdlib.h>

#include "fs/dev/devices.h"
#include "fs/memfs/memfs.h"
#include "fs/root/rootfs.h"
#include "lib/log.h"
#include "runtime/charge.h"
#include "sentry/exec/spawn.h"
#include "sentry/mm/mm.h"
#include "sentry/procfs/procfs.h"
#include "sentry/syscalls/table.h"
#include "sentry/tty/console.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/teardown.h"

enum { MAX_TASKS = 12, MAX_ROUNDS_TO_DIE = 4, CODE_ADDRESS = 0x400000 };

static struct sandbox {
	struct mount_namespace *mounts;
	struct pid_namespace *pids;
	struct uts_namespace *uts;
} sandbox;
static uint64_t data_used;

long guest_call_with(const uint64_t number_and_args[7])
{
	return syscall_dispatch(current_task(), (long)number_and_args[0], number_and_args + 1);
}

uint64_t guest_bytes(const void *bytes, size_t size)
{
	if (size > GUEST_DATA_BYTES / 2 - data_used)
		data_used = 0;
	uint64_t address = GUEST_DATA + data_used;
	data_used += align_up(size, 8);
	/* The guest may have unmapped it, and then passes a bad address. */
	(void)!copy_out(current_task()->mm, gaddr(address), bytes, size);
	return address;
}

void guest_rewind_data(void)
{
	data_used = 0;
}

uint64_t guest_text(const char *text)
{
	return guest_bytes(text, strlen(text) + 1);
}

void guest_add_file(const char *path, const void *bytes, size_t size)
{
	AUTO_FILE struct file *file = NULL;
	FUZZ_CHECK(vfs_open(NULL, path, O_WRONLY | O_CREAT, 0777, &file) == 0);
	FUZZ_CHECK(!size || file_write_at(file, bytes, size, 0) == size);
}

struct cursor guest_program(void)
{
	static const struct {
		Elf64_Ehdr header;
		Elf64_Phdr code, data;
	} program = {
		{ELFMAG, ET_EXEC, EM_X86_64, .e_entry = CODE_ADDRESS, .e_phoff = sizeof(Elf64_Ehdr),
		 .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 2},
		{PT_LOAD, PF_R | PF_X, .p_vaddr = CODE_ADDRESS, .p_filesz = sizeof(Elf64_Ehdr), .p_memsz = PAGE_BYTES},
		{PT_LOAD, PF_R | PF_W, .p_vaddr = GUEST_DATA, .p_memsz = GUEST_DATA_BYTES},
	};
	return cursor_over(&program, sizeof program);
}

static void print_trace(const char *line, size_t length)
{
	log_line("%.*s", (int)length - 1, line);
}

static void make_root(void)
{
	AUTO_PATH struct path dev = {0};
	FUZZ_CHECK(!rootfs_create(&sandbox.mounts) && !rootfs_add_directory("/tmp", 01777));
	FUZZ_CHECK(!devices_register() && !rootfs_mount_memory("/dev", 0755, 0));
	FUZZ_CHECK(!vfs_lookup(NULL, "/dev", 0, &dev) && !devices_populate(&dev));
	FUZZ_CHECK(!devpts_mount("/dev/pts") && !procfs_mount("/proc") && !sysfs_mount("/sys"));
}

void guest_boot(void)
{
	charge_set_limit(GUEST_MEMORY_LIMIT);
	memory_pressure_init();
	memfs_set_disk_limit(GUEST_MEMORY_LIMIT / 4);
	FUZZ_CHECK(!pool_init(GUEST_MEMORY_LIMIT) && !platform_start("trap", false, -1) && !mm_init());
	tasks_configure(&(struct task_settings){MAX_TASKS, 2, getenv("FUZZ_TRACE") ? print_trace : NULL});
	sandbox.uts = uts_namespace_create("fuzz");
	sandbox.pids = pid_namespace_create(sandbox.uts);
	make_root();
	machine_mark_baseline();
	guest_add_file(GUEST_PROGRAM, guest_program().at, guest_program().left);
}

static void ignore_exit(struct process *process, void *argument)
{
}

int guest_start_program(const char *path)
{
	struct spawn_request request = {
		.arguments = (const char *[]){path, "argument", NULL},
		.environment = (const char *[]){"NAME=value", NULL},
		.cred = cred_create(0, 0, NULL, 0),
		.fs = fs_context_create(sandbox.mounts),
		.mounts = sandbox.mounts,
		.pids = sandbox.pids,
		.uts = sandbox.uts,
		.leads_session = true,
		.on_exit = ignore_exit,
	};
	struct spawn_result result = {0};
	int error = request.cred && request.fs ? spawn(&request, &result) : -ENOMEM;
	process_put(result.process);
	fs_context_put(request.fs);
	cred_put(request.cred);
	return error;
}

static void signal_all(int signal)
{
	for (struct process *process = NULL; (process = process_next_anywhere(process));)
		if (process->state == LIFE_RUNNING)
			signal_process(process, signal);
}

static void kill_all(void)
{
	for (int round = 0; task_totals()->tasks; round++) {
		if (round == MAX_ROUNDS_TO_DIE)
			fuzz_fail("%u tasks outlive SIGKILL", task_totals()->tasks);
		signal_all(SIGKILL);
		machine_pause(NS_PER_SEC);
	}
}

static bool makes_progress(const struct cursor *input, ktime_t timeout)
{
	size_t left = input->left;
	machine_pause(timeout);
	return input->left != left;
}

void guest_run_input(const struct cursor *input)
{
	while (input->left && guest_start_program(GUEST_PROGRAM) == 0) {
		size_t left = input->left;
		while (input->left && task_totals()->tasks) {
			if (makes_progress(input, NS_PER_MS) || makes_progress(input, 100 * NS_PER_SEC))
				continue;
			signal_all(SIGCONT);
			signal_all(SIGUSR1);
			if (!makes_progress(input, NS_PER_MS))
				break;
		}
		kill_all();
		if (input->left == left)
			return;
	}
}

void guest_shut_down(void)
{
	charge_set_limit(2 * GUEST_MEMORY_LIMIT);
	kill_all();
	teardown_sandbox(sandbox.mounts, sandbox.pids);
	machine_pause(1000 * NS_PER_SEC); /* Closed connections linger. */
	machine_check_baseline();
}
