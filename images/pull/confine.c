#include "images/pull/confine.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <nss.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#include "common/filter.h"
#include "common/landlock.h"
#include "images/digest.h"

#define ARG_IS(index, value) .arg = { (index), SCMP_CMP_EQ, (value) }
#define ARG_HAS(index, mask, value) .arg = { (index), SCMP_CMP_MASKED_EQ, (mask), (value) }
#define SOCKET_TYPE_MASK 0xf

/* clang-format off */
static const struct filter_rule rules[] = {
	/* The folder */
	{ "openat" }, { "close" }, { "read" }, { "write" }, { "lseek" }, { "ftruncate" },
	{ "fstat" }, { "newfstatat" }, { "renameat" }, { "unlinkat" },
	/* The network. Landlock does not cover Unix sockets, and the daemon's is one. */
	{ "socket", ARG_IS(0, AF_INET) }, { "socket", ARG_IS(0, AF_INET6) },
	{ "socket", EACCES, { 0, SCMP_CMP_EQ, AF_UNIX } },
	{ "socket", EACCES, { 0, SCMP_CMP_EQ, AF_NETLINK } },
	{ "socketpair", ARG_HAS(1, SOCKET_TYPE_MASK, SOCK_STREAM) },
	{ "connect" }, { "shutdown" }, { "poll" }, { "ppoll" }, { "pipe2" }, { "eventfd2" },
	{ "sendto" }, { "sendmsg" }, { "sendmmsg" }, { "recvfrom" }, { "recvmsg" },
	{ "getsockname" }, { "getpeername" }, { "getsockopt" }, { "setsockopt" },
	{ "fcntl", ARG_IS(1, F_GETFL) }, { "fcntl", ARG_IS(1, F_SETFL) },
	{ "fcntl", ARG_IS(1, F_GETFD) }, { "fcntl", ARG_IS(1, F_SETFD) },
	{ "ioctl", ARG_IS(1, FIONREAD) },
	/* Threads. The flags of clone3 are beyond a filter's sight. */
	{ "clone", ARG_HAS(0, CLONE_THREAD, CLONE_THREAD) }, { "clone3", ENOSYS },
	{ "set_robust_list" }, { "rseq" }, { "rt_sigprocmask" }, { "rt_sigaction" },
	{ "sched_getaffinity" }, { "sched_yield" }, { "futex" }, { "exit" },
	/* The C library */
	{ "mmap", ARG_HAS(2, PROT_EXEC, 0) }, { "mprotect", ARG_HAS(2, PROT_EXEC, 0) },
	{ "brk" }, { "mremap" }, { "munmap" }, { "madvise" }, { "sysinfo" }, { "uname" },
	{ "getrandom" }, { "getpid" }, { "gettid" }, { "getuid" }, { "geteuid" }, { "getgid" },
	{ "getegid" }, { "clock_gettime" }, { "gettimeofday" }, { "time" }, { "clock_nanosleep" },
	{ "restart_syscall" }, { "exit_group" },
	{ NULL },
};
/* clang-format on */

static int drop_capabilities(struct error *err)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	const struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return syscall(SYS_capset, &header, none) < 0 ? error_sys(err, "cannot drop capabilities")
						      : 0;
}

int confine_to(int folder, struct error *err)
{
	static const char *const settings[] = { "/etc/resolv.conf", "/etc/hosts", "/etc/host.conf",
						"/etc/gai.conf", "/etc/nsswitch.conf" };
	struct landlock_path paths[1 + ARRAY_LEN(settings)] = {
		{ folder, LANDLOCK_READ | LANDLOCK_WRITE }
	};
	size_t count = 1;

	/* Other sources of names are programs to load, and sockets to ask. */
	__nss_configure_lookup("hosts", "files dns");
	/* These two read their settings on first use. */
	digest_of("", 0);
	tzset();

	for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
		paths[count] = (struct landlock_path){ open(settings[i], O_PATH | O_CLOEXEC),
						       LANDLOCK_READ };
		count += paths[count].fd >= 0;
	}
	int result = landlock_confine_dialler(paths, count, err);
	while (count > 1)
		close(paths[--count].fd);
	return result ?: drop_capabilities(err) ?: filter_apply(rules, err);
}
