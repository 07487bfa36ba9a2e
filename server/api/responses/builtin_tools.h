#pragma once

#include <string_view>

namespace spillway {

// A tool that OpenAI defines and the client runs. Other models do not know these, so each is
// offered to them as a function of the same name.
struct BuiltinTool {
  const char* type;         // its call is the item TYPE_call
  const char* output_type;  // the item that answers the call
  const char* member;       // of the call's item, which holds the function's arguments
  const char* description;
  const char* parameters;
  bool strict;  // the item has a fixed shape, which the arguments must have
};

// Each returns null if there is none.
const BuiltinTool* FindBuiltinTool(std::string_view type);
const BuiltinTool* BuiltinToolOfCall(std::string_view item_type);
const BuiltinTool* BuiltinToolOfOutput(std::string_view item_type);

}  // namespace spillway
