/* For the routes that give a process's kept output. */
#pragma once

#include "daemon/api/request.h"

/* Copies what the query asks for out of a log (common/output.h). It blocks. */
int logs_answer(const struct request *request, int log, struct answer *answer, struct error *err);
