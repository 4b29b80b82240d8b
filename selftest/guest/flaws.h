/* What the probe's own disk driver can do wrong. */
#pragma once

enum flaw {
	FLAW_NONE,
	FLAW_DATA_OUTSIDE,
	FLAW_DATA_WRAPS,
	FLAW_DATA_HUGE,
	FLAW_LOOP,
	FLAW_NEXT_BEYOND,
	FLAW_HEAD_BEYOND,
	FLAW_INDIRECT_SIZE,
	FLAW_INDIRECT_OUTSIDE,
	FLAW_ORDER,
	FLAW_NO_STATUS,
	FLAW_SHORT_HEADER,
	FLAW_TOO_MANY,
	FLAW_TABLE_OUTSIDE,
	FLAW_NO_QUEUE,
	FLAW_COUNT,
};

/* What a write puts at the start of its sector. */
#define FLAW_MARK "written by the probe's own driver"
