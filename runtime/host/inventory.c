/* Every host component that reads a guest's bytes, described from the tables that confine it. */
#include <glob.h>
#include <sys/utsname.h>

#include "common/home.h"
#include "common/landlock.h"
#include "common/strv.h"
#include "images/pack/syscalls.h"
#include "runtime/backend/backend.h"
#include "runtime/broker/source.h"
#include "runtime/broker/syscalls.h"
#include "runtime/files/syscalls.h"
#include "runtime/host/binary.h"
#include "runtime/host/verbs.h"
#include "runtime/http/syscalls.h"
#include "runtime/jail/describe.h"
#include "runtime/relay/syscalls.h"

#define INVENTORY_VERSION 1

struct survey {
	json_object *components;
	json_object *sandbox; /* NULL: what is installed */
	bool emulated;
};

static json_object *add_component(const struct survey *survey, const char *name, const char *reads)
{
	json_object *component = json_object_new_object();

	json_set_string(component, "name", name);
	json_set_string(component, "reads", reads);
	json_object_array_add(survey->components, component);
	return component;
}

/* One of our own programs, as it runs if `pid` is set. */
static int describe_ours(json_object *component, const char *program, pid_t pid, struct error *err)
{
	autofree char *relative = xasprintf("lib/sandboxd/%s", program);
	autofree char *path = home_installed(relative);
	autofree char *running = pid ? binary_of_process(pid) : NULL;
	autojson json_object *installed = json_object_new_object();

	if (pid)
		json_set_int(component, "pid", pid);
	/* Without root, a process that holds secrets cannot be examined. */
	if (!running)
		return binary_describe_program(path, NULL, component, err);
	if (binary_describe_process(pid, component, err) < 0 ||
	    binary_describe_file(path, path, installed, err) < 0)
		return -err->code;
	if (!json_object_equal(json_get(component, "sha256"), json_get(installed, "sha256")))
		json_set_bool(component, "other_release", true);
	return 0;
}

static int add_vmm(const struct survey *survey, const char *name, const char *program, pid_t pid,
		   struct error *err)
{
	const struct backend *backend = backend_find(name);
	autofree char *kernel = home_installed("lib/sandboxd/vmlinux");
	autofree char *init = home_installed("lib/sandboxd/init.cpio");
	autofree char *shown = xasprintf("/proc/%d/root/guest/vmlinux", pid);
	/* One that was restored is shown no kernel. */
	const bool restored = pid && access(shown, F_OK) < 0 && errno == ENOENT;
	const struct machine_config config = { program, survey->emulated,
					       .kernel = { restored ? NULL : kernel },
					       .init = { init }, .uid = HOST_JAIL_UID };

	if (!backend || !program)
		return error_set(err, ESRCH, "cannot find the VMM of the backend \"%s\"", name);

	bool ours = backend == &backend_native;
	json_object *component = add_component(
		survey, ours ? "sandbox-vmm" : "qemu",
		!ours && survey->emulated
			? "the guest's instructions, and all that it does to its devices"
			: "all that the guest does to its devices");
	json_set_string(component, "backend", name);
	backend->inventory(&config, component);

	autostrv char **modules = json_get_strv(component, "modules");
	json_object_object_del(component, "modules");
	if (ours)
		return describe_ours(component, "sandbox-vmm", pid, err);
	if (!pid)
		return binary_describe_program(program, modules, component, err);
	json_set_int(component, "pid", pid);
	return binary_describe_process(pid, component, err);
}

static json_object *set_not_jailed(json_object *component)
{
	json_object *privileges = json_set_object(component, "privileges");

	json_set_bool(privileges, "jailed", false);
	json_set_string(privileges, "user", "operator");
	return privileges;
}

static int add_shim(const struct survey *survey, pid_t pid, struct error *err)
{
	json_object *component =
		add_component(survey, "sandbox-shim", "the link's headers and fixed-size messages");

	set_not_jailed(component);
	return describe_ours(component, "sandbox-shim", pid, err);
}

