/*
 * The sandbox's secrets, and their way into a request's headers. It trusts the shim, which says
 * which of them a request may have, and nothing in a header.
 */
#pragma once

#include "runtime/http/redact.h"

/* An empty value revokes. Whatever value the slot had stays among secret_swaps. */
void secret_set(unsigned slot, const char *placeholder, const char *value);
/* Every value that there has been. */
const struct swaps *secret_swaps(void);

/* The slots whose placeholders are in a header's value, or inside its Basic credentials. */
uint64_t secret_find(const char *value);
/*
 * Returns the header's value with these slots' secrets put in. Credentials that it encodes are
 * added to `made`, to be turned back into the guest's own.
 */
NEVER_NULL char *secret_insert(const char *value, uint64_t slots, struct swaps *made);
