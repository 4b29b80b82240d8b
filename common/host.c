#include "common/host.h"

#include "common/json.h"
#include "common/x86.h"

#define SETTINGS_VERSION 1
#define SETTINGS "settings.json"

static const char *const backends[] = {
	[HOST_AUTO] = "auto", [HOST_NATIVE] = "native", [HOST_QEMU] = "qemu"
};

int host_parse_backend(const char *name, enum host_backend *backend, struct error *err)
{
	for (*backend = HOST_AUTO; *backend < ARRAY_LEN(backends); ++*backend)
		if (streq(name, backends[*backend]))
			return 0;
	return error_set(err, EINVAL, "the backend is auto, native or qemu, not \"%s\"", name);
}

int host_load_settings(const struct home *home, struct host_settings *settings, struct error *err)
{
	static const struct json_key keys[] = {
		{ "version", JSON_INT },
		{ "allow_emulation", JSON_BOOL },
		{ "backend", JSON_STRING },
		{ "native_passed", JSON_BOOL },
		{ "qemu", JSON_STRING },
		{ "registry", JSON_STRING },
		{ NULL },
	};
	autofree char *path = xasprintf("%s/" SETTINGS, home->config);
	autojson json_object *stored = NULL;
	int result = json_load_versioned(AT_FDCWD, path, MIB, SETTINGS_VERSION, &stored, err);

	if (result == 0 && (json_check_keys(stored, keys, JSON_REFUSE_UNKNOWN, err) < 0 ||
			    host_parse_backend(json_get_string(stored, "backend", "auto"),
					       &settings->backend, err) < 0))
		result = error_wrap(err, "%s", path);
	if (result == -EINVAL)
		return error_hint(
			err, "sandboxctl setup writes this file: remove it, and run that again");
	if (result < 0 && result != -ENOENT)
		return result;
	settings->allow_emulation = json_get_bool(stored, "allow_emulation");
	settings->native_passed = json_get_bool(stored, "native_passed");
	settings->qemu = xstrdup(json_get_string(stored, "qemu", NULL));
	settings->registry = xstrdup(json_get_string(stored, "registry", NULL));
	return 0;
}

int host_save_settings(const struct home *home, const struct host_settings *settings,
		       struct error *err)
{
	autoclose int folder = file_make_folder(AT_FDCWD, home->config, 0700, err);
	autojson json_object *stored = json_object_new_object();

	if (folder < 0)
		return folder;
	json_set_int(stored, "version", SETTINGS_VERSION);
	json_set_bool(stored, "allow_emulation", settings->allow_emulation);
	json_set_string(stored, "backend", backends[settings->backend]);
	json_set_bool(stored, "native_passed", settings->native_passed);
	json_set_string(stored, "qemu", settings->qemu);
	json_set_string(stored, "registry", settings->registry);
	if (json_save(folder, SETTINGS, stored, FILE_DURABLE, err) < 0)
		return error_wrap(err, "%s", home->config);
	return 0;
}

void host_free_settings(struct host_settings *settings)
{
	free(take(settings->qemu));
	free(take(settings->registry));
}

int host_check_kvm(struct error *err)
{
	/* A /dev/kvm without the CPU's support is software, which expects guests built for it. */
	if (!x86_has_virtualisation()) {
		error_set(err, ENODEV, "the CPU offers no hardware virtualisation (vmx or svm)");
		return error_hint(
			err, "turn it on in the firmware, or as nested virtualisation in a VM");
	}
	if (access("/dev/kvm", F_OK) < 0) {
		error_set(err, ENODEV, "/dev/kvm does not exist");
		return error_hint(err, "load the kvm_intel or kvm_amd module");
	}
	if (access("/dev/kvm", R_OK | W_OK) < 0) {
		error_set(err, ENODEV, "this user may not use /dev/kvm");
		return error_hint(err, "run: sudo usermod -aG kvm $USER, and log in again");
	}
	return 0;
}

int host_choose_vmm(const struct host_settings *settings, struct host_vmm *vmm, struct error *err)
{
	*vmm = (struct host_vmm){ "qemu", .emulated = host_check_kvm(err) < 0 };
	if (vmm->emulated && settings->backend == HOST_NATIVE) {
		error_wrap(err, "the native backend needs KVM");
		return error_hint(err, "%s; or run: sandboxctl setup --backend auto", err->hint);
	}
	if (!vmm->emulated && (settings->backend == HOST_NATIVE ||
			       (settings->backend == HOST_AUTO && settings->native_passed))) {
		*vmm = (struct host_vmm){ "native", home_installed(HOST_MONITOR) };
		return 0;
	}
	if (!vmm->emulated || settings->allow_emulation)
		return host_find_qemu(settings, &vmm->program, err);
	error_wrap(err, "cannot use KVM");
	return error_hint(err,
			  "%s; or accept emulation, which is not a security boundary: "
			  "sandboxctl setup --allow-emulation",
			  err->hint);
}

void host_free_vmm(struct host_vmm *vmm)
{
	free(take(vmm->program));
}

int host_find_program(const char *name, const char *package, char **path, struct error *err)
{
	/* Engines run us with little or no PATH. */
	autofree char *folders =
		xasprintf("%s:/usr/local/bin:/usr/bin:/usr/sbin:/sbin", getenv("PATH") ?: "");

	for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
		autofree char *candidate = xasprintf("%s/%s", folder, name);

		if (folder[0] == '/' && access(candidate, X_OK) == 0 &&
		    (*path = realpath(candidate, NULL)))
			return 0;
	}
	error_set(err, ENODEV, "%s is not installed", name);
	return error_hint(err, "on Debian: apt-get install %s", package);
}

int host_find_qemu(const struct host_settings *settings, char **path, struct error *err)
{
	if (!settings->qemu)
		return host_find_program("qemu-system-x86_64", "qemu-system-x86", path, err);
	if (access(settings->qemu, X_OK) == 0 && (*path = realpath(settings->qemu, NULL)))
		return 0;
	error_set(err, ENODEV, "QEMU is not installed at %s", settings->qemu);
	return error_hint(err, "install it, or name another: sandboxctl setup --qemu PATH|auto");
}

int host_find_mke2fs(char **path, struct error *err)
{
	return host_find_program("mke2fs", "e2fsprogs", path, err);
}
