/* All that QEMU may see and do. The jail is entered before the exec, so its loader counts too. */
#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "common/home.h"
#include "common/strv.h"
#include "runtime/backend/qemu.h"
#include "runtime/jail/describe.h"
#include "runtime/vmm/layout.h"

#define TCG_MODULE "accel-tcg-x86_64.so"
#define KVM_IOCTL_TYPE 0xae00
#define NEW_NAMESPACES                                                                 \
	(CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | \
	 CLONE_NEWPID | CLONE_NEWNET)

static const struct filter_rule syscalls[] = {
	/* Starting. Nothing but QEMU and its libraries is executable in the jail. */
	{ "dup2" },
	{ "close_range" },
	{ "execve" },
	{ "arch_prctl" },
	{ "set_tid_address" },
	{ "set_robust_list" },
	{ "rseq" },
	{ "prlimit64" },
	{ "uname" },
	{ "sysinfo" },
	{ "getrandom" },
	{ "getcwd" },
	{ "getuid" },
	{ "geteuid" },
	{ "getgid" },
	{ "getegid" },
	{ "getpid" },
	{ "getppid" },
	{ "gettid" },
	/* Memory */
	{ "brk" },
	{ "mmap" },
	{ "mprotect" },
	{ "mremap" },
	{ "munmap" },
	{ "madvise" },
	/* Threads, and no other process. Failing clone3 makes libc use clone, whose flags we can
	   see. */
	{ "clone", .arg = { 0, SCMP_CMP_MASKED_EQ, CLONE_THREAD | NEW_NAMESPACES, CLONE_THREAD } },
	{ "clone3", ENOSYS },
	{ "futex" },
	{ "sched_yield" },
	{ "sched_getaffinity" },
	{ "membarrier" },
	{ "prctl", .arg = { 0, SCMP_CMP_EQ, PR_SET_NAME } },
	{ "prctl", .arg = { 0, SCMP_CMP_EQ, PR_SET_TIMERSLACK } },
	{ "prctl", .arg = { 0, SCMP_CMP_EQ, PR_CAPBSET_READ } },
	{ "exit" },
	{ "exit_group" },
	/* Signals and time */
	{ "rt_sigaction" },
	{ "rt_sigprocmask" },
	{ "rt_sigreturn" },
	{ "rt_sigtimedwait" },
	{ "rt_sigpending" },
	{ "sigaltstack" },
	{ "signalfd4" },
	{ "tgkill" },
	{ "restart_syscall" },
	{ "clock_gettime" },
	{ "clock_nanosleep" },
	{ "gettimeofday" },
	/* The files in the jail, all read-only */
	{ "openat", .arg = { 2, SCMP_CMP_NE, O_RDWR } },
	{ "access" },
	{ "newfstatat" },
	{ "fstat" },
	{ "statx" },
	{ "readlink" },
	{ "getdents64" },
	{ "statfs" },
	{ "fstatfs" },
	/* The descriptors that it was given */
	{ "read" },
	{ "write" },
	{ "readv" },
	{ "writev" },
	{ "pread64" },
	{ "pwrite64" },
	{ "preadv" },
	{ "pwritev" },
	{ "lseek" },
	{ "fdatasync" },
	{ "fallocate" },
	{ "close" },
	{ "dup" },
	{ "fcntl" },
	{ "recvmsg" },
	{ "sendmsg" },
	{ "shutdown" },
	{ "getsockname" },
	{ "getpeername" },
	{ "getsockopt" },
	{ "poll" },
	{ "ppoll" },
	{ "eventfd2" },
	{ "pipe2" },
	{ "epoll_create1" },
	{ "epoll_ctl" },
	{ "epoll_wait" },
	{ "ioctl", .arg = { 1, SCMP_CMP_MASKED_EQ, 0xff00, KVM_IOCTL_TYPE }, "KVM_*" },
	/* Its NBD server, on a socket that already listens, and takes no more: see qemu_blocks.c */
	{ "listen", FILTER_PRETEND },
	{ "accept4" },
	{ "unlink", ENOENT },
	/* For qemu_preload.c. None of the ioctls that would give it an effect is allowed. */
	{ "userfaultfd", 0, { 0, SCMP_CMP_EQ, PAGES_WATCH_FLAGS }, "UFFD_USER_MODE_ONLY" },
	/*
	 * Before 8.2, QEMU opens a memory file for writing even to map it privately, and other
	 * guests map that file too. Nothing else is opened with just these flags. The result, zero,
	 * is QEMU_MEMORY_FD, which can only be read.
	 */
	{ "openat", FILTER_PRETEND, { 2, SCMP_CMP_EQ, O_RDWR } },
	{ "ftruncate", FILTER_PRETEND }, /* of QEMU_SAVE_FD */
	/* What it probes for, and does without */
	{ "ioctl", ENOTTY, { 1, SCMP_CMP_MASKED_EQ, 0xff00, 0x1200 } },
	{ "ioctl", ENOTTY, { 1, SCMP_CMP_MASKED_EQ, 0xff00, 0x5400 } },
	{ "ioctl", ENOTTY, { 1, SCMP_CMP_MASKED_EQ, 0xff00, 0x5800 } },
	{ "io_uring_setup", ENOSYS },
	{ "get_mempolicy", ENOSYS },
	{ "set_mempolicy", ENOSYS },
	{ "mbind", ENOSYS },
	{ "memfd_create", ENOSYS },
	{ "prctl", EINVAL, { 0, SCMP_CMP_EQ, PR_MCE_KILL } },
	{ "seccomp", ENOSYS },
	{ "socket", EACCES },
	{ "setsockopt", EACCES },
	{ NULL },
};

