#include "runtime/backend/pages.h"

#include <sys/random.h>
#include <sys/uio.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/file.h"
#include "runtime/backend/pages_watch.h"

#define STEP_PAGES 64
#define MAP_STEP 512

/* An entry of /proc/PID/pagemap */
#define PRESENT (UINT64_C(1) << 63)
#define SWAPPED (UINT64_C(1) << 62)
#define OF_A_FILE (UINT64_C(1) << 61)
#define SOFT_DIRTY (UINT64_C(1) << 55)
#define CLEAR_SOFT_DIRTY "4"

void pages_init(struct pages *pages, pid_t pid, uint64_t memory)
{
	*pages = (struct pages){ pid, .count = memory / SNAPSHOT_PAGE };
	pages->changed = xcalloc(1, pages->count / 8);
}

void pages_follow(struct pages *pages, int pidfd, int watch_fd)
{
	if (pages->method != PAGES_UNDECIDED)
		return;
	pages->method = PAGES_LOGGED;
	if (watch_fd == PAGES_NO_WATCH)
		return;
	pages->watch = pages_watch_open(pidfd, watch_fd, pages->address, pages->count);
	pages->method = pages->watch < 0 ? PAGES_HASHED : PAGES_WATCHED;
	if (pages->method == PAGES_WATCHED)
		return;
	pages->hashes = xcalloc(pages->count, sizeof *pages->hashes);
	if (getrandom(&pages->seed, sizeof pages->seed, 0) != sizeof pages->seed)
		abort();
}

void pages_free(struct pages *pages)
{
	if (pages->method == PAGES_WATCHED)
		close_fd(&pages->watch);
	free(take(pages->changed));
	free(take(pages->hashes));
}

static int transfer(const struct pages *pages, __typeof__(process_vm_readv) *call, uint64_t first,
		    uint64_t count, void *bytes, struct error *err)
{
	const struct iovec ours = { bytes, count * SNAPSHOT_PAGE };
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
	const struct iovec theirs = { (void *)(pages->address + first * SNAPSHOT_PAGE),
				      ours.iov_len };

	errno = EFAULT;
	if (call(pages->pid, &ours, 1, &theirs, 1, 0) == (ssize_t)ours.iov_len)
		return 0;
	error_sys(err, "cannot reach the guest's memory");
	return error_hint(err, "%s",
			  err->code == EPERM
				  ? "snapshots need the right to trace a child: "
				    "CAP_SYS_PTRACE, and kernel.yama.ptrace_scope below 3"
				  : "");
}

static int visit(const struct pages *pages, const uint8_t *wanted, snapshot_sink *sink,
		 void *context, struct error *err)
{
	autofree void *bytes = xreallocarray(NULL, STEP_PAGES, SNAPSHOT_PAGE);

	for (uint64_t first = 0, left; (left = snapshot_next_run(wanted, pages->count, &first));)
		for (uint64_t count; (count = MIN(left, STEP_PAGES)); first += count, left -= count)
			if (transfer(pages, process_vm_readv, first, count, bytes, err) < 0 ||
			    sink(context, first, count, bytes, err) < 0)
				return -err->code;
	return 0;
}

static uint64_t hash_page(const struct pages *pages, const void *bytes, uint64_t index)
{
	return XXH3_64bits_withSeed((const char *)bytes + index * SNAPSHOT_PAGE, SNAPSHOT_PAGE,
				    pages->seed)
		       ?: 1;
}

static int compare_hashes(void *context, uint64_t first, uint64_t count, const void *bytes,
			  struct error *err UNUSED)
{
	struct pages *pages = context;

	for (uint64_t i = 0; i < count; i++) {
		uint64_t hash = hash_page(pages, bytes, i);

		if (pages->hashes[first + i] != hash)
			setbit(pages->changed, first + i);
		pages->hashes[first + i] = hash;
	}
	return 0;
}

