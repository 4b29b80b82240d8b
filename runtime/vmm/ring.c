#include "runtime/vmm/ring.h"

#include <fcntl.h>
#include <liburing.h>
#include <sys/syscall.h>

#include "runtime/vmm/quit.h"
#include "runtime/vmm/syscalls.h"

#define SUBMISSIONS 64
#define COMPLETIONS 1024
/* The kernel's threads for what would block. They count against the sandbox's cgroup. */
#define MAX_WORKERS 8

static struct io_uring ring;
static unsigned unfinished;
/* The kernel copies a vector when it is handed the operation. */
static struct iovec parts[2 * VIRTQ_MAX_SIZE];
static unsigned parts_used;

/* liburing before 2.4 does not export all of its wrappers for this. */
static void configure(unsigned opcode, const void *argument, unsigned count, const char *action)
{
	must(syscall(SYS_io_uring_register, ring.ring_fd, opcode, argument, count), action);
}

static void restrict_operations(void)
{
	struct io_uring_restriction rules[IORING_OP_LAST + 1] = {
		{ IORING_RESTRICTION_SQE_FLAGS_REQUIRED, .sqe_flags = IOSQE_FIXED_FILE },
	};
	unsigned count = 1;

	for (const struct monitor_ring_op *op = monitor_ring_ops; op->name; op++)
		rules[count++] = (struct io_uring_restriction){ IORING_RESTRICTION_SQE_OP,
								.sqe_op = op->opcode };
	configure(IORING_REGISTER_RESTRICTIONS, rules, count, "restrict io_uring");
}

int ring_open(const int *fds, unsigned count)
{
	struct io_uring_params params = { .flags = IORING_SETUP_R_DISABLED | IORING_SETUP_CQSIZE,
					  .cq_entries = COMPLETIONS };

	errno = -io_uring_queue_init_params(SUBMISSIONS, &ring, &params);
	must(errno ? -1 : 0, "use io_uring, which the native backend needs");
	if (count > 0)
		configure(IORING_REGISTER_FILES, fds, count, "register the disks");
	configure(IORING_REGISTER_IOWQ_MAX_WORKERS, (unsigned[]){ MAX_WORKERS, MAX_WORKERS }, 2,
		  "limit io_uring's threads, which needs Linux 5.15");
	restrict_operations();
	configure(IORING_REGISTER_ENABLE_RINGS, NULL, 0, "enable io_uring");
	return ring.ring_fd;
}

bool ring_has_unsent(void)
{
	return io_uring_sq_ready(&ring) > 0;
}

static void advance(unsigned awaited)
{
	struct io_uring_cqe *completion;

	while (ring_has_unsent() || io_uring_cq_ready(&ring) < awaited) {
		int result = io_uring_submit_and_wait(&ring, awaited);

		errno = -result;
		must(result == -EINTR ? 0 : result, "reach the disks");
	}
	parts_used = 0;
	while (io_uring_cq_ready(&ring) > 0 && io_uring_peek_cqe(&ring, &completion) == 0) {
		quit_on_violation(
			block_complete(io_uring_cqe_get_data(completion), completion->res));
		io_uring_cqe_seen(&ring, completion);
		unfinished--;
	}
}

void ring_advance(void)
{
	advance(0);
}

void ring_drain(void)
{
	while (unfinished > 0)
		advance(1);
}

void ring_submit(const struct block_op *op)
{
	if (unfinished == COMPLETIONS || io_uring_sq_space_left(&ring) == 0 ||
	    op->part_count > ARRAY_LEN(parts) - parts_used)
		advance(unfinished == COMPLETIONS);

	struct io_uring_sqe *entry = io_uring_get_sqe(&ring);
	struct iovec *vector =
		memcpy(parts + parts_used, op->parts, op->part_count * sizeof *parts);
	int file = (int)op->file;

	switch (op->verb) {
	case BLOCK_READ:
		io_uring_prep_readv(entry, file, vector, op->part_count, op->offset);
		break;
	case BLOCK_WRITE:
		io_uring_prep_writev2(entry, file, vector, op->part_count, op->offset,
				      op->sync ? RWF_DSYNC : 0);
		break;
	case BLOCK_FLUSH:
		io_uring_prep_fsync(entry, file, IORING_FSYNC_DATASYNC);
		break;
	case BLOCK_DISCARD:
		io_uring_prep_fallocate(entry, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					(off_t)op->offset, (off_t)op->length);
		break;
	}
	io_uring_sqe_set_flags(entry, IOSQE_FIXED_FILE);
	io_uring_sqe_set_data(entry, op->request);
	parts_used += op->part_count;
	unfinished++;
}
