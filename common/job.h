/*
 * A job is a helper program that the daemon starts for work that is slow or reads hostile bytes:
 * `PROGRAM VERB`, with a JSON request on standard input. It answers on standard output in JSON
 * lines: any number of {"progress"}, then one {"result"} or {"error"}. It may be killed at any
 * time.
 */
#pragma once

#include "common/json.h"

/* Descriptors beyond the standard three, for the verbs that need them, start here. */
#define JOB_FIRST_FD 3

/* A table of these ends with a NULL name. */
struct job_verb {
	const char *name;
	const struct json_key *keys; /* checked before `run` */
	int (*run)(json_object *request, json_object *result, struct error *err);
};

/* All of a helper's main(). */
int job_main(int argc, char **argv, const struct job_verb *verbs);

/* Cheap enough to call for every file: it reports ten times a second. An unknown total is 0. */
void job_progress(const char *step, uint64_t bytes_done, uint64_t bytes_total);
