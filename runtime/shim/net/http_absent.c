/* Stands in for the HTTP broker in a build without it: what needs the broker is refused. */
#include "runtime/shim/net/http.h"

__attribute__((weak)) struct http_flow *http_take_flow(int fd, const char *name,
						       uint16_t port UNUSED, struct error *err)
{
	close(fd);
	error_set(err, EPERM, "%s has an HTTP rule, and this build has no HTTP broker", name);
	return NULL;
}

__attribute__((weak)) void http_end_flow(struct http_flow *flow UNUSED)
{
}
