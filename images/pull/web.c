#include "images/pull/web.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "common/strv.h"
#include "common/units.h"
#include "images/reference.h"
#include "policy/address.h"

#define AUTHORITIES_LIMIT (16 * MIB)
#define COMPLAINT_LIMIT (16 * KIB) /* of a bad reply's body */
#define MAX_CHALLENGES 16
#define PAUSE_STEP_MS 50

static json_object *proxies;
static struct buf authorities;
static atomic_bool cancelled, answered;

struct origin {
	char *scheme, *host, *port;
};

/* One request of a chain of redirects. */
struct hop {
	CURL *curl;
	const struct web_request *request;
	struct web_reply *reply;
	struct origin origin;
	bool may_be_loopback, begun;
	uint64_t offset;
	struct error fault; /* of a callback */
};

int web_init(json_object *settings, struct error *err)
{
	autostrv char **files = json_get_strv(settings, "ca_files");
	const char *system = NULL;

	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return error_set(err, EIO, "cannot start libcurl");
	autoweb CURL *curl = web_open();
	curl_easy_getinfo(curl, CURLINFO_CAINFO, &system);
	if (system && access(system, F_OK) == 0)
		strv_add(&files, system);
	STRV_FOREACH(file, files) {
		if (file_read(AT_FDCWD, *file, AUTHORITIES_LIMIT, &authorities, err) < 0)
			return error_wrap(err, "certificate authorities");
		buf_add_text(&authorities, "\n");
	}
	proxies = json_object_get(json_get(settings, "proxy"));
	return 0;
}

CURL *web_open(void)
{
	CURL *curl = curl_easy_init();

	if (!curl)
		abort();
	return curl;
}

void web_close(CURL **curl)
{
	curl_easy_cleanup(take(*curl));
}

void web_cancel(void)
{
	cancelled = true;
}

bool web_pause(unsigned milliseconds)
{
	for (unsigned slept = 0; slept < milliseconds && !cancelled; slept += PAUSE_STEP_MS)
		usleep(PAUSE_STEP_MS * 1000);
	return !cancelled;
}

void web_reply_free(struct web_reply *reply)
{
	buf_free(&reply->body);
	strv_free(&reply->challenges);
	free(reply->digest);
	*reply = (struct web_reply){ 0 };
}

static void origin_free(struct origin *origin)
{
	curl_free(origin->scheme);
	curl_free(origin->host);
	curl_free(origin->port);
}

static int origin_of(const char *url, struct origin *out, struct error *err)
{
	CURLU *parts = curl_url();
	bool good = parts && !curl_url_set(parts, CURLUPART_URL, url, 0) &&
		    !curl_url_get(parts, CURLUPART_SCHEME, &out->scheme, 0) &&
		    !curl_url_get(parts, CURLUPART_HOST, &out->host, 0) &&
		    !curl_url_get(parts, CURLUPART_PORT, &out->port, CURLU_DEFAULT_PORT);

	curl_url_cleanup(parts);
	if (!good || (!streq(out->scheme, "https") && !streq(out->scheme, "http")))
		return error_set(err, EINVAL, "\"%.*s\" is not an HTTP URL",
				 (int)MIN(strcspn(url, "?"), 200), url);
	return 0;
}

static bool same_origin(const struct origin *a, const struct origin *b)
{
	return streq(a->scheme, b->scheme) && strcasecmp(a->host, b->host) == 0 &&
	       streq(a->port, b->port);
}

static const char *header(CURL *curl, const char *name, size_t index)
{
	struct curl_header *found;

	return curl_easy_header(curl, name, index, CURLH_HEADER, -1, &found) ? NULL : found->value;
}

static int take_body(struct hop *hop, const char *data, size_t size, struct error *err)
{
	const struct web_request *request = hop->request;
	struct web_reply *reply = hop->reply;

	curl_easy_getinfo(hop->curl, CURLINFO_RESPONSE_CODE, &reply->status);
	if (reply->status != 200 && reply->status != 206) {
		buf_add(&reply->body, data, size);
		/* The status is the answer, so an endless body need not be heard out. */
		return reply->body.length > COMPLAINT_LIMIT ? -1 : 0;
	}
	if (!request->sink && reply->body.length + size > request->limit)
		return error_set(err, EFBIG, "the reply of %s is larger than the limit of %s",
				 hop->origin.host, units_size(request->limit).text);
	if (!request->sink) {
		buf_add(&reply->body, data, size);
		return 0;
	}
	if (!hop->begun && reply->status == 206) {
		autofree char *start = xasprintf("bytes %" PRIu64 "-", *request->from);

		if (!after_prefix(header(hop->curl, "Content-Range", 0) ?: "", start))
			return error_set(err, ERANGE, "%s sent another range than was asked for",
					 hop->origin.host);
		hop->offset = *request->from;
	}
	hop->begun = true;
	hop->offset += size;
	return request->sink(request->context, hop->offset - size, data, size, err);
}

