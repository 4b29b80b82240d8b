/* What this host has, and how to fix what it lacks. It changes nothing, and starts no daemon. */
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "cli/command.h"
#include "cli/show.h"
#include "common/cgroup.h"
#include "common/host.h"
#include "common/landlock.h"
#include "common/spawn.h"
#include "daemon/audit/settings.h"
#include "policy/config.h"
#include "policy/node.h"

/* Each check leaves what it found in the error's message, and any fix in its hint. */
enum verdict {
	GOOD,
	WEAK,
	BAD
};

struct host {
	struct home home;
	struct host_settings settings;
};

#define FOUND(verdict, finding, ...) (error_set(finding, EIO, __VA_ARGS__), (verdict))

static enum verdict check_settings(struct host *host, struct error *finding)
{
	if (host_load_settings(&host->home, &host->settings, finding) < 0)
		return BAD;
	return FOUND(GOOD, finding, "%s", host->home.state);
}

static enum verdict check_policy(struct host *host, struct error *finding)
{
	autofree char *path = xasprintf("%s/node-policy.json", host->home.config);
	const struct node_facts facts = { .file = path,
					  .home = getenv("HOME"),
					  .memory = (uint64_t)get_phys_pages() * getpagesize(),
					  .cpus = get_nprocs() };
	autonode struct node_policy *node = NULL;
	autobuf struct buf text = { 0 };
	struct stat link;

	if (lstat(path, &link) < 0 && errno == ENOENT)
		return FOUND(GOOD, finding, "as it ships; there is no %s", path);
	if (file_read(AT_FDCWD, path, CONFIG_MAX_BYTES, &text, finding) < 0)
		return BAD;

	const char *bytes = buf_text(&text);
	if (node_policy_from_text(bytes, text.length, &facts, &node, finding) == 0)
		return FOUND(GOOD, finding, "%s", path);
	error_wrap(finding, "%s", path);
	return BAD;
}

static enum verdict check_audit(struct host *host, struct error *finding)
{
	struct audit_settings settings;

	if (audit_settings_load(host->home.config, &settings, finding) < 0)
		return BAD;

	autojson json_object *targets = settings.forward;
	return FOUND(GOOD, finding, "%s", json_length(targets) ? "forwarded" : "not forwarded");
}

static enum verdict check_isolation(struct host *host, struct error *finding)
{
	if (host_check_kvm(finding) == 0)
		return FOUND(GOOD, finding, "KVM");
	if (!host->settings.allow_emulation) {
		host_choose_vmm(&host->settings, &(struct host_vmm){ 0 }, finding);
		return BAD;
	}
	error_wrap(finding, "emulated, which is not a security boundary");
	return WEAK;
}

static enum verdict check_backend(struct host *host, struct error *finding)
{
	CLEANUP(host_free_vmm) struct host_vmm vmm = { 0 };
	struct host_settings settings = host->settings;

	/* The lack of consent is the other check's to report. */
	settings.allow_emulation = true;
	if (host_choose_vmm(&settings, &vmm, finding) < 0)
		return BAD;
	error_set(finding, EIO, "%s: %s", vmm.backend, vmm.program);
	if (vmm.emulated || settings.backend != HOST_AUTO || settings.native_passed)
		return GOOD;
	error_hint(finding, "to try the smaller native backend: sandboxctl setup");
	return WEAK;
}

static enum verdict check_mke2fs(struct host *host UNUSED, struct error *finding)
{
	autofree char *path = NULL;

	return host_find_mke2fs(&path, finding) < 0 ? BAD : FOUND(GOOD, finding, "%s", path);
}

static enum verdict check_guest(struct host *host UNUSED, struct error *finding)
{
	static const char *const files[] = { "vmlinux", "init.cpio", "guest.json", "sandbox-shim",
					     "sandbox-image" };
	autofree char *folder = home_installed("lib/sandboxd");

	for (size_t i = 0; i < ARRAY_LEN(files); i++) {
		autofree char *path = xasprintf("%s/%s", folder, files[i]);

		if (access(path, R_OK) < 0) {
			error_sys(finding, "%s", path);
			error_hint(finding, "build or install sandboxd again");
			return BAD;
		}
	}
	return FOUND(GOOD, finding, "%s", folder);
}

static enum verdict check_namespaces(struct host *host UNUSED, struct error *finding)
{
	struct utsname system;

	uname(&system);
	if (mount_setattr(-1, "", 0, NULL, 0) < 0 && errno == ENOSYS) {
		error_set(finding, ENODEV, "Linux %s lacks mount_setattr", system.release);
		error_hint(finding, "use Linux 5.14 or later");
		return BAD;
	}

	pid_t pid = fork();
	if (pid == 0)
		_exit(unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID |
			      (geteuid() ? CLONE_NEWUSER : 0)) < 0 ||
		      mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0);
	if (pid > 0 && spawn_wait(pid) == 0)
		return FOUND(GOOD, finding, "Linux %s, %s", system.release,
			     geteuid() ? "rootless" : "as root");
	error_set(finding, ENODEV, "this user may not create namespaces, so no jail can be built");
	error_hint(finding, geteuid() ? "allow unprivileged user namespaces "
					"(user.max_user_namespaces, and on Ubuntu "
					"kernel.apparmor_restrict_unprivileged_userns), or use root"
				      : "in a container, sandboxd needs CAP_SYS_ADMIN");
	return BAD;
}

