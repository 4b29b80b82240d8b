/*
 * The three ways in which bytes of a guest's memory are touched, once they are known to be there.
 * The proofs assume these contracts. None says what is read, so what is proved holds whatever the
 * guest writes, and whenever.
 */
#pragma once

#include <stdint.h>
#include <string.h>

/*@ requires \valid(to + (0 .. length - 1)) && \valid_read(from + (0 .. length - 1));
    assigns to[0 .. length - 1]; */
static inline void guest_once_copy(uint8_t *to, const uint8_t *from, size_t length)
{
	memcpy(to, from, length);
	/* Keeps the compiler from going back to the guest's bytes in place of the copy. */
	__asm__ volatile("" : : "r"(to) : "memory");
}

/*@ requires \valid_read(from + (0 .. 1)); assigns \nothing; */
static inline uint16_t guest_once_load16(const uint8_t *from)
{
	return __atomic_load_n((const uint16_t *)from, __ATOMIC_SEQ_CST);
}

/*@ requires \valid(to + (0 .. 1)); assigns to[0 .. 1]; */
static inline void guest_once_store16(uint8_t *to, uint16_t value)
{
	__atomic_store_n((uint16_t *)to, value, __ATOMIC_SEQ_CST);
}
