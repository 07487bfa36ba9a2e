#pragma once

// Model folders made without the code under test.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "engine/models/open_model.h"

namespace spillway {

// A new temporary folder, which the destructor removes.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path Write(const std::string& name, const std::string& content) const;
  [[nodiscard]] std::string Read(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

struct RawTensor {
  std::string type;
  std::vector<int> shape;
  std::string bytes;
};

using RawTensors = std::map<std::string, RawTensor>;
using JsonMembers = std::map<std::string, std::string>;  // the values are JSON text

RawTensor FloatTensor(std::vector<int> shape, const std::vector<float>& values);
RawTensor WordTensor(std::vector<int> shape, const std::vector<uint32_t>& values);
// Holds first, first + 1, and so on.
RawTensor CountingTensor(std::vector<int> shape, float first = 1);

std::string JsonObject(const JsonMembers& fields);
std::string WithHeader(const std::string& header, const std::string& data);
// The data starts `misalignment` bytes past a multiple of 8.
std::string SafetensorsBytes(const RawTensors& tensors, size_t misalignment = 0);

// A two-layer model that a test alters and then opens.
struct ToyModel {
  static constexpr int kVocabulary = 10;
  static constexpr int kHidden = 32;
  static constexpr int kFfn = 48;

  static constexpr int kExperts = 3;
  static constexpr int kExpertWidth = 64;
  static constexpr int kSharedWidth = 40;

  static ToyModel Llama();
  static ToyModel Mixtral();
  static ToyModel FusedMixtral();  // layer 1 has fused experts, as transformers 5 saves them
  static ToyModel Qwen2Moe();      // layer 0 is dense
  static ToyModel Gpt2(const std::string& prefix);

  JsonMembers config;
  RawTensors tensors;
  std::map<std::string, std::string> other_files;

  // Removes the tensors whose names start with `prefix`.
  void Drop(const std::string& prefix);
  void WriteTo(const TempFolder& folder) const;
  [[nodiscard]] absl::StatusOr<OpenedModel> Open() const;
};

// The message of a failure, or "OK".
template <typename T>
std::string Complaint(const absl::StatusOr<T>& result) {
  return result.ok() ? "OK" : MessageOf(result.status());
}

// [outputs][inputs]
std::vector<float> Decoded(const Matrix& matrix);

}  // namespace spillway
