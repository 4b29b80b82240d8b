/* Where a guest finds its devices. QEMU's microvm machine has the same places, without a balloon.
 */
#pragma once

#include "common/wire.h"

enum layout_slot {
	LAYOUT_CONSOLE,
	LAYOUT_FIRST_DISK,
	LAYOUT_BALLOON = LAYOUT_FIRST_DISK + WIRE_DISK_COUNT,
	LAYOUT_SLOTS,
};

#define LAYOUT_MMIO_BASE 0xfeb00000U
#define LAYOUT_MMIO_SIZE 512U
#define LAYOUT_FIRST_IRQ 5

_Static_assert(LAYOUT_FIRST_IRQ + LAYOUT_SLOTS <= 16, "each slot has an ISA interrupt");

static inline const char *layout_device_name(unsigned slot)
{
	return slot == LAYOUT_CONSOLE   ? "virtio-console"
	       : slot == LAYOUT_BALLOON ? "virtio-balloon"
					: "virtio-blk";
}
