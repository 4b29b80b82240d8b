#include "images/guest/init/net/mirror.h"

#include <net/if.h>

#include "common/wire_net.h"
#include "images/guest/init/boot.h"
#include "images/guest/init/net/address.h"
#include "images/guest/init/net/netlink.h"
#include "images/guest/init/net/ports.h"
#include "images/guest/init/net/rules.h"

/* After the C library's headers, whose definitions these would otherwise repeat. */
#include <linux/rtnetlink.h>

/* Above any that a privileged workload is likely to have made for itself. */
#define FIRST_INDEX 1000

static struct wire_address mirrored[WIRE_MAX_ADDRESSES];
static size_t count;
static int routing = -1;

bool mirror_is_on(void)
{
	return routing >= 0;
}

bool mirror_holds(const struct in6_addr *address)
{
	for (size_t i = 0; i < count; i++)
		if (IN6_ARE_ADDR_EQUAL(&mirrored[i].address, address))
			return true;
	return false;
}

/* An interface is made for the first of its addresses, and numbered after it. */
static size_t first_with_name(size_t index)
{
	size_t first = 0;

	while (!streq(mirrored[first].interface, mirrored[index].interface))
		first++;
	return first;
}

static void change_interface(struct buf *out, uint16_t type, size_t index)
{
	const struct wire_address *entry = &mirrored[index];
	const struct ifinfomsg link = { .ifi_index = (int)(FIRST_INDEX + index),
					.ifi_flags = IFF_UP | IFF_MULTICAST,
					.ifi_change = IFF_UP | IFF_MULTICAST };
	size_t mark = netlink_begin(out, type, type == RTM_NEWLINK ? NLM_F_CREATE : 0, &link,
				    sizeof link);

	if (type == RTM_NEWLINK) {
		netlink_add_text(out, IFLA_IFNAME, entry->interface);
		if (memcmp(entry->hardware, "\0\0\0\0\0", sizeof entry->hardware) != 0)
			netlink_add(out, IFLA_ADDRESS, entry->hardware, sizeof entry->hardware);

		size_t info = netlink_nest(out, IFLA_LINKINFO);
		netlink_add_text(out, IFLA_INFO_KIND, "dummy");
		netlink_end_nest(out, info);
	}
	netlink_end(out, mark);
}

/* The interface leads nowhere, so its subnet gets no route: the default one covers it. */
static void add_address(struct buf *out, size_t index)
{
	const struct in6_addr *address = &mirrored[index].address;
	const struct ifaddrmsg message = { .ifa_family =
						   address_is_v4(address) ? AF_INET : AF_INET6,
					   .ifa_prefixlen = mirrored[index].prefix,
					   .ifa_index = FIRST_INDEX + first_with_name(index) };
	size_t mark = netlink_begin(out, RTM_NEWADDR, NLM_F_CREATE, &message, sizeof message);

	netlink_add(out, IFA_LOCAL, address_bytes(address), address_size(address));
	netlink_add(out, IFA_FLAGS, &(uint32_t){ IFA_F_NODAD | IFA_F_NOPREFIXROUTE },
		    sizeof(uint32_t));
	netlink_end(out, mark);
}

static void change_routes(struct buf *out, uint16_t type)
{
	bool routed[2] = { false };

	for (size_t i = 0; i < count; i++) {
		if (!routed[address_is_v4(&mirrored[i].address)])
			rules_change_route(out, type, &mirrored[i].address);
		routed[address_is_v4(&mirrored[i].address)] = true;
	}
}

/* A privileged workload may have changed any of this, so a part that fails is left out. */
void mirror_handle(struct link *link UNUSED, struct wire_header header, const void *body)
{
	autobuf struct buf out = { 0 };

	change_routes(&out, RTM_DELROUTE);
	for (size_t i = 0; i < count; i++)
		if (first_with_name(i) == i)
			change_interface(&out, RTM_DELLINK, i);

	count = header.length / sizeof *mirrored;
	memcpy(mirrored, body, header.length);
	for (size_t i = 0; i < count; i++) {
		if (first_with_name(i) == i)
			change_interface(&out, RTM_NEWLINK, i);
		add_address(&out, i);
	}
	change_routes(&out, RTM_NEWROUTE);
	netlink_commit(routing, &out);
	if (rules_mirror(mirrored, count) < 0)
		boot_die("mirroring the engine's network");
}

int mirror_start(struct link *link)
{
	routing = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	return routing < 0 || rules_remove_routes(routing) < 0 ? -1 : ports_start(link);
}
