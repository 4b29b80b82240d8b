/* A build: its stages each make an image that only a hold keeps, and the last one gets the name. */
#include <poll.h>

#include "common/base64.h"
#include "daemon/daemon.h"
#include "daemon/image/commands.h"
#include "daemon/image/fetch.h"
#include "images/spec.h"
#include "images/store.h"

/* So that a command which reads the clock gets another second in each build. */
#define CHECK_GAP_MS 1000

/* One run through the stages. */
struct pass {
	char *holder;
	json_object *image; /* the latest */
};

struct build {
	struct image_job *job;
	json_object *spec;
	struct fetch fetch;
	struct pass passes[2];
	struct commands_log log;
};

static void build_free(struct build *build)
{
	struct error err;

	for (struct pass *pass = build->passes; pass < build->passes + ARRAY_LEN(build->passes);
	     pass++) {
		if (pass->holder && store_release(sandboxd.store, pass->holder, &err) < 0)
			error_print(&err);
		free(pass->holder);
		json_free(&pass->image);
	}
	close_fd(&build->log.fd);
	fetch_end(&build->fetch);
	json_free(&build->spec);
}

static int read_spec(struct build *build, struct digest *digest, struct error *err)
{
	const char *digits = json_get_string(build->job->body, "base64", "");
	autobuf struct buf bytes = { 0 };

	if (!base64_decode(digits, strlen(digits), &bytes))
		return error_set(err, EINVAL, "\"base64\" must be the spec's bytes, in base64");
	*digest = digest_of(buf_text(&bytes), bytes.length);
	return spec_from_text(buf_text(&bytes), bytes.length, &build->spec, err);
}

static int open_log(struct build *build, struct error *err)
{
	const char *path = json_get_string(build->job->body, "log", NULL);

	if (!path)
		return 0;
	if (build->job->client.progress)
		return error_set(err, EINVAL,
				 "a session gets the output itself, and takes no \"log\"");
	if (path[0] != '/')
		return error_set(err, EINVAL, "\"log\" must be an absolute path");
	build->log.fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return build->log.fd < 0 ? error_sys(err, "cannot create %s", path) : 0;
}

static int download(struct build *build, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	json_object *files = json_set_array(request, "files");

	JSON_FOREACH(item, json_get(build->spec, "downloads"))
		json_object_array_add(files, json_object_get(item.value));
	if (json_get(json_get(build->spec, "kernel"), "url"))
		json_object_array_add(files, json_object_get(json_get(build->spec, "kernel")));
	if (json_length(files) == 0)
		return 0;
	return fetch_begin(build->job, json_text(files), &build->fetch, err)
		       ?: fetch_with(build->job, &build->fetch, "download", request, NULL, err);
}

static json_object *request_stage(const struct build *build, const struct pass *pass,
				  const char *stage)
{
	json_object *request = json_object_new_object();
	autofree char *held = store_held_name(pass->holder);

	json_set(request, "spec", json_object_get(build->spec));
	json_set_string(request, "stage", stage);
	json_set_string(request, "name", held);
	json_set_string(
		request, "base",
		json_get_string(pass->image, "digest", json_get_string(build->spec, "base", NULL)));
	return request;
}

static int run_stage(struct build *build, struct pass *pass, const char *stage, struct error *err)
{
	autojson json_object *request = request_stage(build, pass, stage);

	json_free(&pass->image);
	/* What reads a guest's bytes has no business with the host's files. */
	if (streq(stage, "changes"))
		return commands_run(build->job, &build->log, request, &pass->image, err);
	json_copy(request, build->job->body, "context");
	json_set_string(request, "downloads", build->fetch.path);
	return image_job_commit(build->job, "compose", request, -1, &pass->image, err);
}

static int run_pass(struct build *build, struct pass *pass, struct error *err)
{
	pass->holder = store_build_holder();
	if (run_stage(build, pass, "files", err) < 0 ||
	    (json_length(json_get(build->spec, "commands")) &&
	     run_stage(build, pass, "changes", err) < 0))
		return -err->code;
	if (json_get(build->spec, "keep") || json_get(build->spec, "kernel"))
		return run_stage(build, pass, "finish", err);
	return 0;
}

/* Leaves the differences as the job's result, if there are any. */
static int check(struct build *build, struct error *err)
{
	autojson json_object *request = json_object_new_object();

	if (json_length(json_get(build->spec, "commands")))
		poll(&(struct pollfd){ .fd = build->job->client.client }, 1, CHECK_GAP_MS);
	if (run_pass(build, &build->passes[1], err) < 0)
		return error_wrap(err, "the second build");

	const char *first = json_get_string(build->passes[0].image, "digest", "");
	const char *second = json_get_string(build->passes[1].image, "digest", "");
	if (streq(first, second))
		return 0;
	json_set_string(request, "first", first);
	json_set_string(request, "second", second);
	return image_job_run(build->job, "compare", request, -1, &build->job->result, err);
}

static int give_name(struct build *build, const struct digest *spec, struct error *err)
{
	struct image_job *job = build->job;
	autojson json_object *request = request_stage(build, &build->passes[0], "name");
	json_object *origin = json_set_object(request, "origin");

	json_set_string(origin, "spec", spec->text);
	json_copy(origin, build->spec, "base");
	json_copy(request, job->body, "name");
	if (image_job_commit(job, "compose", request, -1, &job->result, err) < 0)
		return -err->code;
	job->record = json_object_new_object();
	json_set_string(job->record, "image", json_get_string(job->result, "name", ""));
	json_copy(job->record, job->result, "digest");
	json_copy(job->record, job->result, "origin");
	return 0;
}

int image_build(struct image_job *job, struct error *err)
{
	CLEANUP(build_free) struct build build = { job, .fetch = FETCH_NONE, .log.fd = -1 };
	const char *name = json_get_string(job->body, "name", "");
	struct digest spec;

	if (json_get_string(job->body, "context", "/")[0] != '/')
		return error_set(err, EINVAL, "\"context\" must be an absolute path");
	if (store_check_name(name, err) < 0)
		return -err->code;
	if (read_spec(&build, &spec, err) < 0 || open_log(&build, err) < 0 ||
	    download(&build, err) < 0 || run_pass(&build, &build.passes[0], err) < 0 ||
	    (json_get_bool(job->body, "check") && check(&build, err) < 0) ||
	    (!job->result && give_name(&build, &spec, err) < 0))
		return error_wrap(err, "cannot build %s", name);
	return 0;
}
