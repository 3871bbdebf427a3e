/*
 * guest: a small sandbox in a machine, and ways for the function that plays guest code to act in it.
 *
 * The director boots it, starts processes and shuts it down. Everything here may sleep.
 */
#pragma once
#include <sys/syscall.h>

#include "lib/cursor.h"
#include "tests/fuzz/machine.h"

#define GUEST_MEMORY_LIMIT (24UL << 20)
/* A program with nothing in it but this writable memory. */
#define GUEST_PROGRAM "/p"
#define GUEST_DATA 0x410000UL
#define GUEST_DATA_BYTES 0x20000UL

/* The bytes of that program. */
struct cursor guest_program(void);
/* Makes /dev, /proc, /sys, /tmp and the program. */
void guest_boot(void);
void guest_add_file(const char *path, const void *bytes, size_t size);
/* Starts a program as root. Returns 0 or a negative errno. */
int guest_start_program(const char *path);
/* Runs processes until the input is used up. Blocked ones are interrupted, then killed and replaced. */
void guest_run_input(const struct cursor *input);
/* Kills every process, drops every file, and checks that all memory came back. */
void guest_shut_down(void);

/* The rest is for guest code. */

/* Makes a syscall at once, with no tracer, filter or signal delivery. */
long guest_call_with(const uint64_t number_and_args[7]);
#define guest_call(...) guest_call_with((const uint64_t[7]){__VA_ARGS__})
/* Copies bytes to the next free part of GUEST_DATA, which is used as a ring, and returns their address. */
uint64_t guest_bytes(const void *bytes, size_t size);
void guest_rewind_data(void);
uint64_t guest_text(const char *text);
#define guest_words(...) guest_bytes((const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}))
#define guest_ints(...) guest_bytes((const uint32_t[]){__VA_ARGS__}, sizeof((const uint32_t[]){__VA_ARGS__}))
