/* Reads the hostile value of a WWW-Authenticate header, as RFC 9110 section 11.6.1 gives it. */
#pragma once

#include "common/json.h"

/* The parameters of the first challenge with this scheme, by lower-case name; or NULL. */
json_object *challenge_find(const char *header, const char *scheme);
