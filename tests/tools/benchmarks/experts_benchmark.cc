// Times the CPU's ExpertsOp on records that no cache holds.
// Usage: experts_benchmark [threads [bits [group size [instruction set, 0 to 3]]]]
// A negative group size runs across outputs. In place of bits, give the name of a block format,
// such as Q4_K, whose group size is its own.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>
#include <optional>
#include <random>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "base/host_limits.h"
#include "base/thread_pool.h"
#include "engine/formats/block_types.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/experts/tiled_matmul.h"

namespace spillway {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kArenaBytes = 3 * kGiB / 2;
constexpr std::chrono::milliseconds kTimeForACase(60);
// As between two layers on a GPU.
constexpr std::chrono::microseconds kGapBetweenOps(100);

// Every 16-bit value in it is a small normal number, whether read as float16 or bfloat16.
Buffer MakeArena(Device& device) {
  Buffer arena = device.AllocateBytes(kArenaBytes).value();
  std::vector<uint32_t> words(kMiB / sizeof(uint32_t));
  std::mt19937 random(1);
  for (uint32_t& word : words) word = (random() & 0x83FF83FF) | 0x2C002C00;
  for (size_t at = 0; at < kArenaBytes; at += kMiB)
    device.Copy(arena.get() + at, words.data(), kMiB);
  return arena;
}

class ExpertsBenchmark {
 public:
  explicit ExpertsBenchmark(Device& device) : device_(device), arena_(MakeArena(device)) {}

  double MedianSeconds(const ExpertFormat& format, int job_count, int rows) {
    const int choices = job_count * rows;
    std::vector<int32_t> place_rows(choices);
    for (int place = 0; place < choices; ++place) place_rows[place] = place % rows;
    std::vector<uint16_t> input(static_cast<size_t>(rows) * format.hidden_size, FloatToHalf(0.5F));
    const Buffer outputs = device_.AllocateBytes(job_count * input.size() * sizeof(float)).value();
    const Buffer workspace =
        device_.AllocateBytes(device_.ExpertsWorkspace(format, choices)).value();
    std::vector<ExpertJob> jobs(job_count);
    const ExpertsOp op = {.format = format,
                          .choices = choices,
                          .job_rows = rows,
                          .input = {input.data(), DType::kF16, format.hidden_size},
                          .place_rows = place_rows.data(),
                          .jobs = jobs,
                          .outputs = reinterpret_cast<float*>(outputs.get()),
                          .workspace = workspace.get()};
    std::vector<double> seconds;
    for (const auto end = Clock::now() + kTimeForACase; seconds.size() < 3 || Clock::now() < end;) {
      for (int i = 0; i < job_count; ++i) {
        jobs[i] = {NextRecord(format.record_bytes()), i * rows, static_cast<int16_t>(rows)};
      }
      seconds.push_back(Time(op));
    }
    std::ranges::sort(seconds);
    return seconds[seconds.size() / 2];
  }

  // The ceiling: bytes a second when threads only touch each cache line, of several streams in
  // turn.
  [[nodiscard]] double ReadRate(ThreadPool& pool, size_t streams) const {
    std::atomic<unsigned> checksum = 0;
    const size_t length = kMiB / streams;
    const size_t ahead = kTilePrefetchBytes / streams;
    const auto start = Clock::now();
    pool.Run(kArenaBytes / kMiB, [&](int task, int /*thread*/) {
      const std::byte* bytes = arena_.get() + task * kMiB;
      unsigned sum = 0;
      for (size_t i = 0; i < length; i += 64) {
        for (size_t at = i; at < kMiB; at += length) {
          PrefetchTileLine(bytes + std::min(at + ahead, kMiB - 1));
          sum += static_cast<unsigned>(bytes[at]);
        }
      }
      checksum += sum;
    });
    return kArenaBytes / std::chrono::duration<double>(Clock::now() - start).count();
  }

