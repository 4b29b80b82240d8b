/* Routes about volumes. */
#include "common/channel.h"
#include "daemon/api/routes.h"
#include "daemon/audit/audit.h"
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

struct removal {
	struct work work;
	struct request *request;
};

static int remove_volume(struct work *work, struct error *err)
{
	return volume_remove(container_of(work, struct removal, work)->request->target, err);
}

static void on_removal_recorded(void *request, const struct error *err UNUSED)
{
	request_reply(request, 200, NULL);
}

static void on_removed(struct work *work, const struct error *err)
{
	autofree struct removal *removal = container_of(work, struct removal, work);

	if (err) {
		request_fail(removal->request, err);
		return;
	}

	json_object *entry = audit_entry("volume.remove", NULL, NULL);
	json_object *host = json_set_object(entry, "host");
	json_set_string(host, "volume", removal->request->target);
	json_set(host, "by", channel_peer(removal->request->fd));
	audit_after(entry, on_removal_recorded, removal->request);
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
		struct removal *removal = xcalloc(1, sizeof *removal);

		removal->request = request;
		worker_start(&removal->work, remove_volume, on_removed);
		return;
	}
	error_set(&err, EBUSY, "the volume %s is in use by %s", request->target, user->plan.name);
	error_hint(&err, "remove that sandbox first: sandboxctl rm %s", user->plan.name);
	request_fail(request, &err);
}
