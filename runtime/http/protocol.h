/*
 * What the shim and sandbox-http say to each other: messages of one size, on a SOCK_SEQPACKET
 * socket. The broker trusts the shim. The shim trusts no field of what the broker sends.
 */
#pragma once

#include <sys/queue.h>

#include "common/loop.h"

#define HTTP_SHIM_FD 3
/* One for each bit of `secrets`. */
#define HTTP_MAX_SECRETS 64
#define HTTP_MAX_TEXT 8192

enum http_type {
	/* To the shim */
	HTTP_READY = 1,  /* text: the CA's certificate, in PEM */
	HTTP_FAILED,     /* text: why it cannot start */
	HTTP_ASK,        /* word: the method; text: the path; `secrets` are those present */
	HTTP_DIAL,       /* for a request that was allowed */
	HTTP_MISNAMED,   /* the guest named a host other than the flow's, and was refused */
	HTTP_UNVERIFIED, /* the server's certificate did not verify, so the request was not sent */

	/* To the broker */
	HTTP_SECRET, /* number: its bit; word: the placeholder; text: the value, or "" to revoke */
	HTTP_FLOW,   /* with the guest's socket; word: the name; number: the port */
	HTTP_ALLOW,  /* answers HTTP_ASK; `secrets` are those to put in */
	HTTP_SOCKET, /* answers HTTP_DIAL, with the server's socket */
	HTTP_REFUSE, /* answers either; number: the status; text: the body */
};

enum http_flag {
	HTTP_OVER_TLS = 1, /* HTTP_ASK */
	HTTP_ODD_PATH = 2, /* HTTP_ASK: the path has no normal form, and so matches no rule */
	HTTP_REDACT = 4,   /* HTTP_ALLOW: this server may know a secret */
};

struct http_message {
	uint32_t type, flow;
	uint64_t secrets;
	uint16_t number, flags;
	uint32_t patience_ms; /* HTTP_FLOW: how long the guest has for a request's head */
	char word[256];
	char text[HTTP_MAX_TEXT + 8];
};

/* One side's end of the socket. */
struct http_line {
	/* Both strings are terminated. `fd` is -1, or the callee's to close. */
	void (*received)(const struct http_message *message, int fd);
	/* The other side has gone, or sent something that is not a message. */
	void (*lost)(void);

	struct watch watch;
	STAILQ_HEAD(, http_letter) queue;
	size_t queued;
};

/* Takes over the descriptor. Returns a negative errno. */
int http_line_open(struct http_line *line, int fd);
void http_line_close(struct http_line *line);
/* Never waits, and calls nothing back. Takes over `fd`, which may be -1. */
void http_line_send(struct http_line *line, const struct http_message *message, int fd);
