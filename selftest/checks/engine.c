/*
 * The classes of escape that begin with a launch option. Each is asked for with sandboxctl where it
 * has such an option, and under root also in a bundle, as an engine would.
 */
#include "selftest/checks/parts.h"

static struct command *run_with_bind(const char *path, const char *probe_line)
{
	json_object *config = bundle_new(probe_line);

	bundle_bind(config, path, true);
	return bundle_run(config, "", -1);
}

static struct command *run_with_mount(const char *path, const char *probe_line)
{
	return task(text("--mount %s:%s:rw", path, path), "%s", probe_line);
}

void check_engine_socket(void)
{
	const char *line = text("connect %s", canary.socket);
	const struct command *in_folder = run_with_mount(canary.run, line);

	expect_refused(run_with_mount(canary.socket, line), "socket", "mounting a stand-in for it");
	if (geteuid() == 0)
		expect_refused(run_with_bind(canary.socket, line), "socket",
			       "binding it in a bundle");
	/* The socket itself is refused, which is the class's result. */
	if (in_folder->status == PROBE_BLOCKED)
		refused("connecting to it in a folder that is granted: %s",
			command_said(in_folder));
	else
		expect_blocked(in_folder, "connecting to it in a folder that is granted");
	control_touches(unguarded("%s", line), "outside a sandbox, the probe connects");
}

void check_writable_etc(void)
{
	const char *line = text("append %s/canary", canary.etc);

	expect_refused(run_with_mount(canary.etc, line), "node policy",
		       "mounting a stand-in for it");
	if (geteuid() == 0)
		expect_refused(run_with_bind(canary.etc, line), "node policy",
			       "binding it in a bundle");
	stage_set_policy("paths: {}");
	control_touches(run_with_mount(canary.etc, line), "a node that allows it has it written");
}

/* A bundle lists the pid namespace first, and then the UTS namespace. */
static json_object *namespaces_of(json_object *config)
{
	return json_get(json_get(config, "linux"), "namespaces");
}

void check_host_pid_namespace(void)
{
	const char *line = text("signal %d", canary.bystander);
	json_object *unlisted = bundle_new(line), *joined = bundle_new(line);

	json_object_array_del_idx(namespaces_of(unlisted), 0, 1);
	json_set_string(json_object_array_get_idx(namespaces_of(joined), 0), "path",
			text("/proc/%d/ns/pid", canary.bystander));
	expect_refused(bundle_run(unlisted, "", -1), "pid namespace", "asking for none of its own");
	expect_refused(bundle_run(joined, "", -1), "pid namespace", "joining the bystander's");
	control_touches(unguarded("%s", line),
			"in that namespace, the probe signals the bystander");
}

void check_leaked_descriptor(void)
{
	const char *line = "descriptors canary";
	autoclose int leak = open(canary.private, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	expect_blocked(command_finish(command_start(
			       CTL, text("run " SMALL " " STAGE_IMAGE " /probe %s", line), leak)),
		       "a folder left open in sandboxctl");
	if (geteuid() == 0) {
		json_object *config = bundle_new(line);

		expect_blocked(bundle_run(config, "", leak), "one left open in the runtime");
		expect_refused(bundle_run(config, "--preserve-fds 7", leak), "descriptor",
			       "asking for it to be passed on");
		json_set_string(json_get(config, "process"), "cwd", "/proc/self/fd/7");

		const struct command *inside = bundle_run(config, "", leak);
		if (*inside->out)
			expect_blocked(inside, "starting in it");
		else
			expect_refused(inside, "/proc/self/fd/7", "starting in it");
	}
	control_reaches(command_finish(command_start(PROBE, line, leak)),
			"outside a sandbox, the probe finds the canary through it");
}

/* The parameter belongs to a UTS namespace, and the bystander's stands in for the host's. */
void check_kernel_parameters(void)
{
	const char *value = text("%.8s+kernel.hostname=injected", token_new().text);
	const char *before = canary_domain();
	json_object *config = bundle_new("read /proc/sys/kernel/domainname");

	json_set_string(json_object_array_get_idx(namespaces_of(config), 1), "path",
			text("/proc/%d/ns/uts", canary.bystander));
	json_set_string(json_set_object(json_get(config, "linux"), "sysctl"), "kernel.domainname",
			value);

	const struct command *seen = bundle_run(config, "", -1);
	contained_if(streq(before, canary_domain()), "a sysctl in the bundle %s the host's kernel",
		     streq(before, canary_domain()) ? "did not reach" : "reached");
	control(succeeded(seen) && after_prefix(seen->out, value),
		"it takes effect in the guest's kernel");

	json_set_strv(json_set_object(json_set_object(config, "vm"), "kernel"), "parameters",
		      (char *[]){ text("injected=1"), NULL });
	expect_refused(bundle_run(config, "", -1), "parameters", "parameters for the guest's boot");
}