/* Its command line says which: ro|rw SOURCE [STYLE]. */
static int add_broker(const struct survey *survey, const char *access, const char *source,
		      const char *style_name, pid_t pid, struct error *err)
{
	const enum broker_style style = !style_name                 ? BROKER_SHARED
					: streq(style_name, "root") ? BROKER_ROOT
								    : BROKER_OWNERS;
	const bool writable = streq(access, "rw");
	const struct jail_path path = { source, SOURCE_PATH, .flags = writable ? JAIL_WRITE : 0 };
	autofree char *name = xasprintf("sandbox-broker (%s%s%s)", access, style_name ? ", " : "",
					style_name ?: "");
	autobuf struct buf syscalls = { 0 };
	struct jail jail = broker_jail(writable, style, &syscalls);
	json_object *component = add_component(survey, name, "the requests on one mount");

	jail.paths = &path;
	jail.path_count = 1;
	jail_describe(&jail, component);
	return describe_ours(component, "sandbox-broker", pid, err);
}

static int add_http(const struct survey *survey, pid_t pid, struct error *err)
{
	json_object *component = add_component(
		survey, "sandbox-http", "TLS and HTTP, to hosts that have rules or a secret");

	jail_describe(&(struct jail){ .uid = HOST_JAIL_UID, .syscalls = http_syscalls }, component);
	return describe_ours(component, "sandbox-http", pid, err);
}

static int add_files(const struct survey *survey, struct error *err)
{
	const struct jail_path path = { "the folders that one command names", .flags = JAIL_WRITE };
	json_object *component =
		add_component(survey, "sandbox-files", "the archives of diff, apply and cp");

	jail_describe(&(struct jail){ 0, &path, 1, files_syscalls }, component);
	return describe_ours(component, "sandbox-files", 0, err);
}

static int add_relay(const struct survey *survey, struct error *err)
{
	json_object *component =
		add_component(survey, "sandbox-relay", "a command's output, for the HTTP API");

	jail_describe(&(struct jail){ .uid = HOST_JAIL_UID, .syscalls = relay_syscalls },
		      component);
	return describe_ours(component, "sandbox-relay", 0, err);
}

/* It has no root of its own, so only Landlock keeps it to its paths. */
static int add_image(const struct survey *survey, struct error *err)
{
	const struct jail_path paths[] = { { "the image store", .flags = JAIL_WRITE },
					   { "the spec's folder and its downloads" } };
	const bool landlock = landlock_available();
	json_object *component = add_component(survey, "sandbox-image",
					       "what the commands of an image build changed");

	jail_describe(&(struct jail){ 0, paths, landlock ? ARRAY_LEN(paths) : 0, pack_syscalls },
		      component);
	json_set_bool(set_not_jailed(component), "landlock", landlock);
	return describe_ours(component, "sandbox-image", 0, err);
}

static int add_if_broker(const struct survey *survey, pid_t shim, const char *pid,
			 struct error *err)
{
	autofree char *status_path = xasprintf("/proc/%s/status", pid);
	autofree char *line_path = xasprintf("/proc/%s/cmdline", pid);
	autofree char *parent = xasprintf("\nPPid:\t%d\n", shim);
	autobuf struct buf status = { 0 }, line = { 0 };
	const char *words[4] = { "" };

	if (file_read(AT_FDCWD, status_path, MIB, &status, err) < 0 ||
	    !strstr(buf_text(&status), parent) ||
	    file_read(AT_FDCWD, line_path, MIB, &line, err) < 0)
		return 0;
	for (size_t at = 0, i = 0; at < line.length && i < ARRAY_LEN(words); i++)
		at += strlen(words[i] = buf_text(&line) + at) + 1;

	pid_t number = (pid_t)strtol(pid, NULL, 10);
	if (streq(basename(words[0]), "sandbox-broker") && words[2])
		return add_broker(survey, words[1], words[2], words[3], number, err);
	return streq(basename(words[0]), "sandbox-http") ? add_http(survey, number, err) : 0;
}

