/* The trusted base: what on this host a guest can reach. */
#include "cli/command.h"
#include "cli/cyclonedx.h"
#include "cli/show.h"
#include "common/helper.h"
#include "common/host.h"
#include "common/strv.h"

#define WIDTH 96
#define LABEL 14

static int ask_about_sandbox(const char *name, json_object *request, struct error *err)
{
	autofree char *path = command_path("sandboxes", name, "");
	json_object *sandbox = NULL;

	if (client_call("GET", path, NULL, &sandbox, err) < 0)
		return -err->code;
	json_set(request, "sandbox", sandbox);
	if (json_get(sandbox, "vmm_pid"))
		return 0;
	error_set(err, ESRCH, "%s is not running", name);
	return error_hint(err, "to list what it would run on: sandboxctl tcb");
}

static int ask_about_host(const char *backend, json_object *request, struct error *err)
{
	CLEANUP(home_free) struct home home = { 0 };
	CLEANUP(host_free_settings) struct host_settings settings = { 0 };
	json_object *programs = json_set_object(request, "programs");
	autofree char *monitor = home_installed(HOST_MONITOR), *qemu = NULL;

	if (backend && !streq(backend, "native") && !streq(backend, "qemu"))
		return error_set(err, EINVAL, "--backend is native or qemu, not \"%s\"", backend);
	if (home_find(&home, err) < 0 || host_load_settings(&home, &settings, err) < 0)
		return -err->code;
	json_set_bool(request, "emulated", host_check_kvm(err) < 0);
	if (!backend || streq(backend, "native"))
		json_set_string(programs, "native", monitor);
	if ((!backend || streq(backend, "qemu")) && host_find_qemu(&settings, &qemu, err) < 0) {
		if (backend)
			return -err->code;
		show_note("%s, so its backend is left out", err->message);
	}
	json_set_string(programs, "qemu", qemu);
	return 0;
}

/* Wrapped, and each word only once. */
static void print_words(const char *label, char *const *words)
{
	autostrv char **seen = NULL;
	autobuf struct buf line = { 0 };

	STRV_FOREACH(word, words) {
		if (strv_contains(seen, *word))
			continue;
		strv_add(&seen, *word);
		if (line.length > 0 && LABEL + line.length + strlen(*word) > WIDTH) {
			show_line("  %-*s%s", LABEL - 1, label, buf_text(&line));
			buf_drop(&line, line.length);
			label = "";
		}
		buf_printf(&line, " %s", *word);
	}
	show_line("  %-*s%s", LABEL - 1, label, line.length ? buf_text(&line) : " none");
}

static void print_list(const char *label, json_object *object, const char *key)
{
	autostrv char **words = json_get_strv(object, key);

	if (json_get(object, key))
		print_words(label, words);
}

static void print_file(const char *label, json_object *file)
{
	if (json_get_bool(file, "replaced"))
		show_line("  %-*s%s, since replaced", LABEL, label,
			  json_get_string(file, "path", ""));
	else
		show_line("  %-*s%s, %lld KiB, sha256:%.12s", LABEL, label,
			  json_get_string(file, "path", ""),
			  (long long)howmany(json_get_int(file, "size", 0), KIB),
			  json_get_string(file, "sha256", ""));
}

static void print_privileges(json_object *privileges)
{
	const char *user = streq(json_get_string(privileges, "user", ""), "own")
				   ? "a uid of its own"
				   : "the operator";

	if (!json_get_bool(privileges, "jailed")) {
		show_line("  %-*snot jailed: all of the operator's%s", LABEL, "privileges",
			  json_get_bool(privileges, "landlock") ? ", within Landlock's paths" : "");
		return;
	}
	show_line("  %-*sjailed%s, as %s", LABEL, "privileges",
		  json_get_bool(privileges, "landlock") ? " with Landlock" : "", user);
	print_list("capabilities", privileges, "capabilities");
}

