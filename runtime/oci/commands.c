/* The commands that act on a container that exists, and spec. */
#include "runtime/oci/commands.h"

#include "common/units.h"
#include "runtime/oci/bundle.h"
#include "runtime/oci/container.h"

#define autocontainer CLEANUP(container_free)

int command_start(const struct invocation *call, struct error *err)
{
	autocontainer struct container container = { 0 };

	return container_load(call->root, call->own.args[0], &container, err)
		       ?: container_ask(&container, message_new("start"), err);
}

int command_state(const struct invocation *call, struct error *err)
{
	static const char *const stored[] = { "bundle", "rootfs", "created", "annotations" };
	autocontainer struct container container = { 0 };
	autojson json_object *state = json_object_new_object();

	if (container_load(call->root, call->own.args[0], &container, err) < 0)
		return -err->code;

	autofree char *status = container_status(&container);
	json_set_string(state, "ociVersion", OCI_VERSION);
	json_set_string(state, "id", container.id);
	json_set_string(state, "status", status);
	json_set_int(state, "pid",
		     streq(status, "stopped") ? 0 : json_get_int(container.state, "pid", 0));
	for (size_t i = 0; i < ARRAY_LEN(stored); i++)
		json_copy(state, container.state, stored[i]);
	puts(json_pretty(state));
	return EXIT_SUCCESS;
}

int command_kill(const struct invocation *call, struct error *err)
{
	autocontainer struct container container = { 0 };
	int number = units_parse_signal(call->own.args[1] ?: "TERM");
	bool all = options_has(&call->own, "all");

	if (number < 0)
		return error_set(err, EINVAL, "unknown signal \"%s\"", call->own.args[1]);
	if (container_load(call->root, call->own.args[0], &container, err) < 0)
		return -err->code;

	json_object *message = message_new("signal");
	json_set_int(message, "number", number);
	json_set_bool(message, "all", all);
	int result = container_ask(&container, message, err);
	return result == -ESRCH && all ? EXIT_SUCCESS : result;
}

int command_delete(const struct invocation *call, struct error *err)
{
	autocontainer struct container container = { 0 };
	bool force = options_has(&call->own, "force");
	int result = container_load(call->root, call->own.args[0], &container, err);

	/* A create that was killed at once leaves a folder with no state in it. */
	if (result < 0 && !(result == -ENOENT && force))
		return result;
	if (!force) {
		autofree char *status = container_status(&container);

		if (!streq(status, "stopped") && !streq(status, "created")) {
			error_set(err, EBUSY, "cannot delete container %s that is not stopped: %s",
				  container.id, status);
			return error_hint(err, "kill it first, or use --force");
		}
	}
	return container_destroy(&container, err);
}

int command_spec(const struct invocation *call, struct error *err)
{
	static const char sample[] =
		"{\n"
		"  \"ociVersion\": \"" OCI_VERSION "\",\n"
		"  \"root\": { \"path\": \"rootfs\" },\n"
		"  \"hostname\": \"sandbox\",\n"
		"  \"process\": {\n"
		"    \"terminal\": true,\n"
		"    \"args\": [\"sh\"],\n"
		"    \"cwd\": \"/\",\n"
		"    \"env\": "
		"[\"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\", "
		"\"TERM=xterm\"],\n"
		"    \"user\": { \"uid\": 0, \"gid\": 0 },\n"
		"    \"noNewPrivileges\": true\n"
		"  },\n"
		"  \"mounts\": [\n"
		"    { \"destination\": \"/proc\", \"type\": \"proc\", \"source\": \"proc\" },\n"
		"    { \"destination\": \"/sys\", \"type\": \"sysfs\", \"source\": \"sysfs\", "
		"\"options\": [\"ro\"] },\n"
		"    { \"destination\": \"/dev\", \"type\": \"tmpfs\", \"source\": \"tmpfs\", "
		"\"options\": [\"mode=755\"] },\n"
		"    { \"destination\": \"/dev/pts\", \"type\": \"devpts\", \"source\": "
		"\"devpts\",\n"
		"      \"options\": [\"newinstance\", \"ptmxmode=0666\"] }\n"
		"  ],\n"
		"  \"linux\": {\n"
		"    \"resources\": { \"memory\": { \"limit\": 268435456 } },\n"
		"    \"namespaces\": [\n"
		"      { \"type\": \"pid\" }, { \"type\": \"network\" }, { \"type\": \"ipc\" }, { "
		"\"type\": \"uts\" },\n"
		"      { \"type\": \"mount\" }\n"
		"    ]\n"
		"  }\n"
		"}\n";
	autofree char *path = xasprintf("%s/config.json", options_get(&call->own, "bundle") ?: ".");
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

	if (fd < 0 || file_write_all(fd, sample, strlen(sample)) < 0)
		return error_sys(err, "cannot create %s", path);
	return EXIT_SUCCESS;
}
