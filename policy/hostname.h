/* Host names, and patterns that stand for hosts. It trusts no text, and resolves nothing. */
#pragma once

#include "policy/address.h"

#define HOSTNAME_SIZE 254 /* with the NUL */

/*
 * The normal form of a name (lower case, no final dot) or of an address (no brackets). False for
 * anything else, and for what some resolver would read as a number, such as 0x7f.1 or 2130706433.
 */
bool hostname_normalise(const char *text, char out[HOSTNAME_SIZE]);

struct host_pattern {
	/* Normal: "example.com", "*.example.com", "*" for every name, an address or a range. */
	char *text;
	bool numeric;
	struct address_range range; /* if numeric */
};

/* The caller frees out->text. */
int host_pattern_parse(const char *text, struct host_pattern *out, struct error *err);
/* For one normal name or address. It borrows the text. */
struct host_pattern host_pattern_of(const char *host);
/* Whether `outer` stands for every host that `inner` does. A name never covers an address. */
bool host_pattern_covers(const struct host_pattern *outer, const struct host_pattern *inner);
bool host_pattern_is_single(const struct host_pattern *pattern);