 private:
  const std::byte* NextRecord(size_t bytes) {
    if (next_ + bytes > kArenaBytes) next_ = 0;
    return arena_.get() + std::exchange(next_, next_ + bytes);
  }

  double Time(const ExpertsOp& op) {
    auto start = Clock::now();
    for (const auto end = start + kGapBetweenOps; start < end;) start = Clock::now();
    device_.Run(op);
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  Device& device_;
  Buffer arena_;
  size_t next_ = 0;
};

void PrintTable(ExpertsBenchmark& benchmark, const ExpertFormat& format) {
  const auto bytes = static_cast<double>(format.record_bytes());
  fmt::print("\nhidden {}, width {}, {:.1f} MB a record\njobs", format.hidden_size, format.width,
             bytes / 1e6);
  for (const int rows : {1, 2, 4, 16}) fmt::print("{:>18} rows", rows);
  for (const int jobs : {1, 2, 8, 40}) {
    fmt::print("\n{:>4}", jobs);
    for (const int rows : {1, 2, 4, 16}) {
      const double seconds = benchmark.MedianSeconds(format, jobs, rows);
      fmt::print("{:>9.0f} us {:>5.1f} GB/s", seconds * 1e6, jobs * bytes / seconds / 1e9);
    }
  }
  fmt::print("\n");
}

absl::Status RunBenchmark(std::span<char* const> arguments) {
  std::array values = {0, 4, 128, -1};
  std::optional<TileEncoding> block;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto type =
        std::ranges::find(kBlockTypes, std::string_view(arguments[i]), &BlockType::name);
    if (i == 1 && type != kBlockTypes.end()) {
      block = TileEncodingOf(type->encoding);
      continue;
    }
    if (i >= values.size() || !absl::SimpleAtoi(arguments[i], &values[i])) {
      return InvalidArgument("unexpected {}; give threads, bits, group size and instruction set",
                             arguments[i]);
    }
  }
  const auto [threads, bits, group, instruction_set] = values;
  if (bits < 1 || (bits > 4 && bits != 8 && bits != 16) || group == 0 || group % kStepInputs != 0 ||
      (group < 0 && (bits == 16 || 256 % group != 0))) {
    return InvalidArgument(
        "no such encoding; give 1 to 4, 8 or 16 bits and a group of 16, 32, 64 or 128");
  }
  CpuOptions options = {threads};
  if (instruction_set >= 0) options.instruction_set = static_cast<InstructionSet>(instruction_set);
  SPILLWAY_ASSIGN_OR_RETURN(const auto device, OpenCpuDevice(options));
  fmt::print("{}: {}\n", device->info().name, device->info().kernels);
  ExpertsBenchmark benchmark(*device);
  SPILLWAY_ASSIGN_OR_RETURN(auto readers,
                            ThreadPool::Start(threads > 0 ? threads : DefaultThreadCount()));
  for (const size_t streams : {1, 4}) {
    const auto rate = [&] { return benchmark.ReadRate(*readers, streams) / 1e9; };
    fmt::print("plain reads, {} at a time: {:.1f} GB/s\n", streams, std::max(rate(), rate()));
  }
  readers.reset();
  const TileEncoding encoding =
      block.value_or(group < 0 ? TileEncoding{bits, kStepInputs, -group}
                               : TileEncoding{bits, std::gcd(group, 512 / std::max(bits, 4))});
  PrintTable(benchmark, {2048, 768, 1, encoding, encoding});
  PrintTable(benchmark, {4096, 3584, 1, encoding, encoding});
  return absl::OkStatus();
}

}  // namespace
}  // namespace spillway

int main(int argc, char** argv) {
  const absl::Status status = spillway::RunBenchmark(std::span(argv, argc).subspan(1));
  if (!status.ok()) fmt::print(stderr, "experts_benchmark: {}\n", spillway::MessageOf(status));
  return status.ok() ? 0 : 1;
}
