#include "runtime/shim/net/net.h"

#include "common/wire_net.h"
#include "runtime/shim/net/denial.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/net/http_broker.h"
#include "runtime/shim/sandbox.h"

static struct node_network settings;
static char *certificate;

int net_configure(json_object *section, struct error *err)
{
	if (!section)
		return error_set(err, EPROTO, "the daemon sent no network settings");
	return node_network_from_json(section, &settings, err);
}

const struct node_network *net_settings(void)
{
	return &settings;
}

void net_note_guest_up(void)
{
	if (certificate)
		link_send(&sandbox.link, WIRE_TRUST, 0, certificate, strlen(certificate));
}

int net_set_certificate(const char *pem, struct error *err)
{
	if (!*pem || strlen(pem) > WIRE_MAX_CERTIFICATE)
		return error_set(err, EMSGSIZE, "a CA certificate must have 1 to %d bytes",
				 WIRE_MAX_CERTIFICATE);
	free(certificate);
	certificate = xstrdup(pem);
	if (sandbox.phase == PHASE_UP)
		net_note_guest_up();
	return 0;
}

const char *net_why_stopped(const struct grant *grant)
{
	if (sandbox.phase >= PHASE_STOPPING || sandbox.outcome.cause != CAUSE_UNKNOWN)
		return "sandbox_ended";
	return grant->expires_at_ms && grant->expires_at_ms <= grants_now() ? "expired" : "revoked";
}

/* A new HTTP rule can claim a flow for the broker. */
static void start_allow(struct grant *grant, const char *secret UNUSED)
{
	flow_review("brokered");
	if (grant->destinations->path)
		http_broker_start_for(grant);
	else
		grants_started(grant, NULL);
}

static void stop_allow(const struct grant *grant)
{
	flow_review(net_why_stopped(grant));
	denial_forget();
}

const struct grant_driver net_allow_driver = { start_allow, stop_allow };
