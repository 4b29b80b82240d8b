/* The last word on an access. */
#include "policy/cover.h"

#include "policy/url_path.h"

#define DNS_PORT 53

/*@ assigns \nothing; ensures \result ==> live(grant, now_ms); */
static bool is_live(const struct grant *grant, int64_t now_ms)
{
	/* A lifetime that was never started would otherwise never end. */
	return core_is_live(grant->expires_at_ms, now_ms) &&
	       (grant->lifetime_ms == 0 || grant->expires_at_ms != 0);
}

/*@ assigns \nothing; ensures \result ==> leads(to, access, host); */
static bool leads_there(const struct destination *to, const struct access *access,
			const struct host_pattern *host)
{
	int protocol = access->protocol == 0 ? IPPROTO_TCP : access->protocol;

	return destination_has_port(to, protocol, access->port) &&
	       host_pattern_covers(&to->host, host);
}

/*@ assigns \nothing; ensures \result ==> serves(to, q, brokered); */
static bool is_served(const struct destination *to, const struct question *q, bool brokered)
{
	const struct access *access = q->access;

	if (!leads_there(to, access, &q->host))
		return false;
	if (!to->path)
		return true;
	if (access->kind != GRANT_ALLOW)
		return false;
	if (!access->method)
		return brokered;
	return access->path && to->tls == access->tls &&
	       destination_has_method(to, access->method) &&
	       url_path_matches(to->path, access->path);
}

/*@ assigns \nothing;
    ensures \result ==> \exists integer i;
	0 <= i < grant->destination_count && serves(grant->destinations + i, q, brokered); */
static bool any_serves(const struct grant *grant, const struct question *q, bool brokered)
{
	/*@ loop assigns i; */
	for (size_t i = 0; i < grant->destination_count; i++)
		if (is_served(&grant->destinations[i], q, brokered))
			return true;
	return false;
}

enum decision_reason cover_weigh(const struct grant *grant, const struct question *q, bool brokered)
{
	const struct access *access = q->access;
	bool bears;

	if (grant->kind != access->kind)
		return DECISION_NO_GRANT;
	if (grant->kind == GRANT_MOUNT)
		bears = core_path_equal(grant->target, access->target);
	else if (grant->kind == GRANT_PUBLISH)
		bears = grant->port == access->port &&
			(!access->host_port || grant->host_port == access->host_port);
	else
		bears = (grant->kind != GRANT_SECRET ||
			 core_path_equal(grant->name, access->secret)) &&
			any_serves(grant, q, brokered);

	if (!bears)
		return DECISION_NO_GRANT;
	if (!is_live(grant, q->now_ms))
		return DECISION_EXPIRED;
	if (grant->kind == GRANT_MOUNT && access->write && !grant->writable)
		return DECISION_READ_ONLY;
	if (grant->kind == GRANT_SECRET && !access->tls)
		return DECISION_NEEDS_TLS;
	return DECISION_GRANTED;
}

bool cover_touches(const struct grant *grant, const struct question *q, enum grant_kind kind,
		   bool by_rule)
{
	if (grant->kind != kind || !is_live(grant, q->now_ms))
		return false;
	/*@ loop assigns i; */
	for (size_t i = 0; i < grant->destination_count; i++)
		if ((grant->destinations[i].path != NULL) == by_rule &&
		    leads_there(&grant->destinations[i], q->access, &q->host))
			return true;
	return false;
}

/* The guest asks the engine's resolver for itself, so the host never looks a name up for it. */
/*@ assigns \nothing;
    ensures q->access->engine && \result == DECISION_GRANTED ==> allowed(held, q, 0); */
static enum decision_reason weigh_for_engine(const struct grant_set *held, const struct question *q)
{
	const struct access *access = q->access;

	if (!held->engine_network || access->method ||
	    (access->kind != GRANT_ALLOW && access->kind != GRANT_PUBLISH))
		return DECISION_NO_GRANT;
	return access->kind == GRANT_ALLOW && !q->host.numeric ? DECISION_BAD_HOST
							       : DECISION_GRANTED;
}

struct decision cover_decide(const struct grant_set *held, const struct question *q,
			     struct finding finding)
{
	enum decision_reason reason = finding.reason;

	if (q->access->engine) {
		reason = weigh_for_engine(held, q);
		return (struct decision){ reason == DECISION_GRANTED, reason, held->count };
	}
	if (reason == DECISION_GRANTED)
		reason = finding.grant < held->count
				 ? cover_weigh(&held->grants[finding.grant], q, finding.brokered)
				 : DECISION_NO_GRANT;
	return (struct decision){ reason == DECISION_GRANTED, reason, finding.grant,
				  finding.brokered };
}

/* The second step */

/*@ assigns \nothing; ensures \result <==> owned(host, address); */
static bool is_own(const struct host_network *host, const struct address *address)
{
	/*@ loop invariant i <= host->own_count;
	    loop invariant \forall integer k; 0 <= k < i ==> !same_address(host->own + k, address);
	    loop assigns i; */
	for (size_t i = 0; i < host->own_count; i++)
		if (address_equal(&host->own[i], address))
			return true;
	return false;
}

