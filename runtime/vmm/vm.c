#include "runtime/vmm/vm.h"

#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "runtime/vmm/layout.h"
#include "runtime/vmm/quit.h"
#include "runtime/vmm/x86.h"

#define HUGE_PAGE (2 * MIB)

struct vm vm;

static uint64_t *log_bits;

static uint8_t *map_memory(uint64_t size, int fd)
{
	const int flags = MAP_PRIVATE | MAP_NORESERVE;
	/* What is left over on either side is a guard. */
	uint8_t *room = mmap(NULL, size + 2 * HUGE_PAGE, PROT_NONE, flags | MAP_ANONYMOUS, -1, 0);

	must(room == MAP_FAILED ? -1 : 0, "reserve the guest's memory");
	uint8_t *base =
		mmap(room + HUGE_PAGE - (uintptr_t)room % HUGE_PAGE, size, PROT_READ | PROT_WRITE,
		     flags | MAP_FIXED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
	must(base == MAP_FAILED ? -1 : 0, "map the guest's memory");
	/* Only advice. On a file it would make a fault read megabytes of holes. */
	if (fd < 0)
		madvise(base, size, MADV_HUGEPAGE);
	return base;
}

static unsigned region_count(void)
{
	return vm.memory.size > GUEST_HOLE_START ? 2 : 1;
}

static void set_regions(uint32_t flags)
{
	uint64_t low = MIN(vm.memory.size, GUEST_HOLE_START), base = (uintptr_t)vm.memory.base;
	const struct kvm_userspace_memory_region regions[] = {
		{ 0, flags, 0, low, base },
		{ 1, flags, GUEST_HOLE_END, vm.memory.size - low, base + low },
	};

	for (unsigned i = 0; i < region_count(); i++)
		must(ioctl(vm.fd, KVM_SET_USER_MEMORY_REGION, &regions[i]),
		     "give the guest its memory");
}

void vm_create(int kvm, uint64_t size, int memory_fd)
{
	if (ioctl(kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		quit("this kernel's KVM has an unknown interface");
	vm.fd = (int)must(TEMP_FAILURE_RETRY(ioctl(kvm, KVM_CREATE_VM, 0)),
			  "create a virtual machine");
	vm.bitmap_size = size / GUEST_PAGE / 8;
	vm.memory = (struct guest_memory){ map_memory(size, memory_fd), size,
					   xcalloc(1, vm.bitmap_size) };
	log_bits = xcalloc(1, vm.bitmap_size);
	/* Adding a region is slow once the interrupt controller exists. */
	set_regions(0);
	x86_prepare_vm(vm.fd);
}

/* The pins are edge-triggered. Unlike an irqfd, this has reached the vCPU when it returns. */
void vm_interrupt(unsigned slot)
{
	for (int level = 1; level >= 0; level--)
		must(ioctl(vm.fd, KVM_IRQ_LINE,
			   &(struct kvm_irq_level){ .irq = LAYOUT_FIRST_IRQ + slot,
						    .level = level }),
		     "interrupt the guest");
}

void vm_release(void *pages, size_t size)
{
	must(madvise(pages, size, MADV_DONTNEED), "release the guest's free memory");
}

void vm_forward_writes(unsigned slot, uint32_t offset, uint32_t value, int eventfd)
{
	const struct kvm_ioeventfd event = {
		.datamatch = value,
		.addr = LAYOUT_MMIO_BASE + slot * LAYOUT_MMIO_SIZE + offset,
		.len = sizeof(uint32_t),
		.fd = eventfd,
		.flags = KVM_IOEVENTFD_FLAG_DATAMATCH,
	};

	must(ioctl(vm.fd, KVM_IOEVENTFD, &event), "listen to a device's register");
}

void vm_start_logging(void)
{
	set_regions(KVM_MEM_LOG_DIRTY_PAGES);
	vm.logging = true;
}

void vm_collect_log(void)
{
	for (unsigned i = 0; i < region_count(); i++) {
		const struct kvm_dirty_log log = {
			.slot = i,
			.dirty_bitmap = log_bits + i * GUEST_HOLE_START / GUEST_PAGE / 64,
		};

		must(ioctl(vm.fd, KVM_GET_DIRTY_LOG, &log), "learn which pages the guest wrote");
	}
	for (size_t i = 0; i < vm.bitmap_size / sizeof *log_bits; i++)
		vm.memory.dirty[i] |= log_bits[i];
}
