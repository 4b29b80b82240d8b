#include "images/pull/registry.h"

#include "common/units.h"
#include "images/pack/limit.h"
#include "images/platform.h"
#include "images/pull/fetch.h"
#include "images/reference.h"
#include "images/store.h"

#define HUB_HOST "registry-1.docker.io"
#define MANIFEST_TYPES                                                \
	"application/vnd.oci.image.index.v1+json, "                   \
	"application/vnd.oci.image.manifest.v1+json, "                \
	"application/vnd.docker.distribution.manifest.list.v2+json, " \
	"application/vnd.docker.distribution.manifest.v2+json"

struct pull {
	struct image_reference reference;
	char *registry; /* its URL */
	struct login login;
	CURL *curl;
	struct downloads *downloads;
	uint64_t limit; /* on all layers together */
};

static void pull_free(struct pull *pull)
{
	web_close(&pull->curl);
	free(pull->login.authorization);
	free(pull->registry);
}

static void choose_scheme(struct pull *pull, const char *scheme)
{
	const char *host = pull->reference.host;

	free(pull->registry);
	pull->registry = xasprintf("%s://%s", scheme, streq(host, REFERENCE_HUB) ? HUB_HOST : host);
	pull->login.registry = pull->registry;
}

static char *url_of(const struct pull *pull, const char *kind, const char *version)
{
	return xasprintf("%s/v2/%s/%s/%s", pull->registry, pull->reference.repository, kind,
			 version);
}

static int get_manifest(struct pull *pull, const char *version, struct digest *digest,
			json_object **out, struct error *err)
{
	autofree char *url = url_of(pull, "manifests", version);
	const struct web_request request = { url, .accept = MANIFEST_TYPES, .named = url,
					     .limit = LIMIT_DOCUMENT };
	CLEANUP(web_reply_free) struct web_reply reply = { 0 };

	if (fetch_run(pull->curl, &request, &pull->login, &reply, err) < 0)
		return -err->code;

	const char *text = buf_text(&reply.body);
	if (json_parse(text, reply.body.length, out, err) < 0) {
		error_wrap(err, "the manifest");
		return error_hint(err, "is %s a registry, and is no portal or proxy in the way?",
				  pull->reference.host);
	}
	/* Such a manifest's digest is not that of its bytes. */
	if (json_get_int(*out, "schemaVersion", 2) == 1) {
		error_set(err, ENOTSUP, "its manifest is in Docker's retired schema 1");
		return error_hint(err, "push it again with a current engine");
	}

	/* The header counts only when we have no digest of our own to go by. */
	const char *expected = image_name_is_digest(version) ? version : reply.digest ?: "";
	*digest = digest_of(text, reply.body.length);
	if (image_name_is_digest(expected) && !streq(expected, digest->text))
		return error_set(err, EBADMSG, "its manifest's digest is %s and should be %s",
				 digest->text, expected);
	if (json_get(*out, "manifests") && (json_get(*out, "config") || json_get(*out, "layers")))
		return error_set(err, EINVAL, "its manifest is an index and an image at once");
	return file_replace(pull->downloads->blobs, digest_hex(digest), text, reply.body.length,
			    FILE_VOLATILE, err);
}

static int read_digest(json_object *descriptor, struct digest *out, struct error *err)
{
	const char *text = json_get_string(descriptor, "digest", "");

	return digest_parse(text, out)
		       ? 0
		       : error_set(err, EINVAL, "\"%.200s\" is not a SHA-256 digest", text);
}

/* Replaces an index with the manifest that it gives for our platform. */
static int descend(struct pull *pull, json_object **document, struct error *err)
{
	for (int depth = 1; !json_get(*document, "config"); depth++) {
		autobuf struct buf others = { 0 };
		json_object *next = platform_choose(json_get(*document, "manifests"), &others);
		struct digest wanted, found;

		if (!next && others.length > 0)
			return platform_refuse(buf_text(&others), err);
		if (!next)
			return error_set(err, EINVAL, "its manifest lists no image");
		if (depth == LIMIT_INDEX_DEPTH)
			return error_set(err, EINVAL,
					 "its indexes are nested deeper than the limit of %d",
					 LIMIT_INDEX_DEPTH);
		if (read_digest(next, &wanted, err) < 0)
			return -err->code;
		json_free(document);
		if (get_manifest(pull, wanted.text, &found, document, err) < 0)
			return -err->code;
	}
	return 0;
}

