/*
 * What the policy means, and the functions that have the last word on it. The definitions are in
 * ACSL; tests/proofs shows that the functions meet them. The rest of policy/ parses, searches and
 * words errors: it can refuse, but whatever it would allow has to pass here too.
 *
 * Only policy/ includes this.
 */
#pragma once

#include "policy/decide.h"
#include "policy/rules.h"

/* 1. Text, paths and amounts */

/*@ predicate agree(char *a, char *b, integer length) = 0 <= length < CORE_PATH_MAX &&
	\forall integer i; 0 <= i < length ==> a[i] == b[i] && a[i] != 0;

    predicate same(char *a, char *b) = \exists integer n; agree(a, b, n) && a[n] == b[n] == 0;

    predicate ends_part(char c) = c == 0 || c == '/';

    // The part of a path that starts here is empty, "." or "..".
    predicate void_part(char *p) =
	ends_part(p[0]) || (p[0] == '.' && (ends_part(p[1]) || (p[1] == '.' && ends_part(p[2]))));

    predicate normal(char *path) = path[0] == '/' &&
	(path[1] == 0 || \exists integer n; agree(path, path, n) && path[n] == 0 &&
		\forall integer i; 0 <= i < n && path[i] == '/' ==> !void_part(path + i + 1));

    // "/a/b" is within "/", "/a" and "/a/b", and "/ab" is not within "/a".
    predicate within(char *path, char *root) = \exists integer n;
	n > 0 && agree(path, root, n) && root[n] == 0 && (n == 1 || ends_part(path[n]));

    // Zero is unlimited.
    predicate at_most(integer amount, integer limit) = limit == 0 || 0 < amount <= limit;
*/

/* 2. Addresses, hosts and URLs */

/*@ predicate is_v4(struct address *a) =
	\forall integer i; 0 <= i < 12 ==> a->bytes[i] == (i < 10 ? 0 : 0xff);

    predicate same_address(struct address *a, struct address *b) =
	\forall integer i; 0 <= i < 16 ==> a->bytes[i] == b->bytes[i];

    logic integer leading(integer byte, integer bits) =
	bits <= 0 ? 0 : bits >= 8 ? byte : byte >> (8 - bits);

    predicate in_range(struct address *a, struct address_range *range) =
	(is_v4(a) <==> is_v4(&range->base)) && \forall integer i; 0 <= i < 16 ==>
		leading(a->bytes[i], range->bits - 8 * i) ==
		leading(range->base.bytes[i], range->bits - 8 * i);

    // A leading "*" stands for one or more characters.
    predicate names(char *pattern, char *name) = pattern[0] != '*' ? same(pattern, name) :
	\exists integer n; n > 0 && agree(name, name, n) && same(name + n, pattern + 1);

    predicate includes(struct host_pattern *outer, struct host_pattern *inner) =
	outer->numeric || inner->numeric ?
		outer->numeric && inner->numeric && outer->range.bits <= inner->range.bits &&
		in_range(&inner->range.base, &outer->range) :
	names(outer->text, inner->text);

    // The list has a range of at least so many bits that holds the address.
    predicate listed(struct host_list *list, struct address *a, integer bits) =
	\exists integer i; 0 <= i < list->count && list->patterns[i].numeric &&
		list->patterns[i].range.bits >= bits && in_range(a, &list->patterns[i].range);

    predicate has_port(struct destination *to, integer protocol, integer port) =
	protocol == to->protocol && \exists integer i;
		0 <= i < to->port_count && to->ports[i].first <= port <= to->ports[i].last;

    // The word is an item of a list such as "GET,POST".
    predicate item_at(char *at, char *word) =
	\exists integer n; agree(at, word, n) && word[n] == 0 && (at[n] == 0 || at[n] == ',');
    predicate has_item(char *list, char *word) = \exists integer n;
	agree(list, list, n) && (n == 0 || list[n - 1] == ',') && item_at(list + n, word);

    // A "*" is one segment or, at the end, all that remains. "%2A" is a real asterisk.
    inductive url_fits{L}(char *p, char *s) {
	case end{L}: \forall char *p, *s; *p == *s == 0 ==> url_fits(p, s);
	case letter{L}: \forall char *p, *s;
		*p == *s && *p != 0 && *p != '*' && url_fits(p + 1, s + 1) ==> url_fits(p, s);
	case rest{L}: \forall char *p, *s; p[0] == '*' && p[1] == 0 ==> url_fits(p, s);
	case in_segment{L}: \forall char *p, *s;
		*p == '*' && !ends_part(*s) && url_fits(p, s + 1) ==> url_fits(p, s);
	case segment_over{L}: \forall char *p, *s;
		*p == '*' && ends_part(*s) && url_fits(p + 1, s) ==> url_fits(p, s);
	case asterisk{L}: \forall char *p, *s; *s == '*' && p[0] == '%' && p[1] == '2' && p[2] ==
   'A' && url_fits(p + 3, s + 1) ==> url_fits(p, s);
    }
*/

