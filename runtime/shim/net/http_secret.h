/*
 * The sandbox's secrets, which are in this process's memory and the HTTP broker's, and nowhere
 * else. The guest gets a placeholder for each name, which stays the same while the sandbox runs.
 */
#pragma once

#include "runtime/shim/grants.h"

/* In a sandbox's life. Each is kept, to be redacted. */
#define HTTP_SECRET_MAX_VALUES 4096

extern const struct grant_driver http_secret_driver;

/* Sets the variable of each live secret to its placeholder. */
void http_secret_set_variables(char ***environment);

/* Those of the slots, one to a bit, that the policy lets this request have. */
uint64_t http_secret_decide(const struct access *request, uint64_t wanted);
json_object *http_secret_names(uint64_t chosen);
/* Whether the host may know a secret, live or not, from this port; or with zero, from any. */
bool http_secret_was_for(const char *host, uint16_t port);

/* Gives a new broker every value. */
void http_secret_tell_broker(void);

/* By name. A guest that is restored goes on using those that it had. */
json_object *http_secret_placeholders(void);
void http_secret_inherit_placeholders(json_object *saved);
/* Those of the live secrets, as a launch takes them, for a fork. */
json_object *http_secret_values(void);
