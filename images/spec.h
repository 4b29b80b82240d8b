/* The spec of an image to build, as a person saved it. It is only checked here; nothing is read. */
#pragma once

#include "common/json.h"

#define SPEC_FILE_VERSION 1
#define SPEC_MAX_BYTES MIB
#define SPEC_MAX_FILES 4096
#define SPEC_MAX_DOWNLOADS 64
#define SPEC_MAX_COMMANDS 1024
#define SPEC_MAX_KEPT 4096
/* 1980-01-01, the earliest time that a zip file, and so a wheel or a jar, can hold. */
#define SPEC_DEFAULT_TIME 315532800

#define SPEC_KERNEL_DEFAULT "default"
#define SPEC_KERNEL_MINIMAL "minimal"

extern const struct json_key spec_keys[], spec_file_keys[], spec_download_keys[],
	spec_sandbox_keys[], spec_keep_keys[], spec_kernel_keys[];

/*
 * Gives the spec with one spelling for each value: a "sha256" has its prefix, a "mode" is a number,
 * an "owner" is "uid" and "gid", each command is a list of words, and "timestamp" is set.
 */
int spec_from_text(const char *bytes, size_t length, json_object **out, struct error *err);
