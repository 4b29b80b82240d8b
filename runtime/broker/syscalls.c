#include "runtime/broker/syscalls.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define ARG_IS(index, value) .arg = { (index), SCMP_CMP_EQ, (value) }
#define TYPE_IS(index, type) .arg = { (index), SCMP_CMP_MASKED_EQ, S_IFMT, (type) }
#define LACKS(index, bits) .arg = { (index), SCMP_CMP_MASKED_EQ, (bits), 0 }

/* What every broker calls. */
static const struct filter_rule reading[] = {
	{ "brk" },
	{ "mmap", LACKS(2, PROT_EXEC) },
	{ "mremap" },
	{ "munmap" },
	{ "madvise" },
	{ "getrandom" }, /* the allocator's */
	{ "clock_gettime" },
	{ "restart_syscall" },
	{ "exit_group" },
	{ "poll" },
	{ "recvfrom" },
	{ "recvmsg", ARG_IS(0, BROKER_SHIM_FD) },
	{ "sendto" },
	{ "sendmsg" },
	{ "read" },
	{ "write", ARG_IS(0, STDERR_FILENO) },
	{ "openat" },
	{ "openat2" },
	{ "close" },
	{ "dup" },
	{ "statx" },
	{ "statfs" },
	{ "fstatfs" },
	{ "faccessat2" },
	{ "readlinkat" },
	{ "getdents64" },
	{ "lseek" },
	{ "pread64" },
	{ "fgetxattr" },
	{ "flistxattr" },
	{ "fsync" },
	{ "fdatasync" },
	{ "flock" },
	{ "fcntl", ARG_IS(1, F_OFD_GETLK) },
	{ "fcntl", ARG_IS(1, F_OFD_SETLK) },
	{ "fchdir" },
	{ "inotify_add_watch" },
	{ "inotify_rm_watch" },
};

/* What a writable mount adds. */
static const struct filter_rule writing[] = {
	{ "pwritev2" },
	{ "ftruncate" },
	{ "fallocate" },
	{ "utimensat" },
	{ "fchownat" },
	{ "geteuid" },
	{ "getegid" },
	{ "fsetxattr" },
	{ "fremovexattr" },
	{ "mknodat", TYPE_IS(2, S_IFREG) },
	{ "mknodat", TYPE_IS(2, S_IFIFO) },
	{ "mkdirat" },
	{ "symlinkat" },
	{ "linkat" },
	{ "unlinkat" },
	{ "renameat" },
	{ "renameat2", LACKS(4, RENAME_WHITEOUT) },
};

/* And what it adds in each style. */
static const struct filter_rule styled[][3] = {
	[BROKER_SHARED] = { { "fchmod", LACKS(1, S_ISUID) }, { "fchmodat", LACKS(2, S_ISUID) } },
	[BROKER_OWNERS] = { { "fchmod", LACKS(1, S_ISUID) },
			    { "fchmodat", LACKS(2, S_ISUID) },
			    { "mknodat", TYPE_IS(2, S_IFSOCK) } },
	[BROKER_ROOT] = { { "fchmod" }, { "fchmodat" }, { "mknodat", TYPE_IS(2, S_IFSOCK) } },
};

struct jail broker_jail(bool writable, enum broker_style style, struct buf *syscalls)
{
	buf_add(syscalls, reading, sizeof reading);
	if (writable) {
		buf_add(syscalls, writing, sizeof writing);
		buf_add(syscalls, styled[style], sizeof styled[style]);
	}
	buf_add(syscalls, &(struct filter_rule){ NULL }, sizeof(struct filter_rule));
	return (struct jail){ .syscalls = (const void *)syscalls->data,
			      .sets_any_group = writable && style != BROKER_SHARED };
}