/* 3. An access is allowed only if a live grant covers it */

struct question {
	const struct access *access;
	int64_t now_ms;
	struct host_pattern host; /* the access's, in its normal form */
};

/*@ predicate live(struct grant *g, integer now_ms) =
	g->expires_at_ms == 0 ? g->lifetime_ms == 0 : now_ms < g->expires_at_ms;

    predicate leads(struct destination *to, struct access *a, struct host_pattern *host) =
	includes(&to->host, host) &&
	has_port(to, a->protocol == 0 ? IPPROTO_TCP : a->protocol, a->port);

    predicate rule_fits(struct destination *to, struct access *a) =
	to->tls == a->tls && url_fits(to->path, a->path) &&
	(to->methods == \null || has_item(to->methods, a->method));

    // An HTTP rule covers the requests that fit it, and a flow only if that goes to the broker.
    predicate serves(struct destination *to, struct question *q, integer brokered) =
	leads(to, q->access, &q->host) && (to->path == \null || (q->access->kind == GRANT_ALLOW &&
		(q->access->method == \null ? brokered != 0 : rule_fits(to, q->access))));

    predicate covers(struct grant *g, struct question *q, integer brokered) = \let a = q->access;
	live(g, q->now_ms) && g->kind == a->kind &&
	(g->kind == GRANT_MOUNT ? same(g->target, a->target) && (a->write ==> g->writable) :
	 g->kind == GRANT_PUBLISH ?
		g->port == a->port && (a->host_port ==> a->host_port == g->host_port) :
	 (g->kind == GRANT_SECRET ==> same(g->name, a->secret) && a->tls) && \exists integer i;
		0 <= i < g->destination_count && serves(g->destinations + i, q, brokered));

    // An engine's network is granted whole, by address, when its container is admitted.
    predicate allowed(struct grant_set *held, struct question *q, integer brokered) =
	q->access->engine ?
		held->engine_network && q->access->method == \null &&
		(q->access->kind == GRANT_PUBLISH ||
		 (q->access->kind == GRANT_ALLOW && q->host.numeric)) :
	\exists integer i; 0 <= i < held->count && covers(held->grants + i, q, brokered);
*/

/* What a search of the grants found: nothing in it is trusted. */
struct finding {
	enum decision_reason reason;
	size_t grant;
	bool brokered;
};

/*@ assigns \nothing;
    ensures only_if_granted: \result.allowed ==> allowed(held, q, \result.brokered); */
struct decision cover_decide(const struct grant_set *held, const struct question *q,
			     struct finding finding);

/* 4. A flow is dialled only to an address that the node leaves open to it */

struct dialling {
	const struct host_network *host;
	struct host_pattern to; /* the one address */
	struct address inner;   /* from address_unwrap */
	struct address_block block;
	bool loopback, multicast;
};

