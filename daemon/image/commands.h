/*
 * Runs a spec's commands in a sandbox. The daemon asks itself as any client would, so this takes
 * the one launch path; and it only passes pipes on, so it reads none of the guest's bytes.
 */
#pragma once

#include "daemon/image/job.h"

/* `compose` is the request that makes an image of what they changed. Its "base" is what boots. */
int commands_run(const struct image_job *job, json_object *compose, json_object **image,
		 struct error *err);
