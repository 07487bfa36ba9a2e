#include "engine/checkpoint/torch/state_dict.h"

#include <random>

#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

using std::string_literals::operator""s;
using testing::ElementsAre;
using testing::HasSubstr;

// {"w": a float16 view of storage "0" at offset 1, with shape (2, 3) and strides (1, 2)}
std::string OneTensorPickle() {
  return "\x80\x02}X\1\0\0\0wctorch._utils\n_rebuild_tensor_v2\n"
         "((X\7\0\0\0storagectorch\nHalfStorage\nX\1\0\0\0000NK\7tQ"
         "K\1K\2K\3\x86K\1K\2\x86\x89}tRs."s;
}

TEST(Pickle, ReadsAView) {
  const PickledTensor tensor = ReadPickledTensors(OneTensorPickle()).value().at(0);
  EXPECT_EQ(tensor.name + tensor.type + tensor.storage, "wF160");
  EXPECT_EQ(tensor.offset, 1);
  EXPECT_THAT(tensor.shape, ElementsAre(2, 3));
  EXPECT_THAT(tensor.strides, ElementsAre(1, 2));
}

TEST(Pickle, RefusesEveryCut) {
  const std::string pickle = OneTensorPickle();
  for (size_t size = 0; size < pickle.size(); ++size) {
    EXPECT_THAT(Complaint(ReadPickledTensors(pickle.substr(0, size))), HasSubstr("ends early"));
  }
}

TEST(Pickle, RefusesOtherNamesAndBoundsItsWork) {
  const auto complaint = [](const std::string& pickle) {
    return Complaint(ReadPickledTensors(pickle));
  };
  EXPECT_THAT(complaint("cbuiltins\nprint\n)R."), HasSubstr("names builtins.print"));
  EXPECT_THAT(complaint("}r\xff\xff\xff\x7f."), HasSubstr("memo out of order"));
  EXPECT_THAT(complaint(")" + std::string(200'000, '\x85') + "."), HasSubstr("no state dict"));
  EXPECT_THAT(complaint("}q\0X\5\0\0\0modelh\0s."s), HasSubstr("no state dict"));  // a cycle
}

TEST(Pickle, GivesNoNegativeSizeAfterDamage) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string pickle = OneTensorPickle();
    pickle[random() % pickle.size()] = static_cast<char>(random());
    const auto tensors = ReadPickledTensors(pickle);
    if (!tensors.ok()) continue;
    EXPECT_GE(tensors->at(0).offset, 0);
    EXPECT_THAT(tensors->at(0).shape, testing::Each(testing::Ge(0)));
  }
}

}  // namespace
}  // namespace spillway
