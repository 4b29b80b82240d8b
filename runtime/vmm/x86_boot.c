/*
 * The machine as a kernel first sees it. There is no firmware: the kernel is entered in 32-bit mode
 * by Xen's PVH protocol, and finds its CPUs and interrupts in an Intel MP table (version 1.4).
 */
#include <elf.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "runtime/vmm/quit.h"
#include "runtime/vmm/x86.h"

#define START_INFO 0x6000
#define MP_POINTER 0x9fc00 /* the last KiB of base memory */
#define MP_TABLE 0xf0000
#define HIGH_MEMORY 0x100000
#define LOCAL_APIC 0xfee00000
#define IO_APIC 0xfec00000
/* One page and three in the hole, which Intel's CPUs need to run a guest without paging. */
#define IDENTITY_MAP 0xfffbc000UL
#define REAL_MODE_TSS 0xfffbd000UL

#define PVH_MAGIC 0x336ec578
#define PVH_ENTRY_NOTE 18
#define ISA_IRQS 16

#define MSR_MISC_ENABLE 0x1a0
#define FAST_STRINGS 1

struct start_info {
	uint32_t magic, version, flags, module_count;
	uint64_t modules, command_line, acpi, ranges;
	uint32_t range_count, reserved;
	/* What those point to */
	uint64_t init[4]; /* its address and size come first */
	struct {
		uint64_t address, size;
		uint32_t is_memory, reserved;
	} range[3];
	char line[sizeof((struct monitor_config *)0)->command_line];
};

struct mp_pointer {
	char signature[4];
	uint32_t table;
	uint8_t paragraphs, revision, checksum, features[5];
};

struct mp_table {
	char signature[4];
	uint16_t length;
	uint8_t revision, checksum;
	char maker[8], product[12];
	uint32_t oem_table;
	uint16_t oem_size, entry_count;
	uint32_t local_apic, extended;
	uint8_t entries[MONITOR_MAX_VCPUS * 20 + (ISA_IRQS + 4) * 8];
};

enum mp_entry {
	MP_CPU,
	MP_BUS,
	MP_IO_APIC,
	MP_INTERRUPT,
	MP_LOCAL_INTERRUPT
};

void x86_prepare_vm(int vm_fd)
{
	const struct kvm_enable_cap no_counters = { KVM_CAP_PMU_CAPABILITY,
						    .args = { KVM_PMU_CAP_DISABLE } };
	const struct kvm_enable_cap no_stalls = { KVM_CAP_X86_NOTIFY_VMEXIT,
						  .args = { KVM_X86_NOTIFY_VMEXIT_ENABLED } };

	/* Without a PIT, the deadline timer is the only one. */
	if (ioctl(vm_fd, KVM_CHECK_EXTENSION, KVM_CAP_TSC_DEADLINE_TIMER) <= 0)
		quit("this kernel's KVM has no deadline timer");
	/* Before Linux 5.18 this is missing, and an AMD guest keeps its four oldest counters. */
	if (ioctl(vm_fd, KVM_CHECK_EXTENSION, KVM_CAP_PMU_CAPABILITY) > 0)
		must(ioctl(vm_fd, KVM_ENABLE_CAP, &no_counters), "hide the performance counters");
	/* Newer Intel CPUs can leave a guest that keeps a core from ever taking an interrupt. */
	if (ioctl(vm_fd, KVM_CHECK_EXTENSION, KVM_CAP_X86_NOTIFY_VMEXIT) > 0)
		must(ioctl(vm_fd, KVM_ENABLE_CAP, &no_stalls),
		     "keep the guest from stalling a CPU");
	must(ioctl(vm_fd, KVM_SET_IDENTITY_MAP_ADDR, &(uint64_t){ IDENTITY_MAP }),
	     "place the identity map");
	must(ioctl(vm_fd, KVM_SET_TSS_ADDR, REAL_MODE_TSS), "place the task state segment");
	must(ioctl(vm_fd, KVM_CREATE_IRQCHIP, 0), "create the interrupt controller");
}

