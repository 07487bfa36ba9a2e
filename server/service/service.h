#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/batcher/batcher.h"
#include "server/service/reply.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

struct ServiceOptions {
  std::string api_key;  // empty admits everyone
  // A stream whose reader asks for nothing for this long is cancelled.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(60);
  // A stream with nothing to say for this long gets an empty update.
  std::chrono::milliseconds keep_alive_interval = std::chrono::seconds(10);
  size_t max_awaiting_grammar = 1024;  // requests; more are refused as ResourceExhausted
  bool vllm_metrics = false;           // adds the gauges of vllm_metrics.h
};

// Gets a request's updates on a worker thread, one at a time, and must not block. Exactly one
// update has `end` set, after which the listener is destroyed. A listener that throws is taken
// to have missed that update, and gets an error as its last.
using Listener = std::function<void(Update)>;
// Decodes a request from its wire form. It runs on a worker thread, before any update.
using RequestReader = std::function<absl::StatusOr<GenerationRequest>()>;

// A drain waits until all of these are gone.
using DrainHold = std::shared_ptr<const void>;

// Answers requests, whichever protocol brought them. Until Start and after Stop, the answer is
// Unavailable. All calls are safe on any thread, and none waits for the engine unless it says so.
//
// To shut down: Stop the service, then the HTTP and gRPC servers, then the batcher.
class Service {
 public:
  explicit Service(ServiceOptions options = {});
  ~Service();

  // Call it once. The batcher must live until Stop has returned.
  void Start(ServedModel model, Batcher& batcher);
  // Makes health() fail, so that load balancers turn away. Requests are still served.
  void Drain();
  [[nodiscard]] bool draining() const;
  // A wire keeps one from a request's arrival until its reply has left.
  [[nodiscard]] DrainHold HoldDrain() const;
  [[nodiscard]] int64_t drain_holds() const;
  // Ends every open request as Unavailable, and waits until their listeners have heard.
  void Stop();

  // Whether new requests should come here.
  [[nodiscard]] absl::Status health() const;
  // The model that answers to `name`, which may be empty. It lives as long as the service.
  [[nodiscard]] absl::StatusOr<const ServedModel*> FindModel(std::string_view name = {}) const;
  // Checks the value of an Authorization header.
  [[nodiscard]] absl::Status Authorize(std::string_view authorization) const;
  // In Prometheus's text format.
  [[nodiscard]] std::string RenderMetrics() const;

  // Returns at once. A refusal too reaches the listener, as its only update.
  std::shared_ptr<Generation> Generate(RequestReader read, Listener listener);
  // Waits for the end. `on_update` runs on the calling thread, and cancels by returning false.
  absl::Status GenerateAndWait(GenerationRequest request,
                               const std::function<bool(const Update&)>& on_update);

  // These work on the calling thread, for a time that grows with the input. I/O threads Offload.
  [[nodiscard]] absl::StatusOr<TokenIds> Tokenize(const TokenizeRequest& request) const;
  [[nodiscard]] absl::StatusOr<std::string> Detokenize(const DetokenizeRequest& request) const;
  void Offload(std::function<void()> work);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spillway
