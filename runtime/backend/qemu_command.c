/* The machine that QEMU is told to be. There is no monitor, so this is all that it ever is. */
#include <inttypes.h>
#include <libgen.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/strv.h"
#include "common/x86.h"
#include "runtime/backend/qemu.h"

/* Where the microvm machine puts its virtio transports when it has no ACPI. */
#define MMIO_BASE 0xfeb00000U
#define MMIO_SIZE 512U
#define MMIO_FIRST_IRQ 5
#define SECTOR 512

/*
 * No nested virtualisation. The emulator copies a byte at a time where "erms" and "fsrm" promise
 * speed, and pays for the others on every switch of context.
 */
#define CPU_EMULATED "max,-svm,-erms,-fsrm,-mpx,-pku,-la57"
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
		buf_printf(options, ",extents.%zu.locking=off", i);
	}

	autoclose int descriptor = memfd_create("extents", MFD_CLOEXEC);
	autofree char *path = xasprintf("/proc/self/fd/%d", descriptor);
	autoclose int read_only = -1;
	if (descriptor < 0 || file_write_all(descriptor, text.data, text.length) < 0 ||
	    (read_only = open(path, O_RDONLY | O_CLOEXEC)) < 0)
		return error_sys(err, "cannot describe a disk");
	return pass_file(command, read_only, err);
}

static int add_disk(struct qemu_command *command, int slot, const struct machine_config *config,
		    struct error *err)
{
	const struct machine_disk *disk = &config->disks[slot];
	autobuf struct buf options = { 0 };

	if (disk->count == 0) {
		buf_add_text(&options, ",driver=null-co,size=0,read-only=on");
	} else {
		int number = disk->count == 1 ? pass_file(command, disk->fds[0], err)
					      : pass_extents(command, disk, &options, err);

		if (number < 0)
			return number;
		buf_printf(&options,
			   ",driver=%s,auto-read-only=off,read-only=%s,cache.no-flush=%s,discard="
			   "unmap,"
			   "file.driver=file,file.filename=/dev/fdset/%d,file.locking=off",
			   disk->count == 1 ? "raw" : "vmdk", disk->writable ? "off" : "on",
			   disk->durable ? "off" : "on", number);
		/* The members of a group share its limits. */
		buf_printf(&options,
			   ",throttling.group=disks,throttling.iops-total=%" PRIu64
			   ",throttling.bps-total=%" PRIu64,
			   config->disk_iops, config->disk_bandwidth);
	}
	OPTION(command, "-drive", "if=none,id=disk%d%s", slot, buf_text(&options));
	/* By default QEMU pauses the guest when the host's disk is full, and nothing would resume
	 * it. */
	OPTION(command, "-device",
	       "virtio-blk-device,bus=virtio-mmio-bus.%d,drive=disk%d,werror=report,rerror=report",
	       1 + slot, slot);
	return 0;
}

static void add_kernel(struct qemu_command *command, const struct machine_config *config)
{
	autobuf struct buf line = { 0 };

	/* A triple fault is the one way to stop that needs no device. */
	buf_add_text(&line, "console=hvc0 quiet reboot=t panic=-1 no_timer_check");
	/* The emulator shows the host's counter, and calibrating it against an emulated timer
	 * fails. */
	if (config->emulated)
		buf_printf(&line, " tsc=reliable tsc_early_khz=%" PRIu64, x86_tsc_khz());
	for (unsigned transport = 0; transport < 1 + WIRE_DISK_COUNT; transport++)
		buf_printf(&line, " virtio_mmio.device=%u@%#x:%u", MMIO_SIZE,
			   MMIO_BASE + transport * MMIO_SIZE, MMIO_FIRST_IRQ + transport);

	OPTION(command, "-kernel", QEMU_KERNEL);
	OPTION(command, "-initrd", QEMU_INIT);
	OPTION(command, "-append", "%s", buf_text(&line));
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
	OPTION(command, "-accel", config->emulated ? "tcg,tb-size=32" : "kvm");
	OPTION(command, "-cpu", config->emulated ? CPU_EMULATED : CPU_KVM);
	OPTION(command, "-smp", "%u", config->size.vcpus);
	OPTION(command, "-m", "%" PRIu64 "M", config->size.guest_memory / MIB);
	OPTION(command, "-global", "virtio-mmio.force-legacy=false");
	add_kernel(command, config);

	OPTION(command, "-device", "virtio-serial-device,bus=virtio-mmio-bus.0,max_ports=2");
	OPTION(command, "-chardev", "socket,id=console,fd=%d", QEMU_CONSOLE_FD);
	OPTION(command, "-device", "virtconsole,chardev=console,nr=0");
	OPTION(command, "-chardev", "socket,id=link,fd=%d", QEMU_LINK_FD);
	OPTION(command, "-device", "virtserialport,chardev=link,nr=1");

	for (int slot = 0; slot < WIRE_DISK_COUNT; slot++)
		if (add_disk(command, slot, config, err) < 0)
			return -err->code;
	return 0;
}

void qemu_free_command(struct qemu_command *command)
{
	file_close_all(&command->disk_fds);
	strv_free(&command->args);
}
