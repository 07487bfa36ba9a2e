#include "engine/text/grammar/rules/property_order.h"

#include <algorithm>
#include <map>
#include <vector>

#include "engine/text/grammar/grammar_limits.h"

namespace spillway {
namespace {

// A model that has not been told about a required key would invent other keys without end. After
// this many, it is allowed only named keys until it has written the required ones.
constexpr int32_t kMaxEarlyUnnamed = 8;

class PropertyCounter {
 public:
  PropertyCounter(const ObjectSet& objects, const ObjectPieces& pieces, RuleList& rules)
      : pieces_(pieces),
        rules_(rules),
        required_(static_cast<int32_t>(objects.required.size())),
        min_(std::max(objects.count.min - required_, 0)),
        max_(objects.count.max - required_),
        limited_(objects.count.max != kUnbounded &&
                 (!objects.unnamed.empty() || max_ < std::ssize(objects.optional))),
        max_others_early_(static_cast<int32_t>(objects.optional.size()) + kMaxEarlyUnnamed) {}

  absl::StatusOr<std::string> Run() {
    std::vector<std::string> starts = NextProperties({}, pieces_.open);
    if (required_ == 0 && min_ == 0) starts.push_back(pieces_.empty_object);
    while (!unwritten_.empty()) {
      if (std::ssize(names_) > kMaxSubschemas) {
        return InvalidArgument(
            "has a schema whose 'required' expands to more than {} parts; simplify it",
            kMaxSubschemas);
      }
      const Written written = unwritten_.back();
      unwritten_.pop_back();
      rules_.Define(names_[written], written.required < required_
                                         ? NextProperties(written, pieces_.separator)
                                         : std::vector{Ending(written)});
    }
    return rules_.Add(starts);
  }

 private:
  // Counts the properties written so far. Those that are not required are counted only while their
  // number matters.
  struct Written {
    int32_t required = 0;
    int32_t others = 0;
    int32_t unnamed = 0;

    auto operator<=>(const Written&) const = default;
  };

  std::string RuleAfter(Written written) {
    if (!limited_) written.others = std::min(written.others, min_);
    if (written.required == required_) written.unnamed = 0;
    std::string& name = names_[written];
    if (name.empty()) {
      name = rules_.Reserve();
      unwritten_.push_back(written);
    }
    return name;
  }

  std::vector<std::string> NextProperties(Written written, const std::string& before) {
    const auto [required, others, unnamed] = written;
    std::vector<std::string> alternatives;
    const auto add = [&](const std::string& property, Written then) {
      if (property.empty()) return;
      alternatives.push_back(fmt::format("{} {} {}", before, property, RuleAfter(then)));
    };
    if (required < required_) add(pieces_.required[required], {required + 1, others, unnamed});
    if (others < std::min(max_, max_others_early_)) {
      add(pieces_.optional, {required, others + 1, unnamed});
      if (unnamed < kMaxEarlyUnnamed) add(pieces_.unnamed, {required, others + 1, unnamed + 1});
    }
    return alternatives;
  }

  // What follows once every required property is there.
  std::string Ending(Written written) {
    std::vector<std::string> properties;
    for (const std::string& property : {pieces_.optional, pieces_.unnamed}) {
      if (!property.empty()) properties.push_back(pieces_.separator + ' ' + property);
    }
    const int32_t max = limited_ ? max_ - written.others : kUnbounded;
    if (properties.empty() || max == 0) return pieces_.close;
    return fmt::format("{}{} {}", rules_.Add(properties),
                       RepeatSuffix(std::max(min_ - written.others, 0), max), pieces_.close);
  }

  const ObjectPieces& pieces_;
  RuleList& rules_;
  const int32_t required_;
  // These bound the number of properties that are not required.
  const int32_t min_;
  const int32_t max_;
  const bool limited_;
  const int32_t max_others_early_;
  std::map<Written, std::string> names_;
  std::vector<Written> unwritten_;
};

}  // namespace

absl::StatusOr<std::string> PropertiesRule(const ObjectSet& objects, const ObjectPieces& pieces,
                                           RuleList& rules) {
  return PropertyCounter(objects, pieces, rules).Run();
}

}  // namespace spillway