static size_t on_body(const char *data, UNUSED size_t one, size_t size, void *context)
{
	struct hop *hop = context;

	return take_body(hop, data, size, &hop->fault) < 0 ? CURL_WRITEFUNC_ERROR : size;
}

static int on_progress(UNUSED void *context, UNUSED curl_off_t a, UNUSED curl_off_t b,
		       UNUSED curl_off_t c, UNUSED curl_off_t d)
{
	return cancelled;
}

/* This sees the address that is dialled, whatever the name resolved to a moment ago. */
static curl_socket_t on_socket(void *context, UNUSED curlsocktype purpose,
			       struct curl_sockaddr *target)
{
	struct hop *hop = context;
	struct address address;

	if (!address_from_socket(&target->addr, &address))
		return CURL_SOCKET_BAD;

	struct address_block block = address_classify(&address);
	/* Both families keep the port in one place. Only a proxy is dialled at another. */
	uint16_t port = ntohs(((const struct sockaddr_in *)&target->addr)->sin_port);
	bool chosen_by_user = hop->may_be_loopback || port != strtol(hop->origin.port, NULL, 10);

	if (block.class == ADDRESS_LOCAL && !(chosen_by_user && streq(block.what, "loopback"))) {
		error_set(&hop->fault, EPERM, "refusing to go to %s, whose address is %s",
			  hop->origin.host, block.what);
		return CURL_SOCKET_BAD;
	}
	return socket(target->family, target->socktype | SOCK_CLOEXEC, target->protocol);
}

static void add_header(struct curl_slist **headers, const char *name, const char *value)
{
	autofree char *line = value ? xasprintf("%s: %s", name, value) : NULL;

	if (line && !(*headers = curl_slist_append(*headers, line)))
		abort();
}

/* As in Go's programs, this machine is never reached through a proxy. */
static const char *proxy_for(const struct origin *origin)
{
	return image_reference_is_loopback(origin->host)
		       ? ""
		       : json_get_string(proxies, origin->scheme, "");
}

#define SET(option, value) (curl_easy_setopt(hop->curl, CURLOPT_##option, value) == CURLE_OK)

static bool configure(struct hop *hop, const char *url, struct curl_slist *headers, char *reason)
{
	struct curl_blob trusted = { authorities.data, authorities.length, CURL_BLOB_NOCOPY };

	curl_easy_reset(hop->curl);
	return SET(URL, url) && SET(PROTOCOLS_STR, "http,https") && SET(HTTPHEADER, headers) &&
	       SET(USERAGENT, "sandboxd/" SANDBOXD_VERSION) && SET(ERRORBUFFER, reason) &&
	       (!hop->request->form || SET(POSTFIELDS, hop->request->form)) &&
	       SET(SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) && SET(CAINFO, NULL) &&
	       SET(CAPATH, NULL) && SET(PROXY_CAINFO, NULL) && SET(PROXY_CAPATH, NULL) &&
	       (!trusted.len || (SET(CAINFO_BLOB, &trusted) && SET(PROXY_CAINFO_BLOB, &trusted))) &&
	       SET(PROXY, proxy_for(&hop->origin)) &&
	       SET(NOPROXY, json_get_string(proxies, "bypass", "")) && SET(NOSIGNAL, 1L) &&
	       SET(CONNECTTIMEOUT, (long)WEB_CONNECT_SECONDS) && SET(LOW_SPEED_LIMIT, 1L) &&
	       SET(LOW_SPEED_TIME, (long)WEB_STALL_SECONDS) && SET(BUFFERSIZE, (long)(256 * KIB)) &&
	       SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, hop) && SET(NOPROGRESS, 0L) &&
	       SET(XFERINFOFUNCTION, on_progress) && SET(OPENSOCKETFUNCTION, on_socket) &&
	       SET(OPENSOCKETDATA, hop);
}

