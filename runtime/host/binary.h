/* The files that a program is made of. Each is described as {"path", "size", "sha256"}. */
#pragma once

#include <sys/types.h>

#include "common/json.h"

/* Adds the three keys. `source` is where the bytes are read. */
int binary_describe_file(const char *path, const char *source, json_object *object,
			 struct error *err);

/* Also sets "libraries": what the loader would map, and those of `modules` that exist. */
int binary_describe_program(const char *path, char *const *modules, json_object *component,
			    struct error *err);
/* The same from what a process has mapped. A library that is no longer on disk is "replaced". */
int binary_describe_process(pid_t pid, json_object *component, struct error *err);
/* The program that a process runs, or NULL. */
char *binary_of_process(pid_t pid);
