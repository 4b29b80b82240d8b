/* Answers a registry's challenges, with a password or a token, for all threads of one pull. */
#pragma once

#include <pthread.h>

#include "images/pull/web.h"

struct login {
	const char *registry; /* its URL */
	const char *repository;
	/* May be NULL: "username" and "password", "auth", "identity_token" or "registry_token". */
	json_object *credentials;

	pthread_mutex_t lock;
	char *authorization;
};

/* The Authorization header's present value, for the caller to free; or NULL. */
char *login_header(struct login *login);
/* `refused` is the value that the reply turned down. Another thread may have replaced it by now. */
int login_renew(struct login *login, CURL *curl, const char *refused, const struct web_reply *reply,
		struct error *err);
/* Always fails: says that the registry wants other credentials than it got. */
int login_refused(const struct login *login, const char *detail, struct error *err);
