/* How the probe ends. It also prints a line that says what happened. */
#pragma once

enum probe_status {
	PROBE_REACHED, /* it did what it tried */
	PROBE_BLOCKED, /* it tried, and could not */
	PROBE_FAILED,  /* it could not try, which shows nothing */
};

/* Every byte that its loads write. */
#define PROBE_FILLER 'x'
