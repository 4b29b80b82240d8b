/*
 * Runs a spec's commands in a sandbox. The daemon asks itself as any client would, so this takes
 * the one launch path; and it passes pipes on, or moves their bytes, and parses none of them.
 */
#pragma once

#include "daemon/image/job.h"

/* Where output goes that no session takes. */
struct commands_log {
	int fd; /* or -1 */
	uint64_t size;
};

/* `compose` is the request that makes an image of what they changed. Its "base" is what boots. */
int commands_run(const struct image_job *job, struct commands_log *log, json_object *compose,
		 json_object **image, struct error *err);
