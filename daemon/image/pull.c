/* A pull: sandbox-pull fetches, and sandbox-image checks and packs. Neither can do the other's
 * part. */
#include "common/host.h"
#include "daemon/daemon.h"
#include "daemon/image/fetch.h"
#include "images/reference.h"
#include "images/store.h"

/* The image that has this very name, if it came from that source and is still whole. */
static json_object *find_whole(const char *name, const char *source)
{
	CLEANUP(image_close) struct image image = { 0 };
	autojson json_object *entry = NULL;
	struct error ignored;

	if (store_inspect(sandboxd.store, name, &entry, &ignored) < 0 ||
	    !streq(json_get_string(entry, "name", ""), name) ||
	    !streq(json_get_string(json_get(entry, "origin"), "repository", ""), source) ||
	    image_open(sandboxd.store, name, &image, &ignored) < 0)
		return NULL;
	return take(entry);
}

static int pack(struct image_job *job, const struct fetch *fetch, const char *name,
		const char *repository, const char *digest, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	json_object *origin = json_set_object(request, "origin");

	json_set_string(origin, "repository", repository);
	json_set_string(origin, "digest", digest);
	json_set_string(request, "source", fetch->path);
	json_set_string(request, "name", name);
	if (image_job_commit(job, "import", request, -1, &job->result, err) < 0)
		return -err->code;
	job->record = json_object_new_object();
	json_set_string(job->record, "image", name);
	json_copy(job->record, job->result, "digest");
	json_copy(job->record, job->result, "origin");
	return 0;
}

static int pull(struct image_job *job, const struct image_reference *reference, struct error *err)
{
	const char *name = reference->name.text;
	autofree char *repository = xasprintf("%s/%s", reference->host, reference->repository);
	autofree char *full =
		xasprintf("%s%c%s", repository, reference->pinned ? '@' : ':', reference->version);
	autojson json_object *request = json_object_new_object();
	autojson json_object *fetched = NULL;
	autofetch struct fetch fetch = FETCH_NONE;

	if (fetch_begin(job, full, &fetch, err) < 0)
		return -err->code;

	autojson json_object *present = find_whole(name, repository);
	const char *have = json_get_string(json_get(present, "origin"), "digest", NULL);

	json_set_string(request, "reference", full);
	json_set_string(request, "have", have);
	json_copy(request, job->body, "credentials");
	json_copy(request, job->body, "plain_http");
	if (fetch_with(job, &fetch, "pull", request, &fetched, err) < 0)
		return -err->code;

	/* The packer starts from this digest, so a pinned image rests on nothing that the fetcher
	 * says. */
	const char *digest =
		reference->pinned ? reference->version : json_get_string(fetched, "digest", "");
	if (!have || !streq(have, digest))
		return pack(job, &fetch, name, repository, digest, err);
	job->result = take(present);
	json_set_bool(job->result, "unchanged", true);
	return 0;
}

int image_pull(struct image_job *job, struct error *err)
{
	CLEANUP(host_free_settings) struct host_settings settings = { 0 };
	const char *text = json_get_string(job->body, "name", "");
	struct image_reference reference;

	if (host_load_settings(&sandboxd.home, &settings, err) < 0)
		return -err->code;
	if (store_is_held(text))
		return store_check_name(text, err);
	if (image_reference_parse(text, settings.registry, &reference, err) < 0 ||
	    pull(job, &reference, err) < 0)
		return error_wrap(err, "cannot pull %s", text);
	return 0;
}
