#pragma once

#include "engine/hub/hub.h"

namespace spillway {

// Options that report a download in the log's format.
HubOptions HubOptionsForLog();

}  // namespace spillway
