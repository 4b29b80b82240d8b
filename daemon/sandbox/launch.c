#include "daemon/sandbox/launch.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/channel.h"
#include "common/handover.h"
#include "common/timings.h"
#include "daemon/audit/audit.h"
#include "daemon/checkpoint/restore.h"
#include "daemon/ledger.h"
#include "daemon/sandbox/end.h"
#include "daemon/sandbox/prepare.h"
#include "daemon/sandbox/shim.h"
#include "daemon/sandbox/workspace.h"
#include "daemon/start/spare.h"
#include "images/digest.h"
#include "policy/secret_value.h"

struct launch {
	struct sandbox *sandbox;
	struct request *request;
	enum launch_mode mode;
	struct preparation preparation;
	json_object *secrets; /* for the shim, and nobody else */
	bool is_offspring;    /* its files were made from another's, just now */
	struct spare_kind kind;
	struct spare *spare; /* whose id the sandbox has, if any */
	struct work work;
	struct error failure;
};

static void destroy(struct launch *launch)
{
	spare_abandon(&launch->spare);
	prepare_free(&launch->preparation);
	json_object_put(launch->secrets);
	free(launch);
}

/* Giving up, before the launch is on record */

static bool has_a_past(const struct launch *launch)
{
	return launch->preparation.again && !launch->is_offspring;
}

static int remove_folder(struct work *work, struct error *err)
{
	const struct launch *launch = container_of(work, struct launch, work);

	if (!has_a_past(launch))
		return sandbox_remove_files(launch->preparation.id, err);
	restore_abandon(launch->preparation.folder);
	return 0;
}

static void answer_refusal(void *context, const struct error *err UNUSED)
{
	struct launch *launch = context;
	struct sandbox *sandbox = launch->sandbox;
	bool again = has_a_past(launch);

	file_close_all(&launch->preparation.fds);
	request_fail(launch->request, &launch->failure);
	destroy(launch);
	if (again)
		sandbox_resume(sandbox);
	else
		sandbox_free(sandbox);
}

static void on_folder_removed(struct work *work, const struct error *err)
{
	struct launch *launch = container_of(work, struct launch, work);

	if (err)
		error_print(err);
	/* A typo is not worth a record. Asking for too much, or changed bytes, are. */
	if (launch->failure.code != EPERM && launch->failure.code != EBADMSG) {
		answer_refusal(launch, NULL);
		return;
	}

	json_object *entry = sandbox_audit_entry(launch->sandbox, "refusal");
	json_object *host = json_set_object(entry, "host");
	json_set(host, "error", json_from_error(&launch->failure));
	json_set(host, "by", request_peer(launch->request));
	audit_after(entry, answer_refusal, launch);
}

static void refuse(struct launch *launch, const struct error *err)
{
	launch->failure = *err;
	worker_start(&launch->work, remove_folder, on_folder_removed);
}

/* Starting */

/* Under an engine the runtime starts the shim, so that it lives where the engine expects it to. */
static int delegate_shim(struct launch *launch, int fd, struct error *err)
{
	struct channel channel = { .fd = launch->request->fd };
	json_object *message = message_new("admitted");
	const int fds[] = { fd, spare_release(&launch->spare) };

	json_set_string(message, "folder", launch->sandbox->folder);
	json_set_int(message, "uid", sandbox_uid(launch->sandbox->id));
	json_set(message, "terms", engine_terms_to_json(&launch->sandbox->plan.engine.terms));
	channel_queue(&channel, message, fds, fds[1] < 0 ? 1 : 2);
	int result = channel_flush(&channel);
	channel.fd = -1;
	channel_close(&channel);
	return result < 0 ? error_set(err, ECANCELED, "the engine's runtime has gone") : 0;
}

static int find_shim(struct launch *launch, int fd, struct error *err)
{
	if (launch->sandbox->plan.engine.id)
		return delegate_shim(launch, fd, err);
	if (!spare_adopt(&launch->spare, fd))
		return shim_spawn(launch->sandbox, fd, err);
	close(fd);
	return 0;
}

