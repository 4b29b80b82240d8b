#include "daemon/image/job.h"

#include "daemon/daemon.h"
#include "daemon/node.h"
#include "images/store.h"

int image_job_run(const struct image_job *job, const char *verb, json_object *request, int fd,
		  json_object **result, struct error *err)
{
	const struct helper helper = {
		"sandbox-image",     verb, request, &fd, fd >= 0, job->client.client,
		job->client.progress
	};
	struct error ignored;

	json_set_string(request, "store", sandboxd.store);
	if (helper_run(&helper, result, err) == 0)
		return 0;
	/* A job that was killed had no chance to tidy up. */
	store_recover(sandboxd.store, &ignored);
	return -err->code;
}

int image_job_commit(const struct image_job *job, const char *verb, json_object *request, int fd,
		     json_object **result, struct error *err)
{
	autonode struct node_policy *node = NULL;

	if (node_load(&node, err) < 0)
		return -err->code;
	json_set_int(request, "quota", (int64_t)node_policy_image_quota(node));
	return image_job_run(job, verb, request, fd, result, err);
}
