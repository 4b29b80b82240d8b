/* Which of the images in a hostile OCI index or config is one that our guests can run. */
#pragma once

#include "common/json.h"

#define PLATFORM_OS "linux"
#define PLATFORM_ARCHITECTURE "amd64"

/* A descriptor with no platform may be ours: its config will tell. Others are added to the list. */
bool platform_suits(json_object *descriptor, struct buf *others);
/* The best of an index's descriptors, or NULL. */
json_object *platform_choose(json_object *descriptors, struct buf *others);
/* Always fails. `found` lists what the image is for instead. */
int platform_refuse(const char *found, struct error *err);
/* Refuses the config of another platform's image, or of something that is no image. */
int platform_check_config(json_object *document, struct error *err);

/* Adds to a list for an error, until that is long enough. */
void platform_list(struct buf *listed, const char *name);