/*@ predicate denied(struct dialling *d) = listed(&d->host->node->denied, &d->to.range.base, 0) ||
	listed(&d->host->node->denied, &d->inner, 0);

    predicate owned(struct host_network *host, struct address *a) =
	\exists integer i; 0 <= i < host->own_count && same_address(host->own + i, a);

    // The host's own addresses, its link's and its cloud's have to be singled out by the operator.
    predicate open_to_all(struct dialling *d) = !denied(d) &&
	(d->block.class == ADDRESS_LOCAL ?
		listed(&d->host->node->allowed, &d->to.range.base, d->block.bits) :
	 owned(d->host, &d->to.range.base) || owned(d->host, &d->inner) ==>
		listed(&d->host->node->allowed, &d->to.range.base, ADDRESS_BITS));

    predicate open_to_engine(struct dialling *d, integer port) =
	d->host->is_containers || d->loopback ||
	(!denied(d) && listed(&d->host->node->allowed, &d->to.range.base, 0) &&
	 ((port == 53 && !d->multicast) || open_to_all(d)));

    // The grant singles out an address that is not public.
    predicate vouches(struct grant *g, struct question *q, struct dialling *d) =
	live(g, q->now_ms) && g->kind == GRANT_ALLOW && \exists integer i;
		0 <= i < g->destination_count && leads(g->destinations + i, q->access, &d->to) &&
		g->destinations[i].host.range.bits >= d->block.bits &&
		(g->destinations[i].path == \null || q->host.numeric);

    predicate may_dial(struct grant_set *held, struct question *q, struct dialling *d) =
	(q->host.numeric ==> same_address(&q->host.range.base, &d->to.range.base)) &&
	(q->access->engine ? open_to_engine(d, q->access->port) : open_to_all(d) &&
		(d->block.class == ADDRESS_PUBLIC ||
		 (d->block.class == ADDRESS_PRIVATE &&
		  listed(&d->host->node->private_ranges, &d->to.range.base, d->block.bits)) ||
		 \exists integer i; 0 <= i < held->count && vouches(held->grants + i, q, d)));
*/

/* `voucher` is the index of a grant that may vouch for the address. */
/*@ assigns \nothing;
    ensures only_if_granted: \result.allowed ==> allowed(held, q, \result.brokered);
    ensures only_if_open: \result.allowed ==> may_dial(held, q, d); */
struct decision cover_decide_address(const struct grant_set *held, const struct question *q,
				     struct finding finding, const struct dialling *d,
				     size_t voucher);

/* 5. Revocation never widens, and nor does time */

/*@ // Two grants, each at a moment of its own, have the same terms.
    predicate alike{A, B}(struct grant *a, struct grant *b) =
	\at(a->kind, A) == \at(b->kind, B) && \at(a->name, A) == \at(b->name, B) &&
	\at(a->target, A) == \at(b->target, B) && \at(a->writable, A) == \at(b->writable, B) &&
	\at(a->port, A) == \at(b->port, B) && \at(a->host_port, A) == \at(b->host_port, B) &&
	\at(a->destinations, A) == \at(b->destinations, B) &&
	\at(a->destination_count, A) == \at(b->destination_count, B) &&
	\at(a->lifetime_ms, A) == \at(b->lifetime_ms, B) &&
	\at(a->expires_at_ms, A) == \at(b->expires_at_ms, B);

    predicate among{L}(struct grant *g, struct grant_set *held) =
	\exists integer i; 0 <= i < held->count && alike{L, L}(g, held->grants + i);

    check lemma fewer_allow_less:
	\forall struct grant_set *few, *all, struct question *q, integer b;
	(\forall integer i; 0 <= i < few->count ==> among(few->grants + i, all)) &&
	few->engine_network == all->engine_network && allowed(few, q, b) ==> allowed(all, q, b);

    check lemma expiry_is_final: \forall struct grant *g, integer now, later;
	now <= later && live(g, later) ==> live(g, now);
*/

/* Nothing is known of this index, so what is proved of it holds of each. */
/*@ ghost size_t any; */

/* Every grant that is revoked, replaced or expired leaves through this. */
/*@ requires index < held->count && \base_addr(held) != \base_addr(held->grants);
    assigns held->count, held->grants[index .. held->count - 1];
    ensures one_fewer: held->count == \old(held->count) - 1;
    ensures keeps_the_rest: index <= any < held->count ==>
	alike{Here, Old}(held->grants + any, held->grants + any + 1); */
void cover_remove(struct grant_set *held, size_t index);

/* 6. What is admitted lies within the node policy */

