#include "policy/node_images.h"

#include "common/strv.h"
#include "common/text.h"
#include "policy/config.h"
#include "policy/rules.h"

const struct json_key node_image_keys[] = {
	{ "allowed", JSON_ANY },
	{ "quota", JSON_ANY },
	{ NULL },
};

static bool is_digest(const char *text)
{
	const char *hex = text ? after_prefix(text, "sha256:") : NULL;
	unsigned char sum[32];

	return hex && strlen(hex) == 2 * sizeof sum && text_from_hex(hex, sum, sizeof sum);
}

static int read_allowed(json_object *section, struct node_images *out, struct error *err)
{
	json_object *list;

	if (config_get_list(section, "allowed", &list, err) < 0)
		return -err->code;
	if (!list && json_object_object_get_ex(section, "allowed", NULL)) {
		error_set(err, EINVAL, "null could mean no image or every image");
		error_hint(err, "write [] for none, or leave the key out for all");
		return config_blame_key(section, "allowed", err);
	}
	if (json_length(list) > NODE_MAX_IMAGES) {
		error_set(err, E2BIG, "more than the limit of %d images", NODE_MAX_IMAGES);
		return config_blame_key(section, "allowed", err);
	}
	JSON_FOREACH(item, list) {
		if (is_digest(config_string(item.value)))
			continue;
		error_set(err, EINVAL, "%.100s is not an image's digest", json_text(item.value));
		error_hint(err, "write \"sha256:\" and 64 lower-case digits, as in the \"digest\" "
				"of: sandboxctl image inspect NAME");
		return config_blame_item(&item, err);
	}
	out->limited = list != NULL;
	out->allowed = json_get_strv(section, "allowed");
	return 0;
}

int node_images_from_json(json_object *section, struct node_images *out, struct error *err)
{
	*out = (struct node_images){ 0 };
	if (section && (config_check_keys(section, node_image_keys, err) < 0 ||
			read_allowed(section, out, err) < 0 ||
			quantity_from_json(&quantity_size, section, "quota", &out->quota, err) < 0))
		return -err->code;
	return 0;
}

json_object *node_images_to_json(const struct node_images *images)
{
	if (!images->limited && !images->quota)
		return NULL;

	json_object *section = json_object_new_object();
	json_object *allowed = images->limited ? json_set_array(section, "allowed") : NULL;

	STRV_FOREACH(digest, images->allowed)
		json_object_array_add(allowed, json_object_new_string(*digest));
	json_set(section, "quota", quantity_to_json(&quantity_size, images->quota));
	return section;
}

void node_images_free(struct node_images *images)
{
	strv_free(&images->allowed);
}

uint64_t node_policy_image_quota(const struct node_policy *node)
{
	return node->images.quota;
}

int policy_admit_image(const struct node_policy *node, const char *digest, struct error *err)
{
	if (!node->images.limited || (digest && strv_contains(node->images.allowed, digest)))
		return 0;
	if (!digest) {
		error_set(err, EPERM,
			  "the node policy allows only listed images, and this root has no digest");
		return error_hint(err, "ask for a verified root, and list its digest in %s",
				  node->file);
	}
	error_set(err, EPERM, "the node policy does not allow the image %s", digest);
	return error_hint(err, "add that digest to \"images\": {\"allowed\": [...]} in %s",
			  node->file);
}
