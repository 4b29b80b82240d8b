/*
 * The gate that every change to the host passes: the shim's consent, and the rules on modes and
 * owners. Functions return a negative errno.
 */
#pragma once

#include "runtime/broker/request.h"

/* Asks for a name in a folder. It may wait, so the folder is opened afterwards. */
int change_name(struct request *request, const struct node *folder, const char *text);
/* Asks for a file that exists. */
int change_node(struct request *request, struct node *node);
/* The same before a file's content changes, which also costs it its setuid and setgid bits. */
int change_content(struct request *request, struct node *node, int fd, struct statx *status);

/* Marks the point from which inotify's events are the request's own doing. */
void change_begin(struct request *request);

/* The permission bits that a file of this type may be given. */
mode_t change_mode(mode_t type, uint32_t wanted);
/* Gives what root has just created to its folder's owner, or where owners are real, to its maker.
 */
int change_owner(const struct request *request, int folder, const char *text);
