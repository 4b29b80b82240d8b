/* A passphrase comes from a file or the terminal: others can read a command line. */
#pragma once

#include "common/json.h"
#include "common/options.h"

extern const struct option_spec passphrase_options[];

/* Sets "passphrase". One that `is_new` is typed twice. */
int passphrase_add(const struct options *options, bool is_new, json_object *body,
		   struct error *err);