static void read_exactly(int fd, void *to, size_t size, uint64_t offset)
{
	if ((size_t)must(pread(fd, to, size, (off_t)offset), "read the kernel or init") != size)
		quit("the kernel or init is cut short");
}

static void *room_at(const struct guest_memory *memory, uint64_t address, uint64_t size)
{
	void *room = guest_span(memory, (gpa_t){ address }, size, GUEST_WRITE);

	if (!room)
		quit("the kernel and init do not fit in the guest's memory");
	return room;
}

/* Zero if these notes do not name it. */
static uint32_t find_entry(int kernel, const Elf64_Phdr *notes)
{
	struct {
		Elf64_Nhdr header;
		char owner[4];
		uint32_t entry;
	} note;

	for (uint64_t at = 0; at + sizeof note <= notes->p_filesz;
	     at += sizeof note.header + roundup((uint64_t)note.header.n_namesz, 4) +
		   roundup((uint64_t)note.header.n_descsz, 4)) {
		read_exactly(kernel, &note, sizeof note, notes->p_offset + at);
		if (note.header.n_type == PVH_ENTRY_NOTE && memcmp(note.owner, "Xen", 4) == 0)
			return note.entry;
	}
	return 0;
}

static uint32_t load_elf(const struct guest_memory *memory, int kernel, uint64_t *end)
{
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	uint32_t entry = 0;

	read_exactly(kernel, &header, sizeof header, 0);
	if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine != EM_X86_64 ||
	    header.e_phentsize != sizeof segment)
		quit("the kernel is not an x86-64 ELF file");
	for (unsigned i = 0; i < header.e_phnum; i++) {
		read_exactly(kernel, &segment, sizeof segment, header.e_phoff + i * sizeof segment);
		if (segment.p_type == PT_NOTE && !entry)
			entry = find_entry(kernel, &segment);
		if (segment.p_type != PT_LOAD)
			continue;
		read_exactly(
			kernel,
			room_at(memory, segment.p_paddr, MAX(segment.p_filesz, segment.p_memsz)),
			segment.p_filesz, segment.p_offset);
		*end = MAX(*end, segment.p_paddr + segment.p_memsz);
	}
	if (!entry)
		quit("the kernel has no PVH entry point: build it with CONFIG_PVH");
	return entry;
}

static uint8_t checksum(const void *data, size_t size)
{
	uint8_t sum = 0;

	for (size_t i = 0; i < size; i++)
		sum -= ((const uint8_t *)data)[i];
	return sum;
}

static void add_entry(struct mp_table *table, const uint8_t entry[8])
{
	memcpy(table->entries + (table->length - offsetof(struct mp_table, entries)), entry, 8);
	table->length += entry[0] == MP_CPU ? 20 : 8;
	table->entry_count++;
}

static void write_mp_table(const struct guest_memory *memory, uint8_t vcpus)
{
	const uint8_t enabled = 1, boots = 2, nmi = 1, every_cpu = 0xff, io_apic_id = vcpus;
	struct mp_pointer pointer = { { '_', 'M', 'P', '_' }, MP_TABLE, 1, 4 };
	struct mp_table table = { { 'P', 'C', 'M', 'P' },
				  offsetof(struct mp_table, entries),
				  4,
				  .maker = "sandbox",
				  .product = "native",
				  .local_apic = LOCAL_APIC };

	for (uint8_t id = 0; id < vcpus; id++)
		add_entry(&table, (uint8_t[8]){ MP_CPU, id, 0x14, enabled | (id ? 0 : boots) });
	add_entry(&table, (uint8_t[8]){ MP_BUS, 0, 'I', 'S', 'A', ' ', ' ', ' ' });
	add_entry(&table, (uint8_t[8]){ MP_IO_APIC, io_apic_id, 0x11, enabled, 0, 0,
					IO_APIC >> 16 & 0xff, IO_APIC >> 24 });
	/* KVM wires each ISA interrupt to the pin of the same number. */
	for (uint8_t irq = 0; irq < ISA_IRQS; irq++)
		add_entry(&table, (uint8_t[8]){ MP_INTERRUPT, 0, 0, 0, 0, irq, io_apic_id, irq });
	add_entry(&table, (uint8_t[8]){ MP_LOCAL_INTERRUPT, nmi, 0, 0, 0, 0, every_cpu, 1 });

	table.checksum = checksum(&table, table.length);
	pointer.checksum = checksum(&pointer, sizeof pointer);
	memcpy(room_at(memory, MP_TABLE, table.length), &table, table.length);
	memcpy(room_at(memory, MP_POINTER, sizeof pointer), &pointer, sizeof pointer);
}

