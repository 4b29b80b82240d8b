/* The "network" section of the node policy: all that a shim needs in order to decide and dial. */
#pragma once

#include "common/json.h"
#include "policy/hostname.h"

#define NODE_MAX_HOSTS 1024 /* in each list */
#define NODE_MAX_CA_FILES 64

struct host_list {
	struct host_pattern *patterns;
	size_t count;
};

/* An HTTP proxy, reached without TLS. */
struct node_proxy {
	char *host; /* a normal name or address; NULL if there is no proxy */
	uint16_t port;
	/* At most one of these two is set. Never show the credentials. */
	char *credentials;      /* "USER:PASSWORD", decoded */
	char *credentials_file; /* holds the same, perhaps with a line end; for the dialler to read
				 */
	struct host_list bypass;
};

struct node_network {
	struct host_list allowed, denied;
	struct host_list private_ranges; /* where a granted name may lead with no further grant */
	struct host_list publish;        /* addresses that may be listened on */
	struct node_proxy proxy;
	char **ca_files; /* absolute paths of PEM files, trusted beside the system's */
};

extern const struct json_key node_network_keys[], node_proxy_keys[];

void node_network_free(struct node_network *network);
/* NULL gives what ships. Fills `out` only when it succeeds. */
int node_network_from_json(json_object *section, struct node_network *out, struct error *err);
/* For the shim alone: it holds the proxy's credentials. */
json_object *node_network_to_json(const struct node_network *network);
/* The same without them. */
json_object *node_network_to_public_json(const struct node_network *network);

/* Whether a normal name or address is dialled directly. True for all if there is no proxy. */
bool node_network_bypasses_proxy(const struct node_network *network, const char *host);

/* The first pattern that covers `pattern`, or NULL. */
const struct host_pattern *host_list_find(const struct host_list *list,
					  const struct host_pattern *pattern);
/* Whether a range in the list holds the address, and is at least `bits` long. */
bool host_list_holds(const struct host_list *list, const struct address *address, unsigned bits);
