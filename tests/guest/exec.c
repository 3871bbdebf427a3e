/* exec: ELF files whole and broken, scripts, arguments, and what survives. */
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <xmmintrin.h>

#include "tests/guest/children.h"

#define TINY_STATUS 42
#define EXEC_FAILED 200 /* plus errno, as an exit status */

static char *const no_strings[] = {NULL};

static void write_program(const char *name, const void *bytes, size_t size)
{
	unlink(name);
	int fd = open(name, O_WRONLY | O_CREAT, 0755);
	ASSERT_EQ(write(fd, bytes, size), size);
	close(fd);
}

static void write_script(const char *name, const char *text)
{
	write_program(name, text, strlen(text));
}

/* Returns the program's status, or exec's errno, negated. */
static int run(const char *name, char *const *arguments)
{
	struct gate gate = gate_create();
	pid_t child = CHILD({
		setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
		execve(name, arguments, no_strings);
		gate_open(gate, errno);
		_exit(EXEC_FAILED);
	});
	int status = test_wait(child);
	if (status == EXEC_FAILED)
		status = -gate_await(gate);
	close(gate.ends[0]);
	close(gate.ends[1]);
	return status;
}

struct tiny_elf {
	Elf64_Ehdr header;
	Elf64_Phdr load, extra;
	unsigned char code[16];
	char interpreter[16];
};

