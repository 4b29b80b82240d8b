/* A daemon that starts on demand outlives its starter, which may be part of a container. */
#pragma once

/* Leaves the starter's session, its OOM score, and its cgroup if that ends with a container. */
void detach_from_starter(void);
