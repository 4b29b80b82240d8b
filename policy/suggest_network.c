#include "policy/suggest_network.h"

#include "common/strv.h"
#include "policy/decide.h"
#include "policy/suggest.h"
#include "policy/url_path.h"

/* Every grant starts, and is asked about, at this one moment, so none expires. */
#define ALWAYS 1
#define MAX_NOTES 100

struct held_grant {
	struct grant grant;
	bool used;
};

void network_use_free(struct network_use *use)
{
	grant_set_free(&use->allowed);
	grant_set_free(&use->needed);
	grant_set_free(&use->used);
	for (size_t i = 0; i < use->held_count; i++)
		grant_free(&use->held[i].grant);
	free(use->held);
}

/* A borrowed view, with no trace of the moment at which it was granted. */
static struct grant timeless(const struct grant *grant)
{
	struct grant view = *grant;

	view.expires_at_ms = 0;
	view.key = view.serial = 0;
	return view;
}

static int remember(struct grant_set *set, const struct grant *grant, struct error *err)
{
	const struct grant view = timeless(grant);

	return grant_set_match(set, grant) ? 0 : grant_set_add(set, &view, ALWAYS, err);
}

int network_use_grant(struct network_use *use, const struct grant *grant, struct error *err)
{
	const struct grant view = timeless(grant);
	size_t at = 0;

	if (grant->kind == GRANT_ALLOW)
		return remember(&use->allowed, grant, err);
	while (at < use->held_count && !grant_matches(&use->held[at].grant, grant))
		at++;
	if (at == SUGGEST_MAX_TARGETS)
		return error_set(err, E2BIG, "more than the limit of %d secrets and ports",
				 SUGGEST_MAX_TARGETS);
	if (at == use->held_count) {
		use->held = xreallocarray(use->held, ++use->held_count, sizeof *use->held);
		use->held[at] = (struct held_grant){ 0 };
	}
	grant_free(&use->held[at].grant);
	use->held[at].grant = grant_copy(&view);
	return 0;
}

static void use_held(struct network_use *use, const struct access *access)
{
	for (size_t i = 0; i < use->held_count; i++) {
		struct grant started = use->held[i].grant;

		grant_activate(&started, ALWAYS);
		use->held[i].used |=
			policy_decide(&(struct grant_set){ &started, 1 }, access, ALWAYS).allowed;
	}
}

/* A rule keeps its path, since the next run will ask for other things beneath it. */
static int narrow(const struct grant *grant, const struct access *access, struct grant *out,
		  struct error *err)
{
	const struct destination *to = grant->destinations;
	struct access flow = *access;
	struct host_pattern host = host_pattern_of(access->host);

	/* Naming a private address would grant more than a wide range did. */
	if (host.numeric && !address_range_names(&to->host.range, &host.range.base)) {
		*out = grant_copy(grant);
		return 0;
	}
	flow.method = NULL;
	if (!to->path)
		return access_to_grant(&flow, out, err);

