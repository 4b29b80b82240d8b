#include "runtime/backend/pages_watch.h"

#include <sys/ioctl.h>
#include <sys/pidfd.h>

#include "common/snapshot.h"

/* From <linux/fs.h> and <linux/userfaultfd.h>, which may be older than the kernel that we run on */
struct scan_request {
	uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
	uint64_t inverted, all_of, any_of, reported;
};

struct scan_region {
	uint64_t start, end, categories;
};

#define SCAN _IOWR('f', 16, struct scan_request)
#define SCAN_PROTECT 1
#define SCAN_MUST_BE_WATCHED 2
#define IS_WRITTEN 2
#define IS_PRESENT 8
#define IS_SWAPPED 16
#define FEATURE_WP_UNPOPULATED (1 << 13)
#define FEATURE_WP_ASYNC (1 << 15)

int pages_watch_open(int pidfd, int number, uint64_t address, uint64_t count)
{
	autoclose int watch = pidfd_getfd(pidfd, number, 0);
	struct uffdio_api api = { UFFD_API, FEATURE_WP_UNPOPULATED | FEATURE_WP_ASYNC };
	struct uffdio_register range = { { address, count * SNAPSHOT_PAGE },
					 UFFDIO_REGISTER_MODE_WP };

	if (watch < 0 || ioctl(watch, UFFDIO_API, &api) < 0 ||
	    ioctl(watch, UFFDIO_REGISTER, &range) < 0)
		return -1;
	return take_fd(&watch);
}

int pages_watch_collect(int pagemap, uint64_t address, uint64_t count, uint8_t *log,
			struct error *err)
{
	struct scan_region regions[512] = { 0 };
	/* A page that is absent is left alone, and so needs no page table. It arrives unprotected.
	 */
	struct scan_request request = {
		.size = sizeof request,
		.flags = SCAN_PROTECT | SCAN_MUST_BE_WATCHED,
		.start = address,
		.end = address + count * SNAPSHOT_PAGE,
		.regions = (uintptr_t)regions,
		.region_count = ARRAY_LEN(regions),
		.all_of = IS_WRITTEN,
		.any_of = IS_PRESENT | IS_SWAPPED,
		.reported = IS_WRITTEN,
	};

	for (; request.start < request.end; request.start = request.walk_end) {
		int found = ioctl(pagemap, SCAN, &request);

		if (found < 0)
			return error_sys(err, "cannot learn which pages the guest wrote");
		for (int i = 0; i < found; i++)
			for (uint64_t at = regions[i].start; at < regions[i].end;
			     at += SNAPSHOT_PAGE)
				setbit(log, (at - address) / SNAPSHOT_PAGE);
	}
	return 0;
}
