#pragma once

#include <memory>
#include <string_view>

#include "server/api/dialect.h"
#include "server/http/messages.h"
#include "server/service/service.h"
#include "server/service/telemetry/request_record.h"

namespace spillway {

// Probes are health, metrics and the page's files, which are answered under any load.
bool IsProbePath(std::string_view path);

// The dialect in which errors on this path are written. An unknown path gets OpenAI's, unless it
// looks like one of Anthropic's.
const Dialect& DialectOf(std::string_view path);

// Answers through `sink`, now or later, and never waits. If that takes a generation, it is
// returned: call Next whenever all that was sent has been written, and Cancel if the client leaves.
std::shared_ptr<Generation> Route(Service& service, HttpRequest request,
                                  std::shared_ptr<ResponseSink> sink,
                                  const std::shared_ptr<RequestRecord>& record);

}  // namespace spillway
