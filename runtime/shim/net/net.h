/* The shim's network as a whole: the node's settings, the guest's CA, and the allow grants. */
#pragma once

#include "runtime/shim/grants.h"

extern const struct grant_driver net_allow_driver;

/* Takes the node policy's "network" section, before any grant starts. */
int net_configure(json_object *section, struct error *err);
const struct node_network *net_settings(void);

/*
 * Has the guest trust this CA, in place of any earlier one. If it is called before a launch's
 * grants have all started, that is done before the main process starts; otherwise, before the next
 * exec.
 */
int net_set_certificate(const char *pem, struct error *err);
/* The guest has said hello. */
void net_note_guest_up(void);

/* Why a grant that was just stopped has ended, for the record of its flows. */
const char *net_why_stopped(const struct grant *grant);
