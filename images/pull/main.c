/* sandbox-pull: the job that speaks to registries and web servers, so that the daemon never does.
 */
#include "common/job.h"
#include "common/spawn.h"
#include "images/pack/limit.h"
#include "images/pull/confine.h"
#include "images/pull/registry.h"

#ifdef __SANITIZE_ADDRESS__
/* LeakSanitizer needs ptrace and a new process, which the system call filter forbids. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
	return "detect_leaks=0";
}
#endif

static int begin(json_object *request, struct downloads *downloads, struct error *err)
{
	autofree char *path = xasprintf("%s/blobs/sha256", json_get_string(request, "into", ""));

	spawn_settle_in();
	downloads->blobs = file_make_folder(AT_FDCWD, path, 0700, err);
	if (downloads->blobs < 0 || web_init(request, err) < 0)
		return -err->code;
	return confine_to(downloads->blobs, err);
}

/* These were not worth a second try at once, but may be later. */
static int conclude(int result, struct error *err)
{
	if (result == -EHOSTUNREACH || result == -EPROTO)
		err->code = EAGAIN;
	return result < 0 ? -err->code : 0;
}

static int pull(json_object *request, json_object *result, struct error *err)
{
	CLEANUP(downloads_free) struct downloads downloads = { -1 };

	return begin(request, &downloads, err)
		       ?: conclude(registry_pull(request, &downloads, result, err), err);
}

static int download(json_object *request, UNUSED json_object *result, struct error *err)
{
	CLEANUP(downloads_free) struct downloads downloads = { -1 };
	uint64_t limit =
		MIN((uint64_t)json_get_int(request, "quota", 0) ?: LIMIT_DOWNLOAD, LIMIT_DOWNLOAD);

	if (begin(request, &downloads, err) < 0)
		return -err->code;
	JSON_FOREACH(file, json_get(request, "files")) {
		const char *url = json_get_string(file.value, "url", "");
		struct digest digest;

		if (!digest_parse(json_get_string(file.value, "sha256", ""), &digest))
			return error_set(err, EINVAL, "a download has no digest");
		downloads_add(&downloads,
			      (struct download){ xstrdup(url), xstrndup(url, strcspn(url, "?")),
						 digest, limit, true });
	}

	autoweb CURL *curl = web_open();
	return conclude(downloads_run(&downloads, NULL, curl, err), err);
}

#define COMMON_KEYS                                                                         \
	{ "into", JSON_STRING, true }, { "quota", JSON_INT }, { "ca_files", JSON_STRINGS }, \
	{                                                                                   \
		"proxy", JSON_STRING_MAP                                                    \
	}

static const struct json_key pull_keys[] = {
	COMMON_KEYS,
	{ "reference", JSON_STRING, true },
	{ "have", JSON_STRING },
	{ "plain_http", JSON_BOOL },
	{ "credentials", JSON_STRING_MAP },
	{ NULL },
};

static const struct json_key download_keys[] = {
	COMMON_KEYS,
	{ "files", JSON_OBJECTS, true },
	{ NULL },
};

static const struct job_verb verbs[] = {
	{ "pull", pull_keys, pull },
	{ "download", download_keys, download },
	{ NULL },
};

int main(int argc, char **argv)
{
	return job_main(argc, argv, verbs);
}
