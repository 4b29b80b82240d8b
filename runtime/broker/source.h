/*
 * The only way from a node to a host file. Every use walks down from the source again, following no
 * link and crossing no mount, and checks that it arrived at the same file. So whatever is moved out
 * of the source is out of reach, but for the handles that are already open on it.
 * Functions return a negative errno; -ESTALE makes the guest's kernel look the path up afresh.
 */
#pragma once

#include <fcntl.h>

#include "runtime/broker/node.h"

/* Where the jail puts the source. */
#define SOURCE_PATH "/source"

/* Makes the root node. Runs in the jail. */
int source_init(void);

/* `text` is one name in `folder`, or "" for the descriptor itself. Follows no link. */
int source_stat(int folder, const char *text, struct statx *status);

/* A descriptor that only points at the file, or a copy of a handle's if no name leads to it. */
int source_locate(struct node *node, struct statx *status);
/* A descriptor that only points at a folder, in which to use names. */
int source_folder(struct node *node);
/* Opens a regular file or a folder, and nothing else. `access` is O_RDONLY, O_WRONLY or O_RDWR. */
int source_open(struct node *node, int access, struct statx *status);
/* For calls that take no descriptor: a folder, and the name in it that is the node at present. */
int source_parent(struct node *node, const char **text);
/* Creates a regular file that must not exist, open for reading and writing. */
int source_create(int folder, const char *text, mode_t mode);
