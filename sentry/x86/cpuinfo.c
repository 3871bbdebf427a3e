/* What /proc/cpuinfo says of a processor comes from the cpuid instruction, which the guest can execute too. */
#include <cpuid.h>
#include <string.h>
#include <unistd.h>
#include <x86intrin.h>

#include "platform/platform.h"
#include "runtime/clock.h"
#include "sentry/x86/x86.h"

enum { EAX, EBX, ECX, EDX };
/* The parts of the vector state that an instruction set needs. */
enum { NEEDS_AVX = 0x6, NEEDS_AVX512 = 0xe6 };
#define EXTENDED_LEAF 0x80000000

/* Each list names the bits of one register from bit 0 on; "-" is a bit that user code has no use for. */
static const struct {
	uint32_t leaf;
	int output;
	uint64_t needs_state;
	const char *names;
} features[] = {
	{1, EDX, 0, "fpu - - - tsc - - - cx8 - - - - - - cmov - - - clflush - - - mmx fxsr sse sse2"},
	{EXTENDED_LEAF + 1, EDX, 0, "- - - - - - - - - - - syscall - - - - - - - - nx - mmxext - - - - rdtscp - lm"},
	{EXTENDED_LEAF + 7, EDX, 0, "- - - - - - - - constant_tsc"},
	{EXTENDED_LEAF + 7, EDX, 0, "- - - - - - - - nonstop_tsc"},
	{1, ECX, 0,
	 "pni pclmulqdq - - - - - - - ssse3 - - - cx16 - - - - - sse4_1 sse4_2 - movbe popcnt - aes xsave - - - rdrand "
	 "hypervisor"},
	{1, ECX, NEEDS_AVX, "- - - - - - - - - - - - fma - - - - - - - - - - - - - - - avx f16c"},
	{EXTENDED_LEAF + 1, ECX, 0, "lahf_lm - - - - abm sse4a misalignsse 3dnowprefetch"},
	{7, EBX, 0,
	 "fsgsbase - - bmi1 - - - - bmi2 erms - - - - - - - - rdseed adx - - - clflushopt clwb - - - - sha_ni"},
	{7, EBX, NEEDS_AVX, "- - - - - avx2"},
	{7, EBX, NEEDS_AVX512,
	 "- - - - - - - - - - - - - - - - avx512f avx512dq - - - avx512ifma - - - - - - avx512cd - avx512bw avx512vl"},
	{7, ECX, 0, "- - - - - - - - gfni - - - - - - - - - - - - - rdpid"},
	{7, ECX, NEEDS_AVX, "- - - - - - - - - vaes vpclmulqdq"},
	{7, ECX, NEEDS_AVX512,
	 "- avx512vbmi - - - - avx512_vbmi2 - - - - avx512_vnni avx512_bitalg - avx512_vpopcntdq"},
	{7, EDX, 0, "- - - - fsrm"},
};

/* Zeros for a leaf that the processor lacks. */
static void ask(uint32_t leaf, uint32_t outputs[4])
{
	memset(outputs, 0, 4 * sizeof outputs[0]);
	__get_cpuid_count(leaf, 0, &outputs[EAX], &outputs[EBX], &outputs[ECX], &outputs[EDX]);
}

static void print_flags(struct text *out)
{
	text_printf(out, "flags\t\t:");
	for (size_t i = 0; i < ARRAY_SIZE(features); i++) {
		uint32_t outputs[4];
		if (features[i].needs_state & ~xstate_features())
			continue;
		ask(features[i].leaf, outputs);
		uint32_t bits = outputs[features[i].output];
		for (const char *name = features[i].names; *name; bits >>= 1) {
			int length = strcspn(name, " ");
			if ((bits & 1) && *name != '-')
				text_printf(out, " %.*s", length, name);
			name += length + (name[length] == ' ');
		}
	}
	text_append(out, "\n", 1);
}

static double measure_megahertz(void)
{
	const ktime_t long_enough = 200 * NS_PER_US, start = clock_monotonic();
	uint64_t first_tick = __rdtsc();
	ktime_t elapsed;
	while ((elapsed = clock_monotonic() - start) < long_enough)
		_mm_pause();
	return (double)(__rdtsc() - first_tick) * NS_PER_US / elapsed;
}

void x86_print_model(struct text *out)
{
	uint32_t vendor[4], version[4], brand[3][4];
	ask(0, vendor);
	ask(1, version);
	for (int i = 0; i < 3; i++)
		ask(EXTENDED_LEAF + 2 + i, brand[i]);
	char name[sizeof brand + 1] = {0};
	memcpy(name, brand, sizeof brand);
	uint32_t signature = version[EAX], family = signature >> 8 & 0xf, model = signature >> 4 & 0xf;
	model |= family >= 6 ? signature >> 12 & 0xf0 : 0;
	family += family == 0xf ? signature >> 20 & 0xff : 0;
	text_printf(out, "vendor_id\t: %.4s%.4s%.4s\n", (char *)&vendor[EBX], (char *)&vendor[EDX],
		    (char *)&vendor[ECX]);
	text_printf(out, "cpu family\t: %u\nmodel\t\t: %u\nmodel name\t: %s\nstepping\t: %u\n", family, model,
		    name + strspn(name, " "), signature & 0xf);
	text_printf(out, "cpu MHz\t\t: %.3f\ncache size\t: %ld KB\n", measure_megahertz(),
		    sysconf(_SC_LEVEL2_CACHE_SIZE) / 1024);
}

void x86_print_abilities(struct text *out)
{
	uint32_t levels[4], version[4], addresses[4];
	ask(0, levels);
	ask(1, version);
	ask(EXTENDED_LEAF + 8, addresses);
	text_printf(out, "fpu\t\t: yes\nfpu_exception\t: yes\ncpuid level\t: %u\nwp\t\t: yes\n", levels[EAX]);
	print_flags(out);
	unsigned line = (version[EBX] >> 8 & 0xff) * 8;
	text_printf(out, "clflush size\t: %u\ncache_alignment\t: %u\n", line, line);
	text_printf(out, "address sizes\t: %u bits physical, %u bits virtual\npower management:\n\n",
		    addresses[EAX] & 0xff, addresses[EAX] >> 8 & 0xff);
}