static struct tiny_elf tiny_elf(uint16_t type)
{
	uint64_t base = type == ET_EXEC ? 0x400000 : 0;
	return (struct tiny_elf){
		.header = {{0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
			   .e_type = type,
			   .e_machine = EM_X86_64,
			   .e_entry = base + offsetof(struct tiny_elf, code),
			   .e_phoff = offsetof(struct tiny_elf, load),
			   .e_phentsize = sizeof(Elf64_Phdr),
			   .e_phnum = 2},
		.load = {PT_LOAD, PF_R | PF_X, 0, base, base, sizeof(struct tiny_elf), sizeof(struct tiny_elf), 4096},
		/* mov $TINY_STATUS, %edi; mov $SYS_exit, %eax; syscall */
		.code = {0xbf, TINY_STATUS, 0, 0, 0, 0xb8, SYS_exit, 0, 0, 0, 0x0f, 0x05},
		.interpreter = "./loader",
	};
}

static struct tiny_elf tiny_dynamic_elf(void)
{
	struct tiny_elf elf = tiny_elf(ET_DYN);
	elf.extra =
		(Elf64_Phdr){PT_INTERP, PF_R, offsetof(struct tiny_elf, interpreter), .p_filesz = sizeof "./loader"};
	return elf;
}

static int run_elf(struct tiny_elf elf)
{
	write_program("program", &elf, sizeof elf);
	return run("./program", no_strings);
}

#define RUN_CHANGED(start, change) \
	({ \
		struct tiny_elf elf = (start); \
		change; \
		run_elf(elf); \
	})

TEST(exec_runs_fixed_and_position_independent_programs)
{
	EXPECT_EQ(run_elf(tiny_elf(ET_EXEC)), TINY_STATUS);
	EXPECT_EQ(run_elf(tiny_elf(ET_DYN)), TINY_STATUS);
	EXPECT_EQ(RUN_CHANGED(tiny_elf(ET_DYN), elf.load.p_align = 1 << 21), TINY_STATUS);
}

TEST(exec_starts_in_the_interpreter)
{
	struct tiny_elf loader = tiny_elf(ET_DYN);
	loader.code[1] = 7;
	EXPECT_EQ(run_elf(tiny_dynamic_elf()), -ENOENT);
	write_program("loader", &loader, sizeof loader);
	EXPECT_EQ(run_elf(tiny_dynamic_elf()), 7);
	loader.header.e_ident[1] = 'X';
	write_program("loader", &loader, sizeof loader);
	EXPECT_EQ(run_elf(tiny_dynamic_elf()), -ELIBBAD);
	EXPECT_EQ(RUN_CHANGED(tiny_dynamic_elf(), elf.extra.p_filesz--), -ENOEXEC);
	EXPECT_EQ(RUN_CHANGED(tiny_dynamic_elf(), elf.extra.p_filesz = 1 << 20), -ENOEXEC);
}

TEST(exec_refuses_broken_headers)
{
	struct tiny_elf whole = tiny_elf(ET_EXEC);
	EXPECT_EQ(RUN_CHANGED(whole, elf.header.e_ident[3] = 'G'), -ENOEXEC);
	EXPECT_EQ(RUN_CHANGED(whole, elf.header.e_type = ET_REL), -ENOEXEC);
	EXPECT_EQ(RUN_CHANGED(whole, elf.header.e_machine = EM_NUM), -ENOEXEC);
	EXPECT_EQ(RUN_CHANGED(whole, elf.header.e_phentsize++), -ENOEXEC);
	EXPECT_EQ(RUN_CHANGED(whole, elf.header.e_phnum = 0), -ENOEXEC);
	EXPECT_EQ(RUN_CHANGED(whole, elf.header.e_phnum = UINT16_MAX), -ENOEXEC);
	EXPECT_EQ(RUN_CHANGED(whole, elf.header.e_phoff = 1 << 20), -ENOEXEC);
	EXPECT_EQ(RUN_CHANGED(whole, elf.header.e_phoff = UINT64_MAX - 8), -ENOEXEC);
	for (size_t size = 0; size < offsetof(struct tiny_elf, code); size += 25) {
		write_program("program", &whole, size);
		EXPECT_EQ(run("./program", no_strings), -ENOEXEC);
	}
}

/* Linux finds these only once the old program is gone, and then kills the process. */
static bool is_refused(int status)
{
	return status == -ENOEXEC || status == 128 + SIGSEGV || status == 128 + SIGBUS;
}

TEST(exec_never_runs_broken_segments)
{
	struct tiny_elf whole = tiny_elf(ET_EXEC);
	EXPECT(is_refused(RUN_CHANGED(whole, elf.load.p_memsz = 1)));
	EXPECT(is_refused(RUN_CHANGED(whole, elf.load.p_memsz = UINT64_MAX)));
	EXPECT(is_refused(RUN_CHANGED(whole, elf.load.p_vaddr = 0xffff800000000000)));
	EXPECT(is_refused(RUN_CHANGED(whole, elf.load.p_offset = 1 << 20)));
	EXPECT(is_refused(RUN_CHANGED(whole, elf.load.p_type = PT_NOTE)));
	EXPECT(is_refused(RUN_CHANGED(whole, elf.header.e_entry = UINT64_MAX)));
}

TEST(exec_checks_the_file)
{
	struct tiny_elf elf = tiny_elf(ET_EXEC);
	write_program("program", &elf, sizeof elf);
	EXPECT_EQ(run("./absent", no_strings), -ENOENT);
	EXPECT_EQ(run("", no_strings), -ENOENT);
	EXPECT_EQ(run(".", no_strings), -EACCES);
	EXPECT_EQ(run("./program/below", no_strings), -ENOTDIR);
	int writer = open("program", O_WRONLY);
	EXPECT_EQ(run("./program", no_strings), -ETXTBSY);
	close(writer);
	ASSERT_EQ(chmod("program", 0644), 0);
	EXPECT_EQ(run("./program", no_strings), -EACCES);
}

TEST(exec_keeps_writers_from_a_running_program)
{
	struct tiny_elf elf = tiny_elf(ET_EXEC);
	elf.code[6] = SYS_pause;
	write_program("program", &elf, sizeof elf);
	int ends[2];
	ASSERT_EQ(pipe2(ends, O_CLOEXEC), 0);
	pid_t child = CHILD(execl("./program", "program", NULL));
	close(ends[1]);
	EXPECT_EQ(read(ends[0], ends, 1), 0);
	EXPECT_ERRNO(open("program", O_WRONLY), ETXTBSY);
	end_child(child);
	EXPECT(open("program", O_WRONLY) >= 0);
}

TEST_HELPER(exec_record)
{
	FILE *record = fopen("record", "w");
	for (int i = 0; i < argc; i++)
		fprintf(record, "<%s>", argv[i]);
	return fclose(record);
}

static void expect_record(const char *want)
{
	char got[256] = {0};
	int fd = open("record", O_RDONLY);
	EXPECT(read(fd, got, sizeof got - 1) > 0);
	EXPECT_STREQ(got, want);
}

/* A script named after the helper hands its own name to the harness. */
static void write_recording_script(void)
{
	ASSERT_EQ(symlink(test_binary(), "tests"), 0);
	write_script("exec_record", "#! \t./tests \t--helper \t\nignored\n");
}

TEST(exec_passes_a_script_to_its_interpreter)
{
	write_recording_script();
	EXPECT_EQ(run("exec_record", (char *[]){"dropped", "a b", "", NULL}), 0);
	expect_record("<exec_record><a b><>");
	write_script("outer", "#!exec_record one  argument ");
	EXPECT_EQ(run("./outer", (char *[]){"dropped", "last", NULL}), 0);
	expect_record("<exec_record><one  argument ><./outer><last>");
}

TEST(exec_refuses_broken_scripts)
{
	char long_name[400];
	snprintf(long_name, sizeof long_name, "#!/%0300d\n", 0);
	const struct {
		const char *text;
		int error;
	} scripts[] = {
		{"echo\n", ENOEXEC},	  {"#\n", ENOEXEC},  {"#! \t\n", ENOEXEC},    {long_name, ENOEXEC},
		{"#!./absent\n", ENOENT}, {"#!.\n", EACCES}, {"#!./script\n", ELOOP}, {"#!/bin/sh\r\n", ENOENT},
	};
	for (size_t i = 0; i < sizeof scripts / sizeof *scripts; i++) {
		write_script("script", scripts[i].text);
		EXPECT_EQ(run("./script", no_strings), -scripts[i].error);
	}
}

TEST(exec_bounds_arguments)
{
	struct tiny_elf elf = tiny_elf(ET_EXEC);
	write_program("program", &elf, sizeof elf);
	ASSERT_EQ(setrlimit(RLIMIT_STACK, &(struct rlimit){4 << 20, 4 << 20}), 0);
	static char longest[128 * 1024 + 1];
	memset(longest, 'x', sizeof longest - 1);
	EXPECT_EQ(run("./program", (char *[]){longest, NULL}), -E2BIG);
	char *many[10] = {0};
	for (int i = 0; i < 7; i++)
		many[i] = longest + 1;
	EXPECT_EQ(run("./program", many), TINY_STATUS);
	many[7] = many[8] = longest + 1;
	EXPECT_EQ(run("./program", many), -E2BIG);
	EXPECT_EQ(run("./program", (char *[]){"name", (char *)8, NULL}), -EFAULT);
	EXPECT_ERRNO(syscall(SYS_execve, "./program", 8L, NULL), EFAULT);
	EXPECT_ERRNO(syscall(SYS_execve, 8L, NULL, NULL), EFAULT);
}

TEST(exec_by_descriptor)
{
	struct tiny_elf elf = tiny_elf(ET_EXEC);
	write_program("program", &elf, sizeof elf);
	write_script("script", "#!./program\n");
	ASSERT_EQ(symlink("program", "link"), 0);
	int program = open("program", O_PATH | O_CLOEXEC), folder = open(".", O_RDONLY);
	EXPECT_EQ(test_wait(CHILD(execveat(program, "", no_strings, no_strings, AT_EMPTY_PATH))), TINY_STATUS);
	EXPECT_EQ(test_wait(CHILD(execveat(folder, "script", no_strings, no_strings, 0))), TINY_STATUS);
	EXPECT_ERRNO(execveat(open("script", O_PATH | O_CLOEXEC), "", no_strings, no_strings, AT_EMPTY_PATH), ENOENT);
	EXPECT_ERRNO(execveat(program, "", no_strings, no_strings, 0), ENOENT);
	EXPECT_ERRNO(execveat(folder, "link", no_strings, no_strings, AT_SYMLINK_NOFOLLOW), ELOOP);
	EXPECT_ERRNO(execveat(folder, "program", no_strings, no_strings, 1), EINVAL);
	EXPECT_ERRNO(execveat(999, "program", no_strings, no_strings, 0), EBADF);
}

static void do_nothing(int signal)
{
}

static volatile int scribble;

TEST_HELPER(exec_inspect)
{
	sigset_t blocked;
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	EXPECT(sigismember(&blocked, SIGTERM));
	EXPECT(signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN);
	EXPECT(fcntl(20, F_GETFD) == 0 && fcntl(21, F_GETFD) == -1);
	EXPECT_EQ(_MM_GET_ROUNDING_MODE(), _MM_ROUND_NEAREST);
	EXPECT_EQ(scribble, 0);
	EXPECT_STREQ(getenv("KEPT"), "yes");
	char name[16];
	prctl(PR_GET_NAME, name);
	EXPECT_STREQ(name, "a-name-that-is-");
	EXPECT_STREQ((const char *)getauxval(AT_EXECFN), "./a-name-that-is-too-long");
	EXPECT_STREQ((const char *)getauxval(AT_PLATFORM), "x86_64");
	EXPECT(memcmp((const void *)getauxval(AT_SYSINFO_EHDR), ELFMAG, SELFMAG) == 0);
	EXPECT(memcmp((const void *)getauxval(AT_RANDOM), (char[16]){0}, 16) != 0);
	EXPECT(getauxval(AT_PAGESZ) == 4096 && getauxval(AT_CLKTCK) == 100 && getauxval(AT_MINSIGSTKSZ) >= 1024);
	EXPECT(getauxval(AT_EUID) == geteuid() && getauxval(AT_SECURE) == 0);
	return 0;
}

TEST(exec_keeps_and_resets_what_linux_does)
{
	sigset_t blocked;
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGTERM);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
	signal(SIGUSR1, do_nothing);
	signal(SIGUSR2, SIG_IGN);
	int fd = open("/dev/null", O_RDONLY);
	ASSERT(dup2(fd, 20) == 20 && dup3(fd, 21, O_CLOEXEC) == 21);
	_MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
	scribble = 1;
	const char *name = "./a-name-that-is-too-long";
	ASSERT_EQ(symlink(test_binary(), name), 0);
	char *const environment[] = {"KEPT=yes", NULL};
	EXPECT_EQ(test_wait(CHILD(_exit(execle(name, "x", "--helper", "exec_inspect", NULL, environment)))), 0);
}

TEST_HELPER(exec_alone)
{
	EXPECT_EQ(gettid(), strtol(argv[1], NULL, 10));
	EXPECT_EQ(getpid(), gettid());
	return 11;
}

static void *exec_from_thread(void *unused)
{
	char pid[16];
	snprintf(pid, sizeof pid, "%d", getpid());
	exec_helper("exec_alone", pid);
	return NULL;
}

TEST(exec_by_any_thread_takes_over_the_process)
{
	pid_t child = CHILD({
		pthread_t thread;
		for (int i = 0; i < 3; i++)
			pthread_create(&thread, NULL, exec_from_thread, NULL);
		for (;;)
			__asm__ volatile("pause");
	});
	EXPECT_EQ(test_wait(child), 11);
}
