/*
 * A sandbox's checkpoints, in a folder of its own. They form a tree of steps, each of which holds
 * what differs from its parent. A step with a tag is a checkpoint; one without is kept only while
 * another needs it. All that is here blocks, and the sandbox must be busy meanwhile.
 *
 *   index.json   every step, and a digest of that list. It is replaced whole, so that a change is
 *                made or not, whenever the power goes. What it does not name is rubbish.
 *   HEX          a file that is named by its digest, and never changes
 *   HEX.stamp    its stamp
 *
 * A step is {"id", "parent", "tag", "kind", "created", "machine", "digests", "files"}, where
 * "files" maps each part to its {"digest", "size"}. A template is a step with only a "memory" part.
 */
#pragma once

#include "common/json.h"

#define TREE_FOLDER "checkpoints"

#define KIND_MEMORY "memory"
#define KIND_TEMPLATE "template"

struct tree {
	const char *id;     /* of the sandbox */
	const char *folder; /* the sandbox's */
	int dir;            /* -1 until there is something to keep */
	json_object *steps; /* each after its parent */
	int64_t serial;     /* of the last automatic tag */
	bool unsaved;       /* files have been added since the index was written */
};

int tree_open(const char *id, const char *folder, struct tree *tree, struct error *err);
/* Takes back whatever was not saved. A zeroed tree is closed. */
void tree_close(struct tree *tree);
#define autotree CLEANUP(tree_close)

/* Makes the steps as they now are, and their files, last. */
int tree_save(struct tree *tree, struct error *err);

/* Steps */

static inline const char *step_get(json_object *step, const char *key)
{
	return json_get_string(step, key, "");
}

/* By "id" or "tag". NULL if there is none. */
json_object *tree_find(const struct tree *tree, const char *key, const char *value);
int tree_find_tag(const struct tree *tree, const char *tag, json_object **step, struct error *err);
/* A new array of the step and its ancestors, oldest first. */
json_object *tree_chain(const struct tree *tree, json_object *step);
/* Gives a new step, whose files are in place, a "digest" that covers them and its parent's. */
void tree_add(struct tree *tree, json_object *step);
uint64_t step_size(json_object *step);
/* As the API gives it. */
json_object *step_describe(const struct tree *tree, json_object *step);
int tree_check_tag(const char *tag, struct error *err);
