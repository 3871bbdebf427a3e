#include "runtime/random.h"

#include <string.h>
#include <sys/random.h>

#include "lib/log.h"

static uint8_t batch[512];
static size_t unused;

static void fetch(uint8_t *bytes, size_t size)
{
	while (size) {
		ssize_t got = getrandom(bytes, size, 0);
		INVARIANT(got > 0 || errno == EINTR);
		bytes += MAX(got, 0);
		size -= MAX(got, 0);
	}
}

void random_fill(void *bytes, size_t size)
{
	if (size > sizeof batch / 4) {
		fetch(bytes, size);
		return;
	}
	if (size > unused) {
		fetch(batch, sizeof batch);
		unused = sizeof batch;
	}
	unused -= size;
	memcpy(bytes, batch + unused, size);
	explicit_bzero(batch + unused, size);
}

uint64_t random_u64(void)
{
	uint64_t value;
	random_fill(&value, sizeof value);
	return value;
}
