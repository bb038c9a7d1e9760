#pragma once

#include "router/executor/site.h"

namespace shunt::router {

// Talks to one client, from its greeting until it goes. Throws nothing.
void serve_client(const Site& site, FileDescriptor connection);

// Tells a client that there is no room for it.
void turn_away(FileDescriptor connection);

}  // namespace shunt::router
