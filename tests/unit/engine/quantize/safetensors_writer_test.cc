#include "engine/quantize/output/safetensors_writer.h"

#include "engine/checkpoint/safetensors/safetensors.h"
#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

using testing::HasSubstr;

TEST(SafetensorsWriter, WritesLargeAndOddTensorsAligned) {
  const auto fill = [](size_t offset, std::span<std::byte> piece) {
    for (std::byte& byte : piece) byte = static_cast<std::byte>(offset++ % 251);
  };
  const std::vector<TensorToWrite> plan = {
      {"a", "U8", {3}, fill}, {"b", "F16", {5}, fill}, {"c", "I32", {700, 501}, fill}};
  const TempFolder folder;
  const auto path = folder.path() / "out.safetensors";
  ASSERT_TRUE(WriteSafetensors(path, plan).ok());
  EXPECT_THAT(MessageOf(WriteSafetensors(path, {})), HasSubstr("cannot write"));

  const TensorMap tensors = ReadSafetensors(path).value();
  for (const TensorToWrite& planned : plan) {
    const Tensor& tensor = tensors.at(planned.name);
    EXPECT_EQ(tensor.shape, planned.shape);
    EXPECT_EQ(tensor.Aligned().get(), tensor.data.get());
    for (size_t i = 0; i < tensor.bytes; ++i) {
      ASSERT_EQ(std::to_integer<size_t>(tensor.data.get()[i]), i % 251);
    }
  }
}

}  // namespace

}  // namespace spillway
