#include "server/api/responses/tool_catalog.h"

#include <set>

#include "engine/text/reply/tool_calls/tool_call_parser.h"

namespace spillway {
namespace {

// Prompts refer to the tools of this namespace by their bare names.
constexpr std::string_view kDefaultNamespace = "functions";

// Codex names the namespace of an MCP server mcp__server or mcp__server__.
std::string QualifiedToolName(const std::string& name_space, const std::string& name) {
  if (name_space.empty() || name_space == kDefaultNamespace) return name;
  return name_space + (name_space.ends_with("__") ? "" : "__") + name;
}

std::set<std::string> SpellingsOf(const ClientTool& tool) {
  if (tool.name_space.empty()) return {};
  return {tool.name, tool.name_space + '.' + tool.name, tool.name_space + "__" + tool.name};
}

}  // namespace

ToolCatalog::ToolCatalog(std::vector<ClientTool> tools)
    : tools_(std::move(tools)), names_(tools_.size()) {
  // Tools outside any namespace go first, so that they keep their own names.
  for (const bool nested : {false, true}) {
    for (size_t i = 0; i < tools_.size(); ++i) {
      if (tools_[i].name_space.empty() != nested) AssignName(i);
    }
  }
  std::multimap<std::string, size_t> spellings;
  for (size_t i = 0; i < tools_.size(); ++i) {
    for (const std::string& spelling : SpellingsOf(tools_[i])) spellings.emplace(spelling, i);
  }
  for (const auto& [spelling, index] : spellings) {
    if (spellings.count(spelling) == 1) by_function_name_.emplace(spelling, index);
  }
}

void ToolCatalog::AssignName(size_t index) {
  const ClientTool& tool = tools_[index];
  std::string& name = names_[index];
  const auto [first, is_new] = by_client_name_.try_emplace({tool.name_space, tool.name}, index);
  if (!is_new) {
    name = names_[first->second];  // the service refuses the repeated name
    return;
  }
  name = QualifiedToolName(tool.name_space, tool.name);
  if (!tool.name_space.empty()) {
    const std::string stem = name;
    for (int n = 2; name.size() > kMaxToolNameBytes || by_function_name_.contains(name); ++n) {
      const std::string suffix = '_' + std::to_string(n);
      name = stem.substr(0, kMaxToolNameBytes - suffix.size()) + suffix;
    }
  }
  by_function_name_.emplace(name, index);
}

std::vector<std::string> ToolCatalog::Aliases(size_t index) const {
  std::vector<std::string> aliases;
  for (const std::string& spelling : SpellingsOf(tools_[index])) {
    if (spelling != names_[index] && Find(spelling) == &tools_[index]) aliases.push_back(spelling);
  }
  return aliases;
}

std::string ToolCatalog::FunctionName(const std::string& name_space,
                                      const std::string& name) const {
  if (const auto found = by_client_name_.find({name_space, name}); found != by_client_name_.end()) {
    return names_[found->second];
  }
  // A choice of a function has no field for its namespace, and some clients drop that of a call.
  const auto alias = by_function_name_.find(name);
  if (name_space.empty() && alias != by_function_name_.end()) return names_[alias->second];
  return QualifiedToolName(name_space, name);
}

const ClientTool* ToolCatalog::Find(const std::string& function_name) const {
  const auto found = by_function_name_.find(function_name);
  return found == by_function_name_.end() ? nullptr : &tools_[found->second];
}

}  // namespace spillway
