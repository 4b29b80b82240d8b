/*
 * Takes a process over with ptrace and makes system calls as it, so that they meet its real jail.
 * The process never resumes its own work: it is killed afterwards. x86-64 only.
 */
#pragma once

#include <linux/filter.h>
#include <sys/types.h>
#include <sys/user.h>

#include "common/buf.h"
#include "common/error.h"

struct tracee {
	pid_t pid;   /* zero once it has died */
	int died_of; /* a signal */
	struct user_regs_struct registers;
	uint64_t scratch; /* what lies below this in its stack is free */
};

int tracee_seize(pid_t pid, struct tracee *tracee, struct error *err);
void tracee_kill(struct tracee *tracee);
/* Stops or starts applying its seccomp filter. Only root can. */
bool tracee_lift_filter(const struct tracee *tracee, bool lifted);

/* Copies bytes into it, and gives their address there. */
uint64_t tracee_put(struct tracee *tracee, const void *data, size_t size);
/* Gives the result or a negative errno; -ESRCH if it has died. */
long tracee_call(struct tracee *tracee, long number, const uint64_t args[6]);

/* Adds its newest seccomp filter, as struct sock_filter[], and leaves it running. Needs root. */
int tracee_read_filter(pid_t pid, struct buf *program, struct error *err);
