/* Routes about volumes. */
#include "daemon/api/routes.h"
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

void api_remove_volume(struct request *request)
{
	request_answer_later(request, NULL, remove_volume);
}