static void print_component(json_object *component)
{
	autostrv char **libraries = NULL, **syscalls = NULL;

	show_line("%s: reads %s", json_get_string(component, "name", ""),
		  json_get_string(component, "reads", ""));
	print_file("program", component);
	if (json_get_bool(component, "other_release"))
		show_line("  %-*sis not the installed one, whose tables these are", LABEL, "");
	JSON_FOREACH(library, json_get(component, "libraries"))
		strv_add(&libraries, basename(json_get_string(library.value, "path", "")));
	print_words("libraries", libraries);
	print_privileges(json_get(component, "privileges"));
	JSON_FOREACH(path, json_get(component, "paths"))
		show_line("  %-*s%s (%s)", LABEL, path.next == 1 ? "paths" : "",
			  json_get_string(path.value, "source", ""),
			  json_get_string(path.value, "access", ""));
	print_list("host devices", component, "devices");
	JSON_FOREACH(rule, json_get(component, "syscalls"))
		if (json_get_bool(rule.value, "allowed"))
			strv_add(&syscalls, json_get_string(rule.value, "name", ""));
	if (syscalls)
		print_words("system calls", syscalls);
	print_list("ioctls", component, "ioctls");
	print_list("io_uring", component, "io_uring");
	print_list("guest devices", component, "guest_devices");
	putchar('\n');
}

static void print_inventory(json_object *inventory)
{
	json_object *kernel = json_get(inventory, "kernel");

	JSON_FOREACH(component, json_get(inventory, "components"))
		print_component(component.value);
	show_line("Linux %s: serves the calls above%s", json_get_string(kernel, "release", ""),
		  json_get_bool(kernel, "kvm") ? ", and its KVM runs the guest" : "");
	if (json_get_bool(kernel, "kvm"))
		print_list("KVM modules", kernel, "modules");
	JSON_FOREACH(file, json_get(kernel, "files"))
		print_file(file.next == 1 ? "files" : "", file.value);
	if (json_get_bool(inventory, "emulated"))
		puts("\nThis host has no KVM. Its guests are emulated, which is not a security "
		     "boundary.");
}

static int tcb(const struct options *options, struct error *err)
{
	const char *backend = options_get(options, "backend");
	autojson json_object *request = json_object_new_object(), *inventory = NULL;
	const struct helper helper = { "sandbox-host", "inventory", request, .client = -1 };

	if (options_has(options, "json") && options_has(options, "cyclonedx"))
		return error_set(err, EINVAL, "give one of --json and --cyclonedx");
	if (backend && options->arg_count > 0)
		return error_set(err, EINVAL, "give a sandbox or --backend, not both");
	if ((options->arg_count > 0 ? ask_about_sandbox(options->args[0], request, err)
				    : ask_about_host(backend, request, err)) < 0 ||
	    helper_run(&helper, &inventory, err) < 0)
		return -err->code;

	autojson json_object *bill =
		options_has(options, "cyclonedx") ? cyclonedx_from_inventory(inventory) : NULL;
	if (bill || options_has(options, "json"))
		show_json(bill ?: inventory);
	else
		print_inventory(inventory);
	return EXIT_SUCCESS;
}

static const struct option_spec tcb_options[] = {
	{ "backend", 0, "native|qemu", "List only this backend" },
	{ "cyclonedx", 0, NULL, "Print a CycloneDX 1.5 bill of materials" },
	{ NULL },
};

const struct command command_tcb = {
	.name = "tcb",
	.arguments = "[NAME]",
	.summary = "List the host's code that a guest can reach, and what that code may do",
	.examples = "  sandboxctl tcb --backend native\n"
		    "  sandboxctl tcb --json dev\n"
		    "  sandboxctl tcb --cyclonedx >sandboxd.cdx.json\n",
	.options = { tcb_options, json_option },
	.most_args = 1,
	.run = tcb,
};
