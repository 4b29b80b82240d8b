/* Base64 with padding, as in RFC 4648. It is not OpenSSL's, which jailed programs do without. */
#pragma once

#include "common/buf.h"

NEVER_NULL char *base64_encode(const void *data, size_t size);
/* Adds to `out`. Line ends are skipped; anything else that is not base64 is refused. */
bool base64_decode(const char *text, size_t length, struct buf *out);
