/* The trusted base as a CycloneDX 1.5 bill of materials. */
#pragma once

#include "common/json.h"

json_object *cyclonedx_from_inventory(json_object *inventory);
