/*
 * What all the mounts of one sandbox may write, and how fast: a page that the shim shares with
 * their brokers. The shim sets the limits, and takes the rest only as figures to report.
 */
#pragma once

#include "common/pace.h"

#define BROKER_ALLOWANCE_FD 5

enum allowance_kind {
	ALLOWANCE_BYTES,
	ALLOWANCE_FILES,
	ALLOWANCE_IOPS,
	ALLOWANCE_BANDWIDTH,
	ALLOWANCE_KINDS
};

struct allowance {
	_Atomic uint64_t limits[ALLOWANCE_KINDS]; /* zero is none */
	_Atomic uint64_t hits[ALLOWANCE_KINDS];   /* that the shim has yet to take */
	/* A byte can fill a block, and a block can be written often, so both are held to the limit.
	 */
	_Atomic uint64_t written, allocated;
	_Atomic uint64_t files;
	struct pace operations, bytes;
};
