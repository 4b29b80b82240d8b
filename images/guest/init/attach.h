/* Puts the workspace, volumes and live mounts into the workload's view, and takes mounts out again.
 */
#pragma once

#include "common/link.h"
#include "images/guest/init/request.h"

/*
 * In init, before the main process is forked: makes a detached mount for each that the request
 * names. All three of these return -1 and set errno.
 */
int attach_prepare(struct link *link, const struct request *request, struct wire_created *failure);
/* In the main process: attaches the one for this target, with these MS_ flags. "/" goes to
 * DISK_ROOT. */
int attach_one(const char *target, unsigned long flags);
/* In the main process, inside its root: attaches the rest, outer ones first. */
int attach_all(struct wire_created *failure);
/* In init, after the fork. `main` is the main process's pidfd. */
void attach_note_forked(int main);

/* WIRE_MOUNT and WIRE_UNMOUNT, for a sandbox that is running. */
void attach_handle(struct link *link, struct wire_header header, const void *body);
/* Init has reaped a child that is not one of the host's processes. */
void attach_note_reaped(pid_t pid, int status);
