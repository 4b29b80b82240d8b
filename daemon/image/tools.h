/*
 * The tools image: this host's CRIU, the programs that it runs, and their libraries, as a parcel
 * for a guest. The same files give the same bytes. It blocks.
 */
#pragma once

#include "images/digest.h"

/* Returns a sealed file in memory, so that what was hashed is what a guest gets. */
int tools_make(struct digest *digest, struct error *err);
