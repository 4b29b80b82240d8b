#include "runtime/oci/container.h"

#include <ctype.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "common/client.h"
#include "common/home.h"
#include "common/strv.h"
#include "runtime/oci/bundle.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/log.h"
#include "runtime/oci/resources.h"

#define STATE_FILE "state.json"
#define STATE_VERSION 1
#define STATE_LIMIT (8 * MIB)
#define ANSWER_PATIENCE_MS 5000
#define END_PATIENCE_MS 10000
/* Of /proc/PID/stat, counted from the one after the command's name. */
#define START_TIME_FIELD 20

int container_check_id(const char *id, struct error *err)
{
	bool valid = *id && !streq(id, ".") && !streq(id, "..") && strlen(id) <= NAME_MAX;

	for (const char *c = id; *c; c++)
		valid &= isalnum((unsigned char)*c) || strchr("_+-.", *c);
	if (!valid)
		return error_set(err, EINVAL,
				 "invalid container ID \"%.80s\": use letters, digits and _+-.",
				 id);
	return 0;
}

static int locate(const char *root, const char *id, struct container *container, struct error *err)
{
	if (container_check_id(id, err) < 0)
		return -err->code;
	container->id = xstrdup(id);
	container->folder = xasprintf("%s/%s", root, id);
	return 0;
}

static int64_t start_time_of(pid_t pid)
{
	autofree char *path = xasprintf("/proc/%d/stat", pid);
	autobuf struct buf text = { 0 };
	struct error err;
	const char *field = file_read(AT_FDCWD, path, MIB, &text, &err) < 0
				    ? NULL
				    : strrchr(buf_text(&text), ')');

	for (int i = 0; field && i < START_TIME_FIELD; i++)
		field = strchr(field + 1, ' ');
	return field ? strtoll(field, NULL, 10) : -1;
}

int container_new(const char *root, const char *id, struct container *container, struct error *err)
{
	autoclose int parent =
		locate(root, id, container, err) ?: file_make_folder(AT_FDCWD, root, 0700, err);

	if (parent < 0)
		return parent;
	if (mkdirat(parent, id, 0700) < 0)
		return errno == EEXIST
			       ? error_set(err, EEXIST, "container with id %s already exists", id)
			       : error_sys(err, "cannot create %s", container->folder);
	container->state = json_object_new_object();
	json_set_int(container->state, "version", STATE_VERSION);
	json_set_int(container->state, "creator", getpid());
	json_set_int(container->state, "creator_start", start_time_of(getpid()));
	return 0;
}

int container_load(const char *root, const char *id, struct container *container, struct error *err)
{
	if (locate(root, id, container, err) < 0)
		return -err->code;

	autofree char *path = xasprintf("%s/" STATE_FILE, container->folder);
	int result = json_load_versioned(AT_FDCWD, path, STATE_LIMIT, STATE_VERSION,
					 &container->state, err);
	if (result == -ENOENT)
		return error_set(err, ENOENT, "container %s does not exist", id);
	/* Engines do not give every command the environment that they gave to `create`. */
	if (result == 0)
		setenv("SANDBOXD_HOME", json_get_string(container->state, "home", ""), 1);
	return result;
}

int container_lock(const char *root, const char *id)
{
	autofree char *path = xasprintf("%s/%s", root, id);
	autoclose int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return folder < 0 || flock(folder, LOCK_EX) < 0 ? -1 : take_fd(&folder);
}

int container_save(const struct container *container, struct error *err)
{
	autofree char *path = xasprintf("%s/" STATE_FILE, container->folder);

	return json_save(AT_FDCWD, path, container->state, FILE_VOLATILE, err);
}

void container_free(struct container *container)
{
	free(take(container->id));
	free(take(container->folder));
	json_free(&container->state);
}

void container_set_pid(const struct container *container, pid_t pid)
{
	json_set_int(container->state, "pid", pid);
	json_set_int(container->state, "pid_start", start_time_of(pid));
}

int container_open_stand_in(const struct container *container, struct error *err)
{
	pid_t pid = (pid_t)json_get_int(container->state, "pid", 0);
	autoclose int pidfd = pid > 0 ? pidfd_open(pid, 0) : -1;

	if (pidfd < 0 || start_time_of(pid) != json_get_int(container->state, "pid_start", 0) ||
	    poll(&(struct pollfd){ pidfd, POLLIN }, 1, 0) != 0)
		return error_set(err, ESRCH, "container not running");
	return take_fd(&pidfd);
}

void container_set_cgroup(const struct container *container, const struct cgroup *cgroup)
{
	json_set_int(container->state, "cgroup_version", cgroup->version);
	json_set_strv(container->state, "cgroups", cgroup->folders);
}

