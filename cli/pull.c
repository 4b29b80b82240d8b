#include "cli/pull.h"

#include <glob.h>

#include "cli/command.h"
#include "cli/credentials.h"
#include "cli/show.h"
#include "common/host.h"
#include "common/strv.h"
#include "common/units.h"

const struct option_spec pull_options[] = {
	{ "pull", 0, "missing|always|never", "When to pull the image (default: missing)" },
	{ NULL },
};

const struct option_spec registry_options[] = {
	{ "auth-file", 0, "FILE", "Take credentials from this file, not Podman's and Docker's" },
	{ "plain-http", 0, NULL, "Speak to the registry without TLS" },
	{ NULL },
};

static const char *either(const char *lower, const char *upper)
{
	const char *value = getenv(lower);

	value = value && *value ? value : getenv(upper);
	return value && *value ? value : NULL;
}

static void add_proxies(json_object *request)
{
	const char *all = either("all_proxy", "ALL_PROXY");
	const char *https = either("https_proxy", "HTTPS_PROXY") ?: all;
	const char *http = either("http_proxy", "HTTP_PROXY") ?: all;
	json_object *proxy = https || http ? json_set_object(request, "proxy") : NULL;

	if (proxy) {
		json_set_string(proxy, "https", https);
		json_set_string(proxy, "http", http);
		json_set_string(proxy, "bypass", either("no_proxy", "NO_PROXY"));
	}
}

static void add_file(char ***files, const char *path)
{
	autofree char *whole = path ? realpath(path, NULL) : NULL;

	if (whole && access(whole, R_OK) == 0)
		strv_add(files, whole);
}

void pull_add_network(json_object *request, const char *host)
{
	autofree char *own = xasprintf("%s/.config/containers", getenv("HOME") ?: "/nonexistent");
	const char *const folders[] = { own, "/etc/containers", "/etc/docker" };
	autostrv char **files = NULL;

	add_proxies(request);
	add_file(&files, getenv("SSL_CERT_FILE"));
	for (size_t i = 0; host && i < ARRAY_LEN(folders); i++) {
		autofree char *pattern = xasprintf("%s/certs.d/%s/*.crt", folders[i], host);
		glob_t found = { 0 };

		glob(pattern, 0, NULL, &found);
		for (size_t n = 0; n < found.gl_pathc; n++)
			add_file(&files, found.gl_pathv[n]);
		globfree(&found);
	}
	json_set_strv(request, "ca_files", files);
}

static int resolve(const char *name, struct image_reference *out, struct error *err)
{
	CLEANUP(home_free) struct home home = { 0 };
	CLEANUP(host_free_settings) struct host_settings settings = { 0 };

	return home_find(&home, err) ?: host_load_settings(&home, &settings, err)
		       ?: image_reference_parse(name, settings.registry, out, err);
}

static int pull(const struct options *options, const char *name, json_object **image,
		struct error *err)
{
	autojson json_object *request = json_object_new_object();
	json_object *credentials = NULL;
	struct image_reference reference;

	if (resolve(name, &reference, err) < 0 ||
	    credentials_find(&reference, options_get(options, "auth-file"), &credentials, err) < 0)
		return error_wrap(err, "cannot pull %s", name);
	json_set_string(request, "name", name);
	json_set(request, "credentials", credentials);
	json_set_bool(request, "plain_http", options_has(options, "plain-http"));
	pull_add_network(request, reference.host);
	return command_call_slowly("POST", "/v1/images/pull", request, image, err);
}

/* Whether the store lacks it, and there is a registry to ask. */
static bool is_wanted(const char *name)
{
	autofree char *path = command_path("images", name, "");
	struct image_reference reference;
	struct error err;

	return resolve(name, &reference, &err) == 0 &&
	       client_call("GET", path, NULL, NULL, &err) == -ENOENT;
}

static int pull_aside(const struct options *options, const char *name, struct error *err)
{
	autojson json_object *image = NULL;

	show_note("pulling %s", name);
	return pull(options, name, &image, err);
}

int pull_if_missing(const struct options *options, const char *name, struct error *err)
{
	return is_wanted(name) ? pull_aside(options, name, err) : 0;
}

int pull_around(const struct options *options, json_object *plan,
		int (*launch)(const struct options *options, json_object *plan, struct error *err),
		struct error *err)
{
	const char *when = options_get(options, "pull") ?: "missing";
	const char *name = json_get_string(plan, "image", "");

	if (streq(when, "always"))
		return pull_aside(options, name, err) ?: launch(options, plan, err);
	if (streq(when, "never"))
		return launch(options, plan, err);
	if (!streq(when, "missing"))
		return error_set(err, EINVAL, "--pull takes missing, always or never, not \"%s\"",
				 when);

	/* Asking first would cost every launch a round trip. */
	int result = launch(options, plan, err);
	if (result != -ENOENT || !after_prefix(err->message, IMAGE_MISSING) || !is_wanted(name))
		return result;
	return pull_aside(options, name, err) ?: launch(options, plan, err);
}

static int run(const struct options *options, struct error *err)
{
	autojson json_object *image = NULL;

	if (pull(options, options->args[0], &image, err) < 0)
		return -err->code;
	if (options_has(options, "json")) {
		show_json(image);
		return EXIT_SUCCESS;
	}
	show_line("%s  %s  %s%s", json_get_string(image, "name", ""),
		  json_get_string(image, "digest", ""),
		  units_size(json_get_int(image, "size", 0)).text,
		  json_get_bool(image, "unchanged") ? "  (unchanged)" : "");
	show_line("from %s@%s", json_get_string(json_get(image, "origin"), "repository", ""),
		  json_get_string(json_get(image, "origin"), "digest", ""));
	return EXIT_SUCCESS;
}

const struct command command_image_pull = {
	.name = "image pull",
	.arguments = "HOST/NAME[:TAG|@DIGEST]",
	.summary = "Fetch an image from a registry",
	.examples = "  sandboxctl image pull docker.io/library/python:3.12\n"
		    "  sandboxctl image pull --plain-http registry.lan:5000/team/app\n",
	.options = { registry_options, json_option },
	.least_args = 1,
	.most_args = 1,
	.run = run,
};
