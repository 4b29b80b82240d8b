#include "runtime/vmm/guest_memory.h"

#include "runtime/vmm/guest_once.h"

/*@ assigns *offset;
    ensures \result ==> *offset < size && *offset + length <= size; */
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

/*@ requires guest_mapped(*memory) && offset < memory->size && offset + length <= memory->size;
    assigns GUEST_BITMAP(memory); */
static void mark_dirty(const struct guest_memory *memory, uint64_t offset, uint64_t length)
{
	uint64_t *dirty = memory->dirty;

	/*@ loop invariant page * GUEST_PAGE < offset + length + GUEST_PAGE;
	    loop assigns page, GUEST_BITMAP(memory);
	    loop variant offset + length - page; */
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
		mark_dirty(memory, offset, length);
	return memory->base + offset;
}

bool guest_read(const struct guest_memory *memory, gpa_t address, uint8_t *to, uint64_t length)
{
	const uint8_t *from = guest_span(memory, address, length, GUEST_READ);

	if (!from)
		return false;
	guest_once_copy(to, from, length);
	return true;
}

bool guest_write(const struct guest_memory *memory, gpa_t address, const uint8_t *from,
		 uint64_t length)
{
	uint8_t *to = guest_span(memory, address, length, GUEST_WRITE);

	if (!to)
		return false;
	guest_once_copy(to, from, length);
	return true;
}

bool guest_load16(const struct guest_memory *memory, gpa_t address, uint16_t *value)
{
	const uint8_t *from = guest_span(memory, address, sizeof *value, GUEST_READ);

	if (!from || address.value % sizeof *value != 0)
		return false;
	*value = guest_once_load16(from);
	return true;
}

bool guest_store16(const struct guest_memory *memory, gpa_t address, uint16_t value)
{
	uint8_t *to = guest_span(memory, address, sizeof value, GUEST_WRITE);

	if (!to || address.value % sizeof value != 0)
		return false;
	guest_once_store16(to, value);
	return true;
}
