#include "runtime/shim/output.h"

#include <sys/uio.h>

#include "common/output.h"
#include "runtime/shim/sandbox.h"

static int file = -1;
static off_t end;
static off_t mark; /* where a record starts, at most OUTPUT_KEPT and one record before the end */

static int start_at(off_t first)
{
	struct output_header header = { OUTPUT_VERSION, first };

	return pwrite(file, &header, sizeof header, 0) == sizeof header ? 0 : -1;
}

int output_open(struct error *err)
{
	end = mark = sizeof(struct output_header);
	file = openat(sandbox.folder, OUTPUT_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	/* After a power cut, the daemon tells by this file that the sandbox ever ran. */
	if (file < 0 || start_at(mark) < 0 ||
	    (plan_is_persistent(&sandbox.plan) && fsync(sandbox.folder) < 0))
		return error_sys(err, "cannot create " OUTPUT_FILE);
	return 0;
}

/* If the filesystem cannot free a part of a file, the log starts again instead. */
static void drop_old_records(void)
{
	const off_t first = sizeof(struct output_header);

	if (start_at(mark) < 0 ||
	    (mark > first && fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, first,
				       mark - first) < 0)) {
		end = first;
		if (ftruncate(file, end) < 0 || start_at(end) < 0)
			close_fd(&file);
	}
	mark = end;
}

void output_add(uint32_t stream, const void *data, size_t size)
{
	struct output_record record = { stream, (uint32_t)size };
	const struct iovec parts[] = { { &record, sizeof record }, { (void *)data, size } };

	if (pwritev(file, parts, ARRAY_LEN(parts), end) == (ssize_t)(sizeof record + size))
		end += (off_t)(sizeof record + size);
	else if (ftruncate(file, end) < 0)
		close_fd(&file);
	if ((uint64_t)(end - mark) >= OUTPUT_KEPT)
		drop_old_records();
}
