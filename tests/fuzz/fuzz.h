/*
 * fuzz: what a fuzzer supplies, and what it may use.
 *
 * A fuzzer is one file, tests/fuzz/NAME_fuzz.c, which reports a bug by crashing. Lines of its opening comment name
 * the code it aims at and any options for libFuzzer, as in frames_fuzz.c. It may have seeds and inputs that once
 * failed in corpus/NAME/, and words in NAME.dict.
 *
 * Confinement: it can write only below PROGRAM.work/, and read only that, its inputs and the system's libraries.
 *              It can make socket pairs, but no other socket, and can signal no other process.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Optional. Called once, confined, before the first input. Returns 0. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
/* Returns 0, and leaves nothing behind that would change how the next input runs. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Empties the scratch folder and returns its absolute path. */
const char *fuzz_scratch(void);
void fuzz_remove_folder(int parent, const char *name);

__attribute__((format(printf, 1, 2), noreturn)) void fuzz_fail(const char *format, ...);
#define FUZZ_CHECK(condition) ((condition) ? (void)0 : fuzz_fail("%s:%d: %s", __FILE__, __LINE__, #condition))
