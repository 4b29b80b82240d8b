#include "policy/decide.h"

#include "policy/core.h"
#include "policy/grant_index.h"
#include "policy/url_path.h"

#define DNS_PORT 53

/* One access, on its way past the grants of one shelf after another. */
struct trial {
	const struct grant_set *live;
	const struct access *access;
	int64_t now_ms;
	struct host_pattern host;
	unsigned least_bits; /* a range that is wider does not count */
	enum grant_shelf shelf;
	struct decision decision;
};

static bool leads_there(const struct trial *trial, const struct destination *to)
{
	const struct access *access = trial->access;

	if (!destination_has_port(to, access->protocol ?: IPPROTO_TCP, access->port) ||
	    !host_pattern_covers(&to->host, &trial->host) ||
	    (to->host.numeric && to->host.range.bits < trial->least_bits))
		return false;
	if (trial->shelf == SHELF_PATH)
		return to->path && to->tls == access->tls &&
		       destination_has_method(to, access->method) &&
		       url_path_matches(to->path, access->path);
	return (to->path != NULL) == (trial->shelf == SHELF_RULE);
}

static bool bears_on(const struct trial *trial, const struct grant *grant)
{
	const struct access *access = trial->access;

	if (trial->shelf == SHELF_MOUNT)
		return grant->kind == GRANT_MOUNT && core_path_equal(grant->target, access->target);
	if (trial->shelf == SHELF_PUBLISH)
		return grant->kind == GRANT_PUBLISH && grant->port == access->port &&
		       (!access->host_port || grant->host_port == access->host_port);
	if (grant->kind != (trial->shelf == SHELF_SECRET ? GRANT_SECRET : GRANT_ALLOW))
		return false;
	if (grant->kind == GRANT_SECRET && access->kind == GRANT_SECRET &&
	    !streq(grant->name, access->secret))
		return false;
	for (size_t i = 0; i < grant->destination_count; i++)
		if (leads_there(trial, &grant->destinations[i]))
			return true;
	return false;
}

static enum decision_reason weigh(const struct trial *trial, const struct grant *grant)
{
	if (!bears_on(trial, grant))
		return DECISION_NO_GRANT;
	/* A lifetime that was never started would otherwise never end. */
	if (!core_is_live(grant->expires_at_ms, trial->now_ms) ||
	    (grant->lifetime_ms != 0 && grant->expires_at_ms == 0))
		return DECISION_EXPIRED;
	if (grant->kind == GRANT_MOUNT && trial->access->write && !grant->writable)
		return DECISION_READ_ONLY;
	if (trial->access->kind == GRANT_SECRET && !trial->access->tls)
		return DECISION_NEEDS_TLS;
	return DECISION_GRANTED;
}

static bool consider(void *context, size_t index)
{
	struct trial *trial = context;
	enum decision_reason reason = weigh(trial, &trial->live->grants[index]);

	if (reason > trial->decision.reason)
		trial->decision = (struct decision){ reason == DECISION_GRANTED, reason, index };
	return reason == DECISION_GRANTED;
}

/* Says whether this shelf has a grant that allows the access. */
static bool consult(struct trial *trial, enum grant_shelf shelf)
{
	const struct grant_query query = {
		.shelf = shelf,
		.host = trial->host.text ? &trial->host : NULL,
		.port = shelf == SHELF_MOUNT ? 0 : trial->access->port,
		.text = shelf == SHELF_PATH ? trial->access->path : NULL,
	};

	trial->shelf = shelf;
	return grant_index_search(trial->live, &query, consider, trial);
}

static struct decision denial(const struct grant_set *live, enum decision_reason reason)
{
	return (struct decision){ false, reason, live->count };
}

static struct decision decide_remote(struct trial trial)
{
	const struct access *access = trial.access;
	char host[HOSTNAME_SIZE];

	if (!access->host || !hostname_normalise(access->host, host))
		return denial(trial.live, DECISION_BAD_HOST);
	trial.host = host_pattern_of(host);
	if (access->kind == GRANT_SECRET) {
		if (access->secret)
			consult(&trial, SHELF_SECRET);
		return trial.decision;
	}

	bool plain = consult(&trial, SHELF_PLAIN);
	if (access->method) {
		if (!plain && access->path)
			consult(&trial, SHELF_PATH);
		return trial.decision;
	}
	/* A secret is consulted only once the flow is allowed, so it can never be what allows it.
	 */
	bool brokered = consult(&trial, SHELF_RULE) || (plain && consult(&trial, SHELF_SECRET));
	trial.decision.brokered = brokered;
	return trial.decision;
}

