/* An HTTP collector gets the lines as the body of a POST, and has taken them if it answers 2xx. */
#include <ctype.h>
#include <curl/curl.h>

#include "daemon/forward/sink.h"

#define TOKEN_LIMIT (16 * KIB)
#define LONGEST_REQUEST_S 300L

static void free_headers(struct curl_slist **headers)
{
	curl_slist_free_all(*headers);
}

static void free_handle(CURL **handle)
{
	curl_easy_cleanup(*handle);
}

static void add_header(struct curl_slist **headers, const char *header)
{
	if (!(*headers = curl_slist_append(*headers, header)))
		abort();
}

/* A token alone is a bearer's. One with a space in it names its own scheme. */
static int add_token(const char *path, struct curl_slist **headers, struct error *err)
{
	autobuf struct buf text = { 0 };

	if (file_read(AT_FDCWD, path, TOKEN_LIMIT, &text, err) < 0)
		return -err->code;
	while (text.length > 0 && isspace((unsigned char)text.data[text.length - 1]))
		text.length--;

	bool printable = text.length > 0;
	for (size_t i = 0; i < text.length; i++)
		printable &= isprint((unsigned char)text.data[i]) != 0;
	if (!printable)
		return error_set(err, EINVAL, "%s must hold a token: one line of ASCII", path);

	const char *token = buf_text(&text);
	autofree char *header =
		xasprintf("Authorization: %s%s", strchr(token, ' ') ? "" : "Bearer ", token);
	add_header(headers, header);
	return 0;
}

static size_t discard(char *data UNUSED, size_t size, size_t count, void *context UNUSED)
{
	return size * count;
}

int sink_http(json_object *target, const struct buf *lines, struct error *err)
{
	const char *token_file = json_get_string(target, "token_file", NULL);
	const char *ca_file = json_get_string(target, "ca_file", NULL);
	char detail[CURL_ERROR_SIZE] = "";
	CLEANUP(free_headers) struct curl_slist *headers = NULL;
	CLEANUP(free_handle) CURL *curl = curl_easy_init();
	long status = 0;

	add_header(&headers, "Content-Type: application/x-ndjson");
	add_header(&headers, "Expect:");
	if (token_file && add_token(token_file, &headers, err) < 0)
		return -err->code;
	if (!curl || curl_easy_setopt(curl, CURLOPT_URL, json_get_string(target, "url", "")) ||
	    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https") ||
	    curl_easy_setopt(curl, CURLOPT_USERAGENT, "sandboxd/" SANDBOXD_VERSION) ||
	    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers) ||
	    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)lines->length) ||
	    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, lines->data) ||
	    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard) ||
	    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail) ||
	    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)SINK_PATIENCE_S) ||
	    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L) ||
	    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SINK_PATIENCE_S) ||
	    curl_easy_setopt(curl, CURLOPT_TIMEOUT, LONGEST_REQUEST_S) ||
	    (ca_file && (curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file) ||
			 curl_easy_setopt(curl, CURLOPT_CAPATH, NULL))))
		return error_set(err, EIO, "libcurl refuses the request's settings");

	CURLcode result = curl_easy_perform(curl);
	if (result != CURLE_OK)
		return error_set(err, EIO, "%s", *detail ? detail : curl_easy_strerror(result));
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
	if (status / 100 != 2)
		return error_set(err, EIO, "the collector answered with HTTP status %ld", status);
	return 0;
}
