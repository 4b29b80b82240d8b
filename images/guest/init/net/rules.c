#include "images/guest/init/net/rules.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>

#include "images/guest/init/net/address.h"
#include "images/guest/init/net/capture.h"
#include "images/guest/init/net/netlink.h"

/* After the C library's headers, whose definitions these would otherwise repeat. */
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>

#define LOOPBACK_INDEX 1
#define NAME "sandboxd"
/* Any default route that the workload adds for itself prevails. */
#define ROUTE_METRIC 65535

static const struct family {
	uint8_t number; /* the same as AF_ and as NFPROTO_ */
	uint8_t route_type;
	uint32_t source_at, destination_at;
} families[] = {
	/* A local IPv4 route would let programs bind any address. IPv6 takes no other on loopback.
	 */
	{ AF_INET, RTN_UNICAST, offsetof(struct ip, ip_src), offsetof(struct ip, ip_dst) },
	{ AF_INET6, RTN_LOCAL, offsetof(struct ip6_hdr, ip6_src),
	  offsetof(struct ip6_hdr, ip6_dst) },
};

void rules_change_route(struct buf *out, uint16_t type, const struct in6_addr *source)
{
	const struct family *family = &families[!address_is_v4(source)];
	const struct rtmsg route = { .rtm_family = family->number,
				     .rtm_table = RT_TABLE_MAIN,
				     .rtm_protocol = RTPROT_BOOT,
				     .rtm_scope = RT_SCOPE_LINK,
				     .rtm_type = family->route_type };
	size_t mark = netlink_begin(out, type, type == RTM_NEWROUTE ? NLM_F_CREATE : 0, &route,
				    sizeof route);

	netlink_add(out, RTA_OIF, &(uint32_t){ LOOPBACK_INDEX }, sizeof(uint32_t));
	netlink_add(out, RTA_PRIORITY, &(uint32_t){ ROUTE_METRIC }, sizeof(uint32_t));
	netlink_add(out, RTA_PREFSRC, address_bytes(source), address_size(source));
	netlink_end(out, mark);
}

static void change_address(struct buf *out, uint16_t type, const struct in6_addr *own)
{
	const struct ifaddrmsg address = { .ifa_family = families[!address_is_v4(own)].number,
					   .ifa_prefixlen = 8 * address_size(own),
					   .ifa_flags = IFA_F_NODAD,
					   .ifa_index = LOOPBACK_INDEX };
	size_t mark = netlink_begin(out, type, type == RTM_NEWADDR ? NLM_F_CREATE : 0, &address,
				    sizeof address);

	netlink_add(out, IFA_LOCAL, address_bytes(own), address_size(own));
	netlink_end(out, mark);
}

int rules_add_routes(void)
{
	autoclose int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	autobuf struct buf out = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(families); i++) {
		const struct in6_addr own = ADDRESS_OWN(families[i].number == AF_INET);

		change_address(&out, RTM_NEWADDR, &own);
		rules_change_route(&out, RTM_NEWROUTE, &own);
	}
	return fd < 0 ? -1 : netlink_commit(fd, &out);
}

int rules_remove_routes(int routing)
{
	autobuf struct buf out = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(families); i++) {
		const struct in6_addr own = ADDRESS_OWN(families[i].number == AF_INET);

		rules_change_route(&out, RTM_DELROUTE, &own);
		change_address(&out, RTM_DELADDR, &own);
	}
	return netlink_commit(routing, &out);
}

/* One nftables expression. All of them work on the first register. */
struct step {
	const char *name;
	struct {
		uint16_t type;
		uint32_t value;
	} numbers[4];
	uint16_t data_type;
	const void *data; /* with NULL, the data is the verdict "accept" */
	size_t size;
};

static void add_data(struct buf *out, const struct step *step)
{
	size_t data = netlink_nest(out, step->data_type);

	if (step->data) {
		netlink_add(out, NFTA_DATA_VALUE, step->data, step->size);
	} else {
		size_t verdict = netlink_nest(out, NFTA_DATA_VERDICT);

		netlink_add_be32(out, NFTA_VERDICT_CODE, NF_ACCEPT);
		netlink_end_nest(out, verdict);
	}
	netlink_end_nest(out, data);
}

