#include "runtime/shim/output.h"

#include <sys/uio.h>

#include "common/output.h"
#include "runtime/shim/limits/hit.h"
#include "runtime/shim/sandbox.h"

#define START ((off_t)sizeof(struct output_header))

static struct output main_log = { -1 };

static int start_at(struct output *log, off_t offset)
{
	struct output_header header = { OUTPUT_VERSION, offset };

	log->first = offset;
	return pwrite(log->file, &header, sizeof header, 0) == sizeof header ? 0 : -1;
}

int output_start(struct output *log, int file)
{
	*log = (struct output){ file, .end = START, .mark = START };
	return file < 0 ? -1 : start_at(log, START);
}

int output_open(struct error *err)
{
	const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC;

	/* After a power cut, the daemon tells by this file that the sandbox ever ran. */
	if (output_start(&main_log, openat(sandbox.folder, OUTPUT_FILE, flags, 0600)) < 0 ||
	    (plan_is_persistent(&sandbox.plan) && fsync(sandbox.folder) < 0))
		return error_sys(err, "cannot create " OUTPUT_FILE);
	return 0;
}

/* If the filesystem cannot free a part of a file, the log starts again instead. */
static void drop_old_records(struct output *log)
{
	if (start_at(log, log->mark) < 0 ||
	    (log->mark > START && fallocate(log->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					    START, log->mark - START) < 0)) {
		log->end = START;
		if (ftruncate(log->file, START) < 0 || start_at(log, START) < 0)
			close_fd(&log->file);
	}
	log->mark = log->end;
}

static uint64_t ceiling(void)
{
	return sandbox.plan.policy.ceilings.output_kept;
}

static void add_record(struct output *log, uint32_t stream, const void *data, size_t size)
{
	struct output_record record = { stream, (uint32_t)size };
	const struct iovec parts[] = { { &record, sizeof record }, { (void *)data, size } };
	const ssize_t total = (ssize_t)(sizeof record + size);

	if ((uint64_t)(log->end - log->mark + total) > ceiling() / 2) {
		if (log->mark > log->first)
			hit_note(CEILING_OF(output_kept), 1);
		drop_old_records(log);
	}
	if (pwritev(log->file, parts, ARRAY_LEN(parts), log->end) == total)
		log->end += total;
	else if (ftruncate(log->file, log->end) < 0)
		close_fd(&log->file);
}

/* Records are small beside the ceiling, so that each half is nearly full when it is closed. */
void output_put(struct output *log, uint32_t stream, const void *data, size_t size)
{
	const size_t most = ceiling() / 32;

	for (size_t done = 0; done < size; done += most)
		add_record(log, stream, (const char *)data + done, MIN(size - done, most));
}

void output_add(uint32_t stream, const void *data, size_t size)
{
	output_put(&main_log, stream, data, size);
}

void output_trim(void)
{
	struct output *log = &main_log;

	while (log->file >= 0 &&
	       (uint64_t)MAX(log->mark - log->first, log->end - log->mark) > ceiling() / 2)
		drop_old_records(log);
}

uint64_t output_size(void)
{
	return main_log.end - main_log.first;
}
