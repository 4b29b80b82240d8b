#include "images/reference.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "common/units.h"

/* The length of the first part, if that is a host and not a folder of the registry's. */
static size_t host_length(const char *name)
{
	size_t length = strcspn(name, "/");

	return name[length] && (strcspn(name, ".:") < length || after_prefix(name, "localhost/"))
		       ? length
		       : 0;
}

int image_reference_check_host(const char *host, struct error *err)
{
	autofree char *sample = xasprintf("%s/a", host);
	const char *colon = strchr(host, ':');
	struct image_name name;
	uint64_t port = 1;

	if (image_name_parse(sample, &name, err) == 0 && host_length(sample) == strlen(host) &&
	    (!colon || units_parse_uint(colon + 1, UINT16_MAX, &port)) && port > 0)
		return 0;
	error_set(err, EINVAL, "\"%s\" is not a registry's host", host);
	return error_hint(err, "write HOST or HOST:PORT in lower case, with no scheme or path, as "
			       "in " REFERENCE_HUB);
}

bool image_reference_is_loopback(const char *host)
{
	autofree char *bare = xstrndup(host, strcspn(host, ":"));
	struct in_addr address;

	return streq(bare, "localhost") ||
	       (inet_pton(AF_INET, bare, &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

int image_reference_parse(const char *text, const char *registry, struct image_reference *out,
			  struct error *err)
{
	if (image_name_parse(text, &out->name, err) < 0)
		return -err->code;

	size_t length = host_length(out->name.text);
	if (!length && !registry) {
		error_set(err, ENOENT, "the name %s has no registry in it", text);
		return error_hint(err,
				  "write one in front, as in " REFERENCE_HUB
				  "/%s, or set a default: "
				  "sandboxctl setup --registry " REFERENCE_HUB,
				  text);
	}
	autofree char *host = length ? xstrndup(out->name.text, length) : xstrdup(registry);
	if (image_reference_check_host(host, err) < 0)
		return -err->code;

	const char *path = out->name.text + length + (length > 0);
	const char *digest = image_name_digest(&out->name);
	bool hub = streq(host, REFERENCE_HUB) || streq(host, "index." REFERENCE_HUB);

	snprintf(out->host, sizeof out->host, "%s", hub ? REFERENCE_HUB : host);
	snprintf(out->repository, sizeof out->repository, "%s%.*s",
		 hub && !strchr(path, '/') ? "library/" : "", (int)strcspn(path, ":@"), path);
	snprintf(out->version, sizeof out->version, "%s", digest ?: image_name_tag(&out->name));
	out->pinned = digest != NULL;
	return 0;
}
