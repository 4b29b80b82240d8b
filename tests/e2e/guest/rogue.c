/*
 * Linked into a copy of init, in place of link_send, to stand for a guest whose root has taken init
 * over: it spoils each request for a flow, in the way that the port selects.
 */
#include <netinet/in.h>

#include "common/file.h"
#include "common/link.h"
#include "common/wire_net.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(link_send) __real_link_send, __wrap_link_send;

void __wrap_link_send(struct link *link, enum wire_type type, uint32_t id, const void *body,
		      size_t size)
{
	static const char *const names[] = { "", "a..test", "0x7f.1", "a.test\r\nHost: b",
					     "\033[2J" };
	struct wire_flow flow;

	if (type != WIRE_FLOW_OUT) {
		__real_link_send(link, type, id, body, size);
		return;
	}
	memcpy(&flow, body, sizeof flow);
	switch (flow.port) {
	case 1 ... ARRAY_LEN(names):
		memcpy(flow.host, names[flow.port - 1], strlen(names[flow.port - 1]) + 1);
		break;
	case 6:
		memset(flow.host, 'a', sizeof flow.host);
		break;
	case 7:
		flow.protocol = IPPROTO_ICMP;
		break;
	case 8:
		flow.destination = UINT8_MAX;
		break;
	case 9:
		flow.port = 0;
		break;
	case 20:
		size--;
		break;
	case 21:
		id = wire_stdio_stream(WIRE_MAIN_PROCESS, STDOUT_FILENO);
		break;
	case 22:
		__real_link_send(link, type, id, &flow, size);
		break;
	case 23: /* half a frame, and then it neither reads nor writes */
		file_write_all(link->watch.fd,
			       &(struct wire_header){ WIRE_DATA, link->epoch, 0, 9 },
			       sizeof(struct wire_header));
		for (;;)
			pause();
	default:
		break;
	}
	__real_link_send(link, type, id, &flow, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
