#include "images/guest/init/relay_cache.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "common/file.h"

#define STOP_PATIENCE_MS 2000
#define QUEUE_SIZE (4 * MIB) /* some 50,000 changed files */

struct relay_shared {
	atomic_bool overflowed;
	struct relay_nodes used;
};

/* The process's descriptors. */
struct worker {
	int queue, caught_up, device, superblock;
	int file; /* the mount if it is of a single file, or -1 */
};

/* Reconfiguring a filesystem, even with no change, frees the names and inodes not in use. */
static void shrink(const struct worker *worker)
{
	fsconfig(worker->superblock, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
}

/* Failure is usual, and means that the kernel no longer holds what the message is about. */
static void apply(const struct worker *worker, const void *message, size_t size)
{
	UNUSED ssize_t ignored = write(worker->device, message, size);
}

/*
 * The reply is to an open or a lock. sendfile and splice trust even an invalidated size, which for
 * other files the lookup has refreshed.
 */
static void apply_reply(const struct worker *worker, const void *message, size_t size)
{
	struct stat status;

	if (worker->file >= 0)
		fstat(worker->file, &status);
	apply(worker, message, size);
}

static void drop_everything(const struct worker *worker, const struct relay_nodes *used)
{
	struct {
		struct fuse_out_header header;
		struct fuse_notify_inval_inode_out body;
	} notice = { { sizeof notice, FUSE_NOTIFY_INVAL_INODE } };

	shrink(worker);
	for (size_t byte = 0; byte < sizeof used->bits; byte++)
		for (unsigned bit = 0; used->bits[byte] >> bit; bit++) {
			notice.body.ino = byte * 8 + bit + 1;
			if (relay_nodes_has(used, notice.body.ino))
				apply(worker, &notice, sizeof notice);
		}
}

static _Noreturn void work(const struct worker *worker, struct relay_shared *shared)
{
	struct buf in = { 0 };
	struct fuse_out_header header;
	ssize_t count;

	while ((count = read(worker->queue, buf_reserve(&in, 64 * KIB), 64 * KIB)) != 0) {
		if (count < 0 && errno != EINTR)
			break;
		buf_commit(&in, MAX(count, 0));
		while (in.length >= sizeof header) {
			memcpy(&header, in.data, sizeof header);
			if (in.length < header.len)
				break;
			if (header.unique)
				apply_reply(worker, in.data, header.len);
			else if (header.error == RELAY_SHRINK)
				shrink(worker);
			else if (header.error == RELAY_CAUGHT_UP)
				eventfd_write(worker->caught_up, 1);
			else
				apply(worker, in.data, header.len);
			buf_drop(&in, header.len);
		}
		if (atomic_exchange(&shared->overflowed, false))
			drop_everything(worker, &shared->used);
	}
	drop_everything(worker, &shared->used);
	_exit(EXIT_SUCCESS);
}

/* A copy of any other descriptor would keep a workload's pipe or another relay's queue open. */
static void close_others(const struct worker *worker)
{
	const int own[] = { worker->queue, worker->caught_up, worker->device, worker->superblock,
			    worker->file };
	int last = 0;

	for (size_t i = 0; i < ARRAY_LEN(own); i++)
		last = MAX(last, own[i]);
	for (int fd = 0; fd < last; fd++) {
		size_t i = 0;

		while (i < ARRAY_LEN(own) && own[i] != fd)
			i++;
		if (i == ARRAY_LEN(own))
			close(fd);
	}
	closefrom(last + 1);
}

int relay_cache_start(struct relay_cache *cache, int device, int mount, bool is_file,
		      struct error *err)
{
	autoclose int superblock = fspick(mount, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC);
	autoclose int caught_up = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	int ends[2];

	if (superblock < 0 || caught_up < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "cannot make a queue for invalidations");

	autoclose int reader = ends[0];
	autoclose int writer = ends[1];
	if (fcntl(writer, F_SETPIPE_SZ, (int)QUEUE_SIZE) < 0)
		fcntl(writer, F_SETPIPE_SZ, (int)MIB); /* what needs no privilege */
	if (file_set_blocking(writer, false) < 0)
		return error_sys(err, "cannot make a queue for invalidations");

	struct relay_shared *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE,
					   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		return error_sys(err, "cannot map memory for invalidations");

	pid_t pid = fork();
	if (pid < 0) {
		error_sys(err, "cannot start a process for invalidations");
		munmap(shared, sizeof *shared);
		return -err->code;
	}
	if (pid == 0) {
		const struct worker worker = { reader, caught_up, device, superblock,
					       is_file ? mount : -1 };

		close_others(&worker);
		work(&worker, shared);
	}
	*cache = (struct relay_cache){ take_fd(&writer), shared, pidfd_open(pid, 0),
				       take_fd(&caught_up) };
	return 0;
}

void relay_cache_note(struct relay_cache *cache, uint64_t node)
{
	relay_nodes_add(&cache->shared->used, node);
}

bool relay_cache_queue(struct relay_cache *cache, const void *message, size_t size)
{
	/* Up to PIPE_BUF bytes go in whole or not at all. */
	if (size <= PIPE_BUF && write(cache->queue, message, size) == (ssize_t)size)
		return true;
	cache->shared->overflowed = true;
	return false;
}

void relay_cache_stop(struct relay_cache *cache)
{
	if (!cache->shared)
		return;
	close_fd(&cache->queue);
	/* It drops what was cached, and exits. With the connection aborted, it needs nothing of us.
	 */
	if (cache->worker >= 0)
		poll(&(struct pollfd){ cache->worker, POLLIN }, 1, STOP_PATIENCE_MS);
	close_fd(&cache->worker);
	close_fd(&cache->caught_up);
	munmap(take(cache->shared), sizeof *cache->shared);
}
