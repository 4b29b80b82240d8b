/* All that the monitor knows of x86-64, on Intel and AMD alike. */
#pragma once

#include <linux/kvm.h>

#include "runtime/vmm/guest_memory.h"
#include "runtime/vmm/protocol.h"

#define X86_MAX_LEAVES 256
#define X86_MAX_MSRS 32
#define X86_FEATURE_WORDS 12

/* x86_cpuid.c */

struct x86_cpuid {
	uint32_t count, unused;
	struct kvm_cpuid_entry2 leaves[X86_MAX_LEAVES];
};

/* Turns what KVM supports into what one vCPU is shown. */
void x86_filter_cpuid(struct x86_cpuid *cpuid, unsigned index, unsigned count);
void x86_set_cpuid(int kvm, int vcpu, unsigned index, unsigned count);
/* The model and the features that the vCPUs were shown. */
void x86_shown_features(uint32_t words[X86_FEATURE_WORDS]);

/* x86_boot.c */

void x86_prepare_vm(int vm_fd);
/* Lays out the kernel, init and the tables of the PVH boot protocol, and returns the entry point.
 */
uint32_t x86_load_kernel(const struct guest_memory *memory, int kernel, int init,
			 const struct monitor_config *config);
void x86_prepare_boot(int vcpu, bool first, uint32_t entry);

/* x86_state.c. The vCPUs are paused. The machine's state goes after theirs, both ways. */

struct x86_vcpu_state {
	struct kvm_mp_state mp;
	uint32_t msr_count;
	struct kvm_regs regs;
	struct kvm_sregs sregs;
	uint32_t xsave[1024];
	struct kvm_xcrs xcrs;
	struct kvm_debugregs debug;
	struct kvm_lapic_state lapic;
	struct kvm_msr_entry msrs[X86_MAX_MSRS];
	struct kvm_vcpu_events events;
	uint64_t tsc_khz;
};

struct x86_vm_state {
	struct kvm_irqchip chips[KVM_NR_IRQCHIPS];
	uint64_t clock_ns;
};

void x86_save_vcpu(int vcpu, struct x86_vcpu_state *state);
/* `first` is the vCPU that is loaded before the others. */
void x86_load_vcpu(int vcpu, int first, const struct x86_vcpu_state *state);
void x86_save_vm(int vm_fd, struct x86_vm_state *state);
void x86_load_vm(int vm_fd, const struct x86_vm_state *state);
