/* Hands a client to the shim, for the streams of the main process. */
#include "daemon/api/routes.h"
#include "daemon/sandbox/shim.h"

void api_attach(struct request *request)
{
	struct sandbox *sandbox = sandbox_for_request(request);
	struct error err;

	if (sandbox && sandbox_check_running(sandbox, &err) < 0)
		request_fail(request, &err);
	else if (sandbox)
		shim_hand_over(sandbox, request_take_connection(request), NULL);
}
