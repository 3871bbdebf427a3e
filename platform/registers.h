/*
 * registers: the values that x86-64 Linux gives a user thread, for both C and assembly. Private to platform/.
 */
#pragma once

#define USER_CS_32 0x23
#define USER_SS 0x2b
#define USER_CS 0x33
#define FLAGS_ALWAYS 0x202
#define USER_ADDRESS_END 0x7ffffffff000UL
#define VSYSCALL_PAGE 0xffffffffff600000UL

#ifndef __ASSEMBLER__
/* Exception vectors. TRAP_PAGE_FAULT is in platform.h. */
enum { DIVIDE = 0, DEBUG = 1, BREAKPOINT = 3, OVERFLOW = 4, INVALID_OPCODE = 6, ABSENT_SEGMENT = 11 };
enum { STACK_SEGMENT = 12, PROTECTION = 13, X87 = 16, ALIGNMENT = 17, SIMD = 19 };
#endif
