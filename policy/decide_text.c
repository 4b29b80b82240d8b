/* Puts a decision into words, for the record and for the user. */
#include "policy/decide.h"
#include "policy/url_path.h"

static const struct {
	const char *name, *text;
} reasons[] = {
	[DECISION_NO_GRANT] = { "no_grant", "no grant allows it" },
	[DECISION_EXPIRED] = { "expired", "its grant has expired" },
	[DECISION_READ_ONLY] = { "read_only", "its grant is read-only" },
	[DECISION_NEEDS_TLS] = { "needs_tls", "a secret is only sent over TLS" },
	[DECISION_BAD_HOST] = { "bad_host", "it is not a host name or an address" },
	[DECISION_PRIVATE_ADDRESS] = { "private_address", "its address is not public, and no grant "
							  "names that address" },
	[DECISION_LOCAL_ADDRESS] = { "local_address",
				     "the node policy does not allow loopback, link-local, "
				     "multicast or metadata addresses" },
	[DECISION_OWN_ADDRESS] = { "own_address",
				   "the node policy does not allow the host's own addresses" },
	[DECISION_DENIED_ADDRESS] = { "denied_address", "the node policy denies its address" },
	[DECISION_GRANTED] = { "granted", "a grant allows it" },
};

const char *decision_reason_name(enum decision_reason reason)
{
	return reasons[reason].name;
}

const char *decision_reason_text(enum decision_reason reason)
{
	return reasons[reason].text;
}

/* A guest chooses the method, and must not get a "*" or a list into the advice. */
static bool is_one_method(const char *method)
{
	return *method && !method[strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")];
}

static char *flag_value(const struct access *access)
{
	char host[HOSTNAME_SIZE];

	if (access->kind == GRANT_PUBLISH)
		return xasprintf("%u:%u", access->host_port, access->port);
	if (access->kind == GRANT_MOUNT || !access->host || !hostname_normalise(access->host, host))
		return NULL;
	if (access->kind == GRANT_SECRET)
		return access->secret && access->tls ? xasprintf("%s@%s", access->secret, host)
						     : NULL;

	struct destination to = {
		.host = host_pattern_of(host),
		.protocol = access->protocol ?: IPPROTO_TCP,
		.ports = { { access->port, access->port } },
		.port_count = 1,
	};
	autofree char *pattern = NULL;
	if (access->method && access->path && is_one_method(access->method)) {
		pattern = url_path_to_pattern(access->path);
		to.path = pattern;
		to.methods = (char *)access->method;
		to.tls = access->tls;
	}
	return destination_format(&to);
}

int access_to_grant(const struct access *access, struct grant *out, struct error *err)
{
	autofree char *value = flag_value(access);

	if (!value)
		return error_set(err, EINVAL, "no grant would allow it");
	return grant_from_flag(grant_kind_name(access->kind), value, NULL, out, err);
}

char *access_to_flags(const struct access *access)
{
	autogrant struct grant grant = { 0 };
	struct error err;

	return access_to_grant(access, &grant, &err) == 0 ? grant_to_flags(&grant) : NULL;
}
