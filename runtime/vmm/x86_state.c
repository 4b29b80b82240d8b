/* What KVM holds of a guest, and the order in which it must be taken out and put back. */
#include <linux/kvm_para.h>
#include <sys/ioctl.h>

#include "runtime/vmm/quit.h"
#include "runtime/vmm/x86.h"

#define MSR_TSC 0x10
#define MSR_DEBUGCTL 0x1d9
/* Closer than this, two measurements of one counter's frequency agree. KVM has the same slack. */
#define TSC_TOLERANCE_PPM 250

/* Those of the features that its CPUID shows. EFER and the bases are in struct kvm_sregs. */
static const uint32_t saved_msrs[] = {
	MSR_TSC,
	0x3b,       /* TSC_ADJUST */
	0xc0000103, /* TSC_AUX */
	0x174,      /* SYSENTER_CS */
	0x175,      /* SYSENTER_ESP */
	0x176,      /* SYSENTER_EIP */
	0xc0000081, /* STAR */
	0xc0000082, /* LSTAR */
	0xc0000083, /* CSTAR */
	0xc0000084, /* SYSCALL_MASK */
	0xc0000102, /* KERNEL_GS_BASE */
	0x277,      /* PAT */
	MSR_DEBUGCTL,
	0x1a0,      /* MISC_ENABLE */
	0x140,      /* MISC_FEATURES_ENABLES: whether CPUID faults */
	0x48,       /* SPEC_CTRL */
	0x122,      /* TSX_CTRL, on Intel */
	0xc001011f, /* VIRT_SPEC_CTRL, on AMD */
	0xc0010015, /* HWCR, on AMD */
	MSR_KVM_SYSTEM_TIME_NEW,
	MSR_KVM_PV_EOI_EN,
	0x6e0, /* TSC_DEADLINE: last, as setting it starts a timer against the counter */
};
_Static_assert(ARRAY_LEN(saved_msrs) <= X86_MAX_MSRS, "room for each");

struct msr_batch {
	uint32_t count, unused;
	struct kvm_msr_entry entries[X86_MAX_MSRS];
};

#define GET(fd, what, place) must(ioctl(fd, KVM_GET_##what, place), "save " #what)
#define SET(fd, what, place) must(ioctl(fd, KVM_SET_##what, place), "restore " #what)

/* KVM stops at a register that this CPU lacks, which the guest then cannot have used. */
static void save_msrs(int vcpu, struct x86_vcpu_state *state)
{
	for (size_t next = 0; next < ARRAY_LEN(saved_msrs); next++) {
		struct msr_batch batch = { ARRAY_LEN(saved_msrs) - next };

		for (uint32_t i = 0; i < batch.count; i++)
			batch.entries[i].index = saved_msrs[next + i];

		size_t done = GET(vcpu, MSRS, &batch);
		/* Some AMD hosts log a warning for any write to DEBUGCTL, which starts as zero. */
		for (size_t i = 0; i < done; i++)
			if (batch.entries[i].index != MSR_DEBUGCTL || batch.entries[i].data != 0)
				state->msrs[state->msr_count++] = batch.entries[i];
		next += done;
	}
}

void x86_save_vcpu(int vcpu, struct x86_vcpu_state *state)
{
	memset(state, 0, sizeof *state);
	/* First, because it takes in a pending INIT or SIPI, which changes all the rest. */
	GET(vcpu, MP_STATE, &state->mp);
	GET(vcpu, REGS, &state->regs);
	GET(vcpu, XSAVE, state->xsave);
	GET(vcpu, XCRS, &state->xcrs);
	/*
	 * On Intel, older kernels move a timer that falls due during any call from its deadline
	 * register to the APIC's requests. In this order it may be seen twice, but is never missed.
	 */
	save_msrs(vcpu, state);
	GET(vcpu, LAPIC, &state->lapic);
	GET(vcpu, VCPU_EVENTS, &state->events);
	/* After the events, whose reading delivers a pending exception's CR2 or DR6. */
	GET(vcpu, SREGS, &state->sregs);
	GET(vcpu, DEBUGREGS, &state->debug);
	state->tsc_khz = GET(vcpu, TSC_KHZ, 0);
}

