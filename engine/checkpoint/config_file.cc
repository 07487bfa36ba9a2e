#include "engine/checkpoint/config_file.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/message_text.h"
#include "engine/checkpoint/io/watched_file.h"
#include "engine/checkpoint/lenient_json.h"

namespace spillway {

struct ConfigFile::Document {
  std::string path;
  nlohmann::json root;
  Spellings spellings;
  std::optional<Fault> fault;
};

absl::StatusOr<ConfigFile> ConfigFile::Read(const std::filesystem::path& path) {
  SPILLWAY_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  return Parse(path, file.text());
}

absl::StatusOr<ConfigFile> ConfigFile::ReadIfPresent(const std::filesystem::path& path) {
  return EntryExists(path) ? Read(path) : Parse(path, "{}");
}

absl::StatusOr<ConfigFile> ConfigFile::Parse(const std::filesystem::path& path,
                                             std::string_view text) {
  absl::StatusOr<nlohmann::json> root = ParseLenientJsonObject(text);
  if (!root.ok()) {
    return InvalidArgument("{} {}; correct it or download it again", path.string(),
                           MessageOf(root.status()));
  }
  return FromJson(path.string(), *std::move(root));
}

ConfigFile ConfigFile::FromJson(std::string origin, nlohmann::json object, Spellings spellings) {
  const auto document = std::make_shared<Document>();
  document->path = std::move(origin);
  document->root = std::move(object);
  document->spellings = std::move(spellings);
  return {document, JsonFields(document->root, &document->fault)};
}

std::optional<bool> ConfigFile::Bool(std::string_view key) const {
  const std::optional<int64_t> number = AsInteger(Value(key));
  if (number == 0 || number == 1) return number == 1;
  return JsonFields::Bool(key);
}

std::optional<std::string> ConfigFile::LowerCase(std::string_view key) const {
  std::optional<std::string> text = String(key);
  if (!text) return text;
  std::ranges::transform(*text, text->begin(),
                         [](unsigned char byte) { return static_cast<char>(std::tolower(byte)); });
  return text;
}

std::vector<int> ConfigFile::Ints(std::string_view key) const {
  const auto is_int = [](const nlohmann::json& item) {
    const std::optional<int64_t> number = AsInteger(item);
    return number && std::in_range<int>(*number);
  };
  const auto holds_ints = [&](const nlohmann::json& value) {
    return !value.is_object() && std::all_of(value.begin(), value.end(), is_int);
  };
  std::vector<int> numbers;
  if (const nlohmann::json* list = Expect(key, holds_ints, "a whole number or a list of them")) {
    for (const nlohmann::json& item : *list) numbers.push_back(item.get<int>());
  }
  return numbers;
}

absl::Status ConfigFile::status() const {
  const std::optional<Fault>& fault = document_->fault;
  if (!fault) return absl::OkStatus();
  const std::string problem =
      fault->wanted.empty()
          ? fault->problem
          : fmt::format("is {}; it must be {}", Excerpt(fault->found->dump()), fault->wanted);
  const auto spelling = document_->spellings.find(fault->key);
  const std::string key = spelling == document_->spellings.end()
                              ? fault->parent + Excerpt(fault->key)
                              : spelling->second;
  return InvalidArgument("{}: {} {}", document_->path, key, problem);
}

}  // namespace spillway