	struct destination rule = *to;
	rule.host = host;
	rule.methods = (char *)access->method;
	if (!*access->method ||
	    access->method[strspn(access->method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")] ||
	    strlen(access->method) > DESTINATION_MAX_METHOD)
		rule.methods = to->methods;

	autofree char *text = destination_format(&rule);
	return grant_from_flag("allow", text, NULL, out, err);
}

static int use_allowed(struct network_use *use, const struct access *access, struct error *err)
{
	struct decision decision = policy_decide(&use->allowed, access, ALWAYS);
	autogrant struct grant needed = { 0 };

	if (!decision.allowed)
		return 0;

	const struct grant *grant = &use->allowed.grants[decision.grant];
	/* What a rule is needed for shows in the requests, not in the flow that carried them. */
	if (grant->destinations->path && !access->method)
		return 0;
	if (narrow(grant, access, &needed, err) < 0 || remember(&use->used, grant, err) < 0)
		return -err->code;
	needed.lifetime_ms = grant->lifetime_ms;
	return remember(&use->needed, &needed, err);
}

static int on_request(struct network_use *use, json_object *host, struct access access,
		      struct error *err)
{
	const char *path = json_get_string(host, "path", "");
	autofree char *normal = NULL;
	struct error ambiguous;

	JSON_FOREACH(item, json_get(host, "secrets"))
		use_held(use, &(struct access){ GRANT_SECRET, .host = access.host,
						.port = access.port, .tls = true,
						.secret = json_object_get_string(item.value) });
	if (url_path_normalise(path, strcspn(path, "?"), &normal, &ambiguous) == 0)
		access.path = normal;
	access.method = json_get_string(host, "method", "");
	access.tls = json_get_bool(host, "tls");
	if (!json_get(host, "tls")) {
		access.tls = true;
		access.tls = policy_decide(&use->allowed, &access, ALWAYS).allowed;
	}
	return use_allowed(use, &access, err);
}

int network_use_record(struct network_use *use, const char *kind, json_object *host,
		       struct error *err)
{
	int64_t port = json_get_int(host, "port", 0);
	bool udp = streq(json_get_string(host, "protocol", ""), "udp");
	const struct access access = {
		.kind = GRANT_ALLOW,
		.host = json_get_string(host, "name", json_get_string(host, "address", "")),
		.protocol = udp ? IPPROTO_UDP : IPPROTO_TCP,
		.port = port > 0 && port <= UINT16_MAX ? port : 0,
	};

	if (streq(kind, "inbound"))
		use_held(use, &(struct access){ GRANT_PUBLISH, .port = access.port });
	if (streq(kind, "http"))
		return on_request(use, host, access, err);
	return streq(kind, "flow") ? use_allowed(use, &access, err) : 0;
}

static void note(char ***notes, const struct grant *grant, const char *what)
{
	size_t count = strv_length(*notes);
	autofree char *flags = grant_to_flags(grant);

	if (count < MAX_NOTES)
		strv_addf(notes, "%s %s", flags, what);
	else if (count == MAX_NOTES)
		strv_add(notes, "further notes on network grants are left out");
}

static void keep(struct launch_policy *policy, const struct grant *grant, char ***notes)
{
	const struct grant view = timeless(grant);
	struct error err;

	if ((grant->kind == GRANT_SECRET && launch_policy_check_secret(policy, grant, &err) < 0) ||
	    launch_policy_add_grant(policy, &view, &err) < 0) {
		autofree char *why = xasprintf("was used, but is left out: %s", err.message);

		note(notes, grant, why);
	}
}

/* A flow is recorded before its name is resolved, so the log cannot show this kind of use. */
static bool may_serve_a_name(const struct network_use *use, const struct destination *to)
{
	const struct address_range *range = &to->host.range;

	if (!to->host.numeric || to->path || !address_range_names(range, &range->base) ||
	    address_classify(&range->base).class == ADDRESS_PUBLIC)
		return false;
	for (size_t i = 0; i < use->needed.count; i++) {
		const struct destination *used = use->needed.grants[i].destinations;

		if (!used->host.numeric &&
		    destination_has_port(to, used->protocol, used->ports[0].first))
			return true;
	}
	return false;
}

void network_use_finish(const struct network_use *use, struct launch_policy *policy, char ***notes)
{
	for (size_t i = 0; i < use->needed.count; i++)
		keep(policy, &use->needed.grants[i], notes);
	for (size_t i = 0; i < use->allowed.count; i++) {
		const struct grant *grant = &use->allowed.grants[i];

		if (grant_set_match(&use->needed, grant))
			continue;
		if (may_serve_a_name(use, grant->destinations)) {
			keep(policy, grant, notes);
			note(notes, grant, "is kept, as a name that was used may lead there");
		} else if (grant_set_match(&use->used, grant)) {
			note(notes, grant, "is narrowed to what was used");
		} else {
			note(notes, grant, "was never used, and is left out");
		}
	}
	for (size_t i = 0; i < use->held_count; i++) {
		if (use->held[i].used)
			keep(policy, &use->held[i].grant, notes);
		else
			note(notes, &use->held[i].grant, "was never used, and is left out");
	}
}