uint32_t x86_load_kernel(const struct guest_memory *memory, int kernel, int init,
			 const struct monitor_config *config)
{
	uint64_t low = MIN(memory->size, GUEST_HOLE_START), end = HIGH_MEMORY;
	uint32_t entry = load_elf(memory, kernel, &end);
	struct stat status;

	must(fstat(init, &status), "measure init");
	struct start_info info = {
		.magic = PVH_MAGIC,
		.version = 1,
		.module_count = 1,
		.modules = START_INFO + offsetof(struct start_info, init),
		.command_line = START_INFO + offsetof(struct start_info, line),
		.ranges = START_INFO + offsetof(struct start_info, range),
		.range_count = memory->size > low ? 3 : 2,
		.init = { roundup(end, 2 * MIB), status.st_size },
		.range = { { 0, MP_POINTER, true },
			   { HIGH_MEMORY, low - HIGH_MEMORY, true },
			   { GUEST_HOLE_END, memory->size - low, true } },
	};
	memcpy(info.line, config->command_line, sizeof info.line - 1);
	read_exactly(init, room_at(memory, info.init[0], info.init[1]), info.init[1], 0);
	memcpy(room_at(memory, START_INFO, sizeof info), &info, sizeof info);
	write_mp_table(memory, config->vcpus);
	return entry;
}

/* The others wait, inside KVM, for the first to start them. */
void x86_prepare_boot(int vcpu, bool first, uint32_t entry)
{
	const struct kvm_segment flat = {
		.limit = UINT32_MAX, .present = 1, .db = 1, .s = 1, .g = 1
	};
	const struct kvm_regs regs = { .rip = entry, .rbx = START_INFO, .rflags = 2 };
	/* Firmware would set this. Without it, Linux on Intel copies memory the slow way. */
	const struct {
		uint32_t count, unused;
		struct kvm_msr_entry entry;
	} msr = { 1, .entry = { MSR_MISC_ENABLE, .data = FAST_STRINGS } };
	struct kvm_sregs sregs;

	must(ioctl(vcpu, KVM_SET_MSRS, &msr), "set a vCPU's registers");
	if (!first)
		return;
	must(ioctl(vcpu, KVM_GET_SREGS, &sregs), "read a vCPU's registers");
	sregs.cs = sregs.ds = flat;
	sregs.cs.selector = 0x08;
	sregs.cs.type = 0xb; /* code: readable, accessed */
	sregs.ds.selector = 0x10;
	sregs.ds.type = 0x3; /* data: writable, accessed */
	sregs.es = sregs.fs = sregs.gs = sregs.ss = sregs.ds;
	sregs.tr =
		(struct kvm_segment){ .limit = 0x67, .selector = 0x18, .type = 0xb, .present = 1 };
	sregs.cr0 = 0x11; /* protected mode, with the caches on */
	must(ioctl(vcpu, KVM_SET_SREGS, &sregs), "set a vCPU's registers");
	must(ioctl(vcpu, KVM_SET_REGS, &regs), "set a vCPU's registers");
}
