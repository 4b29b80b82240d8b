#include "images/pack/confine.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

#include "common/filter.h"
#include "images/digest.h"
#include "images/pack/limit.h"

/* clang-format off */
static const struct filter_rule rules[] = {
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

/* libarchive sets no bound of its own on a map of holes or on xz's dictionary. */
static int limit_memory(UNUSED struct error *err)
{
#ifndef __SANITIZE_ADDRESS__ /* whose shadow memory would count */
	struct rlimit limit;

	if (getrlimit(RLIMIT_DATA, &limit) < 0)
		return error_sys(err, "cannot read the limit on memory");
	limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, LIMIT_MEMORY);
	if (setrlimit(RLIMIT_DATA, &limit) < 0)
		return error_sys(err, "cannot limit memory");
#endif
	return 0;
}

int confine(const struct landlock_path *paths, size_t count, struct error *err)
{
	/* These two read their settings on first use. */
	digest_of("", 0);
	tzset();
	/* A limit on file size is then an error like a full disk. */
	signal(SIGXFSZ, SIG_IGN);
	if (limit_memory(err) < 0 || landlock_confine(paths, count, err) < 0)
		return -err->code;
	return filter_apply(rules, err);
}
