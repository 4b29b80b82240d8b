/* The options of a mount, as config.json spells them, that are not a filesystem's own. */
#pragma once

#include "common/buf.h"

/* The table ends with a NULL name. */
extern const struct mount_option {
	const char *name;
	unsigned long set, clear; /* MS_ flags */
} mount_option_table[];

struct mount_options {
	unsigned long flags;
	bool copies_up; /* a tmpfs starts as a copy of the folder beneath it */
};

/* Takes options with commas between them, and adds those that it does not know to `data`. */
struct mount_options mount_options_split(const char *text, struct buf *data);
