/*
 * Locks that exclude host processes too. flock is taken on the handle's own descriptor. Byte ranges
 * belong to guest processes, which the host cannot tell apart, so they are settled here and their
 * union is held on the host. No call blocks: a lock that must wait is tried again later.
 */
#include <sys/file.h>

#include "common/loop.h"
#include "runtime/broker/cache.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/ranges.h"
#include "runtime/broker/source.h"

#define MAX_FILE_RANGES 1024
#define MAX_RANGES 65536
#define MAX_WAITERS 1024
#define RETRY_MS 10 /* the host does not say when it unlocks */

struct locks {
	struct ranges ranges;
	int fd; /* holds the union; a copy of a handle's, which it may outlive */
	bool writable;
};

struct attempt {
	uint64_t unique;
	struct handle *handle;
	struct range range;
	bool is_flock;
};

static struct attempt waiters[MAX_WAITERS];
static size_t waiter_count, range_count;
static uint64_t next_retry;

static struct flock host_range(const struct range *range)
{
	return (struct flock){
		.l_type = (short)range->type,
		.l_whence = SEEK_SET,
		.l_start = (off_t)range->start,
		.l_len = range->end == INT64_MAX ? 0 : (off_t)(range->end - range->start + 1),
	};
}

static int lock_host(int fd, const struct range *range)
{
	struct flock lock = host_range(range);

	return request_status(fcntl(fd, F_OFD_SETLK, &lock));
}

static void close_carrier(int fd)
{
	lock_host(fd, &(struct range){ .end = INT64_MAX, .type = F_UNLCK });
	close(fd);
}

/* Makes sure of a descriptor that can hold whatever this handle may ask for. */
static int open_carrier(const struct handle *handle)
{
	struct locks *locks = handle->node->locks;

	if (locks && (locks->writable || !handle->writable))
		return 0;

	int fd = dup(handle->fd);
	if (fd < 0 || !handle_may_keep(fd)) {
		close_fd(&fd);
		return -ENOLCK;
	}
	if (!locks) {
		locks = handle->node->locks = xcalloc(1, sizeof *locks);
	} else {
		/* The old one holds only read locks, so both can hold them for a moment. */
		for (size_t i = 0; i < locks->ranges.count; i++)
			if (lock_host(fd, &locks->ranges.items[i]) < 0) {
				close_carrier(fd);
				return -ENOLCK;
			}
		close_carrier(locks->fd);
	}
	locks->fd = fd;
	locks->writable = handle->writable;
	return 0;
}

static void record(struct locks *locks, const struct range *range)
{
	range_count -= locks->ranges.count;
	ranges_set(&locks->ranges, range);
	range_count += locks->ranges.count;
	next_retry = 0;
}

static void free_if_empty(struct node *node)
{
	if (!node->locks || node->locks->ranges.count)
		return;
	close_carrier(node->locks->fd);
	free(node->locks->ranges.items);
	free(take(node->locks));
}

static void unlock_range(struct locks *locks, struct range range)
{
	range.type = F_UNLCK;
	record(locks, &range);
	for (struct range gap = range; ranges_first_gap(&locks->ranges, &gap);
	     gap.end = range.end) {
		lock_host(locks->fd, &gap);
		gap.start = gap.end + 1;
	}
}

/* Unlocking the middle of a range makes two, so the limits apply to that as well. */
static bool needs_room(const struct locks *locks, const struct range *range)
{
	for (size_t i = 0; range->type == F_UNLCK && i < locks->ranges.count; i++) {
		const struct range *held = &locks->ranges.items[i];

		if (held->owner == range->owner && held->start < range->start &&
		    held->end > range->end)
			return true;
	}
	return range->type != F_UNLCK;
}

static int set_range(struct locks *locks, const struct range *range)
{
	if (ranges_conflict(&locks->ranges, range))
		return -EAGAIN;
	if ((locks->ranges.count >= MAX_FILE_RANGES || range_count >= MAX_RANGES) &&
	    needs_room(locks, range))
		return -ENOLCK;
	if (range->type == F_UNLCK) {
		unlock_range(locks, *range);
		return 0;
	}

	int result = lock_host(locks->fd, range);
	if (result == 0)
		record(locks, range);
	return result;
}

static int set_flock(struct handle *handle, uint32_t type)
{
	int operation = type == F_UNLCK ? LOCK_UN : type == F_RDLCK ? LOCK_SH : LOCK_EX;

	if (flock(handle->fd, operation | LOCK_NB) < 0)
		return -errno;
	handle->flocked = type != F_UNLCK;
	next_retry = 0;
	return 0;
}

