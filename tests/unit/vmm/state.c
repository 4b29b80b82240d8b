/* Saving and loading vCPUs, on a stand-in for what KVM does only on Intel or on a busy host. */
#include <stdarg.h>
#include <sys/ioctl.h>

#include "runtime/vmm/x86.h"
#include "tests/unit/unit.h"

#define MSR_TSC 0x10
#define MSR_TSC_DEADLINE 0x6e0
#define KHZ 1000000
#define SECOND (KHZ * UINT64_C(1000))
#define REQUESTS 0x200 /* in the APIC */

static struct {
	uint64_t counters[2], deadline; /* a vCPU's descriptor is its index */
	uint64_t slowness;              /* the cycles that each call takes */
	bool requested;
	int calls_until_expiry;
} kvm;

static int access_msrs(int vcpu, struct kvm_msrs *msrs, bool set)
{
	for (struct kvm_msr_entry *msr = msrs->entries; msr < msrs->entries + msrs->nmsrs; msr++) {
		uint64_t *place = msr->index == MSR_TSC            ? &kvm.counters[vcpu]
				  : msr->index == MSR_TSC_DEADLINE ? &kvm.deadline
								   : NULL;
		if (place && set)
			*place = msr->data;
		else if (place)
			msr->data = *place;
	}
	return (int)msrs->nmsrs;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int ioctl(int fd, unsigned long request, ...)
{
	va_list args;

	va_start(args, request);
	void *argument = va_arg(args, void *);
	va_end(args);

	/* Loading a vCPU restarts its timer, and with APICv one that is due is delivered at once.
	 */
	if (--kvm.calls_until_expiry == 0) {
		kvm.deadline = 0;
		kvm.requested = true;
	}
	kvm.counters[0] += kvm.slowness;
	kvm.counters[1] += kvm.slowness;
	if (request == KVM_GET_LAPIC)
		((struct kvm_lapic_state *)argument)->regs[REQUESTS] = kvm.requested;
	if (request == KVM_GET_MSRS || request == KVM_SET_MSRS)
		return access_msrs(fd, argument, request == KVM_SET_MSRS);
	return request == KVM_GET_TSC_KHZ ? KHZ : 0;
}

TEST(a_timer_that_expires_during_a_save_is_not_lost)
{
	static struct x86_vcpu_state saved;

	for (int call = 1; call <= 12; call++) {
		kvm.deadline = 1;
		kvm.requested = false;
		kvm.calls_until_expiry = call;
		x86_save_vcpu(0, &saved);

		const struct kvm_msr_entry *last = &saved.msrs[saved.msr_count - 1];
		assert_int_equal(last->index, MSR_TSC_DEADLINE);
		assert_true(last->data || saved.lapic.regs[REQUESTS]);
	}
}

TEST(counters_are_in_step_however_slow_the_save_was)
{
	static struct x86_vcpu_state saved[2];

	kvm.slowness = SECOND;
	x86_save_vcpu(0, &saved[0]);
	x86_save_vcpu(1, &saved[1]);
	kvm.slowness = 1;
	x86_load_vcpu(0, 0, &saved[0]);
	x86_load_vcpu(1, 0, &saved[1]);
	assert_in_range(kvm.counters[0] - saved[0].msrs->data, 0, SECOND);
	assert_in_range(kvm.counters[0] - kvm.counters[1], 0, SECOND);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_timer_that_expires_during_a_save_is_not_lost),
		cmocka_unit_test(counters_are_in_step_however_slow_the_save_was),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
