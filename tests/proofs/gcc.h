/* What Frama-C cannot parse. Only runtime/vmm/guest_once.h, which is not proved, uses these. */
#pragma once

#define __atomic_load_n(pointer, order) (*(pointer))
#define __atomic_store_n(pointer, value, order) (*(pointer) = (value))
