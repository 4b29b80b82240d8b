/* All that sandbox-files may ask of the kernel. The inventory lists this too. */
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include "common/filter.h"

static const struct filter_rule files_syscalls[] = {
	/* Memory, never executable. */
	{ "brk" },
	{ "mmap", 0, { 2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0 } },
	{ "mremap" },
	{ "munmap" },
	{ "madvise" },
	/* Open files. */
	{ "read" },
	{ "pread64" },
	{ "write" },
	{ "lseek" },
	{ "close" },
	{ "fcntl", 0, { 1, SCMP_CMP_EQ, F_GETFL } },
	{ "fcntl", 0, { 1, SCMP_CMP_EQ, F_SETFL } },
	{ "fcntl", 0, { 1, SCMP_CMP_EQ, F_GETFD } },
	{ "fcntl", 0, { 1, SCMP_CMP_EQ, F_SETFD } },
	{ "fcntl", 0, { 1, SCMP_CMP_EQ, F_DUPFD_CLOEXEC } },
	{ "flock" },
	{ "poll" },
	{ "fstat" },
	{ "getdents64" },
	{ "memfd_create" },
	{ "fchmod" },
	{ "fsync" },
	{ "fdatasync" },
	{ "syncfs" },
	/* Paths, of which the jail has only its own. */
	{ "openat" },
	{ "openat2" },
	{ "newfstatat" },
	{ "access" },
	{ "faccessat2" },
	{ "readlinkat" },
	{ "mkdirat" },
	{ "symlinkat" },
	{ "linkat" },
	{ "renameat" },
	{ "renameat2" },
	{ "unlinkat" },
	{ "fchownat" },
	{ "utimensat" },
	/* What libc, OpenSSL and libgit2 ask about themselves. */
	{ "getrandom" },
	{ "getpid" },
	{ "gettid" },
	{ "getuid" },
	{ "geteuid" },
	{ "getgid" },
	{ "getegid" },
	{ "futex" },
	{ "sysinfo" },
	{ "clock_gettime" },
	{ "gettimeofday" },
	{ "ioctl", ENOTTY },
	{ "exit_group" },
	{ NULL },
};
