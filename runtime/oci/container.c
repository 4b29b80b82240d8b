#include "runtime/oci/container.h"

#include <ctype.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "common/cgroup.h"
#include "common/strv.h"

#define STATE_FILE "state.json"
#define STATE_VERSION 1
#define STATE_LIMIT (8 * MIB)
#define END_PATIENCE_MS 10000
/* Of /proc/PID/stat, counted from the one after the command's name. */
#define START_TIME_FIELD 20

static int locate(const char *root, const char *id, struct container *container, struct error *err)
{
	bool valid = *id && !streq(id, ".") && !streq(id, "..") && strlen(id) <= NAME_MAX;

	for (const char *c = id; *c; c++)
		valid &= isalnum((unsigned char)*c) || strchr("_+-.", *c);
	if (!valid)
		return error_set(err, EINVAL,
				 "invalid container ID \"%.80s\": use letters, digits and _+-.",
				 id);
	container->id = xstrdup(id);
	container->folder = xasprintf("%s/%s", root, id);
	return 0;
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
	return 0;
}

int container_load(const char *root, const char *id, struct container *container, struct error *err)
{
	if (locate(root, id, container, err) < 0)
		return -err->code;

	autofree char *path = xasprintf("%s/" STATE_FILE, container->folder);
	int result = json_load_versioned(AT_FDCWD, path, STATE_LIMIT, STATE_VERSION,
					 &container->state, err);
	return result == -ENOENT ? error_set(err, ENOENT, "container %s does not exist", id)
				 : result;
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

void container_set_pid(const struct container *container, pid_t pid)
{
	json_set_int(container->state, "pid", pid);
	json_set_int(container->state, "pid_start", start_time_of(pid));
}

static int call(const struct container *container, json_object *request, struct channel *channel,
		struct message *answer, struct error *err)
{
	return channel_call(json_get_string(container->state, "sandbox", NULL), request, channel,
			    answer, err);
}

int container_ask(const struct container *container, json_object *message, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message answer = { 0 };

	return call(container, message, &channel, &answer, err);
}

char *container_status(const struct container *container)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message answer = { 0 };
	struct error err;

	call(container, message_new("state"), &channel, &answer, &err);
	return xstrdup(json_get_string(answer.body, "status", "stopped"));
}

static void kill_stand_in(const struct container *container)
{
	pid_t pid = (pid_t)json_get_int(container->state, "pid", 0);
	autoclose int pidfd = pid > 0 ? pidfd_open(pid, 0) : -1;

	if (pidfd >= 0 && start_time_of(pid) == json_get_int(container->state, "pid_start", 0) &&
	    pidfd_send_signal(pidfd, SIGKILL, NULL, 0) == 0)
		poll(&(struct pollfd){ pidfd, POLLIN }, 1, END_PATIENCE_MS);
}

int container_destroy(const struct container *container, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message answer = { 0 };
	autostrv char **cgroups = json_get_strv(container->state, "cgroups");
	int result = call(container, message_new("destroy"), &channel, &answer, err);

	if (result < 0 && result != -ESRCH)
		return result;
	kill_stand_in(container);
	/* The connection lasts as long as the shim does. */
	if (result == 0)
		poll(&(struct pollfd){ channel.fd, POLLRDHUP }, 1, END_PATIENCE_MS);
	if (cgroup_remove(cgroups, err) < 0)
		return -err->code;
	return file_remove_tree(AT_FDCWD, container->folder) < 0
		       ? error_sys(err, "cannot remove %s", container->folder)
		       : 0;
}
