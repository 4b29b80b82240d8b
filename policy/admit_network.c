/* Holds the hosts and the ports of a grant against the node policy's "network". */
#include "policy/rules.h"

static int refuse(const struct node_policy *node, const char *list, const char *entry,
		  struct ruling *ruling)
{
	return error_hint(&ruling->why,
			  "to allow it, add \"%s\" to \"network\": {\"%s\": [...]} in %s%s", entry,
			  list, node->file, ", whose list replaces the one that ships");
}

/* As with paths, what holds a denied host is refused too, not trimmed. */
static int check_denied(const struct node_policy *node, const struct host_pattern *host,
			struct ruling *ruling)
{
	const struct host_list *denied = &node->network.denied;

	ruling->rule = "network.denied";
	for (size_t i = 0; i < denied->count; i++) {
		const struct host_pattern *ban = &denied->patterns[i];

		if (host_pattern_covers(ban, host) || host_pattern_covers(host, ban)) {
			error_set(&ruling->why, EPERM, "the node policy denies %s", ban->text);
			return error_hint(&ruling->why,
					  "ask for hosts that do not include it, or remove it from "
					  "\"network\": {\"denied\": [...]} in %s",
					  node->file);
		}
	}
	return 0;
}

/* A wider range passes here, and the decision refuses each such address in it. */
static int check_local(const struct node_policy *node, const struct host_pattern *host,
		       struct ruling *ruling)
{
	const struct host_pattern asked =
		streq(host->text, "localhost") ? host_pattern_of("127.0.0.1") : *host;

	if (!asked.numeric)
		return 0;

	struct address_block block = address_classify(&asked.range.base);
	if (block.class != ADDRESS_LOCAL || asked.range.bits < block.bits ||
	    host_list_holds(&node->network.allowed, &asked.range.base, block.bits))
		return 0;
	ruling->rule = "local";
	error_set(&ruling->why, EPERM, "the node policy does not allow %s addresses", block.what);
	return refuse(node, "allowed", asked.text, ruling);
}

static int admit_host(const struct node_policy *node, const struct host_pattern *host,
		      struct ruling *ruling)
{
	const struct host_pattern *entry = host_list_find(&node->network.allowed, host);

	if (check_denied(node, host, ruling) < 0 || check_local(node, host, ruling) < 0)
		return -EPERM;
	ruling->rule = "network.allowed";
	if (entry)
		return admit_allow(ruling, "the node policy allows %s",
				   streq(entry->text, "*") ? "any name" : entry->text);
	error_set(&ruling->why, EPERM, "the node policy does not allow %s", host->text);
	return refuse(node, "allowed", host->text, ruling);
}

static int admit_listener(const struct node_policy *node, const struct address *address,
			  struct ruling *ruling)
{
	struct address_text text = address_format(address);

	ruling->rule = "network.publish";
	if (host_list_holds(&node->network.publish, address, 0))
		return admit_allow(ruling, "the node policy allows publishing on %s", text.text);
	error_set(&ruling->why, EPERM, "the node policy does not allow publishing on %s",
		  text.text);
	return refuse(node, "publish", text.text, ruling);
}

int admit_network(const struct node_policy *node, const struct grant *grant, struct ruling *ruling)
{
	if (grant->kind == GRANT_PUBLISH)
		return admit_listener(node, &grant->address, ruling);
	for (size_t i = 0; i < grant->destination_count; i++)
		if (admit_host(node, &grant->destinations[i].host, ruling) < 0)
			return -EPERM;
	if (grant->destination_count > 1)
		return admit_allow(ruling, "the node policy allows each of the preset's hosts");
	return 0;
}
