#include "images/platform.h"

#define LISTED_MAX 400 /* bytes of names in an error */

void platform_list(struct buf *listed, const char *name)
{
	if (listed->length < LISTED_MAX)
		buf_printf(listed, "%s%s", listed->length ? ", " : "", name);
}

int platform_refuse(const char *found, struct error *err)
{
	error_set(err, EINVAL, "the image is for %s, not " PLATFORM_OS "/" PLATFORM_ARCHITECTURE,
		  found);
	return error_hint(err, "pull or build it with --platform " PLATFORM_OS
			       "/" PLATFORM_ARCHITECTURE);
}

bool platform_suits(json_object *descriptor, struct buf *others)
{
	json_object *platform = json_get(descriptor, "platform");
	const char *os = json_get_string(platform, "os", PLATFORM_OS);
	const char *architecture = json_get_string(platform, "architecture", PLATFORM_ARCHITECTURE);

	if (streq(os, PLATFORM_OS) && streq(architecture, PLATFORM_ARCHITECTURE))
		return true;

	autofree char *name = xasprintf("%s/%s", os, architecture);
	if (!streq(os, "unknown")) /* an attestation */
		platform_list(others, name);
	return false;
}

/* Prefers the baseline of the architecture, which every CPU runs. */
json_object *platform_choose(json_object *descriptors, struct buf *others)
{
	json_object *first = NULL;

	JSON_FOREACH(item, descriptors) {
		if (!platform_suits(item.value, others))
			continue;
		if (streq(json_get_string(json_get(item.value, "platform"), "variant", "v1"), "v1"))
			return item.value;
		first = first ?: item.value;
	}
	return first;
}

int platform_check_config(json_object *document, struct error *err)
{
	const char *os = json_get_string(document, "os", "");
	const char *architecture = json_get_string(document, "architecture", "");

	if ((*os && !streq(os, PLATFORM_OS)) ||
	    (*architecture && !streq(architecture, PLATFORM_ARCHITECTURE))) {
		autofree char *platform = xasprintf("%s/%s", os, architecture);

		return platform_refuse(platform, err);
	}
	if (!json_get(document, "rootfs"))
		return error_set(err, EINVAL,
				 "it is not a container image: its config has no rootfs");
	return 0;
}
