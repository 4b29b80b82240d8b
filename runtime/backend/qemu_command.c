/* The machine that QEMU is told to be. Its monitor is used only to save and load this. */
#include <inttypes.h>
#include <libgen.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/strv.h"
#include "runtime/backend/qemu.h"
#include "runtime/vmm/layout.h"

#define SECTOR 512

/*
 * No nested virtualisation. The emulator copies a byte at a time where "erms" and "fsrm" promise
 * speed, and pays for the others on every switch of context. CRIU crashes on a CPU that has no
 * name, which is in the leaves up to that level.
 */
#define CPU_EMULATED "max,-svm,-erms,-fsrm,-mpx,-pku,-la57,min-xlevel=0x80000004"
#define CPU_KVM "host,-vmx,-svm,pmu=off"

#define OPTION(command, name, ...)                        \
	do {                                              \
		strv_add(&(command)->args, name);         \
		strv_addf(&(command)->args, __VA_ARGS__); \
	} while (0)

char *qemu_prefix(const char *program)
{
	autofree char *copy = xstrdup(program);

	return xstrdup(dirname(dirname(copy)));
}

int qemu_hold_bytes(const struct buf *bytes, struct error *err)
{
	autoclose int fd = memfd_create("bytes", MFD_CLOEXEC);

	if (fd < 0 || file_write_all(fd, bytes->data, bytes->length) < 0)
		return error_sys(err, "cannot make a file for QEMU");
	return machine_reopen_to_read(fd, err);
}

/* Returns N such that QEMU can open the file as /dev/fdset/N. */
static int pass_file(struct qemu_command *command, int fd, struct error *err)
{
	int number = QEMU_FIRST_DISK_FD + (int)(command->disk_fds.length / sizeof fd);
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	if (copy < 0)
		return error_sys(err, "cannot pass a disk to QEMU");
	buf_add(&command->disk_fds, &copy, sizeof copy);
	OPTION(command, "-add-fd", "fd=%d,set=%d", number, number);
	return number;
}

/* A VMDK descriptor is how QEMU is told that several files are one disk. */
static int pass_extents(struct qemu_command *command, const struct machine_disk *disk,
			struct buf *options, struct error *err)
{
	autobuf struct buf text = { 0 };
	struct stat status;

	buf_add_text(&text,
		     "version=1\nCID=1\nparentCID=ffffffff\ncreateType=\"monolithicFlat\"\n");
	for (size_t i = 0; i < disk->count; i++) {
		int number = pass_file(command, disk->fds[i], err);

		if (number < 0)
			return number;
		if (fstat(disk->fds[i], &status) < 0)
			return error_sys(err, "cannot measure a disk");
		buf_printf(&text, "RW %lld FLAT \"/dev/fdset/%d\" 0\n",
			   (long long)status.st_size / SECTOR, number);
		buf_printf(options, ",extents.%zu.locking=off,extents.%zu.drop-cache=off", i, i);
	}

	autoclose int descriptor = qemu_hold_bytes(&text, err);
	return descriptor < 0 ? descriptor : pass_file(command, descriptor, err);
}

int qemu_describe_disk(struct qemu_command *command, const struct machine_disk *disk,
		       struct buf *options, struct error *err)
{
	int number = disk->count == 1 ? pass_file(command, disk->fds[0], err)
				      : pass_extents(command, disk, options, err);

	if (number < 0)
		return number;
	buf_printf(options,
		   ",driver=%s,auto-read-only=off,read-only=%s,cache.no-flush=%s,discard=unmap,"
		   "file.driver=file,file.filename=/dev/fdset/%d,file.locking=off",
		   disk->count == 1 ? "raw" : "vmdk", disk->writable ? "off" : "on",
		   disk->durable ? "off" : "on", number);
	/* After a restore, it would throw out the host's cache of files that others share. */
	buf_add_text(options, ",file.drop-cache=off");
	return 0;
}

static void add_slot(struct qemu_command *command, int slot, const char *drive)
{
	/* By default QEMU pauses the guest when the host's disk is full, and nothing would resume
	 * it. */
	OPTION(command, "-device",
	       "virtio-blk-device,id=" QEMU_SLOT
	       ",bus=virtio-mmio-bus.%d,drive=%s,werror=report,rerror=report",
	       slot, 1 + slot, drive);
}

/* Whether a device can be written to is settled by the node that it starts with. */
static void add_open_slot(struct qemu_command *command, int slot)
{
	autofree char *node = xasprintf(QEMU_EMPTY_NODE, slot);

	OPTION(command, "-blockdev", "node-name=%s,driver=null-co,size=0,read-only=%s", node,
	       machine_slot_is_writable(slot) ? "off" : "on");
	add_slot(command, slot, node);
}

