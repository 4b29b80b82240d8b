/*
 * A stamp records what a file looked like when it had the right digest, so that it is read again
 * only if it may have changed. Stamps are a cache: a missing, torn or newer one costs one hash.
 */
#pragma once

#include <sys/stat.h>

#include "images/digest.h"

enum stamp_flags {
	/* Snapshots link and unlink the file, so a new ctime is excused by a new link count. */
	STAMP_SHARED = 1,
	/* The file was not synced, so after a power cut the stamp may have outlived its data. */
	STAMP_VOLATILE = 2,
};

static inline bool stamp_same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* The clock that files get their times from. It moves in ticks of some milliseconds. */
struct timespec stamp_clock(void);
/* Whether a file that changes after `now` is sure to get a later time than `changed`. */
bool stamp_is_settled(struct timespec changed, struct timespec now);

/*
 * Prepares a file that was hashed as it was written. With its mtime set to 0, a later write shows
 * even if it comes in the same tick as the stamp.
 */
int stamp_seal(int fd);
/* Vouches for a sealed file as it is now. `stamp` is the stamp's path under `dir`. */
void stamp_write(int dir, const char *stamp, int fd, const struct digest *digest, unsigned flags);
bool stamp_is_volatile(int dir, const char *stamp);

/* Hashes the file unless its stamp holds. -EBADMSG if it differs; `label` names it in errors. */
int stamp_verify(int dir, const char *stamp, int fd, const struct digest *expected,
		 const char *label, struct error *err);
