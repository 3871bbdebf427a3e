#include "platform/xstate.h"

#include <cpuid.h>
#include <string.h>
#include <sys/platform/x86.h>

#include "lib/util.h"

/* x87, SSE, AVX, the three parts of AVX-512, and APX. A guest cannot enable the others. */
#define USER_FEATURES 0x800e7UL
#define AVX_FEATURE 0x4UL
enum { INITIAL_X87_CONTROL = 0x37f, INITIAL_MXCSR = 0x1f80, AVX_END = 832 };

static uint64_t features;
static size_t size;
static uint32_t mxcsr_mask;

bool xstate_init(void)
{
	if (!CPU_FEATURE_PRESENT(OSXSAVE))
		return false;
	uint32_t low, high;
	__asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
	features = low & USER_FEATURES;
	size = features & AVX_FEATURE ? AVX_END : XSTATE_LEAST_BYTES;
	for (int feature = 3; features >> feature; feature++) {
		unsigned bytes = 0, offset = 0, ecx, edx;
		if (features >> feature & 1)
			__cpuid_count(0xd, feature, bytes, offset, ecx, edx);
		size = MAX(size, offset + bytes);
	}
	_Alignas(16) uint8_t legacy[XSTATE_HEADER];
	__asm__("fxsave %0" : "=m"(legacy));
	memcpy(&mxcsr_mask, legacy + XSTATE_MXCSR_MASK, sizeof mxcsr_mask);
	return size <= XSTATE_MAX_BYTES;
}

size_t xstate_size(void)
{
	return size;
}

uint64_t xstate_features(void)
{
	return features;
}

bool xstate_is_valid(const void *area)
{
	uint32_t mxcsr;
	uint64_t header[8], reserved = 0;
	memcpy(&mxcsr, (const char *)area + XSTATE_MXCSR, sizeof mxcsr);
	memcpy(header, (const char *)area + XSTATE_HEADER, sizeof header);
	for (size_t i = 1; i < ARRAY_SIZE(header); i++)
		reserved |= header[i];
	return !(mxcsr & ~mxcsr_mask) && !(header[0] & ~features) && !reserved;
}

void xstate_set_initial(void *area)
{
	memset(area, 0, size);
	memcpy(area, &(uint16_t){INITIAL_X87_CONTROL}, sizeof(uint16_t));
	memcpy((char *)area + XSTATE_MXCSR, (uint32_t[]){INITIAL_MXCSR, mxcsr_mask}, 2 * sizeof(uint32_t));
}

void xstate_tidy(void *area)
{
	uint32_t mxcsr;
	uint64_t header[8] = {0};
	memcpy(&mxcsr, (char *)area + XSTATE_MXCSR, sizeof mxcsr);
	memcpy(header, (char *)area + XSTATE_HEADER, sizeof header[0]);
	header[0] &= features;
	memcpy((char *)area + XSTATE_MXCSR, (uint32_t[]){mxcsr & mxcsr_mask, mxcsr_mask}, 2 * sizeof(uint32_t));
	memset((char *)area + XSTATE_SOFTWARE, 0, XSTATE_HEADER - XSTATE_SOFTWARE);
	memcpy((char *)area + XSTATE_HEADER, header, sizeof header);
}