static int start_shim(struct launch *launch, struct error *err)
{
	struct sandbox *sandbox = launch->sandbox;
	struct preparation *preparation = &launch->preparation;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start the shim");
	autoclose int ours = ends[0];
	if (find_shim(launch, ends[1], err) < 0 || shim_connect(sandbox, take_fd(&ours), err) < 0)
		return -err->code;

	json_object *message = message_new("launch");
	json_set_int(message, "version", CHANNEL_VERSION);
	json_set_string(message, "sandbox", sandbox->id);
	json_set(message, "plan", plan_to_json(&sandbox->plan));
	json_set(message, "machine", take(preparation->machine));
	json_set(message, "network", take(preparation->network));
	json_set(message, "timings", take(preparation->timings));
	json_set(message, "secrets", take(launch->secrets));
	json_set_bool(message, "await_client", launch->mode == LAUNCH_ATTACHED);
	shim_send(sandbox, message, (const void *)preparation->fds.data,
		  preparation->fds.length / sizeof(int));
	buf_free(&preparation->fds);
	return 0;
}

static void on_starter_gone(struct request *request)
{
	struct sandbox *sandbox = request->context;

	if (sandbox->shim)
		shim_destroy(sandbox);
}

static void forget_last_run(struct sandbox *sandbox)
{
	autofree char *path = xasprintf("%s/" FILE_STOPPED, sandbox->folder);
	autofree char *report = xasprintf("%s/" FILE_EXIT, sandbox->folder);

	workspace_note_restart(sandbox->folder);
	unlink(report);
	unlink(path);
	sandbox->exit_on_record = false;
	json_free(&sandbox->facts);
	json_free(&sandbox->state);
	json_free(&sandbox->exit);
}

static void on_recorded(void *context, const struct error *failure)
{
	struct launch *launch = context;
	struct sandbox *sandbox = launch->sandbox;
	struct error err;

	if (failure) {
		refuse(launch, failure);
		return;
	}
	timings_mark(&launch->preparation.timings, TIMING_RECORD);
	if (launch->preparation.again)
		forget_last_run(sandbox);
	plan_free(&sandbox->plan);
	sandbox->plan = launch->preparation.plan;
	launch->preparation.plan = (struct plan){ 0 };
	sandbox->facts = take(launch->preparation.facts);
	sandbox->stage = STAGE_LIVE;

	if (start_shim(launch, &err) < 0) {
		sandbox->starter = launch->request;
		end_with_failure(sandbox, &err);
	} else if (launch->mode == LAUNCH_ATTACHED) {
		shim_hand_over(sandbox, request_take_connection(launch->request), NULL);
	} else {
		sandbox->starter = launch->request;
		launch->request->context = sandbox;
		request_on_hangup(launch->request, on_starter_gone);
	}
	maker_submit(take(launch->preparation.order));
	if (!launch->preparation.again)
		spare_replenish(launch->kind, take(launch->preparation.spare_order));
	destroy(launch);
	sandbox_resume(sandbox);
}

static json_object *launch_entry(const struct launch *launch)
{
	const struct preparation *preparation = &launch->preparation;
	const struct plan *plan = &preparation->plan;
	json_object *entry = sandbox_audit_entry(launch->sandbox, "launch");
	json_object *host = plan_process_summary(&plan->process);

	json_set(entry, "host", host);
	json_set_string(host, "image", plan->image);
	json_set_string(host, "container", plan->engine.id);
	json_set(host, "engine", plan_engine_summary(plan));
	json_set_string(host, "reads", plan->reads);
	json_copy(host, preparation->facts, "digests");
	json_copy(host, preparation->facts, "from");
	json_copy(host, preparation->facts, "template");
	json_copy(host, preparation->facts, "damaged_template");
	json_copy(host, preparation->facts, "backend");
	json_copy(host, preparation->facts, "emulated");
	json_set_bool(host, "sealed", plan->sealed);
	json_set(host, "policy", launch_policy_to_json(&plan->policy));
	json_set(host, "by", request_peer(launch->request));
	return entry;
}

