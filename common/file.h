/*
 * Whole-file operations on paths that the host chose. `dir` is a folder's descriptor or AT_FDCWD.
 * Those without a struct error return a negative errno and leave errno set, for error_sys.
 */
#pragma once

#include <fcntl.h>

#include "common/buf.h"
#include "common/error.h"

/* Waits if the descriptor does not block. */
int file_write_all(int fd, const void *data, size_t size);
/* Reads until `size` bytes or the end; returns how many it read. */
ssize_t file_read_full(int fd, void *data, size_t size);
/* Adds the rest of the file to `out`; more than `limit` bytes is -EFBIG. */
int file_read_fd(int fd, size_t limit, struct buf *out);
int file_read(int dir, const char *path, size_t limit, struct buf *out, struct error *err);

/* One write to a file that exists, as /proc and cgroup files want it. */
PRINTF(3) int file_printf(int dir, const char *path, const char *format, ...);

enum file_durability {
	FILE_VOLATILE, /* whole after a kill; may be empty or missing after a power cut */
	FILE_DURABLE,
};

/* Replaces a file in one step, readable by its owner alone. */
int file_replace(int dir, const char *path, const void *data, size_t size,
		 enum file_durability durability, struct error *err);

/* Makes the path's entry in its folder durable. */
int file_sync_parent(int dir, const char *path);

/* Creates a folder and its missing parents, and returns a descriptor for it. */
int file_make_folder(int dir, const char *path, mode_t mode, struct error *err);
/* Follows no link. A path that does not exist is already removed. */
int file_remove_tree(int dir, const char *path);

/* Opens a listing of its own, so that `dir` stays the caller's. */
DIR *file_list(int dir, const char *path);
/* The next entry other than "." and "..", or NULL. */
struct dirent *file_next(DIR *listing);

int file_set_blocking(int fd, bool blocking);
/* Closes the descriptors in a buffer of them, and frees it. */
void file_close_all(struct buf *fds);
