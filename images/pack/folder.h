/* Packs a folder on the host as a root: one layer, with owners, hard links and attributes. */
#pragma once

#include "images/pack/pack.h"

int folder_apply(struct pack *pack, int top, struct error *err);
