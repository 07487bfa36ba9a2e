#include "engine/quantize/output/module_rules.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <span>
#include <string_view>

namespace spillway {
namespace {

using PathParts = std::vector<std::string_view>;
using PathEnd = std::span<const std::string_view>;

constexpr std::string_view kAnyNumber = "\\d+";

PathParts PartsOfPath(std::string_view path) {
  PathParts parts;
  for (size_t first = 0; first <= path.size(); first += parts.back().size() + 1) {
    parts.push_back(path.substr(first, path.find('.', first) - first));
  }
  return parts;
}

std::string JoinParts(PathEnd parts) {
  std::string path;
  for (const std::string_view part : parts) path.append(path.empty() ? "" : ".").append(part);
  return path;
}

bool IsNumberPart(std::string_view part) {
  return !part.empty() && std::ranges::all_of(part, [](char c) { return c >= '0' && c <= '9'; });
}

bool IsInLayer(const PathParts& parts) { return std::ranges::any_of(parts, IsNumberPart); }

// What follows the layer's number, or else the last part.
PathEnd WithinLayer(const PathParts& parts) {
  const auto number = std::find_if(parts.begin(), parts.end() - 1, IsNumberPart);
  return {number == parts.end() - 1 ? number : number + 1, parts.end()};
}

// What follows the expert's number, if there is one.
PathEnd WithinExpert(const PathParts& parts) {
  const PathEnd end = WithinLayer(parts);
  const auto number = std::find_if(end.begin(), end.end() - 1, IsNumberPart);
  return number == end.end() - 1 ? end : PathEnd(number + 1, end.end());
}

// Collects, for each module, the first of its short names that is no substring of a module of the
// other kind, dense or packed.
class ShortNames {
 public:
  ShortNames(const WrittenModules& modules, bool dense) {
    for (const WrittenModule& module : modules) {
      if (module.precision.has_value() == dense) others_.push_back(module.name);
    }
  }

  void AddFirstSafe(std::initializer_list<PathEnd> candidates, const std::string& whole) {
    for (const PathEnd candidate : candidates) {
      const std::string name = JoinParts(candidate);
      const auto [verdict, is_new] = safe_.try_emplace(name);
      if (is_new) {
        verdict->second = std::ranges::none_of(
            others_, [&](std::string_view other) { return other.find(name) != other.npos; });
      }
      if (verdict->second) return Add(name);
    }
    Add(whole);
  }

  void Add(const std::string& name) {
    if (added_.insert(name).second) names_.push_back(name);
  }

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<std::string_view> others_;
  std::map<std::string, bool> safe_;
  std::set<std::string> added_;
  std::vector<std::string> names_;
};

// Returns patterns from the most general to the whole name. Servers fuse a layer's experts into one
// module, "experts".
std::vector<PathParts> CandidatePatterns(const PathParts& parts) {
  const PathEnd end = WithinLayer(parts);
  PathParts general(end.begin(), end.end());
  std::ranges::replace_if(general, IsNumberPart, kAnyNumber);
  std::vector<PathParts> candidates;
  if (std::ranges::count(end, "experts") > 0) candidates.push_back({"experts"});
  candidates.push_back(std::move(general));
  candidates.push_back(parts);
  return candidates;
}

bool HoldsPattern(const PathParts& parts, const PathParts& pattern) {
  const auto matches = [](std::string_view part, std::string_view wanted) {
    return wanted == kAnyNumber ? IsNumberPart(part) : part == wanted;
  };
  return !std::ranges::search(parts, pattern, matches).empty();
}

std::string RegexOfPattern(const PathParts& pattern) {
  std::string regex = R"((.*\.)?)";
  for (const std::string_view& part : pattern) {
    if (&part != pattern.data()) regex += "\\.";
    for (const char letter : part) {
      const bool special = letter != '_' && std::ispunct(static_cast<unsigned char>(letter)) != 0;
      if (special && part != kAnyNumber) regex += '\\';
      regex += letter;
    }
  }
  return regex + R"((\.|$))";
}

}  // namespace

std::vector<std::string> NamesOfDenseModules(const WrittenModules& modules) {
  ShortNames names(modules, true);
  for (const WrittenModule& module : modules) {
    if (module.precision) continue;
    const PathParts parts = PartsOfPath(module.name);
    names.AddFirstSafe({WithinLayer(parts)}, module.name);
    // transformers finds the modules under another only by the start of their paths.
    if (!IsInLayer(parts)) names.Add(module.name);
  }
  return names.names();
}

std::vector<std::string> NamesOfPackedModules(const WrittenModules& modules) {
  const auto is_dense_in_layer = [](const WrittenModule& module) {
    return !module.precision && IsInLayer(PartsOfPath(module.name));
  };
  if (std::ranges::none_of(modules, is_dense_in_layer)) return {};
  ShortNames names(modules, false);
  for (const WrittenModule& module : modules) {
    if (!module.precision) continue;
    const PathParts parts = PartsOfPath(module.name);
    names.AddFirstSafe({WithinExpert(parts), WithinLayer(parts)}, module.name);
  }
  return names.names();
}

WrittenModules PatternsOfUnusualModules(const WrittenModules& modules, Precision usual) {
  std::vector<PathParts> paths;
  paths.reserve(modules.size());
  for (const WrittenModule& module : modules) paths.push_back(PartsOfPath(module.name));
  std::map<PathParts, bool> uniform;  // whether the modules that a pattern matches are alike
  WrittenModules patterns;
  for (size_t i = 0; i < modules.size(); ++i) {
    const std::optional<Precision>& precision = modules[i].precision;
    if (precision == usual) continue;
    for (const PathParts& pattern : CandidatePatterns(paths[i])) {
      const auto [verdict, is_new] = uniform.try_emplace(pattern, true);
      for (size_t other = 0; is_new && verdict->second && other < modules.size(); ++other) {
        verdict->second =
            modules[other].precision == precision || !HoldsPattern(paths[other], pattern);
      }
      if (!verdict->second) continue;
      if (is_new) patterns.push_back({RegexOfPattern(pattern), precision});
      break;
    }
  }
  return patterns;
}

WrittenModules TagsOfPackedModules(const WrittenModules& modules) {
  std::set<std::string> seen;
  WrittenModules tags;
  for (const WrittenModule& module : modules) {
    if (!module.precision) continue;
    PathParts parts = PartsOfPath(module.name);
    std::erase_if(parts, [](std::string_view part) {
      return part == "model" || part == "layers" || IsNumberPart(part);
    });
    const std::string tag = JoinParts(parts);
    if (seen.insert(tag).second) tags.push_back({tag, module.precision});
  }
  return tags;
}

}  // namespace spillway