static enum verdict check_cgroups(struct host *host UNUSED, struct error *finding)
{
	CLEANUP(cgroup_free) struct cgroup cgroup = { 0 };

	if (cgroup_locate("sandboxd", &cgroup, finding) == 0)
		return FOUND(GOOD, finding, "v%d", cgroup.version);
	error_hint(finding, geteuid() ? "without one, only the guest's own memory and whole CPUs "
					"are limited; to get one: "
					"systemctl --user enable --now sandboxd.socket"
				      : "mount /sys/fs/cgroup read-write");
	return geteuid() ? WEAK : BAD;
}

static enum verdict check_landlock(struct host *host UNUSED, struct error *finding)
{
	if (landlock_available())
		return FOUND(GOOD, finding, "available");
	error_set(finding, ENODEV, "not available, so jails rest on their other guards");
	error_hint(finding, "use Linux 5.19 or later, with landlock in its lsm= list");
	return WEAK;
}

static enum verdict check_daemon(struct host *host UNUSED, struct error *finding)
{
	autoclose int probe = client_connect(false, finding);
	autojson json_object *node = NULL;

	if (probe == -ESRCH)
		return FOUND(GOOD, finding, "not running; it starts on first use");
	if (probe < 0 || client_call("GET", "/v1/node", NULL, &node, finding) < 0)
		return BAD;
	error_set(finding, EIO, "version %s, pid %d, writes the audit log with %s",
		  json_get_string(node, "version", ""), (int)json_get_int(node, "pid", 0),
		  json_get_string(node, "audit_writes", ""));
	if (!streq(json_get_string(node, "version", ""), SANDBOXD_VERSION) ||
	    json_get_bool(node, "replaced")) {
		error_hint(finding,
			   "it is from before an upgrade; restart it: sandboxctl shutdown");
		return WEAK;
	}
	if (!json_get(node, "left_alone"))
		return GOOD;

	json_object *reasons = json_get(node, "left_alone");
	struct json_object_iterator first = json_object_iter_begin(reasons);
	error_set(finding, EIO, "it leaves %d of a later release's sandboxes alone, such as %s: %s",
		  json_object_object_length(reasons), json_object_iter_peek_name(&first),
		  json_object_get_string(json_object_iter_peek_value(&first)));
	error_hint(finding, "install the release that made them");
	return WEAK;
}

static int doctor(const struct options *options, struct error *err)
{
	static const char *const verdicts[] = { [GOOD] = "ok", [WEAK] = "warn", [BAD] = "fail" };
	static const enum colour colours[] = {
		[GOOD] = COLOUR_GREEN, [WEAK] = COLOUR_YELLOW, [BAD] = COLOUR_RED
	};
	static const struct {
		const char *name;
		enum verdict (*run)(struct host *host, struct error *finding);
	} checks[] = {
		{ "home", check_settings },   { "isolation", check_isolation },
		{ "backend", check_backend }, { "mke2fs", check_mke2fs },
		{ "guest", check_guest },     { "namespaces", check_namespaces },
		{ "cgroups", check_cgroups }, { "landlock", check_landlock },
		{ "policy", check_policy },   { "audit", check_audit },
		{ "daemon", check_daemon },
	};
	autojson json_object *report = json_object_new_array();
	struct host host = { 0 };
	bool ready = true;

	if (home_find(&host.home, err) < 0)
		return -err->code;
	for (size_t i = 0; i < ARRAY_LEN(checks); i++) {
		json_object *row = json_object_new_object();
		struct error finding;
		enum verdict verdict = checks[i].run(&host, &finding);

		ready &= verdict != BAD;
		json_set_string(row, "check", checks[i].name);
		json_set_string(row, "verdict", verdicts[verdict]);
		json_set_string(row, "found", finding.message);
		json_set_string(row, "fix", *finding.hint ? finding.hint : NULL);
		json_object_array_add(report, row);
		if (!options_has(options, "json")) {
			colour_print(stdout, colours[verdict], verdicts[verdict]);
			show_line("%*s %-11s %s", 5 - (int)strlen(verdicts[verdict]), "",
				  checks[i].name, finding.message);
		}
		if (!options_has(options, "json") && *finding.hint)
			show_line("%17s %s", "fix:", finding.hint);
	}
	if (options_has(options, "json"))
		show_json(report);
	host_free_settings(&host.settings);
	home_free(&host.home);
	return ready ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_doctor = {
	.name = "doctor",
	.arguments = "",
	.summary = "Say what this host has and how to fix what it lacks; exit 1 if it cannot run a "
		   "sandbox",
	.examples = "  sandboxctl doctor\n",
	.options = { json_option },
	.run = doctor,
};
