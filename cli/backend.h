/* The part of `setup` that chooses a backend. */
#pragma once

#include "common/host.h"

/*
 * `wish` is the value of --backend, or NULL to keep the last. Where native is wanted and there is
 * KVM, tries it. If it fails and was not asked for by name, says why and chooses qemu.
 */
int backend_choose(const char *wish, struct host_settings *settings, struct error *err);
