/* The addresses that exist only inside the guest. IPv4 ones are held in their IPv4-mapped form. */
#pragma once

#include <netinet/in.h>

#include "common/base.h"

/* From the range for benchmarks and from a unique local prefix, so that they hide no real host. */
#define ADDRESS_V4(...) ((struct in6_addr){ .s6_addr = { [10] = 255, 255, 198, __VA_ARGS__ } })
#define ADDRESS_V6(...) \
	((struct in6_addr){ .s6_addr = { 0xfd, 0x73, 0x62, 0x6f, 0x78, 0x64, [13] = __VA_ARGS__ } })

#define ADDRESS_OWN(v4) ((v4) ? ADDRESS_V4(18, 0, 1) : ADDRESS_V6(0, 0, 1))
#define ADDRESS_RESOLVER ADDRESS_V4(18, 0, 2)
#define ADDRESS_RESOLVER_TEXT "198.18.0.2"
/* The last two bytes are the name's number. */
#define ADDRESS_OF_NAMES(v4) ((v4) ? ADDRESS_V4(19, 0, 0) : ADDRESS_V6(1, 0, 0))

static inline bool address_is_v4(const struct in6_addr *address)
{
	return IN6_IS_ADDR_V4MAPPED(address);
}

/* The size and the bytes of the address as a packet holds it. */
static inline size_t address_size(const struct in6_addr *address)
{
	return address_is_v4(address) ? sizeof(struct in_addr) : sizeof *address;
}

static inline const uint8_t *address_bytes(const struct in6_addr *address)
{
	return address->s6_addr + sizeof *address - address_size(address);
}