static void add_step(struct buf *out, const struct step *step)
{
	size_t element = netlink_nest(out, NFTA_LIST_ELEM);

	netlink_add_text(out, NFTA_EXPR_NAME, step->name);
	size_t settings = netlink_nest(out, NFTA_EXPR_DATA);
	for (size_t i = 0; i < ARRAY_LEN(step->numbers) && step->numbers[i].type; i++)
		netlink_add_be32(out, step->numbers[i].type, step->numbers[i].value);
	if (step->data_type)
		add_data(out, step);
	netlink_end_nest(out, settings);
	netlink_end_nest(out, element);
}

static struct step load(uint32_t base, uint32_t offset, size_t size)
{
	return (struct step){ "payload",
			      { { NFTA_PAYLOAD_DREG, NFT_REG_1 },
				{ NFTA_PAYLOAD_BASE, base },
				{ NFTA_PAYLOAD_OFFSET, offset },
				{ NFTA_PAYLOAD_LEN, (uint32_t)size } } };
}

static struct step compare(uint32_t operation, const void *value, size_t size)
{
	return (struct step){ "cmp",
			      { { NFTA_CMP_SREG, NFT_REG_1 }, { NFTA_CMP_OP, operation } },
			      NFTA_CMP_DATA,
			      value,
			      size };
}

static struct step set(uint32_t target, const void *value, size_t size)
{
	return (struct step){
		"immediate", { { NFTA_IMMEDIATE_DREG, target } }, NFTA_IMMEDIATE_DATA, value, size
	};
}

static size_t begin(struct buf *out, const struct family *family, uint16_t type)
{
	return netlink_begin(out, NFNL_SUBSYS_NFTABLES << 8 | type,
			     type == NFT_MSG_DELRULE ? 0 : NLM_F_CREATE | NLM_F_APPEND,
			     &(struct nfgenmsg){ family->number }, sizeof(struct nfgenmsg));
}

static void add_chain(struct buf *out, const struct family *family)
{
	size_t mark = begin(out, family, NFT_MSG_NEWTABLE);
	netlink_add_text(out, NFTA_TABLE_NAME, NAME);
	netlink_end(out, mark);

	mark = begin(out, family, NFT_MSG_NEWCHAIN);
	netlink_add_text(out, NFTA_CHAIN_TABLE, NAME);
	netlink_add_text(out, NFTA_CHAIN_NAME, NAME);
	size_t hook = netlink_nest(out, NFTA_CHAIN_HOOK);
	netlink_add_be32(out, NFTA_HOOK_HOOKNUM, NF_INET_PRE_ROUTING);
	netlink_add_be32(out, NFTA_HOOK_PRIORITY, 0);
	netlink_end_nest(out, hook);
	netlink_end(out, mark);
}

static struct step meta(uint32_t key)
{
	return (struct step){ "meta", { { NFTA_META_DREG, NFT_REG_1 }, { NFTA_META_KEY, key } } };
}

#define ACCEPT set(NFT_REG_VERDICT, NULL, 0)
#define ADD_RULE(out, family, ...) add_rule(out, family, (struct step[]){ __VA_ARGS__, { NULL } })

static size_t begin_rule(struct buf *out, const struct family *family, uint16_t type)
{
	size_t mark = begin(out, family, type);

	netlink_add_text(out, NFTA_RULE_TABLE, NAME);
	netlink_add_text(out, NFTA_RULE_CHAIN, NAME);
	return mark;
}

static void add_rule(struct buf *out, const struct family *family, const struct step *step)
{
	size_t mark = begin_rule(out, family, NFT_MSG_NEWRULE);
	size_t steps = netlink_nest(out, NFTA_RULE_EXPRESSIONS);

	for (; step->name; step++)
		add_step(out, step);
	netlink_end_nest(out, steps);
	netlink_end(out, mark);
}

static const uint8_t tcp = IPPROTO_TCP;

static void pass_connections(struct buf *out, const struct family *family)
{
	const uint8_t syn = TH_SYN, ecn_syn = TH_SYN | 0xc0;

	ADD_RULE(out, family, meta(NFT_META_L4PROTO), compare(NFT_CMP_EQ, &tcp, 1),
		 load(NFT_PAYLOAD_TRANSPORT_HEADER, offsetof(struct tcphdr, th_flags), 1),
		 compare(NFT_CMP_NEQ, &syn, 1), compare(NFT_CMP_NEQ, &ecn_syn, 1), ACCEPT);
}

