/*
 * A checkpoint as one encrypted file (cipher.h) that depends on nothing but its image. Inside is
 * the size of a manifest, the manifest, and the files that it lists, end to end:
 *
 *   {"version", "step", "plan", "facts", "files": [{"part" or "path", "size"}]}
 *
 * A "path" is a file of the workspace's snapshot. The plan has no grants.
 */
#pragma once

#include "daemon/checkpoint/cipher.h"
#include "daemon/checkpoint/task.h"

/* The body has "tag", "destination" and "passphrase". The sandbox is not busy. */
void archive_export(struct request *request, struct sandbox *sandbox);
/* The body has "source", "passphrase", and the new sandbox's "name" and "labels". */
void archive_import(struct request *request);
/* Its work on a worker: fills the folder of the new sandbox, which is the task's context. */
int archive_read(struct task *task, struct cipher *cipher, struct error *err);
