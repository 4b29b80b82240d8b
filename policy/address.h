/* IP addresses and ranges, and which of them are not public. It trusts no text. */
#pragma once

#include <netinet/in.h>

#include "common/error.h"

/* An IPv4 address is held as ::ffff:a.b.c.d, so that its two spellings are one address. */
struct address {
	uint8_t bytes[16];
};

#define ADDRESS_BITS 128
#define ADDRESS_V4_PREFIX 96

/* A range holds addresses of one family only: ::/0 holds no IPv4 address. */
struct address_range {
	struct address base;
	unsigned bits; /* out of ADDRESS_BITS, for IPv4 too */
};

struct address_text {
	char text[INET6_ADDRSTRLEN + sizeof "/128"];
};

/* Four decimal parts, or IPv6 with no brackets and no zone. */
bool address_parse(const char *text, struct address *out);
/* False for a family other than AF_INET and AF_INET6. */
bool address_from_socket(const struct sockaddr *socket_address, struct address *out);
/* Returns the length of what it wrote. */
socklen_t address_to_socket(const struct address *address, uint16_t port,
			    struct sockaddr_storage *out);
struct address_text address_format(const struct address *address);
bool address_is_v4(const struct address *address);
bool address_is_loopback(const struct address *address);
bool address_is_multicast(const struct address *address);
bool address_equal(const struct address *a, const struct address *b);
/* The IPv4 address inside an IPv4-compatible, NAT64, 6to4 or Teredo one; else the address itself.
 */
struct address address_unwrap(const struct address *address);

/* ADDRESS or ADDRESS/BITS. */
int address_range_parse(const char *text, struct address_range *out, struct error *err);
struct address_text address_range_format(const struct address_range *range);
struct address_range address_range_of(const struct address *address, unsigned bits);
bool address_range_holds(const struct address_range *range, const struct address *address);

enum address_class {
	ADDRESS_PUBLIC,
	ADDRESS_PRIVATE, /* some other machine that is not on the internet */
	ADDRESS_LOCAL,   /* this machine, its link, or its cloud's metadata service */
};

struct address_block {
	enum address_class class;
	const char *what; /* such as "loopback" */
	unsigned bits;    /* a range that is wider than this does not single the block out */
};

struct address_block address_classify(const struct address *address);
/* Whether the range holds the address on purpose: 10.0.0.0/8 names 10.1.2.3; 0.0.0.0/0 does not. */
bool address_range_names(const struct address_range *range, const struct address *address);
