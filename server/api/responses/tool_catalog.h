#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "server/api/responses/builtin_tools.h"

namespace spillway {

// A tool as a client of the Responses API knows it.
struct ClientTool {
  std::string name;
  std::string name_space;  // or empty
  bool custom = false;
  const BuiltinTool* builtin = nullptr;
  std::string path;  // where the request defines it, such as "tools[2].tools[0]"
};

// The model sees a flat list of functions. This gives each of the client's tools a name in that
// list, and finds the tool again from a call.
class ToolCatalog {
 public:
  ToolCatalog() = default;
  explicit ToolCatalog(std::vector<ClientTool> tools);

  [[nodiscard]] const std::vector<ClientTool>& tools() const { return tools_; }
  [[nodiscard]] const std::string& FunctionName(size_t index) const { return names_[index]; }
  // Other names that a model is likely to use for that tool, and that fit no other tool.
  [[nodiscard]] std::vector<std::string> Aliases(size_t index) const;

  // Also names a tool that is not in the catalog, since a past call may refer to one.
  [[nodiscard]] std::string FunctionName(const std::string& name_space,
                                         const std::string& name) const;
  // Looks up a function's name or alias, and returns null if there is none.
  [[nodiscard]] const ClientTool* Find(const std::string& function_name) const;

 private:
  void AssignName(size_t index);

  std::vector<ClientTool> tools_;
  std::vector<std::string> names_;
  std::map<std::pair<std::string, std::string>, size_t> by_client_name_;
  std::map<std::string, size_t> by_function_name_;  // and by alias
};

}  // namespace spillway
