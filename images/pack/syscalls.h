/* All that sandbox-image may ask of the kernel. The inventory lists this too. */
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include "common/filter.h"

/* clang-format off */
static const struct filter_rule pack_syscalls[] = {
	/* Reading the source */
	{ "openat" }, { "openat2" }, { "close" }, { "read" }, { "pread64" }, { "lseek" },
	{ "fstat" }, { "newfstatat" }, { "fstatfs" }, { "getdents64" }, { "readlinkat" },
	{ "llistxattr" }, { "lgetxattr" },
	{ "fcntl", 0, { 1, SCMP_CMP_EQ, F_GETFL } },
	{ "fcntl", 0, { 1, SCMP_CMP_EQ, F_SETFD } },
	{ "fcntl", 0, { 1, SCMP_CMP_EQ, F_DUPFD_CLOEXEC } },
	/* Writing the store. Landlock does not cover times, so they are set by descriptor only. */
	{ "write" }, { "poll" }, { "sendfile" }, { "fsync" }, { "fdatasync" }, { "flock" },
	{ "mkdirat" }, { "linkat" }, { "renameat" }, { "unlinkat" }, { "fchmod" },
	{ "utimensat", 0, { 1, SCMP_CMP_EQ, 0 } },
	/* The C library */
	{ "mmap", 0, { 2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0 } },
	{ "brk" }, { "mremap" }, { "munmap" }, { "madvise" }, { "futex" }, { "sysinfo" },
	{ "getrandom" }, { "getpid" }, { "gettid" }, { "clock_gettime" }, { "clock_nanosleep" },
	{ "restart_syscall" }, { "exit_group" },
	{ NULL },
};
/* clang-format on */
