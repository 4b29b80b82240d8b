/* What the daemon's work on images shares. It all blocks, and so belongs on a worker. */
#pragma once

#include "common/helper.h"

/* One request's work. */
struct image_job {
	struct helper client; /* only `client` and `progress` are set */
	json_object *body;    /* the request's, already checked */
	json_object *result;
	json_object *record; /* for the audit log's "host"; may be set even if the work fails */
};

/* Adds the store to `request`, runs a verb of sandbox-image, and tidies up after a failure. */
int image_job_run(const struct image_job *job, const char *verb, json_object *request, int fd,
		  json_object **result, struct error *err);
/* The same for a verb that adds an image, which it holds to the store's quota. */
int image_job_commit(const struct image_job *job, const char *verb, json_object *request, int fd,
		     json_object **result, struct error *err);

int image_pull(struct image_job *job, struct error *err);
int image_build(struct image_job *job, struct error *err);
