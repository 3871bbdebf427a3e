/*
 * syscall: how a handler is defined.
 *
 *	SYSCALL(pread64, int, fd, gaddr_t, buffer, size_t, count, int64_t, offset)
 *	{ ... }
 *
 * The body sees its arguments, cut to their types, and the calling task `t`. It returns the result or a
 * negative errno, checking in Linux's order. Its line in table.def must say CALL, not ABSENT.
 */
#pragma once
#include "kernel/types.h"

struct task;

typedef long syscall_entry(struct task *t, const uint64_t args[6]);

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments form declarations.
#define SYSCALL_PARAMETER(index, type, name) , type name __attribute__((unused))
#define SYSCALL_ARGUMENT(index, type, name) \
	, ((union { \
		  uint64_t raw; \
		  type typed; \
	  }){.raw = args[index]}) \
		  .typed
// NOLINTEND(bugprone-macro-parentheses)

#define SYSCALL_EACH0(each, ...)
#define SYSCALL_EACH1(each, i, type, name) each(i, type, name)
#define SYSCALL_EACH2(each, i, type, name, ...) each(i, type, name) SYSCALL_EACH1(each, (i) + 1, __VA_ARGS__)
#define SYSCALL_EACH3(each, i, type, name, ...) each(i, type, name) SYSCALL_EACH2(each, (i) + 1, __VA_ARGS__)
#define SYSCALL_EACH4(each, i, type, name, ...) each(i, type, name) SYSCALL_EACH3(each, (i) + 1, __VA_ARGS__)
#define SYSCALL_EACH5(each, i, type, name, ...) each(i, type, name) SYSCALL_EACH4(each, (i) + 1, __VA_ARGS__)
#define SYSCALL_EACH6(each, i, type, name, ...) each(i, type, name) SYSCALL_EACH5(each, (i) + 1, __VA_ARGS__)
#define SYSCALL_PICK(a, b, c, d, e, f, g, h, i, j, k, l, chosen, ...) chosen
#define SYSCALL_EACH(each, ...) \
	SYSCALL_PICK(__VA_ARGS__, SYSCALL_EACH6, , SYSCALL_EACH5, , SYSCALL_EACH4, , SYSCALL_EACH3, , SYSCALL_EACH2, , \
		     SYSCALL_EACH1, SYSCALL_EACH0, ) \
	(each, 0, __VA_ARGS__)

#define SYSCALL(name, ...) \
	static long sys_##name(struct task *t SYSCALL_EACH(SYSCALL_PARAMETER, __VA_ARGS__)); \
	syscall_entry syscall_##name; \
	long syscall_##name(struct task *t, const uint64_t args[6] __attribute__((unused))) \
	{ \
		return sys_##name(t SYSCALL_EACH(SYSCALL_ARGUMENT, __VA_ARGS__)); \
	} \
	static long sys_##name(struct task *t __attribute__((unused)) SYSCALL_EACH(SYSCALL_PARAMETER, __VA_ARGS__))
