#pragma once

#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/tensor.h"

namespace spillway {

// Finds the tensors that a model needs and collects what is wrong with them, so that one message
// can sum up a whole checkpoint. `tensors` must outlive it. Not thread-safe.
class TensorLookup {
 public:
  explicit TensorLookup(const TensorMap& tensors) : tensors_(tensors) {}

  // Returns null if the tensor is absent, and records no error.
  [[nodiscard]] const Tensor* Peek(std::string_view name) const;
  [[nodiscard]] bool AnyStartsWith(std::string_view prefix) const;
  [[nodiscard]] std::vector<std::string_view> NamesEndingIn(std::string_view suffix) const;
  // The tensors named "<module><separator><suffix>", with their suffixes.
  using Members = std::vector<std::pair<std::string_view, const Tensor*>>;
  [[nodiscard]] Members MembersOf(const std::string& module, char separator = '.') const;

  // These return null, and record an error, unless the tensor exists with that shape and type.
  const Tensor* Floats(const std::string& name, const TensorShape& shape);
  const Tensor* Words(const std::string& name, const TensorShape& shape);
  // The same for any type, and for any shape.
  const Tensor* Take(const std::string& name, const TensorShape& shape) {
    return CheckShape(name, Peek(name), shape);
  }
  const Tensor* Take(const std::string& name) {
    const Tensor* tensor = Peek(name);
    return CheckShape(name, tensor, tensor == nullptr ? TensorShape() : tensor->shape);
  }

  // Records an error that is reported in place of missing and misshapen tensors, since it tends to
  // be their cause.
  void Refuse(const absl::Status& reason) { refusal_.Update(reason); }

  [[nodiscard]] absl::Status status() const;
  // The names never asked for through Floats, Words or Take.
  [[nodiscard]] std::vector<std::string> Unused() const;

 private:
  const Tensor* CheckShape(const std::string& name, const Tensor* tensor, const TensorShape& shape);

  const TensorMap& tensors_;
  std::unordered_set<const Tensor*> used_;
  std::vector<std::string> missing_;
  std::vector<std::string> misshapen_;
  absl::Status refusal_;
};

}  // namespace spillway
