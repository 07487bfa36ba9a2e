#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace spillway {

// Bounds the bytes that many holders keep together. Its last eighth is only for small claims, so
// that a few large ones cannot shut out ordinary requests. It is safe on any thread.
class ByteBudget {
  struct Counts {
    std::atomic<size_t> used = 0;
    std::atomic<size_t> released = 0;
  };

 public:
  // Starts empty, and gives its bytes back when destroyed. It may outlive the budget, and belongs
  // to one thread at a time.
  class Claim {
   public:
    explicit Claim(const ByteBudget& budget) : limit_(budget.limit_), counts_(budget.counts_) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { ShrinkTo(0); }

    // False, with nothing changed, if there is no room.
    bool GrowTo(size_t bytes) {
      if (bytes <= bytes_) return true;
      const size_t ceiling = bytes <= limit_ / 256 ? limit_ : limit_ - limit_ / 8;
      size_t used = counts_->used;
      do {
        if (used + (bytes - bytes_) > ceiling) return false;
      } while (!counts_->used.compare_exchange_weak(used, used + (bytes - bytes_)));
      bytes_ = bytes;
      return true;
    }

    void ShrinkTo(size_t bytes) {
      if (bytes >= bytes_) return;
      counts_->used -= bytes_ - bytes;
      counts_->released += bytes_ - bytes;
      bytes_ = bytes;
    }

   private:
    const size_t limit_;
    const std::shared_ptr<Counts> counts_;
    size_t bytes_ = 0;
  };

  explicit ByteBudget(size_t limit) : limit_(limit) {}

  [[nodiscard]] size_t limit() const { return limit_; }
  [[nodiscard]] size_t used() const { return counts_->used; }
  // All that claims have ever given back.
  [[nodiscard]] size_t released() const { return counts_->released; }

 private:
  size_t limit_;
  std::shared_ptr<Counts> counts_ = std::make_shared<Counts>();
};

}  // namespace spillway