static int explain(const struct hop *hop, CURLcode code, const char *reason, struct error *err)
{
	bool unreached = code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST ||
			 code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_OPERATION_TIMEDOUT;
	long tunnel = 0;

	curl_easy_getinfo(hop->curl, CURLINFO_HTTP_CONNECTCODE, &tunnel);
	error_set(err, EAGAIN, "%s:%s: %s", hop->origin.host, hop->origin.port,
		  *reason ? reason : curl_easy_strerror(code));
	if (tunnel / 100 == 4) {
		error_set(err, EPERM, "the proxy refused the way to %s with HTTP status %ld",
			  hop->origin.host, tunnel);
		error_hint(err, "check https_proxy, or \"proxy\" in the node policy");
	} else if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
		err->code = EPERM;
		error_hint(err, "if you trust its authority, name that in SSL_CERT_FILE, or under "
				"\"ca_files\" in the node policy");
	} else if (code == CURLE_SSL_CONNECT_ERROR && !answered) {
		err->code = EPROTO;
	} else if (unreached && !answered) {
		/* A wrong name or a missing network does not mend itself in a few seconds. */
		err->code = EHOSTUNREACH;
		error_hint(err, "check the name, the network and any proxy");
	}
	return -err->code;
}

static int perform(struct hop *hop, const char *url, struct error *err)
{
	const struct web_request *request = hop->request;
	struct web_reply *reply = hop->reply;
	autofree char *range = request->from && *request->from
				       ? xasprintf("bytes=%" PRIu64 "-", *request->from)
				       : NULL;
	struct curl_slist *headers = NULL;
	char reason[CURL_ERROR_SIZE] = "";
	curl_off_t wait = 0;

	add_header(&headers, "Accept", request->accept);
	add_header(&headers, "Range", range);
	add_header(&headers, "Authorization", reply->from_origin ? request->authorization : NULL);
	CURLcode code = configure(hop, url, headers, reason) ? curl_easy_perform(hop->curl)
							     : CURLE_FAILED_INIT;
	curl_easy_setopt(hop->curl, CURLOPT_ERRORBUFFER, NULL);
	curl_slist_free_all(headers);

	curl_easy_getinfo(hop->curl, CURLINFO_RESPONSE_CODE, &reply->status);
	if (reply->status)
		answered = true;
	if (code != CURLE_OK && hop->fault.code) {
		*err = hop->fault;
		return -err->code;
	}
	if (code != CURLE_OK && code != CURLE_WRITE_ERROR)
		return explain(hop, code, reason, err);

	curl_easy_getinfo(hop->curl, CURLINFO_RETRY_AFTER, &wait);
	reply->retry_after = wait;
	reply->digest = xstrdup(header(hop->curl, "Docker-Content-Digest", 0));
	for (size_t i = 0; i < MAX_CHALLENGES && header(hop->curl, "WWW-Authenticate", i); i++)
		strv_add(&reply->challenges, header(hop->curl, "WWW-Authenticate", i));
	return 0;
}

static void hop_free(struct hop *hop)
{
	origin_free(&hop->origin);
}

int web_send(CURL *curl, const struct web_request *request, struct web_reply *reply,
	     struct error *err)
{
	CLEANUP(origin_free) struct origin first = { 0 }, named = { 0 };
	autofree char *url = xstrdup(request->url);

	if (origin_of(url, &first, err) < 0 || origin_of(request->named, &named, err) < 0)
		return -err->code;
	for (int redirects = 0; redirects <= WEB_MAX_REDIRECTS; redirects++) {
		CLEANUP(hop_free) struct hop hop = { curl, request, reply };
		const char *next = NULL;

		web_reply_free(reply);
		if (origin_of(url, &hop.origin, err) < 0)
			return -err->code;
		if (streq(hop.origin.scheme, "http") &&
		    (streq(named.scheme, "https") || streq(first.scheme, "https")))
			return error_set(err, EPERM, "refusing to go from TLS to plain HTTP, at %s",
					 hop.origin.host);
		reply->from_origin = same_origin(&hop.origin, &first);
		if (request->form && !reply->from_origin)
			return error_set(err, EPERM, "refusing to take a token from %s on to %s",
					 first.host, hop.origin.host);
		hop.may_be_loopback = strcasecmp(hop.origin.host, named.host) == 0 ||
				      image_reference_is_loopback(named.host);
		if (perform(&hop, url, err) < 0)
			return -err->code;

		curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
		if (reply->status / 100 != 3 || !next)
			return 0;
		free(url);
		url = xstrdup(next);
	}
	return error_set(err, EINVAL, "%s redirects more often than the limit of %d", first.host,
			 WEB_MAX_REDIRECTS);
}
