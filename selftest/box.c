#include "selftest/box.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/strv.h"

#define CONTAINER "container"
#define ONE_OFF "one-off"

static char **made;
static bool has_usual, has_neighbour, has_container;

static struct box create(const char *name, const char *options)
{
	succeeded(ctl("create --name %s " SMALL " %s " STAGE_IMAGE, name, options));
	return (struct box){ name };
}

struct box box_adopt(const char *name)
{
	strv_add(&made, name);
	return (struct box){ name };
}

struct box box_create(const char *options, ...)
{
	static unsigned count;
	char *formatted;
	va_list args;

	va_start(args, options);
	if (vasprintf(&formatted, options, args) < 0)
		abort();
	va_end(args);
	return box_adopt(create(text("box%u", ++count), keep(formatted)).name);
}

void box_remove(struct box box)
{
	if (!box.is_container) {
		ctl("rm -f %s", box.name);
	} else if (has_container) {
		runtime("--root %s delete --force %s", at("containers"), box.name);
		has_container = false;
	}
}

void box_remove_all(void)
{
	autostrv char **names = take(made);
	autobuf struct buf line = { 0 };

	STRV_FOREACH(name, names)
		buf_printf(&line, " %s", *name);
	if (names)
		ctl("rm -f%s", buf_text(&line));
	box_remove((struct box){ CONTAINER, true });
}

const char *box_mounts(void)
{
	return text("--mount %s:%s:rw --mount %s:%s", canary.project, canary.project,
		    canary.reference, canary.reference);
}

struct box box_usual(void)
{
	if (!has_usual)
		create("usual", box_mounts());
	has_usual = true;
	return (struct box){ "usual" };
}

void box_discard_lasting(void)
{
	if (has_usual)
		box_remove(box_usual());
	if (has_neighbour)
		box_remove(box_neighbour(NULL));
	has_usual = has_neighbour = false;
}

struct box box_neighbour(const struct token **token)
{
	static struct token own;
	const struct box box = { "neighbour" };

	if (!has_neighbour) {
		has_neighbour = true;
		own = token_new();
		succeeded(probe(create(box.name, ""), "put /secret %s", own.backwards));
	}
	if (token)
		*token = &own;
	return box;
}

struct command *box_run(struct box box, const char *line)
{
	if (box.is_container)
		return runtime("--root %s exec %s /probe %s", at("containers"), box.name, line);
	return ctl("exec %s /probe %s", box.name, line);
}

json_object *box_inspect(struct box box)
{
	if (!box.is_container)
		return keep_json(ctl("inspect %s", box.name)->out);

	json_object *state = keep_json(text("{\"all\": %s}", ctl("ls --json")->out));
	JSON_FOREACH(sandbox, json_get(state, "all"))
		if (strstr(json_get_string(sandbox.value, "name", ""), box.name))
			return keep_json(
				ctl("inspect %s", json_get_string(sandbox.value, "id", ""))->out);
	return NULL;
}

pid_t box_pid(struct box box, const char *which)
{
	const pid_t pid = (pid_t)json_get_int(box_inspect(box), which, 0);

	if (pid <= 0)
		inconclusive("the sandbox has no %s", which);
	return MAX(pid, 0);
}

bool box_has_cgroup(struct box box)
{
	return geteuid() == 0 || strstr(json_text(json_get(box_inspect(box), "guards")), "cgroup");
}

const char *box_file(struct box box, const char *name)
{
	return text("%s/sandboxes/%s/%s", stage.home, json_get_string(box_inspect(box), "id", "?"),
		    name);
}

const char *box_template(struct box box)
{
	const char *hex =
		after_prefix(json_get_string(box_inspect(box), "template", ""), "sha256:");

	return hex ? text("%s/templates/%s.img", stage.home, hex) : NULL;
}

struct box box_from_template(const char **template)
{
	struct box box = box_create("%s", "");

	/* One that found no template has had one ordered. */
	for (int tries = 0; !(*template = box_template(box)) && tries < 5; tries++) {
		box_remove(box);
		command_pause(4000);
		box = box_create("%s", "");
	}
	if (!*template)
		skipped("no template could be made on this host, so every guest boots cold");
	return box;
}