/* Adds its size to `used`. A descriptor's own "urls" are never followed. */
static int add_blob(struct pull *pull, json_object *descriptor, const char *what, uint64_t limit,
		    uint64_t *used, struct error *err)
{
	int64_t size = json_get_int(descriptor, "size", -1);
	struct digest digest;

	if (read_digest(descriptor, &digest, err) < 0)
		return -err->code;
	if (size < 0)
		return error_set(err, EINVAL, "its manifest gives no size for %s", digest.text);
	if ((uint64_t)size > limit - *used)
		return error_set(err, EFBIG, "its %s data is larger than the %s of %s", what,
				 limit == pull->limit && limit < LIMIT_STORED ? "store's quota"
									      : "limit",
				 units_size(limit).text);
	*used += size;
	downloads_add(pull->downloads,
		      (struct download){ url_of(pull, "blobs", digest.text),
					 xasprintf("%s %s", what, digest.text), digest, size });
	return 0;
}

/* The config comes first, so that no layer is fetched for an image that cannot run here. */
static int get_config(struct pull *pull, json_object *descriptor, struct error *err)
{
	autojson json_object *config = NULL;
	struct digest digest;

	if (read_digest(descriptor, &digest, err) < 0 ||
	    add_blob(pull, descriptor, "config", LIMIT_DOCUMENT, &(uint64_t){ 0 }, err) < 0 ||
	    downloads_run(pull->downloads, &pull->login, pull->curl, err) < 0)
		return -err->code;
	if (json_load(pull->downloads->blobs, digest_hex(&digest), LIMIT_DOCUMENT, &config, err) <
	    0)
		return error_wrap(err, "its config");
	return platform_check_config(config, err);
}

static int get_layers(struct pull *pull, json_object *layers, struct error *err)
{
	uint64_t used = 0;

	if (json_length(layers) > IMAGE_MAX_LAYERS)
		return error_set(err, EFBIG, "it has %zu layers, and the limit is %d",
				 json_length(layers), IMAGE_MAX_LAYERS);
	JSON_FOREACH(layer, layers)
		if (add_blob(pull, layer.value, "layer", pull->limit, &used, err) < 0)
			return -err->code;
	return downloads_run(pull->downloads, &pull->login, pull->curl, err);
}

int registry_pull(json_object *request, struct downloads *downloads, json_object *result,
		  struct error *err)
{
	CLEANUP(pull_free)
	struct pull pull = {
		.login = { .repository = pull.reference.repository,
			   .credentials = json_get(request, "credentials"),
			   .lock = PTHREAD_MUTEX_INITIALIZER },
		.curl = web_open(),
		.downloads = downloads,
		.limit = MIN((uint64_t)json_get_int(request, "quota", 0) ?: LIMIT_STORED,
			     LIMIT_STORED),
	};
	const char *version = pull.reference.version;
	autojson json_object *manifest = NULL;
	struct digest digest;

	if (image_reference_parse(json_get_string(request, "reference", ""), NULL, &pull.reference,
				  err) < 0)
		return -err->code;
	choose_scheme(&pull, json_get_bool(request, "plain_http") ? "http" : "https");

	int found = get_manifest(&pull, version, &digest, &manifest, err);
	if (found == -EPROTO && image_reference_is_loopback(pull.reference.host)) {
		choose_scheme(&pull, "http");
		found = get_manifest(&pull, version, &digest, &manifest, err);
	}
	if (found == -EPROTO)
		return error_hint(err,
				  "if it has no TLS, and you trust the network, add --plain-http");
	if (found < 0)
		return found;

	json_set_string(result, "digest", digest.text);
	if (streq(digest.text, json_get_string(request, "have", "")))
		return 0;
	if (descend(&pull, &manifest, err) < 0 ||
	    get_config(&pull, json_get(manifest, "config"), err) < 0)
		return -err->code;
	return get_layers(&pull, json_get(manifest, "layers"), err);
}
