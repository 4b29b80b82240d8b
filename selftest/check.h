/* The checks, in groups: one for each property, and one for the classes of container escape. */
#pragma once

#include "selftest/box.h"

/* A table of these ends with a NULL name. */
struct check {
	const char *name;
	const char *title; /* the claim, or for a class of escape its name */
	void (*run)(void);
	const char *needs_root; /* why, if it does */
	const char *heading;    /* starts a section of its group */
};

struct group {
	const char *name;
	int property; /* 0 for none */
	const char *title;
	const char *note;
	const struct check *checks;
};

#define NEEDS_ENGINE "an engine's containers need root"

extern const struct group group_kernel, group_authority, group_base, group_images, group_ceilings,
	group_ephemeral, group_configuration, group_escapes;
