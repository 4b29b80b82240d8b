/* The verbs of `sandbox-image`. Each confines the process, so only one can run in it. */
#pragma once

#include "common/job.h"

int import_run(json_object *request, json_object *result, struct error *err);
int capture_run(json_object *request, json_object *result, struct error *err);
int compose_run(json_object *request, json_object *result, struct error *err);
int compare_run(json_object *request, json_object *result, struct error *err);
int export_run(json_object *request, json_object *result, struct error *err);
