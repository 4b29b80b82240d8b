#include "daemon/sandbox/workspace.h"

#include <poll.h>

#include "common/client.h"
#include "common/handover.h"
#include "common/session.h"
#include "common/strv.h"
#include "daemon/daemon.h"
#include "images/snapshot.h"
#include "policy/grant.h"

/* In the sandbox's folder. The two marks are empty files. */
#define STATE "changes"
#define SHOWN "shown.json"
#define MARK_CURRENT "changes.current"
#define MARK_APPLYING "changes.applying"

#define EXIT_PATIENCE_MS 5000
#define BOOT_POLL_MS 50

static void note_mount_point(char ***points, const char *target)
{
	const char *relative = after_prefix(target ?: "", WIRE_WORKSPACE_PATH "/");

	if (relative)
		strv_add(points, relative);
}

static char **list_mount_points(const struct launch_policy *policy)
{
	char **points = NULL;

	for (size_t i = 0; i < policy->grant_count; i++)
		note_mount_point(&points, policy->grants[i].target);
	for (size_t i = 0; i < policy->volume_count; i++)
		note_mount_point(&points, policy->volumes[i].target);
	return points;
}

struct workspace workspace_of(const struct sandbox *sandbox, int client)
{
	/* A folder that was renamed comes out whole, though it took no room on the scratch disk. */
	uint64_t packed = json_get_int(json_get(sandbox->facts, "workspace"), "bytes", 0);

	return (struct workspace){
		.id = xstrdup(sandbox->id),
		.name = xstrdup(sandbox->plan.name),
		.folder = xstrdup(sandbox->folder),
		.project = xstrdup(sandbox->plan.policy.workspace),
		.mount_points = list_mount_points(&sandbox->plan.policy),
		.max_bytes = sandbox->plan.policy.ceilings.disk + packed,
		.client = client,
	};
}

void workspace_free(struct workspace *workspace)
{
	free(take(workspace->id));
	free(take(workspace->name));
	free(take(workspace->folder));
	free(take(workspace->project));
	strv_free(&workspace->mount_points);
}

static void set_path(json_object *request, const char *key, const char *folder, const char *name)
{
	autofree char *path = xasprintf("%s/%s", folder, name);

	json_set_string(request, key, path);
}

static bool has_file(const char *folder, const char *name)
{
	autofree char *path = xasprintf("%s/%s", folder, name);

	return access(path, F_OK) == 0;
}

static void remove_file(const char *folder, const char *name)
{
	autofree char *path = xasprintf("%s/%s", folder, name);

	if (unlink(path) == 0)
		file_sync_parent(AT_FDCWD, path);
}

static int make_mark(const char *folder, const char *name, struct error *err)
{
	autofree char *path = xasprintf("%s/%s", folder, name);

	return file_replace(AT_FDCWD, path, "", 0, FILE_DURABLE, err);
}

int workspace_snapshot(const char *project, const char *folder, const struct helper *client,
		       json_object **result, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	const struct helper helper = { "sandbox-image", "snapshot", request,
				       .client = client->client, .progress = client->progress };

	set_path(request, "cache", sandboxd.home.state, "snapshots");
	set_path(request, "into", folder, WORKSPACE_SNAPSHOT);
	json_set_string(request, "source", project);
	/* A file that was deleted since the last snapshot must not be on the guest's disk. */
	json_set_bool(request, "scrub", true);
	return helper_run(&helper, result, err) < 0 ? error_wrap(err, "cannot pack the workspace")
						    : 0;
}

void workspace_note_restart(const char *folder)
{
	remove_file(folder, MARK_CURRENT);
}

bool workspace_was_collected(const char *folder)
{
	return has_file(folder, STATE);
}

bool workspace_needs_recovery(const char *folder)
{
	return has_file(folder, MARK_APPLYING);
}

static int run_verb(const struct workspace *workspace, struct helper *helper, json_object **result,
		    struct error *err)
{
	helper->program = "sandbox-files";
	set_path(helper->request, "state", workspace->folder, STATE);
	if (!streq(helper->verb, "recover"))
		set_path(helper->request, "snapshot", workspace->folder, WORKSPACE_SNAPSHOT);
	return helper_run(helper, result, err);
}

int workspace_run(const struct workspace *workspace, const char *verb, json_object *options,
		  int report, json_object **result, struct error *err)
{
	struct helper helper = { NULL, verb, options, &report, 1, workspace->client };

	return run_verb(workspace, &helper, result, err);
}

/* What the guest had to create in order to mount something is not the task's doing. */
static int add_scaffolds(const struct workspace *workspace, char ***list, struct error *err)
{
	autofree char *folder = xasprintf("%s/" WORKSPACE_SNAPSHOT, workspace->folder);
	CLEANUP(snapshot_close) struct snapshot *snapshot = NULL;
	struct snapshot_entry entry;

	if (workspace->mount_points && snapshot_open(folder, &snapshot, err) < 0)
		return -err->code;
	STRV_FOREACH(point, workspace->mount_points) {
		autofree char *path = xstrdup(*point);

		while (*path && !snapshot_find(snapshot, path, &entry)) {
			strv_add(list, path);
			*(strrchr(path, '/') ?: path) = '\0';
		}
	}
	return 0;
}

