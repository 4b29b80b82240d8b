/*
 * The guest's resolver. It asks nobody: every name gets a made-up address, which stands for the
 * name when a flow is opened to it.
 */
#pragma once

#include "common/buf.h"
#include "images/guest/init/net/address.h"

/* A name keeps its address until this many others have been given one. */
#define DNS_MAX_NAMES 16384
#define DNS_MAX_REPLY 512

/* Returns the size of the reply, or 0 if the query deserves none. */
size_t dns_answer(const uint8_t *query, size_t size, uint8_t reply[DNS_MAX_REPLY]);

/* Adds the names that have addresses to `out`, and gives a new resolver the same. */
void dns_save(struct buf *out);
void dns_load(char *saved);

bool dns_is_made_up(const struct in6_addr *address);
/* NULL if the address stands for no name. */
const char *dns_name_of(const struct in6_addr *address);
