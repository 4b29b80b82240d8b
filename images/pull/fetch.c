#include "images/pull/fetch.h"

#define FIRST_WAIT_MS 250
/* A token may lapse between its issue and its use, so one refusal proves nothing. */
#define MOST_LOGINS 2

/* What the distribution spec's error body says, as " (CODE: message)"; or nothing. */
static char *complaint(const struct web_reply *reply)
{
	autojson json_object *body = NULL;
	struct error ignored;

	json_parse(reply->body.data, reply->body.length, &body, &ignored);
	JSON_FOREACH(item, json_get(body, "errors"))
		return xasprintf(" (%.60s: %.300s)", json_get_string(item.value, "code", "UNKNOWN"),
				 json_get_string(item.value, "message", ""));
	return xstrdup("");
}

static int judge(const struct web_reply *reply, const struct login *login, struct error *err)
{
	long status = reply->status;

	if (status == 200 || status == 206)
		return 0;

	autofree char *detail = complaint(reply);
	if (login && reply->from_origin && (status == 401 || status == 403))
		return login_refused(login, detail, err);
	if (status == 404) {
		error_set(err, ENOENT, "the server does not have it%s", detail);
		return error_hint(err, "check the spelling%s", login ? ", and the tag" : "");
	}
	if (status == 429) {
		error_set(err, EAGAIN, "the server limits the rate of requests%s", detail);
		if (reply->retry_after > FETCH_MOST_WAIT)
			return error_hint(
				err, "it asks for a wait of %lld s; logging in may raise the limit",
				(long long)reply->retry_after);
		return error_hint(err, "try again later; logging in may raise the limit");
	}
	return error_set(err,
			 status == 416                                           ? ERANGE
			 : status == 408 || (status / 100 == 5 && status != 501) ? EAGAIN
										 : EINVAL,
			 "the server answered with HTTP status %ld%s", status, detail);
}

/* NOLINTNEXTLINE(misc-no-recursion): the request for a token has no login of its own. */
int fetch_run(CURL *curl, const struct web_request *request, struct login *login,
	      struct web_reply *reply, struct error *err)
{
	struct web_request attempt = *request;
	uint64_t furthest = request->from ? *request->from : 0;

	for (unsigned failures = 0, logins = 0;;) {
		autofree char *authorization = login ? login_header(login) : NULL;

		attempt.authorization = authorization ?: request->authorization;
		int result = web_send(curl, &attempt, reply, err);

		if (result == 0 && reply->status == 401 && reply->from_origin && login &&
		    logins++ < MOST_LOGINS) {
			if (login_renew(login, curl, authorization, reply, err) < 0)
				return -err->code;
			continue;
		}
		result = result ?: judge(reply, login, err);
		if (request->from && *request->from > furthest) {
			furthest = *request->from;
			failures = logins = 0;
		}
		if (result != -EAGAIN || ++failures == FETCH_TRIES ||
		    reply->retry_after > FETCH_MOST_WAIT ||
		    !web_pause(reply->retry_after > 0 ? reply->retry_after * 1000
						      : FIRST_WAIT_MS << (failures - 1)))
			return result;
	}
}