static void on_prepared(struct work *work, const struct error *failure)
{
	struct launch *launch = container_of(work, struct launch, work);
	struct error err;

	if (!failure && poll(&(struct pollfd){ .fd = launch->request->fd }, 1, 0) == 1) {
		error_set(&err, ECANCELED, "the client has gone");
		failure = &err;
	}
	if (failure)
		refuse(launch, failure);
	else
		audit_before(launch_entry(launch), on_recorded, launch);
}

static int prepare(struct work *work, struct error *err)
{
	return prepare_launch(&container_of(work, struct launch, work)->preparation, err);
}

int launch_check_name_is_free(const char *name, struct error *err)
{
	if (!sandbox_find(name))
		return 0;
	error_set(err, EEXIST, "there is already a sandbox named %s", name);
	return error_hint(err, "choose another name, or remove it: sandboxctl rm %s", name);
}

static int check_plan(const struct plan *plan, enum launch_mode mode, struct error *err)
{
	if (plan->engine.id && (mode != LAUNCH_ATTACHED || plan->keep))
		return error_set(err, EINVAL, "an engine's container is a run, and is not kept");
	const struct sandbox *owner = plan->reads ? sandbox_find(plan->reads) : NULL;

	if (plan->reads &&
	    !(owner && streq(owner->id, plan->reads) && owner->busy && !owner->shim && !plan->keep))
		return error_set(err, EINVAL, "\"reads\" is for the daemon's own use");
	return plan->name ? launch_check_name_is_free(plan->name, err) : 0;
}

static int check_secrets(const struct launch *launch, struct error *err)
{
	const struct launch_policy *policy = &launch->preparation.plan.policy;

	for (size_t i = 0; i < policy->grant_count; i++)
		if (secret_value_check_json(&policy->grants[i],
					    secret_value_get(launch->secrets, &policy->grants[i]),
					    err) < 0)
			return -err->code;
	return 0;
}

static char *choose_name(const struct plan *plan, const char *id)
{
	const char *container = plan->engine.id;
	struct error err;

	if (container && plan_check_name(container, &err) == 0 && !sandbox_find(container))
		return xstrdup(container);

	autofree char *name = xasprintf("%s-%.6s", plan->reads ? "reader" : "task", id);
	return sandbox_find(name) ? xstrdup(id) : take(name);
}

static int read_wait(const struct request *request, int64_t *wait_ms, struct error *err)
{
	const char *text = json_get_string(request->query, "wait", NULL);
	uint64_t asked = 0;

	if (text && capacity_parse_wait(text, &asked, err) < 0)
		return error_wrap(err, "wait");
	*wait_ms = text ? (int64_t)asked : LEDGER_USUAL_WAIT;
	return 0;
}

static void begin(struct launch *launch, struct sandbox *sandbox, struct request *request)
{
	launch->sandbox = sandbox;
	launch->request = request;
	launch->preparation.id = sandbox->id;
	launch->preparation.folder = sandbox->folder;
	launch->preparation.client = request->fd;
	launch->preparation.progress = request->session;
	timings_mark(&launch->preparation.timings, TIMING_REQUEST);
	sandbox->busy = true;
	worker_start(&launch->work, prepare, on_prepared);
}

