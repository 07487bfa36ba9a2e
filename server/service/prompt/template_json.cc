#include "server/service/prompt/template_json.h"

#include <map>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "engine/text/json_strings.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

// Builds a value from the SAX parser's events.
class OrderedBuilder {
 public:
  OrderedBuilder(size_t& values, size_t max_values) : values_(values), max_values_(max_values) {}

  bool null() { return Add(nullptr); }
  bool boolean(bool value) { return Add(value); }
  bool number_integer(int64_t value) { return Add(value); }
  bool number_unsigned(uint64_t value) { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) { return Add(value); }
  bool string(std::string& value) { return Add(std::move(value)); }
  bool start_object(size_t /*size*/) { return Open(); }
  bool start_array(size_t /*size*/) { return Open(); }
  static bool binary(TemplateJson::binary_t& /*value*/) { return false; }
  static bool parse_error(size_t /*position*/, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    return false;
  }

  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() { return Add(Close().values); }

  // As in Python, a repeated key keeps its first place and takes its last value.
  bool end_object() {
    Container members = Close();
    TemplateJson object = TemplateJson::object();
    TemplateJson::object_t::Container& entries = object.get_ref<TemplateJson::object_t&>();
    entries.reserve(members.keys.size());
    std::map<std::string_view, size_t> places;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      const auto [place, is_new] = places.try_emplace(members.keys[i], entries.size());
      if (is_new) entries.emplace_back(members.keys[i], nullptr);
      entries[place->second].second = std::move(members.values[i]);
    }
    return Add(std::move(object));
  }

  [[nodiscard]] bool too_deep() const { return open_.size() > size_t{kMaxJsonDepth} + 1; }
  TemplateJson& result() { return open_.front().values.front(); }

 private:
  struct Container {
    std::vector<std::string> keys;
    TemplateJson::array_t values;
  };

  bool Add(TemplateJson value) {
    open_.back().values.push_back(std::move(value));
    return ++values_ <= max_values_;
  }

  bool Open() {
    open_.emplace_back();
    return !too_deep();
  }

  Container Close() {
    Container closed = std::move(open_.back());
    open_.pop_back();
    return closed;
  }

  size_t& values_;
  size_t max_values_;
  std::vector<Container> open_ = std::vector<Container>(1);  // the first takes the result
};

}  // namespace

absl::StatusOr<TemplateJson> TemplateJsonReader::ReadObject(std::string_view text) {
  if (text.empty()) return TemplateJson::object();
  OrderedBuilder builder(values_, max_values_);
  std::string valid_text;
  const bool parsed = TemplateJson::sax_parse(ReplaceLoneSurrogates(text, valid_text), &builder);
  if (values_ > max_values_) {
    return absl::OutOfRangeError(
        fmt::format("takes the request past the limit of {} JSON values; send less", max_values_));
  }
  if (builder.too_deep()) {
    return InvalidArgument("is nested more than {} levels deep; flatten it", kMaxJsonDepth);
  }
  if (!parsed || !builder.result().is_object()) return InvalidArgument("must be a JSON object");
  return std::move(builder.result());
}

}  // namespace spillway
