/* Where an image's name leads in a registry, by the rules that Docker and Podman share. */
#pragma once

#include "images/name.h"

#define REFERENCE_HUB "docker.io"

struct image_reference {
	struct image_name name;        /* in the store: as it was asked for */
	char host[IMAGE_NAME_MAX + 1]; /* with any port */
	char repository[IMAGE_NAME_MAX + 16];
	char version[IMAGE_NAME_MAX + 1]; /* a tag or a digest */
	bool pinned;                      /* it is a digest */
};

/*
 * `registry`, which may be NULL, stands in for a host that the name leaves out. -ENOENT if neither
 * names one.
 */
int image_reference_parse(const char *text, const char *registry, struct image_reference *out,
			  struct error *err);
int image_reference_check_host(const char *host, struct error *err);
/* Whether a HOST[:PORT] is this machine by its very name. */
bool image_reference_is_loopback(const char *host);
