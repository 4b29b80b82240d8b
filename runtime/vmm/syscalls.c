#include "runtime/vmm/syscalls.h"

#include <linux/io_uring.h>
#include <linux/kvm.h>
#include <sys/mman.h>

#define IOCTL(request)                                            \
	{                                                         \
		"ioctl", 0, { 1, SCMP_CMP_EQ, request }, #request \
	}

const struct filter_rule monitor_syscalls[] = {
	/* Running */
	IOCTL(KVM_RUN),
	IOCTL(KVM_IRQ_LINE),
	{ "ppoll" },
	{ "read" },
	{ "write" },
	{ "readv" },
	{ "writev" },
	{ "io_uring_enter" },
	{ "madvise", 0, { 2, SCMP_CMP_EQ, MADV_DONTNEED }, "MADV_DONTNEED" },
	{ "clock_gettime" },
	{ "futex" },
	{ "exit_group" },
	/* Pausing */
	{ "tgkill" },
	{ "rt_sigreturn" },
	/* Saving. Those that restore are used before the filter, and never again. */
	IOCTL(KVM_GET_MP_STATE),
	IOCTL(KVM_GET_REGS),
	IOCTL(KVM_GET_SREGS),
	IOCTL(KVM_GET_XSAVE),
	IOCTL(KVM_GET_XCRS),
	IOCTL(KVM_GET_DEBUGREGS),
	IOCTL(KVM_GET_LAPIC),
	IOCTL(KVM_GET_MSRS),
	IOCTL(KVM_GET_VCPU_EVENTS),
	IOCTL(KVM_GET_TSC_KHZ),
	IOCTL(KVM_GET_IRQCHIP),
	IOCTL(KVM_GET_CLOCK),
	IOCTL(KVM_SET_USER_MEMORY_REGION),
	IOCTL(KVM_GET_DIRTY_LOG),
	{ NULL },
};

const struct monitor_ring_op monitor_ring_ops[] = {
	{ IORING_OP_READV, "readv" },
	{ IORING_OP_WRITEV, "writev" },
	{ IORING_OP_FSYNC, "fsync" },
	{ IORING_OP_FALLOCATE, "fallocate" },
	{ 0 },
};
