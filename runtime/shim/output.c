#include "runtime/shim/output.h"

#include <sys/uio.h>

#include "common/output.h"
#include "runtime/shim/limits/hit.h"
#include "runtime/shim/sandbox.h"

static int file = -1;
static off_t end;
static off_t first; /* of the oldest record that is kept */
static off_t mark;  /* where the newer half of them starts */

static int start_at(off_t offset)
{
	struct output_header header = { OUTPUT_VERSION, offset };

	first = offset;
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
	const off_t start = sizeof(struct output_header);

	if (start_at(mark) < 0 ||
	    (mark > start && fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start,
				       mark - start) < 0)) {
		end = start;
		if (ftruncate(file, end) < 0 || start_at(end) < 0)
			close_fd(&file);
	}
	mark = end;
}

static uint64_t ceiling(void)
{
	return sandbox.plan.policy.ceilings.output_kept;
}

static void add_record(uint32_t stream, const void *data, size_t size)
{
	struct output_record record = { stream, (uint32_t)size };
	const struct iovec parts[] = { { &record, sizeof record }, { (void *)data, size } };

	if (end - mark + sizeof record + size > ceiling() / 2) {
		if (mark > first)
			hit_note(CEILING_OF(output_kept), 1);
		drop_old_records();
	}
	if (pwritev(file, parts, ARRAY_LEN(parts), end) == (ssize_t)(sizeof record + size))
		end += (off_t)(sizeof record + size);
	else if (ftruncate(file, end) < 0)
		close_fd(&file);
}

/* Records are small beside the ceiling, so that each half is nearly full when it is closed. */
void output_add(uint32_t stream, const void *data, size_t size)
{
	const size_t most = ceiling() / 32;

	for (size_t done = 0; done < size; done += most)
		add_record(stream, (const char *)data + done, MIN(size - done, most));
}

void output_trim(void)
{
	while (file >= 0 && (uint64_t)MAX(mark - first, end - mark) > ceiling() / 2)
		drop_old_records();
}

uint64_t output_size(void)
{
	return end - first;
}
