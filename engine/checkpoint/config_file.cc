#include "engine/checkpoint/config_file.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "engine/checkpoint/examples.h"
#include "engine/checkpoint/lenient_json.h"
#include "engine/checkpoint/mapped_file.h"

namespace spillway {
namespace {

// Python writes some whole numbers as 4096.0.
std::optional<int> WholeNumber(const nlohmann::json& value, int least, int most) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (number != std::floor(number) || number < least || number > most) return std::nullopt;
  return static_cast<int>(number);
}

}  // namespace

struct ConfigFile::Document {
  std::string path;
  nlohmann::json root;
  absl::Status status;
};

ConfigFile::ConfigFile(std::shared_ptr<Document> document, const nlohmann::json* object,
                       std::string prefix)
    : document_(std::move(document)), object_(object), prefix_(std::move(prefix)) {}

absl::StatusOr<ConfigFile> ConfigFile::Read(const std::filesystem::path& path) {
  SPILLWAY_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  return Parse(path, file.text());
}

absl::StatusOr<ConfigFile> ConfigFile::ReadIfPresent(const std::filesystem::path& path) {
  return IsListed(path) ? Read(path) : Parse(path, "{}");
}

absl::StatusOr<ConfigFile> ConfigFile::Parse(const std::filesystem::path& path,
                                             std::string_view text) {
  absl::StatusOr<nlohmann::json> root = ParseLenientJsonObject(text);
  if (!root.ok()) {
    return InvalidArgument("{} {}; correct it or download it again", path.string(),
                           MessageOf(root.status()));
  }
  const auto document = std::make_shared<Document>();
  document->path = path.string();
  document->root = *std::move(root);
  return ConfigFile(document, &document->root, "");
}

const nlohmann::json* ConfigFile::Find(std::string_view key) const {
  if (object_ == nullptr) return nullptr;
  const auto entry = object_->find(std::string(key));
  return entry == object_->end() || entry->is_null() ? nullptr : &*entry;
}

bool ConfigFile::IsNull(std::string_view key) const {
  return object_ != nullptr && object_->contains(std::string(key)) && !Has(key);
}

bool ConfigFile::IsString(std::string_view key) const { return Has(key) && Find(key)->is_string(); }

std::vector<std::string> ConfigFile::Keys() const {
  std::vector<std::string> keys;
  if (object_ == nullptr) return keys;
  for (const auto& entry : object_->items()) keys.push_back(entry.key());
  return keys;
}

std::optional<bool> ConfigFile::Bool(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_boolean()) return value->get<bool>();
  if (const std::optional<int> bit = WholeNumber(*value, 0, 1)) return *bit == 1;
  RejectValue(key, "true or false");
  return std::nullopt;
}

std::optional<int> ConfigFile::Int(std::string_view key, int least, int most) const {
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return std::nullopt;
  const std::optional<int> number = WholeNumber(*value, least, most);
  if (!number) RejectValue(key, fmt::format("a whole number from {} to {}", least, most));
  return number;
}

std::optional<double> ConfigFile::Number(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_number()) return value->get<double>();
  RejectValue(key, "a number");
  return std::nullopt;
}

std::optional<double> ConfigFile::Number(std::string_view key, double least, double most) const {
  const std::optional<double> number = Number(key);
  if (!number || (*number >= least && *number <= most)) return number;
  RejectValue(key, fmt::format("a number from {:g} to {:g}", least, most));
  return std::nullopt;
}

std::optional<std::string> ConfigFile::String(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_string()) return value->get<std::string>();
  RejectValue(key, "a string");
  return std::nullopt;
}

std::optional<std::string> ConfigFile::LowerCase(std::string_view key) const {
  std::optional<std::string> text = String(key);
  if (!text) return text;
  std::ranges::transform(*text, text->begin(),
                         [](unsigned char byte) { return static_cast<char>(std::tolower(byte)); });
  return text;
}

std::vector<const nlohmann::json*> ConfigFile::Items(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const nlohmann::json*> items;
  for (const nlohmann::json& item : *value) items.push_back(&item);
  return items;
}

std::vector<int> ConfigFile::Ints(std::string_view key) const {
  using Limits = std::numeric_limits<int>;
  std::vector<int> numbers;
  for (const nlohmann::json* item : Items(key)) {
    const std::optional<int> number = WholeNumber(*item, Limits::min(), Limits::max());
    if (!number) {
      RejectValue(key, "a whole number or a list of them");
      return {};
    }
    numbers.push_back(*number);
  }
  return numbers;
}

std::vector<std::string> ConfigFile::Strings(std::string_view key) const {
  std::vector<std::string> strings;
  for (const nlohmann::json* item : Items(key)) {
    if (!item->is_string()) {
      RejectValue(key, "a list of strings");
      return {};
    }
    strings.push_back(item->get<std::string>());
  }
  return strings;
}

ConfigFile ConfigFile::Section(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  if (value != nullptr && !value->is_object()) {
    RejectValue(key, "an object");
    value = nullptr;
  }
  return {document_, value, fmt::format("{}{}.", prefix_, key)};
}

void ConfigFile::Reject(std::string_view key, std::string_view complaint) const {
  document_->status.Update(
      InvalidArgument("{}: {}{} {}", document_->path, prefix_, Excerpt(key), complaint));
}

void ConfigFile::RejectValue(std::string_view key, std::string_view wanted) const {
  Reject(key, fmt::format("is {}; it must be {}", Excerpt(Find(key)->dump()), wanted));
}

absl::Status ConfigFile::status() const { return document_->status; }

}  // namespace spillway
