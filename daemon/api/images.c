/* Routes about images. */
#include "daemon/api/routes.h"
#include "daemon/daemon.h"
#include "images/store.h"

static int list(const struct request *request UNUSED, struct answer *answer, struct error *err)
{
	json_object *images;

	if (store_list(sandboxd.store, &images, err) < 0)
		return -err->code;
	answer->json = json_object_new_object();
	json_set(answer->json, "images", images);
	return 0;
}

void api_list_images(struct request *request)
{
	request_answer_later(request, NULL, list);
}

static int import(const struct request *request, struct answer *answer, struct error *err)
{
	static const struct json_key keys[] = { { "source", JSON_STRING, true },
						{ "name", JSON_STRING, true },
						{ NULL } };
	struct helper helper = request_helper(request, "sandbox-image", "import", request->body);

	if (json_check_keys(request->body, keys, JSON_REFUSE_UNKNOWN, err) < 0)
		return -err->code;
	if (json_get_string(request->body, "source", "")[0] != '/')
		return error_set(err, EINVAL, "\"source\" must be an absolute path");
	if (store_check_name(json_get_string(request->body, "name", ""), err) < 0)
		return -err->code;
	json_set_string(request->body, "store", sandboxd.store);
	if (helper_run(&helper, &answer->json, err) == 0)
		return 0;

	/* A job that was killed had no chance to tidy up. */
	struct error ignored;
	store_recover(sandboxd.store, &ignored);
	return -err->code;
}

void api_import_image(struct request *request)
{
	request_answer_later(request, NULL, import);
}

static int inspect(const struct request *request, struct answer *answer, struct error *err)
{
	return store_inspect(sandboxd.store, request->target, &answer->json, err);
}

void api_inspect_image(struct request *request)
{
	request_answer_later(request, NULL, inspect);
}

static int remove_image(const struct request *request, struct answer *answer UNUSED,
			struct error *err)
{
	return store_remove(sandboxd.store, request->target, err);
}

void api_remove_image(struct request *request)
{
	request_answer_later(request, NULL, remove_image);
}
