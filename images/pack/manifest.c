#include "images/pack/manifest.h"

#include <stdio.h>

#include "common/strv.h"
#include "images/pack/limit.h"
#include "images/platform.h"

/* How well one of an image's names fits the name that was asked for. */
enum fit {
	FIT_NONE,
	FIT_TAG,
	FIT_REPOSITORY,
	FIT_END, /* all but a registry in front */
	FIT_WHOLE,
};

/* Each image has an identity, because a layout lists it once for each of its names. */
struct choice {
	const struct image_name *wanted;
	enum fit fit;
	const char *identity; /* of the first image with the best fit */
	bool tied;
	struct buf listed;
};

static void choice_free(struct choice *choice)
{
	buf_free(&choice->listed);
}

static size_t repository_length(const struct image_name *name)
{
	const char *tag = image_name_tag(name);

	return strlen(name->text) - (streq(tag, "latest") ? 0 : strlen(tag) + 1);
}

static bool ends_with_path(const char *text, size_t length, const char *end, size_t end_length)
{
	return length >= end_length && memcmp(text + length - end_length, end, end_length) == 0 &&
	       (length == end_length || text[length - end_length - 1] == '/');
}

static enum fit fit_of(const struct image_name *wanted, const char *label)
{
	const char *tag = image_name_tag(wanted);
	struct image_name name;
	struct error ignored;

	if (image_name_parse(label, &name, &ignored) < 0)
		return streq(label, tag) ? FIT_TAG : FIT_NONE;
	if (streq(name.text, wanted->text))
		return FIT_WHOLE;
	if (ends_with_path(name.text, strlen(name.text), wanted->text, strlen(wanted->text)))
		return FIT_END;
	if (streq(tag, "latest") &&
	    ends_with_path(name.text, repository_length(&name), wanted->text, strlen(wanted->text)))
		return FIT_REPOSITORY;
	/* An image that merely has no tag is not the one that was asked for. */
	if (streq(label, tag) || (!streq(tag, "latest") && streq(image_name_tag(&name), tag)))
		return FIT_TAG;
	return FIT_NONE;
}

static void offer(struct choice *choice, const char *identity, const char *label)
{
	enum fit fit = fit_of(choice->wanted, label);

	platform_list(&choice->listed, label);
	if (!choice->identity || fit > choice->fit) {
		choice->fit = fit;
		choice->identity = identity;
		choice->tied = false;
	} else if (fit == choice->fit && !streq(identity, choice->identity)) {
		choice->tied = true;
	}
}

static int check_choice(struct choice *choice, struct error *err)
{
	if (!choice->tied)
		return 0;
	error_set(err, EINVAL, "it holds several images, and the name %s does not choose one: %s",
		  choice->wanted->text, buf_text(&choice->listed));
	return error_hint(err, "import it under one of those names, or with one of those tags");
}

static int read_members(json_object *config, json_object *layers,
			int (*parse)(json_object *, struct member *, struct error *),
			struct manifest *out, struct error *err)
{
	if (json_length(layers) > IMAGE_MAX_LAYERS)
		return error_set(err, EFBIG, "it has %zu layers, and the limit is %d",
				 json_length(layers), IMAGE_MAX_LAYERS);
	out->layer_count = 0;
	JSON_FOREACH(layer, layers)
		if (parse(layer.value, &out->layers[out->layer_count++], err) < 0)
			return -err->code;
	return parse(config, &out->config, err);
}

/* Docker's manifest.json, as an array; NULL if the file is missing or is something else. */
static json_object *load_saved(const struct layout *layout)
{
	autojson json_object *wrapped = NULL;
	autobuf struct buf text = { 0 };
	struct error ignored;

	buf_add_text(&text, "{\"images\":");
	if (layout_read(layout, &(struct member){ "manifest.json" }, &text, &ignored) < 0)
		return NULL;
	buf_add_text(&text, "}");
	if (json_parse(text.data, text.length, &wrapped, &ignored) < 0)
		return NULL;

	json_object *images = json_get(wrapped, "images");
	if (json_length(images) == 0 ||
	    !json_get_string(json_object_array_get_idx(images, 0), "Config", NULL))
		return NULL;
	return json_object_get(images);
}

/* Docker gives paths. Those of blobs and of configs spell a digest; those of old layers do not. */
static int parse_saved_path(json_object *value, struct member *out, struct error *err)
{
	const char *path =
		json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";

	if (!*path || strlen(path) >= sizeof out->path)
		return error_set(err, EINVAL, "manifest.json: \"%s\" is not a file's name", path);
	*out = (struct member){ 0 };
	snprintf(out->path, sizeof out->path, "%s", path);

	const char *hex =
		after_prefix(path, "blobs/sha256/") ?: after_prefix(path, "sha256:") ?: path;
	const char *dot = strchrnul(hex, '.');
	autofree char *text = xasprintf("sha256:%.*s", (int)(dot - hex), hex);

	if (!*dot || streq(dot, ".json"))
		digest_parse(text, &out->digest);
	return 0;
}