/* What the node has against an address, whatever the sandbox was granted. */
/*@ assigns \nothing;
    ensures \result != DECISION_DENIED_ADDRESS ==> !denied(d);
    ensures \result == DECISION_GRANTED ==> open_to_all(d); */
static enum decision_reason judge_address(const struct dialling *d)
{
	const struct node_network *node = d->host->node;
	const struct address *address = &d->to.range.base;

	if (host_list_holds(&node->denied, address, 0) ||
	    host_list_holds(&node->denied, &d->inner, 0))
		return DECISION_DENIED_ADDRESS;
	if (d->block.class == ADDRESS_LOCAL)
		return host_list_holds(&node->allowed, address, d->block.bits)
			       ? DECISION_GRANTED
			       : DECISION_LOCAL_ADDRESS;
	if ((is_own(d->host, address) || is_own(d->host, &d->inner)) &&
	    !host_list_holds(&node->allowed, address, ADDRESS_BITS))
		return DECISION_OWN_ADDRESS;
	return DECISION_GRANTED;
}

/*
 * Loopback is the container's own in there. Engines put their resolvers on the host's addresses,
 * and clouds put theirs on link-local ones.
 */
/*@ assigns \nothing; ensures \result == DECISION_GRANTED ==> open_to_engine(d, port); */
static enum decision_reason judge_for_engine(const struct dialling *d, uint16_t port)
{
	enum decision_reason verdict = judge_address(d);

	if (d->host->is_containers || d->loopback)
		return DECISION_GRANTED;
	if (verdict == DECISION_DENIED_ADDRESS ||
	    !host_list_holds(&d->host->node->allowed, &d->to.range.base, 0))
		return DECISION_DENIED_ADDRESS;
	return port == DNS_PORT && !d->multicast ? DECISION_GRANTED : verdict;
}

/* An HTTP rule for an address vouches for requests to it, not for a name's whole flow. */
bool cover_vouches(const struct grant *grant, const struct question *q, const struct dialling *d)
{
	if (grant->kind != GRANT_ALLOW || !is_live(grant, q->now_ms))
		return false;
	/*@ loop assigns i; */
	for (size_t i = 0; i < grant->destination_count; i++) {
		const struct destination *to = &grant->destinations[i];

		if (to->host.range.bits >= d->block.bits && (!to->path || q->host.numeric) &&
		    leads_there(to, q->access, &d->to))
			return true;
	}
	return false;
}

/*@ assigns \nothing; ensures \result == DECISION_GRANTED ==> may_dial(held, q, d); */
static enum decision_reason judge_dialling(const struct grant_set *held, const struct question *q,
					   const struct dialling *d, size_t voucher)
{
	const struct address *address = &d->to.range.base;

	if (q->host.numeric && !address_equal(&q->host.range.base, address))
		return DECISION_BAD_HOST;
	if (q->access->engine)
		return judge_for_engine(d, q->access->port);

	enum decision_reason verdict = judge_address(d);
	if (verdict != DECISION_GRANTED || d->block.class == ADDRESS_PUBLIC)
		return verdict;
	if (d->block.class == ADDRESS_PRIVATE &&
	    host_list_holds(&d->host->node->private_ranges, address, d->block.bits))
		return DECISION_GRANTED;
	return voucher < held->count && cover_vouches(&held->grants[voucher], q, d)
		       ? DECISION_GRANTED
		       : DECISION_PRIVATE_ADDRESS;
}

struct decision cover_decide_address(const struct grant_set *held, const struct question *q,
				     struct finding finding, const struct dialling *d,
				     size_t voucher)
{
	struct decision decision = cover_decide(held, q, finding);

	if (!decision.allowed)
		return decision;

	enum decision_reason reason = judge_dialling(held, q, d, voucher);
	return reason == DECISION_GRANTED ? decision
					  : (struct decision){ false, reason, held->count };
}

/*@ requires \separated(to, from); assigns *to; ensures alike{Here, Old}(to, from); */
static void move(struct grant *to, const struct grant *from)
{
	*to = *from;
}

/* For the proof: where the grant that follows `any` is, once `i` has been reached. */
#define AT(i) (any < (i) ? any : any + 1)
/* clang-format off */
#define KEPT(member) (any != i ==> grants[AT(i)].member == \old(grants[AT(i)].member))
/* clang-format on */

/*@ requires 0 <= i < SIZE_MAX;
    assigns grants[i];
    ensures shifts: alike{Here, Old}(grants + i, grants + i + 1);
    ensures KEPT(kind); ensures KEPT(name); ensures KEPT(target); ensures KEPT(writable);
    ensures KEPT(port); ensures KEPT(host_port); ensures KEPT(lifetime_ms);
    ensures KEPT(expires_at_ms); ensures KEPT(destinations); ensures KEPT(destination_count); */
static void close_gap(struct grant *grants, size_t i)
{
	move(&grants[i], &grants[i + 1]);
}

void cover_remove(struct grant_set *held, size_t index)
{
	struct grant *grants = held->grants;
	size_t last = held->count - 1;

	/*@ loop invariant index <= i <= last;
	    loop invariant index <= any < last ==>
		alike{Here, Pre}(grants + AT(i), grants + any + 1);
	    loop assigns i, grants[index .. last]; */
	for (size_t i = index; i < last; i++)
		close_gap(grants, i);
	held->count = last;
}
