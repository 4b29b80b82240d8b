/* Writes what changed in an overlay as a layer of an OCI image: a pax archive with whiteouts. */
#pragma once

#include "common/error.h"

/* `args` are UPPER, MERGED and then the paths to leave out. The host sets every time itself. */
int layer_write(char **args, struct error *err);