static int add_disk(struct qemu_command *command, int slot, const struct machine_config *config,
		    struct error *err)
{
	const struct machine_disk *disk = &config->disks[slot];
	autofree char *drive = xasprintf("disk%d", slot);
	autobuf struct buf options = { 0 };

	if (disk->count == 0) {
		buf_add_text(&options, ",driver=null-co,size=0,read-only=on");
	} else {
		if (qemu_describe_disk(command, disk, &options, err) < 0)
			return -err->code;
		/* The members of a group share its limits. */
		buf_printf(&options,
			   ",throttling.group=disks,throttling.iops-total=%" PRIu64
			   ",throttling.bps-total=%" PRIu64,
			   config->disk_iops, config->disk_bandwidth);
	}
	if (slot == WIRE_DISK_SCRATCH)
		buf_add_text(&options, ",node-name=" QEMU_SCRATCH_NODE);
	OPTION(command, "-drive", "if=none,id=%s%s", drive, buf_text(&options));
	add_slot(command, slot, drive);
	return 0;
}

static void add_kernel(struct qemu_command *command, const struct machine_config *config)
{
	autobuf struct buf line = { 0 };

	machine_kernel_line(config, LAYOUT_BALLOON, &line);
	OPTION(command, "-kernel", QEMU_KERNEL);
	OPTION(command, "-initrd", QEMU_INIT);
	OPTION(command, "-append", "%s", buf_text(&line));
}

/*
 * A migration sends all of the memory unless its file is shared, and a restored guest's is not. The
 * command that was made for Xen saves only the devices' state, without these two sections.
 */
static void add_monitor(struct qemu_command *command)
{
	OPTION(command, "-chardev", "socket,id=control,fd=%d", QEMU_CONTROL_FD);
	OPTION(command, "-mon", "chardev=control,mode=control");
	OPTION(command, "-add-fd", "fd=%d,set=%d", QEMU_SAVE_FD, QEMU_SAVE_FD);
	OPTION(command, "-global", "migration.send-configuration=off");
	OPTION(command, "-machine", "suppress-vmdesc=on");
}

/* The state comes in as a migration, once the memory is in place. */
static void add_snapshot(struct qemu_command *command, const struct machine_config *config)
{
	OPTION(command, "-incoming", "defer");
	if (config->stays_still)
		strv_add(&command->args, "-S");
	if (command->origin != QEMU_RESTORE_MAPPED)
		return;
	OPTION(command, "-object",
	       "memory-backend-file,id=memory,size=%" PRIu64 ",mem-path=/guest/memory,share=off",
	       config->size.guest_memory);
	OPTION(command, "-machine", "memory-backend=memory");
}

int qemu_build_command(const struct machine_config *config, struct qemu_command *command,
		       struct error *err)
{
	autofree char *prefix = qemu_prefix(config->program);

	strv_add(&command->args, config->program);
	strv_add(&command->args, "-nodefaults");
	strv_add(&command->args, "-no-user-config");
	strv_add(&command->args, "-no-reboot");
	OPTION(command, "-display", "none");
	OPTION(command, "-L", "%s/share/qemu", prefix);
	OPTION(command, "-machine",
	       "microvm,acpi=off,isa-serial=off,rtc=on,auto-kernel-cmdline=off,"
	       "mem-merge=off,dump-guest-core=off");
	/* A boot makes some 36 MiB of translated code, and a full cache is thrown away whole. */
	OPTION(command, "-accel", config->emulated ? "tcg,tb-size=40" : "kvm");
	OPTION(command, "-cpu", config->emulated ? CPU_EMULATED : CPU_KVM);
	OPTION(command, "-smp", "%u", config->size.vcpus);
	OPTION(command, "-m", "%" PRIu64 "M", config->size.guest_memory / MIB);
	OPTION(command, "-global", "virtio-mmio.force-legacy=false");
	add_monitor(command);
	(command->origin == QEMU_BOOT ? add_kernel : add_snapshot)(command, config);

	OPTION(command, "-device", "virtio-serial-device,bus=virtio-mmio-bus.0,max_ports=2");
	OPTION(command, "-chardev", "socket,id=console,fd=%d", QEMU_CONSOLE_FD);
	OPTION(command, "-device", "virtconsole,chardev=console,nr=0");
	OPTION(command, "-chardev", "socket,id=link,fd=%d", QEMU_LINK_FD);
	OPTION(command, "-device", "virtserialport,chardev=link,nr=1");

	for (int slot = 0; slot < WIRE_DISK_COUNT; slot++)
		if (config->disks_follow)
			add_open_slot(command, slot);
		else if (add_disk(command, slot, config, err) < 0)
			return -err->code;
	return 0;
}

void qemu_free_command(struct qemu_command *command)
{
	file_close_all(&command->disk_fds);
	strv_free(&command->args);
}
