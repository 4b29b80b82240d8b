/* What checkpoint and restore share: runc's options, and the folder that they name. */
#pragma once

#include "runtime/oci/commands.h"

extern const struct option_spec checkpoint_options[], checkpoint_keep_options[];

/* Refuses the options that cannot be honoured, and gives the folder's resolved path. */
int checkpoint_find_folder(const struct options *options, bool make, char **folder,
			   struct error *err);
