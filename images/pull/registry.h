/*
 * The pull of the OCI distribution spec. It leaves an image's documents and layers in a folder, and
 * `sandbox-image` checks them all again, so nothing here is trusted with the store.
 */
#pragma once

#include "images/pull/download.h"

/* Gives the "digest" that the reference leads to, and fetches no blob if that is the request's
 * "have". */
int registry_pull(json_object *request, struct downloads *downloads, json_object *result,
		  struct error *err);
