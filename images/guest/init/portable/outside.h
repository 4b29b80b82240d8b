/*
 * What a workload holds that lies outside it, and so outside CRIU's images: its standard streams,
 * and the mounts that init gave it. A dump lists these as notes, and a restore supplies new ones.
 */
#pragma once

#include <sys/stat.h>

#include "common/error.h"

/* Beside CRIU's images. */
#define OUTSIDE_NOTES "sandboxd.notes"
#define OUTSIDE_NAMES "sandboxd.names" /* the resolver's */
#define OUTSIDE_IDLE "sandboxd.idle"   /* the program of a main process that only idles */

/*
 * Notes are "KIND=VALUE". The kinds:
 *
 *   mount           a mount point
 *   fd0, fd1, fd2   CRIU's name for the pipe or terminal that the main process was given
 *   null, idle      CRIU's names for init's /dev/null, and for that program
 *   discard         CRIU's name for a pipe that an exec wrote to
 *   terminal        CRIU's name for the terminal of an exec
 */
int outside_save(const char *folder, char *const *notes, struct error *err);
int outside_load(const char *folder, char ***notes, struct error *err);

/*
 * Lists where init's mounts are in a process's view, outer ones first. With a `beneath`, only those
 * inside that folder, which stands for the root.
 */
int outside_list_mounts(pid_t pid, const char *beneath, char ***points, struct error *err);

/* CRIU's names. The last is NULL for what is neither a pipe nor a terminal. */
NEVER_NULL char *outside_name_file(const char *path);
char *outside_name_stream(const struct stat *status);

/* Copies a whole file. */
int outside_copy(const char *from, const char *to, struct error *err);