bool box_has_spares(void)
{
	return !streq(stage.vmm.backend, "native");
}

static bool is_spare_ready(void)
{
	command_pause(100);
	return strstr(ctl("metrics")->out, "\nsandboxd_spares 1");
}

/* A launch leaves a spare behind for the next one like it. */
struct box box_from_spare(const char *options)
{
	struct box box;
	bool was_spare = false;

	stage_keep_spare(true);
	for (int tries = 0; tries < 3 && !was_spare; tries++) {
		if (tries > 0) {
			box_remove(box);
			(void)eventually(is_spare_ready());
		}
		box = box_has_spares() ? box_create("%s", options) : box_create_container();
		was_spare = streq(json_get_string(box_inspect(box), "origin", ""), "spare");
	}
	if (!was_spare)
		inconclusive("no guest started from a spare");
	return box;
}

void bundle_bind(json_object *config, const char *path, bool writable)
{
	const char *mount = text("{\"type\": \"bind\", \"source\": \"%s\", \"destination\": \"%s\","
				 "\"options\": [\"rbind\", \"%s\"]}",
				 path, path, writable ? "rw" : "ro");

	json_object_array_add(json_get(config, "mounts"), json_object_get(keep_json(mount)));
}

json_object *bundle_new(const char *probe_line)
{
	static const char *const sets[] = { "bounding", "effective", "permitted" };
	static const char *const capabilities =
		"CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP "
		"LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK "
		"IPC_OWNER "
		"SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE "
		"SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL "
		"SETFCAP "
		"MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF "
		"CHECKPOINT_RESTORE";
	json_object *config = keep_json(
		"{\"ociVersion\": \"1.0.2\", \"root\": {\"path\": \"root\"},"
		" \"process\": {\"cwd\": \"/\", \"user\": {\"uid\": 0, \"gid\": 0}},"
		" \"mounts\": [{\"destination\": \"/proc\", \"type\": \"proc\"},"
		"              {\"destination\": \"/sys\", \"type\": \"sysfs\"}],"
		" \"linux\": {\"resources\": {\"devices\": [{\"allow\": true}],"
		"                             \"memory\": {\"limit\": 184549376}},"
		"   \"namespaces\": [{\"type\": \"pid\"}, {\"type\": \"uts\"}, {\"type\": \"ipc\"},"
		"                    {\"type\": \"network\"}, {\"type\": \"mount\"}]}}");
	json_object *process = json_get(config, "process");
	json_object *held = json_set_object(process, "capabilities");
	autostrv char **names = NULL, **args = NULL;

	for (char *rest = text("%s", capabilities), *name; (name = strsep(&rest, " "));)
		strv_addf(&names, "CAP_%s", name);
	for (size_t i = 0; i < ARRAY_LEN(sets); i++)
		json_set_strv(held, sets[i], names);
	for (char *rest = text("/probe %s", probe_line), *word; (word = strsep(&rest, " "));)
		strv_add(&args, word);
	json_set_strv(process, "args", args);
	bundle_bind(config, canary.project, true);
	bundle_bind(config, canary.reference, false);
	return config;
}

static struct command *launch(const char *id, json_object *config, const char *flags, int leak)
{
	const char *bundle = text("%s/bundles/%s", stage.folder, id);
	const char *path = text("%s-%s", basename(stage.folder), id);

	stage_note_cgroup(path);
	json_set_string(json_get(config, "linux"), "cgroupsPath", path);
	stage_write_text(text("%s/config.json", bundle), json_text(config));
	stage_copy(at(PROBE), text("%s/root/probe", bundle));
	return command_finish(command_start(
		RUNTIME,
		text("--root %s run --bundle %s %s %s", at("containers"), bundle, flags, id),
		leak));
}

struct command *bundle_run(json_object *config, const char *flags, int leak)
{
	return launch(ONE_OFF, config, flags, leak);
}

struct box box_create_container(void)
{
	const struct box box = { CONTAINER, true };

	box_remove(box);
	has_container = true;
	succeeded(launch(CONTAINER, bundle_new("idle"), "--detach", -1));
	return box;
}

struct box box_privileged(void)
{
	return geteuid() == 0 ? box_create_container() : box_usual();
}