static bool is_saved_msr(uint32_t index)
{
	for (size_t i = 0; i < ARRAY_LEN(saved_msrs); i++)
		if (saved_msrs[i] == index)
			return true;
	return false;
}

/*
 * KVM takes a value within a second of the last one as a wish to keep two vCPUs in step. On a busy
 * host, the values that were saved can be further apart than that, so the rest follow the first.
 */
static uint64_t read_counter(int first)
{
	struct msr_batch batch = { 1, .entries = { { MSR_TSC } } };

	if (GET(first, MSRS, &batch) != 1)
		quit("cannot read a vCPU's time stamp counter");
	return batch.entries->data;
}

/* KVM reads some absent registers as zero, and refuses to set them even to that. */
static void load_msrs(int vcpu, int first, const struct x86_vcpu_state *state)
{
	for (uint32_t i = 0; i < state->msr_count; i++)
		if (i >= X86_MAX_MSRS || !is_saved_msr(state->msrs[i].index))
			quit("the snapshot has a register that none is saved with");
	for (uint32_t next = 0; next < state->msr_count; next++) {
		struct msr_batch batch = { state->msr_count - next };

		memcpy(batch.entries, state->msrs + next, batch.count * sizeof *batch.entries);
		if (vcpu != first && batch.entries->index == MSR_TSC)
			batch.entries->data = read_counter(first);
		next += SET(vcpu, MSRS, &batch);
		if (next < state->msr_count && state->msrs[next].data != 0)
			quit("this CPU refuses the snapshot's register %#x",
			     state->msrs[next].index);
	}
}

static void prepare_counter(int vcpu, bool first, const struct x86_vcpu_state *state)
{
	const struct msr_batch far = { 1, .entries = { { MSR_TSC, .data = UINT64_C(1) << 62 } } };
	uint64_t khz = GET(vcpu, TSC_KHZ, 0);

	if (MAX(khz, state->tsc_khz) - MIN(khz, state->tsc_khz) > khz * TSC_TOLERANCE_PPM / 1000000)
		quit("the snapshot is from a CPU with another clock rate");
	/* Before Linux 6.7, the first of a young guest's would be put in step with zero. */
	if (first)
		SET(vcpu, MSRS, &far);
}

void x86_load_vcpu(int vcpu, int first, const struct x86_vcpu_state *state)
{
	prepare_counter(vcpu, vcpu == first, state);
	/* These cancel a pending exception, so they go before the events. */
	SET(vcpu, REGS, &state->regs);
	/* These hold the APIC's base and mode, by which its registers are read. */
	SET(vcpu, SREGS, &state->sregs);
	SET(vcpu, XCRS, &state->xcrs);
	SET(vcpu, XSAVE, state->xsave);
	SET(vcpu, DEBUGREGS, &state->debug);
	/* After the special registers, which can mark the first vCPU as runnable. */
	SET(vcpu, MP_STATE, &state->mp);
	/* A deadline is ignored unless the APIC's timer is already in that mode. */
	SET(vcpu, LAPIC, &state->lapic);
	load_msrs(vcpu, first, state);
	SET(vcpu, VCPU_EVENTS, &state->events);
}

void x86_save_vm(int vm_fd, struct x86_vm_state *state)
{
	struct kvm_clock_data clock;

	memset(state, 0, sizeof *state);
	for (uint32_t i = 0; i < KVM_NR_IRQCHIPS; i++) {
		state->chips[i].chip_id = i;
		GET(vm_fd, IRQCHIP, &state->chips[i]);
	}
	GET(vm_fd, CLOCK, &clock);
	state->clock_ns = clock.clock;
}

/* The I/O APIC delivers what it has pending as it is set. The guest's clock goes on from where it
 * stopped. */
void x86_load_vm(int vm_fd, const struct x86_vm_state *state)
{
	for (uint32_t i = 0; i < KVM_NR_IRQCHIPS; i++)
		SET(vm_fd, IRQCHIP, &state->chips[i]);
	SET(vm_fd, CLOCK, &(struct kvm_clock_data){ .clock = state->clock_ns });
}
