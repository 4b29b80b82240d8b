/*
 * sandbox-relay puts a process's output into JSON for a client of the API, so that the daemon need
 * not read it: `sandbox-relay UID text|base64 LIMIT`. With a LIMIT it writes one object at the end,
 * with so many bytes of each stream. With 0 it writes a line for each piece as it comes.
 */
#pragma once

enum relay_fd {
	RELAY_MESSAGES, /* the session's, from the daemon, ending with "exit" */
	RELAY_REPLY,
	RELAY_COMPLAINTS, /* only until it is in its jail */
	RELAY_STDOUT,
	RELAY_STDERR,
	RELAY_FD_COUNT,
};
