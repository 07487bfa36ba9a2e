#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/api/fields.h"
#include "server/service/request.h"

namespace spillway {

// The tools of a request that the model may call.
struct OfferedTools {
  std::vector<Tool> functions;
  std::vector<std::string> paths;  // of each function in the request, such as "tools[2]"
  std::set<std::string> names;
  std::map<std::string, size_t> unshown;  // deferred functions, by name

  // Adds a tool, unless it is one that Anthropic's servers would run.
  void Add(const Fields& tool, bool deferred);
  // Returns the text that tells the model of this tool. The first for a deferred tool has its
  // definition.
  std::string Announce(const std::string& name);
};

OfferedTools ReadOfferedTools(const Fields& fields);
ToolChoice ReadOfferedChoice(const Fields& fields);

// Reads `system` and `messages`, which may announce and add tools.
std::vector<ChatMessage> ReadTurns(const Fields& fields, OfferedTools& tools);

// Makes the reply continue the last message, if that is the assistant's.
void ContinueFinalTurn(Conversation& conversation);

}  // namespace spillway