/*@ // No rule that gives less than `level` holds the path, or lies beneath it.
    predicate clear(struct rule_list *list, char *path, integer level) =
	\forall integer i; 0 <= i < list->count && list->rules[i].level < level ==>
		!within(path, list->rules[i].path) && !within(list->rules[i].path, path);

    predicate unbarred(struct node_policy *node, char *path, integer level) =
	normal(path) && clear(&node->own, path, level) && clear(&node->denied, path, level) &&
	clear(&node->linked, path, level);

    // A root that gives enough holds the path, and none that gives less lies between or beneath.
    predicate undercuts(char *other, char *root, char *path) =
	within(other, path) || (within(path, other) && within(other, root));
    predicate offered(struct rule_list *roots, char *path, integer level) = \exists integer r;
	0 <= r < roots->count && roots->rules[r].level >= level &&
	within(path, roots->rules[r].path) &&
	\forall integer i; 0 <= i < roots->count && roots->rules[i].level < level ==>
		!undercuts(roots->rules[i].path, roots->rules[r].path, path);

    predicate may_use(struct node_policy *node, char *path, integer level) =
	unbarred(node, path, level) && offered(&node->roots, path, level);

    predicate may_reach(struct node_network *net, struct host_pattern *host) =
	(\exists integer i; 0 <= i < net->allowed.count &&
		includes(net->allowed.patterns + i, host)) &&
	\forall integer i; 0 <= i < net->denied.count ==>
		!includes(net->denied.patterns + i, host) &&
		!includes(host, net->denied.patterns + i);

    // A grant ends with its sandbox, so a timeout bounds it as well as a lifetime does.
    predicate may_grant(struct node_policy *node, struct grant *g, integer timeout_ms) =
	(at_most(g->lifetime_ms, node->max_lifetime_ms) ||
	 at_most(timeout_ms, node->max_lifetime_ms)) &&
	(g->kind == GRANT_MOUNT ? may_use(node, g->source, g->writable ? CORE_WRITE : CORE_READ) :
	 g->kind == GRANT_PUBLISH ? listed(&node->network.publish, &g->address, 0) :
	 \forall integer i; 0 <= i < g->destination_count ==>
		may_reach(&node->network, &g->destinations[i].host));

    predicate beneath(struct ceilings *c, struct ceilings *most) =
	at_most(c->memory, most->memory) && at_most(c->millicpus, most->millicpus) &&
	at_most(c->disk, most->disk) && at_most(c->timeout_ms, most->timeout_ms) &&
	at_most(c->disk_iops, most->disk_iops) &&
	at_most(c->disk_bandwidth, most->disk_bandwidth) &&
	at_most(c->mount_bytes, most->mount_bytes) && at_most(c->mount_files, most->mount_files) &&
	at_most(c->net_bandwidth, most->net_bandwidth) &&
	at_most(c->connections, most->connections) && at_most(c->output_kept, most->output_kept) &&
	at_most(c->record_rate, most->record_rate) && at_most(c->lease_ms, most->lease_ms);

    predicate may_launch(struct node_policy *node, struct launch_policy *l, struct ceilings *c) =
	beneath(c, &node->maximum) &&
	(l->workspace == \null || may_use(node, l->workspace, CORE_READ)) &&
	\forall integer i; 0 <= i < l->grant_count ==>
		may_grant(node, l->grants + i, c->timeout_ms);
*/

/* `ceilings` are the launch's, with the node's defaults filled in. */
/*@ assigns \nothing; ensures \result ==> may_launch(node, launch, ceilings); */
bool permit_launch(const struct node_policy *node, const struct launch_policy *launch,
		   const struct ceilings *ceilings);

/*@ assigns \nothing; ensures \result ==> may_grant(node, grant, timeout_ms); */
bool permit_grant(const struct node_policy *node, const struct grant *grant, uint64_t timeout_ms);

/*@ assigns \nothing; ensures \result ==> beneath(ceilings, &node->maximum); */
bool permit_ceilings(const struct node_policy *node, const struct ceilings *ceilings);

/*@ assigns \nothing; ensures \result ==> may_use(node, path, level); */
bool permit_path(const struct node_policy *node, const char *path, enum core_level level);

/* For the places where engines keep their containers' files, which need no root. */
/*@ assigns \nothing; ensures \result ==> unbarred(node, path, level); */
bool permit_engine_place(const struct node_policy *node, const char *path, enum core_level level);
