#include "common/x86.h"

#include <cpuid.h>
#include <time.h>

#define LEAF_1_ECX_VMX (1U << 5)
#define LEAF_80000001_ECX_SVM (1U << 2)

bool x86_has_virtualisation(void)
{
	unsigned eax, ebx, ecx, edx;

	return (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & LEAF_1_ECX_VMX) ||
	       (__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && ecx & LEAF_80000001_ECX_SVM);
}

char *x86_describe_cpu(void)
{
	unsigned model = 0, unused, basic[2] = { 0 }, extended[3] = { 0 };

	/* The second register of leaf 1 says which core answered. */
	__get_cpuid(1, &model, &unused, &basic[0], &basic[1]);
	__get_cpuid_count(7, 0, &unused, &extended[0], &extended[1], &extended[2]);
	return xasprintf("%08x:%08x%08x:%08x%08x%08x", model, basic[0], basic[1], extended[0],
			 extended[1], extended[2]);
}

struct reading {
	uint64_t ticks, nanoseconds;
};

/* Keeps the quickest of several tries, which is one that was not preempted. */
static struct reading read_both_clocks(void)
{
	struct reading best = { 0 };
	uint64_t shortest = UINT64_MAX;

	for (int i = 0; i < 16; i++) {
		struct timespec now;
		uint64_t before = __builtin_ia32_rdtsc();

		clock_gettime(CLOCK_MONOTONIC, &now);
		uint64_t span = __builtin_ia32_rdtsc() - before;
		if (span < shortest) {
			shortest = span;
			best = (struct reading){ before + span / 2,
						 now.tv_sec * UINT64_C(1000000000) + now.tv_nsec };
		}
	}
	return best;
}

uint64_t x86_tsc_khz(void)
{
	struct reading start = read_both_clocks();

	usleep(2000);
	struct reading end = read_both_clocks();
	return (uint64_t)((unsigned __int128)(end.ticks - start.ticks) * 1000000 /
			  (end.nanoseconds - start.nanoseconds));
}
