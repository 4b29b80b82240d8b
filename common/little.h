/* Little-endian numbers in plain bytes, for proved code, in which no pointer changes its type. */
#pragma once

#include <stdint.h>

/*@ requires \valid_read(bytes + (0 .. 1)); assigns \nothing; */
static inline uint16_t little_load16(const uint8_t *bytes)
{
	return bytes[0] + bytes[1] * 0x100;
}

/*@ requires \valid_read(bytes + (0 .. 3)); assigns \nothing; */
static inline uint32_t little_load32(const uint8_t *bytes)
{
	return little_load16(bytes) | (uint32_t)little_load16(bytes + 2) << 16;
}

/*@ requires \valid_read(bytes + (0 .. 7)); assigns \nothing; */
static inline uint64_t little_load64(const uint8_t *bytes)
{
	return little_load32(bytes) | (uint64_t)little_load32(bytes + 4) << 32;
}
