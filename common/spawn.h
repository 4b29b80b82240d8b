/* Starts programs with exactly the descriptors that they are meant to have. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

#define SPAWN_MAX_FDS 256

/*
 * Starts argv[0] in a session of its own, in "/", with home_environment(), default signal handling,
 * and fds[i] as its descriptor i. -1 stands for /dev/null.
 */
pid_t spawn_program(char *const *argv, const int *fds, size_t count, struct error *err);
/* Returns the exit code, or 128 plus the signal. */
int spawn_wait(pid_t pid);

/*
 * For a child that was forked some other way: arranges its descriptors and signals likewise.
 * Returns -1 and sets errno.
 */
int spawn_arrange(const int *fds, size_t count);

/* For the start of main(): fills closed standard descriptors, ignores SIGPIPE and SIGXFSZ, and
 * forbids core dumps. */
void spawn_settle_in(void);
/* Raises the limit on open files as far as it goes. */
void spawn_raise_file_limit(void);
