#pragma once

#include <memory>
#include <string_view>

#include "server/api/exchange.h"
#include "server/service/service.h"
#include "server/service/telemetry/request_record.h"

namespace spillway {

// Health and metrics, which are answered whatever the load.
bool IsProbePath(std::string_view path);

// Answers through `responder`, now or later, and never waits. If that takes a generation, it is
// returned: call Next whenever all that was sent has been written, and Cancel if the client leaves.
std::shared_ptr<Generation> Route(Service& service, HttpRequest request,
                                  std::shared_ptr<Responder> responder,
                                  const std::shared_ptr<RequestRecord>& record);

}  // namespace spillway
