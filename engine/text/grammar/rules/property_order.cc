#include "engine/text/grammar/rules/property_order.h"

#include <algorithm>
#include <map>
#include <vector>

#include "engine/text/grammar/grammar_limits.h"

namespace spillway {
namespace {

// A model that has not been told of a required key would make up others without end. After this
// many, it gets only the named keys until it has written the required ones.
constexpr int32_t kMostEarlyUnnamed = 8;

class PropertyCounter {
 public:
  PropertyCounter(const ObjectSet& objects, const ObjectPieces& pieces, RuleList& rules)
      : pieces_(pieces),
        rules_(rules),
        required_(static_cast<int32_t>(objects.required.size())),
        least_(std::max(objects.count.least - required_, 0)),
        most_(objects.count.most - required_),
        limited_(objects.count.most != kUnbounded &&
                 (!objects.unnamed.empty() || most_ < std::ssize(objects.optional))),
        most_others_early_(static_cast<int32_t>(objects.optional.size()) + kMostEarlyUnnamed) {}

  absl::StatusOr<std::string> Run() {
    std::vector<std::string> starts = NextProperties({}, pieces_.open);
    if (required_ == 0 && least_ == 0) starts.push_back(pieces_.empty_object);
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
  // The properties so far. Others than the required are counted only while their number matters.
  struct Written {
    int32_t required = 0;
    int32_t others = 0;
    int32_t unnamed = 0;

    auto operator<=>(const Written&) const = default;
  };

  std::string RuleAfter(Written written) {
    if (!limited_) written.others = std::min(written.others, least_);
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
    if (others < std::min(most_, most_others_early_)) {
      add(pieces_.optional, {required, others + 1, unnamed});
      if (unnamed < kMostEarlyUnnamed) add(pieces_.unnamed, {required, others + 1, unnamed + 1});
    }
    return alternatives;
  }

  // What follows once every required property is there.
  std::string Ending(Written written) {
    std::vector<std::string> properties;
    for (const std::string& property : {pieces_.optional, pieces_.unnamed}) {
      if (!property.empty()) properties.push_back(pieces_.separator + ' ' + property);
    }
    const int32_t most = limited_ ? most_ - written.others : kUnbounded;
    if (properties.empty() || most == 0) return pieces_.close;
    return fmt::format("{}{} {}", rules_.Add(properties),
                       RepeatSuffix(std::max(least_ - written.others, 0), most), pieces_.close);
  }

  const ObjectPieces& pieces_;
  RuleList& rules_;
  const int32_t required_;
  // These bound the other properties.
  const int32_t least_;
  const int32_t most_;
  const bool limited_;
  const int32_t most_others_early_;
  std::map<Written, std::string> names_;
  std::vector<Written> unwritten_;
};

}  // namespace

absl::StatusOr<std::string> PropertiesRule(const ObjectSet& objects, const ObjectPieces& pieces,
                                           RuleList& rules) {
  return PropertyCounter(objects, pieces, rules).Run();
}

}  // namespace spillway
