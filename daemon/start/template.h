/*
 * The store of templates. A template is a flat snapshot (common/snapshot.h) of a kernel
 * and init that have said hello, and have never had a disk or a request. It is a cache: whatever is
 * wrong with it costs a cold boot. These block, and any thread may call them.
 *
 * In the folder, KEY.json names a digest, and DIGEST.img has that digest.
 */
#pragma once

#include "images/digest.h"
#include "policy/node_start.h"

/*
 * All that a template's contents depend on. `machine` is the launch message's, and `facts` the
 * sandbox's. The key is the digest of its text.
 */
int template_describe(json_object *machine, json_object *facts, json_object **description,
		      struct error *err);
struct digest template_key(json_object *description);

/*
 * Gives a descriptor for a template whose digest holds. -ENOENT if there is none. One that has
 * changed is removed, and gives -EBADMSG and the digest that it should have had.
 */
int template_open(const struct digest *key, struct digest *digest, struct error *err);
/* The file may be linked elsewhere, and is never written to. It stays while a sandbox runs on it.
 */
char *template_path(const struct digest *digest);

/* An empty file, for one template at a time. */
int template_open_draft(struct error *err);
int template_commit(int draft, json_object *description, struct error *err);

/*
 * Removes the least recently used until the limits hold with `room` more templates, and any file
 * that is no template's. Those whose digests are `in_use` stay. Returns whether the rest is
 * within the limits. It must not run beside a draft.
 */
bool template_prune(const struct node_start *limits, unsigned room, char *const *in_use);
