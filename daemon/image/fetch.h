/*
 * Runs sandbox-pull in a folder of downloads/. Each thing that is fetched has its own, so that a
 * second try resumes, and a second request for it waits its turn.
 */
#pragma once

#include "daemon/image/job.h"

struct fetch {
	int dir;
	char *path;
	bool resumable; /* it was cut short, so what it got is kept */
};

#define FETCH_NONE \
	{          \
		-1 \
	}

/* Waits for the folder that `key` stands for. */
int fetch_begin(const struct image_job *job, const char *key, struct fetch *out, struct error *err);
/* Adds the folder, the quota, and the client's and the node's network settings to `request`. */
int fetch_with(const struct image_job *job, struct fetch *fetch, const char *verb,
	       json_object *request, json_object **result, struct error *err);
/* Removes the folder, unless it is resumable. */
void fetch_end(struct fetch *fetch);
#define autofetch CLEANUP(fetch_end)

/* Removes the folders that nobody has used for this long, and gives their bytes. */
uint64_t fetch_sweep(int64_t seconds);
