/*
 * Finds the few grants of a set that may bear on an access. It only narrows the search: proved
 * code weighs the grant that it leads to, so a fault here can deny but never allow.
 */
#pragma once

#include "policy/grant.h"

enum grant_shelf {
	SHELF_PLAIN,  /* allow grants with no path, by host and port */
	SHELF_RULE,   /* HTTP rules, by host and port */
	SHELF_PATH,   /* the same, and by the folders that their path starts with */
	SHELF_SECRET, /* by host and port */
	SHELF_PUBLISH,
	SHELF_MOUNT,
	SHELF_NAME, /* allow grants by their spelling, and secrets by their name */
};

/* Where grants of a kind are filed by what grant_matches compares. */
enum grant_shelf grant_index_shelf(enum grant_kind kind);

struct grant_query {
	enum grant_shelf shelf;
	const struct host_pattern *host; /* one name or address */
	uint16_t port;
	const char *text; /* the path or the spelling */
};

/* Takes an index into the set, and returns true to end the search. */
typedef bool grant_visitor(void *context, size_t index);

/* A grant may be shown twice. A set with no index shows them all. Says whether it was ended. */
bool grant_index_search(const struct grant_set *set, const struct grant_query *query,
			grant_visitor *visit, void *context);

/* Call these after each change: the set's last grant is new, or one has left. */
void grant_index_add(struct grant_set *set);
void grant_index_note_removal(struct grant_set *set);
void grant_index_free(struct grant_index **index);
