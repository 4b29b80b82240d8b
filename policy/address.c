#include "policy/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "common/units.h"

#define V4(a, b, c, d, bits)                                                      \
	{                                                                         \
		{ { [10] = 0xff, 0xff, a, b, c, d } }, ADDRESS_V4_PREFIX + (bits) \
	}
#define V6(bits, ...)                     \
	{                                 \
		{ { __VA_ARGS__ } }, bits \
	}

/* The first that holds an address decides, so each comes before those that hold it. */
static const struct {
	struct address_range range;
	enum address_class class;
	const char *what;
} blocks[] = {
	{ V4(169, 254, 169, 254, 32), ADDRESS_LOCAL, "cloud metadata" },
	{ V4(100, 100, 100, 200, 32), ADDRESS_LOCAL, "cloud metadata" },
	{ V4(168, 63, 129, 16, 32), ADDRESS_LOCAL, "cloud metadata" },
	{ V4(192, 0, 0, 192, 32), ADDRESS_LOCAL, "cloud metadata" },
	{ V4(0, 0, 0, 0, 8), ADDRESS_LOCAL, "unspecified" },
	{ V4(127, 0, 0, 0, 8), ADDRESS_LOCAL, "loopback" },
	{ V4(169, 254, 0, 0, 16), ADDRESS_LOCAL, "link-local" },
	{ V4(224, 0, 0, 0, 4), ADDRESS_LOCAL, "multicast" },
	{ V4(255, 255, 255, 255, 32), ADDRESS_LOCAL, "broadcast" },
	{ V4(10, 0, 0, 0, 8), ADDRESS_PRIVATE, "private" },
	{ V4(172, 16, 0, 0, 12), ADDRESS_PRIVATE, "private" },
	{ V4(192, 168, 0, 0, 16), ADDRESS_PRIVATE, "private" },
	{ V4(100, 64, 0, 0, 10), ADDRESS_PRIVATE, "carrier-grade NAT" },
	{ V4(192, 0, 2, 0, 24), ADDRESS_PRIVATE, "documentation" },
	{ V4(198, 51, 100, 0, 24), ADDRESS_PRIVATE, "documentation" },
	{ V4(203, 0, 113, 0, 24), ADDRESS_PRIVATE, "documentation" },
	{ V4(198, 18, 0, 0, 15), ADDRESS_PRIVATE, "benchmarking" },
	{ V4(192, 0, 0, 0, 24), ADDRESS_PRIVATE, "reserved" },
	{ V4(192, 88, 99, 0, 24), ADDRESS_PRIVATE, "reserved" },
	{ V4(240, 0, 0, 0, 4), ADDRESS_PRIVATE, "reserved" },
	{ V4(0, 0, 0, 0, 0), ADDRESS_PUBLIC, "public" },

	{ V6(128, 0xfd, 0, 0x0e, 0xc2, [14] = 2, 0x54), ADDRESS_LOCAL, "cloud metadata" },
	{ V6(128, 0xfd, 0x20, 0, 0xce, [14] = 2, 0x54), ADDRESS_LOCAL, "cloud metadata" },
	{ V6(128, 0), ADDRESS_LOCAL, "unspecified" },
	{ V6(128, [15] = 1), ADDRESS_LOCAL, "loopback" },
	{ V6(10, 0xfe, 0x80), ADDRESS_LOCAL, "link-local" },
	{ V6(8, 0xff), ADDRESS_LOCAL, "multicast" },
	/* Where its IPv4 address lies is each site's choice, so it could be any of the above. */
	{ V6(48, 0, 0x64, 0xff, 0x9b, 0, 1), ADDRESS_LOCAL, "site NAT64" },
	{ V6(7, 0xfc), ADDRESS_PRIVATE, "private" },
	{ V6(10, 0xfe, 0xc0), ADDRESS_PRIVATE, "site-local" },
	{ V6(32, 0x20, 0x01, 0x0d, 0xb8), ADDRESS_PRIVATE, "documentation" },
	{ V6(20, 0x3f, 0xff), ADDRESS_PRIVATE, "documentation" },
	{ V6(48, 0x20, 0x01, 0, 2), ADDRESS_PRIVATE, "benchmarking" },
	{ V6(23, 0x20, 0x01), ADDRESS_PRIVATE, "reserved" },
	{ V6(3, 0x20), ADDRESS_PUBLIC, "public" },
};

static const struct address_range v4_range = V4(0, 0, 0, 0, 0);
static const struct address_range teredo = V6(32, 0x20, 0x01, 0, 0);

/* IPv6 addresses that lead to an IPv4 one. */
static const struct {
	struct address_range range;
	uint8_t offset;
	uint8_t flip;
} wrappers[] = {
	{ V6(96, 0), 12 },                   /* IPv4-compatible */
	{ V6(96, [8] = 0xff, 0xff), 12 },    /* IPv4-translated */
	{ V6(96, 0, 0x64, 0xff, 0x9b), 12 }, /* NAT64 */
	{ V6(16, 0x20, 0x02), 2 },           /* 6to4 */
	{ V6(32, 0x20, 0x01), 12, 0xff },    /* Teredo's client */
};

static struct address from_v4(const void *bytes, uint8_t flip)
{
	struct address address = v4_range.base;

	for (size_t i = 0; i < 4; i++)
		address.bytes[12 + i] = ((const uint8_t *)bytes)[i] ^ flip;
	return address;
}

