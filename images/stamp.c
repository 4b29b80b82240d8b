#include "images/stamp.h"

#include <time.h>

#include "common/file.h"

#define STAMP_VERSION 1
#define NANOSECONDS INT64_C(1000000000)

struct stamp {
	uint32_t version, flags;
	struct digest digest;
	uint64_t device, inode, size, links;
	struct timespec mtime, ctime;
};

struct timespec stamp_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME_COARSE, &now);
	return now;
}

bool stamp_is_settled(struct timespec changed, struct timespec now)
{
	/* A round time may come from a filesystem that counts in 2 s (FAT) or 10 ms (exFAT). */
	const int64_t centisecond = NANOSECONDS / 100;
	int64_t grain = changed.tv_nsec == 0                 ? 2 * NANOSECONDS
			: changed.tv_nsec % centisecond == 0 ? centisecond
							     : 1000;

	if (changed.tv_sec > now.tv_sec || changed.tv_sec < now.tv_sec - 3)
		return changed.tv_sec < now.tv_sec;
	return (now.tv_sec - changed.tv_sec) * NANOSECONDS + now.tv_nsec - changed.tv_nsec >= grain;
}

int stamp_seal(int fd)
{
	const struct timespec times[2] = { 0 };

	return futimens(fd, times) < 0 ? -errno : 0;
}

static struct stamp describe(const struct stat *status, const struct digest *digest, unsigned flags)
{
	return (struct stamp){ STAMP_VERSION,    flags,           *digest,
			       status->st_dev,   status->st_ino,  status->st_size,
			       status->st_nlink, status->st_mtim, status->st_ctim };
}

static bool holds(const struct stamp *old, const struct stamp *now)
{
	bool relinked = (old->flags & STAMP_SHARED) && old->links != now->links;

	return memcmp(&old->digest, &now->digest, sizeof now->digest) == 0 &&
	       old->device == now->device && old->inode == now->inode && old->size == now->size &&
	       stamp_same_time(old->mtime, now->mtime) &&
	       (relinked || stamp_same_time(old->ctime, now->ctime));
}

/* Gives a zeroed stamp, which holds for no file, if there is no good one. */
static struct stamp load(int dir, const char *path)
{
	autoclose int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);
	struct stamp stamp;

	if (fd < 0 || file_read_full(fd, &stamp, sizeof stamp) != sizeof stamp ||
	    stamp.version != STAMP_VERSION)
		return (struct stamp){ 0 };
	return stamp;
}

static void save(int dir, const char *path, const struct stamp *stamp)
{
	autoclose int fd = openat(dir, path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (fd >= 0 && file_write_all(fd, stamp, sizeof *stamp) < 0)
		unlinkat(dir, path, 0);
}

void stamp_write(int dir, const char *stamp, int fd, const struct digest *digest, unsigned flags)
{
	struct stat status;

	if (fstat(fd, &status) < 0 || !stamp_same_time(status.st_mtim, (struct timespec){ 0 }))
		return;

	struct stamp now = describe(&status, digest, flags);
	save(dir, stamp, &now);
}

bool stamp_is_volatile(int dir, const char *stamp)
{
	return load(dir, stamp).flags & STAMP_VOLATILE;
}

int stamp_verify(int dir, const char *stamp, int fd, const struct digest *expected,
		 const char *label, struct error *err)
{
	struct timespec start = stamp_clock();
	struct stamp old = load(dir, stamp);
	struct digest found;
	struct stat status;

	if (fstat(fd, &status) < 0)
		return error_sys(err, "cannot read %s", label);
	if (!S_ISREG(status.st_mode))
		return error_set(err, EBADMSG, "%s is not a regular file", label);

	struct stamp now = describe(&status, expected, old.flags & STAMP_SHARED);
	if (holds(&old, &now))
		return 0;
	if (digest_file(fd, &found) < 0)
		return error_sys(err, "cannot read %s", label);
	if (!digest_equal(&found, expected))
		return error_set(err, EBADMSG, "%s is damaged: its digest is %s and should be %s",
				 label, found.text, expected->text);
	/* The stamp is of the file before it was read, so a change since then breaks it. */
	if (stamp_is_settled(status.st_ctim, start) && (fdatasync(fd) == 0 || errno != EIO))
		save(dir, stamp, &now);
	return 0;
}
