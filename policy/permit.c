/* The last word on what a launch or a grant asks of the node. */
#include "policy/statement.h"

_Static_assert(CEILING_COUNT == 13, "permit_ceilings and the statement name every ceiling");

/*@ assigns \nothing; ensures \result ==> clear(list, path, level); */
static bool is_clear(const struct rule_list *list, const char *path, enum core_level level)
{
	return core_rule_above(list->rules, list->count, path, level) == list->count &&
	       core_rule_beneath(list->rules, list->count, path, level) == list->count;
}

bool permit_engine_place(const struct node_policy *node, const char *path, enum core_level level)
{
	return core_path_is_normal(path) && is_clear(&node->own, path, level) &&
	       is_clear(&node->denied, path, level) && is_clear(&node->linked, path, level);
}

/*@ assigns \nothing; ensures \result <==> undercuts(other, root, path); */
static bool is_undercut(const char *other, const char *root, const char *path)
{
	return core_path_within(other, path) ||
	       (core_path_within(path, other) && core_path_within(other, root));
}

/*@ assigns \nothing; ensures \result ==> offered(roots, path, level); */
static bool is_offered(const struct rule_list *roots, const char *path, enum core_level level)
{
	const struct core_rule *rules = roots->rules;
	size_t root = core_rule_nearest(rules, roots->count, path);

	if (root == roots->count || rules[root].level < level)
		return false;
	/*@ loop invariant i <= roots->count;
	    loop invariant \forall integer k; 0 <= k < i && rules[k].level < level ==>
		!undercuts(rules[k].path, rules[root].path, path);
	    loop assigns i; */
	for (size_t i = 0; i < roots->count; i++)
		if (rules[i].level < level && is_undercut(rules[i].path, rules[root].path, path))
			return false;
	return true;
}

bool permit_path(const struct node_policy *node, const char *path, enum core_level level)
{
	return permit_engine_place(node, path, level) && is_offered(&node->roots, path, level);
}

/*@ assigns \nothing; ensures \result ==> may_reach(network, host); */
static bool is_reachable(const struct node_network *network, const struct host_pattern *host)
{
	const struct host_pattern *bans = network->denied.patterns;

	/*@ loop invariant i <= network->denied.count;
	    loop invariant \forall integer k; 0 <= k < i ==>
		!includes(bans + k, host) && !includes(host, bans + k);
	    loop assigns i; */
	for (size_t i = 0; i < network->denied.count; i++)
		if (host_pattern_covers(&bans[i], host) || host_pattern_covers(host, &bans[i]))
			return false;
	return host_list_find(&network->allowed, host) != NULL;
}

bool permit_grant(const struct node_policy *node, const struct grant *grant, uint64_t timeout_ms)
{
	if (!core_within_limit(grant->lifetime_ms, node->max_lifetime_ms) &&
	    !core_within_limit(timeout_ms, node->max_lifetime_ms))
		return false;
	if (grant->kind == GRANT_MOUNT)
		return permit_path(node, grant->source, grant->writable ? CORE_WRITE : CORE_READ);
	if (grant->kind == GRANT_PUBLISH)
		return host_list_holds(&node->network.publish, &grant->address, 0);
	/*@ loop invariant i <= grant->destination_count;
	    loop invariant \forall integer k; 0 <= k < i ==>
		may_reach(&node->network, &grant->destinations[k].host);
	    loop assigns i; */
	for (size_t i = 0; i < grant->destination_count; i++)
		if (!is_reachable(&node->network, &grant->destinations[i].host))
			return false;
	return true;
}

#define FITS(member) core_within_limit(ceilings->member, node->maximum.member)

bool permit_ceilings(const struct node_policy *node, const struct ceilings *ceilings)
{
	return FITS(memory) && FITS(millicpus) && FITS(disk) && FITS(timeout_ms) &&
	       FITS(disk_iops) && FITS(disk_bandwidth) && FITS(mount_bytes) && FITS(mount_files) &&
	       FITS(net_bandwidth) && FITS(connections) && FITS(output_kept) && FITS(record_rate) &&
	       FITS(lease_ms);
}

bool permit_launch(const struct node_policy *node, const struct launch_policy *launch,
		   const struct ceilings *ceilings)
{
	if (!permit_ceilings(node, ceilings) ||
	    (launch->workspace && !permit_path(node, launch->workspace, CORE_READ)))
		return false;
	/*@ loop invariant i <= launch->grant_count;
	    loop invariant \forall integer k; 0 <= k < i ==>
		may_grant(node, launch->grants + k, ceilings->timeout_ms);
	    loop assigns i; */
	for (size_t i = 0; i < launch->grant_count; i++)
		if (!permit_grant(node, &launch->grants[i], ceilings->timeout_ms))
			return false;
	return true;
}
