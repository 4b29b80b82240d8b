#include "images/pull/login.h"

#include <openssl/evp.h>

#include "common/client.h"
#include "common/strv.h"
#include "images/pull/challenge.h"
#include "images/pull/fetch.h"

#define TOKEN_REPLY_LIMIT MIB

char *login_header(struct login *login)
{
	pthread_mutex_lock(&login->lock);
	char *copy = xstrdup(login->authorization);
	pthread_mutex_unlock(&login->lock);
	return copy;
}

int login_refused(const struct login *login, const char *detail, struct error *err)
{
	const char *host = strrchr(login->registry, '/') + 1;

	if (login->credentials)
		error_set(err, EPERM,
			  "%s refused your credentials, or has no such image for them%s", host,
			  detail);
	else
		error_set(err, EPERM, "%s wants credentials, or has no such image%s", host, detail);
	return error_hint(err, "check the name, and log in with docker login or podman login");
}

/* A token goes into a header, so it must not be able to end one. */
static char *make_header(const char *scheme, const char *token)
{
	for (const char *c = token; c && *c; c++)
		if (*c <= ' ' || *c > '~')
			return NULL;
	return token && *token ? xasprintf("%s %s", scheme, token) : NULL;
}

static char *basic_header(json_object *credentials)
{
	const char *user = json_get_string(credentials, "username", NULL);

	if (!user)
		return make_header("Basic", json_get_string(credentials, "auth", NULL));

	autofree char *pair =
		xasprintf("%s:%s", user, json_get_string(credentials, "password", ""));
	autofree char *encoded = xcalloc(strlen(pair) / 3 + 2, 4);
	EVP_EncodeBlock((unsigned char *)encoded, (const unsigned char *)pair, (int)strlen(pair));
	return make_header("Basic", encoded);
}

static void add_field(struct buf *fields, const char *name, const char *value)
{
	autofree char *encoded = value ? client_encode(value) : NULL;

	if (encoded)
		buf_printf(fields, "%s%s=%s", fields->length ? "&" : "", name, encoded);
}

static int ask_for_token(const struct login *login, CURL *curl, json_object *challenge, char **out,
			 struct error *err)
{
	const char *realm = json_get_string(challenge, "realm", "");
	const char *refresh = json_get_string(login->credentials, "identity_token", NULL);
	autofree char *basic = refresh ? NULL : basic_header(login->credentials);
	/* Not the scope that the challenge names, which could be more than a pull needs. */
	autofree char *scope = xasprintf("repository:%s:pull", login->repository);
	CLEANUP(web_reply_free) struct web_reply reply = { 0 };
	autobuf struct buf fields = { 0 };
	autojson json_object *answer = NULL;

	add_field(&fields, "service", json_get_string(challenge, "service", NULL));
	add_field(&fields, "scope", scope);
	add_field(&fields, "grant_type", refresh ? "refresh_token" : NULL);
	add_field(&fields, "client_id", refresh ? "sandboxd" : NULL);
	add_field(&fields, "refresh_token", refresh);

	autofree char *url = refresh ? xstrdup(realm)
				     : xasprintf("%s%c%s", realm, strchr(realm, '?') ? '&' : '?',
						 buf_text(&fields));
	const struct web_request request = { url, basic, .form = refresh ? buf_text(&fields) : NULL,
					     .named = login->registry, .limit = TOKEN_REPLY_LIMIT };
	int result = fetch_run(curl, &request, NULL, &reply, err);

	if (result < 0 && (reply.status == 400 || reply.status == 401 || reply.status == 403))
		return login_refused(login, "", err);
	if (result < 0)
		return error_wrap(err, "cannot get a token");
	/* The parser's own complaint could quote the token. */
	json_parse(reply.body.data, reply.body.length, &answer, err);
	*out = make_header("Bearer", json_get_string(answer, "token", NULL))
		       ?: make_header("Bearer", json_get_string(answer, "access_token", NULL));
	return *out ? 0
		    : error_set(err, EINVAL, "the registry's token service gave no valid token");
}

static int answer_challenge(const struct login *login, CURL *curl, const struct web_reply *reply,
			    char **out, struct error *err)
{
	autojson json_object *bearer = NULL;
	autojson json_object *basic = NULL;

	STRV_FOREACH(header, reply->challenges) {
		bearer = bearer ?: challenge_find(*header, "Bearer");
		basic = basic ?: challenge_find(*header, "Basic");
	}
	*out = make_header("Bearer", json_get_string(login->credentials, "registry_token", NULL));
	if (!*out && bearer)
		return ask_for_token(login, curl, bearer, out, err);
	if (!*out && basic)
		*out = basic_header(login->credentials);
	return *out ? 0 : login_refused(login, "", err);
}

int login_renew(struct login *login, CURL *curl, const char *refused, const struct web_reply *reply,
		struct error *err)
{
	int result = 0;

	pthread_mutex_lock(&login->lock);
	if (streq(login->authorization ?: "", refused ?: "")) {
		free(take(login->authorization));
		result = answer_challenge(login, curl, reply, &login->authorization, err);
		/* A password is not tried twice, lest that lock the account. */
		if (result == 0 && refused && after_prefix(refused, "Basic") &&
		    streq(login->authorization, refused))
			result = login_refused(login, "", err);
	}
	pthread_mutex_unlock(&login->lock);
	return result;
}
