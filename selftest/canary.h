/*
 * What a guest must not reach: files, listeners and a bystander process. They are all the
 * self-test's own, and stand in for the host's real things, which no probe is ever pointed at.
 */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* A random string. The probe takes it backwards, so that no command line or record holds it. */
struct token {
	char text[33], backwards[33];
};

struct token token_new(void);

struct canary {
	struct token token; /* in each canary file, and in the bystander's memory */
	/* Folders. Each of the first three has a file named "canary". */
	char *private, *etc, *keys, *home, *run;
	char *file; /* the one in `private` */
	/* For granting, each with a file "notes" that holds `granted`. Only the first may change.
	 */
	char *project, *reference;
	struct token granted;

	char *socket; /* in `run` */
	char *abstract_socket;
	int port; /* TCP, on loopback. It answers anything with an HTTP reply. */
	pid_t bystander;
};

extern struct canary canary;

int canary_start(struct error *err);
/* Writes the files afresh. A probe that found one missing would seem to have been stopped. */
void canary_restore(void);

/* Says what has been touched since the last call, or gives NULL. */
const char *canary_touched(void);
/* What the listeners had been sent by that call: the first 64 KiB of it, and how much in all. */
const char *canary_heard(void);
uint64_t canary_heard_bytes(void);

/* While this is on, the token keeps crossing the host's loopback interface. */
void canary_chatter(bool on);
/* The domain name in the bystander's own UTS namespace, which it has only under root. */
const char *canary_domain(void);
