// A result that changes between its writing and its check must never get the target's name.

#include <fstream>

#include "engine/checkpoint/checkpoint.h"
#include "engine/quantize/quantize_model.h"
#include "kernels/reference/reference_device.h"
#include "server/cli/bench/random/random_model.h"
#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

class VerificationTest : public testing::TestWithParam<std::pair<Method, const char*>> {
 protected:
  // Flips a bit in the middle of the tensor, in the only folder that is being written.
  void Damage(const std::string& name) const {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(results_.path())) {
      if (entry.path().filename() != "model.safetensors") continue;
      const Tensor tensor = ReadCheckpoint(entry.path()).value().at(name);
      const size_t middle = tensor.bytes / 2;
      const auto written = entry.last_write_time();
      std::fstream(entry.path(), std::ios::in | std::ios::out | std::ios::binary)
          .seekp(static_cast<std::streamoff>(tensor.file_offset + middle))
          .put(static_cast<char>(tensor.data.get()[middle] ^ std::byte{1}));
      // A failing disk does not update the modification time, so it is put back. The new mode makes
      // the changed ctime look harmless.
      std::filesystem::last_write_time(entry.path(), written);
      std::filesystem::permissions(entry.path(), std::filesystem::perms::owner_read);
    }
  }

  absl::StatusOr<QuantizeReport> Quantize(Method method, const std::string& victim) const {
    const OpenedModel model = OpenModel(source_.path()).value();
    bool damaged = victim.empty();
    const QuantizeWatcher watcher = {
        .progress = [&](std::string_view stage, double /*done*/, const std::string& /*detail*/) {
          if (stage == "Verifying" && !std::exchange(damaged, true)) Damage(victim);
        }};
    return QuantizeModel(model, {source_.path()}, {}, *OpenReferenceDevice(),
                         {.method = method, .target = {results_.path() / "out"}}, watcher);
  }

  TempFolder source_;
  TempFolder results_;
};

TEST_P(VerificationTest, OneWrongBitLeavesNoResult) {
  const auto [method, victim] = GetParam();
  ASSERT_EQ(Complaint(WriteRandomModel(source_.path(), {.shape = "tiny", .format = "float16"})),
            "OK");
  const absl::StatusOr<QuantizeReport> report = Quantize(method, victim);
  EXPECT_TRUE(absl::IsDataLoss(report.status())) << Complaint(report);
  EXPECT_TRUE(std::filesystem::is_empty(results_.path()));
  EXPECT_EQ(Complaint(Quantize(method, "")), "OK");
}

INSTANTIATE_TEST_SUITE_P(
    Tensors, VerificationTest,
    testing::Values(std::pair(Method::kRtn, "model.layers.1.mlp.up_proj.qweight"),
                    std::pair(Method::kRtn, "model.layers.1.mlp.up_proj.qzeros"),
                    std::pair(Method::kHqq, "model.layers.1.self_attn.o_proj.scale"),
                    std::pair(Method::kHqq, "model.embed_tokens.weight")));

}  // namespace
}  // namespace spillway
