#include "base/json_fields.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/ordered_json.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(JsonFields, ReadsTypedValuesAndTakesNullAsAbsent) {
  const auto json = nlohmann::json::parse(R"({"on": true, "size": 4096.0, "unset": null,
      "huge": 18446744073709551615, "one": "a", "many": ["b", "c"]})");
  std::optional<JsonFields::Fault> fault;
  const JsonFields fields(json, &fault);
  EXPECT_EQ(fields.Bool("on"), true);
  EXPECT_EQ(fields.Int("size", 1, 4096), 4096);
  EXPECT_EQ(fields.Integer("huge"), std::numeric_limits<int64_t>::max());
  EXPECT_THAT(fields.StringOrStrings("one"), ElementsAre("a"));
  EXPECT_THAT(fields.Strings("many"), ElementsAre("b", "c"));
  EXPECT_EQ(fields.Section("unset").String("inner"), std::nullopt);
  EXPECT_TRUE(fields.IsNull("unset"));
  EXPECT_FALSE(fields.IsNull("absent"));
  EXPECT_FALSE(fault.has_value());
}

TEST(JsonFields, KeepsTheFirstFaultWithItsPath) {
  const auto json = nlohmann::json::parse(R"({"list": [{}, {"inner": {"n": 1.5}}], "text": "a"})");
  std::optional<JsonFields::Fault> fault;
  const JsonFields fields(json, &fault);
  EXPECT_EQ(fields.Objects("list").at(1).Section("inner").Int("n", 0, 9), std::nullopt);
  EXPECT_THAT(fields.Strings("text"), IsEmpty());
  fields.Reject("text", "is too short");
  ASSERT_TRUE(fault.has_value());
  EXPECT_EQ(fault->path(), "list[1].inner.n");
  EXPECT_EQ(fault->wanted, "a whole number from 0 to 9");
  EXPECT_EQ(fault->found->get<double>(), 1.5);

  fault.reset();
  EXPECT_EQ(fields.RequiredString("name"), "");
  ASSERT_TRUE(fault.has_value());
  EXPECT_EQ(fault->wanted, "a string");
  EXPECT_TRUE(fault->found == nullptr);
}

TEST(JsonFields, ReadsAnyShapeWhenFaultsAreIgnored) {
  const auto json = nlohmann::json::parse(R"([{"a": 1}])");
  EXPECT_THAT(JsonFields(json).Keys(), IsEmpty());
  EXPECT_TRUE(JsonFields(json).Value("a").is_null());
  EXPECT_EQ(JsonFields(json.front()).String("a"), std::nullopt);
}

TEST(JsonFields, KeepsTheOrderOfMembersAndReadsTheLastRepeat) {
  const auto json = OrderedJson::parse(R"({"b": 1, "a": 2, "b": 3})");
  const BasicJsonFields<OrderedJson> fields(json);
  EXPECT_THAT(fields.Keys(), ElementsAre("b", "a", "b"));
  EXPECT_EQ(fields.Integer("b"), 3);
}

}  // namespace
}  // namespace spillway
