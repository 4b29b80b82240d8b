#include "cli/backend.h"

#include "cli/show.h"
#include "common/helper.h"

static int try_native(struct error *err)
{
	autofree char *program = home_installed(HOST_MONITOR);
	autojson json_object *request = json_object_new_object();

	json_set_string(request, "backend", "native");
	json_set_string(request, "program", program);
	return helper_run(&(struct helper){ "sandbox-host", "trial", request, .client = -1 }, NULL,
			  err);
}

int backend_choose(const char *wish, struct host_settings *settings, struct error *err)
{
	if (wish && host_parse_backend(wish, &settings->backend, err) < 0)
		return -err->code;

	bool has_kvm = host_check_kvm(err) == 0;
	settings->native_passed = settings->backend != HOST_QEMU && has_kvm && try_native(err) == 0;
	if (settings->native_passed)
		show_line("The native backend booted a guest, took snapshots and restored them.");
	else if (settings->backend == HOST_NATIVE)
		return error_wrap(err, "cannot use the native backend");
	else if (settings->backend == HOST_AUTO && has_kvm)
		show_line("The native backend does not work here: %s", err->message);
	return 0;
}
