/*
 * The private node that the checks run on: a copy of the installed programs, a home and an image.
 * Of the user's own node it takes only the settings that `sandboxctl setup` wrote.
 */
#pragma once

#include "common/host.h"
#include "selftest/finding.h"

#define STAGE_IMAGE "probe"

struct stage {
	const char *folder;
	char *home, *programs; /* the second holds bin/ and lib/ */
	struct host_vmm vmm;
};

extern struct stage stage;

/* Whether guests can run here at all. It changes nothing. */
int stage_choose_vmm(struct error *err);
int stage_build(const char *folder, struct error *err);

/* A path in the folder. */
#define at(relative) text("%s/%s", stage.folder, relative)
/* These make the check inconclusive if they fail. Missing folders are made. */
void stage_write(const char *path, const void *data, size_t size);
void stage_write_text(const char *path, const char *content);
void stage_copy(const char *from, const char *to);

/* Has the keeper remove a cgroup that the node is about to make. */
void stage_note_cgroup(const char *name);
/* After a launch. With none, guests boot cold. */
bool stage_await_template(void);

/* Replaces the node policy, until the check ends. The text is the members of its object. */
PRINTF(1) void stage_set_policy(const char *format, ...);
/* The usual one denies the stand-in for /etc, and lets the canary listener's address be granted. */
void stage_reset_policy(void);
/* Also resets it. Most checks go without, so that each knows how its guests started. */
void stage_keep_spare(bool keeps);
