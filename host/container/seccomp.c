/* Compiles a configuration's seccomp profile. The sentry applies the result to the guest's syscalls, as Linux would. */
#include <linux/filter.h>
#include <seccomp.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/container/config.h"
#include "lib/util.h"

#define MAX_ERRNO 4095
#define SYSCALL_ARGUMENTS 6
#define SORTED_AS_A_TREE 2

static uint32_t read_action(const struct fields *f, const char *key, const char *errno_key)
{
	uint32_t data = field_number(f, errno_key, 0, MAX_ERRNO, EPERM);
	const struct {
		const char *name;
		uint32_t action;
	} actions[] = {
		{"SCMP_ACT_ALLOW", SCMP_ACT_ALLOW},
		{"SCMP_ACT_ERRNO", SCMP_ACT_ERRNO(data)},
		{"SCMP_ACT_KILL", SCMP_ACT_KILL_THREAD},
		{"SCMP_ACT_KILL_THREAD", SCMP_ACT_KILL_THREAD},
		{"SCMP_ACT_KILL_PROCESS", SCMP_ACT_KILL_PROCESS},
		{"SCMP_ACT_TRAP", SCMP_ACT_TRAP},
		{"SCMP_ACT_TRACE", SCMP_ACT_TRACE(data)},
		{"SCMP_ACT_LOG", SCMP_ACT_LOG},
	};
	const char *name = field_string(f, key) ?: "";
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++)
		if (strcmp(actions[i].name, name) == 0)
			return actions[i].action;
	field_refuse(f, key, "glovebox does not support the action \"%.40s\"", name);
	return SCMP_ACT_KILL_PROCESS;
}

/* JSON's numbers arrive as doubles, which round from 2^53 on. Profiles use one number up there: all ones. */
static uint64_t read_operand(const struct fields *f, const char *key)
{
	int64_t number = field_number(f, key, 0, INT64_MAX, 0);
	if (json_number_value(json_object_get(f->object, key)) == (double)UINT64_MAX)
		return UINT64_MAX;
	if (number >= 1L << 53)
		field_refuse(f, key, "glovebox compares only with numbers below 2^53, and with 2^64 - 1");
	return number;
}

static struct scmp_arg_cmp read_comparison(const struct fields *f)
{
	static const char *const names[_SCMP_CMP_MAX] = {
		[SCMP_CMP_NE] = "SCMP_CMP_NE",
		[SCMP_CMP_LT] = "SCMP_CMP_LT",
		[SCMP_CMP_LE] = "SCMP_CMP_LE",
		[SCMP_CMP_EQ] = "SCMP_CMP_EQ",
		[SCMP_CMP_GE] = "SCMP_CMP_GE",
		[SCMP_CMP_GT] = "SCMP_CMP_GT",
		[SCMP_CMP_MASKED_EQ] = "SCMP_CMP_MASKED_EQ",
	};
	const char *name = field_string(f, "op") ?: "";
	enum scmp_compare op = SCMP_CMP_NE;
	while (op < _SCMP_CMP_MAX && strcmp(names[op], name) != 0)
		op++;
	if (op == _SCMP_CMP_MAX)
		field_refuse(f, "op", "there is no comparison \"%.40s\"", name);
	return (struct scmp_arg_cmp){field_number(f, "index", 0, SYSCALL_ARGUMENTS - 1, 0), op,
				     read_operand(f, "value"), read_operand(f, "valueTwo")};
}

/* As with runc, unknown names are passed over, and comparisons are alternatives if an argument has several. */
static void add_rules(scmp_filter_ctx filter, const struct fields *f, uint32_t usual, int *last_number)
{
	uint32_t action = read_action(f, "action", "errnoRet");
	struct scmp_arg_cmp comparisons[2 * SYSCALL_ARGUMENTS];
	size_t count = json_array_size(field_array(f, "args"));
	if (count > ARRAY_SIZE(comparisons)) {
		field_refuse(f, "args", "expected at most %zu comparisons", ARRAY_SIZE(comparisons));
		return;
	}
	unsigned compared = 0;
	for (size_t i = 0; i < count; i++) {
		struct fields entry = field_element(f, "args", i);
		comparisons[i] = read_comparison(&entry);
		compared |= 1U << comparisons[i].arg;
	}
	bool are_alternatives = (size_t)__builtin_popcount(compared) < count;
	json_t *names = field_strings(f, "names");
	for (size_t i = 0; !f->problem->exit_code && i < json_array_size(names); i++) {
		const char *name = json_string_value(json_array_get(names, i));
		int number = seccomp_syscall_resolve_name(name), error = 0;
		*last_number = MAX(*last_number, number);
		if (number < 0 || action == usual)
			continue;
		for (size_t k = 0; !error && k < (are_alternatives ? count : 1); k++)
			error = seccomp_rule_add_array(filter, action, number, are_alternatives ? 1 : count,
						       comparisons + k);
		if (error)
			field_refuse(f, "names", "cannot add the rule for %s: %s", name, strerror(-error));
	}
}

/* A call that is newer than the profile is ENOSYS, as with runc, so that libc falls back to an older one. */
static bool write_program(int fd, scmp_filter_ctx filter, uint32_t usual, int last_number)
{
	const struct sock_filter newer_calls[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, last_number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SCMP_ACT_ERRNO(ENOSYS)),
	};
	bool lets_through = usual == SCMP_ACT_ALLOW || usual == SCMP_ACT_LOG ||
			    (usual & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_TRACE;
	return fd >= 0 && (lets_through || last_number < 0 || write_all(fd, newer_calls, sizeof newer_calls)) &&
	       !(errno = -seccomp_export_bpf(filter, fd));
}

/* Other architectures need no rules, since the sentry serves none. */
int config_compile_seccomp(const struct fields *f)
{
	uint32_t usual = read_action(f, "defaultAction", "defaultErrnoRet");
	scmp_filter_ctx filter = seccomp_init(usual);
	if (!filter || seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)) < 0 ||
	    seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, SORTED_AS_A_TREE) < 0)
		field_refuse(f, "defaultAction", "libseccomp cannot use it here");
	int last_number = -1;
	for (size_t i = 0; !f->problem->exit_code && i < json_array_size(field_array(f, "syscalls")); i++) {
		struct fields entry = field_element(f, "syscalls", i);
		add_rules(filter, &entry, usual, &last_number);
	}
	int fd = f->problem->exit_code ? -1 : memfd_create("seccomp", MFD_CLOEXEC);
	if (!f->problem->exit_code && !write_program(fd, filter, usual, last_number)) {
		field_refuse(f, "syscalls", "cannot compile the profile: %m");
		close_fd(&fd);
	}
	seccomp_release(filter);
	return fd;
}
