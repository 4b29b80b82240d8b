/* The filter, given a CPU that claims everything: the lab can show only an AMD one. */
#include "runtime/vmm/x86.h"
#include "tests/unit/unit.h"

static struct x86_cpuid cpuid;

static void filter(unsigned index, unsigned count)
{
	static const uint32_t leaves[][2] = {
		{ 0 },          { 1 },          { 4 },          { 5 },          { 7 },
		{ 7, 1 },       { 0xa },        { 0xb },        { 0xd },        { 0xd, 1 },
		{ 0xd, 17 },    { 0x12 },       { 0x14 },       { 0x1f },       { 0x40000001 },
		{ 0x80000000 }, { 0x80000001 }, { 0x80000008 }, { 0x8000000a }, { 0x8000001f },
	};

	cpuid.count = ARRAY_LEN(leaves);
	for (size_t i = 0; i < ARRAY_LEN(leaves); i++)
		cpuid.leaves[i] = (struct kvm_cpuid_entry2){ leaves[i][0], leaves[i][1], 0,  ~0U,
							     ~0U,          ~0U,          ~0U };
	/* The monitor filters one table again for each vCPU. */
	x86_filter_cpuid(&cpuid, 63, 64);
	x86_filter_cpuid(&cpuid, index, count);
}

static struct kvm_cpuid_entry2 leaf(uint32_t function, uint32_t index)
{
	for (uint32_t i = 0; i < cpuid.count; i++)
		if (cpuid.leaves[i].function == function && cpuid.leaves[i].index == index)
			return cpuid.leaves[i];
	return (struct kvm_cpuid_entry2){ 0 };
}

TEST(nested_virtualisation_and_unsaved_state_are_hidden)
{
	filter(0, 1);
	assert_false(leaf(1, 0).ecx & (1 << 3 | 1 << 5 | 1 << 6));   /* MONITOR, VMX, SMX */
	assert_false(leaf(0x80000001, 0).ecx & (1 << 2 | 1 << 23));  /* SVM, counters */
	assert_false(leaf(7, 0).ebx & (1 << 2 | 1 << 11 | 1 << 25)); /* SGX, TSX, tracing */
	assert_false(leaf(7, 0).ecx & (1 << 5 | 1 << 7));            /* WAITPKG, shadow stacks */
	assert_false(leaf(7, 0).edx & 1 << 24);                      /* AMX */
	assert_false(leaf(7, 1).eax & 1 << 17);                      /* FRED */
	assert_false(leaf(0xd, 0).eax >> 10 | leaf(0xd, 1).ecx | leaf(0xd, 17).eax);
	for (const uint32_t *hidden =
		     (uint32_t[]){ 5, 0xa, 0x12, 0x14, 0x1f, 0x8000000a, 0x8000001f, 0 };
	     *hidden; hidden++)
		assert_int_equal(leaf(*hidden, 0).eax, 0);
}

TEST(what_programs_and_mitigations_need_is_kept)
{
	const uint32_t basic = 1 << 20 | 1 << 25 | 1 << 26 | 1 << 28; /* SSE4.2, AES, XSAVE, AVX */
	const uint32_t speculation = 1 << 10 | 1 << 26 | 1 << 27 | 1 << 29 | 1U << 31;
	const uint32_t long_mode = 1 << 11 | 1 << 20 | 1 << 29; /* with SYSCALL and NX */

	filter(0, 1);
	assert_int_equal(leaf(1, 0).ecx & basic, basic);
	assert_int_equal(leaf(7, 0).edx & speculation, speculation);
	assert_int_equal(leaf(0x80000001, 0).edx & long_mode, long_mode);
}

TEST(each_vcpu_is_a_core_of_one_package)
{
	filter(2, 3);
	assert_int_equal(leaf(1, 0).ebx >> 16, 2 << 8 | 4);
	assert_int_equal(leaf(4, 0).eax >> 26, 3);
	assert_int_equal(leaf(0xb, 0).ebx, 1);
	assert_int_equal(leaf(0xb, 1).eax, 2);
	assert_int_equal(leaf(0xb, 1).ebx, 3);
	assert_int_equal(leaf(0xb, 1).edx, 2);
	assert_int_equal(leaf(0x80000008, 0).ecx, 2 << 12 | 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(nested_virtualisation_and_unsaved_state_are_hidden),
		cmocka_unit_test(what_programs_and_mitigations_need_is_kept),
		cmocka_unit_test(each_vcpu_is_a_core_of_one_package),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