bool address_parse(const char *text, struct address *out)
{
	struct in_addr v4;

	if (inet_pton(AF_INET, text, &v4) != 1)
		return inet_pton(AF_INET6, text, out->bytes) == 1;
	*out = from_v4(&v4, 0);
	return true;
}

bool address_from_socket(const struct sockaddr *socket_address, struct address *out)
{
	if (socket_address->sa_family == AF_INET)
		*out = from_v4(&((const struct sockaddr_in *)socket_address)->sin_addr, 0);
	else if (socket_address->sa_family == AF_INET6)
		memcpy(out, &((const struct sockaddr_in6 *)socket_address)->sin6_addr, sizeof *out);
	else
		return false;
	return true;
}

socklen_t address_to_socket(const struct address *address, uint16_t port,
			    struct sockaddr_storage *out)
{
	struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
	socklen_t length = address_is_v4(address) ? sizeof v4 : sizeof v6;

	memcpy(&v4.sin_addr, address->bytes + 12, sizeof v4.sin_addr);
	memcpy(&v6.sin6_addr, address->bytes, sizeof v6.sin6_addr);
	*out = (struct sockaddr_storage){ 0 };
	memcpy(out, address_is_v4(address) ? (void *)&v4 : (void *)&v6, length);
	return length;
}

struct address_text address_format(const struct address *address)
{
	struct address_text out;

	if (address_is_v4(address))
		inet_ntop(AF_INET, address->bytes + 12, out.text, sizeof out.text);
	else
		inet_ntop(AF_INET6, address->bytes, out.text, sizeof out.text);
	return out;
}

bool address_is_loopback(const struct address *address)
{
	return address_is_v4(address)
		       ? address->bytes[ADDRESS_V4_PREFIX / 8] == IN_LOOPBACKNET
		       : memcmp(address->bytes, &in6addr_loopback, sizeof address->bytes) == 0;
}

bool address_is_multicast(const struct address *address)
{
	return address_is_v4(address)
		       ? IN_MULTICAST((uint32_t)address->bytes[ADDRESS_V4_PREFIX / 8] << 24)
		       : address->bytes[0] == UINT8_MAX;
}

struct address address_unwrap(const struct address *address)
{
	static const struct address_range unspecified_and_loopback = V6(127, 0);

	if (address_range_holds(&unspecified_and_loopback, address))
		return *address;
	for (size_t i = 0; i < ARRAY_LEN(wrappers); i++)
		if (address_range_holds(&wrappers[i].range, address))
			return from_v4(address->bytes + wrappers[i].offset, wrappers[i].flip);
	return *address;
}

struct address_range address_range_of(const struct address *address, unsigned bits)
{
	struct address_range range = { .bits = bits };

	memcpy(range.base.bytes, address->bytes, bits / 8);
	if (bits % 8)
		range.base.bytes[bits / 8] = address->bytes[bits / 8] & (0xff00 >> bits % 8);
	return range;
}

int address_range_parse(const char *text, struct address_range *out, struct error *err)
{
	const char *slash = strchrnul(text, '/');
	autofree char *first = xstrndup(text, slash - text);
	unsigned skipped = strchr(first, ':') ? 0 : ADDRESS_V4_PREFIX;
	uint64_t bits = ADDRESS_BITS - skipped;
	struct address address;

	if (!address_parse(first, &address) ||
	    (*slash && !units_parse_uint(slash + 1, ADDRESS_BITS - skipped, &bits))) {
		error_set(err, EINVAL, "\"%s\" is not an address or a range", text);
		return error_hint(err, "write one like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32");
	}
	*out = address_range_of(&address, bits + skipped);
	if (address_equal(&out->base, &address))
		return 0;
	error_set(err, EINVAL, "%s could mean one address or a range", text);
	return error_hint(err, "write %s or %s", first, address_range_format(out).text);
}

struct address_text address_range_format(const struct address_range *range)
{
	struct address_text out = address_format(&range->base);
	size_t length = strlen(out.text);

	if (range->bits < ADDRESS_BITS)
		snprintf(out.text + length, sizeof out.text - length, "/%u",
			 range->bits - (address_is_v4(&range->base) ? ADDRESS_V4_PREFIX : 0));
	return out;
}

static struct address_block find_block(const struct address *address)
{
	for (size_t i = 0; i < ARRAY_LEN(blocks); i++)
		if (address_range_holds(&blocks[i].range, address))
			return (struct address_block){ blocks[i].class, blocks[i].what,
						       blocks[i].range.bits };
	/* Unassigned IPv6 space, for which any range within one eighth of the whole will do. */
	return (struct address_block){ ADDRESS_PRIVATE, "reserved", 3 };
}

struct address_block address_classify(const struct address *address)
{
	struct address inner = address_unwrap(address);
	struct address_block block = find_block(&inner);

	if (address_range_holds(&teredo, address)) {
		struct address server = from_v4(address->bytes + 4, 0);
		struct address_block other = find_block(&server);

		if (other.class > block.class)
			block = other;
	}
	if (block.class == ADDRESS_PUBLIC)
		block.bits = 0;
	else if (!address_equal(&inner, address))
		block.bits = ADDRESS_BITS;
	return block;
}

bool address_range_names(const struct address_range *range, const struct address *address)
{
	return address_range_holds(range, address) && range->bits >= address_classify(address).bits;
}
