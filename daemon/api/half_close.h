/*
 * libmicrohttpd waits for edges, and takes a short read to mean that nothing is left. So it misses
 * the end of a connection that arrives together with its last bytes. This gives it another edge.
 */
#pragma once

#include <microhttpd.h>

/* For MHD_OPTION_NOTIFY_CONNECTION. */
void half_close_note(void *unused, struct MHD_Connection *connection, void **context,
		     enum MHD_ConnectionNotificationCode event);
/* After each run of the server. */
void half_close_remind(void);
