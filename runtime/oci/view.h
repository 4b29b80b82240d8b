/*
 * The stand-in's root. Engines read and write a container's files through the root of its pid, so
 * that must never be the host's. It holds what the guest sees of the host, laid out the same way,
 * and nothing on it can be run or opened as a device. Building it also makes the mount points that
 * a guest could not make on a read-only root.
 */
#pragma once

#include "policy/plan.h"

/* In a mount namespace of our own. With `live` false the view is empty. Returns a descriptor. */
int view_build(const struct plan *plan, bool live, struct error *err);
/* Gives up the host's root for it. */
int view_enter(int view, bool writable, struct error *err);
