#include "daemon/audit/commit.h"

#include <liburing.h>
#include <uv.h>

#include "daemon/worker.h"

enum {
	STEP_WRITE,
	STEP_FLUSH,
	STEPS
};

static struct {
	int fd;
	const struct buf *bytes;
	off_t offset;
	void (*done)(int result);
	int results[STEPS], completed;
	struct work work;
} batch;

static struct io_uring ring;
static uv_poll_t ring_watch;

/* A write to a file is short only when it meets the end of the disk or of a quota. */
static int result_of(ssize_t written, int flushed)
{
	if (written < 0)
		return (int)written;
	return (size_t)written < batch.bytes->length ? -ENOSPC : flushed;
}

static void on_completion(uv_poll_t *handle UNUSED, int status UNUSED, int events UNUSED)
{
	struct io_uring_cqe *completion;

	while (io_uring_peek_cqe(&ring, &completion) == 0) {
		batch.results[completion->user_data] = completion->res;
		io_uring_cqe_seen(&ring, completion);
		if (++batch.completed == STEPS)
			batch.done(result_of(batch.results[STEP_WRITE], batch.results[STEP_FLUSH]));
	}
}

static bool have_ring(void)
{
	static bool tried, usable;

	if (!tried) {
		tried = true;
		usable = io_uring_queue_init(STEPS, &ring, 0) == 0 &&
			 uv_poll_init(uv_default_loop(), &ring_watch, ring.ring_fd) == 0 &&
			 uv_poll_start(&ring_watch, UV_READABLE, on_completion) == 0;
	}
	return usable;
}

static void submit_to_ring(void)
{
	struct io_uring_sqe *write_step = io_uring_get_sqe(&ring),
			    *flush_step = io_uring_get_sqe(&ring);

	io_uring_prep_write(write_step, batch.fd, batch.bytes->data, batch.bytes->length,
			    batch.offset);
	write_step->flags |= IOSQE_IO_LINK;
	write_step->user_data = STEP_WRITE;
	io_uring_prep_fsync(flush_step, batch.fd, IORING_FSYNC_DATASYNC);
	flush_step->user_data = STEP_FLUSH;

	/* The steps cannot be taken back, and a new daemon recovers better than we could. */
	if (io_uring_submit(&ring) != STEPS)
		abort();
}

static int write_plainly(struct work *work UNUSED, struct error *err)
{
	ssize_t written = pwrite(batch.fd, batch.bytes->data, batch.bytes->length, batch.offset);
	int result =
		written < 0 ? -errno : result_of(written, fdatasync(batch.fd) < 0 ? -errno : 0);

	return result < 0 ? error_set(err, result, "write") : 0;
}

static void on_written(struct work *work UNUSED, const struct error *err)
{
	batch.done(err ? -err->code : 0);
}

void commit_start(int fd, const struct buf *bytes, off_t offset, void (*done)(int result))
{
	batch.fd = fd;
	batch.bytes = bytes;
	batch.offset = offset;
	batch.done = done;
	batch.completed = 0;
	if (have_ring())
		submit_to_ring();
	else
		worker_start(&batch.work, write_plainly, on_written);
}

const char *commit_method(void)
{
	return have_ring() ? "io_uring" : "write";
}
