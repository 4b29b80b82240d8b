/*
 * What a guest is told of its CPU. A leaf or a bit that is not listed here is hidden, so a new
 * feature, whose state a snapshot might miss, stays off until it is added.
 */
#include <cpuid.h>
#include <linux/kvm_para.h>
#include <sys/ioctl.h>

#include "runtime/vmm/quit.h"
#include "runtime/vmm/x86.h"

#define BIT(n) (UINT32_C(1) << (n))
#define ALL UINT32_MAX
#define ANY UINT32_MAX /* subleaf */

#define LAST_BASIC_LEAF 0xd
#define LAST_EXTENDED_LEAF 0x80000021
#define LEAF_TOPOLOGY 0xb

#define TSC_DEADLINE BIT(24)
#define HYPERVISOR BIT(31)
#define MANY_THREADS BIT(28)
/* x87, SSE, AVX, AVX-512's three, and protection keys: all fit in KVM_GET_XSAVE's 4 KiB. */
#define XSAVE_PARTS 0x2e7

static const struct mask {
	uint32_t leaf, subleaf, eax, ebx, ecx, edx;
} masks[] = {
	{ 0, ANY, ALL, ALL, ALL, ALL },
	/* Not VMX, SMX, MONITOR, the debug store, power and heat, machine checks or MTRRs. */
	{ 1, ANY, ALL, 0xffff, 0xfffa3203, 0x0f8baf7f },
	{ 2, ANY, ALL, ALL, ALL, ALL },
	{ 4, ANY, 0x3fff, ALL, ALL, ALL },
	{ 6, ANY, BIT(2) }, /* the APIC's timer always runs */
	/* Not SGX, TSX, MPX, tracing, WAITPKG, shadow stacks, five-level paging, AMX or FRED. */
	{ 7, 0, ALL, 0xfdbf27eb, 0x1a405f5e, 0xbc80451c },
	{ 7, 1, 0x00801cb7, 0, 0, 0x00004430 },
	{ 7, 2, 0, 0, 0, 0x3f }, /* controls of speculation */
	{ 0xd, 0, XSAVE_PARTS, ALL, ALL },
	{ 0xd, 1, 0xf, ALL }, /* no supervisor state */
	{ 0xd, 2, ALL, ALL, ALL },
	{ 0xd, 5, ALL, ALL, ALL },
	{ 0xd, 6, ALL, ALL, ALL },
	{ 0xd, 7, ALL, ALL, ALL },
	{ 0xd, 9, ALL, ALL, ALL },
	{ KVM_CPUID_SIGNATURE, ANY, ALL, ALL, ALL, ALL },
	{ KVM_CPUID_FEATURES, ANY,
	  BIT(KVM_FEATURE_NOP_IO_DELAY) | BIT(KVM_FEATURE_CLOCKSOURCE2) | BIT(KVM_FEATURE_PV_EOI) |
		  BIT(KVM_FEATURE_PV_UNHALT) | BIT(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT) },
	{ 0x80000000, ANY, ALL, ALL, ALL, ALL },
	/* Not SVM, MONITORX or the performance counters. */
	{ 0x80000001, ANY, ALL, 0, 0x006109f3, 0xefd3ab7f },
	{ 0x80000002 },
	{ 0x80000003 },
	{ 0x80000004 },
	{ 0x80000005, ANY, ALL, ALL, ALL, ALL },
	{ 0x80000006, ANY, ALL, ALL, ALL, ALL },
	{ 0x80000007, ANY, 0, 0, 0, BIT(8) }, /* the time stamp counter is invariant */
	{ 0x80000008, ANY, 0xffffff, 0x770ad205 },
	{ 0x8000001d, ANY, 0x3fff, ALL, ALL, ALL },
	{ 0x8000001e },
	{ 0x80000021, ANY, 0x38000165, 0, 0x6 }, /* mostly controls of speculation */
};

static struct x86_cpuid shown;

static const struct mask *find_mask(const struct kvm_cpuid_entry2 *leaf)
{
	for (const struct mask *mask = masks; mask < masks + ARRAY_LEN(masks); mask++)
		if (mask->leaf == leaf->function &&
		    (mask->subleaf == ANY || mask->subleaf == leaf->index))
			return mask;
	return NULL;
}

/* How many bits of an APIC id number the cores. */
static uint32_t core_bits(unsigned count)
{
	return count > 1 ? 32 - __builtin_clz(count - 1) : 0;
}

