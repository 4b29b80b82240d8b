/*
 * The one decision: may this guest do this, now? It trusts the grants, which were admitted, and
 * nothing in the access. It allocates nothing and changes nothing.
 */
#pragma once

#include "policy/grant.h"
#include "policy/node_network.h"

/*
 * A mount:               GRANT_MOUNT, target, write
 * A flow:                GRANT_ALLOW, host, protocol, port
 * An HTTP request:       GRANT_ALLOW, host, port, tls, method, path
 * The use of a secret:   GRANT_SECRET, secret, host, port, tls
 * An inbound connection: GRANT_PUBLISH, port (the guest's), and host_port if it is known
 *
 * A flow or an inbound connection with `engine` set is in the network that an engine made.
 */
struct access {
	enum grant_kind kind;
	const char *target; /* of the mount, exactly as granted; not a path inside it */
	bool write;

	const char *host; /* a name or an address, in any spelling that hostname_normalise takes */
	int protocol;     /* IPPROTO_UDP; or IPPROTO_TCP, for which zero also stands */
	uint16_t port, host_port;
	bool tls, engine;
	const char *method; /* makes it a request */
	/* From url_path_normalise. NULL, for a path that it refused, matches no HTTP rule. */
	const char *path;
	const char *secret; /* its name */
};

/* Zero denies. Where several grants bear on an access, the later reason prevails. */
enum decision_reason {
	DECISION_NO_GRANT,
	DECISION_EXPIRED,
	DECISION_READ_ONLY,
	DECISION_NEEDS_TLS,
	DECISION_BAD_HOST,
	DECISION_PRIVATE_ADDRESS, /* a grant of the address would allow it */
	DECISION_LOCAL_ADDRESS,   /* only the node policy can allow these three */
	DECISION_OWN_ADDRESS,
	DECISION_DENIED_ADDRESS,
	DECISION_GRANTED,
};

struct decision {
	bool allowed;
	enum decision_reason reason;
	size_t grant; /* the index of the grant behind the reason, or the set's count */
	/* For an allowed flow: it must go to the HTTP broker, as a rule or a secret bears on it. */
	bool brokered;
};

/*
 * Grants only add up: a plain grant allows every request on its ports, whatever rules the host also
 * has. Several grants may allow one flow, so when any grant ends, decide each open flow again, and
 * end it if it is now denied, or is now brokered and was not.
 */
struct decision policy_decide(const struct grant_set *live, const struct access *access,
			      int64_t now_ms);

/* What the second step needs to know of this host. */
struct host_network {
	const struct node_network *node;
	const struct address *own; /* the addresses of its interfaces */
	size_t own_count;
	bool is_containers; /* the address in question is one that the engine gave the container */
};

/*
 * The second step, for every address that is about to be dialled for a flow: each one that its
 * name resolved to, or the one that the guest gave. It includes the first step.
 */
struct decision policy_decide_address(const struct grant_set *live, const struct access *flow,
				      const struct address *address,
				      const struct host_network *host, int64_t now_ms);

/* For the record: the enumerator's name in lower case, such as "no_grant". */
const char *decision_reason_name(enum decision_reason reason);
/* For people, such as "no grant allows it". */
const char *decision_reason_text(enum decision_reason reason);

/*
 * The narrowest flag that allows a network access, such as "--allow example.com:443", quoted for a
 * shell and safe to print; NULL if no flag would. After DECISION_PRIVATE_ADDRESS, pass the flow
 * with that address as its host. The caller frees it.
 */
char *access_to_flags(const struct access *access);
/* The same as a grant. */
int access_to_grant(const struct access *access, struct grant *out, struct error *err);
