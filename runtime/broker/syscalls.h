/* All that a broker may ask of the kernel. The inventory lists this too. */
#pragma once

#include "common/buf.h"
#include "runtime/broker/protocol.h"
#include "runtime/jail/jail.h"

/* The jail, less its one path. Its table is kept in `syscalls`. */
struct jail broker_jail(bool writable, enum broker_style style, struct buf *syscalls);
