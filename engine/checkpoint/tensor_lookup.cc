#include "engine/checkpoint/tensor_lookup.h"

#include "base/message_text.h"

namespace spillway {

const Tensor* TensorLookup::Peek(std::string_view name) const {
  const auto entry = tensors_.find(name);
  return entry == tensors_.end() ? nullptr : &entry->second;
}

bool TensorLookup::AnyStartsWith(std::string_view prefix) const {
  const auto entry = tensors_.lower_bound(prefix);
  return entry != tensors_.end() && entry->first.starts_with(prefix);
}

std::vector<std::string_view> TensorLookup::NamesEndingIn(std::string_view suffix) const {
  std::vector<std::string_view> names;
  for (const auto& [name, tensor] : tensors_) {
    if (name.ends_with(suffix)) names.emplace_back(name);
  }
  return names;
}

TensorLookup::Members TensorLookup::MembersOf(const std::string& module, char separator) const {
  const std::string prefix = module + separator;
  Members members;
  for (auto entry = tensors_.lower_bound(prefix);
       entry != tensors_.end() && entry->first.starts_with(prefix); ++entry) {
    members.emplace_back(std::string_view(entry->first).substr(prefix.size()), &entry->second);
  }
  return members;
}

const Tensor* TensorLookup::CheckShape(const std::string& name, const Tensor* tensor,
                                       const TensorShape& shape) {
  if (tensor == nullptr) {
    missing_.push_back(name);
    return nullptr;
  }
  used_.insert(tensor);
  if (tensor->shape == shape) return tensor;
  misshapen_.push_back(
      fmt::format("{} is {} instead of {}", name, FormatShape(tensor->shape), FormatShape(shape)));
  return nullptr;
}

const Tensor* TensorLookup::Floats(const std::string& name, const TensorShape& shape) {
  const Tensor* tensor = Peek(name);
  if (tensor == nullptr || tensor->FloatType()) return CheckShape(name, tensor, shape);
  Refuse(InvalidArgument("{} is stored as {}; use a copy that has it in F16, BF16 or F32", name,
                         Excerpt(tensor->type)));
  return nullptr;
}

const Tensor* TensorLookup::Words(const std::string& name, const TensorShape& shape) {
  const Tensor* tensor = Peek(name);
  if (tensor == nullptr || tensor->type == "I32") return CheckShape(name, tensor, shape);
  Refuse(InvalidArgument("{} is packed as {}; use a copy that is packed as I32", name,
                         Excerpt(tensor->type)));
  return nullptr;
}

absl::Status TensorLookup::status() const {
  if (!refusal_.ok()) return refusal_;
  if (!missing_.empty()) {
    return absl::NotFoundError(
        fmt::format("{} missing ({}); download the model again, with its own config.json",
                    CountOf(missing_.size(), "tensor"), ListExamples(missing_)));
  }
  if (!misshapen_.empty()) {
    return InvalidArgument("{} of the wrong shape ({}); use the config.json of these weights",
                           CountOf(misshapen_.size(), "tensor"), ListExamples(misshapen_));
  }
  return absl::OkStatus();
}

std::vector<std::string> TensorLookup::Unused() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors_) {
    if (!used_.contains(&tensor)) names.push_back(name);
  }
  return names;
}

}  // namespace spillway
