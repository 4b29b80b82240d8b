#include "runtime/shim/net/http_secret.h"

#include <stdio.h>
#include <sys/random.h>

#include "common/strv.h"
#include "common/text.h"
#include "policy/secret_value.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/net/http_broker.h"
#include "runtime/shim/net/net.h"

#define PLACEHOLDER_PREFIX "sandboxd-secret-"
#define PLACEHOLDER_BYTES 16

_Static_assert(SECRET_VALUE_MAX <= HTTP_MAX_TEXT, "a value fits in one message");

struct secret {
	struct grant grant;
	uint64_t key;
	char *placeholder, *value;
	SLIST_ENTRY(secret) entry;
};

static SLIST_HEAD(, secret) history;
static size_t history_count;
static json_object *placeholders;
static const struct secret *slots[HTTP_MAX_SECRETS];

static void tell(unsigned slot, const char *placeholder, const char *value)
{
	struct http_message message = { HTTP_SECRET, .number = slot };

	snprintf(message.word, sizeof message.word, "%s", placeholder);
	snprintf(message.text, sizeof message.text, "%s", value);
	http_broker_send(&message, -1);
}

void http_secret_tell_broker(void)
{
	const struct secret *secret;

	/* The broker goes on redacting whatever has been in a slot. */
	SLIST_FOREACH(secret, &history, entry)
	tell(0, secret->placeholder, secret->value);
	for (unsigned slot = 0; slot < HTTP_MAX_SECRETS; slot++)
		if (slots[slot])
			tell(slot, slots[slot]->placeholder, slots[slot]->value);
	if (!slots[0] && history_count)
		tell(0, SLIST_FIRST(&history)->placeholder, "");
}

/* The grant's slot, or else a free one, or else -1. */
static int find_slot(const struct grant *grant)
{
	int found = -1;

	for (int slot = HTTP_MAX_SECRETS - 1; slot >= 0; slot--) {
		if (slots[slot] && slots[slot]->key == grant->key)
			return slot;
		if (!slots[slot])
			found = slot;
	}
	return found;
}

json_object *http_secret_placeholders(void)
{
	placeholders = placeholders ?: json_object_new_object();
	return json_object_get(placeholders);
}

static bool is_placeholder(const char *text)
{
	uint8_t random[PLACEHOLDER_BYTES];

	return text_from_hex(after_prefix(text, PLACEHOLDER_PREFIX) ?: "", random, sizeof random);
}

/* A secret that was granted anew since then, to a guest that had been started afresh. */
static void rename_placeholder(const char *name, const char *placeholder)
{
	struct secret *secret;

	SLIST_FOREACH(secret, &history, entry)
	{
		if (!streq(secret->grant.name, name) || streq(secret->placeholder, placeholder))
			continue;
		free(secret->placeholder);
		secret->placeholder = xstrdup(placeholder);
		for (unsigned slot = 0; slot < HTTP_MAX_SECRETS; slot++)
			if (slots[slot] == secret)
				tell(slot, secret->placeholder, secret->value);
	}
}

void http_secret_inherit_placeholders(json_object *saved)
{
	autojson json_object *known = http_secret_placeholders();

	if (!saved)
		return;
	json_object_object_foreach(saved, name, value)
	{
		if (!is_placeholder(json_object_get_string(value) ?: ""))
			continue;
		json_copy(known, saved, name);
		rename_placeholder(name, json_object_get_string(value));
	}
}

static char *placeholder_for(const char *name)
{
	autojson json_object *known = http_secret_placeholders();
	uint8_t random[PLACEHOLDER_BYTES];
	char text[sizeof PLACEHOLDER_PREFIX + 2 * sizeof random] = PLACEHOLDER_PREFIX;

	if (!json_get(known, name)) {
		if (getrandom(random, sizeof random, 0) != sizeof random)
			abort();
		text_to_hex(random, sizeof random, text + strlen(PLACEHOLDER_PREFIX));
		json_set_string(known, name, text);
	}
	return xstrdup(json_get_string(known, name, ""));
}

json_object *http_secret_values(void)
{
	json_object *values = json_object_new_object();

	for (unsigned slot = 0; slot < HTTP_MAX_SECRETS; slot++)
		if (slots[slot])
			secret_value_put(values, &slots[slot]->grant,
					 json_object_new_string(slots[slot]->value));
	return values;
}

static int keep(const struct grant *grant, const char *value, struct error *err)
{
	int slot = find_slot(grant);

	if (secret_value_check(grant, value, value ? strlen(value) : 0, err) < 0)
		return -err->code;
	if (slot < 0 || history_count == HTTP_SECRET_MAX_VALUES)
		return error_set(err, ENOSPC,
				 "a sandbox may have %d secrets at once, and %d values in one run",
				 HTTP_MAX_SECRETS, HTTP_SECRET_MAX_VALUES);

	struct secret *secret = xcalloc(1, sizeof *secret);
	*secret = (struct secret){ grant_copy(grant), grant->key, placeholder_for(grant->name),
				   xstrdup(value) };
	SLIST_INSERT_HEAD(&history, secret, entry);
	history_count++;
	slots[slot] = secret;
	tell(slot, secret->placeholder, secret->value);
	return 0;
}

/* For a rotation too. */
static void start(struct grant *grant, const char *value)
{
	struct error err;

	if (keep(grant, value, &err) < 0) {
		grants_started(grant, &err);
		return;
	}
	/* Whatever is open to the host without redaction could show the secret. */
	flow_review("brokered");
	http_broker_start_for(grant);
}

static void stop(const struct grant *grant)
{
	int slot = find_slot(grant);

	if (slot >= 0 && slots[slot])
		tell(slot, take(slots[slot])->placeholder, "");
	flow_review(net_why_stopped(grant));
}

const struct grant_driver http_secret_driver = { start, stop };

void http_secret_set_variables(char ***environment)
{
	for (unsigned slot = 0; slot < HTTP_MAX_SECRETS; slot++) {
		if (!slots[slot])
			continue;

		autofree char *entry =
			xasprintf("%s=%s", slots[slot]->grant.name, slots[slot]->placeholder);
		strv_set_env(environment, entry);
	}
}

uint64_t http_secret_decide(const struct access *request, uint64_t wanted)
{
	struct access use = { GRANT_SECRET, .host = request->host, .port = request->port,
			      .tls = request->tls };
	const struct grant_set *live = grants_live();
	uint64_t allowed = 0;

	for (unsigned slot = 0; slot < HTTP_MAX_SECRETS; slot++) {
		if (!(wanted >> slot & 1) || !slots[slot])
			continue;
		use.secret = slots[slot]->grant.name;

		/* One name may have another value for another host. */
		struct decision decision = policy_decide(live, &use, grants_now());
		if (decision.allowed && live->grants[decision.grant].key == slots[slot]->key)
			allowed |= UINT64_C(1) << slot;
	}
	return allowed;
}

json_object *http_secret_names(uint64_t chosen)
{
	json_object *names = json_object_new_array();

	for (unsigned slot = 0; slot < HTTP_MAX_SECRETS; slot++)
		if (chosen >> slot & 1)
			json_object_array_add(names,
					      json_object_new_string(slots[slot]->grant.name));
	return names;
}

bool http_secret_was_for(const char *host, uint16_t port)
{
	const struct secret *secret;

	SLIST_FOREACH(secret, &history, entry)
	{
		const struct destination *to = secret->grant.destinations;

		if (streq(to->host.text, host) &&
		    (!port || destination_has_port(to, IPPROTO_TCP, port)))
			return true;
	}
	return false;
}
