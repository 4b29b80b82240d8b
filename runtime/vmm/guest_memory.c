#include "runtime/vmm/guest_memory.h"

#include <string.h>

static bool locate(uint64_t size, uint64_t address, uint64_t length, uint64_t *offset)
{
	uint64_t end = size;

	if (address >= GUEST_HOLE_END)
		address -= GUEST_HOLE_END - GUEST_HOLE_START;
	else if (size > GUEST_HOLE_START)
		end = GUEST_HOLE_START;
	*offset = address;
	return address < end && length <= end - address;
}

static void mark_dirty(uint64_t *dirty, uint64_t offset, uint64_t length)
{
	for (uint64_t page = offset / GUEST_PAGE; page * GUEST_PAGE < offset + length; page++)
		dirty[page / 64] |= UINT64_C(1) << page % 64;
}

uint8_t *guest_span(const struct guest_memory *memory, gpa_t address, uint64_t length,
		    enum guest_access access)
{
	uint64_t offset;

	if (!locate(memory->size, address.value, length, &offset))
		return NULL;
	if (access == GUEST_WRITE)
		mark_dirty(memory->dirty, offset, length);
	return memory->base + offset;
}

bool guest_read(const struct guest_memory *memory, gpa_t address, void *to, uint64_t length)
{
	const uint8_t *from = guest_span(memory, address, length, GUEST_READ);

	if (!from)
		return false;
	memcpy(to, from, length);
	/* Keeps the compiler from going back to the guest's bytes in place of the copy. */
	__asm__ volatile("" : : "r"(to) : "memory");
	return true;
}

bool guest_write(const struct guest_memory *memory, gpa_t address, const void *from,
		 uint64_t length)
{
	uint8_t *to = guest_span(memory, address, length, GUEST_WRITE);

	if (!to)
		return false;
	memcpy(to, from, length);
	return true;
}

bool guest_load16(const struct guest_memory *memory, gpa_t address, uint16_t *value)
{
	const uint8_t *from = guest_span(memory, address, sizeof *value, GUEST_READ);

	if (!from || address.value % sizeof *value != 0)
		return false;
	*value = __atomic_load_n((const uint16_t *)from, __ATOMIC_SEQ_CST);
	return true;
}

bool guest_store16(const struct guest_memory *memory, gpa_t address, uint16_t value)
{
	uint8_t *to = guest_span(memory, address, sizeof value, GUEST_WRITE);

	if (!to || address.value % sizeof value != 0)
		return false;
	__atomic_store_n((uint16_t *)to, value, __ATOMIC_SEQ_CST);
	return true;
}
