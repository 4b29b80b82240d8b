#include "runtime/broker/meter.h"

#include <poll.h>
#include <sys/mman.h>

#include "common/loop.h"
#include "runtime/broker/allowance.h"
#include "runtime/broker/source.h"

static struct allowance unlimited, *shared = &unlimited;

struct cost {
	bool operation;  /* it may keep the host's disk busy */
	bool file;       /* it adds a name */
	bool grows;      /* its handle's file may take more blocks */
	uint64_t stored; /* bytes */
};

int meter_init(void)
{
	if (fcntl(BROKER_ALLOWANCE_FD, F_GET_SEALS) < 0)
		return 0;

	void *page = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED,
			  BROKER_ALLOWANCE_FD, 0);
	if (page == MAP_FAILED)
		return -errno;
	shared = page;
	return 0;
}

static struct cost cost_of(const struct request *request)
{
	switch (request->header.opcode) {
	case FUSE_WRITE:
		return (struct cost){ true, .grows = true, .stored = request->data_size };
	case FUSE_FALLOCATE:
		if (request->in.fallocate.mode & FALLOC_FL_PUNCH_HOLE)
			return (struct cost){ true };
		return (struct cost){ true, .grows = true, .stored = request->in.fallocate.length };
	case FUSE_SETXATTR:
		return (struct cost){ true, .stored = request->data_size };
	case FUSE_CREATE:
	case FUSE_MKNOD:
	case FUSE_MKDIR:
	case FUSE_SYMLINK:
	case FUSE_LINK:
		return (struct cost){ true, .file = true };
	case FUSE_READ:
	case FUSE_FSYNC:
	case FUSE_FSYNCDIR:
	case FUSE_SETATTR:
	case FUSE_REMOVEXATTR:
	case FUSE_UNLINK:
	case FUSE_RMDIR:
	case FUSE_RENAME:
	case FUSE_RENAME2:
		return (struct cost){ true };
	default:
		return (struct cost){ 0 };
	}
}

/* Only this mount waits. Revoking it kills us, asleep or not. */
static void await_turn(enum allowance_kind kind, const struct pace *pace)
{
	uint64_t wait = pace_wait(pace, loop_now());

	if (wait == 0)
		return;
	shared->hits[kind]++;
	poll(NULL, 0, (int)MIN(wait, INT_MAX));
}

/* Takes as much of `wanted` as the limit leaves, if that is at least `least`. */
static uint64_t reserve(enum allowance_kind kind, _Atomic uint64_t *used, uint64_t besides,
			uint64_t wanted, uint64_t least)
{
	const uint64_t limit = shared->limits[kind] ?: UINT64_MAX;
	uint64_t before = *used, taken;

	do {
		taken = MIN(wanted, limit - MIN(limit, MAX(before, besides)));
		if (taken < least) {
			shared->hits[kind]++;
			return 0;
		}
	} while (!atomic_compare_exchange_weak(used, &before, before + taken));
	return taken;
}

static int reserve_bytes(struct request *request, struct cost *cost)
{
	/* As on a disk that fills, a write is cut short; but nobody would hear that of a mapped
	 * page. */
	bool divisible = request->header.opcode == FUSE_WRITE &&
			 request->in.write.size == request->data_size &&
			 !(request->in.write.write_flags & FUSE_WRITE_CACHE);

	cost->stored = reserve(ALLOWANCE_BYTES, &shared->written, shared->allocated, cost->stored,
			       divisible ? 1 : cost->stored);
	if (cost->stored == 0)
		return -EDQUOT;
	if (divisible)
		request->data_size = request->in.write.size = (uint32_t)cost->stored;
	return 0;
}

static uint64_t blocks_of(int fd)
{
	struct statx status;

	return source_stat(fd, "", &status) < 0 ? 0 : status.stx_blocks * S_BLKSIZE;
}

int meter_run(struct request *request, int (*run)(struct request *request))
{
	const uint32_t opcode = request->header.opcode;
	struct cost cost = cost_of(request);

	if (!cost.operation)
		return run(request);
	await_turn(ALLOWANCE_IOPS, &shared->operations);
	await_turn(ALLOWANCE_BANDWIDTH, &shared->bytes);
	pace_charge(&shared->operations, 1, shared->limits[ALLOWANCE_IOPS], loop_now());
	if ((cost.stored && reserve_bytes(request, &cost) < 0) ||
	    (cost.file && !reserve(ALLOWANCE_FILES, &shared->files, 0, 1, 1)))
		return -EDQUOT;

	uint64_t before = cost.grows ? blocks_of(request->handle->fd) : 0;
	int result = run(request);
	uint64_t after = cost.grows ? blocks_of(request->handle->fd) : 0;

	/* A request that fails may still have taken blocks. */
	shared->allocated += after - MIN(after, before);
	if (result < 0) {
		shared->written -= cost.stored;
		shared->files -= cost.file;
	} else if (opcode == FUSE_READ || opcode == FUSE_WRITE) {
		pace_charge(&shared->bytes, opcode == FUSE_READ ? (uint64_t)result : cost.stored,
			    shared->limits[ALLOWANCE_BANDWIDTH], loop_now());
	} else if (opcode == FUSE_FALLOCATE) {
		/* Filling what was set aside must not count twice. */
		shared->written -= cost.stored;
	}
	return result;
}