void launch_restored(struct request *request, struct sandbox *sandbox, json_object *from,
		     json_object *secrets)
{
	struct launch *launch = xcalloc(1, sizeof *launch);
	struct preparation *preparation = &launch->preparation;
	struct error err;

	*launch = (struct launch){
		sandbox,
		request,
		LAUNCH_DETACHED,
		{ sandbox->id, sandbox->folder, .again = true, .secrets = secrets },
		secrets,
		.is_offspring = !sandbox->facts
	};
	/* The worker gets copies of its own. */
	if (read_wait(request, &preparation->wait_ms, &err) < 0 ||
	    sandbox_load(sandbox->folder, &preparation->plan, &preparation->facts, &err) < 0) {
		json_object_put(from);
		sandbox->busy = true;
		refuse(launch, &err);
		return;
	}
	json_object_object_del(preparation->facts, "from");
	json_set(preparation->facts, "from", from);
	begin(launch, sandbox, request);
}

void launch_again(struct request *request, struct sandbox *sandbox)
{
	launch_restored(request, sandbox, NULL, NULL);
}

static int compare_texts(const void *left, const void *right)
{
	return strcmp(json_object_get_string(*(json_object *const *)left),
		      json_object_get_string(*(json_object *const *)right));
}

/* A client makes these lists from maps, whose order may differ each time. */
static void forget_order(json_object *object, const char *key)
{
	autojson json_object *last = json_object_new_object();

	JSON_FOREACH(entry, json_get(object, key)) {
		const char *text = json_object_get_string(entry.value);
		autofree char *name = xstrndup(text, strcspn(text, "="));

		json_set_string(last, name, text);
	}

	json_object *list = json_set_array(object, key);
	json_object_iter member;
	json_object_object_foreachC(last, member) {
		json_object_array_add(list, json_object_get(member.val));
	}
	json_object_array_sort(list, compare_texts);
}

/* Of a plan as it was asked for, before the image and the node fill it in. */
static struct digest digest_request(const struct plan *plan)
{
	autojson json_object *normal = plan_to_json(plan);

	json_set_bool(normal, "skip_entrypoint", plan->skip_entrypoint);
	forget_order(normal, "labels");
	forget_order(json_get(normal, "process"), "env");
	const char *text = json_text(normal);
	return digest_of(text, strlen(text));
}

bool launch_was_asked_for(const struct sandbox *sandbox, const struct plan *plan)
{
	return streq(json_get_string(sandbox->facts, "request", ""), digest_request(plan).text);
}

static int take_restore(json_object *body, char **folder, struct error *err)
{
	if (!json_get(body, "restore"))
		return 0;
	*folder = xstrdup(json_get_string(body, "restore", NULL));
	json_object_object_del(body, "restore");
	if (!*folder || !json_get(body, "engine"))
		return error_set(err, EINVAL,
				 "\"restore\" names the folder of an engine's checkpoint");
	return 0;
}

void launch_new(struct request *request, enum launch_mode mode)
{
	autofree char *folder = NULL;
	struct launch *launch = xcalloc(1, sizeof *launch);
	struct plan *plan = &launch->preparation.plan;
	struct error err;

	launch->secrets = json_object_get(json_get(request->body, "secrets"));
	if (launch->secrets)
		json_object_object_del(request->body, "secrets");
	if (take_restore(request->body, &folder, &err) < 0 ||
	    plan_from_json(request->body, plan, &err) < 0 || check_plan(plan, mode, &err) < 0 ||
	    check_secrets(launch, &err) < 0 ||
	    read_wait(request, &launch->preparation.wait_ms, &err) < 0) {
		request_fail(request, &err);
		destroy(launch);
		return;
	}

	launch->kind = spare_kind_of(plan);
	launch->spare = plan->reads || folder ? NULL : spare_claim(launch->kind);

	/* The table gets only the name for now, since a worker is about to change the plan. */
	struct sandbox *sandbox = sandbox_add(spare_id(launch->spare));
	plan->name = plan->name ?: choose_name(plan, sandbox->id);
	sandbox->plan.name = xstrdup(plan->name);
	launch->preparation.facts = json_object_new_object();
	json_set_string(launch->preparation.facts, "request", digest_request(plan).text);
	if (folder)
		json_set_string(json_set_object(launch->preparation.facts, "from"), "folder",
				folder);
	launch->mode = mode;
	begin(launch, sandbox, request);
}
