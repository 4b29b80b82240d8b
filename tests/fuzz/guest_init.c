/* Fuzzes what init reads from a task. A fault here would harm only that guest. */
#include <arpa/nameser.h>

#include "images/guest/init/net/dns.h"
#include "images/guest/init/net/packet.h"
#include "tests/fuzz/fuzz.h"

/* glibc's resolver must be able to read every answer. */
FUZZ(dns)
{
	uint8_t reply[DNS_MAX_REPLY];
	size_t size = dns_answer((const uint8_t *)in->bytes, in->size, reply);
	ns_msg message;

	if (size == 0)
		return false;
	EXPECT(size <= sizeof reply && !memcmp(reply, in->bytes, 2));
	EXPECT(ns_initparse(reply, (int)size, &message) == 0);
	return ns_msg_count(message, ns_s_an) == 1;
}

FUZZ(packet)
{
	struct packet packet;

	if (!packet_parse((const uint8_t *)in->bytes, in->size, &packet))
		return false;
	EXPECT((size_t)packet.header_size + PACKET_UDP_HEADER <=
	       MIN(in->size, sizeof packet.start));
	EXPECT(!(packet_is_for_loopback(&packet) && packet_is_for_many(&packet)));
	return !packet_is_ping(&packet);
}