/* A guest that is still booting holds its disk, but cannot yet be asked for what is on it. */
static int await_boot(const struct workspace *workspace, bool *running, struct error *err)
{
	autofree char *path = xasprintf("/v1/sandboxes/%s", workspace->id);

	do {
		autojson json_object *sandbox = NULL;

		if (client_call("GET", path, NULL, &sandbox, err) < 0)
			return -err->code;
		*running = streq(json_get_string(sandbox, "status", ""), "running");
		if (*running || streq(json_get_string(sandbox, "status", ""), "stopped"))
			return 0;
	} while (poll(&(struct pollfd){ .fd = workspace->client }, 1, BOOT_POLL_MS) <= 0);
	return error_set(err, ECANCELED, "the client has gone");
}

/* We ask as any client would, so a guest that reads a dead one's disk takes the one launch path. */
static int start_export(const struct workspace *workspace, bool running, struct session *session,
			struct error *err)
{
	autostrv char **command = NULL;
	autofree char *exec = xasprintf("/v1/sandboxes/%s/exec", workspace->id);
	autojson json_object *plan = json_object_new_object();
	json_object *process = json_set_object(plan, "process");

	strv_add(&command, "changes");
	strv_add(&command, WIRE_WORKSPACE_UPPER);
	strv_add(&command, WIRE_WORKSPACE_PATH);
	if (add_scaffolds(workspace, &command, err) < 0)
		return -err->code;
	json_set_strv(process, "args", command);
	json_set_bool(process, "tool", true);
	json_set_string(process, "user", "0:0");
	json_set_string(process, "cwd", "/");
	json_set_string(plan, "reads", workspace->id);
	json_set_bool(plan, "sealed", true);
	return client_session("POST", running ? exec : "/v1/runs", running ? process : plan,
			      session->channel, err)
		       ?: session_attach(session, err);
}

/* If the guest could not even start, that says more than the archive's being empty does. */
static int await_export(struct channel *channel, struct error *err)
{
	automessage struct message message = { 0 };

	for (;;) {
		int found = channel_next(channel, &message);

		if (found > 0 && streq(message.op, "exit"))
			return message_error(message.body, err);
		if (found < 0 || (found == 0 && (poll(&(struct pollfd){ channel->fd, POLLIN }, 1,
						      EXIT_PATIENCE_MS) != 1 ||
						 channel_fill(channel) <= 0)))
			return 0;
	}
}

int workspace_collect(const struct workspace *workspace, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autojson json_object *request = json_object_new_object();
	struct session session = { &channel };
	bool running = false;

	if (await_boot(workspace, &running, err) < 0)
		return -err->code;
	if (!running && has_file(workspace->folder, MARK_CURRENT))
		return 0;
	if (start_export(workspace, running, &session, err) < 0)
		return error_wrap(err, "cannot read the changes in %s", workspace->name);
	close(session.streams[STDIN_FILENO]);
	close(session.streams[STDERR_FILENO]);

	struct helper helper = { NULL,    "receive",
				 request, (int[]){ -1, session.streams[STDOUT_FILENO] },
				 2,       workspace->client };
	json_set_int(request, "max_bytes", (int64_t)workspace->max_bytes);
	int result = run_verb(workspace, &helper, NULL, err);
	close(session.streams[STDOUT_FILENO]);

	struct error failure;
	if (result != -ECANCELED && await_export(&channel, &failure) < 0 && result < 0)
		*err = failure;
	if (result < 0)
		return error_wrap(err, "cannot read the changes in %s", workspace->name);
	return running ? 0 : make_mark(workspace->folder, MARK_CURRENT, err);
}

int workspace_recover(const struct workspace *workspace, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	struct helper helper = { NULL, "recover", request, .client = -1 };

	json_set_string(request, "project", workspace->project);
	if (run_verb(workspace, &helper, NULL, err) < 0)
		return error_wrap(err, "cannot finish an interrupted apply in %s",
				  workspace->project);
	remove_file(workspace->folder, MARK_APPLYING);
	return 0;
}

int workspace_change(const struct workspace *workspace, const char *verb, json_object *options,
		     int report, json_object **result, struct error *err)
{
	struct helper helper = { NULL, verb, options, &report, 1, .client = -1 };
	struct error ignored;

	json_set_string(options, "project", workspace->project);
	if (make_mark(workspace->folder, MARK_APPLYING, err) < 0)
		return -err->code;
	if (run_verb(workspace, &helper, result, err) < 0) {
		workspace_recover(workspace, &ignored);
		return -err->code;
	}
	remove_file(workspace->folder, MARK_APPLYING);
	return 0;
}

char *workspace_get_shown(const struct workspace *workspace)
{
	autofree char *path = xasprintf("%s/" SHOWN, workspace->folder);
	autojson json_object *stored = NULL;
	struct error err;

	if (json_load_versioned(AT_FDCWD, path, MIB, HANDOVER_VERSION, &stored, &err) == -ENOENT)
		return NULL;
	/* One that cannot be read matches no changes, so that `apply` asks for a new `diff`. */
	return xstrdup(json_get_string(stored, "digest", "unknown"));
}

int workspace_set_shown(const struct workspace *workspace, const char *digest, struct error *err)
{
	autofree char *path = xasprintf("%s/" SHOWN, workspace->folder);
	autojson json_object *stored = json_object_new_object();

	if (!digest) {
		remove_file(workspace->folder, SHOWN);
		return 0;
	}
	json_set_int(stored, "version", HANDOVER_VERSION);
	json_set_string(stored, "digest", digest);
	return json_save(AT_FDCWD, path, stored, FILE_DURABLE, err);
}
