#include "engine/checkpoint/torch/torch_file.h"

#include <algorithm>
#include <utility>

#include "base/message_text.h"
#include "engine/checkpoint/io/watched_file.h"
#include "engine/checkpoint/torch/pickle_machine.h"
#include "engine/checkpoint/torch/state_dict.h"
#include "engine/checkpoint/torch/zip_directory.h"

namespace spillway {
namespace {

absl::Status CheckIsZip(std::string_view archive) {
  constexpr std::string_view kOldMagicNumber = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  if (archive.starts_with("PK")) return absl::OkStatus();
  if (archive.substr(0, 32).find(kOldMagicNumber) != std::string_view::npos) {
    return InvalidArgument(
        "is in the format of torch before 1.6; use a safetensors copy, or load it in a newer torch "
        "and save it again");
  }
  return InvalidArgument(
      "is not a file of torch.save; download it again, or use a safetensors copy of the model");
}

// The entries lie in one folder, of any name.
class TorchArchive {
 public:
  TorchArchive(std::string_view bytes, ZipDirectory directory)
      : bytes_(bytes), directory_(std::move(directory)) {
    for (const auto& [name, entry] : directory_) {
      const size_t slash = name.find('/');
      if (name.substr(slash + 1) == "data.pkl") folder_ = name.substr(0, slash + 1);
    }
  }

  [[nodiscard]] bool Has(const std::string& name) const {
    return directory_.contains(folder_ + name);
  }

  [[nodiscard]] absl::StatusOr<std::string_view> Content(const std::string& name) const {
    const auto entry = directory_.find(folder_ + name);
    if (entry == directory_.end()) return DamagedTorchFile("it lacks " + Excerpt(name));
    return FindZipContent(bytes_, entry->second);
  }

 private:
  std::string_view bytes_;
  ZipDirectory directory_;
  std::string folder_;
};

// A stride of 0 repeats elements, so the size of a copy needs a limit of its own.
bool FitsInStorage(const PickledTensor& tensor, size_t storage_elements, size_t most_elements) {
  if (std::ranges::count(tensor.shape, 0) > 0) {
    return std::cmp_less_equal(tensor.offset, storage_elements);
  }
  size_t elements = 1;
  size_t last = tensor.offset;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    size_t reach = 0;
    if (__builtin_mul_overflow(elements, tensor.shape[axis], &elements) ||
        __builtin_mul_overflow(tensor.shape[axis] - 1, tensor.strides[axis], &reach) ||
        __builtin_add_overflow(last, reach, &last)) {
      return false;
    }
  }
  return last < storage_elements && elements <= most_elements;
}

Tensor MapTorchTensor(TorchTensor stored, const MappedFile& file) {
  size_t elements = 1;
  bool row_major = true;
  for (size_t axis = stored.shape.size(); axis-- > 0;) {
    row_major &= stored.shape[axis] == 1 || std::cmp_equal(stored.strides[axis], elements);
    elements *= stored.shape[axis];
  }
  Tensor tensor{.type = stored.type,
                .shape = stored.shape,
                .data = {file.data, file.data.get() + stored.file_offset},
                .bytes = elements * ElementBytes(stored.type).value_or(1),
                .file = file.source,
                .file_offset = stored.file_offset,
                .mapped = true};
  if (!row_major && elements > 0) {
    tensor.strided = std::make_shared<StridedView>(
        StridedView{std::move(stored.shape), std::move(stored.strides)});
  }
  return tensor;
}

}  // namespace

absl::StatusOr<std::vector<TorchTensor>> ListTorchTensors(std::string_view archive) {
  SPILLWAY_RETURN_IF_ERROR(CheckIsZip(archive));
  SPILLWAY_ASSIGN_OR_RETURN(ZipDirectory directory, ReadZipDirectory(archive));
  const TorchArchive entries(archive, std::move(directory));
  SPILLWAY_ASSIGN_OR_RETURN(const std::string_view pickle, entries.Content("data.pkl"));
  if (entries.Has("byteorder") && entries.Content("byteorder").value_or("") != "little") {
    return InvalidArgument("is not little-endian; use a safetensors copy of the model");
  }
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<PickledTensor> pickled, ReadPickledTensors(pickle));
  std::vector<TorchTensor> tensors;
  for (PickledTensor& tensor : pickled) {
    SPILLWAY_ASSIGN_OR_RETURN(const auto storage, entries.Content("data/" + tensor.storage));
    const size_t width = ElementBytes(tensor.type).value_or(1);
    if (!FitsInStorage(tensor, storage.size() / width, archive.size() / width)) {
      return DamagedTorchFile(Excerpt(tensor.name) + " is larger than its data");
    }
    const size_t offset = storage.data() - archive.data() + tensor.offset * width;
    tensors.push_back({std::move(tensor.name), std::move(tensor.type), std::move(tensor.shape),
                       std::move(tensor.strides), offset});
  }
  return tensors;
}

absl::StatusOr<TensorMap> ReadTorchFile(const std::filesystem::path& path) {
  SPILLWAY_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  absl::StatusOr<std::vector<TorchTensor>> listed = ListTorchTensors(file.text());
  SPILLWAY_RETURN_IF_ERROR(file.source->CheckUnchanged());
  if (!listed.ok() && path.filename() == "qmodel.pt") {
    return InvalidArgument(
        "{} is in the layout of hqq's own saver; use a copy saved by transformers, or the dense "
        "model with --quantize hqq",
        path.string());
  }
  if (!listed.ok()) return InvalidArgument("{} {}", path.string(), MessageOf(listed.status()));
  TensorMap tensors;
  for (TorchTensor& stored : *listed) {
    Tensor& tensor = tensors[stored.name];
    tensor = MapTorchTensor(std::move(stored), file);
  }
  return tensors;
}

}  // namespace spillway
