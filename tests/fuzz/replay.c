/*
 * Runs a fuzzer without libFuzzer. Each argument is an input or a folder of them. With none, it runs a fixed
 * series of random inputs. FUZZ_MUTATIONS=N also runs N changed copies of each input. Unlike a search, which follows
 * coverage and so varies, that tries the same inputs every time.
 */
#include <err.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/util.h"
#include "tests/fuzz/cage.h"
#include "tests/fuzz/fuzz.h"

#pragma weak LLVMFuzzerInitialize

enum { RANDOM_INPUTS = 64, RANDOM_SIZE_STEP = 16, MAX_CHANGES = 6 };

static unsigned replayed;

static void run_mutation(const uint8_t *data, size_t size, unsigned number)
{
	unsigned seed = number * 2654435761U + size;
	size_t kept = rand_r(&seed) % 8 ? size : rand_r(&seed) % size + 1;
	uint8_t *copy = malloc(kept);
	FUZZ_CHECK(copy);
	memcpy(copy, data, kept);
	for (int changes = rand_r(&seed) % MAX_CHANGES + 1; changes; changes--) {
		size_t at = rand_r(&seed) % kept, from = rand_r(&seed) % kept, length = rand_r(&seed) % 16;
		if (length % 4 == 0)
			memmove(copy + at, copy + from, MIN(length, kept - MAX(at, from)));
		else
			copy[at] = length % 4 == 1 ? copy[at] ^ 1 << from % 8 : rand_r(&seed);
	}
	LLVMFuzzerTestOneInput(copy, kept);
	free(copy);
	replayed++;
}

static void run_and_free(uint8_t *data, size_t size)
{
	LLVMFuzzerTestOneInput(data, size);
	unsigned mutations = size ? strtoul(getenv("FUZZ_MUTATIONS") ?: "0", NULL, 10) : 0;
	for (unsigned number = 0; number < mutations; number++)
		run_mutation(data, size, number);
	free(data);
	replayed++;
}

static int replay(const char *path, const struct stat *status, int kind)
{
	if (kind == FTW_D)
		return 0;
	FILE *file = fopen(path, "rb");
	size_t size = status->st_size;
	uint8_t *data = malloc(size ? size : 1);
	if (!file || !data || fread(data, 1, size, file) != size)
		err(EXIT_FAILURE, "%s", path);
	fclose(file);
	fprintf(stderr, "%s\n", path);
	run_and_free(data, size);
	return 0;
}

static void replay_random(size_t size)
{
	unsigned seed = size;
	uint8_t *data = malloc(size ? size : 1);
	FUZZ_CHECK(data);
	for (size_t i = 0; i < size; i++)
		data[i] = rand_r(&seed);
	run_and_free(data, size);
}

int main(int argc, char **argv)
{
	/* These inputs are known, so they may run on a host that lacks a layer. */
	(void)cage_enter(argc, argv);
	if (LLVMFuzzerInitialize)
		LLVMFuzzerInitialize(&argc, &argv);
	for (int i = 1; i < argc; i++)
		if (ftw(argv[i], replay, 4) != 0)
			err(EXIT_FAILURE, "%s", argv[i]);
	for (size_t i = 0; argc == 1 && i < RANDOM_INPUTS; i++)
		replay_random(i * RANDOM_SIZE_STEP);
	printf("replayed %u inputs\n", replayed);
	return EXIT_SUCCESS;
}
