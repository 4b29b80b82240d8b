/*
 * The kernel keeps an io_uring worker for as long as the thread that submitted lives, and wakes it
 * every five seconds. So batches are submitted by a thread that ends when they stop coming.
 */
#include "daemon/audit/commit.h"

#include <liburing.h>
#include <pthread.h>
#include <uv.h>

#include "daemon/worker.h"

#define LINGER_S 1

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
	int result;
} batch;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t offered = PTHREAD_COND_INITIALIZER;
static bool has_batch, has_thread;
static uv_async_t written;

/* A write to a file is short only when it meets the end of the disk or of a quota. */
static int result_of(ssize_t count, int flushed)
{
	if (count < 0)
		return (int)count;
	return (size_t)count < batch.bytes->length ? -ENOSPC : flushed;
}

static int write_by_ring(struct io_uring *ring)
{
	struct io_uring_sqe *write_step = io_uring_get_sqe(ring),
			    *flush_step = io_uring_get_sqe(ring);
	struct io_uring_cqe *completion;
	int results[STEPS] = { 0 }, waited;

	io_uring_prep_write(write_step, batch.fd, batch.bytes->data, batch.bytes->length,
			    batch.offset);
	write_step->flags |= IOSQE_IO_LINK;
	write_step->user_data = STEP_WRITE;
	io_uring_prep_fsync(flush_step, batch.fd, IORING_FSYNC_DATASYNC);
	flush_step->user_data = STEP_FLUSH;

	/* The steps cannot be taken back, and a new daemon recovers better than we could. */
	if (io_uring_submit_and_wait(ring, STEPS) != STEPS)
		abort();
	for (int i = 0; i < STEPS; i++) {
		while ((waited = io_uring_wait_cqe(ring, &completion)) == -EINTR)
			;
		if (waited < 0)
			abort();
		results[completion->user_data] = completion->res;
		io_uring_cqe_seen(ring, completion);
	}
	return result_of(results[STEP_WRITE], results[STEP_FLUSH]);
}

static int write_plainly(void)
{
	ssize_t count = pwrite(batch.fd, batch.bytes->data, batch.bytes->length, batch.offset);

	return count < 0 ? -errno : result_of(count, fdatasync(batch.fd) < 0 ? -errno : 0);
}

static bool await_batch(void)
{
	struct timespec deadline;

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += LINGER_S;
	pthread_mutex_lock(&lock);
	while (!has_batch && !pthread_cond_clockwait(&offered, &lock, CLOCK_MONOTONIC, &deadline))
		;

	bool found = has_thread = has_batch;
	has_batch = false;
	pthread_mutex_unlock(&lock);
	return found;
}

static int serve(struct work *work UNUSED, struct error *err UNUSED)
{
	struct io_uring ring;
	bool has_ring = io_uring_queue_init(STEPS, &ring, 0) == 0;

	while (await_batch()) {
		batch.result = has_ring ? write_by_ring(&ring) : write_plainly();
		uv_async_send(&written);
	}
	if (has_ring)
		io_uring_queue_exit(&ring);
	return 0;
}

static void on_written(uv_async_t *handle UNUSED)
{
	batch.done(batch.result);
}

/* It fails only if the thread could not be started. */
static void on_served(struct work *work, const struct error *err)
{
	free(work);
	if (!err)
		return;
	has_thread = has_batch = false;
	batch.done(-err->code);
}

void commit_start(int fd, const struct buf *bytes, off_t offset, void (*done)(int result))
{
	if (!written.loop && uv_async_init(uv_default_loop(), &written, on_written) < 0)
		abort();
	batch.fd = fd;
	batch.bytes = bytes;
	batch.offset = offset;
	batch.done = done;

	pthread_mutex_lock(&lock);
	bool needs_thread = !has_thread;
	has_thread = has_batch = true;
	pthread_mutex_unlock(&lock);
	if (needs_thread)
		worker_start(xcalloc(1, sizeof(struct work)), serve, on_served);
	else
		pthread_cond_signal(&offered);
}

const char *commit_method(void)
{
	struct io_uring ring;

	if (io_uring_queue_init(STEPS, &ring, 0) < 0)
		return "write";
	io_uring_queue_exit(&ring);
	return "io_uring";
}
