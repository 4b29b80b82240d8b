/*
 * One HTTP request to a hostile server, with its redirects. Credentials go only to the origin that
 * was asked for, and never from TLS to plain HTTP.
 */
#pragma once

#include <curl/curl.h>

#include "common/json.h"

#define WEB_MAX_REDIRECTS 10
#define WEB_CONNECT_SECONDS 30
#define WEB_STALL_SECONDS 60

struct web_request {
	const char *url;
	const char *authorization, *accept; /* values of those headers, or NULL */
	const char *form;                   /* makes it a POST */
	/*
	 * The URL that the user named. Nothing else may be on this machine, unless that is; and
	 * nothing at all may be on its link, where a cloud's metadata service is.
	 */
	const char *named;

	/* A good reply's body is gathered up to `limit` or, with a sink, passed on from `*from`. */
	size_t limit;
	int (*sink)(void *context, uint64_t offset, const void *data, size_t size,
		    struct error *err);
	void *context;
	const uint64_t *from;
};

struct web_reply {
	long status;
	bool from_origin;
	struct buf body;
	char **challenges;   /* WWW-Authenticate */
	char *digest;        /* Docker-Content-Digest */
	int64_t retry_after; /* seconds */
};

/* Reads the files of authorities, so it comes before confinement. It keeps `settings`. */
int web_init(json_object *settings, struct error *err);
NEVER_NULL CURL *web_open(void);
void web_close(CURL **curl);
#define autoweb CLEANUP(web_close)

/* Succeeds with any status. -EAGAIN: it is worth another try. -EPROTO: no TLS was spoken. */
int web_send(CURL *curl, const struct web_request *request, struct web_reply *reply,
	     struct error *err);
void web_reply_free(struct web_reply *reply);

/* Makes every request, on every thread, fail soon. */
void web_cancel(void);
/* False if it was cancelled meanwhile. */
bool web_pause(unsigned milliseconds);
