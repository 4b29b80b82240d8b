/* All that QEMU may see and do. The jail is entered before the exec, so its loader counts too. */
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "runtime/backend/qemu.h"
#include "runtime/jail/jail.h"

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
	{ "openat" },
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
	{ "ioctl", .arg = { 1, SCMP_CMP_MASKED_EQ, 0xff00, KVM_IOCTL_TYPE } },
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

int qemu_enter_jail(const struct machine_config *config, struct error *err)
{
	const unsigned library = JAIL_EXECUTE | JAIL_OPTIONAL;
	autofree char *prefix = qemu_prefix(config->program);
	autofree char *firmware = xasprintf("%s/share/qemu", prefix);
	autofree char *modules = xasprintf("%s/lib/qemu", prefix);
	const struct jail_path paths[] = {
		{ config->program, .flags = JAIL_EXECUTE },
		{ "/lib64", .flags = library },
		{ "/usr/lib64", .flags = library },
		{ "/lib/x86_64-linux-gnu", .flags = library },
		{ "/usr/lib/x86_64-linux-gnu", .flags = library },
		{ modules, .flags = library },
		{ firmware },
		{ config->kernel.path, QEMU_KERNEL, .same_as = &config->kernel.fd },
		{ config->init.path, QEMU_INIT, .same_as = &config->init.fd },
		{ "/dev/kvm", .flags = JAIL_DEVICE },
	};
	const struct jail jail = {
		.uid = config->uid,
		.paths = paths,
		/* An emulator's jail has no /dev/kvm. */
		.path_count = ARRAY_LEN(paths) - (config->emulated ? 1 : 0),
		.syscalls = syscalls,
	};

	return jail_enter(&jail, err);
}
