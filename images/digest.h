/* SHA-256 digests, in the form that OCI writes them. */
#pragma once

#include "common/error.h"

struct digest {
	char text[sizeof "sha256:" + 64];
};

struct digest digest_of(const void *data, size_t size);
/* Accepts "sha256:" and 64 lower-case digits. */
bool digest_parse(const char *text, struct digest *out);

static inline const char *digest_hex(const struct digest *digest)
{
	return digest->text + strlen("sha256:");
}