/* The caller replies next. Whoever gets a lock must see what its last holder wrote. */
static int try_lock(const struct attempt *attempt)
{
	struct handle *handle = attempt->handle;
	struct node *node = handle->node;
	struct statx status;
	int result;

	if (attempt->is_flock) {
		result = set_flock(handle, attempt->range.type);
	} else {
		result = open_carrier(handle) ?: set_range(node->locks, &attempt->range);
		free_if_empty(node);
	}
	if (result == 0 && attempt->range.type != F_UNLCK) {
		cache_sync(NULL, 0);
		if (source_stat(handle->fd, "", &status) == 0)
			cache_check(node, &status);
		cache_barrier(node);
	}
	return result;
}

static int read_attempt(const struct request *request, struct attempt *attempt)
{
	const struct fuse_lk_in *in = &request->in.lock;

	*attempt = (struct attempt){
		.unique = request->header.unique,
		.handle = request->handle,
		.range = { in->lk.start, in->lk.end, in->owner, in->lk.type, in->lk.pid,
			   request->handle->id },
		.is_flock = in->lk_flags & FUSE_LK_FLOCK,
	};
	if (in->lk.start > in->lk.end || in->lk.end > INT64_MAX ||
	    (in->lk.type != F_RDLCK && in->lk.type != F_WRLCK && in->lk.type != F_UNLCK))
		return -EINVAL;
	return 0;
}

int op_setlk(struct request *request)
{
	struct attempt attempt;
	int result = read_attempt(request, &attempt);

	if (result < 0)
		return result;
	if (!attempt.is_flock && attempt.range.type == F_WRLCK && !request->handle->writable)
		return -EBADF;
	result = try_lock(&attempt);
	if (result != -EAGAIN || request->header.opcode != FUSE_SETLKW)
		return result;
	if (waiter_count == MAX_WAITERS)
		return -ENOLCK;
	waiters[waiter_count++] = attempt;
	return REQUEST_NO_REPLY;
}

int op_getlk(struct request *request)
{
	const struct locks *locks = request->node->locks;
	struct attempt attempt;
	int result = read_attempt(request, &attempt);

	if (result < 0)
		return result;

	const struct range *held = locks ? ranges_conflict(&locks->ranges, &attempt.range) : NULL;
	if (held) {
		struct fuse_file_lock out = { held->start, held->end, held->type, held->pid };

		return request_reply(request, out);
	}

	struct flock host = host_range(&attempt.range);
	if (fcntl(locks ? locks->fd : request->handle->fd, F_OFD_GETLK, &host) < 0)
		return -errno;

	struct fuse_file_lock out = {
		.start = host.l_start,
		.end = host.l_len ? host.l_start + (host.l_len - 1) : INT64_MAX,
		.type = host.l_type,
	};
	return request_reply(request, out);
}

/* Closing any descriptor for a file ends all of that process's locks on it. */
int op_flush(struct request *request)
{
	struct range all = { .end = INT64_MAX, .owner = request->in.flush.lock_owner };

	if (request->node->locks)
		unlock_range(request->node->locks, all);
	free_if_empty(request->node);
	return 0;
}

static void answer_waiter(size_t index, int result)
{
	guest_reply(waiters[index].unique, result, NULL, 0);
	waiter_count--;
	memmove(&waiters[index], &waiters[index + 1], (waiter_count - index) * sizeof *waiters);
}

int op_interrupt(struct request *request)
{
	for (size_t i = waiter_count; i-- > 0;)
		if (waiters[i].unique == request->in.interrupt.unique)
			answer_waiter(i, -EINTR);
	return REQUEST_NO_REPLY;
}

void lock_release(struct handle *handle)
{
	struct locks *locks = handle->node->locks;

	for (size_t i = waiter_count; i-- > 0;)
		if (waiters[i].handle == handle)
			answer_waiter(i, -EBADF);
	/* Closing would not do: the carrier may share the handle's open file. */
	if (handle->flocked)
		set_flock(handle, F_UNLCK);
	for (size_t i = locks ? locks->ranges.count : 0; i-- > 0;)
		if (locks->ranges.items[i].handle == handle->id)
			unlock_range(locks, locks->ranges.items[i]);
	free_if_empty(handle->node);
}

int lock_retry(void)
{
	if (waiter_count && loop_now() >= next_retry) {
		next_retry = loop_now() + RETRY_MS;
		for (size_t i = 0; i < waiter_count;) {
			int result = try_lock(&waiters[i]);

			if (result == -EAGAIN)
				i++;
			else
				answer_waiter(i, result);
		}
	}
	return waiter_count ? RETRY_MS : -1;
}
