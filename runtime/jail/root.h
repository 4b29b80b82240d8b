/* Builds a jail's root. Private to runtime/jail. */
#pragma once

#include "common/landlock.h"
#include "runtime/jail/jail.h"

/*
 * Replaces the root with a read-only one that holds only the jail's paths, and fills `rules`, which
 * has room for them all, with a descriptor for each. Returns how many it filled.
 */
int root_replace(const struct jail *jail, struct landlock_path *rules, struct error *err);
