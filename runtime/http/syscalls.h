/* All that sandbox-http may ask of the kernel. The inventory lists this too. */
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "common/filter.h"

#define ARG_IS(index, value) .arg = { (index), SCMP_CMP_EQ, (value) }

static const struct filter_rule http_syscalls[] = {
	{ "brk" },
	{ "mmap", .arg = { 2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0 } },
	{ "mremap" },
	{ "munmap" },
	{ "madvise" },
	{ "futex" },
	{ "getpid" },
	{ "getrandom" },
	{ "clock_gettime" },
	{ "gettimeofday" },
	{ "time" },
	{ "restart_syscall" },
	{ "exit_group" },
	{ "epoll_ctl" },
	{ "epoll_wait" },
	{ "poll" },
	{ "read" },
	{ "write" },
	{ "recvfrom" },
	{ "recvmsg" },
	{ "sendto", ARG_IS(4, 0) }, /* with no address, which TCP Fast Open would connect to */
	{ "sendmsg", ARG_IS(2, MSG_DONTWAIT | MSG_NOSIGNAL) },
	{ "shutdown" },
	{ "close" },
	{ "getsockname" },
	{ "getpeername" },
	{ "getsockopt" },
	{ "fcntl", ARG_IS(1, F_GETFL) },
	{ "fcntl", ARG_IS(1, F_SETFL) },
	{ "prctl", ARG_IS(0, PR_SET_DUMPABLE) },
	/* What the libraries try, and do without */
	{ "socket", EACCES },
	{ "socketpair", EACCES },
	{ "pipe2", EACCES },
	{ "eventfd2", EACCES },
	{ "setsockopt", EACCES },
	{ "openat", ENOENT },
	{ "newfstatat", ENOENT },
	{ "sysinfo", EPERM },
	/* libcurl 7.88 tries this on a connected socket too. It then polls, and finds it so. */
	{ "connect", EINPROGRESS },
	{ NULL },
};

#undef ARG_IS