static int find_saved(json_object *images, struct choice *choice, struct manifest *out,
		      struct error *err)
{
	json_object *chosen = NULL;

	JSON_FOREACH(image, images) {
		const char *identity = json_get_string(image.value, "Config", "");
		autostrv char **tags = json_get_strv(image.value, "RepoTags");

		if (strv_length(tags) == 0)
			offer(choice, identity, "(no name)");
		STRV_FOREACH(tag, tags)
			offer(choice, identity, *tag);
		if (choice->identity == identity)
			chosen = image.value;
	}
	if (check_choice(choice, err) < 0)
		return -err->code;
	return read_members(json_get(chosen, "Config"), json_get(chosen, "Layers"),
			    parse_saved_path, out, err);
}

static int parse_digest(const char *digest, struct member *out, struct error *err)
{
	if (!digest_parse(digest, &out->digest))
		return error_set(err, EINVAL, "\"%s\" is not a SHA-256 digest", digest);
	snprintf(out->path, sizeof out->path, "blobs/sha256/%s", digest_hex(&out->digest));
	return 0;
}

static int parse_descriptor(json_object *descriptor, struct member *out, struct error *err)
{
	return parse_digest(json_get_string(descriptor, "digest", ""), out, err);
}

static json_object *choose_named(json_object *descriptors, struct choice *choice,
				 struct buf *others)
{
	json_object *chosen = NULL;

	JSON_FOREACH(item, descriptors) {
		json_object *annotations = json_get(item.value, "annotations");
		const char *identity = json_get_string(item.value, "digest", "");
		const char *tag = json_get_string(annotations, "org.opencontainers.image.ref.name",
						  "(no name)");

		if (!platform_suits(item.value, others))
			continue;
		offer(choice, identity,
		      json_get_string(annotations, "io.containerd.image.name", tag));
		if (choice->identity == identity)
			chosen = item.value;
	}
	return chosen;
}

/* Only index.json, at depth 0, gives names to choose by. */
static int descend(const struct layout *layout, struct member member, int depth,
		   struct choice *choice, struct manifest *out, struct error *err)
{
	for (; depth <= LIMIT_INDEX_DEPTH; depth++) {
		autojson json_object *document = NULL;
		autobuf struct buf others = { 0 };

		if (layout_read_json(layout, &member, &document, err) < 0)
			return -err->code;
		if (json_get(document, "config"))
			return read_members(json_get(document, "config"),
					    json_get(document, "layers"), parse_descriptor, out,
					    err);

		json_object *descriptors = json_get(document, "manifests");
		json_object *next = depth == 0 ? choose_named(descriptors, choice, &others)
					       : platform_choose(descriptors, &others);

		if (!next && others.length > 0)
			return platform_refuse(buf_text(&others), err);
		if (!next)
			return error_set(err, EINVAL, "%s lists no image", member.path);
		if (check_choice(choice, err) < 0 || parse_descriptor(next, &member, err) < 0)
			return -err->code;
	}
	return error_set(err, EINVAL, "its indexes are nested deeper than the limit of %d",
			 LIMIT_INDEX_DEPTH);
}

bool manifest_present(const struct layout *layout)
{
	autojson json_object *saved = load_saved(layout);

	return saved || layout_has(layout, "oci-layout") ||
	       (layout_has(layout, "manifest.json") && layout_has(layout, "repositories"));
}

int manifest_find(const struct layout *layout, const struct image_name *name, struct manifest *out,
		  struct error *err)
{
	CLEANUP(choice_free) struct choice choice = { name };
	autojson json_object *saved = load_saved(layout);

	/* Where there are both, Docker's list has only the platforms whose blobs are present. */
	if (saved)
		return find_saved(saved, &choice, out, err);
	if (!layout_has(layout, "oci-layout"))
		return error_set(err, EINVAL, "manifest.json is damaged, or lists no image");
	return descend(layout, (struct member){ "index.json" }, 0, &choice, out, err);
}

int manifest_find_digest(const struct layout *layout, const char *digest, struct manifest *out,
			 struct error *err)
{
	struct member member;

	if (parse_digest(digest, &member, err) < 0)
		return -err->code;
	return descend(layout, member, 1, &(struct choice){ 0 }, out, err);
}
