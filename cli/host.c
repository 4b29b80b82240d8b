/* The commands that set this host up, and stop its daemon. */
#include "common/host.h"
#include "cli/backend.h"
#include "cli/command.h"
#include "cli/show.h"
#include "images/reference.h"

static int choose_qemu(const char *given, struct host_settings *settings, struct error *err)
{
	free(take(settings->qemu));
	if (streq(given, "auto"))
		return 0;
	settings->qemu = realpath(given, NULL);
	return settings->qemu ? 0 : error_sys(err, "cannot use %s", given);
}

static int choose_registry(const char *given, struct host_settings *settings, struct error *err)
{
	free(take(settings->registry));
	if (streq(given, "none"))
		return 0;
	settings->registry = xstrdup(given);
	return image_reference_check_host(given, err);
}

static int setup(const struct options *options, struct error *err)
{
	CLEANUP(home_free) struct home home = { 0 };
	CLEANUP(host_free_settings) struct host_settings settings = { 0 };
	const char *qemu = options_get(options, "qemu");
	const char *registry = options_get(options, "registry");
	CLEANUP(host_free_vmm) struct host_vmm vmm = { 0 };

	if (options_has(options, "allow-emulation") && options_has(options, "forbid-emulation"))
		return error_set(err, EINVAL,
				 "give one of --allow-emulation and --forbid-emulation");
	if (home_find(&home, err) < 0 || host_load_settings(&home, &settings, err) < 0 ||
	    (qemu && choose_qemu(qemu, &settings, err) < 0) ||
	    (registry && choose_registry(registry, &settings, err) < 0))
		return -err->code;
	settings.allow_emulation |= options_has(options, "allow-emulation");
	settings.allow_emulation &= !options_has(options, "forbid-emulation");
	if (backend_choose(options_get(options, "backend"), &settings, err) < 0 ||
	    host_save_settings(&home, &settings, err) < 0)
		return -err->code;

	if (host_choose_vmm(&settings, &vmm, err) < 0) {
		if (!vmm.emulated || !options_has(options, "forbid-emulation"))
			return -err->code;
		show_line("Emulation is forbidden, and there is no KVM here, so no sandbox will "
			  "start.");
		return EXIT_SUCCESS;
	}
	show_line("Sandboxes will run in %s, %s.", vmm.program,
		  vmm.emulated ? "emulated" : "with KVM");
	if (vmm.emulated)
		puts("Emulation is several times slower, and is not a security boundary: QEMU does "
		     "not\n"
		     "promise to contain a hostile guest. Use it to try things out, not for code "
		     "that you\n"
		     "distrust. To withdraw this consent: sandboxctl setup --forbid-emulation");
	return EXIT_SUCCESS;
}

static const struct option_spec setup_options[] = {
	{ "allow-emulation", 0, NULL,
	  "Where there is no KVM, emulate; that is not a security boundary" },
	{ "forbid-emulation", 0, NULL, "Withdraw that consent" },
	{ "backend", 0, "auto|native|qemu", "By default: native if it passes a trial, else qemu" },
	{ "qemu", 0, "PATH|auto", "Use this QEMU" },
	{ "registry", 0, "HOST|none", "Pull from here when an image's name has no host" },
	{ NULL },
};

const struct command command_setup = {
	.name = "setup",
	.arguments = "",
	.summary = "Choose how guests run on this host",
	.examples = "  sandboxctl setup\n"
		    "  sandboxctl setup --allow-emulation\n"
		    "  sandboxctl setup --backend qemu\n",
	.options = { setup_options },
	.run = setup,
};

static int shut_down(const struct options *options UNUSED, struct error *err)
{
	autoclose int probe = client_connect(false, err);
	autojson json_object *node = NULL;

	if (probe == -ESRCH)
		return EXIT_SUCCESS;
	if (probe < 0 || client_call("POST", "/v1/shutdown", NULL, &node, err) < 0)
		return -err->code;

	/* The connection that we never used closes when the daemon exits. */
	char byte;
	while (read(probe, &byte, 1) > 0)
		;
	long long running = json_get_int(node, "running", 0);
	if (running > 0)
		show_note("the daemon has stopped; %lld %s running", running,
			  running == 1 ? "sandbox keeps" : "sandboxes keep");
	return EXIT_SUCCESS;
}

const struct command command_shutdown = {
	.name = "shutdown",
	.arguments = "",
	.summary = "Stop the daemon; sandboxes keep running, and the next command starts it again",
	.examples = "  sandboxctl shutdown\n",
	.run = shut_down,
};