static int add_running(const struct survey *survey, struct error *err)
{
	pid_t vmm = (pid_t)json_get_int(survey->sandbox, "vmm_pid", 0);
	pid_t shim = (pid_t)json_get_int(survey->sandbox, "shim_pid", 0);
	autofree char *program = binary_of_process(vmm);
	autodir DIR *processes = file_list(AT_FDCWD, "/proc");

	if (!processes)
		return error_sys(err, "cannot list /proc");
	if (add_vmm(survey, json_get_string(survey->sandbox, "backend", ""), program, vmm, err) <
		    0 ||
	    add_shim(survey, shim, err) < 0)
		return -err->code;
	for (const struct dirent *entry; (entry = file_next(processes));)
		if (entry->d_name[0] <= '9' && add_if_broker(survey, shim, entry->d_name, err) < 0)
			return -err->code;
	return 0;
}

static int add_installed(const struct survey *survey, json_object *programs, struct error *err)
{
	static const char *const brokers[][2] = {
		{ "ro" }, { "rw" }, { "rw", "owners" }, { "rw", "root" }
	};

	if (!programs)
		return error_set(err, EINVAL, "the request names no backend and no sandbox");
	json_object_object_foreach(
		programs, name, program) if (add_vmm(survey, name, json_object_get_string(program),
						     0, err) < 0) return -err->code;
	if (add_shim(survey, 0, err) < 0)
		return -err->code;
	for (size_t i = 0; i < ARRAY_LEN(brokers); i++)
		if (add_broker(survey, brokers[i][0], "the mount's source", brokers[i][1], 0, err) <
		    0)
			return -err->code;
	return add_http(survey, 0, err);
}

static void add_matches(json_object *files, const char *pattern)
{
	glob_t found;
	struct error err;

	if (glob(pattern, 0, NULL, &found) != 0)
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		autojson json_object *file = json_object_new_object();

		if (binary_describe_file(found.gl_pathv[i], found.gl_pathv[i], file, &err) == 0)
			json_object_array_add(files, take(file));
	}
	globfree(&found);
}

/* Its files are listed where they can be read, which in a container they seldom can. */
static void describe_kernel(bool uses_kvm, json_object *kernel)
{
	static const char *const names[] = { "kvm", "kvm_intel", "kvm_amd" };
	json_object *files = json_set_array(kernel, "files");
	autostrv char **modules = NULL;
	struct utsname system;

	uname(&system);
	autofree char *image = xasprintf("/boot/vmlinuz-%s", system.release);
	json_set_string(kernel, "release", system.release);
	json_set_bool(kernel, "kvm", uses_kvm);
	add_matches(files, image);
	for (size_t i = 0; uses_kvm && i < ARRAY_LEN(names); i++) {
		autofree char *loaded = xasprintf("/sys/module/%s", names[i]);
		autofree char *pattern =
			xasprintf("/lib/modules/%s/kernel/arch/x86/kvm/kvm%s%s.ko*", system.release,
				  i ? "-" : "", i ? names[i] + 4 : "");

		if (access(loaded, F_OK) < 0)
			continue;
		strv_add(&modules, names[i]);
		add_matches(files, pattern);
	}
	json_set_strv(kernel, "modules", modules);
}

int inventory_run(json_object *request, json_object *result, struct error *err)
{
	json_object *sandbox = json_get(request, "sandbox"),
		    *programs = json_get(request, "programs");
	bool emulated = json_get_bool(sandbox ?: request, "emulated");

	json_set_int(result, "version", INVENTORY_VERSION);
	json_set_string(result, "release", SANDBOXD_VERSION);
	json_set_string(result, "sandbox", json_get_string(sandbox, "name", NULL));
	json_set_bool(result, "emulated", emulated);

	const struct survey survey = { json_set_array(result, "components"), sandbox, emulated };
	if ((sandbox ? add_running(&survey, err) : add_installed(&survey, programs, err)) < 0)
		return -err->code;
	describe_kernel(!emulated || json_get(programs, "native"),
			json_set_object(result, "kernel"));
	return add_files(&survey, err) ?: add_relay(&survey, err) ?: add_image(&survey, err);
}