static void catch_the_rest(struct buf *out, const struct family *family)
{
	const uint16_t port = htons(CAPTURE_PORT);

	ADD_RULE(out, family, meta(NFT_META_L4PROTO), compare(NFT_CMP_EQ, &tcp, 1),
		 set(NFT_REG_1, &port, sizeof port),
		 { "tproxy",
		   { { NFTA_TPROXY_FAMILY, family->number },
		     { NFTA_TPROXY_REG_PORT, NFT_REG_1 } } });
	/* The register is how a queue's number can be given in 32 bits. */
	ADD_RULE(out, family, set(NFT_REG_1, "\0\0\0", sizeof(uint32_t)),
		 { "queue", { { NFTA_QUEUE_SREG_QNUM, NFT_REG_1 } } });
}

static void mark_batch(struct buf *out, uint16_t type)
{
	const struct nfgenmsg batch = { .res_id = htons(NFNL_SUBSYS_NFTABLES) };

	netlink_end(out, netlink_begin(out, type, 0, &batch, sizeof batch));
}

/* Only the default routes give a packet our address as its source and not as its destination. */
int rules_add_filters(int netfilter)
{
	autobuf struct buf out = { 0 };

	mark_batch(&out, NFNL_MSG_BATCH_BEGIN);
	for (const struct family *family = families; family < families + ARRAY_LEN(families);
	     family++) {
		const struct in6_addr own = ADDRESS_OWN(family->number == AF_INET);
		const size_t size = address_size(&own);

		add_chain(&out, family);
		ADD_RULE(&out, family, load(NFT_PAYLOAD_NETWORK_HEADER, family->source_at, size),
			 compare(NFT_CMP_NEQ, address_bytes(&own), size), ACCEPT);
		ADD_RULE(&out, family,
			 load(NFT_PAYLOAD_NETWORK_HEADER, family->destination_at, size),
			 compare(NFT_CMP_EQ, address_bytes(&own), size), ACCEPT);
		pass_connections(&out, family);
		catch_the_rest(&out, family);
	}
	mark_batch(&out, NFNL_MSG_BATCH_END);
	return netlink_commit(netfilter, &out);
}

/* The "socket" step ends the rule if no socket would receive the packet. */
static void pass_if_heard(struct buf *out, const struct family *family, const void *prefix,
			  size_t size)
{
	ADD_RULE(out, family, load(NFT_PAYLOAD_NETWORK_HEADER, family->destination_at, size),
		 compare(NFT_CMP_EQ, prefix, size),
		 { "socket",
		   { { NFTA_SOCKET_DREG, NFT_REG_1 },
		     { NFTA_SOCKET_KEY, NFT_SOCKET_TRANSPARENT } } },
		 ACCEPT);
}

int rules_mirror(const struct wire_address *addresses, size_t count)
{
	/* Closing it would wait for the kernel to free the old rules. */
	static int netfilter = -1;
	const uint32_t loopback = LOOPBACK_INDEX, ours = CAPTURE_MARK;
	autobuf struct buf out = { 0 };

	mark_batch(&out, NFNL_MSG_BATCH_BEGIN);
	for (const struct family *family = families; family < families + ARRAY_LEN(families);
	     family++) {
		const bool v4 = family->number == AF_INET;

		add_chain(&out, family);
		netlink_end(&out, begin_rule(&out, family, NFT_MSG_DELRULE));
		pass_connections(&out, family);
		ADD_RULE(&out, family, meta(NFT_META_IIF),
			 compare(NFT_CMP_NEQ, &loopback, sizeof loopback), ACCEPT);
		ADD_RULE(&out, family, meta(NFT_META_MARK), compare(NFT_CMP_EQ, &ours, sizeof ours),
			 ACCEPT);
		if (v4)
			pass_if_heard(&out, family, &(uint8_t){ IN_LOOPBACKNET }, 1);
		else
			pass_if_heard(&out, family, &in6addr_loopback, sizeof in6addr_loopback);
		for (const struct wire_address *one = addresses; one < addresses + count; one++)
			if (address_is_v4(&one->address) == v4)
				pass_if_heard(&out, family, address_bytes(&one->address),
					      address_size(&one->address));
		catch_the_rest(&out, family);
	}
	mark_batch(&out, NFNL_MSG_BATCH_END);
	if (netfilter < 0)
		netfilter = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
	return netlink_commit(netfilter, &out);
}