/* The guest asks the engine's resolver for itself, so the host never looks a name up for it. */
static struct decision decide_engine(const struct grant_set *live, const struct access *access)
{
	struct address address;

	if (!live->engine_network || access->method ||
	    (access->kind != GRANT_ALLOW && access->kind != GRANT_PUBLISH))
		return denial(live, DECISION_NO_GRANT);
	if (access->kind == GRANT_ALLOW && !(access->host && address_parse(access->host, &address)))
		return denial(live, DECISION_BAD_HOST);
	return (struct decision){ true, DECISION_GRANTED, live->count };
}

struct decision policy_decide(const struct grant_set *live, const struct access *access,
			      int64_t now_ms)
{
	struct trial trial = { live, access, now_ms, .decision = denial(live, DECISION_NO_GRANT) };

	if (access->engine)
		return decide_engine(live, access);
	if (access->kind == GRANT_ALLOW || access->kind == GRANT_SECRET)
		return decide_remote(trial);
	if (access->kind == GRANT_PUBLISH)
		consult(&trial, SHELF_PUBLISH);
	else if (access->kind == GRANT_MOUNT && access->target)
		consult(&trial, SHELF_MOUNT);
	return trial.decision;
}

static bool is_own(const struct host_network *host, const struct address *address)
{
	for (size_t i = 0; i < host->own_count; i++)
		if (address_equal(&host->own[i], address))
			return true;
	return false;
}

/* What the node has against an address, whatever the sandbox was granted. */
static enum decision_reason judge_address(const struct host_network *host,
					  const struct address *address, struct address_block block)
{
	const struct node_network *node = host->node;
	struct address inner = address_unwrap(address);

	if (host_list_holds(&node->denied, address, 0) || host_list_holds(&node->denied, &inner, 0))
		return DECISION_DENIED_ADDRESS;
	if (block.class == ADDRESS_LOCAL)
		return host_list_holds(&node->allowed, address, block.bits)
			       ? DECISION_GRANTED
			       : DECISION_LOCAL_ADDRESS;
	if ((is_own(host, address) || is_own(host, &inner)) &&
	    !host_list_holds(&node->allowed, address, ADDRESS_BITS))
		return DECISION_OWN_ADDRESS;
	return DECISION_GRANTED;
}

/*
 * Loopback is the container's own in there. Engines put their resolvers on the host's addresses,
 * and clouds put theirs on link-local ones.
 */
static enum decision_reason judge_for_engine(const struct host_network *host,
					     const struct address *address, uint16_t port,
					     enum decision_reason verdict)
{
	if (host->is_containers || address_is_loopback(address))
		return DECISION_GRANTED;
	if (verdict == DECISION_DENIED_ADDRESS ||
	    !host_list_holds(&host->node->allowed, address, 0))
		return DECISION_DENIED_ADDRESS;
	return port == DNS_PORT && !address_is_multicast(address) ? DECISION_GRANTED : verdict;
}

struct decision policy_decide_address(const struct grant_set *live, const struct access *flow,
				      const struct address *address,
				      const struct host_network *host, int64_t now_ms)
{
	if (flow->kind != GRANT_ALLOW)
		return denial(live, DECISION_NO_GRANT);

	struct decision decision = policy_decide(live, flow, now_ms);
	if (!decision.allowed)
		return decision;

	struct host_pattern asked = host_pattern_of(flow->host);
	struct address_block block = address_classify(address);
	enum decision_reason verdict = judge_address(host, address, block);
	if (asked.numeric && !address_equal(&asked.range.base, address))
		return denial(live, DECISION_BAD_HOST);
	if (flow->engine)
		verdict = judge_for_engine(host, address, flow->port, verdict);
	if (verdict != DECISION_GRANTED)
		return denial(live, verdict);
	if (flow->engine || block.class == ADDRESS_PUBLIC ||
	    (block.class == ADDRESS_PRIVATE &&
	     host_list_holds(&host->node->private_ranges, address, block.bits)))
		return decision;

	/* An HTTP rule for an address vouches for requests to it, not for a name's whole flow. */
	struct address_text text = address_format(address);
	struct trial trial = { live, flow, now_ms, host_pattern_of(text.text), block.bits };
	if (consult(&trial, SHELF_PLAIN) || (asked.numeric && consult(&trial, SHELF_RULE)))
		return decision;
	return denial(live, DECISION_PRIVATE_ADDRESS);
}
