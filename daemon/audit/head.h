/*
 * A signed head: the node's word that its log ran from record `first` to this one. It is one line
 * of JSON, whose "signature" covers all of the line that comes before `,"signature":`.
 */
#pragma once

#include "daemon/audit/chain.h"
#include "daemon/audit/key.h"

/* In the log's folder: {"version", "head", "running"}. */
#define HEAD_FILE "head.json"

struct head {
	uint64_t first;
	struct chain_head last;
};

json_object *head_sign(const struct head *head, const struct key *key);
/* -EBADMSG unless this key signed it. It may have been laid out afresh since. */
int head_read(json_object *object, const struct public_key *key, struct head *head,
	      struct error *err);

/* Tells a head from a record, where the two share a file. */
bool head_opens(const char *line, size_t length);

/* Reads a folder's HEAD_FILE. `stored` gets all of it. */
int head_load(const char *folder, const struct public_key *key, struct head *head,
	      json_object **stored, struct error *err);
/* Replaces it, durably. After the first two times that needs no room on the disk. */
int head_save(const char *folder, json_object *stored, struct error *err);
