/* Routes about images. */
#include "common/channel.h"
#include "common/strv.h"
#include "daemon/api/routes.h"
#include "daemon/audit/audit.h"
#include "daemon/daemon.h"
#include "daemon/image/fetch.h"
#include "daemon/image/guest.h"
#include "daemon/sandbox/sandbox.h"
#include "images/upkeep.h"

/* What the client knows of its own network, for a pull and for a build's downloads. */
#define NETWORK_KEYS                     \
	{ "proxy", JSON_STRING_MAP },    \
	{                                \
		"ca_files", JSON_STRINGS \
	}

struct verb {
	int (*run)(struct image_job *job, struct error *err);
	const char *kind; /* of its record */
	struct json_key keys[8];
};

struct task {
	struct work work;
	struct request *request;
	const struct verb *verb;
	struct image_job job;
	struct error failure;
};

static int run_task(struct work *work, struct error *err)
{
	struct task *task = container_of(work, struct task, work);

	return task->verb->run(&task->job, err);
}

static void answer_task(void *context, const struct error *err UNUSED)
{
	autofree struct task *task = context;

	if (task->failure.code)
		request_fail(task->request, &task->failure);
	else
		request_reply(task->request, 200, take(task->job.result));
	json_free(&task->job.result);
	json_free(&task->job.body);
}

static void on_task_done(struct work *work, const struct error *err)
{
	struct task *task = container_of(work, struct task, work);

	if (err)
		task->failure = *err;
	if (!task->job.record) {
		answer_task(task, NULL);
		return;
	}

	json_object *entry = audit_entry(task->verb->kind, NULL, NULL);
	json_set(task->job.record, "by", channel_peer(task->request->fd));
	json_set(entry, "host", take(task->job.record));
	audit_after(entry, answer_task, task);
}

/* `in_use`, which it takes over, is for the verb that needs to know what the loop does. */
static void start_task(struct request *request, const struct verb *verb, json_object *in_use)
{
	struct error err;

	if (json_check_keys(request->body, verb->keys, JSON_REFUSE_UNKNOWN, &err) < 0) {
		json_object_put(in_use);
		request_fail(request, &err);
		return;
	}

	struct task *task = xcalloc(1, sizeof *task);
	task->request = request;
	task->verb = verb;
	task->job.client = request_helper(request, NULL, NULL, NULL);
	task->job.body = take(request->body) ?: json_object_new_object();
	json_set(task->job.body, "in_use", in_use);
	worker_start(&task->work, run_task, on_task_done);
}

static int check_absolute(json_object *body, const char *key, struct error *err)
{
	return json_get_string(body, key, "")[0] == '/'
		       ? 0
		       : error_set(err, EINVAL, "\"%s\" must be an absolute path", key);
}

static int list(const struct request *request UNUSED, struct answer *answer, struct error *err)
{
	json_object *images;
	uint64_t size;

	if (store_list(sandboxd.store, &images, err) < 0)
		return -err->code;
	answer->json = json_object_new_object();
	json_set(answer->json, "images", images);
	if (upkeep_size(sandboxd.store, &size, err) == 0)
		json_set_int(answer->json, "size", (int64_t)size);
	return 0;
}

void api_list_images(struct request *request)
{
	request_answer_later(request, NULL, list);
}

static int import(struct image_job *job, struct error *err)
{
	return check_absolute(job->body, "source", err)
		       ?: store_check_name(json_get_string(job->body, "name", ""), err)
		       ?: image_job_commit(job, "import", job->body, -1, &job->result, err);
}

void api_import_image(struct request *request)
{
	static const struct verb verb = {
		import, NULL, { { "source", JSON_STRING, true }, { "name", JSON_STRING, true } }
	};

	start_task(request, &verb, NULL);
}

void api_pull_image(struct request *request)
{
	static const struct verb verb = { image_pull,
					  "image.pull",
					  { { "name", JSON_STRING, true },
					    { "credentials", JSON_STRING_MAP },
					    { "plain_http", JSON_BOOL },
					    NETWORK_KEYS } };

	start_task(request, &verb, NULL);
}

void api_build_image(struct request *request)
{
	static const struct verb verb = { image_build,
					  "image.build",
					  { { "name", JSON_STRING, true },
					    { "base64", JSON_STRING, true },
					    { "context", JSON_STRING, true },
					    { "check", JSON_BOOL },
					    { "log", JSON_STRING },
					    NETWORK_KEYS } };

	start_task(request, &verb, NULL);
}

static int export(struct image_job *job, struct error *err)
{
	if (check_absolute(job->body, "destination", err) < 0)
		return -err->code;
	if (image_job_run(job, "export", job->body, -1, &job->result, err) < 0)
		return error_wrap(err, "cannot export %s", json_get_string(job->body, "name", ""));
	return 0;
}

void api_export_image(struct request *request)
{
	static const struct verb verb = { export,
					  NULL,
					  { { "name", JSON_STRING, true },
					    { "destination", JSON_STRING, true } } };

	start_task(request, &verb, NULL);
}

static int verify(struct image_job *job, struct error *err)
{
	autostrv char **names = json_get_strv(job->body, "names");
	autostrv char **errors = NULL;

	job->result = json_object_new_object();
	json_object *report = json_set_array(job->result, "verified");
	if (!names)
		guest_verify(report);
	if (upkeep_verify(sandboxd.store, names, report, err) < 0)
		return -err->code;
	JSON_FOREACH(entry, report)
		JSON_FOREACH(error, json_get(entry.value, "errors"))
			if (!strv_contains(errors, json_object_get_string(error.value)))
				strv_add(&errors, json_object_get_string(error.value));
	if (errors) {
		job->record = json_object_new_object();
		json_set_strv(job->record, "errors", errors);
	}
	return 0;
}

void api_verify_images(struct request *request)
{
	static const struct verb verb = { verify, "image.damage", { { "names", JSON_STRINGS } } };

	start_task(request, &verb, NULL);
}

static int prune(struct image_job *job, struct error *err)
{
	autostrv char **in_use = json_get_strv(job->body, "in_use");

	job->result = json_object_new_object();
	if (upkeep_prune(sandboxd.store, json_get_bool(job->body, "all"), in_use, job->result,
			 err) < 0)
		return -err->code;
	json_set_int(job->result, "freed",
		     json_get_int(job->result, "freed", 0) + (int64_t)fetch_sweep(0));
	return 0;
}

void api_prune_images(struct request *request)
{
	static const struct verb verb = { prune, NULL, { { "all", JSON_BOOL } } };
	json_object *in_use = json_object_new_array();

	for (const struct sandbox *sandbox = sandbox_first(); sandbox;
	     sandbox = sandbox_next(sandbox)) {
		const char *digest =
			json_get_string(json_get(sandbox->facts, "digests"), "image", NULL);

		if (digest)
			json_object_array_add(in_use, json_object_new_string(digest));
	}
	start_task(request, &verb, in_use);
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
