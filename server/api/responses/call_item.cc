#include "server/api/responses/call_item.h"

#include "base/status.h"
#include "engine/text/reply/calls/json_text.h"
#include "server/api/json_text.h"
#include "server/api/responses/custom_tool.h"

namespace spillway {

std::optional<std::string> CallItemMembers(const ClientTool& tool, const std::string& call_id,
                                           const std::string& arguments) {
  if (const BuiltinTool* builtin = tool.builtin) {
    const bool is_json = IsJson(arguments);
    if (!is_json && builtin->strict) return std::nullopt;
    std::string value = is_json ? arguments : Quote(arguments);
    // An event's data is one line. In JSON, these are only white space.
    std::erase_if(value, [](char byte) { return byte == '\n' || byte == '\r'; });
    return fmt::format(R"("type":"{}_call","call_id":{},"{}":{}{})", builtin->type, Quote(call_id),
                       builtin->member, value,
                       tool.name == "tool_search" ? R"(,"execution":"client")" : "");
  }
  std::string members = fmt::format(R"("call_id":{},"name":{})", Quote(call_id), Quote(tool.name));
  if (!tool.name_space.empty()) members += R"(,"namespace":)" + Quote(tool.name_space);
  if (tool.custom) {
    return fmt::format(R"("type":"custom_tool_call",{},"input":{})", members,
                       Quote(CustomInputOfArguments(arguments)));
  }
  return fmt::format(R"("type":"function_call",{},"arguments":{})", members, Quote(arguments));
}

}  // namespace spillway
