#include "images/pack/confine.h"

#include <signal.h>
#include <sys/resource.h>
#include <time.h>

#include "images/digest.h"
#include "images/pack/limit.h"
#include "images/pack/syscalls.h"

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
	return filter_apply(pack_syscalls, err);
}