struct cgroup container_cgroup(const struct container *container)
{
	struct cgroup cgroup = { (int)json_get_int(container->state, "cgroup_version", 0) };

	JSON_FOREACH(folder, json_get(container->state, "cgroups"))
		if (folder.next <= CGROUP_CONTROLLERS)
			cgroup.folders[folder.next - 1] =
				xstrdup(json_object_get_string(folder.value));
	return cgroup;
}

const char *container_sandbox(const struct container *container)
{
	return json_get_string(container->state, "sandbox", NULL);
}

int container_ask(const struct container *container, json_object *message, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message answer = { 0 };

	return channel_call(container_sandbox(container), message, &channel, &answer, err);
}

static bool awaits_stand_in(const struct container *container)
{
	return !json_get(container->state, "pid") &&
	       start_time_of((pid_t)json_get_int(container->state, "creator", 0)) ==
		       json_get_int(container->state, "creator_start", 0);
}

/* Whatever the shim says, an engine goes by the stand-in, so that decides whether it has stopped.
 */
const char *container_status(const struct container *container)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message answer = { 0 };
	const char *stage = json_get_string(container->state, "stage", "creating");
	struct error err;
	autoclose int stand_in = container_open_stand_in(container, &err);

	if (stand_in < 0)
		return awaits_stand_in(container) ? "creating" : "stopped";
	if (streq(stage, "creating") || !container_sandbox(container))
		return stage;
	channel_call(container_sandbox(container), message_new("state"), &channel, &answer, &err);
	return streq(json_get_string(answer.body, "status", ""), "paused") ? "paused" : stage;
}

json_object *container_describe(const struct container *container, const char *status)
{
	static const char *const stored[] = { "bundle", "rootfs", "created", "annotations" };
	json_object *state = json_object_new_object();

	json_set_string(state, "ociVersion", OCI_VERSION);
	json_set_string(state, "id", container->id);
	json_set_string(state, "status", status);
	json_set_int(state, "pid",
		     streq(status, "stopped") ? 0 : json_get_int(container->state, "pid", 0));
	for (size_t i = 0; i < ARRAY_LEN(stored); i++)
		json_copy(state, container->state, stored[i]);
	return state;
}

int container_run_hooks(const struct container *container, const char *stage, const char *status,
			struct error *err)
{
	autojson json_object *state = container_describe(container, status);

	return hooks_run(json_get(container->state, "hooks"), stage, state, err);
}

/* -ESRCH if there is no shim. One that does not answer is the daemon's to kill. */
static int destroy_sandbox(const char *folder, struct channel *channel, struct error *err)
{
	if (!folder)
		return -ESRCH;
	channel->fd = channel_connect(folder, HOME_SHIM_SOCKET);
	errno = -channel->fd;
	if (channel->fd < 0)
		return errno == ENOENT || errno == ECONNREFUSED
			       ? -ESRCH
			       : error_sys(err, "cannot reach the sandbox's shim");

	json_object *message = message_new("destroy");
	json_set_int(message, "id", 1);
	if (channel_send(channel, message, err) < 0 ||
	    poll(&(struct pollfd){ channel->fd, POLLIN }, 1, ANSWER_PATIENCE_MS) != 0)
		return 0;

	autofree char *path = xasprintf("/v1/sandboxes%s?force=1", strrchr(folder, '/'));
	int result = client_call("DELETE", path, NULL, NULL, err);
	return result == -ENOENT ? 0 : result;
}

int container_stop(const struct container *container, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	int result = destroy_sandbox(container_sandbox(container), &channel, err);

	if (result < 0 && result != -ESRCH)
		return result;

	autoclose int stand_in = container_open_stand_in(container, err);
	if (stand_in >= 0 && pidfd_send_signal(stand_in, SIGKILL, NULL, 0) == 0)
		poll(&(struct pollfd){ stand_in, POLLIN }, 1, END_PATIENCE_MS);
	/* The connection lasts as long as the shim does. */
	if (result == 0)
		poll(&(struct pollfd){ channel.fd, POLLRDHUP }, 1, END_PATIENCE_MS);
	return 0;
}

int container_destroy(const struct container *container, struct error *err)
{
	CLEANUP(cgroup_free) struct cgroup cgroup = container_cgroup(container);
	autostrv char **folders = cgroup.version ? resources_folders(&cgroup) : NULL;

	if (container_stop(container, err) < 0 || cgroup_remove(folders, err) < 0)
		return -err->code;
	if (file_remove_tree(AT_FDCWD, container->folder) < 0)
		return error_sys(err, "cannot remove %s", container->folder);
	if (json_get(container->state, "pid") &&
	    container_run_hooks(container, "poststop", "stopped", err) < 0)
		log_entry("warning", err);
	return 0;
}
