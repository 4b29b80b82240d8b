/*
 * The file tools that init runs for the host, which trusts nothing that they send. They need root,
 * to read overlayfs's marks in the upper folder.
 */
#pragma once

#include "common/error.h"

/*
 * argv[0] is the tool. Returns an exit status, 1 after an error on standard error.
 *
 *   changes UPPER MERGED [SCAFFOLD...]
 *                          writes a parcel of what changed in an overlay to standard output, less
 *                          the paths that were made for mounts, unless something was put in them
 *   dirty UPPER            prints "dirty" or "clean"
 *   changes --layer UPPER MERGED [PATH...]
 *                          writes what changed as an OCI layer instead, less those paths
 *   wait                   keeps a sandbox up until standard input ends
 *   pack PATH              writes a parcel of a path to standard output
 *   unpack PATH            extracts the parcel on standard input, by the rules of `docker cp`
 *   read, write            one file, as it is: see files.h
 */
int tool_main(int argc, char **argv);

/* Whether anything was written in an overlay. A folder that cannot be read counts as dirty. */
bool tool_dirty(const char *upper);