struct qemu_jail {
	struct jail jail;
	struct jail_path paths[11];
	char *firmware, *modules, *preload;
};

char *qemu_find_preload(void)
{
	autofree char *path = home_installed("lib/sandboxd/qemu-preload.so");
	struct stat status;

	/* QEMU's user may not be the file's. */
	if (stat(path, &status) < 0 || (geteuid() == 0 && !(status.st_mode & S_IROTH)))
		return NULL;
	return take(path);
}

static void free_jail(struct qemu_jail *made)
{
	free(made->firmware);
	free(made->modules);
	free(made->preload);
}

static void add_path(struct qemu_jail *made, struct jail_path path)
{
	made->paths[made->jail.path_count++] = path;
}

static void make_jail(const struct machine_config *config, enum qemu_origin origin,
		      struct qemu_jail *made)
{
	const unsigned library = JAIL_EXECUTE | JAIL_OPTIONAL;
	autofree char *prefix = qemu_prefix(config->program);

	made->jail =
		(struct jail){ .uid = config->uid, .paths = made->paths, .syscalls = syscalls };
	made->firmware = xasprintf("%s/share/qemu", prefix);
	made->modules = xasprintf("%s/lib/qemu", prefix);
	add_path(made, (struct jail_path){ config->program, .flags = JAIL_EXECUTE });
	add_path(made, (struct jail_path){ "/lib64", .flags = library });
	add_path(made, (struct jail_path){ "/usr/lib64", .flags = library });
	add_path(made, (struct jail_path){ "/lib/x86_64-linux-gnu", .flags = library });
	add_path(made, (struct jail_path){ "/usr/lib/x86_64-linux-gnu", .flags = library });
	add_path(made, (struct jail_path){ made->modules, .flags = library });
	add_path(made, (struct jail_path){ made->firmware });
	made->preload = qemu_find_preload();
	if (made->preload)
		add_path(made,
			 (struct jail_path){ made->preload, QEMU_PRELOAD, .flags = JAIL_EXECUTE });
	if (origin == QEMU_BOOT) {
		add_path(made, (struct jail_path){ config->kernel.path, QEMU_KERNEL,
						   .same_as = &config->kernel.fd });
		add_path(made, (struct jail_path){ config->init.path, QEMU_INIT,
						   .same_as = &config->init.fd });
	}
	if (!config->emulated)
		add_path(made, (struct jail_path){ "/dev/kvm", .flags = JAIL_DEVICE });
}

int qemu_enter_jail(const struct machine_config *config, enum qemu_origin origin, struct error *err)
{
	CLEANUP(free_jail) struct qemu_jail made = { 0 };

	make_jail(config, origin, &made);
	return jail_enter(&made.jail, err);
}

void qemu_inventory(const struct machine_config *config, json_object *component)
{
	/* What the microvm machine has of its own. With KVM, the kernel has the first four. */
	static const char *const built_in[] = { "apic", "ioapic", "pic",     "pit",
						"rtc",  "fw_cfg", "kvmvapic" };
	CLEANUP(free_jail) struct qemu_jail made = { 0 };
	autostrv char **devices = NULL, **modules = NULL;

	make_jail(config, config->kernel.path ? QEMU_BOOT : QEMU_RESTORE, &made);
	jail_describe(&made.jail, component);
	for (unsigned slot = 0; slot < LAYOUT_BALLOON; slot++)
		strv_add(&devices, layout_device_name(slot));
	for (size_t i = 0; i < ARRAY_LEN(built_in); i++)
		strv_add(&devices, built_in[i]);
	json_set_strv(component, "guest_devices", devices);

	/* Some builds keep the emulator in a module. */
	if (config->emulated) {
		strv_addf(&modules, "%s/" TCG_MODULE, made.modules);
		strv_add(&modules, "/usr/lib/x86_64-linux-gnu/qemu/" TCG_MODULE);
		strv_add(&modules, "/usr/lib64/qemu/" TCG_MODULE);
	}
	if (made.preload)
		strv_add(&modules, made.preload);
	json_set_strv(component, "modules", modules);
}