static int open_pagemap(const struct pages *pages, struct error *err)
{
	autofree char *path = xasprintf("/proc/%d/pagemap", pages->pid);
	int map = open(path, O_RDONLY | O_CLOEXEC);

	return map < 0 ? error_sys(err, "cannot open %s", path) : map;
}

/*
 * Memory is mapped privately, so a page that was written is one that is no longer the file's, or
 * absent. Any other is as it started, or the guest has given it up. Returns whether the kernel
 * showed a soft-dirty bit.
 */
static int find_written(const struct pages *pages, const uint8_t *log, uint8_t *written,
			struct error *err)
{
	static const uint8_t nothing[MAP_STEP / 8];
	autoclose int map = open_pagemap(pages, err);
	uint64_t entries[MAP_STEP], seen = 0;

	if (map < 0)
		return map;
	for (uint64_t first = 0; first < pages->count; first += MAP_STEP) {
		off_t offset = (off_t)((pages->address / SNAPSHOT_PAGE + first) * sizeof *entries);

		if (log && memcmp(log + first / 8, nothing, sizeof nothing) == 0)
			continue;
		errno = EFAULT;
		if (pread(map, entries, sizeof entries, offset) != sizeof entries)
			return error_sys(err, "cannot read the VMM's pagemap");
		for (uint64_t i = 0; i < MAP_STEP; i++) {
			seen |= entries[i];
			if (entries[i] & (PRESENT | SWAPPED) && !(entries[i] & OF_A_FILE) &&
			    (!log || isset(log, first + i)) &&
			    (!pages->soft_dirty || entries[i] & SOFT_DIRTY))
				setbit(written, first + i);
		}
	}
	return (seen & SOFT_DIRTY) != 0;
}

static int read_watch(const struct pages *pages, uint8_t **log, struct error *err)
{
	autoclose int map = open_pagemap(pages, err);

	*log = xcalloc(1, pages->count / 8);
	return map < 0 ? map : pages_watch_collect(map, pages->address, pages->count, *log, err);
}

int pages_find_changes(struct pages *pages, const uint8_t *log, struct error *err)
{
	autofree uint8_t *watched = NULL;

	if (pages->method == PAGES_WATCHED && read_watch(pages, &watched, err) < 0)
		return -err->code;
	if (watched)
		log = watched;
	if (pages->method != PAGES_HASHED)
		return find_written(pages, log, pages->changed, err) < 0 ? -err->code : 0;

	autofree uint8_t *written = xcalloc(1, pages->count / 8);
	autofree char *path = xasprintf("/proc/%d/clear_refs", pages->pid);
	int has_soft_dirty = find_written(pages, log, written, err);

	if (has_soft_dirty < 0 || visit(pages, written, compare_hashes, pages, err) < 0)
		return -err->code;
	/* Without these bits, each snapshot hashes all that the guest has written since it began.
	 */
	if (has_soft_dirty)
		pages->soft_dirty = file_printf(AT_FDCWD, path, CLEAR_SOFT_DIRTY) == 0;
	return 0;
}

int pages_save_changes(const struct pages *pages, struct snapshot_writer *writer, struct error *err)
{
	return visit(pages, pages->changed, snapshot_add_pages, writer, err);
}

void pages_forget_changes(struct pages *pages)
{
	memset(pages->changed, 0, pages->count / 8);
}

int pages_load(void *context, uint64_t first, uint64_t count, const void *bytes, struct error *err)
{
	struct pages *pages = context;

	for (uint64_t i = 0; pages->hashes && i < count; i++)
		pages->hashes[first + i] = hash_page(pages, bytes, i);
	return transfer(pages, process_vm_writev, first, count, (void *)bytes, err);
}

int pages_finish_loading(const struct pages *pages, struct error *err)
{
	autofree uint8_t *ours = NULL;

	return pages->method == PAGES_WATCHED ? read_watch(pages, &ours, err) : 0;
}
