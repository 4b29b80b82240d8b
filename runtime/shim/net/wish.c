#include "runtime/shim/net/wish.h"

static bool decode_host(const struct wire_flow *request, char host[HOSTNAME_SIZE])
{
	struct address address = { { [10] = 0xff, 0xff } };

	switch (request->destination) {
	case WIRE_TO_NAME:
		return memchr(request->host, '\0', sizeof request->host) &&
		       hostname_normalise(request->host, host);
	case WIRE_TO_IPV4:
		memcpy(address.bytes + ADDRESS_V4_PREFIX / 8, request->host,
		       sizeof(struct in_addr));
		break;
	case WIRE_TO_IPV6:
		memcpy(address.bytes, request->host, sizeof address.bytes);
		break;
	default:
		return false;
	}
	return hostname_normalise(address_format(&address).text, host);
}

bool wish_decode(const struct wire_flow *request, char host[HOSTNAME_SIZE], struct access *access)
{
	*access = (struct access){ GRANT_ALLOW };
	if ((request->protocol != IPPROTO_TCP && request->protocol != IPPROTO_UDP) ||
	    request->port == 0 || !decode_host(request, host))
		return false;
	access->host = host;
	access->protocol = request->protocol;
	access->port = request->port;
	return true;
}
