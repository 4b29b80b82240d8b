/* Routes about volumes. */
#include "daemon/api/routes.h"
#include "daemon/sandbox/sandbox.h"
#include "daemon/sandbox/volume.h"

static int list(const struct request *request UNUSED, struct answer *answer, struct error *err)
{
	json_object *volumes = NULL;
	int result = volume_list(&volumes, err);

	answer->json = json_object_new_object();
	json_set(answer->json, "volumes", volumes);
	return result;
}

void api_list_volumes(struct request *request)
{
	request_answer_later(request, NULL, list);
}

static int remove_volume(const struct request *request, struct answer *answer UNUSED,
			 struct error *err)
{
	return volume_remove(request->target, err);
}

/* A stopped sandbox holds no lock, and would start again with an empty volume. */
static const struct sandbox *find_user(const char *name)
{
	for (const struct sandbox *sandbox = sandbox_first(); sandbox;
	     sandbox = sandbox_next(sandbox))
		for (size_t i = 0; sandbox->plan.keep && i < sandbox->plan.policy.volume_count; i++)
			if (streq(sandbox->plan.policy.volumes[i].name, name))
				return sandbox;
	return NULL;
}

void api_remove_volume(struct request *request)
{
	const struct sandbox *user = find_user(request->target);
	struct error err;

	if (!user) {
		request_answer_later(request, NULL, remove_volume);
		return;
	}
	error_set(&err, EBUSY, "the volume %s is in use by %s", request->target, user->plan.name);
	error_hint(&err, "remove that sandbox first: sandboxctl rm %s", user->plan.name);
	request_fail(request, &err);
}