/* One package, with a core for each vCPU. They share only the third level of cache. */
static void complete(struct kvm_cpuid_entry2 *leaf, unsigned index, unsigned count)
{
	uint32_t ids = 1U << core_bits(count);
	bool is_cache = leaf->eax & 0x1f, is_shared = (leaf->eax >> 5 & 7) >= 3;

	switch (leaf->function) {
	case 0:
		leaf->eax = MIN(leaf->eax, LAST_BASIC_LEAF);
		break;
	case 1:
		leaf->ebx |= index << 24 | ids << 16;
		leaf->ecx |= TSC_DEADLINE | HYPERVISOR;
		leaf->edx |= count > 1 ? MANY_THREADS : 0;
		break;
	case 4:
		leaf->eax |= is_cache ? (ids - 1) << 26 | (is_shared ? ids - 1 : 0) << 14 : 0;
		break;
	case 0x80000000:
		leaf->eax = MIN(leaf->eax, LAST_EXTENDED_LEAF);
		break;
	case 0x80000002 ... 0x80000004: /* the name, which KVM leaves blank */
		__cpuid(leaf->function, leaf->eax, leaf->ebx, leaf->ecx, leaf->edx);
		break;
	case 0x80000008:
		leaf->ecx = core_bits(count) << 12 | (count - 1);
		break;
	case 0x8000001d:
		leaf->eax |= is_cache && is_shared ? (count - 1) << 14 : 0;
		break;
	case 0x8000001e:
		leaf->eax = leaf->ebx = index;
		break;
	default:
		break;
	}
}

void x86_filter_cpuid(struct x86_cpuid *cpuid, unsigned index, unsigned count)
{
	const uint32_t indexed = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
	const struct kvm_cpuid_entry2 levels[] = {
		{ LEAF_TOPOLOGY, 0, indexed, 0, 1, 1 << 8, index },
		{ LEAF_TOPOLOGY, 1, indexed, core_bits(count), count, 2 << 8 | 1, index },
		{ LEAF_TOPOLOGY, 2, indexed, 0, 0, 2, index },
	};
	uint32_t kept = 0;

	for (uint32_t i = 0; i < cpuid->count && kept < X86_MAX_LEAVES - ARRAY_LEN(levels); i++) {
		struct kvm_cpuid_entry2 leaf = cpuid->leaves[i];
		const struct mask *mask = find_mask(&leaf);

		if (!mask)
			continue;
		leaf.eax &= mask->eax;
		leaf.ebx &= mask->ebx;
		leaf.ecx &= mask->ecx;
		leaf.edx &= mask->edx;
		complete(&leaf, index, count);
		cpuid->leaves[kept++] = leaf;
	}
	memcpy(cpuid->leaves + kept, levels, sizeof levels);
	cpuid->count = kept + ARRAY_LEN(levels);
}

void x86_set_cpuid(int kvm, int vcpu, unsigned index, unsigned count)
{
	const struct kvm_enable_cap enforce = { KVM_CAP_ENFORCE_PV_FEATURE_CPUID, .args = { 1 } };

	/* Filtering again replaces all that depends on the index. */
	if (index == 0) {
		shown.count = X86_MAX_LEAVES;
		must(ioctl(kvm, KVM_GET_SUPPORTED_CPUID, &shown), "learn the CPU's features");
	}
	x86_filter_cpuid(&shown, index, count);
	/* Otherwise KVM would serve the hypercalls and registers of features that were hidden. */
	must(ioctl(vcpu, KVM_ENABLE_CAP, &enforce), "hide KVM's other features");
	must(ioctl(vcpu, KVM_SET_CPUID2, &shown), "set a vCPU's features");
}

static struct kvm_cpuid_entry2 shown_leaf(uint32_t function, uint32_t index)
{
	for (uint32_t i = 0; i < shown.count; i++)
		if (shown.leaves[i].function == function && shown.leaves[i].index == index)
			return shown.leaves[i];
	return (struct kvm_cpuid_entry2){ 0 };
}

void x86_shown_features(uint32_t words[X86_FEATURE_WORDS])
{
	const uint32_t description[X86_FEATURE_WORDS] = {
		shown_leaf(0, 0).ebx,          shown_leaf(1, 0).eax,
		shown_leaf(1, 0).ecx,          shown_leaf(7, 0).ebx,
		shown_leaf(7, 0).ecx,          shown_leaf(7, 0).edx,
		shown_leaf(7, 1).eax,          shown_leaf(7, 2).edx,
		shown_leaf(0xd, 0).eax,        shown_leaf(0x80000001, 0).ecx,
		shown_leaf(0x80000008, 0).ebx, shown_leaf(0x80000021, 0).eax,
	};

	memcpy(words, description, sizeof description);
}
