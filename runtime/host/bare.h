/* A guest with no disk and no task, driven step by step. Its kernel may be an image's, and hostile.
 */
#pragma once

#include "runtime/backend/backend.h"

struct bare_guest {
	const struct backend *backend;
	struct machine_config config;
	struct machine machine;
	int lifeline; /* a wait ends with -ECANCELED once this is readable; may be -1 */
};

/* Until it has said hello. */
int bare_boot(struct bare_guest *guest, struct error *err);
/* One question to init, and its answer. */
int bare_converse(const struct bare_guest *guest, struct error *err);
/* In place of the present machine, and checks that init answers. */
int bare_restore(struct bare_guest *guest, const int *snapshots, size_t count, struct error *err);
